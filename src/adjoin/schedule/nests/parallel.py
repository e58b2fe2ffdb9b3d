"""Which axes of a group can be divided among threads, and which should be. Fusion asks this too, to lose no thread.

    nest i: 4096, k: 1000
        total[i] += x[i, k], over k

Here `i` comes first, since its tasks write different elements. `k` is *contended*: each of its tasks would need a
private copy of `total`, and a later kernel to merge them.
"""

from __future__ import annotations

import math

from adjoin.ir import estimate, index
from adjoin.ir.expr import Expr, Var
from adjoin.ir.memo import remembered
from adjoin.loops.tree import Block
from adjoin.schedule.nests.few_rows import few_rows
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Nest, TiledContraction
from adjoin.tuning import TUNING


def copies_allowed(group: Group, block: Block) -> Expr:
    """How many private copies of a block's result its work pays for."""
    nest = next(nest for nest in group.nests if block in nest.blocks)
    if block.over:
        few = few_rows(nest, group.machine)
        reuse = TUNING.private_reuse * (4 * estimate.points(few.rows) if few else 1)
        return index.floordiv(index.mul(*(axis.size for axis in nest.axes if axis in block.over)), reuse)
    size = index.add(index.mul(*block.targets[0].shape, TUNING.private_reuse), 1)
    return index.floordiv(index.mul(*(axis.size for axis in nest.axes)), size)


def copied_bytes(group: Group, axis: Var) -> int:
    """Of the results that each task along `axis` would need its own copy of."""
    return sum(map(estimate.bytes_of, {target for block in group.contended(axis) for target in block.targets}))


def pieces(group: Group, *axes: Var) -> int:
    """An estimate of how many tasks these axes can give."""
    return math.prod(_pieces(group, axis) for axis in axes)


@remembered
def _pieces(group: Group, axis: Var) -> int:
    count = group.size(axis)
    if axis in group.crossed:
        count //= TUNING.transposed_side
    elif group.is_contiguous(axis) and group.scans and not _runs_along_an_array(group, axis):
        count //= TUNING.strands  # rows that are transposed on their way in and out
    elif group.is_contiguous(axis):
        count = count // TUNING.least_span if len(group.main.axes) > 1 or not axis.size.free else count
    elif group.is_chain:
        count //= 1 if group.is_batch(axis) else TUNING.fewest_chain_rows
    elif isinstance(main := group.main, TiledContraction) and not group.scans:
        count //= main.panel if axis is main.column else 2 * main.height if axis in main.rows[-1:] else 1
    if not group.may_copy and group.contended(axis):
        return 1
    for block in group.contended(axis):
        # Sizes unknown here settle the number of copies at the call, so a small result is always worth trying.
        elements = index.mul(*block.targets[0].shape)
        is_small = (
            not elements.free and elements.interval[1] * block.targets[0].dtype.bytes <= group.machine.nearby_bytes
        )
        allowed = copies_allowed(group, block)
        if block.is_scatter and not is_small and any(isinstance(position, Var) for position in block.indices[1:]):
            count = min(count, int(allowed.interval[0]))  # threads can own its rows, whatever the sizes turn out to be
        elif not (allowed.free and (is_small or len(group.main.axes) == 1)):
            count = min(count, estimate.size(allowed))
    return max(count, 1)


def _runs_along_an_array(group: Group, axis: Var) -> bool:
    """Of those that the group does not fill itself, or that the call returns."""
    own = {buffer for nest in group.nests for buffer in nest.written if buffer.slot is None}
    moves = (moves for nest in group.nests for access, moves in nest.strides.items() if access.buffer not in own)
    return any(len(steps) > 1 and steps.get(axis) == 1 for steps in moves)


@remembered
def parallel_axes(group: Group) -> list[Var]:
    """The axes to divide among threads, best first."""
    if group.is_chain:
        return _of_chain(group)

    def rank(axis: Var) -> tuple[bool, bool, float, bool]:
        if not isinstance(main := group.main, TiledContraction) or group.scans:
            # Each task along a ragged axis would visit every result, and find few terms for it.
            is_ragged = any(axis in one.free for block in group.contended(axis) for one in block.ragged)
            is_bad = is_ragged or (group.is_contiguous(axis) and not group.has_few_rows)
            return is_bad, bool(group.contended(axis)), 0, False
        # Each task reads all of one operand, so it takes a part of the larger; or of both, if the sum is long.
        is_costly = _is_in_window(axis, main) or axis in (main.column, *main.rows[-1:])
        cost = is_costly / max(group.size(axis), 1)
        # Of equals it takes columns, whose panels then stay in its cache.
        return False, bool(group.contended(axis)) != main.is_long, cost, axis is not main.column

    chosen: list[Var] = []
    # Tasks that divided the few rows of a product would each read all of its matrix.
    few = few_rows(group.main, group.machine)
    for axis in sorted((axis for axis in group.axes if not few or axis not in few.rows), key=rank):
        if pieces(group, axis) > 1:
            enough = pieces(group, *chosen) >= (1 if group.scans else TUNING.tasks_per_worker) * group.machine.workers
            # A symbolic axis may turn out short, so one more stands by if it needs no more copies.
            stands_by = len(chosen) == 1 and chosen[0].size.free and rank(axis)[1] <= rank(chosen[0])[1]
            if not enough or stands_by:
                chosen.append(axis)
    return chosen


def _of_chain(group: Group) -> list[Var]:
    """Its copies are dear, so a batch that is shared out evenly will do."""
    axes, workers = [axis for axis in group.axes if pieces(group, axis) > 1], group.machine.workers
    free = [axis for axis in axes if not has_dear_copies(group, axis)]
    free.sort(key=lambda axis: (bool(group.contended(axis)), not group.is_batch(axis)))
    for count in range(1, len(free) + 1):
        tasks, is_known = pieces(group, *free[:count]), not any(axis.size.free for axis in free[:count])
        if (is_known or count > 1) and (tasks >= TUNING.tasks_per_worker * workers or tasks % workers == 0):
            return free[:count]
    dear = sorted((axis for axis in axes if axis not in free), key=lambda axis: copied_bytes(group, axis))[:1]
    is_even = workers % pieces(group, *free) == 0 or any(axis.size.free for axis in free)
    return [*free, *dear] if is_even or pieces(group, *dear) < workers else dear


def has_dear_copies(group: Group, axis: Var) -> bool:
    return group.is_chain and copied_bytes(group, axis) * TUNING.private_reuse > group.machine.nearby_bytes


@remembered
def owned_axis(group: Group) -> int | None:
    """For a scatter of rows that nothing else divides well: the axis of its result that threads can own."""
    first = group.blocks[0]
    if group.scans or group.is_in_step:
        return None
    if not all(block.is_scatter and block.targets == first.targets for block in group.blocks) or not first.indices:
        return None
    row = group.main.layout[-1:]
    outer = [axis for axis in parallel_axes(group) if axis not in row]
    if pieces(group, *outer) >= group.machine.workers or len(group.main.axes) < 2:
        return None
    steady = (all(block.indices[at].free.isdisjoint(row) for block in group.blocks) for at in range(len(first.indices)))
    return next((at for at, is_steady in enumerate(steady) if is_steady and first.indices[at].free), None)


def is_well_divided(group: Group) -> bool:
    """Whether it has enough tasks to keep every worker busy."""
    if group.machine.workers == 1 or owned_axis(group) is not None:
        return True
    return pieces(group, *parallel_axes(group)) >= (1 if group.scans else 2) * group.machine.workers


def _is_in_window(axis: Var, nest: Nest) -> bool:
    """Whether it is added to a longer axis in some index, as a tap is. A part of it then reads almost everything."""
    positions = (position for access in nest.accesses for position in access.indices if axis in position.free)
    others = (other for position in positions for other in position.free if other.extent is not None)
    return any(estimate.size(other.size) > estimate.size(axis.size) for other in others)
