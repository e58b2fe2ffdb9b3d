"""Random programs and random schedules."""
