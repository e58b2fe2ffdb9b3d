"""The error function, its complement, the normal distribution function, and their inverses."""

from __future__ import annotations

import math

from adjoin.ir.dtypes import FLOAT32
from adjoin.mathlib import coefficients
from adjoin.mathlib.coefficients import ERF_CUBICS, ERFC_CENTRE, ERFINV_FAR_START, ERFINV_TAIL_START, LN2
from adjoin.mathlib.double_word import DoubleWord
from adjoin.mathlib.exponentials import Exponent, reduced_exp
from adjoin.mathlib.formula import Value, at_least, at_most, flip_sign, fma, polynomial, rarely, select, sqrt
from adjoin.mathlib.logarithms import log, normal_log

# erf is within an ULP of 1 from here on, and at this very argument the float32 formula gives exactly 1.
_FLOAT32_SATURATION = 3.875


def _erf_near_zero(x: Value) -> Value:
    return fma(x, polynomial(x * x, coefficients.ERF[x.dtype]), x)


def _vanished(x: Value) -> int:
    """An argument from which erfc is 0."""
    return math.ceil(math.sqrt((x.layout.bias + x.layout.fraction_bits) * LN2))


def _erfc_tail(size: Value) -> Value:
    size = at_most(size, _vanished(size))
    return _bell_tail(size, DoubleWord.product(size, size))


def _bell_tail(size: Value, square: DoubleWord) -> Value:
    """`exp(-size² + P(t)) / (1 + 2·size)`, where `t` maps the whole tail into (-1, 1) and `P` stays small.

    The exponential would magnify the rounding of the square by the square itself, so that comes exact.
    """
    t = (size - ERFC_CENTRE) / (size + ERFC_CENTRE)
    small = polynomial(t, coefficients.ERFC[size.dtype]) - square.low
    exponent = Exponent.nearest(small - square.high, LN2)
    r = exponent.remainder(-square.high, LN2) + small
    return exponent.scale(reduced_exp(r) / fma(size, 2, 1))


def _float32_erf(x: Value) -> Value:
    """A polynomial passed through two cubics, the peak of the inner one landing on that of the outer, which is 1.

    The peaks flatten the polynomial's error to its fourth power as erf nears 1. So six terms serve the whole
    range, with no division, exponential or select, and the result never exceeds 1.
    """
    x = at_most(at_least(x, -_FLOAT32_SATURATION), _FLOAT32_SATURATION)
    u = fma(x, polynomial(x * x, coefficients.ERF_UNDER_CUBICS[FLOAT32]), x)
    for k in ERF_CUBICS:
        u = fma(u, fma(u * u, -k, 0), u)  # adding 0 makes the factor +0.0 at zero, which keeps the sign of -0.0
    return u


def erf(x: Value) -> Value:
    if x.dtype is FLOAT32:
        return _float32_erf(x)
    return select(abs(x) < 1, _erf_near_zero(x), flip_sign(1 - _erfc_tail(abs(x)), by=x))


def erfc(x: Value) -> Value:
    tail = _erfc_tail(abs(x))
    return select(abs(x) < 0.5, 1 - _erf_near_zero(x), select(x < 0, 2 - tail, tail))


def ndtr(x: Value) -> Value:
    size, scaled = at_most(abs(x), _vanished(x) * math.sqrt(2)), x * math.sqrt(0.5)
    tail = 0.5 * _bell_tail(size * math.sqrt(0.5), DoubleWord.product(size, 0.5 * size))
    return select(abs(scaled) < 0.5, fma(_erf_near_zero(scaled), 0.5, 0.5), select(x < 0, tail, 1 - tail))


# The inverses multiply their argument x by a slowly varying function of w = -log(1 - x²).


def _central_ratio(w: Value) -> Value:
    return polynomial(w - ERFINV_TAIL_START / 2, coefficients.ERFINV[w.dtype])


def _outer_ratio(w: Value, piece: coefficients.Polynomials, centre: float) -> Value:
    return sqrt(w) * polynomial(1 / sqrt(sqrt(w)) - centre, piece[w.dtype])


def _tail_ratio(w: Value) -> Value:
    return _outer_ratio(w, coefficients.ERFINV_TAIL, coefficients.ERFINV_TAIL_CENTRE)


def _at_the_ends(gap: Value, ratio: Value) -> Value:
    return select(gap > 0, ratio, select(gap.equals(0), gap.like(math.inf), math.nan))


def erfinv(x: Value) -> Value:
    """One uniform argument in a thousand is in the tail, so most vectors of them skip it."""
    gap = fma(-x, x, 1)
    w = -normal_log(gap)
    return x * rarely(gap < math.exp(-ERFINV_TAIL_START), _at_the_ends(gap, _tail_ratio(w)), _central_ratio(w))


def ndtri(p: Value) -> Value:
    """`√2·erfinv(2p - 1)`, with `1 - x²` taken from `p` itself."""
    gap = 4 * fma(-p, p, p)
    w = -log(gap)
    far = _outer_ratio(w, coefficients.ERFINV_FAR, coefficients.ERFINV_FAR_CENTRE)
    outer = _at_the_ends(gap, select(w < ERFINV_FAR_START, _tail_ratio(w), far))
    ratio = rarely(gap < math.exp(-ERFINV_TAIL_START), outer, _central_ratio(w))
    return (p - 0.5) * ratio * math.sqrt(8)
