"""Adjoin under PyTorch and JAX."""
