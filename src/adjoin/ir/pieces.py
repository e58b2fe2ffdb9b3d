"""Axes cut at the points where a condition on them changes, as it does in a concatenation."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from dataclasses import replace

from adjoin.ir import build, contraction, index, poly
from adjoin.ir.expr import TRUE, Expr, Load, Op, Var, postorder
from adjoin.ir.graph import Compute, Stage, Tensor
from adjoin.ir.rewrite import replace_loads, substitute, substitute_all

_MOST_PIECES = 8


def cuts(roots: Iterable[Expr], axis: Var, most: int = _MOST_PIECES) -> list[Expr]:
    """The start of each piece in order, and then the end of the axis. More than `most` count as one."""
    found = {index.ZERO: None, axis.size: None}
    for node in postorder(roots, lambda node: axis in node.free):
        if isinstance(node, Op) and node.name == "nonneg" and not node.reads:
            slope, rest = poly.split(poly.terms(node.operands[0]), axis)
            cut = index.sub(0, poly.node(rest)) if slope == poly.ONE else index.add(poly.node(rest), 1)
            if poly.constant(slope) in (1, -1) and all(var.extent is None for var in cut.free):
                found[cut] = None
    if len(found) <= most + 1:
        order = sorted(found, key=lambda cut: sum(index.proves_le(other, cut) for other in found))
        is_ordered = all(itertools.starmap(index.proves_le, itertools.pairwise(order)))
        if is_ordered and order[0] is index.ZERO and order[-1] is axis.size:
            return order
    return [index.ZERO, axis.size]


def split_sum(stage: Stage) -> Stage:
    """A sum of products over a concatenation, as the total of one sum for each piece. Any other stage is kept."""
    if not isinstance(stage, Compute) or not stage.reducer or stage.reducer.kind != "sum":
        return stage
    [value] = replace_loads(stage.values, _through_concatenation)
    if value is stage.values[0] or not contraction.factors(value, stage.reducer):
        return stage
    for axis in stage.reduce_axes:
        if len(ends := cuts([value], axis)) > 2:
            sums: list[Expr] = [_piece(stage, value, axis, *pair)(*stage.axes) for pair in itertools.pairwise(ends)]
            total = build.cast(functools.reduce(functools.partial(build.op, "add"), sums), stage.dtypes[0])
            return replace(stage, reducer=None, rule=None, reduce_axes=(), values=(total,), guard=TRUE)
    return stage


def _piece(stage: Compute, value: Expr, axis: Var, start: Expr, stop: Expr) -> Tensor:
    own = Var(axis.name, index.sub(stop, start))
    value, guard = substitute_all([value, stage.guard], {axis: index.add(own, start)})
    reduced = tuple(own if other is axis else other for other in stage.reduce_axes)
    return replace(stage, reduce_axes=reduced, values=(value,), guard=guard, dtypes=(value.dtype,)).outputs[0]


def _through_concatenation(read: Load) -> Expr | None:
    assert isinstance(read.source, Tensor)
    stage = read.source.stage
    if not isinstance(stage, Compute) or stage.reducer or stage.rule:
        return None
    match value := stage.values[read.source.position]:
        # Indices are checked against the concatenation's shape, so only those that cannot miss it may bypass it.
        case Op("select", (Op("nonneg"), _, _)) if all(map(index.proves_within, read.indices, stage.shape)):
            return substitute(value, dict(zip(stage.axes, read.indices, strict=True)))
    return None
