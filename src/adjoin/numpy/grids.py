"""Evenly spaced values, and grids of coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError
from adjoin.ir import dtypes
from adjoin.language import callbacks, sizes
from adjoin.language.methods import namespace
from adjoin.language.tensor import Tensor
from adjoin.numpy import arithmetic, creation, joining, layout, operands
from adjoin.numpy.operands import own


def _ends(start: Any, stop: Any, dtype: Any) -> tuple[dtypes.Name, list[Tensor]]:
    """The dtype of the result, and the ends in that of the arithmetic. As elsewhere, numbers work in 64 bits."""
    result, ends = operands.widened(start, stop)
    if all(isinstance(end, int | float | complex) for end in (start, stop)) or dtype is not None:
        ends = [operands.converted(end, "complex128" if result.kind == "c" else "float64") for end in (start, stop)]
    return result if dtype is None else dtypes.name_of(dtypes.parse_parts(dtype)), list(layout.broadcast_arrays(*ends))


def _spaced(first: Tensor, last: Tensor, num: Any, endpoint: bool) -> tuple[Any, Any]:
    count = operands.size("linspace", num)
    gaps = count - 1 if endpoint else count
    steps = layout.expand_dims(creation.arange(count), range(1, first.ndim + 1))
    step = (last - first) / gaps
    values = arithmetic.where(steps == 0, first, first + steps * step)
    return arithmetic.where((steps == gaps) & (steps > 0), last, values), step


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, along a new axis. With `retstep`, also their distance."""
    result, ends = _ends(start, stop, dtype)
    values, step = _spaced(ends[0], ends[1], num, endpoint)
    values = layout.moveaxis(te.floor(values) if result.kind in "iu" else values, 0, axis).astype(result)
    return (values, step.astype(operands.common([values, 0.0]))) if retstep else values


def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    """`base` to the powers that `linspace` gives."""
    result, ends = _ends(start, stop, dtype)
    return layout.moveaxis(te.power(base, _spaced(ends[0], ends[1], num, endpoint)[0]), 0, axis).astype(result)


def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Any:
    """`num` values from `start` to `stop`, of which each is the same multiple of the one before."""
    result, (first, last) = _ends(start, stop, dtype)
    sign = te.sign(first)
    low, high = te.log10(first / sign), te.log10(last / sign)
    powers = _spaced(low, high, num, endpoint)[0]
    steps = layout.expand_dims(creation.arange(num), range(1, first.ndim + 1))
    values = arithmetic.where(steps == (num - 1 if endpoint else num), last, sign * 10.0**powers)
    return layout.moveaxis(arithmetic.where(steps == 0, first, values), 0, axis).astype(result)


def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> tuple[Tensor, ...]:
    """A grid for each vector, in which it runs along an axis of its own. With "xy" the first two axes are swapped."""
    operands.choice("indexing", indexing, ("xy", "ij"))
    axes = list(range(len(xi)))
    axes[:2] = axes[:2] if indexing == "ij" else axes[:2][::-1]
    lines = [
        layout.expand_dims(layout.ravel(x), [other for other in axes if other != at])
        for x, at in zip(xi, axes, strict=True)
    ]
    return tuple(x.copy() if copy else x for x in (lines if sparse else layout.broadcast_arrays(*lines)))


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """For each axis of a shape, the grid of the index on it."""
    lines = [creation.arange(n, dtype=dtype) for n in sizes.public(sizes.shape(dimensions, "indices"))]
    grids = meshgrid(*lines, indexing="ij", sparse=sparse)
    return grids if sparse else joining.stack(grids)


def ix_(*args: Any) -> tuple[Tensor, ...]:
    """The key that takes every combination of some indices on each axis."""
    vectors = [operands.of_rank("ix_", x, 1, 1) for x in args]
    if any(x.dtype == "bool" for x in vectors):
        raise ArgumentError("ix_ got a mask. Give the positions at which it holds.")
    return meshgrid(*vectors, indexing="ij", sparse=True)


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = None) -> Any:
    """`function` of the grids of indices, which are floats by default."""
    callbacks.signature(function, "the function of fromfunction", "lambda i, j: i + j")
    return function(*indices(shape, operands.or_default(dtype)))


def _range(key: slice) -> Any:
    """A step such as `5j` is a number of points, with both ends."""
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if isinstance(step, complex):
        return namespace().linspace(start, key.stop, int(abs(step)))
    return namespace().arange(start, key.stop, step)


class _Indexed:
    """Makes a tensor of what it is indexed by, with the public functions, so that it works at a prompt too."""

    def __init__(self, make: Callable[[list[Any]], Any]) -> None:
        self._make = make

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        return self._make([_range(one) if isinstance(one, slice) else one for one in keys])


def _open_grid(lines: list[Any]) -> Any:
    return lines[0] if len(lines) == 1 else meshgrid(*operands.promoted(*lines), indexing="ij", sparse=True)


ogrid = _Indexed(_open_grid)
mgrid = _Indexed(lambda lines: lines[0] if len(lines) == 1 else namespace().stack(meshgrid(*lines, indexing="ij")))
r_ = _Indexed(
    lambda items: namespace().vstack(items) if getattr(items[0], "ndim", 0) > 1 else namespace().hstack(items)
)
c_ = _Indexed(lambda items: namespace().column_stack(items))


def _window(length: Any, weights: tuple[float, ...]) -> Any:
    count = operands.size("a window", length)

    def element(i: Any) -> Any:
        angle = math.pi * (2 * i + 1 - count) / (count - 1)
        return te.if_then_else(count == 1, 1, sum(weight * te.cos(n * angle) for n, weight in enumerate(weights)))

    return own(te.compute((count,), element, name="window"))


def hanning(M: Any) -> Any:
    """Hann's window of `M` points."""
    return _window(M, (0.5, 0.5))


def hamming(M: Any) -> Any:
    """Hamming's window of `M` points."""
    return _window(M, (0.54, 0.46))


def blackman(M: Any) -> Any:
    """Blackman's window of `M` points."""
    return _window(M, (0.42, 0.5, 0.08))
