"""The axes along which a stencil can be cut, and how far around a tile each nest must run for it to need no other.

    a[t, i] = u[t - 1, i + 1] - u[t - 1, i]         a runs 1 further to the left than u
    u[t, i] = a[t, i] - a[t, i - 1]                 both run 1 further to each side for every step that follows

That part beyond the tile is its *halo*, which the neighbours compute too. A nest that writes no field has none.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adjoin.ir import estimate, index, logic
from adjoin.ir.expr import TRUE, Expr, Load, Op, Var
from adjoin.ir.memo import remembered
from adjoin.loops.tree import Access, Buffer
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.stencils.fields import Field
from adjoin.schedule.stencils.offsets import Offset, offset_of
from adjoin.tuning import TUNING


class Halo(NamedTuple):
    before: int
    after: int


@dataclass(frozen=True, eq=False)
class Dimension:
    at: int  # among the axes of each field. It is negative, so that fields of different ranks agree
    extent: Expr
    wraps: bool
    anchors: Mapping[Nest, Expr]  # where the points of a nest lie: along one of its axes, or for a *probe* anywhere
    offsets: Mapping[tuple[Nest, Load], Offset]  # of the reads that a tile's copies can serve
    halos: Mapping[Nest, Halo]  # in the last step
    reach: Halo  # of all that the last step reads
    growth: Halo  # of each of those, for every step before the last
    skew: int  # by which a step must trail the one before it, so as to overwrite nothing that is still needed

    def widest(self, steps: int) -> Halo:
        return Halo(*(side + (steps - 1) * more for side, more in zip(self.reach, self.growth, strict=True)))

    def window(self, steps: int) -> int:
        """How far apart the first and the last of so many skewed steps work."""
        return sum(self.reach) + (steps - 1) * self.skew

    def ring(self, rows: int, steps: int) -> int:
        """The rows that a copy holds, if each step takes `rows` at a time. A power of two needs no division."""
        return 1 << (rows + self.window(steps) - 1).bit_length()


class _Read(NamedTuple):
    reader: Nest
    writer: Nest | None
    lag: int
    offset: Offset
    kept: int  # the steps of the field that a tile holds


def find_dimension(
    at: int, nests: Sequence[Nest], fields: Mapping[Buffer, Field], coefficients: Collection[Buffer]
) -> Dimension | None:
    def place(access: Access) -> tuple[Expr, Expr]:
        field = fields.get(access.buffer, Field())
        return field.in_space(access.indices)[at], field.in_space(access.buffer.shape)[at]

    def offset(nest: Nest, read: Access) -> Offset | None:
        (position, extent), taps = place(read), nest.blocks[0].over - {anchors[nest], *nest.times}
        found = offset_of(position, anchors[nest], extent, taps)
        return found or offset_of(position, anchors[nest], extent, taps, _in_common(_needs(nest)[_load(read)]))

    writers = {buffer: nest for nest in nests for buffer in nest.written if buffer in fields}
    anchors, offsets, reads = dict[Nest, Expr](), dict[tuple[Nest, Load], Offset](), list[_Read]()
    wraps = False
    for nest in nests:
        own = [access for access in nest.accesses if access.buffer in fields]
        if (anchor := _anchor(nest, [place(a) for a in own if a.is_write], place(own[0]))) is None:
            return None
        anchors[nest] = anchor
        for read in (access for access in own if not access.is_write):
            if (found := offset(nest, read)) is None:
                return None
            field, offsets[nest, _load(read)] = fields[read.buffer], found
            reads.append(_Read(nest, writers[read.buffer], field.lag_of(read, nest), found, field.lag + 1))
            wraps = wraps or found.position is not place(read)[0]
    extents = dict.fromkeys(field.in_space(buffer.shape)[at] for buffer, field in fields.items())
    extent = functools.reduce(index.maximum, extents | {a.size: None for a in anchors.values() if isinstance(a, Var)})
    if wraps and list(extents) != [extent]:
        return None

    for nest in dict.fromkeys(writers.values()):
        for read in (access for access in nest.accesses if access.buffer in coefficients):
            (position, size), found = place(read), offset(nest, read)
            is_near = found and max(-found.low, found.high) <= TUNING.widest_border
            if found and is_near and (size is extent if wraps else found.position is position):
                offsets[nest, _load(read)] = found
                reads.append(_Read(nest, None, 0, found, 1))

    before, growth_before = _halos(nests, [(read, -read.offset.low) for read in reads])
    after, growth_after = _halos(nests, [(read, read.offset.high) for read in reads])
    reach = Halo(
        max([*before.values(), *(before[read.reader] - read.offset.low for read in reads)]),
        max([*after.values(), *(after[read.reader] + read.offset.high for read in reads)]),
    )
    # A step takes the place of an older one, which every reader must have passed, and so must a copy to memory.
    leads = [(after[r.writer] - after[r.reader] - r.offset.low, r.kept - r.lag) for r in reads if r.writer]
    skew = max([growth_after, *after.values(), *(-(-lead // steps) for lead, steps in leads)])
    halos = {nest: Halo(before[nest], after[nest]) for nest in nests}
    return Dimension(at, extent, wraps, anchors, offsets, halos, reach, Halo(growth_before, growth_after), skew)


def _load(read: Access) -> Load:
    return Load(read.buffer, read.indices, read.guard)


@remembered
def _needs(nest: Nest) -> dict[Expr, Expr]:
    return logic.needs((root, TRUE) for block in nest.blocks for root in block.exprs)


@remembered
def _in_common(condition: Expr) -> Expr:
    """What holds whichever of its alternatives does, as for a corner that is reached along two borders."""
    parts = []
    for part in logic.conjuncts(condition):
        if isinstance(part, Op) and part.name == "or":
            first, second = (logic.conjuncts(_in_common(one)) for one in part.operands)
            parts += [one for one in first if one in second]
        else:
            parts.append(part)
    return logic.both(*parts)


def _anchor(nest: Nest, writes: Sequence[tuple[Expr, Expr]], first: tuple[Expr, Expr]) -> Expr | None:
    """Each access to a field comes as its position and the field's extent."""
    axes = [axis for axis in nest.axes if axis not in nest.times]
    if writes:
        return next((axis for axis in axes if set(writes) == {(axis, axis.size)}), None)
    position, extent = first
    for axis in (axis for axis in axes if axis in position.free):
        taps = nest.blocks[0].over - {axis, *nest.times}
        if 2 * estimate.size(axis.size) > estimate.size(extent) and offset_of(position, axis, extent, taps):
            return axis
    return position if position in axes or not isinstance(position, Var) else None


def _halos(nests: Sequence[Nest], reads: Sequence[tuple[_Read, int]]) -> tuple[dict[Nest, int], int]:
    """On one side, with the least growth for which no cycle of reads leaves them. Each read comes with its reach."""
    for growth in range(sum(max(reach, 0) for _, reach in reads) + 1):
        found = dict.fromkeys(nests, 0)
        for _ in range(len(nests) + 1):
            old = dict(found)
            for read, reach in reversed(reads):
                if read.writer:
                    found[read.writer] = max(found[read.writer], found[read.reader] + reach - read.lag * growth)
            if found == old:
                return found, growth
    raise AssertionError("a cycle of reads stays in one step")
