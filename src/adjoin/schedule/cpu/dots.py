"""Rewrites a contraction of narrow numbers for a dot instruction, which takes two or four terms in each lane.

    nest i, j, k: 100                       nest i, j, k: 50
        c[i, j] += a[i, k] * b[k, j]    ->      c[i, j] += dot(pair(a[i, 2*k], a[i, 2*k + 1]), pair(b[2*k, j], …))

The words are factors like any others, so they are computed as they are packed. The last is filled up with zeros.
An integer factor whose values do not suit the instruction is shifted, and a later nest takes that out of the result.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from adjoin.ir import build, contraction, estimate, graph, index, intervals, logic
from adjoin.ir.dtypes import BFLOAT16, BY_NAME, FLOAT32, INT32, DType
from adjoin.ir.expr import TRUE, Const, Expr, Load, Op, Source, Var
from adjoin.ir.intervals import Interval
from adjoin.ir.rewrite import substitute
from adjoin.ir.walks import walk
from adjoin.loops import words
from adjoin.loops.tree import SUM_BLOCK, Block, Buffer, guarded
from adjoin.machine import Cpu, DotUnit
from adjoin.schedule.nests.factors import windowed
from adjoin.schedule.nests.layout import arrange, unpack_into
from adjoin.schedule.nests.nest import Nest, reading


class Shift(NamedTuple):
    """What was added to one factor; and the other factor, as it was, with the axes of its terms."""

    by: int
    other: Expr
    terms: tuple[Var, ...]


class Form(NamedTuple):
    nest: Nest
    shift: Shift | None = None


def in_words(nest: Nest, machine: Cpu, times: Container[Var], stored: Mapping[Source, Expr]) -> Form:
    """For the first of the machine's units that suits it. If none does, it stays as it is."""
    [block] = nest.blocks
    # A correction is a sum of its own, which would not repay itself in a step.
    may_shift = not nest.times and block.guard is TRUE and block.exists is TRUE
    for unit in machine.dot_units:
        for factors, shifts in _fits(block, unit, stored):
            if (may_shift or not any(shifts)) and (axis := _interleaved_axis(nest, unit.terms, times)):
                terms = tuple(term for term in nest.axes if term in block.over)
                shift = Shift(sum(shifts), factors[1 if shifts[0] else 0], terms) if any(shifts) else None
                return Form(_dots(nest, unit, axis, factors, shifts), shift)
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


def _sources(factor: Expr, stored: Mapping[Source, Expr]) -> list[Expr]:
    """The values among which it only chooses, as a padded image does among its elements and zero."""

    def choices(node: Expr) -> Sequence[Expr]:
        if isinstance(node, Load):
            return [stored[node.source]] if node.source in stored else []
        return node.operands[1:] if isinstance(node, Op) and node.name == "select" else []

    return [node for node in walk([factor], choices) if not choices(node)]


def stored_values(nests: Sequence[Nest]) -> dict[Source, Expr]:
    """The formula of each buffer that one block fills, outside any scan."""
    writes = [(block, at, nest) for nest in nests for block in nest.blocks for at in range(len(block.targets))]
    counts = Counter(block.targets[at] for block, at, _ in writes)
    plain = ((block.targets[at], block.values[at]) for block, at, nest in writes if not (block.reducer or nest.times))
    return {target: value for target, value in plain if counts[target] == 1}


def _fits(block: Block, unit: DotUnit, stored: Mapping[Source, Expr]) -> list[tuple[Sequence[Expr], Sequence[int]]]:
    """The ways to give the factors to a unit, best first: their order, and the number that is added to each."""
    total, dtypes = block.values[0].dtype, [BY_NAME[name] for name in unit.operands]
    if total.is_float or dtypes[0].is_float:
        fits = total is FLOAT32 and dtypes[0] is BFLOAT16 and all(_is_bfloat16(f, stored) for f in block.factors)
        return [(block.factors, (0, 0))] if fits else []
    ranges = {factor: _range(factor, stored) for factor in block.factors}
    own, (low, high) = block.factors[0].dtype, intervals.product(*(ranges[factor] for factor in block.factors))
    if own.bits < total.bits and not own.lowest <= low <= high <= own.highest:
        return []  # each product wraps before it is added
    ways = []
    for factors in itertools.permutations(block.factors):
        found = (_shift(ranges[factor], dtype, total) for factor, dtype in zip(factors, dtypes, strict=True))
        shifts = [shift for shift in found if shift is not None]
        if len(shifts) == 2 and not all(shifts):
            a, b = (max(abs(end + shift) for end in ranges[f]) for f, shift in zip(factors, shifts, strict=True))
            # A wider total takes over after each block of words, which must not have wrapped.
            if total.bits <= INT32.bits or a * b * unit.terms * SUM_BLOCK <= INT32.highest:
                summed = [var for f, shift in zip(factors, shifts[::-1], strict=True) if shift for var in f.free]
                ways.append((estimate.points(var for var in summed if var.extent), factors, shifts))
    return [way[1:] for way in sorted(ways, key=lambda way: way[0])]


def _is_bfloat16(factor: Expr, stored: Mapping[Source, Expr]) -> bool:
    numbers = [value for value in _sources(factor, stored) if not (isinstance(value, Const) and value.value == 0)]
    return all(isinstance(v, Op) and v.name == "cast" and v.operands[0].dtype is BFLOAT16 for v in numbers)


def _range(factor: Expr, stored: Mapping[Source, Expr]) -> Interval:
    ends = [end for value in _sources(factor, stored) for end in value.interval]
    return min(ends), max(ends)


def _shift(values: Interval, dtype: DType, total: DType) -> int | None:
    """What brings them into `dtype`, as far as a sum that wraps in `total` can tell: 0, or a flip of the sign bit."""
    if total.bits <= dtype.bits:
        return 0
    flip = int(dtype.lowest or 1 << (dtype.bits - 1))
    return next((by for by in (0, flip) if dtype.lowest <= values[0] + by and values[1] + by <= dtype.highest), None)


def _dots(nest: Nest, unit: DotUnit, axis: Var, factors: Sequence[Expr], shifts: Sequence[int]) -> Nest:
    [block] = nest.blocks
    total, new = block.values[0].dtype, Var(axis.name, index.ceildiv(axis.size, unit.terms))
    kept = [] if new.size is index.ONE else [new]
    positions = [index.add(index.mul(new, unit.terms) if kept else 0, at) for at in range(unit.terms)]
    dtype = total if total.is_float else INT32

    def word(factor: Expr, shift: int) -> Expr:
        values = guarded(substitute(build.cast(factor, dtype), {axis: at}) for at in positions)
        exist = (index.lt(at, axis.size) for at in positions)
        terms = map(logic.select, exist, values, itertools.repeat(build.const(0, dtype)))
        whole = build.op(words.NAMES[unit.terms], *terms)
        signs = sum(abs(shift) << at for at in range(0, dtype.bits, dtype.bits // unit.terms))
        return build.op("bitxor", whole, build.const(signs, dtype)) if shift else whole

    term = build.cast(build.op(contraction.DOT + unit.name, *map(word, factors, shifts)), total)
    axes = tuple(var for old in nest.axes for var in (kept if old is axis else [old]))
    return replace(nest, axes=axes, blocks=(replace(block, values=(term,), over=(block.over - {axis}).union(kept)),))


def corrected(form: Form, column: Var) -> tuple[list[Nest], Nest, list[Nest]]:
    """The nests before it, the contraction, and those after: sum(a * b) = sum((a + shift) * b) - shift * sum(b)."""
    if form.shift is None:
        return [], form.nest, []
    [block], [target], (by, other, terms) = form.nest.blocks, form.nest.blocks[0].targets, form.shift
    total, axes = block.values[0].dtype, tuple(axis for axis in form.nest.axes if axis not in block.over)
    # The correction also moves the columns to their places.
    axes = arrange(reading(target(*block.indices), axes).layout, [column])
    own = tuple(axis for axis in axes if axis in other.free)
    shifted = Buffer(f"{target.name}.shifted", graph.extents(axes), total)
    sums = Buffer(f"{target.name}.correction", graph.extents(own), total)
    summing = Block((sums,), own, (build.cast(other, total),), reducer=block.reducer, over=frozenset(terms))
    value = build.op("sub", shifted(*axes), build.op("mul", sums(*own), build.const(by, total)))
    nest = replace(form.nest, blocks=(replace(block, targets=(shifted,), indices=axes),))
    return [Nest((*own, *terms), (summing,))], nest, [unpack_into(target(*block.indices), value, axes)]
