"""A second graph beside a computation, which finds the first NaN that was made on the way to its results.

Each element has a *blame*: 0, or a number that names a stage and a step, and is larger the earlier they come. It is
the largest of the blames of what the element needed, and of its own stage's number if it is NaN and nothing that it
was computed from is. So a NaN in a branch that is not selected is never blamed, even from another stage.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from adjoin.ir import build, cycles, graph, logic, reducers
from adjoin.ir.dtypes import FLOAT64
from adjoin.ir.expr import FALSE, TRUE, Const, Expr, Fail, Load, Op, Source, postorder
from adjoin.ir.graph import FOREVER, Compute, Input, Role, Scatter, Stage, State, Tensor, Update

# Floats hold these integers exactly, and keep them away from the index prover.
_NONE = build.const(0, FLOAT64)
_INHERITED = build.const(1, FLOAT64)  # only inside a reduction: one of its items is NaN, by nobody's fault
_TOP = 2**53
_PER_GROUP = 2**34

_LARGEST = reducers.builtin("max", FLOAT64)
_NEVER_MAKE_NAN = frozenset({"select", "cast", "neg", "abs", "min", "max", "clip", "exp", "tanh", "sigmoid"})


@dataclass(frozen=True)
class Culprit:
    stage: Stage
    step: int | None


@dataclass(frozen=True)
class _Group:
    """One stage, or a cycle's stages in the order of a step."""

    stages: Sequence[Stage]
    time: Sequence[int | None]  # the time axis of each
    descends: bool

    @property
    def last_tick(self) -> int:
        return _PER_GROUP // len(self.stages) - 1


class Blame:
    """`first` is a scalar. If it is positive, it is a number for `culprit`.

    With `notes_any`, it is negative if a result has a NaN that no stage made.
    """

    def __init__(self, results: Sequence[Tensor], notes_any: bool = False) -> None:
        self._groups = list(map(_group, cycles.find(results)))
        # Only the numbers put forward before backward: a gradient may be read by a forward stage.
        self._ranked = sorted(self._groups, key=lambda group: any(stage.is_backward for stage in group.stages))
        self._blames: dict[Source, Tensor] = {}
        ranks = {group.stages[0]: rank for rank, group in enumerate(self._ranked)}
        for group in self._groups:
            self._add(group, ranks[group.stages[0]])
        totals = [_total(self._blames[tensor]) for tensor in results if tensor in self._blames]
        made = _largest([build.op("max", _NONE, total) for total in totals])
        has_any = build.op("lt", _NONE, _largest(_total(_nans(tensor)) for tensor in results if notes_any))
        is_given = logic.both(build.op("le", made, _NONE), has_any)
        self.first = graph.define("blame", (), logic.select(is_given, build.const(-1, FLOAT64), made))

    def culprit(self, number: float) -> Culprit:
        rank, rest = divmod(_TOP - int(number), _PER_GROUP)
        group = self._ranked[rank]
        tick, position = divmod(rest, len(group.stages))
        step = group.last_tick - tick if group.descends else tick
        step += max((stage.first_step for stage in group.stages if isinstance(stage, State)), default=0)
        return Culprit(group.stages[position], None if group.time[position] is None else step)

    def _add(self, group: _Group, rank: int) -> None:
        states = {stage: replace(stage, dtypes=(FLOAT64,)) for stage in group.stages if isinstance(stage, State)}
        self._blames |= {state.outputs[0]: twin.outputs[0] for state, twin in states.items()}
        for position, stage in enumerate(group.stages):
            if not isinstance(stage, Input | State):
                number = functools.partial(_number, group, rank, position)
                own = [number(update.indices) for update in stage.updates]
                if stage.reducer is None:
                    self._add_elementwise(stage, own[0])
                else:
                    self._add_reduction(stage, own, number)
        for state, twin in states.items():
            twin.tie(self._blames.get(state.inputs[0]) or graph.tabulate("blame", state.shape, lambda *_: _NONE))

    def _add_elementwise(self, stage: Stage, own: Expr) -> None:
        assert isinstance(stage, Compute)
        blames = self._of_nodes(stage, stage.values, own)
        for tensor, value in zip(stage.outputs, stage.values, strict=True):
            if blames[value] is not _NONE:
                self._blames[tensor] = graph.define("blame", stage.axes, blames[value])

    def _add_reduction(self, stage: Stage, own: Sequence[Expr], number: functools.partial[Expr]) -> None:
        axes = graph.axes_for(stage.shape)
        items = _largest([self._of_items(stage, *pair)(*axes) for pair in zip(stage.updates, own, strict=True)])
        is_nan = logic.either(*(_is_nan(tensor(*axes)) for tensor in stage.outputs))
        made = logic.select(logic.both(build.op("lt", items, _INHERITED), is_nan), number(axes), _NONE)
        blame = graph.define("blame", axes, logic.select(build.op("lt", _INHERITED, items), items, made))
        self._blames |= dict.fromkeys(stage.outputs, blame)

    def _of_items(self, stage: Stage, update: Update, own: Expr) -> Tensor:
        """The largest blame among what one update brings to each element."""
        blames = self._of_nodes(stage, update.exprs, own)
        inherited = logic.select(logic.either(*map(_is_nan, update.values)), _INHERITED, _NONE)
        value, guard = _largest([inherited, *(blames[root] for root in update.indices + update.values)]), update.guard
        if isinstance(stage, Compute) and blames[guard] is not _NONE:
            value, guard = _largest([blames[guard], logic.select(guard, value, _NONE)]), TRUE
        assert isinstance(stage, Compute | Scatter)
        twin = stage.with_updates([replace(update, values=(value,), guard=guard)], stage.shape)
        return replace(twin, name="blame", dtypes=(FLOAT64,), reducer=_LARGEST, rule=None).outputs[0]

    def _of_nodes(self, stage: Stage, roots: Sequence[Expr], own: Expr) -> dict[Expr, Expr]:
        """Each blame is read under the same conditions as its value, so it stays within the same bounds."""
        blames: dict[Expr, Expr] = {}
        for node in postorder(roots):
            parts = [blames[operand] for operand in node.operands]
            match node:
                case Const(value):
                    parts = [own] if value != value else []
                case Fail():
                    parts = []
                case Load(Tensor(stage=Stage(role=Role.TEST))) if FOREVER in node.free:
                    parts = []  # read after its while loop, whose every result has its blame already
                case Load(source, indices) if source in self._blames:
                    parts.append(Load(self._blames[source], indices, node.guard))
                case Op("select", (condition, _, _)):
                    parts = [parts[0], logic.select(condition, parts[1], parts[2])]
                case Op("and" | "or"):
                    parts = [parts[0], logic.select(logic.operand_conditions(node)[1], parts[1], _NONE)]
                case Op(name, operands) if node.dtype.is_float and name not in _NEVER_MAKE_NAN:
                    is_made = logic.both(_is_nan(node), *(logic.negate(_is_nan(a)) for a in operands))
                    parts.append(logic.select(is_made, own, _NONE))
            blames[node] = _largest(parts)
            if stage.is_backward:
                # A gradient also runs over the unselected branches, where a zero adjoint or a comparison ends a NaN.
                blames[node] = logic.select(_is_nan(node), blames[node], _NONE)
        return blames


def _group(one: Stage | cycles.Cycle) -> _Group:
    if isinstance(one, Stage):
        return _Group([one], [one.step_axis], descends=one.is_backward)
    return _Group(one.stages, [one.time[stage] for stage in one.stages], one.backward)


def _number(group: _Group, rank: int, position: int, indices: Sequence[Expr]) -> Expr:
    number, count, time = _TOP - rank * _PER_GROUP - position, len(group.stages), group.time[position]
    if time is None:
        return build.const(number, FLOAT64)
    start, slope = (number - group.last_tick * count, count) if group.descends else (number, -count)
    moved = build.op("mul", build.cast(indices[time], FLOAT64), build.const(slope, FLOAT64))
    return build.op("add", build.const(start, FLOAT64), moved)


def _is_nan(value: Expr) -> Expr:
    if not value.dtype.is_float:
        return FALSE
    wide = build.cast(value, value.dtype.arithmetic)
    return build.op("ne", wide, wide)


def _nans(tensor: Tensor) -> Tensor:
    return graph.tabulate("blame", tensor.shape, lambda *i: logic.select(_is_nan(tensor(*i)), _INHERITED, _NONE))


def _largest(blames: Iterable[Expr]) -> Expr:
    some = dict.fromkeys(blame for blame in blames if blame is not _NONE)
    return functools.reduce(functools.partial(build.op, "max"), some) if some else _NONE


def _total(blames: Tensor) -> Expr:
    """Minus infinity for an empty tensor."""
    axes = graph.axes_for(blames.shape)
    return graph.define("blame", (), blames(*axes), reduce_axes=axes, reducer=_LARGEST)() if axes else blames()
