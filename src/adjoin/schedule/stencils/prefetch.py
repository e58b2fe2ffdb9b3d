"""Lets a chain of stencils ask for the inputs of its next front while it computes on this one.

a[i, j] = x[i, j] + x[i, j + 1]             waits for memory
y[i, j] = sqrt(a[i, j] * a[i + 1, j])       also: prefetch x[i + 1 + rows, j]
"""

from __future__ import annotations

from collections.abc import Sequence

from adjoin.ir import index
from adjoin.loops.notes import Note
from adjoin.loops.tree import Block, Buffer
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.stencils.cuts import Cut
from adjoin.schedule.stencils.offsets import offset_of
from adjoin.schedule.stencils.steady import typical_step
from adjoin.schedule.stencils.stencil import Stencil


def plan_prefetch(stencil: Stencil, cuts: Sequence[Cut]) -> dict[Nest, list[Block]]:
    """The heaviest nest that does not wait for memory itself, with what it should run beside its own blocks."""
    sliding, dimensions = next((cut for cut in cuts if cut.front), None), stencil.dimensions
    if sliding is None or stencil.time:
        return {}
    boxed, along = [nest for nest in stencil.nests if stencil.is_boxed(nest)], sliding.dimension
    leads: dict[Buffer, int] = {}  # how far past the front's edge each input is read
    for nest in boxed:
        for read in typical_step(nest).accesses:
            buffer, taps = read.buffer, nest.blocks[0].over
            if not read.is_write and buffer not in stencil.fields and len(buffer.shape) == len(dimensions):
                found = {
                    a: offset_of(read.indices[a.at], a.anchors[nest], buffer.shape[a.at], taps) for a in dimensions
                }
                if all(found.values()) and (offset := found[along]):
                    leads[buffer] = max(leads.get(buffer, 0), along.halos[nest].after + offset.high)
    idle = [nest for nest in boxed if nest.read.isdisjoint(leads) and len(nest.axes) == len(dimensions)]
    if not leads or not idle:
        return {}
    carrier = max(idle, key=lambda nest: nest.cost)
    ahead = sliding.room - along.halos[carrier].after
    reads = (
        buffer(*(index.add(one.anchors[carrier], (ahead + lead) * (one is along)) for one in dimensions))
        for buffer, lead in leads.items()
    )
    return {carrier: [Block((), (), tuple(reads), notes=frozenset([Note.PREFETCH]))]}
