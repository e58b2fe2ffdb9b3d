"""Updates a carry in place, where a step changes only a small part of it.

    h[t, r, c] = v[t, c] if r == p[t] else h[t - 1, r, c]       ->      at the first step:  h[t, r, c] = …
                                                                        at the others:      h[t, p[t], c] = v[t, c]

All the steps of `h` are then one row of memory. So whatever reads it must run in the step, and read the old values
before the new ones are written. A gradient that reads a few elements gets a copy of just those.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from adjoin.ir import estimate, index, logic
from adjoin.ir.dependences import step_shift
from adjoin.ir.expr import TRUE, Expr, Load, Op
from adjoin.ir.rewrite import replace_loads, substitute_all
from adjoin.loops.notes import Note
from adjoin.loops.tree import Block, Buffer, guarded
from adjoin.schedule.nests import layout
from adjoin.schedule.nests.nest import Nest, Segment
from adjoin.schedule.scans import changes
from adjoin.schedule.scans.step_loops import Unordered, find_step_loops
from adjoin.tuning import TUNING


def update_carries_in_place(nests: Sequence[Nest], segment: Segment) -> list[Nest]:
    nests = list(nests)
    for target in [target for nest in nests if nest.times for target in nest.written if _is_large_carry(target, nest)]:
        writer, *others = (nest for nest in nests if target in nest.written)
        if not others and (updated := _in_place(nests, writer, segment)):
            with contextlib.suppress(Unordered):
                find_step_loops(updated)
                nests = updated
    return nests


def _is_large_carry(buffer: Buffer, nest: Nest) -> bool:
    is_plain = len(nest.blocks) == len(nest.written) == 1 and not nest.blocks[0].reducer and buffer in nest.read
    return is_plain and estimate.points(a for a in nest.axes if a not in nest.times) >= TUNING.least_updated


def _in_place(nests: Sequence[Nest], writer: Nest, segment: Segment) -> list[Nest] | None:
    [block], time = writer.blocks, writer.times[-1]
    [whole] = block.targets
    if whole.slot is not None or whole in segment.live_out or not set(block.indices) <= set(writer.axes):
        return None
    value, scattering = _without_scatter(block, nests)
    if (change := changes.find(value, whole(*block.indices), time, writer.times)) is None:
        return None
    at = block.indices.index(time)
    carry = replace(whole, updated=at)
    first = replace(writer, blocks=(replace(block, values=(value,)),))
    steps = [_only(logic.negate(change.is_later), first), *_updates(writer, change)]
    steps += [replace(n, blocks=tuple(replace(b, targets=(whole,)) for b in n.blocks)) for n in scattering if n.times]

    made: list[Nest] = []
    for nest in (nest for nest in nests if nest not in scattering):
        if (readers := steps if nest is writer else _in_the_step(nest, whole, at, writer, change.is_backward)) is None:
            return None
        made += readers

    def moved(block: Block) -> Block:
        return block.relocated(lambda buffer, indices: (carry if buffer is whole else buffer, indices))

    return [replace(n, blocks=tuple(map(moved, n.blocks))) if whole in n.read | n.written else n for n in made]


def _without_scatter(block: Block, nests: Sequence[Nest]) -> tuple[Expr, list[Nest]]:
    """For `old + added`, where a scatter makes `added` for it alone: `old`, and the nests that can add to that."""
    match block.values[0]:
        case Op("add", (old, Load(Buffer(slot=None) as added, indices))) if indices == block.indices:
            users = [nest for nest in nests if added in nest.read | nest.written and block not in nest.blocks]
            adding = [nest for nest in users if nest.blocks[0].is_scatter]
            is_sum = all(
                nest.times and nest.blocks[0].reducer and nest.blocks[0].reducer.kind == "sum" for nest in adding
            )
            is_own = not any(added in nest.read for nest in users) and added not in changes.sources(old)
            if adding and is_sum and is_own and block.guard is TRUE:
                return old, users
    return block.values[0], []


def _only(condition: Expr, nest: Nest) -> Nest:
    def limited(block: Block) -> Block:
        guard, exists = (logic.both(condition, old) for old in (block.guard, block.exists))
        return replace(block, guard=guard, exists=exists).noting(Note.IN_PLACE)

    return replace(nest, blocks=tuple(map(limited, nest.blocks)))


def _updates(writer: Nest, change: changes.Change) -> Iterator[Nest]:
    """The new values of each place. Where they might be read as old ones, all are computed before any is stored."""
    [block], stores = writer.blocks, []
    [whole], places, is_later = block.targets, change.places, change.is_later
    for place in places:
        own = {var for position in place.values() for var in position.free if var.extent and var not in writer.axes}
        axes = (*(axis for axis in writer.axes if axis not in place), *sorted(own, key=lambda var: var.serial))
        *indices, new = guarded(substitute_all([*block.indices, change.later], place))
        is_inside = logic.both(is_later, logic.in_bounds(Load(whole, tuple(indices))))
        store = replace(block, indices=tuple(indices), values=(new,))
        if len(places) > 1 or not changes.reads_only_itself(new, whole(*indices), writer.times[-1]):
            kept = Buffer(f"{whole.name}.new", tuple(axis.size for axis in axes), whole.dtype)
            yield _only(is_later, Nest(axes, (replace(store, targets=(kept,), indices=axes),), writer.times))
            store = replace(store, values=(kept(*axes),), stages=block.stages[-1:])
        stores.append(_only(is_inside, Nest(axes, (store,), writer.times)))
    yield from stores


def _in_the_step(nest: Nest, whole: Buffer, at: int, writer: Nest, is_backward: bool) -> list[Nest] | None:
    """The nest, with each of its reads of the carry made at the last step or else in the carry's own loop."""
    times, time = writer.times, writer.times[-1]
    last = index.ZERO if is_backward else index.sub(time.size, 1)
    nest = changes.pinned(nest) if whole in nest.read else nest
    reads = [a for a in nest.accesses if a.buffer is whole and a.indices[at] is not last]
    if not reads:
        return [nest]
    if not all(step_shift(read.indices[at], time) in (0, 1 if is_backward else -1) for read in reads):
        return None
    packer, most = layout.Packer(), estimate.size(index.mul(*whole.shape)) // TUNING.least_spared
    in_step = replace(nest, times=times) if nest.times[: len(times)] != times else nest

    def packed(read: Load) -> Load | None:
        axes = [*times, *(axis for axis in nest.layout if axis in read.free and axis not in times)]
        is_few = read.source is whole and read.indices[at] is not last and estimate.points(axes) <= most
        return packer.pack(read, read, axes, Nest(in_step.axes, in_step.blocks, times)) if is_few else None

    if not set(times) <= set(nest.axes):
        return None
    rest = replace(nest, blocks=tuple(block.with_exprs(replace_loads(block.exprs, packed)) for block in nest.blocks))
    if not any(a.buffer is whole and a.indices[at] is not last for a in rest.accesses):
        return [*packer.nests, rest]
    is_movable = not any(block.is_ordered for block in nest.blocks)
    return [in_step] if is_movable and nest.times[: len(times)] in (times, ()) else None
