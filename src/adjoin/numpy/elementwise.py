"""Elementwise functions that are formulas of the operations which `language/functions.py` has."""

from __future__ import annotations

import math
from typing import Any

from adjoin import te
from adjoin.language.scalar import Expr, as_float
from adjoin.language.tensor import broadcast, operate
from adjoin.numpy import operands


def logaddexp(lhs: Any, rhs: Any) -> Any:
    """`log(exp(lhs) + exp(rhs))`. Where both are minus infinity, so is the result, and the gradient is 0."""

    def formula(a: Expr, b: Expr) -> Any:
        high, low = te.if_then_else(a > b, a, b), te.if_then_else(a > b, b, a)
        high, low = as_float(high), as_float(low)
        total = high + te.log1p(te.exp(te.if_then_else(low == math.inf, 0, low - high)))
        return te.if_then_else((high == -math.inf) & (low == -math.inf), -math.inf, total)

    return broadcast("logaddexp", formula, [lhs, rhs])


def logaddexp2(x1: Any, x2: Any) -> Any:
    """`log2(2**x1 + 2**x2)`."""
    dtype, [a, b] = operands.widened(x1, x2)
    return (logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)).astype(dtype)


def float_power(x1: Any, x2: Any) -> Any:
    """`x1 ** x2`, as a float for integers too."""
    dtype, [base, exponent] = operands.widened(x1, x2)
    return (base**exponent).astype(dtype)


def fabs(x: Any) -> Any:
    """The magnitude, as a float."""
    return broadcast("fabs", lambda x: abs(as_float(x)), [x])


def cbrt(x: Any) -> Any:
    """The real cube root."""

    def formula(x: Expr) -> Any:
        x = as_float(x)
        guess = te.copysign(abs(x) ** (1 / 3), x)
        # 1 / 3 is rounded, which a step of Newton's method makes up for.
        return te.if_then_else((x == 0) | te.isinf(x), guess, guess - (guess - x / (guess * guess)) / 3)

    return broadcast("cbrt", formula, [x])


def sinc(x: Any) -> Any:
    """`sin(πx) / (πx)`, and 1 at 0."""

    def formula(x: Expr) -> Any:
        angle = math.pi * as_float(x)
        # Near 0 the quotient's derivatives cancel, and those of its series do not.
        series: Any = 1
        for n in range(12, 0, -2):
            series = 1 - angle * angle / (n * (n + 1)) * series
        return te.if_then_else(abs(angle) < 0.25, series, te.sin(angle) / angle)

    return broadcast("sinc", formula, [x])


def heaviside(x1: Any, x2: Any) -> Any:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0."""

    def formula(x: Expr, at_zero: Expr) -> Any:
        return as_float(te.if_then_else(x == 0, at_zero, te.if_then_else(x < 0, 0, te.sign(x))))

    return broadcast("heaviside", formula, [x1, x2])


def deg2rad(x: Any) -> Any:
    """Degrees as radians."""
    return operate("mul", x, math.pi / 180)


def rad2deg(x: Any) -> Any:
    """Radians as degrees."""
    return operate("mul", x, 180 / math.pi)


def root(total: Any, degree: float = 2) -> Any:
    """The root of a sum of powers, without the infinite slope at 0."""
    return te.if_then_else(total == 0, 0, te.sqrt(total) if degree == 2 else total ** (1 / degree))
