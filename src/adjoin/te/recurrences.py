"""`te.recurrence`: a table whose elements read its earlier ones. The reads settle the order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from adjoin.errors import ScanError, TraceError
from adjoin.ir import build, cycles, dtypes, graph, index, logic, printer, transform
from adjoin.ir.dependences import shift_of
from adjoin.ir.expr import FALSE, Expr, Load, Var, postorder
from adjoin.ir.graph import Compute, Stage, State
from adjoin.ir.requirements import required
from adjoin.ir.rewrite import with_operands
from adjoin.language import callbacks, sizes, stages, tracing
from adjoin.language.scalar import scalar
from adjoin.language.tensor import Tensor

Shifts = tuple[float | None, ...]  # how far a read is from its own element, along each axis


def recurrence(shape: Any, fcompute: Callable[..., Any], dtype: Any = None, name: str = "recurrence") -> Tensor:
    """The tensor `d` whose element at `i, j, …` is `fcompute(d, i, j, …)`, which may read other elements of `d`.

    There must be an order of the axes, each running up or down, in which all those come earlier.
    """
    extents, name = sizes.shape(shape, repr(name)), str(name)
    callbacks.check(fcompute, f"the function of {name!r}", "d", *["index"] * len(extents))
    element = tracing.default_float() if dtype is None else dtypes.parse(dtype)
    table = graph.placeholder(name, extents, element)

    @functools.wraps(given := functools.partial(fcompute, Tensor(table)))
    def formula(*indices: Any) -> Any:
        if (value := given(*indices)) is None or isinstance(value, tuple | list):
            raise TraceError(f"the function of {name!r} returned {value!r:.80}. Return the element at its indices.")
        return scalar(value).astype(element)

    result = stages.compute(name, extents, formula)
    assert isinstance(result, graph.Tensor) and isinstance(result.stage, Compute)
    axes = result.stage.axes
    shifts = dict(_shifts(result, table, axes))
    clocks = _clocks(shifts, axes, name)
    # A scan's time comes before that of a scan inside it.
    places = iter(dict.fromkeys(clocks.values()))
    order = [next(places) if at in clocks.values() else at for at in range(len(axes))]
    permuted = [axes[at] for at in order]
    states = {
        at: State(name=name, shape=graph.extents(permuted), dtypes=(element,), time=order.index(at))
        for at in dict.fromkeys(clocks.values())
    }

    def through_state(stage: Stage, read: Load, operands: Sequence[Expr]) -> Expr:
        if (stage, read) not in clocks:
            return build.const(0, element)  # it is never needed
        at, (*indices, guard) = clocks[stage, read], operands
        for own, shift in enumerate(shifts[stage, read]):
            indices[own] = axes[own] if shift == 0 else indices[own]
        if shifts[stage, read][at] is None:
            is_earlier = index.lt(indices[at], axes[at])
            complaint = f"{stage} reads {printer.show(read)}, and met an index that is not below its own. Correct that."
            indices[at] = index.add(indices[at], required(is_earlier, index.ZERO, complaint))
            guard = logic.both(guard, index.lt(indices[at], axes[at]))
        return Load(states[at].outputs[0], tuple(indices[own] for own in order), guard)

    [made] = _Reading(table, through_state)([result])
    source = made if order == sorted(order) else graph.define(name, permuted, made(*axes))
    for state in states.values():
        state.tie(source)
    cycles.find([made])
    return Tensor(made)


def _shifts(
    result: graph.Tensor, table: graph.Tensor, axes: Sequence[Var]
) -> Iterator[tuple[tuple[Stage, Load], Shifts]]:
    def shift(position: Expr, axis: Var, need: Expr) -> float | None:
        # Where i is 0, d[0, j - 1] is in the element's own row.
        is_own = all(index.proves_le(a, b, logic.facts(need)) for a, b in ((position, axis), (axis, position)))
        found = shift_of(position, axis, need)
        # A read that is both level and to one side never happens, as in a table of two rows.
        return 0 if is_own and found not in (math.inf, -math.inf) else found

    for stage in dict.fromkeys(tensor.stage for tensor in transform.dependents([result], [table])):
        for update in stage.updates:
            for read, need in logic.needs(update.roots).items():
                if isinstance(read, Load) and read.source is table and need is not FALSE and not update.is_empty:
                    pairs = zip(read.indices, axes, strict=True)
                    yield (stage, read), tuple(shift(i, a, need) if a in update.axes else None for i, a in pairs)


def _clocks(shifts: Mapping[tuple[Stage, Load], Shifts], axes: Sequence[Var], name: str) -> dict[Any, int]:
    """For each read, the axis that puts it first. The outermost axes come first.

    An axis can be next if all the reads that are left lie on one side of their element along it, or level with it.
    Failing that, an index from data is taken to be an earlier one, and is checked as the code runs.
    """

    def side(read: Load, shift: float | None, at: int, trusts_data: bool) -> float:
        is_trusted = trusts_data and read.indices[at].reads
        return (-1 if is_trusted else math.nan) if shift is None else (shift > 0) - (shift < 0)

    found: dict[Any, int] = {}
    while left := [key for key in shifts if key not in found]:
        for trusts_data, at in ((trusts, at) for trusts in (False, True) for at in range(len(axes))):
            sides = {key: side(key[1], shifts[key][at], at, trusts_data) for key in left}
            if set(sides.values()) - {0} in ({1}, {-1}):
                found |= {key: at for key, one in sides.items() if one}
                break
        else:
            reads = " and ".join(dict.fromkeys(printer.show(read) for _, read in left[:4]))
            raise ScanError(
                f"{name!r} reads {reads}, and in no order of its axes can that be shown to come before the element "
                "itself. Read earlier elements, as in d[i - 1, j], or d[k] in a sum over k below i."
            )
    return found


class _Reading(transform.Substitution):
    """Copies what depends on the table, with other reads in place of those of that."""

    def __init__(self, table: graph.Tensor, change: Callable[..., Expr]) -> None:
        super().__init__({table: table})
        self._table, self._change = table, change

    def adapted(self, stage: Stage) -> Stage:
        updates = []
        for update in stage.updates:
            done: dict[Expr, Expr] = {}
            for node in postorder(update.exprs, lambda node: node.reads):
                operands = tuple(done.get(a, a) for a in node.operands)
                is_own = isinstance(node, Load) and node.source is self._table
                done[node] = self._change(stage, node, operands) if is_own else with_operands(node, operands)
            updates.append(update.with_exprs([done.get(root, root) for root in update.exprs]))
        return stage.with_updates(updates, stage.shape) if updates else stage
