"""The sweeps of a nest over a box: one for the steady part, which has no masks, and one for all the borders.

    for i in range(a, b), j in range(c, d):         ->      for i in range(a, b), j in range(max(c, 1), d):
        y[i, j] = x[i, j - 1] if 1 <= j else 0                  y[i, j] = x[i, j - 1]
                                                            for each side of that box that is left over:
                                                                y[i, j] = x[i, j - 1] if 1 <= j else 0

The box moves with the tile and the step, so cutting its loops at each condition would make many copies, and this
makes two. A scan's first and last steps may be borders too.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adjoin.ir import estimate, index, logic
from adjoin.ir.dtypes import BOOL, INT64
from adjoin.ir.expr import Expr, Op, Var
from adjoin.loops.notes import Note
from adjoin.loops.tree import Block, Kind
from adjoin.schedule.kernels.plan import Part, Sweep
from adjoin.schedule.kernels.splits import Splits, Splitter
from adjoin.schedule.stencils.steady import steady_part
from adjoin.tuning import TUNING

Range = tuple[Expr, Expr]


def sweep_box(
    blocks: Sequence[Block], box: Mapping[Var, Range], lanes: int, time: Var | None, lag: int, splits: Splits
) -> list[Part]:
    """`box` has the axes in order, each with a range inside its own. That of the last is rounded out to vectors."""
    steady, starts, stops = steady_part(blocks, box, time, lag)
    *rows, last = box
    outer, lane = Var(f"{last.name}.outer", index.ceildiv(last.size, lanes)), Var(f"{last.name}.inner", index.of(lanes))
    whole = {axis: box[axis] for axis in rows}
    whole[outer] = index.floordiv(box[last][0], lanes), index.ceildiv(box[last][1], lanes)
    starts[outer] = [index.ceildiv(start, lanes) for start in starts[last]]
    stops[outer] = [index.floordiv(stop, lanes) for stop in stops[last]]
    stops[outer] += [index.floordiv(last.size, lanes)] * (index.mod(last.size, lanes) is not index.ZERO)
    tests = [*(index.le(a, time) for a in starts[time]), *(index.lt(time, b) for b in stops[time])] if time else []

    inside, sides = dict(whole), []
    for axis, (start, stop) in whole.items():
        low = least(most(start, *starts[axis]), stop) if starts[axis] else start
        high = most(low, least(stop, *stops[axis])) if stops[axis] else stop
        # In a step that is a border, the first axis has no steady part.
        high, tests = logic.select(logic.both(*tests), high, low), []
        sides += [inside | {axis: ends} for ends in ((start, low), (high, stop)) if ends[0] is not ends[1]]
        inside[axis] = low, high

    splitter, taps = Splitter(splits), sorted(blocks[0].over, key=lambda tap: tap.serial)
    splitter.assign(last, index.add(index.mul(outer, lanes), lane))
    copies = estimate.points(taps) * estimate.cost(root for block in blocks for root in block.values)
    unrolled = dict.fromkeys(taps if copies <= TUNING.taps_budget else taps[-1:], Kind.UNROLLED)
    border = Sweep((*whole, *taps, lane), {lane: Kind.VECTOR}, splitter.splits, notes=frozenset([Note.VECTOR]))
    full = replace(border.splits, rooms=())
    sweep = replace(border, kinds={**unrolled, **border.kinds}, splits=full, blocks=steady, ranges=inside)
    return [sweep, _on_each(sides, replace(border, blocks=tuple(blocks), is_border=True))] if sides else [sweep]


def _on_each(boxes: Sequence[Mapping[Var, Range]], sweep: Sweep) -> Part:
    side = Var("side", index.of(len(boxes)))

    def chosen(values: Sequence[Expr]) -> Expr:
        found = values[-1]
        for at in reversed(range(len(values) - 1)):
            found = found if values[at] is values[at + 1] else logic.select(index.le(side, at), values[at], found)
        return found

    ranges = {a: (chosen([box[a][0] for box in boxes]), chosen([box[a][1] for box in boxes])) for a in boxes[0]}
    # Most boxes are empty, and then not even their outer loops should run.
    gaps = (index.sub(stop, index.add(start, 1)) for start, stop in ranges.values())
    sweep = replace(sweep, ranges=ranges, condition=logic.both(*(Op("nonneg", (gap,), BOOL) for gap in gaps)))
    return Part((side,), body=(sweep,), is_border=True) if len(boxes) > 1 else sweep


def most(*values: Expr) -> Expr:
    """As `index.maximum`, but with no attempt at a proof, which would take long and seldom succeed."""
    return functools.reduce(functools.partial(_extreme, "max"), values)


def least(*values: Expr) -> Expr:
    return functools.reduce(functools.partial(_extreme, "min"), values)


def _extreme(name: str, a: Expr, b: Expr) -> Expr:
    for low, high in ((a, b), (b, a)):
        if low is high or low.interval[1] <= high.interval[0]:
            return low if name == "min" else high
    return Op(name, (a, b), INT64)
