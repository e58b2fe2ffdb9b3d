"""Finds whether nests form a stencil: each reads the others' results, and earlier steps, only near its own point."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from adjoin.ir import index, logic
from adjoin.ir.expr import TRUE, Expr, Var, postorder
from adjoin.ir.rewrite import with_operands
from adjoin.loops.tree import SUM_BLOCK, Block, Buffer
from adjoin.machine import Machine
from adjoin.once import cached_property
from adjoin.schedule.nests import vectors
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.nests.vectors import Vector
from adjoin.schedule.stencils import carries
from adjoin.schedule.stencils.dimensions import Dimension, find_dimension
from adjoin.schedule.stencils.fields import Field, coefficients, find_fields
from adjoin.schedule.stencils.steady import typical_step
from adjoin.tuning import TUNING


@dataclass(frozen=True, eq=False)
class Stencil:
    nests: Sequence[Nest]
    backward: bool
    fields: Mapping[Buffer, Field]
    dimensions: Sequence[Dimension]  # outermost first
    vectors: Mapping[Nest, Vector | None]

    @property
    def time(self) -> Var | None:
        """That of the innermost scan around it."""
        return self.nests[0].times[-1] if self.nests[0].times else None

    @property
    def lag(self) -> int:
        return max(field.lag for field in self.fields.values())

    def writes_fields(self, nest: Nest) -> bool:
        return not nest.written.isdisjoint(self.fields)

    def granule(self, dimension: Dimension) -> int:
        """What a tile's size is a multiple of, so that no vector is in two."""
        return max((v.lanes for nest, v in self.vectors.items() if v and v.axis is dimension.anchors[nest]), default=1)

    def is_boxed(self, nest: Nest) -> bool:
        """Whether it can run on any box of the dimensions, row by row."""
        anchors = [one.anchors[nest] for one in self.dimensions]
        is_whole = all(isinstance(anchor, Var) and anchor not in nest.blocks[0].over for anchor in anchors)
        is_summed = nest.blocks[0].over > {self.time} if self.time else False
        return is_whole and not is_summed and _has_plain_rows(nest, self.vectors[nest])

    @cached_property
    def sliding(self) -> Dimension | None:
        """The dimension along which a task can go through its tile, with a window of each field, if there is one."""
        first = next((one for one in self.dimensions if any(one.reach) or any(one.growth)), None)
        if first is None or self.granule(first) > 1:
            return None
        others = (nest for nest in self.nests if not self.is_boxed(nest))
        return None if any(isinstance(first.anchors[n], Var) or n.blocks[0].over for n in others) else first


def find_stencil(nests: Sequence[Nest], backward: bool, machine: Machine) -> Stencil | None:
    """The nests all have the same `times`."""
    if any(type(nest) is not Nest or not all(_is_plain(block, nest) for block in nest.blocks) for nest in nests):
        return None
    nests = [part for nest in nests for part in _apart(nest)]
    fields = find_fields(nests, backward)
    if not fields or any((nest.read | nest.written).isdisjoint(fields) for nest in nests):
        return None
    for rewrite in (carries.without_starts, carries.without_trailers) if nests[0].times else ():
        nests, fields = rewrite(nests, fields, backward)
    trailers = {buffer: fields.pop(buffer) for buffer, field in list(fields.items()) if field.trails}
    chosen = {nest: vectors.choose_vector(typical_step(nest), machine) for nest in nests}
    if not all(_has_plain_rows(nest, chosen[nest]) for nest in nests if not nest.written.isdisjoint(fields)):
        return None
    rank = min(len(field.in_space(buffer.shape)) for buffer, field in fields.items())
    shared = coefficients(nests, fields, rank)
    found = list(filter(None, (find_dimension(at, nests, fields, shared) for at in range(-rank, 0))))
    for nest in nests:
        axes = [one.anchors[nest] for one in found if isinstance(one.anchors[nest], Var)]
        if not found or len(set(axes)) < len(axes):
            return None
    served = {key[1].source for key in found[0].offsets if all(key in one.offsets for one in found)}
    fields |= {buffer: Field(is_written=False) for buffer in shared if buffer in served}
    return Stencil(nests, backward, fields | trailers, found, chosen)


def _has_plain_rows(nest: Nest, vector: Vector | None) -> bool:
    """Whether its vectors lie along its rows, and each point has at most a short sum."""
    taps = nest.blocks[0].over.difference(nest.times)
    is_short = index.mul(*(tap.size for tap in taps)).interval[1] <= TUNING.short_reduction
    return bool(vector and not vector.along and loop_order(nest)[-1:] == [vector.axis] and is_short)


def loop_order(nest: Nest) -> list[Var]:
    """Of the axes that it does not reduce, in one step."""
    return [axis for axis in typical_step(nest).layout if axis not in nest.blocks[0].over]


def _is_plain(block: Block, nest: Nest) -> bool:
    if block.is_scatter or block.is_ordered or block.exists is not TRUE or block.ragged:
        return False
    if any(access.buffer.updated is not None for access in block.accesses):
        return False
    if not nest.times or block.over != {time := nest.times[-1]}:
        return True
    # A sum over time alone is added up in its result, which must be as good as an accumulator.
    facts = logic.facts(block.guard)
    has_one_term = index.proves_le(time, 0, facts) or index.proves_le(index.sub(time.size, 1), time, facts)
    is_short = not block.is_float_sum or time.size.interval[1] <= SUM_BLOCK or has_one_term
    return is_short and all(t.dtype is value.dtype for t, value in zip(block.targets, block.values, strict=True))


def _apart(nest: Nest) -> list[Nest]:
    """A fused reduction must not take the halo's terms, so it gets a nest of its own, and reads what was stored."""
    own = [block for block in nest.blocks if block.reducer or block.guard is not TRUE]
    plain = tuple(block for block in nest.blocks if block not in own)
    if not own or len(nest.blocks) == 1:
        return [nest]
    stored = {v: t(*b.indices) for b in plain for t, v in zip(b.targets, b.values, strict=True) if v.reads}

    def reading_stored(block: Block) -> Block:
        done: dict[Expr, Expr] = dict(stored.items())
        for node in postorder(block.values, lambda node: node.reads and node not in stored):
            done[node] = with_operands(node, tuple(done.get(a, a) for a in node.operands))
        return replace(block, values=tuple(done.get(value, value) for value in block.values))

    parts = [plain] * bool(plain) + [(reading_stored(block),) for block in own]
    return [replace(nest, blocks=blocks) for blocks in parts]
