"""Rewrites a contraction of narrow numbers for a dot instruction, which takes two or four terms in each lane.

    nest i, j, k: 100                       nest i, j, k: 50
        c[i, j] += a[i, k] * b[k, j]    ->      c[i, j] += dot(pair(a[i, 2*k], a[i, 2*k + 1]), pair(b[2*k, j], …))

The words are factors like any others, so they are computed as they are packed. The last is filled up with zeros.
An integer factor whose values do not suit the instruction is shifted, and a later nest takes that out of the result.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

from adjoin.ir import build, contraction, estimate, graph, index, intervals, logic
from adjoin.ir.dtypes import BFLOAT16, BY_NAME, FLOAT32, INT32, DType
from adjoin.ir.expr import TRUE, Const, Expr, Op, Var
from adjoin.ir.rewrite import substitute
from adjoin.loops.tree import SUM_BLOCK, Block, Buffer, guarded
from adjoin.machine import Cpu, DotUnit
from adjoin.schedule.nests.factors import windowed
from adjoin.schedule.nests.nest import Nest, reading


@dataclass(frozen=True)
class Form:
    """A contraction, and the nests that its result needs besides."""

    nest: Nest
    before: Sequence[Nest] = ()
    after: Sequence[Nest] = ()


def in_words(nest: Nest, machine: Cpu, times: Container[Var]) -> Form:
    """For the first of the machine's units that suits it. If none does, it stays as it is."""
    [block] = nest.blocks
    # A correction is a sum of its own, which would not repay itself in a step.
    may_shift = not nest.times and block.guard is TRUE and block.exists is TRUE
    for unit in machine.dot_units:
        axis = _interleaved_axis(nest, unit.terms, times)
        for factors, shifts in _fits(block, unit) if axis else ():
            if axis and (may_shift or not any(shifts)):
                dots = _dots(nest, unit, axis, factors, shifts)
                return _corrected(dots, nest, factors, shifts) if any(shifts) else Form(dots)
    return Form(nest)


def _interleaved_axis(nest: Nest, count: int, times: Container[Var]) -> Var | None:
    """The axis that wastes least on padding. A window's taps come last, since their words would overlap."""
    [block] = nest.blocks
    if estimate.points(block.over) <= count:
        return None
    kept = [windowed(nest, factor)[1] for factor in block.factors]

    def rank(axis: Var) -> tuple[bool, float]:
        size = max(estimate.size(axis.size), 1)
        return any(axis not in axes for axes in kept), (size + -size % count) / size

    return min((a for a in reversed(nest.layout) if a in block.over and a not in times), key=rank, default=None)


def _fits(block: Block, unit: DotUnit) -> Iterator[tuple[Sequence[Expr], Sequence[int]]]:
    """The ways to give the factors to a unit, best first: their order, and the number that is added to each."""
    total, dtypes = block.values[0].dtype, [BY_NAME[name] for name in unit.operands]
    if total.is_float or dtypes[0].is_float:
        if total is FLOAT32 and dtypes[0] is BFLOAT16 and all(map(_is_bfloat16, block.factors)):
            yield block.factors, (0, 0)
        return
    own, (low, high) = block.factors[0].dtype, intervals.product(*(factor.interval for factor in block.factors))
    if own.bits < total.bits and not own.lowest <= low <= high <= own.highest:
        return  # each product wraps before it is added
    ways = []
    for factors in itertools.permutations(block.factors):
        shifts = [shift for pair in zip(factors, dtypes, strict=True) if (shift := _shift(*pair, total)) is not None]
        if len(shifts) == 2 and not all(shifts):
            a, b = (max(abs(end + shift) for end in f.interval) for f, shift in zip(factors, shifts, strict=True))
            # A wider total takes over after each block of terms, which must not have wrapped.
            if total.bits <= INT32.bits or a * b * unit.terms * SUM_BLOCK <= INT32.highest:
                summed = [var for f, shift in zip(factors, shifts[::-1], strict=True) if shift for var in f.free]
                ways.append((estimate.points(var for var in summed if var.extent), factors, shifts))
    yield from (way[1:] for way in sorted(ways, key=lambda way: way[0]))


def _shift(factor: Expr, dtype: DType, total: DType) -> int | None:
    """What brings every value of `factor` into `dtype`, as far as a sum that wraps in `total` can tell."""
    low, high = factor.interval
    if total.bits <= dtype.bits or dtype.lowest <= low <= high <= dtype.highest:
        return 0
    return int(dtype.lowest - low) if high - low <= dtype.highest - dtype.lowest else None


def _is_bfloat16(factor: Expr) -> bool:
    """Whether it only chooses among widened bfloat16 values and zeros."""
    match factor:
        case Op("cast", (narrow,)):
            return narrow.dtype is BFLOAT16
        case Op("select", (_, Const(0), other) | (_, other, Const(0))):
            return _is_bfloat16(other)
    return False


def _dots(nest: Nest, unit: DotUnit, axis: Var, factors: Sequence[Expr], shifts: Sequence[int]) -> Nest:
    [block] = nest.blocks
    total, words = block.values[0].dtype, Var(axis.name, index.ceildiv(axis.size, unit.terms))
    kept = [] if words.size is index.ONE else [words]
    positions = [index.add(index.mul(words, unit.terms) if kept else 0, at) for at in range(unit.terms)]
    dtype = total if total.is_float else INT32

    def word(factor: Expr, shift: int) -> Expr:
        value = build.cast(factor, dtype)
        value = build.op("add", value, build.const(shift, dtype)) if shift else value
        values = guarded(substitute(value, {axis: at}) for at in positions)
        exist = (index.lt(at, axis.size) for at in positions)
        terms = map(logic.select, exist, values, itertools.repeat(build.const(0, dtype)))
        return build.op("quad" if unit.terms == 4 else "pair", *terms)

    term = build.cast(build.op(contraction.DOT + unit.name, *map(word, factors, shifts)), total)
    axes = tuple(new for old in nest.axes for new in (kept if old is axis else [old]))
    return replace(nest, axes=axes, blocks=(replace(block, values=(term,), over=(block.over - {axis}).union(kept)),))


def _corrected(dots: Nest, nest: Nest, factors: Sequence[Expr], shifts: Sequence[int]) -> Form:
    """sum(a * b) = sum((a + shift) * b) - shift * sum(b)"""
    [block], [target] = nest.blocks, nest.blocks[0].targets
    total, shift, other = block.values[0].dtype, sum(shifts), factors[1 if shifts[0] else 0]
    axes = reading(target(*block.indices), tuple(axis for axis in nest.axes if axis not in block.over)).layout
    own = tuple(axis for axis in axes if axis in other.free)
    shifted = Buffer(f"{target.name}.shifted", graph.extents(axes), total)
    sums = Buffer(f"{target.name}.correction", graph.extents(own), total)
    summing = Block((sums,), own, (build.cast(other, total),), reducer=block.reducer, over=block.over)
    value = build.op("sub", shifted(*axes), build.op("mul", sums(*own), build.const(shift, total)))
    result = Block((target,), block.indices, (build.cast(value, target.dtype),), stages=block.stages[-1:])
    return Form(
        replace(dots, blocks=(replace(dots.blocks[0], targets=(shifted,), indices=axes),)),
        [Nest(tuple(a for a in nest.axes if a in own or a in block.over), (summing,))],
        [Nest(axes, (result,))],
    )


def is_word(factor: Expr) -> bool:
    return isinstance(factor, Op) and factor.name in ("pair", "quad")
