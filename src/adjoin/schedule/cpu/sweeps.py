"""Plans the loops of one nest over its part of a tile: their order, the vector, and what is unrolled.

nest i: 4, k: 1000                  ->      for i in range(4):
    s[i] += x[i, k], over k                     for k.outer in range(32):
                                                    vector for k.inner in range(32): s[i] += x[i, k]
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from adjoin.ir import build, estimate, index, logic
from adjoin.ir.expr import Op, Var
from adjoin.loops.notes import Note
from adjoin.loops.tree import SUM_BLOCK, Block, Kind
from adjoin.machine import PAGE_BYTES, Cpu
from adjoin.schedule.kernels.plan import Part, Sweep
from adjoin.schedule.kernels.splits import Splits, Splitter
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.nests.vectors import Vector
from adjoin.tuning import TUNING


def plan_sweep(nest: Nest, blocks: Sequence[Block], vector: Vector | None, splits: Splits, machine: Cpu) -> list[Part]:
    """The sweep that suits `nest`, around `blocks`; or two versions of it, for short rows and for long ones."""
    if vector and _has_bands(nest, vector, splits, machine):
        return [_in_bands(nest, blocks, vector, Splitter(splits))]
    general = _sweep(nest, blocks, vector, Splitter(splits))
    is_plain = len(nest.axes) > 1 and not nest.times and not nest.is_packing
    if not (is_plain and vector and vector.axis.size.free and not vector.along):
        return [general]
    if not splits.remaining.keys().isdisjoint([vector.axis, *(axis for block in blocks for axis in block.over)]):
        return [general]
    # A row of unknown length may be short. Then the loops along it cost as much as its work, and so do idle lanes.
    most = vector.lanes
    if not machine.has_cheap_masks:
        vector, most = replace(vector, lanes=vector.native), TUNING.short_row * vector.native
    row, splitter = Var(vector.axis.name, index.of(most)), Splitter(splits)
    splitter.assign(vector.axis, row)
    splitter.leave(vector.axis, row)
    short, is_short = _sweep(nest, blocks, vector, splitter), index.le(vector.axis.size, most)
    return [
        replace(short, condition=is_short, notes=short.notes | {Note.SHORT_ROWS}),
        replace(general, condition=logic.negate(is_short)),
    ]


def _sweep(nest: Nest, blocks: Sequence[Block], vector: Vector | None, splitter: Splitter) -> Sweep:
    left, notes, kinds = splitter.splits.left, set(), dict[Var, Kind]()
    taps = _taps(nest, vector, splitter.splits)
    order = [*(var for var in left(_order(nest, vector)) if var not in taps), *taps]
    steps, inner = None, list[Var]()  # the loop over the vectors of a row; that and the loops inside it
    if vector and (rows := left([vector.axis])):
        at, (steps, lane) = order.index(rows[0]), splitter.split(rows[0], index.of(vector.lanes))
        assert lane is not None
        inner = [*filter(None, [steps]), *order[at + 1 :]]
        order, kinds[lane] = [*order[:at], *inner, lane], Kind.VECTOR
        notes.add(Note.VECTOR if vector.axis is nest.layout[-1] else Note.VECTOR_ACROSS)
        for along in left(filter(None, [vector.along])):
            at, (squares, side) = order.index(along), splitter.split(along, index.of(vector.lanes))
            assert side is not None
            order, inner = [*order[:at], *filter(None, [squares]), *order[at + 1 : -1], side, lane], []
            kinds[side] = Kind.TRANSPOSED
            notes.add(Note.TRANSPOSE)

    if nest.times and not steps and not (vector and vector.along):
        # A step whose rows are one vector each can be straight-line code, and keep its carries in registers.
        inner = [var for var in order if var not in kinds]
    unrolled = taps or _worth_unrolling(nest, inner)
    kinds |= dict.fromkeys(unrolled, Kind.UNROLLED)
    notes |= {Note.UNROLL} if unrolled else set()
    notes |= {Note.BLOCK_SUMS for block in nest.blocks if splitter.cut_long_sum(block, order, kinds)}
    if taps and steps:
        order.remove(steps)
        order.insert(_start_of_block(nest.blocks[0], order[: -len(taps) - 1], splitter), steps)
    return Sweep(tuple(order), kinds, splitter.splits, blocks=tuple(map(_for_fma, blocks)), notes=frozenset(notes))


def _has_bands(nest: Nest, vector: Vector, splits: Splits, machine: Cpu) -> bool:
    """Whether each step of a scan sums a cached matrix, along its rows or across them."""
    sums = [block for block in nest.blocks if block.reducer and not block.is_scatter]
    if not nest.times or vector.along or not sums or not all(block.is_float_sum for block in sums):
        return False
    axes = [axis for axis in _order(nest, vector) if splits.left([axis])][-2:]
    if axes[1:] != [vector.axis] or any(axis in splits.remaining for axis in axes) or nest.cost > TUNING.light_step:
        return False
    rows, length = (index.static(axis.size) or 0 for axis in axes)
    is_even = rows % TUNING.dotted_rows == 0 and length % vector.native == 0 and length >= 4 * vector.native
    is_tested = any(isinstance(node, Op) and node.name == "nonneg" and axes[0] in node.free for node in nest.nodes)
    # The prefetcher would not follow the rows of a larger one, if they took turns.
    most = machine.l1_bytes // sums[0].values[0].dtype.bytes
    return is_even and not is_tested and TUNING.least_steady <= rows * length <= most


def _in_bands(nest: Nest, blocks: Sequence[Block], vector: Vector, splitter: Splitter) -> Sweep:
    """A few rows take turns. Their own sums do not wait for one another, and a sum across them is stored once."""
    *order, rows, along = splitter.splits.left(_order(nest, vector))
    bands, row = splitter.split(rows, index.of(TUNING.dotted_rows))
    steps, lane = splitter.split(along, index.of(vector.native))
    assert row and lane
    order += filter(None, [bands, steps, row, lane])
    kinds, notes = {row: Kind.UNROLLED, lane: Kind.VECTOR}, {Note.VECTOR, Note.UNROLL}
    notes |= {Note.BLOCK_SUMS for block in nest.blocks if splitter.cut_long_sum(block, order, kinds)}
    return Sweep(tuple(order), kinds, splitter.splits, blocks=tuple(map(_for_fma, blocks)), notes=frozenset(notes))


def _worth_unrolling(nest: Nest, inner: Sequence[Var]) -> list[Var]:
    found, copies, reduced = [], 1.0, {axis for block in nest.blocks for axis in block.over}
    budget = TUNING.taps_budget if nest.times[1:] else TUNING.unroll_budget
    for at, var in reversed(list(enumerate(inner))):
        copies *= var.size.interval[1]
        most = TUNING.most_unrolled_terms if reduced.issuperset(inner[at:]) else TUNING.most_unrolled
        if not var.size.free and copies <= most and copies * nest.cost <= budget:
            found.append(var)
    return found


def _taps(nest: Nest, vector: Vector | None, splits: Splits) -> list[Var]:
    """The axes `r` and `s` in `dw[r, s] += x[i + r, j + s] * g[i, j]`. Unrolled, their sums stay in registers."""
    [block, *others] = nest.blocks
    if others or not vector or not block.is_float_sum or vector.axis in block.over or nest.times:
        return []
    taps = [
        axis
        for axis in nest.layout
        if axis not in block.over and axis is not vector.axis and axis not in splits.remaining
    ]
    fits = math.prod(axis.size.interval[1] for axis in taps) <= min(
        TUNING.most_unrolled_terms, TUNING.taps_budget // nest.cost
    )
    is_reused = any(vector.axis in moves and moves.keys().isdisjoint(taps) for moves in nest.strides.values())
    is_long = estimate.points(block.over) > TUNING.short_reduction and splits.left([vector.axis])
    return taps if fits and is_reused and is_long and not any(axis.size.free for axis in taps) else []


def _start_of_block(block: Block, order: Sequence[Var], splitter: Splitter) -> int:
    """The position of the outermost of the innermost loops that together add up one block of a sum."""
    summed, at, terms = splitter.summed_loops(block), len(order), 1.0
    while at and order[at - 1] in summed and (terms := terms * order[at - 1].size.interval[1]) <= SUM_BLOCK:
        at -= 1
    return at


def _for_fma(block: Block) -> Block:
    """A sum of scaled adjoints with the test for zero on one factor, so that it can use fused multiply-adds."""
    match block.values:
        case (Op("adjoint_mul", (adjoint, partial)),) if block.is_float_sum and block.over:
            zero = build.const(0, partial.dtype)
            product = build.op("mul", adjoint, logic.select(build.op("ne", adjoint, zero), partial, zero))
            return replace(block, values=(product,))
    return block


def _rows_collide(nest: Nest, terms: Sequence[Var]) -> bool:
    """Whether they are many, and whole pages apart. What is prefetched for one would then evict the others."""
    steps = ((moves.get(axis) or 1) * one.buffer.dtype.bytes for one, moves in nest.strides.items() for axis in terms)
    return estimate.points(terms) > TUNING.streamed_rows and any(step % PAGE_BYTES == 0 for step in steps)


def _order(nest: Nest, vector: Vector | None) -> list[Var]:
    order = list(nest.layout)
    reduced = [axis for axis in nest.axes if any(axis in block.over for block in nest.blocks)]
    if vector and vector.axis not in reduced:
        is_short = not any(axis.size.free for axis in reduced) and estimate.points(reduced) <= TUNING.short_reduction
        is_short = is_short and not _rows_collide(nest, reduced)
        # A result that is stored beside the sum is best written row by row.
        stores_result = any(target.slot is not None for b in nest.blocks if not b.reducer for target in b.targets)
        order.sort(key=lambda axis: is_short and not stores_result and axis in reduced)
    elif any(block.ragged for block in nest.blocks):
        order.sort(key=reduced.__contains__)  # each result has its own ends
    if any(block.is_ordered for block in nest.blocks):
        in_order = iter(reduced)
        order = [next(in_order) if axis in reduced else axis for axis in order]
    return order
