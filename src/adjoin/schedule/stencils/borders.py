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
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adjoin.bounds.boxes import limit_of_gap
from adjoin.ir import estimate, index, logic
from adjoin.ir.dtypes import INT64
from adjoin.ir.expr import FALSE, TRUE, Expr, Op, Var, postorder
from adjoin.ir.rewrite import with_operands
from adjoin.loops.notes import Note
from adjoin.loops.tree import Block, Kind
from adjoin.schedule.kernels.plan import Part, Sweep
from adjoin.schedule.kernels.splits import Splits, Splitter
from adjoin.tuning import TUNING

Range = tuple[Expr, Expr]


def sweep_box(
    blocks: Sequence[Block], box: Mapping[Var, Range], lanes: int, time: Var | None, lag: int, splits: Splits
) -> list[Part]:
    """`box` has the axes in order, each with a range inside its own. That of the last is rounded out to vectors."""
    taps = sorted(blocks[0].over, key=lambda tap: tap.serial)
    widths = dict.fromkeys(box, TUNING.widest_border) | ({time: lag} if time else {})
    steady, starts, stops = _steady(blocks, widths, taps)
    *rows, last = box
    outer, lane = Var(f"{last.name}.outer", index.ceildiv(last.size, lanes)), Var(f"{last.name}.inner", index.of(lanes))
    ranges = {axis: box[axis] for axis in rows}
    ranges[outer] = index.floordiv(box[last][0], lanes), index.ceildiv(box[last][1], lanes)
    starts[outer] = [index.ceildiv(start, lanes) for start in starts[last]]
    stops[outer] = [index.floordiv(stop, lanes) for stop in stops[last]]
    stops[outer] += [index.floordiv(last.size, lanes)] * (index.mod(last.size, lanes) is not index.ZERO)
    tests = [*(index.le(a, time) for a in starts[time]), *(index.lt(time, b) for b in stops[time])] if time else []
    cut = [axis for at, axis in enumerate(ranges) if starts[axis] or stops[axis] or (tests and not at)]

    inside = dict(ranges)
    for axis in cut:
        start, stop = ranges[axis]
        low = least(most(start, *starts[axis]), stop)
        high = most(low, least(stop, *stops[axis]))
        inside[axis] = low, logic.select(logic.both(*tests), high, low) if axis is cut[0] else high

    splitter = Splitter(splits)
    splitter.assign(last, index.add(index.mul(outer, lanes), lane))
    copies = estimate.points(taps) * estimate.cost(root for block in blocks for root in block.values)
    kinds = dict.fromkeys(taps if copies <= TUNING.taps_budget else taps[-1:], Kind.UNROLLED) | {lane: Kind.VECTOR}
    whole = replace(splitter.splits, rooms=())
    sweep = Sweep(
        (*rows, outer, *taps, lane), kinds, whole, blocks=steady, notes=frozenset([Note.VECTOR]), ranges=inside
    )
    if not cut:
        return [sweep]
    side = Var("side", index.of(2 * len(cut)))
    sides = ranges | {axis: _side(side, 2 * at, ranges[axis], inside[axis]) for at, axis in enumerate(cut)}
    is_left = logic.both(
        *(Op("nonneg", (index.sub(stop, index.add(start, 1)),), TRUE.dtype) for start, stop in sides.values())
    )
    border = replace(
        sweep, kinds={lane: Kind.VECTOR}, splits=splitter.splits, blocks=tuple(blocks), ranges=sides, condition=is_left
    )
    return [sweep, Part((side,), body=(border,), is_border=True)]


def _side(side: Var, own: int, whole: Range, inside: Range) -> Range:
    """Along one axis. The sides before its `own` two take all of it, and those after them only the steady part."""
    (start, stop), (low, high) = whole, inside
    before, first, second = (index.le(side, own + more) for more in (-1, 0, 1))
    return (
        logic.select(first, start, logic.select(second, high, low)),
        logic.select(before, stop, logic.select(first, low, logic.select(second, stop, high))),
    )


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


def _steady(
    blocks: Sequence[Block], widths: Mapping[Var, int], taps: Sequence[Var]
) -> tuple[tuple[Block, ...], dict[Var, list[Expr]], dict[Var, list[Expr]]]:
    """The blocks as they are away from the ends of the axes, and where along each that starts and stops."""
    starts, stops = defaultdict[Var, list[Expr]](list), defaultdict[Var, list[Expr]](list)

    def holds(gap: Expr) -> bool | None:
        """Whether `gap >= 0` in the steady part, which this narrows so that it is certain."""
        axes = [var for var in gap.free if var.extent is not None and var not in taps]
        if len(axes) != 1 or (axis := axes[0]) not in widths or (ends := index.span(gap, taps)) is None:
            return None
        for outcome, end in ((True, ends[0]), (False, index.sub(-1, ends[1]))):
            if found := limit_of_gap(axis, end):
                cut, is_start = found
                lost = estimate.size(cut if is_start else index.sub(axis.size, cut))
                if lost <= widths[axis] and 2 * lost <= estimate.size(axis.size):
                    (starts if is_start else stops)[axis].append(cut)
                    return outcome
        return None

    done: dict[Expr, Expr] = {}
    for node in postorder(root for block in blocks for root in block.exprs):
        new = done[node] = with_operands(node, tuple([done[a] for a in node.operands]))
        if isinstance(new, Op) and not new.reads and new.dtype in (INT64, TRUE.dtype):
            if new.name == "nonneg" and (outcome := holds(new.operands[0])) is not None:
                done[node] = TRUE if outcome else FALSE
            elif new.name in ("min", "max") and (outcome := holds(index.sub(*new.operands))) is not None:
                done[node] = new.operands[outcome == (new.name == "min")]
    return tuple(block.with_exprs([done[root] for root in block.exprs]) for block in blocks), starts, stops
