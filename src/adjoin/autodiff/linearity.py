"""Whether the user's gradient rules are linear in their heads. Only then is forward mode their transpose."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterable, Mapping, Sequence

from adjoin.errors import GradientError
from adjoin.ir import graph
from adjoin.ir.expr import Const, Expr, Load, Op, Source, postorder
from adjoin.ir.graph import GradientRule, Input, Stage, Tensor


class _Terms(enum.Flag):
    """What a value is a sum of. With no terms it is zero, which is linear too."""

    ZERO = 0
    FIXED = 1  # does not depend on the heads
    LINEAR = 2
    OTHER = FIXED | LINEAR


def check(rule: GradientRule, heads: Sequence[Tensor], adjoints: Sequence[Tensor]) -> None:
    """Refuse a rule unless the `adjoints` that it gave are plainly linear in `heads`."""
    terms: dict[Source, _Terms] = dict.fromkeys(heads, _Terms.LINEAR)
    for part in graph.parts(adjoints):
        # A cycle starts from zero, and gains terms until it has them all.
        while any([_gains_terms(stage, terms) for stage in part]) and len(part) > 1:
            pass
    if any(_Terms.FIXED in terms[adjoint] for adjoint in adjoints):
        raise GradientError(
            f"the gradient rule of {rule.name!r} ({rule.outputs[0].stage.origin}) is not linear in its head, or stops "
            "the head's gradient, so it gives no forward-mode derivative, which jvp, jacfwd and hessian need. "
            "Give custom_gradient a tangent=, or use reverse mode, as in jacrev(jacrev(f))."
        )


def _gains_terms(stage: Stage, terms: dict[Source, _Terms]) -> bool:
    before = [terms.get(tensor) for tensor in stage.outputs]
    if isinstance(stage, Input):
        is_zero = stage.value is not None and not stage.value.any()
        found = [_Terms.ZERO if is_zero else before[0] or _Terms.FIXED]
    else:
        found = [_Terms.ZERO] * len(stage.outputs)
        for update in stage.updates:
            of: dict[Expr, _Terms] = {}
            for node in postorder(update.exprs):
                of[node] = _of_node(node, of, terms)
            choices = [of[root] for root in (*update.indices, update.guard)]
            found = [old | _chosen(of[value], choices) for old, value in zip(found, update.values, strict=True)]
    if stage.reducer and stage.reducer.kind != "sum":
        found = [_function_of(found)] * len(found)
    elif (stage.rule and not stage.rule.deps) or not all(dtype.is_float for dtype in stage.dtypes):
        # The transpose is taken as a gradient, so it would be lost at a stop_gradient.
        found = [own and _function_of([own]) for own in found]
    terms.update(zip(stage.outputs, found, strict=True))
    return found != before


def _of_node(node: Expr, of: Mapping[Expr, _Terms], terms: Mapping[Source, _Terms]) -> _Terms:
    parts = [of[operand] for operand in node.operands]
    match node:
        case Const(0):
            return _Terms.ZERO
        case Load():
            return _chosen(terms.get(node.source, _Terms.ZERO), parts)
        case Op("add" | "sub" | "neg" | "cast") if node.dtype.is_float:
            return functools.reduce(operator.or_, parts)
        case Op("select"):
            return _chosen(parts[1] | parts[2], parts[:1])
        case Op("mul" | "adjoint_mul" | "tangent_mul"):
            a, b = parts if _Terms.LINEAR in parts[0] else parts[::-1]
            return _chosen(a, [b]) if a and b else _Terms.ZERO
        case Op("div" | "adjoint_div"):
            return _chosen(parts[0], parts[1:])
    return _function_of(parts)


def _chosen(value: _Terms, choices: Iterable[_Terms]) -> _Terms:
    """A value that is picked or scaled by `choices`."""
    return value if _function_of(choices) is _Terms.FIXED else _Terms.OTHER


def _function_of(parts: Iterable[_Terms]) -> _Terms:
    return _Terms.OTHER if any(_Terms.LINEAR in part for part in parts) else _Terms.FIXED
