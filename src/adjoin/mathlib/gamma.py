"""The logarithm of the gamma function, and its derivative. Both are reflected below 0."""

from __future__ import annotations

import math

from adjoin.mathlib import coefficients
from adjoin.mathlib.coefficients import DIGAMMA_ROOT, PI
from adjoin.mathlib.double_word import DoubleWord
from adjoin.mathlib.formula import Value, apply, fma, odd_series, polynomial, rarely, select, split
from adjoin.mathlib.logarithms import factor, log, log1p, precise_log


def _positive_gammaln(x: Value, logarithm: DoubleWord) -> Value:
    """Up to 3 the zeros at 1 and 2 are factors, and an argument below 1 stands for `x + 1`."""
    d = select(x < 1, x - 1, x - 2)
    factors, ratio = d * select(x < 1, x, x - 1), polynomial(d, coefficients.GAMMALN[x.dtype])
    small = select(x < 1, fma(factors, ratio, -logarithm.high) - logarithm.low, factors * ratio)
    r = 1 / x
    rest = fma(r, polynomial(r * r, coefficients.STIRLING[x.dtype]), (math.log(2 * math.pi) - 1) / 2)
    return select(x < 3, small, fma(x - 0.5, logarithm.high - 1, fma(x - 0.5, logarithm.low, rest)))


def _half_angle(x: Value) -> tuple[Value, Value]:
    """The distance from the nearest whole number, which is exact, and the tangent of π/2 times that."""
    turn = x - apply("round", x)
    return turn, odd_series(turn * (PI / 2), coefficients.TAN[x.dtype])


def gammaln(x: Value) -> Value:
    logarithm = precise_log(factor(abs(x)))
    positive = _positive_gammaln(abs(x), logarithm)
    turn, tangent = _half_angle(x)
    sine_over_pi = select(abs(turn) < 2.0**-40, turn, tangent * (2 / PI) / fma(tangent, tangent, 1))
    reflected = -(log(abs(sine_over_pi)) + logarithm.rounded()) - positive
    unusual = select(x.equals(apply("round", x)), math.inf, select(x < 0, reflected, x))
    return rarely(~((x > 0) & (x < math.inf)), unusual, positive)


def _from_one(y: Value, past_root: Value) -> Value:
    """Digamma of `y >= 1`. Both terms vanish at its root, and have the same sign."""
    r = 1 / y
    return fma(past_root * r, polynomial(r - 0.5, coefficients.DIGAMMA[y.dtype]), log1p(past_root * (1 / DIGAMMA_ROOT)))


def digamma(x: Value) -> Value:
    """An argument below 1 stands for `1 + |x|`."""
    high, low = split(DIGAMMA_ROOT, x.dtype)
    value = _from_one(select(x < 1, 1 + abs(x), x), (abs(x) - select(x < 1, x.like(high - 1), high)) - low)
    turn, tangent = _half_angle(x)
    cotangent = select(abs(turn) < 2.0**-40, 1 / turn, fma(-tangent, tangent, 1) * (PI / 2) / tangent)
    unusual = select(x > 0, x, select(turn.equals(0), math.nan, value - cotangent))
    return rarely((x < 0) | x.equals(math.inf), unusual, select(x < 1, value - 1 / x, value))
