"""Complex numbers, as pairs of real tensors. The graph never holds one, so scans and plans need nothing new.

A formula's cases would give its gradient kinks that the function does not have. So a holomorphic function carries a
rule made from its derivative, which is written with these same functions, and so holds to any order.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoin.errors import DTypeError, TraceError
from adjoin.ir import build, dtypes, graph
from adjoin.ir import expr as ir
from adjoin.language import sizes, stages, tracing
from adjoin.language.complex_formulas import FORMULAS, Pair
from adjoin.language.methods import Array, namespace
from adjoin.language.operators import Operators, is_unrelated
from adjoin.language.scalar import Expr, axes_in, combine, common_dtype, scalar

Part = graph.Tensor | Expr
_MOST_MULTIPLIED = 100  # the highest power that is a product, as in NumPy


class Number(Array):
    """Stands for a Python complex number, as a weak `Expr` does for a float, and takes any precision."""

    __slots__ = ("imag", "real")
    shape = ()

    def __init__(self, real: Expr, imag: Expr) -> None:
        self.real, self.imag = real, imag

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return complex

    @property
    def dtype(self) -> dtypes.Name:  # type: ignore[override]
        return dtypes.name_of([self.real.element] * 2)

    @property
    def is_known(self) -> bool:
        return self.real.is_known and self.imag.is_known

    def _value(self) -> Any:
        return np.asarray(complex(self.real._value(), self.imag._value()), str(self.dtype))

    def conjugate(self) -> Number:
        return Number(self.real, -self.imag)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return (namespace().asarray(1.0, "float64") * self).astype(dtype)

    def _operate(self, name: str, *operands: Any) -> Any:
        return NotImplemented if is_unrelated(name, operands) else combine(self, name, operands)

    def __hash__(self) -> int:
        return hash(self.real)  # which is refused, since a dict would miss the key that equals its value

    def _as_scalar(self) -> Any:
        raise DTypeError(f"{self} is used where a real number is needed. Use its .real, .imag or abs.")

    def __repr__(self) -> str:
        return f"the complex number ({self.real}, {self.imag})"


@dataclass(frozen=True, eq=False)
class _Value(Operators):
    """A real or complex operand, so that the tables below can use Python's operators."""

    parts: Sequence[Part]

    def _operate(self, name: str, *operands: Any) -> _Value:
        return _call(name, *operands)

    @property
    def swapped(self) -> _Value:
        """Its mirror image in the line x = y, which turns a hyperbolic function into a circular one."""
        return _Value(self.parts[::-1])


def elementwise(name: str, operands: Sequence[Sequence[Part]]) -> Sequence[Part]:
    """The parts of an operation's result, from those of each operand. They are weak if all the operands are."""
    if name not in FORMULAS and name not in _COMPOSED:
        raise DTypeError(f"{name!r} is not defined on complex numbers. Use .real, .imag or abs first.")
    if any(isinstance(part, Expr) and axes_in(part.node) for parts in operands for part in parts):
        raise TraceError("an element in te.compute cannot be complex. Compute the real and imaginary parts apart.")
    return _call(name, *map(_Value, operands)).parts


def _call(name: str, *operands: Any) -> _Value:
    values = [a if isinstance(a, _Value) else _Value([scalar(a)]) for a in operands]
    if name in _COMPOSED:
        return _COMPOSED[name](*values)
    if name == "pow" and (power := _simple_power(*values)) is not None:
        return power
    flat = [part for value in values for part in value.parts]
    shape = sizes.broadcast([part for part in flat if isinstance(part, graph.Tensor)])
    axes = graph.axes_for(shape)
    items = [a if isinstance(a, Expr) else Expr(a(*sizes.broadcast_indices(a.shape, axes, shape))) for a in flat]
    # All meet in one float dtype first, so that both parts have it. A condition is not a number.
    first = len(values[0].parts) if name == "select" else 0
    dtype, is_weak = common_dtype([*items[first:], scalar(0.0)])
    is_weak = is_weak and tracing.current().is_jitted and all(isinstance(part, Expr) for part in flat)
    items[first:] = [item.astype(dtypes.FLOAT64 if is_weak else dtype.arithmetic) for item in items[first:]]

    def grouped(parts: Sequence[Any]) -> list[tuple[Any, ...]]:
        rest = iter(parts)
        return [tuple(itertools.islice(rest, len(value.parts))) for value in values]

    def define(part: Expr) -> graph.Tensor:
        return stages.define(name, axes, [part]).outputs[0]

    result = [define(part) for part in FORMULAS[name](*(Pair(*parts) for parts in grouped(items))) if part is not None]
    if name in _SLOPES and (name != "div" or len(values[1].parts) == 2):
        result = _with_rule(name, grouped([*map(define, items)]), result)
    return _Value([Expr(part(), weak=part.dtype.is_float) for part in result] if is_weak else result)


def _simple_power(base: _Value, exponent: _Value) -> _Value | None:
    match exponent.parts:
        case [Expr(node=ir.Const(0.5), weak=True)]:
            return _call("sqrt", base)
        case [Expr(node=ir.Const(power), weak=True)] if 0 < abs(power) <= _MOST_MULTIPLIED and power % 1 == 0:
            squares, count = [base if power > 0 else 1 / base], abs(int(power))
            while 2 ** len(squares) <= count:
                squares.append(squares[-1] * squares[-1])
            return functools.reduce(operator.mul, [s for bit, s in enumerate(squares) if count >> bit & 1])
    return None


def _with_rule(
    name: str, operands: Sequence[Sequence[graph.Tensor]], result: Sequence[graph.Tensor]
) -> list[graph.Tensor]:
    """All the tensors have one shape and one dtype."""

    def columns() -> list[Sequence[Any]]:
        """Of the Jacobian: for each part of each operand, the derivatives of the result's two parts."""
        found: list[Sequence[Any]] = []
        with tracing.entered(tracing.Context()):  # a rule may run long after the trace
            for parts, slope in zip(operands, _SLOPES[name], strict=True):
                real, imag = slope(_Value(rule.outputs), *map(_Value, operands)).parts
                found += [(real, imag), (*_call("neg", _Value([imag])).parts, real)][: len(parts)]
        return found

    def adjoints(heads: Sequence[graph.Tensor | None]) -> list[graph.Tensor]:
        return [_weighted(heads, column) for column in columns()]

    def tangent(given: Sequence[graph.Tensor | None]) -> list[graph.Tensor]:
        return [_weighted(given, row) for row in zip(*columns(), strict=True)]

    rule = graph.GradientRule(name, tuple(part for parts in operands for part in parts), adjoints, tangent=tangent)
    rule.outputs = tuple(graph.tabulate(name, part.shape, part, rule=rule) for part in result)
    return list(rule.outputs)


def _weighted(weights: Sequence[graph.Tensor | None], factors: Sequence[graph.Tensor]) -> graph.Tensor:
    """The sum of their products. A zero weight stays zero."""

    def element(*i: ir.Expr) -> ir.Expr:
        terms = [build.op("adjoint_mul", w(*i), factor(*i)) for w, factor in zip(weights, factors, strict=True) if w]
        return functools.reduce(functools.partial(build.op, "add"), terms)

    return graph.tabulate(f"d_{factors[0].name}", factors[0].shape, element)


def _as_complex(a: _Value) -> _Value:
    return a if len(a.parts) == 2 else _Value([*a.parts, scalar(0.0)])


def _of_asin(z: _Value) -> Any:
    return 1 / (_call("sqrt", 1 - z) * _call("sqrt", 1 + z))


_COMPOSED: dict[str, Callable[..., _Value]] = {
    "sin": lambda z: _call("sinh", z.swapped).swapped,
    "cos": lambda z: _call("conj", _call("cosh", z.swapped)),
    "tan": lambda z: _call("tanh", z.swapped).swapped,
    "asinh": lambda z: _call("asin", z.swapped).swapped,
    "atan": lambda z: _call("atanh", z.swapped).swapped,
    "exp2": lambda z: _call("exp", z * math.log(2)),
    "log2": lambda z: _call("log", z) / math.log(2),
    "log10": lambda z: _call("log", z) / math.log(10),
    "rsqrt": lambda z: 1 / _call("sqrt", z),
}

# The derivative in each operand, from the result and the operands.
_SLOPES: dict[str, tuple[Callable[..., _Value], ...]] = {
    "div": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "pow": (
        lambda y, a, b: _call("select", b == 0, 0, b * _as_complex(a) ** (b - 1)),
        lambda y, a, b: _call("select", y == 0, 0, y * _call("log", a)),
    ),
    "sqrt": (lambda y, z: 0.5 / y,),
    "exp": (lambda y, z: y,),
    "expm1": (lambda y, z: _call("exp", z),),
    "log": (lambda y, z: 1 / _as_complex(z),),
    "log1p": (lambda y, z: 1 / (1 + z),),
    "sinh": (lambda y, z: _call("cosh", z),),
    "cosh": (lambda y, z: _call("sinh", z),),
    "tanh": (lambda y, z: 1 - y * y,),
    "asin": (lambda y, z: _of_asin(z),),
    "acos": (lambda y, z: -_of_asin(z),),
    "acosh": (lambda y, z: 1 / (_call("sqrt", z - 1) * _call("sqrt", z + 1)),),
    "atanh": (lambda y, z: 1 / (1 - z) / (1 + z),),
}
