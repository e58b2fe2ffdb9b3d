"""Nests and groups of them, and the passes on them that every target uses."""
