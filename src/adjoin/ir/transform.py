"""Copies of a graph: with other tensors, with other sizes, or with more axes in front."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from adjoin.ir import build, graph, pieces, prints, reducers
from adjoin.ir.expr import Expr, Load, Source, Var
from adjoin.ir.graph import Compute, GradientRule, Stage, State, Tensor, Update
from adjoin.ir.rewrite import replace_loads, substitute, substitute_all

Copies = dict[Source, Tensor]


def redirected(update: Update, copies: Mapping[Source, Tensor], lead: tuple[Var, ...] = ()) -> Update:
    """The update reading the copy of each tensor that has one, at `lead` and then its old indices."""

    def moved(read: Load) -> Expr | None:
        return Load(copies[read.source], lead + read.indices, read.guard) if read.source in copies else None

    return update.with_exprs(replace_loads(update.exprs, moved))


def map_stages(
    stages: Iterable[Stage],
    change: Callable[[Stage, Copies], Sequence[Tensor]],
    sizes: Mapping[Var, Expr] | None = None,
) -> Copies:
    """Replace each stage by the tensors that `change` gives for it and the copies so far. Cycles are tied anew."""
    copies: Copies = {}
    states: dict[State, State] = {}
    for stage in stages:
        if isinstance(stage, State):
            states[stage] = replace(stage, shape=substitute_all(stage.shape, sizes or {}))
            copies[stage.outputs[0]] = states[stage].outputs[0]
        else:
            copies.update(zip(stage.outputs, change(stage, copies), strict=True))
    for old, new in states.items():
        new.tie(copies[old.inputs[0]])
    return copies


def rebuilt(stage: Stage, updates: Sequence[Update], copies: Copies, shape: tuple[Expr, ...]) -> Stage:
    """The stage with these updates, reading `copies`. It is the stage itself if that changes nothing."""
    if shape == stage.shape and tuple(updates) == stage.updates and all(copies[t] is t for t in stage.inputs):
        return stage
    return stage.with_updates([redirected(update, copies) for update in updates], shape)


def map_updates(
    stages: Iterable[Stage], change: Callable[[Stage, Update], Update], sizes: Mapping[Var, Expr] | None = None
) -> Copies:
    """Apply `change` to every update, and put `sizes` into every shape. Gives the copy of each tensor."""

    def changed(stage: Stage, copies: Copies) -> Sequence[Tensor]:
        updates = [change(stage, update) for update in stage.updates]
        return rebuilt(stage, updates, copies, substitute_all(stage.shape, sizes or {})).outputs

    return map_stages(stages, changed, sizes)


def resize(tensors: Sequence[Tensor], sizes: Mapping[Var, Expr]) -> list[Tensor]:
    """The same graph with some sizes replaced."""
    renewed: dict[Var, Var] = {}

    def resized(stage: Stage, update: Update) -> Update:
        for axis, extent in zip(update.axes, substitute_all(graph.extents(update.axes), sizes), strict=True):
            if axis not in renewed:
                renewed[axis] = axis if extent is axis.extent else Var(axis.name, extent)
        axes = {axis: renewed[axis] for axis in update.axes}
        return update.with_exprs(substitute_all(update.exprs, {**sizes, **axes}), tuple(axes.values()))

    copies = map_updates(graph.stages(tensors), resized, sizes)
    return [copies[tensor] for tensor in tensors]


class Substitution:
    """Copies what depends on some tensors, to read others in their place. The user's gradient rules follow along.

    If the new tensors have the axes `prefix` in front, so do the copies, which then hold a result for each slice.
    `is_scan` says that the prefix is a scan's time, which runs backwards if `is_reversed`.
    """

    def __init__(
        self,
        replaced: Mapping[Tensor, Tensor],
        prefix: tuple[Expr, ...] = (),
        is_scan: bool = False,
        is_reversed: bool = False,
    ) -> None:
        self.copies: Copies = dict(replaced.items())
        self._prefix, self._lead = prefix, graph.axes_for(prefix)
        self._rules: dict[GradientRule, GradientRule] = {}
        self._is_reversed = is_reversed
        self._is_scan, self._sequences = is_scan, set(replaced.values())

    def adapted(self, stage: Stage) -> Stage:
        """The stage to copy in place of this one. In a scan, a part of a sum may then be able to leave the cycle."""
        return pieces.split_sum(stage) if self._is_scan else stage

    def must_copy(self, stage: Stage) -> bool:
        """Whether to copy a stage though it may depend on nothing that is replaced."""
        return False

    def stand_in(self, output: Tensor, head: Tensor) -> Tensor:
        """What a rule is given for the head of an output's copy."""
        one = graph.placeholder(head.name, output.shape, head.dtype)
        self.copies[one] = head
        return one

    def fitted(self, adjoint: Tensor, dep: Tensor) -> Tensor:
        """What a rule gave for `dep`, as the adjoint of the tensor that the copies read."""
        [result] = self([adjoint])
        return result if dep in self.copies else _sum_leading(result, len(self._lead))

    def printed(self, entries: Sequence[prints.Entry], is_backward: bool = False) -> list[prints.Entry]:
        """What the copies print, if the originals print these. `is_backward` says that a gradient does."""
        is_reversed = self._is_reversed != (is_backward and self._is_scan)
        return prints.loops(self._prefix, prints.mapped(entries, self), is_reversed)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        known = set(self._rules)
        for part in graph.components((tensor.stage for tensor in tensors), self._unseen_sources, self._is_scan):
            unseen = list(filter(self._is_unseen, part))
            if any(self.must_copy(stage) or any(t in self.copies for t in sources(stage)) for stage in unseen):
                made = {stage: self._copy(stage) for stage in part}
                for old, new in made.items():
                    if isinstance(new, State):
                        new.tie(self.copies[old.inputs[0]])
        for rule in [rule for rule in self._rules if rule not in known]:
            self._rules[rule].outputs = tuple(self(rule.outputs))
        return [self.copies.get(tensor) or self._repeated(tensor) for tensor in tensors]

    def _is_unseen(self, stage: Stage) -> bool:
        return stage.outputs[0] not in self.copies

    def _unseen_sources(self, stage: Stage) -> list[Stage]:
        return [tensor.stage for tensor in sources(stage)] if self._is_unseen(stage) else []

    def _copy(self, stage: Stage) -> Stage:
        lead, adapted = self._lead, self.adapted(stage)
        if isinstance(adapted, State):
            made: Stage = replace(adapted, shape=self._prefix + stage.shape, time=adapted.time + len(lead))
        else:
            if adapted is not stage:
                self([tensor for tensor in adapted.inputs if tensor not in self.copies and tensor not in stage.inputs])
            updates = [redirected(update, self.copies, lead) for update in adapted.updates]
            if self._is_scan:
                updates = [update.with_exprs(replace_loads(update.exprs, self._counted)) for update in updates]
            made = adapted.with_updates(
                [replace(u, axes=lead + u.axes, indices=lead + u.indices) for u in updates],
                self._prefix + adapted.shape,
            )
            made = replace(made, copy_of=stage)
            if lead and (self._is_scan or made.step_axis is not None):
                made = replace(made, step_axis=0 if made.step_axis is None else made.step_axis + len(lead))
        if stage.rule:
            made = replace(made, rule=self._rules.setdefault(stage.rule, self._rule(stage.rule)))
        self.copies.update(zip(stage.outputs, made.outputs, strict=True))
        return made

    def _counted(self, read: Load) -> Expr | None:
        """A sequence such as arange is written out, so that a step has its own number as an index."""
        match read.source:
            case Tensor(stage=Compute(axes=(axis,), values=(value,), reducer=None)) if read.source in self._sequences:
                return (
                    substitute(value, {axis: read.indices[0]}) if value.dtype.is_integer and not value.reads else None
                )
        return None

    def _repeated(self, tensor: Tensor) -> Tensor:
        axes = graph.axes_for(tensor.shape)
        return graph.define(tensor.name, self._lead + axes, tensor(*axes)) if self._lead else tensor

    def _rule(self, rule: GradientRule) -> GradientRule:
        """The user's function still sees the tensors that it was written for. What it makes is then copied."""

        def forked() -> Substitution:
            inner = copy.copy(self)
            inner.copies, inner._rules = dict(self.copies), dict(self._rules)
            return inner

        def adjoints(heads: Sequence[Tensor | None]) -> list[Tensor | None]:
            inner = forked()
            stand_ins = [
                head and inner.stand_in(output, head) for head, output in zip(heads, rule.outputs, strict=True)
            ]
            with prints.collected() as printed:
                parts = zip(rule.adjoints(stand_ins), rule.deps, strict=True)
            prints.add(inner.printed(printed, is_backward=True))
            return [part and inner.fitted(part, dep) for part, dep in parts]

        def tangent(given: Sequence[Tensor | None]) -> list[Tensor | None]:
            assert rule.tangent
            inner, pairs = forked(), zip(given, rule.deps, strict=True)
            stand_ins = [one and (inner.stand_in(dep, one) if dep in self.copies else one) for one, dep in pairs]
            with prints.collected() as printed:
                found = rule.tangent(stand_ins)
            prints.add(inner.printed(printed))
            return [made and inner([made])[0] for made in found]

        deps, captured = (tuple(self.copies.get(t, t) for t in group) for group in (rule.deps, rule.captured))
        return GradientRule(rule.name, deps, adjoints, captured, tangent=rule.tangent and tangent)


def sources(stage: Stage) -> tuple[Tensor, ...]:
    """What the stage reads, and what its gradient rule may read."""
    return stage.inputs + stage.rule.deps + stage.rule.captured if stage.rule else stage.inputs


def dependents(outputs: Iterable[Tensor], inputs: Iterable[Tensor]) -> list[Tensor]:
    """The tensors behind `outputs` that are computed from any of `inputs`."""
    found = dict.fromkeys(inputs)
    for part in graph.components((t.stage for t in outputs), lambda stage: [t.stage for t in sources(stage)]):
        if any(tensor in found for stage in part for tensor in sources(stage)):
            found |= {tensor: None for stage in part for tensor in stage.outputs}
    return list(found)


def _sum_leading(tensor: Tensor, count: int) -> Tensor:
    if not count:
        return tensor
    axes = graph.axes_for(tensor.shape)
    value = build.cast(tensor(*axes), tensor.dtype.arithmetic)
    total = reducers.builtin("sum", value.dtype)
    return graph.define(tensor.name, axes[count:], value, reduce_axes=axes[:count], reducer=total)
