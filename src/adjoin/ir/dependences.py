"""Dependences along the time of a scan. The stages of a graph and the planner's nests are both ordered by this.

    h[t] = tanh(z[t] + h[t - 1])    reads z at the shift 0, and h at the shift -1

So time runs forward, z comes before h within a step, and h has a lag of 1.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from adjoin.ir import index, logic
from adjoin.ir.expr import TRUE, Const, Expr, Op, Source, postorder


def step_shift(position: Expr, time: Expr) -> int | None:
    """How many steps after `time` an index is, if that is a constant."""
    return index.static(index.sub(position, time)) if position.free == time.free else None


def shift_of(position: Expr, time: Expr, condition: Expr) -> float | None:
    """As `step_shift`, but infinite for an index that is only known to be on one side, wherever `condition` holds."""
    if (constant := step_shift(position, time)) is not None:
        return constant
    facts = logic.facts(condition)
    if index.proves_le(index.add(position, 1), time, facts):
        return -math.inf
    return math.inf if index.proves_le(index.add(time, 1), position, facts) else None


def stays_in_period(time: Expr, period: int, backward: bool) -> Expr:
    """The condition that the step before `time` is in the same period. A checkpointed scan guards its carry by it."""
    return index.le(1, index.mod(index.add(time, int(backward)), period))


@dataclass(frozen=True)
class Dependence:
    """A read of `source`, `shift` steps after the reader's own. The shift is None if not even its sign is known."""

    source: Source
    shift: float | None
    period: int | None = None  # the read never crosses a multiple of this many steps


def period_of(time: Expr, shift: float | None, guard: Expr = TRUE) -> int | None:
    for node in postorder([guard]) if shift in (1, -1) else ():
        match node:
            case Op("quotient", (_, Const(period))) if stays_in_period(time, period, shift == 1) in logic.conjuncts(
                guard
            ):
                return int(period)
    return None


@dataclass(frozen=True)
class Timing:
    backward: bool | None  # None if no read fixes the direction
    period: int | None  # a scan starts afresh after this many steps
    lags: Mapping[Source, float]  # the most steps by which a read trails the write


def timing(dependences: Sequence[Dependence]) -> Timing | None:
    """None if no one order of the steps suits them all."""
    lags: dict[Source, float] = {}
    for one in dependences:
        lags[one.source] = max(lags.get(one.source, 0), abs(one.shift or 0))
    # Periods are independent of one another, so a read that stays inside one leaves their order free.
    directions = {one.shift > 0 for one in dependences if one.shift and not one.period}
    periods = {one.period for one in dependences if one.period}
    if len(directions) > 1 or len(periods) > 1 or any(one.shift is None for one in dependences):
        return None
    return Timing(max(directions, default=None), max(periods, default=None), lags)
