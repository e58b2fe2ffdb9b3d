"""Recurrent models, alone and under PyTorch and JAX."""
