"""Folds a history into a ring: if nothing reads its old steps later, only the last few are kept.

    allocate h: float32[100, 8]         ->      allocate h: float32[2, 8]
    h[t, i] = f(h[t - 1, i])                    h[t % 2, i] = f(h[(t - 1) % 2, i])

A gradient reads every step, so then the history stays whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from adjoin.ir import index
from adjoin.ir.expr import Expr
from adjoin.loops.tree import Access, Block, Buffer
from adjoin.schedule.nests.group import Group, time_axis
from adjoin.schedule.nests.nest import Segment, StepLoop
from adjoin.tuning import TUNING

Rings = dict[Buffer, Buffer]  # the ring that replaces each history


def fold_histories(chunks: Mapping[Group, int], segment: Segment) -> Rings:
    """`chunks` has every group of the segment, with the steps in one of its chunks."""
    uses: dict[Buffer, list[tuple[Group, Access]]] = defaultdict(list)
    scans = [group for group in chunks if group.scans]
    for group in chunks if scans else ():
        for access in (access for nest in group.nests for access in nest.accesses):
            uses[access.buffer].append((group, access))
    return dict(pair for group in scans for pair in _rings(group, chunks[group], uses, segment.live_out))


def _rings(
    group: Group, chunk: int, uses: Mapping[Buffer, Sequence[tuple[Group, Access]]], live_out: Container[Buffer]
) -> Iterator[tuple[Buffer, Buffer]]:
    assert group.timing is not None
    time, lags = group.time, group.timing.lags
    last = index.ZERO if group.is_backward else index.sub(time.size, 1)
    # The outputs of one block share its indices, so they must fold alike.
    for targets in dict.fromkeys(block.targets for block in group.blocks):
        at = time_axis([access for user, access in uses[targets[0]] if user is group], time)
        outside = [access for target in targets for user, access in uses[target] if user is not group]
        lag = max(lags.get(target, 0) for target in targets)
        if at is None or not (lag or outside) or any(t.slot is not None or t in live_out for t in targets):
            continue
        # Another kernel may read the last step, which is the scan's result.
        if all(not access.is_write and access.indices[at] is last for access in outside):
            users = [member for member in group.members if not (member.read | member.written).isdisjoint(targets)]
            is_in_step = len(users) == 1 and isinstance(users[0], StepLoop) and users[0].backward == group.is_backward
            size = index.of(_rounded(lag + (1 if is_in_step else chunk)))
            size = time.size if index.proves_le(time.size, size) else size
            for target in targets:
                yield target, replace(target, shape=(*target.shape[:at], size, *target.shape[at + 1 :]), ring=at)


def _rounded(size: int) -> int:
    """A power of two if one is near, since then a position in the ring takes no division."""
    power = 1 << (size - 1).bit_length()
    return power if power - size <= power // TUNING.ring_slack else size


def in_rings(rings: Mapping[Buffer, Buffer], block: Block) -> Block:
    def move(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        ring = rings.get(buffer)
        if ring is None or (at := ring.ring) is None or ring.shape == buffer.shape:
            return ring or buffer, indices
        return ring, (*indices[:at], index.mod(indices[at], ring.shape[at]), *indices[at + 1 :])

    return block.relocated(move) if any(access.buffer in rings for access in block.accesses) else block
