"""The values of PyTorch's tensors, for `adjoin.debug`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _functorch as functorch

from adjoin.calling import resident
from adjoin.calling.frameworks import gpu_arrays
from adjoin.errors import TraceError
from adjoin.interop.torch import library, tensors
from adjoin.ir import dtypes


class NoValuesError(TraceError):
    """PyTorch is recording a graph."""


def on_host(function: Callable[..., None], given: Sequence[Any], what: str) -> None:
    """Under `torch.func.vmap` it is called for each slice."""
    pairs = [_unwrapped(one) if isinstance(one, torch.Tensor) else (one, []) for one in given]
    if not library.is_eager([one for one, _ in pairs if isinstance(one, torch.Tensor)]):
        raise NoValuesError(
            f"{what} needs values, but PyTorch is tracing the call. Call the function outside the traced code."
        )
    with torch._C._DisableFuncTorch():
        arrays = [(_array(one, what) if isinstance(one, torch.Tensor) else one, levels) for one, levels in pairs]
    sizes = {level: size for array, levels in arrays for level, size in zip(levels, array.shape, strict=True) if level}
    for steps in itertools.product(*(range(sizes[level]) for level in sorted(sizes))):
        at = dict(zip(sorted(sizes), steps, strict=True))
        function(*[array[(*(at.get(level, slice(None)) for level in levels), ...)] for array, levels in arrays])


def _unwrapped(tensor: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
    """The tensor inside the wrappers of `torch.func`, and for each of its axes the level that maps it, or 0."""
    levels = [0] * tensor.dim()
    while functorch.is_batchedtensor(tensor) or functorch.is_gradtrackingtensor(tensor):
        if functorch.is_batchedtensor(tensor):
            levels.insert(functorch.maybe_get_bdim(tensor), functorch.maybe_get_level(tensor))
        tensor = functorch.get_unwrapped(tensor)
    return tensor, levels


def _array(tensor: torch.Tensor, what: str) -> Any:
    dtype = dtypes.parse(tensors.DTYPE_NAMES[tensor.dtype])
    if tensor.is_cuda:
        return resident.downloaded(tensor, dtype, gpu_arrays("torch"), what)
    return tensors.reader("argument", tuple(tensor.shape), dtype)(tensor)
