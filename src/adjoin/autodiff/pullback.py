"""Carries adjoints from the roots of one expression back to its reads."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

from adjoin.autodiff.rules import PARTIALS
from adjoin.ir import build, logic
from adjoin.ir.expr import FALSE, Expr, Load, Op, Source, postorder
from adjoin.language import scalar


@dataclass(frozen=True)
class Adjoint:
    """`value` where `guard` holds, and zero elsewhere. Only there may `value` be evaluated."""

    guard: Expr
    value: Expr


def pull_back(
    seeds: Iterable[tuple[Expr, Adjoint]], active: Container[Source], stored: Mapping[Expr, Expr]
) -> dict[Load, Adjoint]:
    """The adjoint of each read of an `active` tensor. `stored` gives a read for each value that a stage keeps."""
    incoming: dict[Expr, list[Adjoint]] = {}
    for root, adjoint in seeds:
        incoming.setdefault(root, []).append(adjoint)
    order = postorder(list(incoming), lambda node: node.reads and node.dtype.is_float)
    varying: set[Expr] = set()
    for node in order:
        if node.source in active if isinstance(node, Load) else not varying.isdisjoint(node.operands):
            varying.add(node)

    found = {}
    for node in reversed(order):
        if node in varying and node in incoming:
            adjoint = _total(incoming[node])
            if isinstance(node, Load):
                found[node] = adjoint
                continue
            assert isinstance(node, Op)
            for operand, part in _contributions(node, adjoint, varying, stored.get(node, node)):
                if part.guard is not FALSE:
                    incoming.setdefault(operand, []).append(part)
    return dict(reversed(found.items()))


def _contributions(node: Op, adjoint: Adjoint, varying: set[Expr], result: Expr) -> Iterator[tuple[Expr, Adjoint]]:
    if node.name in ("select", "cast"):
        for operand, condition in zip(node.operands, logic.operand_conditions(node), strict=True):
            if operand in varying:
                value = build.cast(adjoint.value, operand.dtype.arithmetic)
                yield operand, Adjoint(logic.both(adjoint.guard, condition), value)
        return
    arguments = [scalar.Expr(a) for a in (adjoint.value, result, *node.operands)]
    for operand, partial in zip(node.operands, PARTIALS[node.name], strict=False):
        if operand in varying:
            yield operand, Adjoint(adjoint.guard, partial(*arguments).node)


def _total(parts: list[Adjoint]) -> Adjoint:
    if len(parts) == 1:
        return parts[0]
    by_guard: dict[Expr, list[Expr]] = {}
    for part in parts:
        by_guard.setdefault(part.guard, []).append(part.value)
    chains = [logic.conjuncts(guard) for guard in by_guard]
    common = len(logic.common_prefix(chains))
    pieces = [
        (logic.both(*chain[common:]), add_all(values)) for chain, values in zip(chains, by_guard.values(), strict=True)
    ]
    if len(pieces) == 2 and pieces[0][0] is logic.negate(pieces[1][0]):
        value = logic.select(*pieces[0], pieces[1][1])
    else:
        value = add_all([or_zero(*piece) for piece in pieces])
    return Adjoint(logic.either(*by_guard), value)


def or_zero(condition: Expr, value: Expr) -> Expr:
    return logic.select(condition, value, build.const(0, value.dtype))


def add_all(values: Iterable[Expr]) -> Expr:
    return functools.reduce(functools.partial(build.op, "add"), values)
