"""Blocks as they are away from the ends of their axes, where no condition on an index changes.

y[i] = (x[i - 1] if 1 <= i else 0) + x[min(i + 1, 99)]      ->      y[i] = x[i - 1] + x[i + 1], for 1 <= i < 99
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from adjoin.bounds.boxes import limit_of_gap
from adjoin.ir import estimate, index
from adjoin.ir.dtypes import BOOL, INT64
from adjoin.ir.expr import FALSE, TRUE, Expr, Op, Var, postorder
from adjoin.ir.memo import remembered
from adjoin.ir.rewrite import with_operands
from adjoin.loops.tree import Block
from adjoin.schedule.nests.nest import Nest
from adjoin.tuning import TUNING


class Steady(NamedTuple):
    blocks: tuple[Block, ...]
    starts: dict[Var, list[Expr]]  # it is valid from the greatest of these, along each axis
    stops: dict[Var, list[Expr]]  # and below the least of these


def steady_part(blocks: Sequence[Block], axes: Iterable[Var], time: Var | None, lag: int) -> Steady:
    """Of `time`, only `lag` steps at each end may be left out."""
    widths = dict.fromkeys(axes, TUNING.widest_border) | ({time: lag} if time else {})
    taps = blocks[0].over.difference(widths)
    starts, stops = defaultdict[Var, list[Expr]](list), defaultdict[Var, list[Expr]](list)

    def holds(gap: Expr) -> bool | None:
        """Whether `gap >= 0` in the steady part, which this narrows so that it is certain."""
        own = [var for var in gap.free if var.extent is not None and var not in taps]
        if len(own) != 1 or (axis := own[0]) not in widths or (ends := index.span(gap, taps)) is None:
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
        if isinstance(new, Op) and not new.reads and new.dtype in (INT64, BOOL):
            if new.name == "nonneg" and (outcome := holds(new.operands[0])) is not None:
                done[node] = TRUE if outcome else FALSE
            elif new.name in ("min", "max") and (outcome := holds(index.sub(*new.operands))) is not None:
                done[node] = new.operands[outcome == (new.name == "min")]
    return Steady(tuple(block.with_exprs([done[root] for root in block.exprs]) for block in blocks), starts, stops)


@remembered
def typical_step(nest: Nest) -> Nest:
    """The steady part of a step that is far from the first and the last. This is only for estimates."""
    middle = {time: index.of(estimate.size(time.size) // 2) for time in nest.times}
    axes = tuple(axis for axis in nest.axes if axis not in middle)
    blocks = [block.substituted(middle) for block in nest.blocks]
    return Nest(axes, steady_part(blocks, (axis for axis in axes if axis not in blocks[0].over), None, 0).blocks)
