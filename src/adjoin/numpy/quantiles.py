"""Medians and quantiles: elements of the sorted tensor, or points between two. The axes of `q` come first."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adjoin import te
from adjoin.errors import ArgumentError, DTypeError
from adjoin.ir import index
from adjoin.language.scalar import is_number
from adjoin.language.tensor import Tensor, is_complex
from adjoin.numpy import creation, layout, operands, reductions, sorting
from adjoin.numpy.operands import own

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def _fractions(name: str, q: Any, whole: int) -> Tensor:
    """In float64, which places a point in the longest row."""
    given = operands.converted(np.asarray(q) if _are_numbers(q) else q, "float64")
    if given.is_known and not ((np.asarray(given) >= 0) & (np.asarray(given) <= whole)).all():
        raise ArgumentError(f"{name} has q={q!r:.80}. Give numbers from 0 to {whole}.")
    return given / whole  # type: ignore[no-any-return]


def _are_numbers(q: Any) -> bool:
    return is_number(q) or (isinstance(q, list | tuple) and all(map(_are_numbers, q)))


def _rows(x: Tensor, axes: list[int]) -> Tensor:
    """Sorted along one last axis, which stands for `axes`."""
    kept = x.ndim - len(axes)
    moved = layout.moveaxis(x, axes, range(kept, x.ndim))
    return sorting.sort(layout.reshape(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:]))))


def _between(low: Any, high: Any, weight: Any) -> Any:
    """Exact at both ends and for equal neighbours, even infinite ones. It never falls as the weight rises."""
    gap = high - low
    line = te.if_then_else(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    mix = te.if_then_else(weight > 0, low * (1 - weight) + high * weight, low)
    return te.if_then_else(te.isfinite(gap), line, mix)


def _quantile(name: str, a: Any, q: Any, axis: Any, method: str, keepdims: bool) -> Tensor:
    operands.choice("method", method, _METHODS)
    x, fractions = own(a), _fractions(name, q, 100 if "percentile" in name else 1)
    if is_complex(x):
        raise DTypeError(f"{name} cannot take {x}, since complex numbers have no order. Use its .real, .imag or abs.")
    axes, picks = operands.axes_of(x, axis), method in ("lower", "higher", "nearest")
    dtype, [rows] = (x.dtype, [_rows(x, axes)]) if picks else operands.widened(_rows(x, axes))
    *others, size = rows.shape
    numbers = reductions.count_nonzero(rows == rows, -1) if name.startswith("nan") else creation.full(others, size)

    def element(*i: Any) -> Any:
        def item(position: Any) -> Any:
            return rows(*row, te.min(te.max(position.astype("int64"), 0), size - 1))

        row = i[fractions.ndim :]
        place = fractions(*i[: fractions.ndim]) * (numbers(*row) - 1).astype("float64")
        # The neighbour above is the slope's, which a gradient for `q` needs even where the place is whole.
        below, above = te.floor(place), te.min(te.floor(place) + 1, numbers(*row) - 1)
        if picks:
            value = item({"lower": te.floor, "higher": te.ceil, "nearest": te.round}[method](place))
        elif method == "midpoint":
            low, high = item(below), item(te.ceil(place))
            value = te.if_then_else(te.isfinite(low + high), (low + high) / 2, low / 2 + high / 2)
        else:
            value = _between(item(below), item(above), (place - below).astype(rows.dtype))
        if rows.dtype.kind != "f":
            return value
        # A NaN sorts last.
        return te.if_then_else(te.all(size > 0, ~te.isnan(item(numbers(*row) - 1))), value, math.nan)

    if rows.node.shape[-1] is index.ZERO and rows.dtype.kind != "f":
        raise ArgumentError(f"{name} of {operands.describe(x)} has no elements to choose from. Give it some.")
    found = te.compute((*fractions.shape, *others), element, name=name).astype(dtype)
    if not fractions.is_known:
        is_valid = reductions.all((fractions >= 0) & (fractions <= 1))
        is_checked = operands.checked(creation.zeros((), "int8"), is_valid, f"q of {name} is out of range") == 0
        found = te.if_then_else(is_checked, found, creation.zeros_like(found))
    return own(layout.expand_dims(found, [fractions.ndim + at for at in axes]) if keepdims else found)


def quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
    """The value below which the fraction `q` of the elements lie, or NaN if there is one."""
    return _quantile("quantile", a, q, axis, method, keepdims)


def percentile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
    """As `quantile`, for `q` from 0 to 100."""
    return _quantile("percentile", a, q, axis, method, keepdims)


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The middle element, or the mean of the middle two. It is NaN if there is one."""
    return _quantile("median", a, 0.5, axis, "midpoint", keepdims)


def nanquantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
    """`quantile`, without the NaNs unless there is nothing else."""
    return _quantile("nanquantile", a, q, axis, method, keepdims)


def nanpercentile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
    """`percentile`, without the NaNs unless there is nothing else."""
    return _quantile("nanpercentile", a, q, axis, method, keepdims)


def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`median`, without the NaNs unless there is nothing else."""
    return _quantile("nanmedian", a, 0.5, axis, "midpoint", keepdims)
