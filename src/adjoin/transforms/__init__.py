"""Transforms of functions and graphs: gradients, and a step repeated over time."""
