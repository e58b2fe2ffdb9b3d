"""Whole models from the examples."""
