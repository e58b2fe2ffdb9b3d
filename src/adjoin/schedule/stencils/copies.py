"""A task's own copies of the fields. Each holds a tile with its halo, for as many steps as its readers lag.

u[t - 1, i + 1]         ->      u.tile[(t - 1) % 2, i + 1 - start + margin]
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from adjoin.ir import index, logic
from adjoin.ir.expr import Expr, Load, postorder
from adjoin.ir.rewrite import with_operands
from adjoin.loops.tree import Block, Buffer
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.stencils.cuts import Cut
from adjoin.schedule.stencils.dimensions import Halo
from adjoin.schedule.stencils.stencil import Stencil

Halos = Mapping[Cut, Halo]  # empty for what stays in the tile


class Copies:
    def __init__(self, stencil: Stencil, cuts: Sequence[Cut]) -> None:
        self.stencil, self.cuts = stencil, cuts
        self._copies = {buffer: self._copy_of(buffer) for buffer in stencil.fields}

    def _copy_of(self, buffer: Buffer) -> Buffer:
        field = self.stencil.fields[buffer]
        shape = list(field.in_space(buffer.shape))
        for cut in self.cuts:
            shape[cut.dimension.at] = cut.length
        ring = (index.of(field.lag + 1),) * bool(field.lag)
        sliding = [cut for cut in self.cuts if cut.front]
        rings = (*[0] * len(ring), *(len(ring) + len(shape) + cut.dimension.at for cut in sliding))
        clock = sliding[0].front if sliding else self.stencil.time
        return Buffer(f"{buffer.name}.tile", (*ring, *shape), buffer.dtype, rings=rings, clock=clock, is_tile=True)

    def at(self, buffer: Buffer, step: Expr | None, indices: Sequence[Expr], halos: Halos) -> Load:
        """The place of a field's element. `indices` leave time out."""
        if step and (trails := self.stencil.fields[buffer].trails):
            buffer, step = trails[0], index.add(step, trails[1] if self.stencil.backward else -trails[1])
        copy, indices = self._copies[buffer], list(indices)
        for cut in self.cuts:
            indices[cut.dimension.at] = cut.place(indices[cut.dimension.at], halos.get(cut))
        return copy(*([index.mod(step, copy.shape[0])] if step and self.stencil.fields[buffer].lag else []), *indices)

    def relocated(self, nest: Nest, block: Block, halos: Halos, is_probe: bool) -> Block:
        """The block with its fields in the copies. Only a nest with halos writes any."""

        def own(old: Load, new: Load, is_write: bool = False) -> Load:
            buffer = cast(Buffer, old.source)
            field, is_certain = self.stencil.fields[buffer], not is_probe
            places, shape = list(field.in_space(new.indices)), field.in_space(buffer.shape)
            whole = sorted(set(range(-len(places), 0)).difference(cut.dimension.at for cut in self.cuts))
            guard = logic.both(*(logic.within(places[at], shape[at]) for at in whole))
            for cut in self.cuts if not is_write else ():
                offset, at = cut.dimension.offsets[nest, old], cut.dimension.at
                places[at] = index.add(places[at], index.sub(offset.position, field.in_space(old.indices)[at]))
                is_certain = is_certain and offset.is_certain
            read = self.at(buffer, new.indices[field.times[-1]] if field.times else None, places, halos)
            # A copy has room for whatever the tile's own points are certain to read.
            return Load(read.source, read.indices, guard if is_certain else logic.in_bounds(read))

        done: dict[Expr, Expr] = {}
        for node in postorder(block.exprs, lambda node: node.reads):
            done[node] = new = with_operands(node, tuple([done.get(a, a) for a in node.operands]))
            is_field = isinstance(node, Load) and node.source in self._copies
            if is_field and all((nest, node) in cut.dimension.offsets for cut in self.cuts):
                done[node] = own(cast(Load, node), cast(Load, new))
        block = block.with_exprs([done.get(root, root) for root in block.exprs])
        if not halos:
            return block
        places = [own(target(*block.indices), target(*block.indices), is_write=True) for target in block.targets]
        return replace(block, targets=tuple(cast(Buffer, place.source) for place in places), indices=places[0].indices)
