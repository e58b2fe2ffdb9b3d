"""What `tensor[...]` means: one element, a basic slice, or NumPy's indexing by arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from adjoin.errors import BoundsError, DTypeError, IndexCountError, ShapeError
from adjoin.ir import build, graph, index, intervals, logic, poly
from adjoin.ir import expr as ir
from adjoin.ir.dtypes import INT64, UINT64
from adjoin.ir.limits import LARGEST_SIZE
from adjoin.ir.rewrite import substitute
from adjoin.language import sizes, tracing
from adjoin.language.scalar import Expr, axes_in, is_integer, scalar

EMPTY_AXIS = object()  # as None is a new axis of size 1, this is one of size 0, which the index False gives
_in_formula = ContextVar("in_formula", default=False)


@contextlib.contextmanager
def in_formula() -> Iterator[None]:
    """While the user's function of indices runs. There an index from data never counts from the end."""
    token = _in_formula.set(True)
    try:
        yield
    finally:
        _in_formula.reset(token)


def _from_the_end(position: ir.Expr, extent: ir.Expr) -> ir.Expr:
    if position.interval[0] >= 0:
        return position
    return logic.select(build.op("lt", position, index.ZERO), build.op("add", position, extent), position)


def position(key: Any, extent: ir.Expr, owner: str) -> ir.Expr:
    """An index as an int64 expression. In a formula, only a negative Python integer counts from the end."""
    if is_integer(key) and key < 0:
        return index.add(extent, int(key))
    value = scalar(key)
    if not value.element.is_integer:
        raise DTypeError(
            f"{owner} is indexed by {value}, which is {value.dtype}. An index is an integer: "
            'divide with //, or cast with .astype("int32").'
        )
    if value.node.reads and not axes_in(value.node) and not _in_formula.get():
        return _from_the_end(_signed(value.node), extent)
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


def _signed(position: ir.Expr) -> ir.Expr:
    """As an int64. A uint64 that is too large for one must not become a small negative index."""
    if position.dtype is UINT64:
        position = build.op("min", position, build.const(LARGEST_SIZE, UINT64))
    return build.cast(position, INT64)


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
        raise IndexCountError(
            f"{sizes.describe(tensor)} has {len(tensor.shape)} axes, but is indexed by {len(keys)}. "
            "Give one index for each axis."
        )
    owner = repr(tensor.name)
    return Expr(tensor(*(position(key, extent, owner) for key, extent in zip(keys, tensor.shape, strict=True))))


def is_slicing(key: Any) -> bool:
    return key is None or key is EMPTY_AXIS or key is Ellipsis or isinstance(key, slice)


def sliced(tensor: graph.Tensor, keys: Sequence[Any]) -> graph.Tensor:
    """NumPy's indexing. An array among `keys` is a tensor of the graph."""
    axes, indices = selected(tensor, keys)
    return graph.define(tensor.name, axes, tensor(*indices))


def selected(tensor: graph.Tensor, keys: Sequence[Any]) -> tuple[list[ir.Var], list[ir.Expr]]:
    """The axes of `tensor[keys]`, and the indices of its element in `tensor`."""
    spare = len(tensor.shape) - sum(isinstance(key, slice) or not is_slicing(key) for key in keys)
    ellipses = [at for at, key in enumerate(keys) if key is Ellipsis]
    if spare < 0 or len(ellipses) > 1:
        raise IndexCountError(f"too many indices for {sizes.describe(tensor)}. Give at most one for each axis.")
    arrays = [key for key in keys if isinstance(key, graph.Tensor)]
    common = graph.axes_for(sizes.broadcast(arrays))
    # The arrays' axes stand where the arrays do, unless a slice parts those or the integers among them.
    picking = [at for at, key in enumerate(keys) if not is_slicing(key)]
    are_together = bool(picking) and picking[-1] - picking[0] < len(picking)
    axes, unplaced = ([], list(common)) if are_together else (list(common), [])
    at = ellipses[0] if ellipses else len(keys)
    extents, indices = iter(tensor.shape), []
    for key in (*keys[:at], *[slice(None)] * spare, *keys[at + 1 :]):
        if key is None or key is EMPTY_AXIS:
            axes.append(ir.Var(f"i{len(axes)}", index.of(int(key is None))))
        elif isinstance(key, slice):
            start, step, length = _slice(key, next(extents), tensor)
            axes.append(ir.Var(f"i{len(axes)}", length))
            indices.append(index.add(start, index.mul(step, axes[-1])))
        else:
            axes, unplaced = [*axes, *unplaced], []
            pick = _from_array if isinstance(key, graph.Tensor) else _from_number
            indices.append(pick(key, next(extents), tensor, common))
    return axes, indices


def _from_array(key: graph.Tensor, extent: ir.Expr, tensor: graph.Tensor, axes: Sequence[ir.Var]) -> ir.Expr:
    if not key.dtype.is_integer:
        raise DTypeError(f"{tensor.name!r} is indexed by {key.name!r}, which is {key.dtype}. Cast it to an integer.")
    at, stage = sizes.broadcast_indices(key.shape, axes, graph.extents(axes)), key.stage
    read: ir.Expr = key(*at)
    # The formula of a range is a plain index, so that x[arange(n), labels] is read and differentiated row by row.
    if isinstance(stage, graph.Compute) and not stage.reducer and not stage.values[key.position].reads:
        read = substitute(stage.values[key.position], dict(zip(stage.axes, at, strict=True)))
    return _from_the_end(_signed(read), extent)


def _from_number(key: Any, extent: ir.Expr, tensor: graph.Tensor, _: object) -> ir.Expr:
    found = position(key, extent, repr(tensor.name))
    if axes_in(found):
        raise ShapeError(f"cannot slice {tensor.name!r} at the axis {key}. Give one index for each of its axes.")
    if index.proves_le(extent, found) or index.proves_le(found, -1):
        raise BoundsError(f"the index {key} is outside {sizes.describe(tensor)}. Use one below the axis's size.")
    return found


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
        if isinstance(value := sizes.as_int(value), int | np.integer):
            return index.add(extent, int(value)) if value < 0 else index.of(min(int(value), LARGEST_SIZE))
        if isinstance(value, Expr) and axes_in(value.node):
            raise ShapeError(f"{what} is bounded by the axis {value}. Read the elements one by one, as in x[i + k].")
        given = sizes.size(value, what)
        # x[:n - 1] keeps a plain length, which is negative, and so refused, wherever n - 1 would count from the end.
        if is_upper and step == 1 and not index.proves_le(given, 0):
            return given
        is_negative, assumptions = index.lt(given, 0), tracing.current().assumptions
        for condition, place in (logic.negate(is_negative), given), (is_negative, index.add(extent, given)):
            if assumptions and assumptions.assume(condition):
                return place
        return logic.select(is_negative, index.add(extent, given), given)

    lower, upper = (key.start, key.stop) if step > 0 else (key.stop, key.start)
    low, high = index.maximum(bound(lower, first, False), first), index.minimum(bound(upper, last, True), last)
    start, length = low if step > 0 else high, index.ceildiv(index.sub(high, low), abs(step))
    # A symbolic length stays a polynomial, so that x[1:] and x[:-1] agree; a call that makes it negative is refused.
    return start, step, length if length.free else index.maximum(length, 0)
