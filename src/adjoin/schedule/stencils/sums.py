"""Divides a stencil's reductions among its tiles and steps.

e[t] += u[t, i], over i     ->      e.partial[tile, t] += u[t, i], over the tile's i;  then e[t] += e.partial[tile, t]
m[i] += u[t, i], over t     ->      m[i] = 0;  then in each step, m[i] += u[t, i]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from adjoin.ir import graph, index
from adjoin.ir.expr import TRUE, Var
from adjoin.loops.notes import Note
from adjoin.loops.tree import Block, Buffer
from adjoin.schedule.nests.nest import Nest


@dataclass
class Sums:
    time: Var | None
    clears: list[Nest] = field(default_factory=list)  # to run before the stencil
    merges: list[Nest] = field(default_factory=list)  # and after it

    def divided(self, block: Block, nest: Nest, tiles: Sequence[Var]) -> Block:
        """`tiles` are the loops over those that share its terms."""
        if block.reducer and block.over == {self.time}:
            clear = Block(block.targets, block.indices, block.reducer.identity, stages=block.stages[-1:])
            self.clears.append(Nest(tuple(axis for axis in nest.axes if axis is not self.time), (clear,)))
            return replace(block, over=frozenset())
        owners = [*tiles, *block.over.intersection(nest.times)]
        if not block.over or not owners:
            return block
        wide, shape, task = block.widened(), block.targets[0].shape, Var("task", index.mul(*graph.extents(owners)))
        pairs, axes = zip(block.targets, wide.values, strict=True), graph.axes_for(shape)
        partials = tuple(Buffer(f"{target.name}.partial", (task.size, *shape), value.dtype) for target, value in pairs)
        values = tuple(partial(task, *axes) for partial in partials)
        total = Block(block.targets, axes, values, TRUE, wide.reducer, frozenset([task]), block.stages[-1:])
        self.merges.append(Nest((task, *axes), (total,)))
        indices = index.flatten(owners, graph.extents(owners)), *block.indices
        return replace(block, targets=partials, indices=indices, over=block.over - {self.time}).noting(Note.PARTIALS)
