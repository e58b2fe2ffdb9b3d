"""Code that is written in PyTorch, run by Adjoin. Unlike `adjoin`, this module imports PyTorch."""

from adjoin.frontends.torch.backend import explain
from adjoin.frontends.torch.scan import scan

__all__ = ["explain", "scan"]
