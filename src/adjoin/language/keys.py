"""What stands between a tensor's brackets, in the form that `indexing` takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoin.errors import BoundsError, TraceError
from adjoin.ir import graph
from adjoin.language import foreign, indexing, sizes, stages
from adjoin.language.methods import Array, namespace
from adjoin.language.operators import Operators
from adjoin.language.scalar import Expr, apply, axes_in


def is_mask(key: Any, tensor: Any) -> bool:
    """Whether it is one whose values only the running code knows."""
    return isinstance(key, Array) and key.dtype == "bool" and key.ndim <= tensor.ndim and not key.is_known


def has_arrays(keys: Sequence[Any]) -> bool:
    return any(isinstance(key, graph.Tensor) for key in keys)


def keys_of(tensor: Any, key: Any) -> tuple[Any, ...]:
    """With a node for each array, and for each axis of a mask the positions at which it holds."""
    found: list[Any] = []
    for one in foreign.captured(key if isinstance(key, tuple) else (key,)):
        if isinstance(one, list | tuple | range):
            one = namespace().asarray(one) if len(one) else np.zeros(0, int)
        if isinstance(one, bool | np.bool_) or (isinstance(one, Array | np.ndarray) and one.dtype == "bool"):
            found += _positions(tensor, one, found, key)
        elif isinstance(one, Array | np.ndarray) and one.ndim:
            found.append(namespace().asarray(one).node)
        else:
            found.append(one[()] if isinstance(one, np.ndarray) else one)
    return tuple(found)


def _positions(tensor: Any, mask: Any, before: Sequence[Any], key: Any) -> list[Any]:
    if isinstance(mask, Array) and not mask.is_known:
        raise TraceError(
            f"the shape of {tensor.name!r} indexed by a mask would depend on data. Use np.where(mask, x, 0), or "
            "the where= of a reduction."
        )
    mask = np.asarray(mask)
    if not mask.ndim:
        if isinstance(key, tuple) and len(key) > 1:
            raise TraceError(f"{tensor.name!r} is indexed by a bool among other indices. Use None for a new axis.")
        return [None] if mask else [indexing.EMPTY_AXIS]
    start = sum(one is not None for one in before)
    if not any(one is Ellipsis for one in before) and mask.shape != tensor.shape[start : start + mask.ndim]:
        raise BoundsError(f"a mask of shape {mask.shape} does not fit {tensor}. Give it the shape of its axes.")
    return [stages.captured(positions) for positions in mask.nonzero()]


def depends_on_an_axis(value: Any) -> bool:
    return isinstance(value, Expr) and bool(axes_in(value.node))


@dataclass(frozen=True, eq=False, repr=False)
class PartlyIndexed(Operators):
    """`t[i]` on its way to `t[i][j]`."""

    tensor: Any
    keys: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[self.keys + (key if isinstance(key, tuple) else (key,))]

    def _as_scalar(self) -> Expr:
        element: Expr = self.tensor(*self.keys)
        return element

    def _operate(self, name: str, *operands: Any) -> Any:
        return apply(name, *operands)

    def __repr__(self) -> str:
        return f"the partly indexed tensor {sizes.describe(self.tensor.node)}"
