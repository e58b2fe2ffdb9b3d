"""Where the stages that the user scheduled may live. These checks need the whole schedule and its arguments."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from adjoin.errors import ScheduleError
from adjoin.ir import graph
from adjoin.ir.cycles import Cycle
from adjoin.ir.expr import Source, Var
from adjoin.ir.graph import Stage, State
from adjoin.schedule.directives import Directives


def must_inline(
    stages: Sequence[Stage], results: Container[Source], directives: Mapping[Stage, Directives], scans: Sequence[Cycle]
) -> set[Source]:
    """What the user inlined, and the tensors between a stage and the one that it is computed in."""
    carried = {graph.untied(tensor) for scan in scans for tensor in scan.delayed}
    carried.update(tensor for stage in stages if isinstance(stage, State) for tensor in stage.inputs)
    inlined: set[Source] = set()
    for stage, made in directives.items():
        if (made.at or made.is_inline or made.scope != "global") and any(t in results for t in stage.outputs):
            raise ScheduleError(
                f"cannot {_wish(stage, made)}: the function must give all of it. Leave it out of the arguments, or "
                "schedule the tensor that cache_write gives for it."
            )
        readers = _between(stage, made.at, stages, results, directives) if made.at else []
        loose = {tensor for reader in readers for tensor in reader.outputs}
        if (made.at or made.is_inline) and not carried.isdisjoint([*stage.outputs, *loose]):
            raise ScheduleError(
                f"cannot {_wish(stage, made)}: a later step of its scan needs it. Leave it stored, and schedule the "
                "tensor that cache_write gives for it."
            )
        inlined |= loose.union(stage.outputs if made.is_inline else ())
    return inlined


def _wish(stage: Stage, made: Directives) -> str:
    if made.at:
        return f"compute {stage} inside {made.at[0]}"
    return f"inline {stage}" if made.is_inline else f"keep {stage} in {made.scope!r} memory"


def _between(
    stage: Stage,
    place: tuple[Stage, Var],
    stages: Sequence[Stage],
    results: Container[Source],
    directives: Mapping[Stage, Directives],
) -> list[Stage]:
    """The stages outside the loop that read this one, directly or not. Refuses those that cannot be inlined."""
    parent = place[0]
    if parent not in directives:
        raise ScheduleError(
            f"cannot compute {stage} inside {parent}: the function does not need {parent.name!r}. Drop the compute_at."
        )
    carriers, between = set(stage.outputs), []
    for reader in stages:
        if carriers.isdisjoint(reader.inputs) or reader is parent or _is_inside(reader, place, directives):
            continue
        is_stored = reader in directives and not directives[reader].is_inline
        if reader.reducer or is_stored or any(tensor in results for tensor in reader.outputs):
            raise ScheduleError(
                f"cannot compute {stage} inside {parent}: {reader} reads it too, outside that loop. "
                "Compute that stage in the same loop, or drop the compute_at."
            )
        carriers.update(reader.outputs)
        between.append(reader)
    return between


def _is_inside(stage: Stage, place: tuple[Stage, Var], directives: Mapping[Stage, Directives]) -> bool:
    at = directives[stage].at if stage in directives else None
    while at and at[0] is not place[0]:
        at = directives[at[0]].at if at[0] in directives else None
    order = directives[place[0]].order or ()
    return at is not None and order.index(at[1]) >= order.index(place[1])
