"""The *fields* of a stencil: the buffers of which each tile has a copy of its own.

They are what its nests hand to one another or to later steps, and the coefficients that every step reads.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from adjoin.ir import estimate
from adjoin.ir.dependences import step_shift
from adjoin.ir.expr import TRUE, Const, Expr, Load, Source
from adjoin.loops.tree import Access, Buffer
from adjoin.schedule.nests.group import time_axis
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.stencils.steady import typical_step
from adjoin.tuning import TUNING


@dataclass(frozen=True)
class Start:
    """An initial carry: a constant, or a part of an array that has the field's shape."""

    source: Const | Source
    leading: tuple[Expr, ...] = ()

    def at(self, indices: Sequence[Expr], guard: Expr) -> Expr:
        return self.source if isinstance(self.source, Const) else Load(self.source, (*self.leading, *indices), guard)


@dataclass(frozen=True)
class Field:
    times: tuple[int, ...] = ()  # where among its axes the steps of each scan are, outermost first
    lag: int = 0
    is_written: bool = True  # or else it is a coefficient
    starts: Mapping[int, Start] = field(default_factory=dict)  # the steps before the first, counted backward from 0
    trails: tuple[Buffer, int] | None = None  # it needs no copy, if it is just another field some steps earlier

    def in_space(self, items: Sequence[Expr]) -> tuple[Expr, ...]:
        """Indices or a shape, without the time axes."""
        return tuple(item for at, item in enumerate(items) if at not in self.times)

    def in_time(self, places: Sequence[Expr], steps: Sequence[Expr]) -> tuple[Expr, ...]:
        """The indices of an element at those steps."""
        times, others = dict(zip(self.times, steps, strict=True)), iter(places)
        return tuple(times.get(at) or next(others) for at in range(len(places) + len(steps)))

    def lag_of(self, read: Access | Load, reader: Nest) -> int:
        return abs(step_shift(read.indices[self.times[-1]], reader.times[-1]) or 0) if self.times else 0


def find_fields(nests: Sequence[Nest], backward: bool) -> dict[Buffer, Field] | None:
    """Each has one writer, and is read a few steps later at most. The nests all have the same `times`."""
    read, times = {buffer for nest in nests for buffer in nest.read}, nests[0].times
    fields: dict[Buffer, Field] = {}
    for nest in (nest for nest in nests if not nest.written.isdisjoint(read)):
        for target in dict.fromkeys(target for block in nest.blocks for target in block.targets):
            places = [time_axis([one for one in nest.accesses if one.buffer is target], time) for time in times]
            if None in places or any(target in other.written for other in nests if other is not nest):
                return None
            fields[target] = Field(tuple(at for at in places if at is not None))
        if any(block.guard is not TRUE and not block.over for block in nest.blocks):
            return None
    for number, nest in enumerate(nests):
        for access in (access for access in nest.accesses if access.buffer in fields and not access.is_write):
            own = fields[access.buffer]
            shifts = [step_shift(access.indices[at], time) for at, time in zip(own.times, times, strict=True)]
            *outer, shift = shifts or [0]
            if shift is None or set(outer) - {0} or not 0 <= (shift if backward else -shift) <= TUNING.widest_border:
                return None
            if not shift and not any(access.buffer in earlier.written for earlier in nests[:number]):
                return None
            fields[access.buffer] = replace(own, lag=max(own.lag, abs(shift)))
    return fields


def coefficients(nests: Sequence[Nest], fields: Mapping[Buffer, Field], rank: int) -> list[Buffer]:
    """The arrays as large as a field that every step reads. A copy has no gaps between its rows, and needs no masks."""
    found: dict[Buffer, None] = {}
    for nest in (typical_step(nest) for nest in nests if nest.times and not nest.written.isdisjoint(fields)):
        for buffer in (access.buffer for access in nest.accesses if access.buffer not in fields):
            if len(buffer.shape) == rank and nest.points <= 2 * elements(buffer.shape) <= 4 * nest.points:
                found[buffer] = None
    return list(found)


def elements(shape: Sequence[Expr]) -> int:
    return math.prod(map(estimate.size, shape))
