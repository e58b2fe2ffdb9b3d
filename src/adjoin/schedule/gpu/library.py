"""Contractions whose operands are plain batches of matrices, as cuBLAS takes them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from adjoin.ir import estimate, graph, index
from adjoin.ir.expr import TRUE, Expr, Load, Op, Var
from adjoin.ir.rewrite import substitute
from adjoin.loops.tree import Block, Buffer
from adjoin.schedule.nests.factors import is_plain
from adjoin.schedule.nests.nest import Contraction


class Call(Contraction):
    """A contraction for which `gemm` has an answer."""


@dataclass(frozen=True)
class Matrices:
    """Column-major, with the distances in elements."""

    buffer: Buffer
    offset: Expr
    leading: Expr
    batch_stride: Expr
    transposed: bool


@dataclass(frozen=True)
class Gemm:
    operands: tuple[Matrices, ...]  # a, b and c
    sizes: tuple[Expr, ...]  # m, n, k and the batch


def gemm(block: Block, axes: Sequence[Var]) -> Gemm | None:
    """The call that does the block's work, if there is one."""
    c = block.targets[0](*block.indices)
    reads = [read for read in map(_unwidened, block.factors) if isinstance(read, Load) and is_plain(read)]
    if len(reads) != 2 or block.guard is not TRUE or not is_plain(c):
        return None
    if reads[0].dtype is not reads[1].dtype or c.dtype not in (reads[0].dtype, block.values[0].dtype):
        return None
    for a, b in itertools.permutations(reads):
        # Each axis is in just two of the three, or in all.
        roles = [(a, c), (b, c), (a, b), (a, b, c)]
        groups = [[axis for axis in axes if {r for r in (a, b, c) if axis in r.free} == set(role)] for role in roles]
        groups = [_outermost_first(group, role[0]) for group, role in zip(groups, roles, strict=True)]
        m, n, k, batch = groups
        if sum(map(len, groups)) < len(axes) or not (m and n and k):
            return None
        left, right, result = _matrices(a, m, k, batch), _matrices(b, k, n, batch), _matrices(c, m, n, batch)
        if left and right and result and not result.transposed:
            return Gemm((left, right, result), tuple(index.mul(*graph.extents(group)) for group in groups))
    return None


def _unwidened(factor: Expr) -> Expr:
    is_widened = isinstance(factor, Op) and factor.name == "cast" and factor.operands[0].dtype.is_half
    return factor.operands[0] if is_widened and factor.dtype is factor.operands[0].dtype.arithmetic else factor


def _outermost_first(axes: Sequence[Var], read: Load) -> list[Var]:
    return sorted(axes, key=lambda axis: -estimate.size(index.stride(index.offset(read), axis) or index.ZERO))


def _step(read: Load, axes: Sequence[Var]) -> Expr | None:
    """The stride of these axes taken as one, if they follow one another evenly and upward."""
    step = index.stride(index.offset(read), axes[-1]) if axes else index.ZERO
    if step is None or any(var.extent is not None for var in step.free) or step.interval[0] < 0:
        return None
    rest = index.sub(index.offset(read), index.mul(step, index.flatten(axes, graph.extents(axes))))
    return step if rest.free.isdisjoint(axes) else None


def _matrices(read: Load, rows: Sequence[Var], columns: Sequence[Var], batch: Sequence[Var]) -> Matrices | None:
    assert isinstance(read.source, Buffer)
    offset = substitute(index.offset(read), dict.fromkeys([*rows, *columns, *batch], index.ZERO))
    between = _step(read, batch)
    for along, across, transposed in ((rows, columns, False), (columns, rows, True)):
        leading = _step(read, across)
        if between and leading and _step(read, along) is index.ONE and not offset.reads:
            is_apart = index.proves_le(index.mul(*graph.extents(along)), leading)
            return Matrices(read.source, offset, leading, between, transposed) if is_apart else None
    return None
