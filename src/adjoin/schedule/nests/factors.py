"""What every target asks about the two factors of a contraction."""

from __future__ import annotations

import itertools
from dataclasses import replace

from adjoin.ir import build, contraction, estimate, index, logic
from adjoin.ir.expr import TRUE, Expr, Load, Var, loads
from adjoin.ir.rewrite import substitute
from adjoin.loops.tree import gates, guarded
from adjoin.schedule.nests.nest import Nest
from adjoin.tuning import TUNING


def unguarded(nest: Nest) -> Nest | None:
    """The contraction with no guard on its terms, if zeros in both factors can stand for that guard."""
    block = nest.blocks[0]
    if not block.factors or estimate.points(block.over) < TUNING.fewest_terms:
        return None
    conditions = logic.conjuncts(block.guard)
    on_terms = logic.both(*(part for part in conditions if not block.over.isdisjoint(part.free)))
    if not set(block.ragged).isdisjoint(gates(on_terms)):
        return None  # its loop will end early
    if any(axis in on_terms.free and axis not in factor.free for axis in nest.axes for factor in block.factors):
        return None
    zeroed = (logic.select(on_terms, factor, build.const(0, factor.dtype)) for factor in block.factors)
    value = contraction.with_factors(block.values[0], *zeroed)
    on_results = logic.both(*(part for part in conditions if block.over.isdisjoint(part.free)))
    plain = replace(block, values=(value,), guard=on_results)
    return replace(nest, blocks=(plain,)) if plain.factors else None


def own_axes(nest: Nest, factor: Expr, other: Expr) -> list[Var]:
    """The axes of the result that `factor` has and `other` lacks: its rows, or its columns."""
    return [a for a in nest.layout if a in factor.free and a not in other.free and a not in nest.blocks[0].over]


def is_plain(factor: Expr) -> bool:
    """Whether it is an element in memory whose address steps evenly."""
    return (
        isinstance(factor, Load)
        and factor.guard is TRUE
        and all(index.stride(i, axis) is not None for i in factor.indices for axis in i.free if axis.extent)
    )


def step(read: Load, axis: Var) -> int | None:
    stride = index.stride(index.offset(read), axis)
    return None if stride is None else index.static(stride)


def windowed(nest: Nest, factor: Expr) -> tuple[Expr, dict[Var, Expr]]:
    """The factor with one new axis for each window, such as `2 * i + k`, and the value of each of its axes."""
    axes: dict[Var, Expr] = {axis: axis for axis in nest.axes if axis in factor.free}
    for position in [position for read in loads([factor]) for position in read.indices]:
        for fine, coarse in itertools.permutations([axis for axis in nest.axes if axis in position.free], 2):
            steps = [index.static(index.stride(position, axis) or position) for axis in (fine, coarse)]
            if not factor.free >= {fine, coarse} or steps[0] not in (1, -1) or not steps[1]:
                continue
            ratio = steps[0] * steps[1]
            reach = index.mul(abs(ratio), index.sub(coarse.size, 1))
            shift = index.add(index.mul(ratio, coarse), reach if ratio < 0 else 0)
            window = Var(fine.name, index.maximum(index.add(fine.size, reach), 0))
            merged = substitute(factor, {fine: index.sub(window, shift)})
            if coarse not in merged.free and estimate.size(window.size) < estimate.points([fine, coarse]):
                factor = guarded([merged])[0]
                axes = {a: value for a, value in axes.items() if a not in (fine, coarse)} | {
                    window: index.add(fine, shift)
                }
    return factor, axes
