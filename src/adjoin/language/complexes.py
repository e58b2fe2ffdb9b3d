"""Complex numbers, as pairs of real ones. The graph never holds one, so gradients, scans and plans need nothing new."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from adjoin.errors import DTypeError
from adjoin.language.scalar import Expr, apply


class Pair(NamedTuple):
    """One complex element. A real operand has None for `imag`, which saves work and keeps 0 * inf out."""

    real: Expr
    imag: Expr | None = None


def _imag(z: Pair) -> Any:
    return 0 if z.imag is None else z.imag


def _add(a: Pair, b: Pair) -> Pair:
    return Pair(a.real + b.real, b.imag if a.imag is None else a.imag if b.imag is None else a.imag + b.imag)


def _negative(z: Pair) -> Pair:
    return Pair(-z.real, None if z.imag is None else -z.imag)


def _multiply(a: Pair, b: Pair) -> Pair:
    if a.imag is None or b.imag is None:
        scale, z = (a.real, b) if a.imag is None else (b.real, a)
        return Pair(scale * z.real, None if z.imag is None else scale * z.imag)
    return Pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _equal(a: Pair, b: Pair) -> Pair:
    return Pair((a.real == b.real) & (_imag(a) == _imag(b)))


def _select(test: Pair, a: Pair, b: Pair) -> Pair:
    holds = test.real if test.imag is None else (test.real != 0) | (test.imag != 0)
    return Pair(apply("select", holds, a.real, b.real), apply("select", holds, _imag(a), _imag(b)))


# By the names of `scalar.apply`. A result with no `imag` is real.
FORMULAS: dict[str, Callable[..., Pair]] = {
    "add": _add,
    "sub": lambda a, b: _add(a, _negative(b)),
    "neg": _negative,
    "mul": _multiply,
    "eq": _equal,
    "ne": lambda a, b: Pair(~_equal(a, b).real),
    "select": _select,
}


def formula(name: str) -> Callable[..., Pair]:
    if name not in FORMULAS:
        raise DTypeError(f"{name!r} is not defined on complex numbers. Use .real, .imag or abs first.")
    return FORMULAS[name]
