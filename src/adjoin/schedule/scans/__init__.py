"""Passes on the nests of a scan: what runs in its step, and how much of its history is kept."""
