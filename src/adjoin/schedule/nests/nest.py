"""Nests: blocks that run at every point of the same axes, before any loop is chosen.

nest i: 64, k: 100
    total[i] += x[i, k], over k
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from adjoin.ir import estimate, index, poly
from adjoin.ir.expr import Expr, Var, loads, postorder
from adjoin.loops import shuffles
from adjoin.loops.tree import Access, Block, Buffer
from adjoin.machine import Machine
from adjoin.once import cached_property
from adjoin.tuning import TUNING

_FAR = 1 << 20  # the stride that stands for an unknown one


@dataclass(frozen=True, eq=False)
class Nest:
    axes: tuple[Var, ...]
    blocks: tuple[Block, ...]
    times: tuple[Var, ...] = ()  # the axes along which it is part of the steps of scans, outermost first
    is_packing: bool = False  # whether it only fills a copy that another nest reads

    @cached_property
    def accesses(self) -> list[Access]:
        found = {(a.buffer, a.indices, a.is_write, a.guard): a for block in self.blocks for a in block.accesses}
        return list(found.values())

    @cached_property
    def written(self) -> set[Buffer]:
        return {access.buffer for access in self.accesses if access.is_write}

    @cached_property
    def read(self) -> set[Buffer]:
        return {access.buffer for access in self.accesses if not access.is_write}

    @cached_property
    def nodes(self) -> list[Expr]:
        return postorder(root for block in self.blocks for root in block.exprs)

    @cached_property
    def cost(self) -> int:
        """In instructions, at each point."""
        return sum(map(estimate.own_cost, self.nodes)) + len(self.written)

    @cached_property
    def points(self) -> int:
        return estimate.points(self.axes)

    @cached_property
    def strides(self) -> dict[Access, dict[Var, int | None]]:
        """The estimated step in elements along each axis that moves an access; None if the steps are uneven."""
        return {access: _strides(access.offset, self.axes) for access in self.accesses}

    def bytes_touched(self, access: Access, fixed: Iterable[Var] = ()) -> int:
        if not fixed:
            return self._bytes_touched[access]
        return estimate.points(self.strides[access].keys() - fixed) * access.buffer.dtype.bytes

    @cached_property
    def _bytes_touched(self) -> dict[Access, int]:
        return {access: estimate.points(moves) * access.buffer.dtype.bytes for access, moves in self.strides.items()}

    @cached_property
    def layout(self) -> tuple[Var, ...]:
        """The axes in the order that walks memory best, outermost first."""

        def mean_stride(access: Access, axis: Var) -> float:
            if (step := self.strides[access][axis]) is not None:
                return abs(step)
            # Where data decides the place, the axes keep the order in which that data lies.
            offsets = (index.offset(read) for read in loads([access.offset]))
            inner = (abs(step or 1) for offset in offsets for step in _strides(offset, [axis]).values())
            first = next(at for at, position in enumerate(access.indices) if axis in position.free)
            reach = min(estimate.size(index.mul(*access.buffer.shape[first:])) // 2 + 2, _FAR)
            return shuffles.mean_step(access.offset, axis) or reach * max(inner, default=1)

        def typical_stride(axis: Var) -> float:
            moved = [access for access, moves in self.strides.items() if axis in moves]
            steps = [(self.bytes_touched(access) + 1, mean_stride(access, axis)) for access in moved]
            total = sum(weight * math.log2(step + 1) for weight, step in steps)
            return total / sum(weight for weight, _ in steps) if steps else math.inf

        if len(self.axes) < 2:
            return self.axes
        *outer, last = sorted(self.axes, key=typical_stride, reverse=True)
        return *sorted(outer, key=self._rereading.__contains__), last

    @cached_property
    def _rereading(self) -> set[Var]:
        """If one array is far larger than the rest, the axes that it lacks. They go inside, so it is fetched once."""
        if not self.blocks[0].over or self.times or isinstance(self, Contraction | Compound):
            return set()
        *others, largest = sorted(self.accesses, key=self.bytes_touched)
        is_dominant = self.bytes_touched(largest) > TUNING.dwarfing * sum(map(self.bytes_touched, others))
        return set(self.axes).difference(self.strides[largest]) if is_dominant else set()


@dataclass(frozen=True, eq=False, kw_only=True)
class Contraction(Nest):
    """A contraction that gets loops of its own kind, whose body no other nest joins."""

    terms: tuple[Var, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class TiledContraction(Contraction):
    """One in register tiles. One factor gives a scalar for each row, and the other a vector along `column`."""

    rows: tuple[Var, ...]  # the best for a register tile last
    column: Var
    height: int  # of a register tile
    width: int  # of a register tile, in vectors
    lanes: int

    @property
    def panel(self) -> int:
        return self.width * self.lanes

    @property
    def is_long(self) -> bool:
        """Whether the result is so small beside the operands that tasks should divide the sum."""
        return estimate.points(self.terms) > TUNING.long_sum * (
            estimate.points(self.rows) + estimate.size(self.column.size)
        )

    @cached_property
    def cost(self) -> int:
        return 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Compound(Nest):
    """Nests that later fusion takes as one. It has all their axes and blocks."""

    members: tuple[Nest, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class StepLoop(Compound):
    """The members run in order, once for each step."""

    backward: bool
    step: Expr | None = None  # the number of the step, if the loop runs only a stretch of its scan

    @property
    def time(self) -> Var:
        """Its own. The other `times` are those of the loops around it."""
        return self.times[-1]


class ChunkLoop(Compound):
    """Step loops, and the nests before and after them. The members run in order, once for each chunk of time."""


class Chain(Compound):
    """Nests that hand one another a vast tensor. The members run in order, once for each tile of its rows."""


@dataclass(frozen=True)
class OneStep:
    """How the nests of one step of a scan relate to those of the whole. See `segments.py`."""

    time: Var
    number: Var  # the size that stands for `time`
    rows: Mapping[Buffer, tuple[Buffer, int, Expr]]  # for each row: its history, the time axis, and the step

    def restore(self, block: Block) -> Block:
        def move(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
            whole, at, step = self.rows.get(buffer, (None, 0, self.time))
            return (whole, (*indices[:at], step, *indices[at:])) if whole else (buffer, indices)

        return block.relocated(move).substituted({self.number: self.time})


@dataclass(frozen=True)
class Segment:
    """Nests that are planned together."""

    nests: Sequence[Nest]  # as they were translated
    live_out: frozenset[Buffer]  # other segments use these too, so they are stored whole and keep their shapes
    machine: Machine
    step: OneStep | None = None
    prepared: list[Nest] = field(default_factory=list)  # gathers, for all segments, the nests that run only once


Joined = TypeVar("Joined", bound=Compound)


def joined(kind: type[Joined], members: Sequence[Nest], **fields: Any) -> Joined:
    axes = tuple(dict.fromkeys(axis for member in members for axis in member.axes))
    return kind(axes, tuple(block for member in members for block in member.blocks), members=tuple(members), **fields)


def with_members(compound: Joined, members: Sequence[Nest]) -> Joined:
    whole = joined(Compound, members)
    return replace(compound, axes=whole.axes, blocks=whole.blocks, members=whole.members)


def reading(value: Expr, axes: tuple[Var, ...]) -> Nest:
    """A nest that only reads `value`, to ask for the strides and the layout of that alone."""
    return Nest(axes, (Block((), (), (value,)),))


def leaves(nests: Iterable[Nest]) -> list[Nest]:
    return [leaf for nest in nests for leaf in (leaves(nest.members) if isinstance(nest, Compound) else [nest])]


def map_members(change: Callable[[Sequence[Nest]], Sequence[Nest]], nests: Sequence[Nest]) -> list[Nest]:
    """Apply `change` to the members of each compound, and then to the list itself."""

    def changed(nest: Nest) -> Nest:
        return with_members(nest, map_members(change, nest.members)) if isinstance(nest, Compound) else nest

    return list(change([changed(nest) for nest in nests]))


def _strides(offset: Expr, axes: Sequence[Var]) -> dict[Var, int | None]:
    terms = poly.terms(offset)
    tangled = {
        var for atoms in terms if len(atoms) != 1 or not isinstance(atoms[0], Var) for a in atoms for var in a.free
    }
    return {a: _stride(offset, a) if a in tangled else terms[a,] for a in axes if a in offset.free}


def _stride(offset: Expr, axis: Var) -> int | None:
    step = index.stride(offset, axis)
    if step is None:
        return None
    return int(step.interval[0]) if not step.free and not step.reads else max(estimate.size(step), 64)
