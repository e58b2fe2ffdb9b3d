"""What must hold of nests and groups after every pass. A failure is a fault of the compiler, not of the user."""

from __future__ import annotations

from collections.abc import Sequence

from adjoin.loops.verify import verify_block
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Compound, Nest, StepLoop, leaves


def verify_nests(nests: Sequence[Nest]) -> None:
    for nest in nests:
        assert len(set(nest.axes)) == len(nest.axes), "a nest has one axis twice"
        assert set(nest.times) <= set(nest.axes), "a nest's time is not among its axes"
        if isinstance(nest, Compound):
            assert nest.blocks == tuple(b for member in nest.members for b in member.blocks), "a compound is stale"
            verify_nests(nest.members)
        if isinstance(nest, StepLoop):
            assert all(one.times[: len(nest.times)] == nest.times for one in nest.members), (
                "a nest in a step has another time"
            )
    for nest in leaves(nests):
        for block in nest.blocks:
            verify_block(block, nest.axes)
    # Only a scan reads what a later nest writes, since it reads an earlier step of that.
    unwritten = {buffer for nest in nests for buffer in nest.written}
    for nest in nests:
        unwritten -= nest.written
        early = [buffer.name for buffer in nest.read & unwritten if not buffer.rings and not nest.times]
        assert not early, f"{early[0]!r} is read before it is written"


def verify_groups(groups: Sequence[Group]) -> None:
    verify_nests([member for group in groups for member in group.members])
    for group in groups:
        assert not group.scans or group.timing, "the members of a scan's group cannot run in any one order of steps"
        assert all(set(group.axes) <= set(nest.axes) for nest in group.nests), "a nest lacks an axis of its group"
