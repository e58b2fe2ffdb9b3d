"""How far from its own point a nest reads.

u[i - 1]                    at -1
u[min(i + 1, 99)]           at 0 to 1
u[1] if i <= 0              at 1
u[(i + 1) % 100]            at 1, on an axis that wraps around
"""

from __future__ import annotations

from typing import NamedTuple

from adjoin.ir import estimate, index, logic, poly
from adjoin.ir.expr import TRUE, Expr, Var
from adjoin.ir.memo import remembered
from adjoin.tuning import TUNING


class Offset(NamedTuple):
    low: int
    high: int
    position: Expr  # that of the read, as if the axis went on past its ends and did not wrap around
    is_certain: bool  # or else it may be anywhere at the points that do not need it


def offset_of(position: Expr, anchor: Expr, extent: Expr, taps: frozenset[Var], needed: Expr = TRUE) -> Offset | None:
    """Of a read at `position`, on an axis of that extent. `taps` are the axes of a window."""
    gap = index.sub(position, anchor)
    for condition in dict.fromkeys([TRUE, needed]):
        ends = _ends(gap, taps, condition)
        if ends and (extent.free or 2 * max(-ends[0], ends[1]) <= estimate.size(extent)):
            return Offset(*ends, position, condition is TRUE)
        for turns in (0, 1) if isinstance(anchor, Var) else ():
            if ends := _ends(
                nearest := index.add(_without_turns(gap, extent), index.mul(turns, extent)), taps, condition
            ):
                return Offset(*ends, index.add(anchor, nearest), condition is TRUE)
    return None


def _without_turns(gap: Expr, extent: Expr) -> Expr:
    """The same modulo `extent`, and as near to 0 as can be."""
    turn, rest = index.static(extent) or 0, poly.divide(poly.terms(gap), poly.terms(extent))[1]
    return index.sub(poly.node(rest), turn and (rest.get((), 0) + turn // 2) // turn * turn)


@remembered
def _ends(gap: Expr, taps: frozenset[Var], condition: Expr) -> tuple[int, int] | None:
    most, facts = TUNING.widest_border, logic.facts(condition)
    if gap.reads:
        return None
    if gap.free <= taps:
        low, high = gap.interval
        return (int(low), int(high)) if high - low <= 2 * most else None
    if not (index.proves_le(-most, gap, facts) and index.proves_le(gap, most, facts)):
        return None
    before = next(n for n in range(most + 1) if index.proves_le(-n, gap, facts))
    return -before, next(n for n in range(most + 1) if index.proves_le(gap, n, facts))
