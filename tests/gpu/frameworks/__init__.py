"""The arrays and graphs of PyTorch and CuPy on a GPU."""
