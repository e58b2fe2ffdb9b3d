"""Scans: their values, their gradients and their plans."""
