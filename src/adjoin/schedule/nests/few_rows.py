"""A product of a few rows with a large matrix is bound by memory. It reads the matrix once, in order and where it lies.

Register tiles would read short pieces of many rows of the matrix, or else pack it.
"""

from __future__ import annotations

from dataclasses import dataclass

from adjoin.ir import estimate
from adjoin.ir.expr import Load, Var
from adjoin.ir.memo import remembered
from adjoin.machine import Cpu, Machine
from adjoin.schedule.nests.nest import Compound, Contraction, Nest
from adjoin.tuning import TUNING


@dataclass(frozen=True)
class FewRows:
    read: Load  # of the matrix
    terms: frozenset[Var]
    rows: tuple[Var, ...]  # the axes that the matrix lacks
    axes: tuple[Var, ...]  # those that it has, in the order in which it lies

    @property
    def along(self) -> Var:
        return self.axes[-1]

    @property
    def across(self) -> Var:
        return self.axes[-2]

    @property
    def is_dot(self) -> bool:
        """Whether the matrix is contiguous along the sum."""
        return self.along in self.terms


@remembered
def few_rows(nest: Nest, machine: Machine) -> FewRows | None:
    [block, *others] = nest.blocks
    if others or nest.times or isinstance(nest, Contraction | Compound) or not isinstance(machine, Cpu):
        return None
    if not block.is_float_sum or not block.factors or block.guard.free or block.guard.reads:
        return None
    *small, matrix = sorted(nest.accesses, key=nest.bytes_touched)
    size, moves = nest.bytes_touched(matrix), nest.strides[matrix]
    rows = tuple(axis for axis in nest.layout if axis not in moves)
    axes = tuple(sorted(moves, key=lambda axis: -abs(moves[axis] or 0)))
    is_large = max(machine.l2_bytes, TUNING.least_spared * sum(map(nest.bytes_touched, small))) < size
    is_matrix = block.over < moves.keys() and None not in moves.values() and size <= estimate.bytes_of(matrix.buffer)
    has_long_rows = bool(axes) and moves[axes[-1]] == 1 and estimate.points(axes[-1:]) >= TUNING.least_span
    is_few = estimate.points(rows) <= TUNING.few_rows
    # A result that lies across the matrix's rows would be stored lane by lane.
    has_long_rows = has_long_rows and nest.strides[nest.accesses[0]].get(axes[-1], 1) == 1
    if is_large and is_matrix and is_few and has_long_rows and not matrix.is_write:
        return FewRows(matrix.buffer(*matrix.indices), block.over, rows, axes)
    return None
