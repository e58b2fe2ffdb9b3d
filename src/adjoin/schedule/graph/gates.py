"""Finds where each stage is needed, as far as the gates of a branch or a loop say.

    a[i] = exp(x[i]) if taken else 0                a[i] = exp(x[i]), only if taken
    y[i] = a[i] if taken else x[i]          ->      y[i] = a[i] if taken else x[i]

Elsewhere its elements are never written. That holds for a gradient's stages too, which no gate is written on.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from adjoin.ir import estimate, index, logic
from adjoin.ir.dependences import step_shift
from adjoin.ir.expr import Expr, Load, Op, Source, Var, loads
from adjoin.ir.graph import Compute, Role, Stage, State, Tensor, Update
from adjoin.ir.rewrite import substitute
from adjoin.tuning import TUNING

Conditions = dict[Stage, list[Expr]]


def where_needed(stages: Sequence[Stage], stored: Container[Source]) -> dict[Stage, Expr]:
    """For the stages that are worth skipping, a condition on their axes that holds wherever anything reads them."""
    if not any(stage.role for stage in stages):
        return {}
    # A stage on a cycle is read by stages before it. So guess from one reader, and drop what another does not imply.
    found: Conditions = {}
    is_settled = False
    while not is_settled:
        is_settled = True
        for stage in reversed(stages):
            if not isinstance(stage, Compute | State) or stage.role or any(t in stored for t in stage.outputs):
                found[stage] = []
            for read, holds in _reads(stage, found[stage]) if stage in found else ():
                source = read.source.stage  # type: ignore[attr-defined]
                guesses = found[source] if source in found else _moved(holds, read)
                kept = [guess for guess in guesses if _implies(holds, substitute(guess, _places(read)))]
                is_settled = is_settled and kept == found.get(source)
                found[source] = kept
    chosen = {stage: [one for one in some if _is_worth_a_test(one, stage)] for stage, some in found.items()}
    return {stage: logic.both(*some) for stage, some in chosen.items() if some}


def is_on_gate(condition: Expr) -> bool:
    sources = [read.source for read in loads([condition])]
    return bool(sources) and all(isinstance(s, Tensor) and s.stage.role in (Role.GATE, Role.TEST) for s in sources)


def _reads(stage: Stage, needed: Sequence[Expr]) -> Iterator[tuple[Load, Expr]]:
    """Each read, with a condition that holds wherever it counts."""
    for update in stage.updates:
        for node, need in logic.needs(update.roots).items():
            if isinstance(node, Load):
                yield node, logic.both(*needed, need)


def _own_axes(read: Load) -> Sequence[Expr]:
    updates: Sequence[Update] = read.source.stage.updates  # type: ignore[attr-defined]
    return updates[0].indices if updates else ()


def _places(read: Load) -> dict[Var, Expr]:
    return {axis: at for axis, at in zip(_own_axes(read), read.indices, strict=False) if isinstance(axis, Var)}


def _moved(holds: Expr, read: Load) -> list[Expr]:
    """The reader's conditions on gates, in terms of the axes of what it reads."""
    axes = {
        var: axis
        for axis, position in _places(read).items()
        for var in position.free
        if var.extent is axis.extent and step_shift(position, var) is not None
    }
    parts = filter(is_on_gate, logic.conjuncts(holds))
    return [substitute(one, axes) for one in parts if all(var in axes or not var.extent for var in one.free)]


def _implies(holds: Expr, condition: Expr) -> bool:
    if isinstance(condition, Op) and condition.name == "nonneg":
        return index.proves_le(0, condition.operands[0], logic.facts(holds))
    return set(logic.conjuncts(condition)) <= set(logic.conjuncts(holds))


def _is_worth_a_test(condition: Expr, stage: Stage) -> bool:
    """One that differs from point to point saves nothing, unless it ends a loop."""
    is_bound = isinstance(condition, Op) and condition.name == "nonneg"
    skipped = estimate.points(axis for axis in stage.loops if axis not in condition.free)
    return isinstance(stage, Compute) and (is_bound or skipped >= TUNING.least_skipped)
