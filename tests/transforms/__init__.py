"""The function transforms. JAX is the oracle."""
