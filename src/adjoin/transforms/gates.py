"""Copies of stages that mean something only where a condition holds, as a branch or a loop's body does.

    y[i] = x[ids[i]]        ->      y[i] = x[ids[i]] if taken else 0
    s += y[k], over k               s += y[k], over k, if taken

So a branch that is not taken fails no check, runs no loop, and sends no NaN into a gradient. The planner finds that
nothing needs the zeros, and skips the work (`schedule/graph/gates.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from adjoin.ir import build, graph, logic, prints, transform
from adjoin.ir.expr import Expr, loads
from adjoin.ir.graph import Input, Role, Stage, State, Tensor


def gate(name: str, value: Expr, role: Role = Role.GATE) -> Tensor:
    return graph.define(name, (), value, role=role)


class Gated(transform.Substitution):
    """Copies the stages for which `is_inside` holds, with all that follows them."""

    def __init__(self, condition: Expr, is_inside: Callable[[Stage], bool]) -> None:
        super().__init__({read.source: read.source for read in loads([condition]) if isinstance(read.source, Tensor)})
        self._condition, self._is_inside = condition, is_inside

    def must_copy(self, stage: Stage) -> bool:
        return not isinstance(stage, Input) and self._is_inside(stage)

    def printed(self, entries: Sequence[prints.Entry], is_backward: bool = False) -> list[prints.Entry]:
        return prints.branch(self._condition, super().printed(entries))

    def adapted(self, stage: Stage) -> Stage:
        if isinstance(stage, State):
            return stage
        if stage.reducer:
            updates = [replace(update, guard=logic.both(self._condition, update.guard)) for update in stage.updates]
        else:
            [update] = stage.updates
            values = (logic.select(self._condition, value, build.const(0, value.dtype)) for value in update.values)
            updates = [replace(update, values=tuple(values))]
        return stage.with_updates(updates, stage.shape)
