"""Asks for large arrays ahead of need, so that fetching them overlaps with arithmetic.

    sweep 1:  m[i] max= x[i, k]                     waits for memory
    sweep 2:  e[i, k] = exp(x[i, k] - m[i])     ->  also: prefetch x[i + tile, k]

The processor's own prefetcher stops at the end of each page, and rests while the sweeps over a tile compute.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from adjoin.ir import estimate, index
from adjoin.ir.expr import TRUE, Expr, Var
from adjoin.ir.rewrite import substitute
from adjoin.loops.notes import Note
from adjoin.loops.tree import Access, Block, Buffer
from adjoin.machine import LINE_BYTES, Cpu
from adjoin.schedule.kernels.plan import Part, Sweep
from adjoin.schedule.kernels.splits import Splits
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Compound, Nest
from adjoin.schedule.nests.vectors import Vector
from adjoin.tuning import TUNING


@dataclass(frozen=True)
class Tile:
    """The innermost axis that is cut into tiles, and the loop along it inside one. A tile of 1 has no loop."""

    axis: Var
    inside: Var | None


def plan_prefetches(
    group: Group, machine: Cpu, vectors: Mapping[Nest, Vector | None], tile: Tile | None = None
) -> dict[Nest, Block]:
    """What some of the nests should run beside their own blocks."""
    if group.scans or group.contractions or group.is_in_step:
        return {}
    lanes = {
        nest: v.axis for nest, v in vectors.items() if v and not v.along and nest.cost >= TUNING.least_prefetch_cost
    }
    fetches = _fetches(group, machine)
    # A large tile would push out of the cache the one that is in use.
    most = machine.l2_bytes // TUNING.prefetched_share
    small = {access for nest, access in fetches if tile and nest.bytes_touched(access, group.axes) <= most}
    waiting = {
        nest
        for nest, access in fetches
        if len(nest.strides[access]) == len(nest.axes) and (access not in small or group.is_transposed)
    }
    computing = {nest: axis for nest, axis in lanes.items() if nest not in waiting}
    wanted: dict[Nest, list[Expr]] = defaultdict(list)
    for nest, access in fetches:
        if tile and access in small and (carriers := _carriers(group, nest, access, computing, tile)):
            carrier = max(carriers, key=lambda other: other.cost / (1 + len(wanted.get(other, ()))))
            wanted[carrier].append(
                _in_tile(group, carrier, access, tile, group.nests.index(carrier) >= group.nests.index(nest))
            )
        elif nest in lanes and nest.strides[access].get(lanes[nest]) == 1:
            wanted[nest].append(_further_on(nest, access, lanes[nest]))
    return {
        nest: Block((), (), tuple(reads), notes=frozenset([Note.PREFETCH])) for nest, reads in wanted.items() if reads
    }


def plan_handed_rows(group: Group, nest: Nest, splits: Splits) -> Iterator[Part]:
    """Where threads divide a step, a nest first asks for the short rows that pass to or from a contraction.

    Other cores have just written those, and it would otherwise wait for their lines one after another.
    """
    works = (one.points // max(estimate.points(one.times), 1) for one in group.contractions if one.times)
    if isinstance(nest, Compound) or max(works, default=0) * TUNING.spinning_discount < group.machine.task_work:
        return
    handed = nest.read if nest in group.contractions else {one for other in group.contractions for one in other.written}
    rows = {
        access.buffer: access.indices[:-1]
        for access, moves in nest.strides.items()
        if access.buffer in handed - nest.written and nest.times and nest.times[-1] in moves and not access.offset.reads
        if all(var in nest.times or not var.extent for position in access.indices[:-1] for var in position.free)
        if access.indices[-1].free.isdisjoint(nest.times)
    }
    for buffer, place in rows.items() if nest.blocks[0].exists is TRUE else ():
        each = LINE_BYTES // buffer.dtype.bytes
        if each < (length := index.static(buffer.shape[-1]) or 0) <= TUNING.handed_bytes // buffer.dtype.bytes:
            line = Var("line", index.of(-(-length // each)))
            fetch = Block((), (), (buffer(*place, index.mul(line, each)),), notes=frozenset([Note.PREFETCH]))
            yield Sweep((line,), splits=splits, blocks=(fetch,))


def _fetches(group: Group, machine: Cpu) -> list[tuple[Nest, Access]]:
    """The first access to each array that is too large to be in a cache."""
    first: dict[Buffer, tuple[Nest, Access]] = {}
    for nest in group.nests:
        for access in nest.accesses:
            first.setdefault(access.buffer, (nest, access))
    return [
        (nest, access)
        for nest, access in first.values()
        # A large result is written past the caches, unless it is transposed on its way out.
        if not access.is_write or (group.is_transposed and access.buffer.slot is not None)
        if nest.bytes_touched(access) > machine.l2_bytes and _is_plain(nest, access)
    ]


def _is_plain(nest: Nest, access: Access) -> bool:
    """A window would ask for each line many times, and a scatter of rows may skip most of them."""
    is_window = any(sum(axis in position.free for axis in nest.axes) > 1 for position in access.indices)
    return not is_window and not access.offset.reads and not any(block.guard.reads for block in nest.blocks)


def _carriers(group: Group, nest: Nest, access: Access, lanes: Mapping[Nest, Var], tile: Tile) -> list[Nest]:
    """The nests that have a point for each element that `access` touches in a tile."""
    moves, outer = nest.strides[access], access.indices[:-1]
    if not group.is_transposed:
        return [h for h in lanes if tile.axis in moves and set(h.axes) == moves.keys() and moves[lanes[h]] == 1]
    is_tiled = tile.inside and outer[-1:] == (tile.axis,)
    return [h for h in lanes if is_tiled and len(h.axes) > 1 and (*h.layout[:-2], h.layout[-1]) == outer]


def _in_tile(group: Group, carrier: Nest, access: Access, tile: Tile, is_next: bool) -> Expr:
    """The element of this tile, or of the next, that one point of `carrier` asks for."""
    size = tile.inside.size if tile.inside else index.ONE
    position = index.add(tile.axis, size if is_next else 0)
    if not group.is_transposed or not tile.inside:
        return substitute(access.buffer(*access.indices), {tile.axis: position})
    # The lanes run across the array's rows, so the sweep counts off the tile's elements in its own order.
    count = index.add(index.mul(carrier.layout[-2], size), tile.inside)
    return access.buffer(*access.indices[:-2], index.sub(position, tile.inside), count)


def _further_on(nest: Nest, access: Access, row: Var) -> Expr:
    """Along the row, or for a piece of one that is followed by no neighbour, some rows later."""
    moves, read = nest.strides[access], access.buffer(*access.indices)
    length, ahead = index.static(row.size) or TUNING.prefetch_bytes, TUNING.prefetch_bytes // access.buffer.dtype.bytes
    outer = next((axis for axis in reversed(nest.layout) if axis in moves and axis is not row), None)
    if outer and length < ahead and moves[outer] not in (length, None):
        return substitute(read, {outer: index.add(outer, -(-ahead // length))})
    return access.buffer(*access.indices[:-1], index.add(access.indices[-1], ahead))
