"""What `tensor[...]` means: one element, or a basic slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.errors import BoundsError, DTypeError, ShapeError
from adjoin.ir import build, graph, index, intervals, logic, poly
from adjoin.ir import expr as ir
from adjoin.ir.dtypes import INT64
from adjoin.ir.limits import LARGEST_SIZE
from adjoin.language import sizes, tracing
from adjoin.language.scalar import Expr, axes_in, is_integer, scalar


def position(key: Any, extent: ir.Expr, owner: str) -> ir.Expr:
    """An index as an int64 expression. Only a negative Python integer counts from the end."""
    if is_integer(key) and key < 0:
        return index.add(extent, int(key))
    value = scalar(key)
    if not value.element.is_integer:
        raise DTypeError(
            f"{owner} is indexed by {value}, which is {value.dtype}. An index is an integer: "
            'divide with //, or cast with .astype("int32").'
        )
    if isinstance(value.node, ir.Var):
        assumptions = tracing.current().assumptions
        # Under dynamic=True, an axis that spans another in the traced call is taken to be as long.
        if value.node.extent is not None and assumptions and not assumptions.are_named:
            sizes.agree(value.node.extent, extent)
        return value.node
    if value.unwrapped is not None:
        # A number that the narrow dtype cannot even hold, as in t[s[b] + 300], is an offset or a stride.
        wide = _widened(value.unwrapped.node)
        if any(abs(number) > value.element.highest for number in poly.terms(wide).values()):
            return wide
    return value.node if value.weak else _widened(value.node)


def _widened(root: ir.Expr) -> ir.Expr:
    """Typed integer arithmetic as index arithmetic, as far down as it cannot wrap."""

    def is_exact(node: ir.Expr) -> bool:
        if not isinstance(node, ir.Op) or node.name not in ("add", "sub", "mul", "cast"):
            return False
        a, b = node.operands[0], node.operands[-1]
        bounds = intervals.unwrapped(node.name, a.dtype, a.interval, b.interval)
        return a.dtype.is_integer and bounds == node.interval and max(map(abs, node.interval)) < 2**62

    wide: dict[ir.Expr, ir.Expr] = {}
    for node in ir.postorder([root], is_exact):
        assert isinstance(node, ir.Op)
        operands = [wide.get(a) or build.cast(a, INT64) for a in node.operands]
        wide[node] = operands[0] if node.name == "cast" else getattr(index, node.name)(*operands)
    return wide.get(root) or build.cast(root, INT64)


def element(tensor: graph.Tensor, keys: Sequence[Any]) -> Expr:
    if len(keys) != len(tensor.shape):
        raise ShapeError(
            f"{sizes.describe(tensor)} has {len(tensor.shape)} axes, but is indexed by {len(keys)}. "
            "Give one index for each axis."
        )
    owner = repr(tensor.name)
    return Expr(tensor(*(position(key, extent, owner) for key, extent in zip(keys, tensor.shape, strict=True))))


def is_slicing(key: Any) -> bool:
    return key is None or key is Ellipsis or isinstance(key, slice)


def sliced(tensor: graph.Tensor, keys: Sequence[Any]) -> graph.Tensor:
    """NumPy's basic indexing."""
    spare = len(tensor.shape) - sum(key is not None and key is not Ellipsis for key in keys)
    ellipses = [at for at, key in enumerate(keys) if key is Ellipsis]
    if spare < 0 or len(ellipses) > 1:
        raise ShapeError(f"too many indices for {sizes.describe(tensor)}. Give at most one for each axis.")
    at = ellipses[0] if ellipses else len(keys)
    extents = iter(tensor.shape)
    axes: list[ir.Var] = []
    indices = []
    for key in (*keys[:at], *[slice(None)] * spare, *keys[at + 1 :]):
        if key is None:
            axes.append(ir.Var(f"i{len(axes)}", index.ONE))
        elif isinstance(key, slice):
            start, step, length = _slice(key, next(extents), tensor)
            axes.append(ir.Var(f"i{len(axes)}", length))
            indices.append(index.add(start, index.mul(step, axes[-1])))
        else:
            indices.append(position(key, extent := next(extents), repr(tensor.name)))
            if axes_in(indices[-1]):
                raise ShapeError(
                    f"cannot slice {tensor.name!r} at the axis {key}. Give one index for each of its axes."
                )
            if index.proves_le(extent, indices[-1]) or index.proves_le(indices[-1], -1):
                raise BoundsError(
                    f"the index {key} is outside {sizes.describe(tensor)}. Use one below the axis's size."
                )
    return graph.define(tensor.name, axes, tensor(*indices))


def _slice(key: slice, extent: ir.Expr, tensor: graph.Tensor) -> tuple[ir.Expr, int, ir.Expr]:
    """The start, step and length."""
    what = f"a slice of {tensor.name!r}"
    if key.step is not None and not (isinstance(key.step, int | np.integer) and key.step):
        raise ShapeError(f"{what} has the step {key.step!r:.80}. Use a positive or negative integer.")
    step = 1 if key.step is None else int(key.step)
    first, last = (index.ZERO, extent) if step > 0 else (index.of(-1), index.sub(extent, 1))

    def bound(value: Any, default: ir.Expr, is_upper: bool) -> ir.Expr:
        if value is None:
            return default
        if isinstance(value, int | np.integer):
            return index.add(extent, int(value)) if value < 0 else index.of(min(int(value), LARGEST_SIZE))
        if isinstance(value, Expr) and axes_in(value.node):
            raise ShapeError(f"{what} is bounded by the axis {value}. Read the elements one by one, as in x[i + k].")
        given = sizes.size(value, what)
        # x[:n - 1] keeps a plain length, which is negative, and so refused, wherever n - 1 would count from the end.
        if is_upper and step == 1 and not index.proves_le(given, 0):
            return given
        return logic.select(index.lt(given, 0), index.add(extent, given), given)

    lower, upper = (key.start, key.stop) if step > 0 else (key.stop, key.start)
    low, high = index.maximum(bound(lower, first, False), first), index.minimum(bound(upper, last, True), last)
    start, length = low if step > 0 else high, index.ceildiv(index.sub(high, low), abs(step))
    # A symbolic length stays a polynomial, so that x[1:] and x[:-1] agree; a call that makes it negative is refused.
    return start, step, length if length.free else index.maximum(length, 0)
