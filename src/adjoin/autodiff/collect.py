"""Adds up what the readers of a tensor contribute to its adjoint."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from adjoin.autodiff import phases
from adjoin.autodiff.invert import Inverse, invert
from adjoin.autodiff.pullback import add_all, or_zero
from adjoin.bounds.demand import is_inside, unproved_reads
from adjoin.errors import Origin
from adjoin.ir import build, estimate, graph, index, logic, reducers
from adjoin.ir.contraction import summed_factors
from adjoin.ir.dependences import step_shift
from adjoin.ir.expr import FALSE, TRUE, Expr, Load, Var, loads
from adjoin.ir.graph import State, Tensor, Update
from adjoin.ir.rewrite import substitute_all

# A gather may try this many points for each one that counts, before a scatter is the better form.
_MOST_WASTE = 16
# A window's adjoint that would try more points than this for each that counts is summed over its channels first, tap
# by tap. That needs enough channels to repay storing the sums, which may be only so many times the tensor's size.
_MOST_ZEROS, _FEWEST_SUMMED, _MOST_SUMMED = 2, 8, 4


def collect(tensor: Tensor, contributions: Sequence[tuple[Update, Origin]]) -> Tensor:
    """The sum of scatter-adds into zeros of the tensor's shape, each turned into a gather where it can be."""
    name, dtype = f"d_{tensor.name}", tensor.dtype.arithmetic
    target = graph.axes_for(tensor.shape)
    blamed = contributions[0][1] if contributions else tensor.stage.origin
    pieces: list[Expr] = []
    scattered: list[Update] = []
    updates = [(_without_unit_axes(update), origin) for update, origin in contributions if not update.is_empty]
    slivers = _slivers([update for update, _ in updates], target)
    for update, origin in updates:
        if (
            update not in slivers
            and (piece := _gathered(name, update, target, origin, isinstance(tensor.stage, State))) is not None
        ):
            pieces.append(piece)
        else:
            is_summed = update in slivers and not isinstance(tensor.stage, State)
            scattered.append(_unshifted(_summed_first(name, update, tensor, origin) if is_summed else update, tensor))
            blamed = origin
    if scattered:
        total = reducers.builtin("sum", dtype)
        stage = graph.Scatter(
            name=name, shape=tensor.shape, dtypes=(dtype,), reducer=total, writes=tuple(scattered), origin=blamed
        )
        pieces.append(stage.outputs[0](*target))
    value = add_all(pieces) if pieces else build.const(0, dtype)
    match value:
        case Load(Tensor() as whole, at) if whole.shape == tensor.shape and all(map(_is_same_index, at, target)):
            return whole
    return graph.define(name, target, value, origin=blamed)


def _slivers(updates: Sequence[Update], target: Sequence[Var]) -> set[Update]:
    """Those that each reach little of the tensor, as the rows of a Python loop do, if there are many.

    A gather would try every one of them at every element, which takes a time quadratic in their number.
    """
    if len(updates) <= _MOST_WASTE:
        return set()
    whole = estimate.points(target)
    small = {update for update in updates if _MOST_WASTE * estimate.points(_indexing(update)) <= whole}
    return small if len(small) > _MOST_WASTE else set()


def _summed_first(name: str, update: Update, tensor: Tensor, origin: Origin) -> Update:
    """With one term for each element that it reaches. A scatter would add a weight's many terms one by one."""
    indexing = _indexing(update)
    broadcast = tuple(axis for axis in update.axes if axis not in indexing)
    kept = replace(update, axes=tuple(indexing))
    if not broadcast or update.guard is not TRUE or not is_inside(update.indices, tensor.shape, TRUE, kept):
        return update
    return replace(kept, values=(_summed(name, indexing, broadcast, update.values[0], TRUE, origin),))


def _summed(name: str, axes: Sequence[Var], over: tuple[Var, ...], value: Expr, guard: Expr, origin: Origin) -> Load:
    total = reducers.builtin("sum", value.dtype)
    return graph.define(name, axes, value, reduce_axes=over, guard=guard, reducer=total, origin=origin)(*axes)


def _indexing(update: Update) -> list[Var]:
    return [axis for axis in update.axes if any(axis in position.free for position in update.indices)]


def _is_same_index(position: Expr, axis: Var) -> bool:
    return position is axis or (position is index.ZERO and axis.extent is index.ONE)


def _without_unit_axes(update: Update) -> Update:
    units = {axis: index.ZERO for axis in update.axes if axis.extent is index.ONE}
    axes = tuple(axis for axis in update.axes if axis not in units)
    return update.with_exprs(substitute_all(update.exprs, units), axes) if units else update


def _unshifted(update: Update, tensor: Tensor) -> Update:
    """An update of x[t - 1, …] as one of x[t, …], so that a step of a scan writes only itself."""
    for at, extent in enumerate(tensor.shape):
        for axis in update.axes:
            if axis.size is extent and (shift := step_shift(update.indices[at], axis)):
                moved = index.sub(axis, shift)
                update = update.with_exprs(substitute_all(update.exprs, {axis: moved}))
                update = replace(update, guard=logic.both(logic.within(moved, extent), update.guard))
    return update


def _gathered(name: str, update: Update, target: tuple[Var, ...], origin: Origin, is_state: bool) -> Expr | None:
    """What the update adds to the element at `target`."""
    indexing = _indexing(update)
    broadcast = tuple(axis for axis in update.axes if axis not in indexing)
    inverse = invert(indexing, update.indices, target)
    if inverse is None:
        return None

    def inverted(value: Expr, guard: Expr, over: tuple[Var, ...]) -> Update:
        value, guard = substitute_all([value, guard], inverse.axes)
        return Update((*target, *over, *inverse.loose), target, (value,), logic.both(inverse.guard, guard))

    def total(part: Update, borders: Expr) -> Load:
        part = _padded(part, logic.conjuncts(borders))
        return _summed(name, part.axes[: len(target)], part.axes[len(target) :], part.values[0], part.guard, origin)

    [value], guard = update.values, update.guard
    waste = _waste(inverse, indexing, target) if inverse.loose else 0
    if _is_product(value) and (inverse.loose or (broadcast and is_state)):
        window, most_terms = inverted(value, guard, broadcast), _MOST_WASTE * estimate.points(update.axes)
        if window.guard is inverse.guard and (steps := phases.strides(window, target, most_terms)):
            parts = [phases.phase(window, steps, remainders) for remainders in phases.all_remainders(steps)]
            quotients = tuple(index.floordiv(axis, steps.get(axis, 1)) for axis in target)
            zero = build.const(0, value.dtype)
            sums = [zero if part.guard is FALSE else Load(total(part, part.guard).source, quotients) for part in parts]
            whole = phases.interleaved(steps, sums)
            if not unproved_reads(Update(target, target, (whole,))):
                return whole
    if waste > _MOST_WASTE:
        return None
    is_sparse = (
        waste > _MOST_ZEROS
        and estimate.points(broadcast) >= _FEWEST_SUMMED
        and estimate.points(indexing) <= _MOST_SUMMED * estimate.points(target)
    )
    if broadcast and not is_state and (is_sparse or not inverse.loose):
        # Summing first costs one pass over the reader, however large the tensor is. But a step needs its own axes.
        value, guard, broadcast = _summed(name, indexing, broadcast, value, guard, origin), TRUE, ()
    window = inverted(value, guard, broadcast)
    return total(window, inverse.guard) if window.axes != target else or_zero(window.guard, window.values[0])


def _is_product(value: Expr) -> bool:
    return sum(factor.reads for factor in summed_factors(value)) == 2


def _padded(update: Update, borders: Sequence[Expr]) -> Update:
    """The adjoint of a window's contraction with its borders as zeros in the factors, which keeps it a contraction."""
    [value] = update.values
    if not _is_product(value):
        return update
    factors, own = [], []
    for factor in value.operands:
        tests = logic.both(*map(logic.in_bounds, loads([factor])))
        own.append([part for part in borders if part in logic.conjuncts(tests)])
        factors.append(or_zero(logic.both(*own[-1]), factor))
    rest = [part for part in logic.conjuncts(update.guard) if part not in own[0] + own[1]]
    padded = replace(update, values=(build.op("mul", *factors),), guard=logic.both(*rest))
    return update if unproved_reads(padded) else padded


def _waste(inverse: Inverse, axes: Sequence[Var], target: Sequence[Var]) -> float:
    tried = estimate.points([*target, *inverse.loose])
    return tried / estimate.points(axes) if estimate.points(axes) else math.inf
