"""The adjoint of the values that a stage computes, given the adjoint of the stage."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from adjoin.autodiff.folds import Fold
from adjoin.autodiff.pullback import Adjoint, or_zero
from adjoin.ir import build, graph, index, logic, reducers, transform
from adjoin.ir.contraction import summed_factors
from adjoin.ir.dtypes import INT32, INT64
from adjoin.ir.expr import TRUE, Expr, Var, postorder
from adjoin.ir.graph import Compute, Stage, Tensor, Update
from adjoin.ir.rewrite import substitute_all

Seeds = list[tuple[Expr, Adjoint]]
# From some outputs, each with its adjoint, and some inputs, to the adjoints of those.
Reverse = Callable[[list[tuple[Tensor, Tensor]], list[Tensor]], list[Tensor]]

# Each level has so few nodes beside the one below that it can afford a wider radix. Few levels keep the code small.
_RADICES = (8, 32, 1024)


def seeds(stage: Stage, heads: list[Tensor | None], reverse: Reverse) -> list[Seeds]:
    """For each update of the stage, where to start pulling adjoints back, and with what."""
    if stage.reducer is None:
        [update] = stage.updates
        given = zip(update.values, heads, strict=True)
        return [[(value, Adjoint(update.guard, head(*update.indices))) for value, head in given if head]]
    head = heads[0]
    match stage.reducer.kind:
        case "sum" if head:
            return [_of_sum(update, head(*update.indices)) for update in stage.updates]
        case "max" | "min" if head:
            return _of_extreme(stage, head)
        case "prod" if head and isinstance(stage, Compute):
            part = build.op("adjoint_mul", head(*stage.axes), product_of_others(stage))
            return [[(stage.values[0], Adjoint(stage.guard, part))]]
    assert isinstance(stage, Compute)
    return [_of_fold(stage, heads, reverse)]


def _of_fold(stage: Compute, heads: list[Tensor | None], reverse: Reverse) -> Seeds:
    # The scan is differentiated on placeholders, since the stage may be in a scan whose adjoints are not yet tied.
    fold = Fold(stage)
    given = [fold.counts, *fold.items, *filter(None, heads)]
    stand_ins = [graph.placeholder(tensor.name, tensor.shape, tensor.dtype) for tensor in given]
    counts, items, rest = stand_ins[0], stand_ins[1 : len(heads) + 1], iter(stand_ins[len(heads) + 1 :])
    ends = [(result, next(rest)) for result, head in zip(fold.results(counts, items), heads, strict=True) if head]
    adjoints = reverse(ends, [item for item in items if item.dtype.is_float])
    parts = transform.Substitution(dict(zip(stand_ins, given, strict=True)))(adjoints)
    values = [value for value in stage.values if value.dtype.is_float]
    return [(value, Adjoint(stage.guard, part(*fold.position))) for value, part in zip(values, parts, strict=True)]


def _of_sum(update: Update, head: Expr) -> Seeds:
    if factors := contracted(update):
        # Plain products, so that the adjoint of a contraction is a contraction.
        a, b = factors
        return [(one, Adjoint(update.guard, build.op("mul", head, other))) for one, other in ((a, b), (b, a))]
    return [(update.values[0], Adjoint(update.guard, head))]


def contracted(update: Update) -> tuple[Expr, ...]:
    """The two factors of a sum's term, if each is used at several points; otherwise none."""
    factors = summed_factors(update.values[0])
    return factors if all(_is_reused(factor, update) for factor in factors) else ()


def _is_reused(factor: Expr, update: Update) -> bool:
    return factor.reads and any(axis not in factor.free and axis.extent is not index.ONE for axis in update.axes)


class Ties:
    """The values that equal a maximum or a minimum share its derivative. A NaN gives NaN to all that it came from."""

    def __init__(self, stage: Stage) -> None:
        assert stage.reducer is not None
        dtype, self._is_max = stage.dtypes[0].arithmetic, stage.reducer.kind == "max"
        self._best = (stage if stage.dtypes == (dtype,) else replace(stage, dtypes=(dtype,))).outputs[0]
        self._worst = stage.reducer.identity[0]
        # A planned sum of ones is exact, but a scatter's would stall.
        points = sum(index.mul(*graph.extents(update.axes)).interval[1] for update in stage.updates)
        counter = dtype if isinstance(stage, Compute) else INT32 if points <= INT32.highest else INT64
        self._points = _points_if_masked(stage)
        counting = [replace(update, values=(build.cast(self._counts(update), counter),)) for update in stage.updates]
        counted, total = stage.with_updates(counting, stage.shape), reducers.builtin("sum", counter)
        [self._count] = replace(counted, name=f"{stage.name}.ties", dtypes=(counter,), reducer=total).outputs

    def holds(self, update: Update) -> Expr:
        """Whether the update's value is one of them."""
        pair = update.values[0], self._best(*update.indices)
        return logic.negate(build.op("lt", *(pair if self._is_max else pair[::-1])))

    def _counts(self, update: Update) -> Expr:
        """What a mask leaves out is not counted, so the planner can skip it. If that is the best, then all is."""
        is_left_in = build.op("ne", update.values[0], self._worst) if self._points else TRUE
        return logic.both(is_left_in, self.holds(update))

    def share(self, whole: Expr, *i: Expr) -> Expr:
        best = self._best(*i)
        count = build.cast(self._count(*i), best.dtype)
        if self._points:
            count = logic.select(build.op("eq", best, self._worst), build.cast(self._points, best.dtype), count)
        return build.op("adjoint_div", whole, logic.select(build.op("ne", best, best), best, count))


def _points_if_masked(stage: Stage) -> Expr | None:
    """The number of terms, if they are all of a tensor that has the reducer's identity in some places."""
    assert stage.reducer is not None
    if not isinstance(stage, Compute) or stage.guard is not TRUE:
        return None
    near = [stage, *graph.producers(stage)]
    near += [source for one in near[1:] for source in graph.producers(one)]
    nodes = postorder(value for one in near if not one.reducer or one is stage for value in getattr(one, "values", ()))
    return index.mul(*graph.extents(stage.reduce_axes)) if stage.reducer.identity[0] in nodes else None


def _of_extreme(stage: Stage, head: Tensor) -> list[Seeds]:
    ties = Ties(stage)
    part = graph.tabulate(f"d_{stage.name}", stage.shape, lambda *i: ties.share(head(*i), *i), origin=stage.origin)
    return [[(u.values[0], Adjoint(u.guard, or_zero(ties.holds(u), part(*u.indices))))] for u in stage.updates]


def product_of_others(stage: Compute) -> Expr:
    """The product of all factors but the one at the reduction axes.

    It never divides, so it is right at zeros, to any order. The factors form a tree; the answer is the
    product, over a factor's ancestors, of each one's siblings.
    """
    shape = graph.extents(stage.reduce_axes)
    one: Expr = build.const(1, stage.values[0].dtype)

    def define(axis: Var, value: Expr, **fields: Any) -> Tensor:
        return graph.define(f"{stage.name}.others", (*stage.axes, axis), value, origin=stage.origin, **fields)

    def product(factors: Tensor, axis: Var, first: Expr, count: Expr, skip_own: bool) -> Tensor:
        k = Var("k", count)
        position = index.add(first, k)
        guard = index.lt(position, factors.shape[-1])
        guard = logic.both(guard, logic.negate(logic.equal(position, axis))) if skip_own else guard
        return define(axis, factors(*stage.axes, position), reduce_axes=(k,), guard=guard, reducer=stage.reducer)

    flat = Var("k", index.mul(*shape))
    spread = dict(zip(stage.reduce_axes, index.unflatten(flat, shape), strict=True))
    level = define(flat, *substitute_all([logic.select(stage.guard, stage.values[0], one)], spread))
    position, others = index.flatten(stage.reduce_axes, shape), one
    for width in (*_RADICES, 0):
        own, radix = Var("k", size := level.shape[-1]), index.of(width)
        is_top = not width or size.interval[1] <= width
        first, count = (index.ZERO, size) if is_top else (index.mul(index.floordiv(own, radix), radix), radix)
        others = build.op("mul", others, product(level, own, first, count, skip_own=True)(*stage.axes, position))
        if is_top:
            break
        parent = Var("k", index.ceildiv(size, radix))
        level = product(level, parent, index.mul(parent, radix), radix, skip_own=False)
        position = index.floordiv(position, radix)
    return others
