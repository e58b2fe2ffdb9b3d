"""Native code in a process: its cache, its threads and its memory."""
