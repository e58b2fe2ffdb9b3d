"""Copies a derivative's graph for every unit vector, without summing over the zeros of those.

d_x[r, j] = sum(unit[r, k] * s[k] * w[k, j], over k)      ->      d_x[r, j] = unit[r, r] * s[r] * w[r, j]
"""

from __future__ import annotations

from dataclasses import replace

from adjoin.autodiff.pullback import or_zero
from adjoin.ir import build, graph, index, logic, transform
from adjoin.ir.expr import TRUE, Const, Expr, Load, Op, Source, Var, postorder
from adjoin.ir.graph import Compute, Stage, Tensor
from adjoin.ir.rewrite import substitute, substitute_all
from adjoin.transforms.gradient import identity

# Indices that are all 0 wherever a value is not. None is for a value that is zero everywhere.
Gaps = tuple[Expr, ...] | None


class Basis(transform.Substitution):
    """The copies have the axes of `one` in front, and hold what each unit vector gives in its place."""

    def __init__(self, one: Tensor) -> None:
        units, rank = identity(one), len(one.shape)
        super().__init__({one: units}, one.shape)
        axes = graph.axes_for(units.shape)
        self._gaps: dict[Source, tuple[tuple[Var, ...], Gaps]] = {
            units: (axes, tuple(map(index.sub, axes[:rank], axes[rank:])))
        }

    def _copy(self, stage: Stage) -> Stage:
        made = super()._copy(stage)
        if not isinstance(made, Compute) or len(made.values) > 1 or (made.reducer and made.reducer.kind != "sum"):
            return made
        gaps = self._gaps_of(made.values[0]) or ()
        for axis in made.reduce_axes:
            if gap := next((gap for gap in gaps if index.stride(gap, axis) in (index.ONE, index.of(-1))), None):
                only = index.sub(axis, index.mul(gap, index.stride(gap, axis) or 0))
                made, gaps = _at_one_term(made, axis, only), substitute_all(gaps, {axis: only})
        kept = tuple(gap for gap in gaps if gap.free.isdisjoint(made.reduce_axes))
        self._gaps[made.outputs[0]] = made.axes, kept
        self.copies[stage.outputs[0]] = made.outputs[0]
        return made

    def _gaps_of(self, value: Expr) -> Gaps:
        found: dict[Expr, Gaps] = {}
        for node in postorder([value], lambda node: node.dtype.is_float):
            match node:
                case Const(0):
                    found[node] = None
                case Load(source, at) if source in self._gaps:
                    axes, gaps = self._gaps[source]
                    moved = substitute_all(gaps or (), dict(zip(axes, at, strict=True)))
                    found[node] = tuple(gap for gap in moved if not gap.reads)
                case Op("neg" | "cast" | "div" | "adjoint_div", (first, *_)):
                    found[node] = found.get(first, ())
                case Op("mul" | "adjoint_mul" | "tangent_mul", (a, b)):
                    found[node] = (found[a] or ()) + (found[b] or ())
                case Op("add" | "sub" | "select", (*_, a, b)):
                    found[node] = _shared(found[a], found[b])
                case _:
                    found[node] = ()
        return found.get(value, ())


def _shared(a: Gaps, b: Gaps) -> Gaps:
    return b if a is None else a if b is None else tuple(gap for gap in a if gap in b)


def _at_one_term(stage: Compute, axis: Var, position: Expr) -> Compute:
    """The sum with just its term at `position` of one axis."""
    value, guard = (substitute(root, {axis: position}) for root in (stage.values[0], stage.guard))
    guard = logic.both(logic.within(position, axis.size), guard)
    if others := tuple(other for other in stage.reduce_axes if other is not axis):
        return replace(stage, reduce_axes=others, values=(value,), guard=guard)
    value = build.cast(or_zero(guard, value), stage.dtypes[0])
    return replace(stage, reduce_axes=(), reducer=None, values=(value,), guard=TRUE)
