"""Adjoin under PyTorch."""
