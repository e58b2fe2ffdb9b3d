"""Running sums and products. Each is a scan, so it takes its elements in order."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adjoin.errors import ArgumentError
from adjoin.ir import dtypes
from adjoin.language import sizes
from adjoin.language.reduction import total_dtype
from adjoin.language.tensor import Tensor, as_node
from adjoin.topi import creation, layout
from adjoin.transforms.scan import scan

_COMBINE = {"cumsum": (operator.add, operator.or_), "cumprod": (operator.mul, operator.and_)}  # numbers, then bools


def cumsum(data: Any, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None) -> Tensor:
    """The running sum along an axis; with no axis, that of the flattened `data`.

    With `exclusive`, an element is left out of its own sum, so the first is 0. The result has `dtype`; by default
    integers and bools widen to 64 bits. Half precision adds in float32, and each result is rounded once.
    """
    return _running("cumsum", data, axis, dtype, exclusive)


def cumprod(data: Any, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None) -> Tensor:
    """The running product along an axis; with no axis, that of the flattened `data`.

    With `exclusive`, an element is left out of its own product, so the first is 1. The result has `dtype`; by
    default integers and bools widen to 64 bits. Half precision multiplies in float32, and each result is rounded once.
    """
    return _running("cumprod", data, axis, dtype, exclusive)


def _running(name: str, data: Any, axis: Any, dtype: Any, exclusive: Any) -> Tensor:
    x = Tensor(as_node(data))
    result = total_dtype(x.node.dtype, dtype)
    if exclusive is not None and not isinstance(exclusive, int | np.integer | np.bool_):
        raise ArgumentError(f"{name} has exclusive={exclusive!r:.80}. Give True or False.")
    # Adding to -0.0 changes no value, not even -0.0.
    first = 1 if name == "cumprod" else -0.0 if result.is_float and not exclusive else 0
    combine = _COMBINE[name][result is dtypes.BOOL]
    if axis is None:
        x, axis = (x if x.ndim == 1 else layout.reshape(x, [-1])), 0
    at = sizes.axis(axis, x.ndim, sizes.describe(x.node))
    order = [at, *(other for other in range(x.ndim) if other != at)]
    rows = (layout.transpose(x, order) if at else x).astype(result.arithmetic)

    def step(before: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        after = combine(before, row)
        return after, before if exclusive else after

    totals: Tensor = scan(step, creation.full(rows.shape[1:], rows.dtype, first), rows)[1]
    return (layout.transpose(totals, [order.index(n) for n in range(x.ndim)]) if at else totals).astype(result)
