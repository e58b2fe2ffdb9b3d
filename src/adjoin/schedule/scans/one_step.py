"""One step of a scan, as nests that the passes can plan without knowing of time.

    nest t: 9, i: 4                     ->      nest i: 4
        h[t, i] = h[t - 1, i] + x[t, i]             h_2[i] = h[i] + x[t, i]

The step's number becomes a size, and each row of a history an array of its own. `OneStep.restore` undoes that.
"""

from __future__ import annotations

from dataclasses import replace

from adjoin.ir.expr import Expr, Var
from adjoin.loops.tree import Buffer
from adjoin.schedule.nests.nest import Nest, OneStep, Segment


def drop_time(segment: Segment, time: Var) -> Segment:
    nests, number = segment.nests, Var(time.name)
    writes = (access for nest in nests for access in nest.accesses if access.is_write and time in access.indices)
    time_axes = {access.buffer: access.indices.index(time) for access in writes}
    rows: dict[tuple[Buffer, Expr], Buffer] = {}

    def to_row(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        if (at := time_axes.get(buffer)) is None:
            return buffer, indices
        row = replace(buffer, shape=buffer.shape[:at] + buffer.shape[at + 1 :], ring=None)
        return rows.setdefault((buffer, indices[at]), row), indices[:at] + indices[at + 1 :]

    def in_one_step(nest: Nest) -> Nest:
        blocks = (block.relocated(to_row).substituted({time: number}) for block in nest.blocks)
        return Nest(tuple(axis for axis in nest.axes if axis is not time), tuple(blocks))

    stepped = tuple(map(in_one_step, nests))
    lasting = {b for b in time_axes if b in segment.live_out or b.slot is not None or b.ring is not None}
    # The outputs of one block last together. The other rows are temporaries of the step.
    lasting.update(*(b.targets for nest in nests for b in nest.blocks if not lasting.isdisjoint(b.targets)))
    places = {row: (whole, time_axes[whole], at) for (whole, at), row in rows.items() if whole in lasting}
    return Segment(stepped, segment.live_out.union(places), segment.machine, OneStep(time, number, places))
