"""Reductions in expressions. Each is a stage of its own, over the axes that it does not reduce."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from adjoin.errors import DTypeError, ShapeError, TraceError, user_origin
from adjoin.ir import build, dtypes, graph, index, logic, printer, reducers, walks
from adjoin.ir import expr as ir
from adjoin.ir.dtypes import BOOL, INT64, DType
from adjoin.ir.graph import Compute
from adjoin.ir.limits import LARGEST_SIZE
from adjoin.ir.reducers import Reducer
from adjoin.ir.requirements import required
from adjoin.ir.rewrite import replace_loads, substitute_all
from adjoin.language import callbacks, sizes
from adjoin.language.scalar import Expr, axes_in, condition, scalar
from adjoin.weak import WeakValues

Axes = tuple[ir.Var, ...]
_UNSETTLED = index.of(LARGEST_SIZE)  # the extent of an axis whose ends come from data, until it is reduced

# The stages that stand for a reduction inside an expression, until `te.compute` places them.
_nested: WeakValues[graph.Stage] = WeakValues()


class Range(NamedTuple):
    min: Any
    extent: Any


class Axis(Expr):
    """A loop index. Its `variable` counts from 0; a range that depends on other axes is cut short by `guard`."""

    __slots__ = ("ends", "guard", "is_reduction", "variable")

    def __init__(
        self, var: ir.Var, start: ir.Expr = index.ZERO, guard: ir.Expr = ir.TRUE, is_reduction: bool = False
    ) -> None:
        super().__init__(index.add(var, start), weak=True)
        self.variable, self.guard, self.is_reduction, self.counts = var, guard, is_reduction, True
        self.ends: tuple[ir.Expr, ir.Expr] | None = None  # if they come from data

    @property
    def dom(self) -> Range:
        """Where it starts, and its greatest length."""
        return Range(*sizes.public([index.sub(self.node, self.variable), self.variable.size]))


def reduce_axis(dom: Sequence[Any], name: str = "k") -> Axis:
    """An axis to reduce over, from `dom[0]` up to but not including `dom[1]`. Those may come from data."""
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise ShapeError(f"the reduction axis {name!r} has the range {dom!r}. Give a pair (start, stop).")
    ends = [scalar(end) for end in dom]
    start, stop = (build.cast(end.node, INT64) for end in ends)
    length = index.sub(stop, start)
    reach = (index.ZERO, _UNSETTLED) if length.reads else index.span(length, axes_in(length))
    if not all(end.element.is_integer for end in ends) or reach is None:
        raise ShapeError(
            f"the reduction axis {name!r} has the range ({ends[0]}, {ends[1]}). Give integers that are made of sizes, "
            "axes and elements of tensors."
        )
    longest = reach[1]
    if longest.interval[0] > LARGEST_SIZE or any(end.node.interval[0] > INT64.highest for end in ends):
        raise ShapeError(
            f"the reduction axis {name!r} has the range ({ends[0]}, {ends[1]}). Give ends that fit in int64, and a "
            "length of at most 2**48."
        )
    # As for a slice, a symbolic length keeps its plain form.
    var = ir.Var(str(name), length if longest is length and length.free else index.maximum(longest, 0))
    axis = Axis(var, start, ir.TRUE if longest is length else index.lt(var, length), is_reduction=True)
    axis.ends = (start, stop) if length.reads else None
    return axis


def reduce(reducer: Reducer, items: Sequence[Expr], axis: Any, where: Any) -> list[Expr]:
    axes = list(axis) if isinstance(axis, tuple | list) else [axis]
    if len({one.variable for one in axes if isinstance(one, Axis) and one.is_reduction}) < len(axes):
        raise TraceError(
            f"te.{reducer.name} reduces over distinct axes made by te.reduce_axis, but got axis={axis!r}. "
            "Give such axes, or use topi to reduce a whole tensor over an axis number."
        )
    guard = logic.both(*(one.guard for one in axes), ir.TRUE if where is None else condition(where))
    values = tuple(build.cast(item.node, item.element.arithmetic) for item in items)
    reduced = [one.variable for one in axes]
    for at, one in enumerate(axes):
        if one.ends:
            reduced[at], fits = _settled(one, [*values, guard])
            *settled, guard = substitute_all([*values, logic.both(fits, guard)], {one.variable: reduced[at]})
            values = tuple(settled)
    stage = nest(reducer, values, tuple(reduced), guard)
    return [Expr(output(*stage.axes), item.element) for output, item in zip(stage.outputs, items, strict=True)]


def _settled(axis: Axis, roots: Sequence[ir.Expr]) -> tuple[ir.Var, ir.Expr]:
    """An axis whose ends come from data can be no longer than what it indexes. Gives that axis, and the check of it."""
    assert axis.ends is not None
    name, var, (start, stop) = axis.variable.name, axis.variable, axis.ends
    reads = [read for read in ir.loads(roots) if var in read.free]
    pairs = (pair for read in reads for pair in zip(read.indices, read.source.shape, strict=True))
    extents = [extent for position, extent in pairs if index.stride(position, var) not in (None, index.ZERO)]
    if not extents or any(map(nested_stage, reads)):
        raise ShapeError(
            f"the ends of the reduction axis {name!r} come from data, so it must index some tensor, and no other "
            f"reduction may use it. Give both axes to one reduction, as in axis=[{printer.show(var)}, j]."
        )
    needs = logic.needs((root, ir.TRUE) for root in roots)
    pairs = (
        pair for read in reads if needs[read] is ir.TRUE for pair in zip(read.indices, read.source.shape, strict=True)
    )
    if spanned := [extent for position, extent in pairs if position is axis.node]:
        # With the ends in the guard, one check for each sum stands for those of all its terms.
        longest, holds = spanned[0], logic.both(index.le(0, start), index.le(stop, spanned[0]))
        is_right = logic.either(holds, build.op("le", stop, start))
    else:
        longest, holds = functools.reduce(index.maximum, extents), ir.TRUE
        is_right = index.le(index.sub(stop, start), longest)
    # The ends are tested too, since their difference could wrap around.
    pairs = (pair for end in axis.ends for pair in ((index.of(-LARGEST_SIZE), end), (end, _UNSETTLED)))
    are_sane = [build.op("le", low, high) for low, high in pairs if low.interval[1] > high.interval[0]]
    complaint = f"at {user_origin()}, the reduction axis {name!r} runs outside what it indexes. Correct its ends."
    checked = required(logic.both(*are_sane, is_right), index.ZERO, complaint)
    return ir.Var(name, longest), logic.both(build.op("eq", checked, index.ZERO), holds)


def nest(reducer: Reducer, values: tuple[ir.Expr, ...], reduced: Axes, guard: ir.Expr) -> Compute:
    """A new reduction, over the axes that its expressions have besides the `reduced` ones."""
    kept = in_order(axes_in(*values, guard).difference(reduced))
    stage = Compute(
        name=reducer.name,
        shape=graph.extents(kept),
        dtypes=tuple(value.dtype for value in values),
        reducer=reducer,
        axes=kept,
        reduce_axes=reduced,
        values=values,
        guard=guard,
    )
    _nested[id(stage)] = stage
    return stage


def in_order(axes: set[ir.Var]) -> Axes:
    return tuple(sorted(axes, key=lambda var: var.serial))


def reduce_builtin(kind: str, value: Any, axis: Any, where: Any = None) -> Expr:
    item = scalar(value)
    if kind == "sum" and item.element is BOOL:
        item = item.astype(INT64)
    return reduce(reducers.builtin(kind, item.element.arithmetic), [item], axis, where)[0]


def total_dtype(items: DType, wanted: Any = None) -> DType:
    """The dtype of a sum or a product of `items`. As in NumPy, integers widen unless a dtype is `wanted`."""
    if wanted is not None:
        return dtypes.parse(wanted)
    return items if items.is_float else dtypes.UINT64 if items.kind == "uint" else INT64


def total(kind: str, value: Any, axis: Any, where: Any = None, dtype: Any = None) -> Expr:
    """A sum or a product, in its `total_dtype`."""
    item = scalar(value)
    result = total_dtype(item.element, dtype)
    if result is BOOL:
        kind = "max" if kind == "sum" else "min"
    return reduce_builtin(kind, item if result is item.element else item.astype(result), axis, where)


def nested_stage(node: ir.Expr) -> Compute | None:
    if isinstance(node, ir.Load) and isinstance(node.source, graph.Tensor) and _nested.get(id(node.source.stage)):
        assert isinstance(node.source.stage, Compute)
        return node.source.stage
    return None


def is_whole_reduction(roots: Sequence[ir.Expr]) -> bool:
    """Whether these are the results of one reduction, with nothing done to them."""
    stage = nested_stage(roots[0])
    return stage is not None and list(roots) == [output(*stage.axes) for output in stage.outputs]


def outermost_in(roots: Sequence[ir.Expr]) -> Iterator[Compute]:
    """The reductions that the expressions read themselves."""
    return filter(None, map(nested_stage, ir.loads(roots)))


def nested_in(roots: Sequence[ir.Expr]) -> list[Compute]:
    """The reductions in the expressions, to any depth, in the order in which they are first evaluated."""
    return list(walks.walk(outermost_in(roots), lambda stage: outermost_in([stage.guard, *stage.values])))


def map_sources(roots: Sequence[ir.Expr], change: Callable[[graph.Tensor], graph.Tensor]) -> tuple[ir.Expr, ...]:
    """The same expressions, and the reductions nested in them, reading `change(tensor)` in place of each tensor."""
    copies: dict[Compute, Compute] = {}

    def redirected(read: ir.Load) -> ir.Expr:
        assert isinstance(read.source, graph.Tensor)
        stage = nested_stage(read)
        return (copies[stage].outputs[read.source.position] if stage else change(read.source))(*read.indices)

    for stage in nested_in(roots):
        copies[stage] = replace(stage, values=replace_loads(stage.values, redirected))
        _nested[id(copies[stage])] = copies[stage]
    return replace_loads(roots, redirected)


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reduction of your own: `fcombine(state, item)` gives the next state, `fidentity(*dtypes)` the first.

    States and items may be tuples. The items are combined in order.
    """
    callbacks.check(fcombine, f"fcombine of {name!r}", "state", "item")
    return lambda expr, axis=None, where=None: reduce_custom(fcombine, fidentity, str(name), expr, axis, where)


def reduce_custom(
    combine: Callable[..., Any],
    identity: Callable[..., Any],
    name: str,
    value: Any,
    axis: Any,
    where: Any = None,
    reorderable: bool = False,
    needs_items: bool = False,
) -> Any:
    many = isinstance(value, tuple | list)
    items = [scalar(item) for item in (value if many else [value])]
    elements = [item.element for item in items]
    state, item = (tuple(ir.Var(role, dtype=dtype.arithmetic) for dtype in elements) for role in ("state", "item"))
    arguments = [tuple(map(Expr, side, elements)) for side in (state, item)]
    combined = combine(*(side if many else side[0] for side in arguments))
    results = _state(combined, elements, {*state, *item}, f"fcombine of {name!r}")
    callbacks.check(identity, f"fidentity of {name!r}", *(f"dtype{at}" for at in range(len(items))))
    first = _state(identity(*(dtype.name for dtype in elements)), elements, set(), f"fidentity of {name!r}")
    reduced = reduce(Reducer(name, state, item, results, first, reorderable, needs_items), items, axis, where)
    return tuple(reduced) if many else reduced[0]


def _state(given: Any, elements: Sequence[DType], allowed: set[ir.Var], what: str) -> tuple[ir.Expr, ...]:
    values = [scalar(value) for value in (given if isinstance(given, tuple | list) else [given])]
    if len(values) != len(elements):
        raise TraceError(f"{what} gave {len(values)} values. Give one for each of the {len(elements)} reduced.")
    for value, dtype in zip(values, elements, strict=True):
        if value.node.reads or not value.node.free <= allowed:
            raise TraceError(f"{what} uses {value}. Use only constants and its own arguments.")
        if value.element.is_float and not dtype.is_float:
            raise DTypeError(f"{what} gave {value.dtype} for a state of {dtype}. Cast what is reduced with astype.")
    return tuple(build.cast(value.node, dtype.arithmetic) for value, dtype in zip(values, elements, strict=True))
