"""The dialects in which programs for TVM, AKG and TBE are written.

The dialects are names over the core, which knows nothing of them. They are loaded when a program first imports one.
"""

from adjoin.compat.finder import install, uninstall
from adjoin.compat.kernels import kernel

__all__ = ["install", "kernel", "uninstall"]
