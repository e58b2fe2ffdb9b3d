"""Schedules by hand."""
