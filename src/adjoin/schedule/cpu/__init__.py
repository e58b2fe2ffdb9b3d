"""The choices for a CPU: register tiles, tasks for the threads, tiles for the caches, and vectors."""
