"""Gives overlapped tiles to the groups that gain by them: a scan whose step is a stencil, or a chain of stencils.

    group:  a[i] = x[i] + x[i + 1]          ->      group:  overlapped tiles
    group:  y[i] = a[i] * a[i + 1]                              (the same two nests)

`fuse_tiles` leaves these apart, since a tile of `y` reads the next tile's `a`. Here each tile computes that for itself.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import cast

from adjoin.ir import estimate, graph, index
from adjoin.ir.expr import TRUE, Expr, Load, Var
from adjoin.ir.graph import FOREVER
from adjoin.ir.rewrite import substitute
from adjoin.loops.tree import Access, Buffer
from adjoin.machine import Cpu
from adjoin.schedule.nests import layout
from adjoin.schedule.nests.cluster import cluster_nests
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Compound, Nest, Segment, StepLoop, joined, leaves, map_members, with_members
from adjoin.schedule.nests.parallel import is_well_divided
from adjoin.schedule.stencils.fields import elements
from adjoin.schedule.stencils.kernels import Overlapped, place_in
from adjoin.schedule.stencils.stencil import Stencil, find_stencil
from adjoin.schedule.stencils.tiles import choose_tiles
from adjoin.tuning import TUNING

Uses = Mapping[Buffer, Sequence[Access]]


def overlap_tiles(groups: Sequence[Group], segment: Segment) -> list[Group]:
    groups, at = list(groups), 0
    while at < len(groups):
        if groups[at].scans and _reads_neighbours(groups[at].nests, groups[at].nests):
            in_time = _in_steps if any(nest.times[1:] for nest in groups[at].nests) else _in_time
            groups[at:] = in_time(groups[at], groups[at + 1 :], segment) or groups[at:]
        at += 1
    return _in_space(groups, segment)


def _reads_neighbours(readers: Sequence[Nest], writers: Sequence[Nest]) -> bool:
    """A quick test, which most programs fail."""
    written = {buffer for nest in writers for buffer in nest.written}
    return any(
        not isinstance(position, Var) and _is_shifted(position, nest)
        for nest in readers
        if type(nest) is Nest
        for access in nest.accesses
        if access.buffer in written and not access.is_write
        for position in access.indices
    )


def _is_shifted(position: Expr, nest: Nest) -> bool:
    """Whether it is near one of the nest's axes, halfway along that."""
    axes = [axis for axis in nest.axes if axis in position.free and axis not in nest.times]
    axes = [axis for axis in axes if axis not in nest.blocks[0].over] or axes
    half = estimate.size(axes[0].size) // 2 if len(axes) == 1 else 0
    moved = half and abs(estimate.size(substitute(position, {axes[0]: index.of(half)})) - half)
    return bool(half) and moved <= max(half // 4, TUNING.widest_border)


def _outgrows(room: int, nests: Sequence[Nest], fixed: Collection[Var]) -> bool:
    """Whether what they write at one point of `fixed`, and as much that they read, does. With unknown sizes it may."""
    writes = [(nest, access) for nest in nests for access in nest.accesses if access.is_write]
    is_unknown = any(axis.size.free for nest, access in writes for axis in nest.strides[access] if axis not in fixed)
    return is_unknown or 2 * sum({a.buffer: nest.bytes_touched(a, fixed) for nest, a in writes}.values()) > room


def _in_time(group: Group, later: Sequence[Group], segment: Segment) -> list[Group] | None:
    """The groups that replace a scan's and the `later` ones."""
    if (found := _around_the_grid(group)) is None:
        return None
    (before, nests, after), machine = found, group.machine
    others = [*(Group([member], machine) for member in after), *later]
    copies = [other.main for other in others if other.members == [other.main]]
    if (made := _scan(group, nests, [nest for other in others for nest in other.nests], copies, segment)) is None:
        return None
    others = [_reading_results(other, made) for other in others if other.main.written.isdisjoint(made.results.values())]
    return [*(Group([member], machine) for member in (*before, made)), *others]


def _in_steps(group: Group, later: Sequence[Group], segment: Segment) -> list[Group] | None:
    """The same for a scan that has a stencil's scan in its step, as one that saves every hundredth frame does."""
    if len(group.scans) > 1 or group.axes or group.time.size is FOREVER:
        return None
    members, loop = list(group.scans[0].members), group.scans[0]
    for at in range(len(members)):
        if isinstance(inner := members[at], StepLoop) and not any(block.over for block in inner.blocks):
            beside = leaves(members[:at] + members[at + 1 :])
            outside = [*(nest for other in later for nest in other.nests), *leaves(set(group.members) - {loop})]
            made = _scan(Group([inner], group.machine), inner.members, beside, [], segment, _uses(outside))
            if made:
                members = [made if member is inner else _moved([member], made)[0] for member in members]
    if members == list(loop.members):
        return None
    return [
        Group([with_members(loop, members) if one is loop else one for one in group.members], group.machine),
        *later,
    ]


def _scan(
    group: Group,
    nests: Sequence[Nest],
    readers: Sequence[Nest],
    copies: Sequence[Nest],
    segment: Segment,
    lasting: Collection[Buffer] = (),
) -> Overlapped | None:
    """`nests` are the steps, and `readers` may read them. A result takes the place of any of `copies` that makes it."""
    machine, times, timing = cast(Cpu, group.machine), group.scans[0].times, group.timing
    if timing is None or timing.period or times[-1].size is FOREVER or not nests:
        return None
    # Tasks that each take some of a batch through all the steps may find it in their caches already.
    batch = group.axes if is_well_divided(group) else []
    if not _outgrows(machine.l2_bytes * (1 if batch else machine.workers), nests, [*times, *batch]):
        return None
    stencil = find_stencil([replace(nest, times=times) for nest in nests], group.is_backward, machine)
    if stencil is None or not stencil.lag or not _has_halos(stencil):
        return None
    uses, last = _uses(readers), index.ZERO if stencil.backward else index.sub(times[-1].size, 1)
    fields = {buffer: field for buffer, field in stencil.fields.items() if field.is_written}
    kept = [
        buffer
        for buffer, field in fields.items()
        if _is_lasting(buffer, segment)
        or buffer in lasting
        or any(tuple(use.indices[at] for at in field.times) != (*times[:-1], last) for use in uses[buffer])
    ]
    # The histories of a scan in a scan are sized later, by what their nests read.
    if (kept and times[1:]) or (tiling := choose_tiles(stencil, [[nest] for nest in nests], kept, machine)) is None:
        return None
    carries, results = {}, {}
    for buffer, field in fields.items():
        shape = field.in_space(buffer.shape)
        if field.lag:
            carries[buffer] = Buffer(buffer.name, (index.of(2), index.of(field.lag), *shape), buffer.dtype, rings=(0,))
        if uses[buffer] and buffer not in kept:
            copy = next((nest.blocks[0].targets[0] for nest in copies if _is_copy(nest, buffer, stencil)), None)
            results[buffer] = copy or carries.get(buffer) or Buffer(buffer.name, shape, buffer.dtype)
    parts = dict(stencil=stencil, tiling=tiling, machine=machine, kept=kept, carries=carries, results=results)
    stores = [_storing(buffer, result, stencil, last) for buffer, result in results.items() if not times[1:]]
    return joined(Overlapped, [*nests, *stores], times=times[:-1], **parts)


def _storing(history: Buffer, result: Buffer, stencil: Stencil, last: Expr) -> Nest:
    """What it means to store a result, so that its readers are known to come later."""
    field = stencil.fields[history]
    axes = graph.axes_for(field.in_space(history.shape))
    return layout.unpack_into(place_in(result, axes), history(*field.in_time(axes, [last])), axes)


def _around_the_grid(group: Group) -> tuple[list[Nest], list[Nest], list[Nest]] | None:
    """The small members that can run before the stencil, its own nests, and the small members that can run after."""
    small = group.main.points / TUNING.least_spared
    before, own, after = list[Nest](), list[Nest](), list[Nest]()
    made, grids, delayed = set[Buffer](), set[Buffer](), set[Buffer]()
    for member in group.members:
        touched = member.read | member.written
        if all(nest.points <= small for nest in leaves([member])) and touched.isdisjoint(grids):
            (before if touched.isdisjoint(made | delayed) else after).append(member)
            delayed |= member.written if member in after else set()
        elif not touched.isdisjoint(delayed) or (isinstance(member, StepLoop) and member.backward != group.is_backward):
            return None
        else:
            own += leaves([member])
            made |= member.written
            grids |= {buffer for buffer in member.written if elements(buffer.shape) > small}
    return before, own, after


def _is_copy(nest: Nest, history: Buffer, stencil: Stencil) -> bool:
    """Whether it only copies one step."""
    block, field = nest.blocks[0], stencil.fields[history]
    if len(nest.blocks) > 1 or block.guard is not TRUE or block.reducer or nest.times or len(block.values) > 1:
        return False
    [read], shape = block.values, field.in_space(history.shape)
    is_read = isinstance(read, Load) and read.source is history and read.guard is TRUE
    is_whole = block.indices == nest.axes and block.targets[0].shape == shape == tuple(a.size for a in nest.axes)
    return is_read and is_whole and field.in_space(cast(Load, read).indices) == nest.axes


def _reading_results(group: Group, scan: Overlapped) -> Group:
    if all(nest.read.isdisjoint(scan.results) for nest in group.nests):
        return group
    return Group(_moved(group.members, scan), group.machine, group.may_copy, group.is_transposed)


def _moved(nests: Sequence[Nest], scan: Overlapped) -> list[Nest]:
    """They read the scan's results, and not its last step."""

    def move(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        if (result := scan.results.get(buffer)) is None:
            return buffer, indices
        return result, place_in(result, scan.stencil.fields[buffer].in_space(indices)).indices

    def moved(nest: Nest) -> Nest:
        is_reader = not isinstance(nest, Compound) and not nest.read.isdisjoint(scan.results)
        return replace(nest, blocks=tuple(block.relocated(move) for block in nest.blocks)) if is_reader else nest

    return map_members(lambda members: list(map(moved, members)), nests)


def _in_space(groups: Sequence[Group], segment: Segment) -> list[Group]:
    machine = cast(Cpu, segment.machine)
    plain = [nest for group in groups for nest in group.members if type(nest) is Nest and not group.scans]
    large = [nest for nest in plain if _outgrows(machine.l2_bytes * machine.workers, [nest], ())]
    if not _reads_neighbours(plain, large):
        return list(groups)
    wholes: dict[Nest, Group] = {joined(Compound, group.members): group for group in groups}
    position, every = {whole: at for at, whole in enumerate(wholes)}, leaves(wholes)

    @functools.cache
    def overlapped(*parts: Nest) -> Overlapped | None:
        nests = [replace(nest, times=()) for nest in leaves(parts)]
        if len(parts) == 1 or (stencil := find_stencil(nests, False, machine)) is None or not _has_halos(stencil):
            return None
        used = {b for nest in set(every).difference(leaves(parts)) for b in nest.read | nest.written}
        kept = [buffer for buffer in stencil.fields if _is_lasting(buffer, segment) or buffer in used]
        tiling = choose_tiles(stencil, [leaves([part]) for part in parts], kept, machine)
        if tiling is None:
            return None
        return joined(Overlapped, nests, stencil=stencil, tiling=tiling, machine=machine, kept=kept)

    def saved(parts: Sequence[Nest]) -> float:
        found = overlapped(*sorted(parts, key=position.__getitem__))
        return found.tiling.saved if found else 0

    def allows(first: list[Nest], second: list[Nest]) -> bool:
        nests = leaves(first + second)
        if len(nests) > TUNING.most_sweeps or not set(plain).issuperset(nests):
            return False
        is_linked = any(not a.written.isdisjoint(b.read) for a in leaves(first) for b in leaves(second) if a in large)
        return is_linked and saved(first + second) > saved(first) + saved(second)

    found = [(overlapped(*parts), wholes[parts[0]]) for parts in cluster_nests(list(wholes), allows)]
    return (
        [Group([made], machine) if made else group for made, group in found]
        if any(m for m, _ in found)
        else list(groups)
    )


def _has_halos(stencil: Stencil) -> bool:
    return any(any(one.widest(2)) for one in stencil.dimensions)


def _is_lasting(buffer: Buffer, segment: Segment) -> bool:
    return buffer.slot is not None or buffer in segment.live_out


def _uses(nests: Sequence[Nest]) -> Uses:
    uses = defaultdict(list)
    for access in (access for nest in nests for access in nest.accesses):
        uses[access.buffer].append(access)
    return uses
