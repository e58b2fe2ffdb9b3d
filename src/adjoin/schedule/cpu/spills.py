"""Computes a cheap value again in a later kernel, where storing it would send a whole array to memory and back.

    group:  d[i, j] = g[i, j] * w[j]                group:  s[j] += g[i, j] * w[j], over i
            s[j] += g[i, j] * w[j], over i    ->
    group:  y[i, j] = d[i, j] - s[j]                group:  y[i, j] = g[i, j] * w[j] - s[j]

Only now is it known which temporaries stay in the cache, since those are used in one group.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adjoin.ir import estimate
from adjoin.ir.expr import TRUE, Expr, Load, Source
from adjoin.ir.rewrite import replace_loads
from adjoin.loops.notes import Note
from adjoin.loops.tree import Block, Buffer
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Nest, Segment
from adjoin.tuning import TUNING

_Uses = Mapping[Buffer, Sequence[tuple[Group, Nest]]]


def recompute_spills(groups: Sequence[Group], segment: Segment) -> list[Group]:
    if len(groups) < 2 or segment.step:
        return list(groups)
    writers, readers = (defaultdict[Buffer, list[tuple[Group, Nest]]](list) for _ in range(2))
    for group in groups:
        for nest in group.nests:
            for uses, buffers in ((writers, nest.written), (readers, nest.read)):
                for buffer in buffers:
                    uses[buffer].append((group, nest))
    dropped: dict[Source, Block] = {}
    for group in filter(_is_plain, groups):
        for nest in group.nests:
            # The inliner has stored it because another block needs it too.
            for block in nest.blocks[:-1]:
                is_stored = block.targets[0] in segment.live_out or any(a.buffer in dropped for a in block.accesses)
                if not is_stored and _is_spilled(group, nest, block, writers, readers):
                    dropped[block.targets[0]] = block
    return [_without(group, dropped) for group in groups]


def _is_plain(group: Group) -> bool:
    return not any(nest.times for nest in group.nests) and not group.contractions


def _is_spilled(group: Group, nest: Nest, block: Block, writers: _Uses, readers: _Uses) -> bool:
    """Whether it fills a large temporary for one later nest, which would move fewer bytes if it had the formula."""
    target, cached = block.targets[0], group.machine.nearby_bytes * group.machine.workers
    is_whole = block.guard is TRUE and block.exists is TRUE and set(block.indices) == set(nest.axes)
    if not is_whole or block.reducer or len(block.targets) > 1 or target.slot is not None or target.role:
        return False
    if len(writers[target]) > 1 or len(readers[target]) != 1 or sum(target in b.targets for b in nest.blocks) > 1:
        return False
    [(later, reader)] = readers[target]
    [read, *others] = (access for access in reader.accesses if access.buffer is target)
    size = reader.bytes_touched(read)
    if later is group or not _is_plain(later) or others or read.guard is not TRUE or size <= cached:
        return False
    if read.indices != block.indices or set(reader.axes) != set(nest.axes) or later.crossed:
        return False
    sources = Nest(nest.axes, (Block((), (), block.values),))
    large = [access for access in sources.accesses if sources.bytes_touched(access) > cached]
    if any(access.buffer.updated is not None for access in sources.accesses):
        return False  # a scan may have overwritten it by then
    # What lives for only a tile of this group would be spilled in its place.
    if any(one is group for access in large for one, _ in writers[access.buffer]):
        return False
    moved = sum(sources.bytes_touched(access) for access in large if access.buffer not in reader.read)
    is_even = all(sources.strides[access].get(nest.layout[-1]) == 1 for access in large)
    is_cheap = estimate.cost(block.values) <= TUNING.cheaper_than_memory
    return is_cheap and is_even and moved < TUNING.spilled_passes * size


def _without(group: Group, dropped: Mapping[Source, Block]) -> Group:
    def formula(read: Load) -> Expr | None:
        return dropped[read.source].values[0] if read.source in dropped else None

    def changed(nest: Nest) -> Nest:
        if dropped.keys().isdisjoint(nest.read | nest.written):
            return nest
        kept = (block for block in nest.blocks if block.targets[0] not in dropped)
        return replace(
            nest, blocks=tuple(b.with_exprs(replace_loads(b.exprs, formula)).noting(Note.INLINE) for b in kept)
        )

    nests = list(map(changed, group.members))
    return group if nests == list(group.members) else Group(nests, group.machine)
