"""Where a task works along each dimension, and where in its copies of the fields that is.

A tile's halo shrinks from step to step, so all the steps of a chunk make a trapezoid. Along the sliding dimension the
task crosses that in *fronts*, in which each step trails the one before it. Only the rows of one front are then in use,
so the copies are rings of rows, and a tile can be long:

        step 2         . 0 0 1 1 1 2 2 2 3 3 .
        step 1       . 0 0 0 0 1 1 1 2 2 2 3 3 .           the front that computes each row
        step 0     . 0 0 0 0 0 0 1 1 1 2 2 2 3 3 .
"""

from __future__ import annotations

from adjoin.ir import index
from adjoin.ir.expr import Expr, Var
from adjoin.machine import Cpu
from adjoin.schedule.kernels.plan import Sizes
from adjoin.schedule.stencils.borders import Range, least, most
from adjoin.schedule.stencils.dimensions import Dimension, Halo
from adjoin.schedule.stencils.stencil import Stencil
from adjoin.schedule.stencils.tiles import Tiling
from adjoin.tuning import TUNING


class Cut:
    """A dimension in tiles of `size`. `room` bounds that, or if it `slides` is how far each front moves."""

    def __init__(self, dimension: Dimension, size: Expr, room: int, steps: int, granule: int, slides: bool) -> None:
        self.dimension, self.size, self.room, extent = dimension, size, room, dimension.extent
        self.name = next(anchor.name for anchor in dimension.anchors.values() if isinstance(anchor, Var))
        self.tile = Var(f"{self.name}.outer", index.ceildiv(extent, size))
        self.start = index.mul(self.tile, size)
        self.stop = least(index.add(self.start, size), extent)
        widest = dimension.widest(steps)
        # Rounding to vectors takes up to a granule more, and the tile's own part starts at a whole vector.
        self.margin, after = (-(-(side + granule - 1) // granule) * granule * bool(side) for side in widest)
        self.length = index.of(dimension.ring(room, steps) if slides else self.margin + room + after)
        self.lead = widest.before + dimension.reach.after + (steps - 1) * dimension.skew  # of the first front
        self.front = Var("front", index.ceildiv(index.add(size, self.lead), room)) if slides else None
        # Where the axis wraps around, a halo may lie some turns before the tile or after it.
        turns = [-(-side // max(int(extent.interval[0]), 1)) for side in widest]
        self.turn = Var("turn", index.of(sum(turns) + 1)) if dimension.wraps and any(turns) else None
        self.first_turn = turns[0]

    def shift(self, halo: Halo | None) -> Expr:
        """From an element of the arrays to where it is on the axis that goes on past its ends."""
        turns = index.sub(self.turn, self.first_turn) if self.turn and halo else 0
        return index.mul(turns, self.dimension.extent)

    def place(self, position: Expr, halo: Halo | None) -> Expr:
        """In a copy."""
        place = index.add(index.sub(position, self.start), self.shift(halo), self.margin)
        return index.mod(place, self.length) if self.front else place

    def span(self, halo: Halo | None, left: Expr) -> Range:
        """What a nest covers, with `left` steps to follow in the chunk. Without a `halo` it is in the tile alone."""
        growth, halo = (self.dimension.growth, halo) if halo else (Halo(0, 0), Halo(0, 0))
        start = index.sub(self.start, index.add(halo.before, index.mul(left, growth.before)))
        stop = index.add(self.stop, halo.after, index.mul(left, growth.after))
        if self.front is None:
            return start, stop
        ahead = index.add(halo.after - self.lead, index.mul(left, self.dimension.skew))
        edge = index.add(self.start, index.mul(self.front, self.room), ahead)
        return most(start, edge), least(stop, index.add(edge, self.room))

    def turns(self, span: Range) -> Range:
        start, stop = index.floordiv(span[0], self.dimension.extent), index.ceildiv(span[1], self.dimension.extent)
        return index.add(start, self.first_turn), index.add(stop, self.first_turn)


def cut_dimensions(stencil: Stencil, tiling: Tiling, sizes: Sizes, machine: Cpu) -> list[Cut]:
    """Outermost first. The outer ones are sized last, so that they can make up the tasks that the threads need."""
    cuts: list[Cut] = []
    ordered = sorted(reversed(tiling.sizes), key=lambda one: one is stencil.sliding)
    for dimension in ordered:
        room, granule, extent = tiling.sizes[dimension], stencil.granule(dimension), dimension.extent
        size, slides = index.of(room), dimension is stencil.sliding
        if slides or (extent.free and room > granule):
            count = index.ONE if slides else index.ceildiv(extent, room)
            if dimension is ordered[-1]:
                others = sizes("tasks", index.mul(*(cut.tile.size for cut in cuts)))
                thinnest = max(sum(dimension.widest(tiling.steps)), granule)
                # Further tasks even out the threads' loads, and are nearly free while their halos are thin.
                for each, halos in [(TUNING.sliding_tasks, 1), (TUNING.tasks_per_worker, TUNING.thin_halo)]:
                    wanted = index.ceildiv((each if slides else 1) * machine.threads, others)
                    count = index.maximum(count, index.minimum(wanted, index.floordiv(extent, halos * thinnest)))
            even = index.ceildiv(index.ceildiv(extent, sizes("tiles", count)), granule)
            size = index.mul(sizes("tile", even if slides else index.minimum(even, room // granule)), granule)
        cuts.append(Cut(dimension, size, room, tiling.steps, granule, slides))
    return sorted(cuts, key=lambda cut: cut.dimension.at)
