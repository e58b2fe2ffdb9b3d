class KernelError(AssertionError):
    """A kernel or the launch code did what a real GPU forbids, or leaves undefined."""
