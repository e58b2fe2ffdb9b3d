"""The *fields* of a stencil: the buffers of which each tile has a copy of its own.

They are what its nests hand to one another or to later steps, and the coefficients that every step reads.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from adjoin.ir import estimate, index, logic
from adjoin.ir.dependences import step_shift
from adjoin.ir.expr import TRUE, Const, Expr, Load, Op, Source, postorder
from adjoin.ir.memo import remembered
from adjoin.ir.rewrite import rewrite
from adjoin.loops.tree import Access, Buffer
from adjoin.schedule.nests.group import time_axis
from adjoin.schedule.nests.nest import Nest
from adjoin.tuning import TUNING


@dataclass(frozen=True)
class Field:
    times: tuple[int, ...] = ()  # where among its axes the steps of each scan are, outermost first
    lag: int = 0
    is_written: bool = True  # or else it is a coefficient

    def in_space(self, items: Sequence[Expr]) -> tuple[Expr, ...]:
        """Indices or a shape, without the time axes."""
        return tuple(item for at, item in enumerate(items) if at not in self.times)

    def lag_of(self, read: Access, reader: Nest) -> int:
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
            field = fields[access.buffer]
            shifts = [step_shift(access.indices[at], time) for at, time in zip(field.times, times, strict=True)]
            *outer, shift = shifts or [0]
            if shift is None or set(outer) - {0} or not 0 <= (shift if backward else -shift) <= TUNING.widest_border:
                return None
            if not shift and not any(access.buffer in earlier.written for earlier in nests[:number]):
                return None
            fields[access.buffer] = replace(field, lag=max(field.lag, abs(shift)))
    return fields


def coefficients(nests: Sequence[Nest], fields: Mapping[Buffer, Field], rank: int) -> list[Buffer]:
    """The arrays as large as a field that every step reads. A copy has no gaps between its rows, and needs no masks."""
    found: dict[Buffer, None] = {}
    for nest in (in_later_steps(nest) for nest in nests if nest.times and not nest.written.isdisjoint(fields)):
        for buffer in (access.buffer for access in nest.accesses if access.buffer not in fields):
            if len(buffer.shape) == rank and nest.points <= 2 * elements(buffer.shape) <= 4 * nest.points:
                found[buffer] = None
    return list(found)


def elements(shape: Sequence[Expr]) -> int:
    return estimate.size(index.mul(*shape))


@remembered
def in_later_steps(nest: Nest) -> Nest:
    """One step of it, far from the first and the last. This is only for estimates."""
    middle = {time: index.of(estimate.size(time.size) // 2) for time in nest.times}
    axes = tuple(axis for axis in nest.axes if axis not in middle)
    return Nest(axes, tuple(block.substituted(middle) for block in nest.blocks))


@dataclass(frozen=True)
class Start:
    """The value of a field before the first step: a constant, or some part of an array that has the field's shape."""

    source: Const | Source
    leading: tuple[Expr, ...] = ()

    def at(self, indices: Sequence[Expr], guard: Expr) -> Expr:
        return self.source if isinstance(self.source, Const) else Load(self.source, (*self.leading, *indices), guard)


def without_starts(
    nests: Sequence[Nest], fields: Mapping[Buffer, Field], backward: bool
) -> tuple[list[Nest], dict[Buffer, Start]]:
    """A tile's copy can hold the initial carry as the step before the first, so that no read has to choose.

    u0[i - 1] if t <= 0 else u[t - 1, i - 1]        ->      u[t - 1, i - 1]
    """
    time, starts = nests[0].times[-1], dict[Buffer, Start]()
    is_first = index.le(index.sub(time.size, 1), time) if backward else index.le(time, 0)
    before = index.add(time, 1 if backward else -1)

    def start_of(first: Expr, later: Load, field: Field, needed: Expr) -> Start | None:
        places, shape = field.in_space(later.indices), field.in_space(later.source.shape)
        if isinstance(first, Const):
            facts = logic.facts(needed)
            is_inside = all(index.proves_within(at, n, facts) for at, n in zip(places, shape, strict=True))
            return Start(first) if is_inside else None
        if not isinstance(first, Load) or first.source in fields or not places:
            return None
        leading = first.indices[: -len(places)]
        is_fixed = all(
            not at.reads and all(v.extent is None or v in nests[0].times[:-1] for v in at.free) for at in leading
        )
        is_alike = first.indices[len(leading) :] == places and first.source.shape[len(leading) :] == shape
        is_inside = all(map(index.proves_within, leading, first.source.shape))
        return Start(first.source, leading) if is_fixed and is_alike and is_inside else None

    def changed(nest: Nest) -> Nest:
        blocks = []
        for block in nest.blocks:
            needs = logic.needs((root, TRUE) for root in block.exprs)
            reads: dict[Expr, Expr] = {}
            for node in postorder(block.exprs, lambda node: node.reads):
                if (
                    isinstance(node, Op)
                    and node.name == "select"
                    and node.operands[0] in (is_first, logic.negate(is_first))
                ):
                    first, later = node.operands[1:] if node.operands[0] is is_first else node.operands[:0:-1]
                    if isinstance(later, Load) and isinstance(buffer := later.source, Buffer) and buffer in fields:
                        is_carry = later.indices[fields[buffer].times[-1]] is before
                        start = start_of(first, later, fields[buffer], needs[node]) if is_carry else None
                        if start and starts.setdefault(buffer, start) == start:
                            reads[node] = later
            blocks.append(block.with_exprs(rewrite(block.exprs, reads.get, lambda node: node.reads)))
        return replace(nest, blocks=tuple(blocks))

    return [changed(nest) for nest in nests], starts
