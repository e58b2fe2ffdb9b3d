"""Divides the nests into segments, each of which is planned by itself.

With no hand schedule, one segment has them all. A stage that the user scheduled is a segment, and so are the stages
between two such. A *stepwise* scan has the kernels of its segments inside one loop over its steps.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

from adjoin.ir.cycles import Cycle
from adjoin.ir.expr import Expr, Var
from adjoin.ir.graph import Stage
from adjoin.loops.tree import Buffer
from adjoin.machine import Machine
from adjoin.schedule.graph.translate import Translation
from adjoin.schedule.nests.nest import Nest, OneStep, Segment


def divide(
    translation: Translation, by_hand: Container[Nest], is_stepwise: Callable[[Cycle], bool], machine: Machine
) -> Iterator[tuple[Cycle | None, list[Segment]]]:
    """Lists of segments, in order. With a scan, the list is one step of it."""
    directives = translation.directives
    users = Counter(buffer for own in translation.nests.values() for nest in own for buffer in nest.read | nest.written)

    def owner(pair: tuple[Stage, Nest]) -> object:
        return pair[1] if pair[1] in by_hand else pair[0] in directives and pair[0]

    def segments(pairs: Sequence[tuple[Stage, Nest]], time: Var | None = None) -> Iterator[Segment]:
        # A stage that is attached to another's loop is planned with that one.
        roots = [(stage, nest) for stage, nest in pairs if not (stage in directives and directives[stage].at)]
        for key, some in itertools.groupby(roots, owner):
            nests = tuple(nest for _, nest in some)
            inside = Counter(buffer for nest in nests for buffer in nest.read | nest.written)
            segment = Segment(nests, frozenset(b for b, count in inside.items() if count < users[b]), machine)
            yield _drop_time(segment, time) if time and not isinstance(key, Nest) else segment

    stepwise = {stage: scan for scan in filter(is_stepwise, translation.times) for stage in scan.stages}
    for scan, stages in itertools.groupby(translation.nests, stepwise.get):
        pairs = [(stage, nest) for stage in (scan.stages if scan else stages) for nest in translation.nests[stage]]
        yield None, list(segments([pair for pair in pairs if not (scan and pair[1].times)]))
        if scan:
            yield scan, list(segments([pair for pair in pairs if pair[1].times], translation.times[scan]))


def _drop_time(segment: Segment, time: Var) -> Segment:
    """One step, as nests that the passes can plan without knowing of time. `OneStep.restore` undoes this.

    The step's number becomes a size, and each row of a history an array of its own:

        nest t: 9, i: 4                     ->      nest i: 4
            h[t, i] = h[t - 1, i] + x[t, i]             h_2[i] = h[i] + x[t, i]
    """
    nests, number = segment.nests, Var(time.name)
    writes = (access for nest in nests for access in nest.accesses if access.is_write and time in access.indices)
    time_axes = {access.buffer: access.indices.index(time) for access in writes}
    rows: dict[tuple[Buffer, Expr], Buffer] = {}

    def to_row(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        if (at := time_axes.get(buffer)) is None:
            return buffer, indices
        row = replace(buffer, shape=buffer.shape[:at] + buffer.shape[at + 1 :], rings=())
        return rows.setdefault((buffer, indices[at]), row), indices[:at] + indices[at + 1 :]

    def in_one_step(nest: Nest) -> Nest:
        blocks = (block.relocated(to_row).substituted({time: number}) for block in nest.blocks)
        return Nest(tuple(axis for axis in nest.axes if axis is not time), tuple(blocks))

    stepped = tuple(map(in_one_step, nests))
    lasting = {b for b in time_axes if b in segment.live_out or b.slot is not None or b.rings}
    # The outputs of one block last together. The other rows are temporaries of the step.
    lasting.update(*(b.targets for nest in nests for b in nest.blocks if not lasting.isdisjoint(b.targets)))
    places = {row: (whole, time_axes[whole], at) for (whole, at), row in rows.items() if whole in lasting}
    return Segment(stepped, segment.live_out.union(places), segment.machine, OneStep(time, number, places))
