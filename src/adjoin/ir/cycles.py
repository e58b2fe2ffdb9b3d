"""The cycles of a graph, each of which is a scan: which axis is time, and in what order one step runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from adjoin.errors import ScanError
from adjoin.ir import printer
from adjoin.ir.dependences import Dependence, step_order, step_shift, timing
from adjoin.ir.expr import Expr, Load, Var, loads
from adjoin.ir.graph import Stage, State, Tensor, Update, untied


@dataclass(frozen=True, eq=False)
class Cycle:
    stages: tuple[Stage, ...]  # in the order in which one step computes them
    time: Mapping[Stage, int]  # which axis of each stage is time
    length: Expr
    backward: bool
    delayed: frozenset[Tensor]  # those that a later step reads

    def time_of(self, stage: Stage, update: Update) -> Var | None:
        """None for an update that reads nothing of the cycle, and scatters across its steps."""
        position = update.indices[self.time[stage]]
        return position if isinstance(position, Var) and position.extent is self.length else None


def is_cyclic(component: Sequence[Stage]) -> bool:
    return len(component) > 1


def analyse(component: Sequence[Stage]) -> Cycle:
    """For a cyclic component of `graph.components`. Refuses one that cannot run step by step."""
    time: dict[Stage, int] = {stage: stage.time for stage in component if isinstance(stage, State)}
    length = component[0].shape[time[component[0]]]
    members, reads = set(component), []
    for stage in [*component[len(time) :], *time]:
        for update in stage.updates:
            for read in loads(update.exprs):
                if isinstance(read.source, Tensor) and (source := read.source.stage) in members:
                    at, shift = _step_read(stage, update, read, time[source], length)
                    if time.setdefault(stage, at) != at:
                        raise _unaligned(stage, read)
                    reads.append(Dependence(read.source, shift, stage, source))
    order, found = step_order(component, reads), timing(reads)
    if order is None or found is None:
        raise ScanError(
            f"{component[0]} depends on its own present or future. Read only earlier steps, as in s[t - 1]."
        )
    delayed = frozenset(source for source, lag in found.lags.items() if lag and isinstance(source, Tensor))
    return Cycle(tuple(order), time, length, bool(found.backward), delayed)


def after_reductions(scans: Sequence[Cycle]) -> set[Tensor]:
    """A step's reductions, and what follows them short of a carry. To recompute those would need another history."""
    delayed = {untied(tensor) for scan in scans for tensor in scan.delayed}
    found: set[Tensor] = set()
    for tensor in (tensor for scan in scans for stage in scan.stages for tensor in stage.outputs):
        if tensor not in delayed and (tensor.stage.reducer or not found.isdisjoint(map(untied, tensor.stage.inputs))):
            found.add(tensor)
    return found


def _step_read(stage: Stage, update: Update, read: Load, time: int, length: Expr) -> tuple[int, int]:
    """Which axis of the stage is time, to judge by one read, and how many steps later that read is."""
    for at, position in enumerate(update.indices):
        is_time = isinstance(position, Var) and position.extent is length is stage.shape[at]
        if is_time and (shift := step_shift(read.indices[time], position)) is not None:
            return at, shift
    raise _unaligned(stage, read)


def _unaligned(stage: Stage, read: Load) -> ScanError:
    return ScanError(
        f"{stage} is inside a scan's step, but reads {printer.show(read)}, which is not a fixed number of steps from "
        "its own. Give each stage between a state and its update one time axis, as long as the state's, and read "
        "the others at t or at t minus a constant."
    )
