"""Adjoin: write the mathematics once, and get fused native code for it and its gradient."""

from adjoin import compat, nn, numpy, ops, random, special, te, topi
from adjoin.calling.functions import build, compile, lower
from adjoin.calling.jit import jit
from adjoin.errors import Error
from adjoin.runtime.cuda.devices import has_gpu
from adjoin.transforms.gradient import custom_gradient
from adjoin.transforms.scan import scan

__all__ = [
    "Error",
    "build",
    "compat",
    "compile",
    "custom_gradient",
    "has_gpu",
    "jit",
    "lower",
    "nn",
    "numpy",
    "ops",
    "random",
    "scan",
    "special",
    "te",
    "topi",
]
