"""Carries tangents from the reads of one expression up to its roots."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from adjoin.autodiff.pullback import add_all
from adjoin.autodiff.rules import PARTIALS
from adjoin.ir import build, logic
from adjoin.ir.expr import Const, Expr, Load, Op, Source
from adjoin.ir.walks import walk
from adjoin.language import scalar


def differentiable(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that the roots may have a derivative in, each after its operands."""

    def operands(node: Expr) -> Sequence[Expr]:
        if not isinstance(node, Op):
            return ()
        return node.operands if node.name in ("select", "cast") else node.operands[: len(PARTIALS[node.name])]

    return list(walk(roots, operands, lambda node: node.reads and node.dtype.is_float))


def push_forward(root: Expr, tangents: Mapping[Source, Source], stored: Expr | None = None) -> Expr | None:
    """The tangent of `root`, or None for zero. It keeps the selects, so it reads only where `root` does.

    `stored` is a read of the root's own value, if a stage keeps that.
    """
    found: dict[Expr, Expr] = {}
    for node in differentiable([root]):
        if isinstance(node, Load) and node.source in tangents:
            found[node] = Load(tangents[node.source], node.indices, node.guard)
        elif isinstance(node, Op) and (tangent := _of_operation(node, found, (node is root and stored) or node)):
            found[node] = tangent
    return found.get(root)


def _of_operation(node: Op, found: Mapping[Expr, Expr], result: Expr) -> Expr | None:
    if not any(operand in found for operand in node.operands):
        return None
    dtype = node.dtype.arithmetic
    if node.name == "cast":
        return build.cast(found[node.operands[0]], dtype)
    if node.name == "select":
        condition, *branches = node.operands
        return logic.select(condition, *(found.get(branch) or build.const(0, dtype) for branch in branches))
    arguments = [scalar.Expr(a) for a in (build.const(1, dtype), result, *node.operands)]
    pairs = zip(node.operands, PARTIALS[node.name], strict=False)
    terms = [scaled(found[operand], partial(*arguments).node) for operand, partial in pairs if operand in found]
    return add_all(terms) if terms else None


def scaled(tangent: Expr, slope: Expr) -> Expr:
    """The product, which is zero if either is. Reverse mode stops at a zero slope, so never sees what is behind it."""
    if isinstance(slope, Const) and slope.value == -1:
        return build.op("neg", tangent)
    if slope.interval[0] > 0 or slope.interval[1] < 0:
        return build.op("adjoint_mul", tangent, slope)
    return build.op("tangent_mul", tangent, slope)
