"""NumPy's functions on tensors."""

from adjoin.numpy.creation import asarray, zeros_like

__all__ = ["asarray", "zeros_like"]
