"""Chooses the axis of a nest that runs in a vector's lanes, and how many lanes there are.

Each axis is priced in instructions for each point. The contiguous one usually wins, unless its rows are short.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from adjoin.ir import estimate, operations
from adjoin.ir.expr import Expr, Load, Op, Var
from adjoin.ir.memo import remembered
from adjoin.loops import shuffles
from adjoin.loops.shuffles import LONGEST_SHUFFLED_STRIDE
from adjoin.machine import Machine
from adjoin.schedule.nests.few_rows import few_rows
from adjoin.schedule.nests.nest import Compound, Nest, TiledContraction
from adjoin.tuning import TUNING


@dataclass(frozen=True)
class Vector:
    axis: Var
    lanes: int
    native: int  # the lanes of one register
    along: Var | None = None  # the axis along which a read that strides across the lanes is contiguous


def cycles(nest: Nest, machine: Machine) -> float:
    """An estimate for the whole nest, at two instructions a cycle."""
    return nest.points * min([nest.cost + 1, *_costs(nest, machine).values()]) / 2


@remembered
def _costs(nest: Nest, machine: Machine) -> dict[Var, float]:
    """The cost of each axis that may run in the lanes."""
    ordered = {*nest.times, *(axis for block in nest.blocks if block.is_ordered for axis in block.over)}
    axes = [axis for axis in reversed(nest.layout) if axis not in ordered and not _is_sparse(nest, axis)]
    axes = [few.along] if (few := few_rows(nest, machine)) else axes
    return {axis: _cost(nest, axis, native_lanes(nest, axis, machine)) for axis in axes}


def _is_sparse(nest: Nest, axis: Var) -> bool:
    """Whether it gathers, in runs whose length comes from data. Those are mostly too short to repay a vector."""
    bounded = {var for block in nest.blocks if block.over for one in block.ragged for var in one.free}
    terms = bounded.intersection(axis for block in nest.blocks for axis in block.over)
    return axis in bounded and any(moves.get(term, 0) is None for moves in nest.strides.values() for term in terms)


def native_lanes(nest: Nest, axis: Var, machine: Machine) -> int:
    """The lanes of one register. What all lanes share, such as the number of a row, stays a scalar."""
    dtypes = [node.dtype for node in nest.nodes if axis in node.free and node.dtype.is_float]
    dtypes += [access.buffer.dtype for access, moves in nest.strides.items() if access.is_write or axis in moves]
    return machine.lanes(max(2, *(dtype.bytes for dtype in dtypes)))


def choose_vector(nest: Nest, machine: Machine) -> Vector | None:
    """None for scalar code, and for a nest whose loops are made in another way."""
    if isinstance(nest, TiledContraction | Compound):
        return None
    costs = _costs(nest, machine)
    axis = min(costs, key=costs.__getitem__, default=None)
    if axis is None or costs[axis] > nest.cost + 1:
        return None
    native = native_lanes(nest, axis, machine)
    # Several registers side by side hide the latency of a long formula, and of an accumulator.
    is_even = all(strides.get(axis, 0) in (-1, 0, 1) for strides in nest.strides.values())
    is_long = not axis.size.free and axis.size.interval[0] >= 16 * native
    reduces = any(axis in block.over for block in nest.blocks)
    repays_code = not nest.times and nest.points >= 2 * machine.task_work
    waits = (reduces and nest.cost < TUNING.light_cost) or (repays_code and has_function(nest, axis))
    registers = max((4 if waits and is_long else 2) >> (nest.cost // TUNING.heavy_cost), 1) if is_even else 1
    if reduces and axis.size.interval[1] < 4 * native and not machine.has_cheap_masks:
        registers = 1  # a short row is too short to hide anything, and a wide accumulator takes longer to finish
    if any(access.is_write and moves.get(axis, 0) is None for access, moves in nest.strides.items()):
        # The next loads may have to wait until these addresses are known, so each wait should serve many lanes.
        registers = 4 if nest.cost < TUNING.heavy_cost // 4 else 1
    if along := _transposed_axis(nest, axis, side := min(native, TUNING.most_transposed)):
        return Vector(axis, side, side, along)
    return Vector(axis, min(native * registers, TUNING.most_lanes), native)


def has_function(nest: Nest, axis: Var) -> bool:
    """Whether one varies along `axis`. It is a polynomial, every step of which waits for the last."""
    return any(isinstance(n, Op) and n.name in operations.FUNCTIONS and axis in n.free for n in nest.nodes)


def _transposed_axis(nest: Nest, axis: Var, lanes: int) -> Var | None:
    """The body is repeated for each lane, so it must be a light one."""
    if nest.cost * lanes > TUNING.heavy_cost or any(block.reducer for block in nest.blocks):
        return None
    for access, strides in nest.strides.items():
        step = strides.get(axis, 0)
        if not access.is_write and step is not None and abs(step) > LONGEST_SHUFFLED_STRIDE:
            for other, stride in strides.items():
                is_long = 2 * estimate.size(other.size) >= lanes
                if stride == 1 and is_long and other not in nest.times and other not in access.guard.free:
                    return other
    return None


def read_cost(offset: Expr, stride: int | None, axis: Var, lanes: int) -> int:
    """Of one vector along `axis`, where `offset` has that stride."""
    if stride in (-1, 0, 1):
        return 1
    if stride is not None and 0 < stride <= LONGEST_SHUFFLED_STRIDE:
        return 2 * stride
    span = shuffles.span(offset, axis, lanes) if stride is None else None
    return 2 * (math.ceil(span / lanes) if span else lanes)


def _cost(nest: Nest, axis: Var, lanes: int) -> float:
    """Instructions for each point."""
    each = 0
    for node in nest.nodes:
        if axis in node.free and not isinstance(node, Load):
            divides = isinstance(node, Op) and node.name == "quotient" and node.operands[1].free
            each += lanes if divides else estimate.own_cost(node)
    along = _transposed_axis(nest, axis, side := min(lanes, TUNING.most_transposed))
    lanes = side if along else lanes
    interleaved = {(t, len(run)) for run in shuffles.interleaved(nest.blocks) for t in run[0].targets}
    # The accumulators of a long reduction lie along the lanes, however its result does.
    totals = {t for b in nest.blocks if estimate.points(b.over) > TUNING.short_reduction for t in b.targets}
    for access, strides in nest.strides.items():
        stride = strides.get(axis, 0)
        if access.is_write and access.buffer in totals and stride is not None and stride <= LONGEST_SHUFFLED_STRIDE:
            each += 1
        elif access.is_write:
            each += 1 if stride in (-1, 0, 1) else 2 if (access.buffer, stride) in interleaved else 3 * lanes
        elif along and stride and strides.get(along) == 1:
            each += lanes.bit_length()  # a load, and a shuffle in each round of the transpose
        else:
            each += read_cost(access.offset, stride, axis, lanes)
    across = sum(axis not in strides for a, strides in nest.strides.items() if a.is_write)
    extent = max(estimate.size(axis.size), 1)
    return (each * math.ceil(extent / lanes) + TUNING.cost_of_row + TUNING.cost_across_lanes * across) / extent
