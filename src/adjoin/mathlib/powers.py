"""Powers and roots of floats."""

from __future__ import annotations

import math

from adjoin.mathlib import coefficients
from adjoin.mathlib.coefficients import LN2
from adjoin.mathlib.double_word import DoubleWord
from adjoin.mathlib.exponentials import Exponent, clamp_exponent
from adjoin.mathlib.formula import Value, apply, flip_sign, fma, polynomial, select, split, sqrt
from adjoin.mathlib.logarithms import factor, precise_log, with_special_values


def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


def hypot(x: Value, y: Value) -> Value:
    # Scaling by a power of two is exact, and keeps the larger square from overflowing or vanishing.
    limit = 2.0 ** (2 * x.layout.bias // 5)
    size = abs(x) + abs(y)
    scale = select(size > limit, limit**-2, select(size < 1 / limit, x.like(limit**2), 1))
    inverse = select(size > limit, limit**2, select(size < 1 / limit, x.like(limit**-2), 1))
    a, b = x * scale, y * scale
    return select(abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf, sqrt(fma(a, a, b * b)) * inverse)


def _precise_exp(x: DoubleWord) -> Value:
    """Close enough to a single rounding that a representable power, such as 10², comes out exactly."""
    high = clamp_exponent(x.high)
    low = select(high.equals(x.high), x.low, 0)  # beside an infinity it is NaN
    exponent = Exponent.nearest(high, LN2)
    ln2_high, ln2_low = split(LN2, high.dtype)
    r = DoubleWord.sum(fma(exponent.n, -ln2_high, high), fma(exponent.n, -ln2_low, low))
    linear = DoubleWord.sum(high.like(1), r.high)
    rest = fma(r.high * r.high, polynomial(r.high, coefficients.EXP[high.dtype]), fma(r.low, linear.high, linear.low))
    return exponent.scale(linear.high + rest)


def _is_whole(x: Value) -> Value:
    return apply("trunc", x).equals(x)


def simple_power(exponent: float, base: Value, _: Value) -> Value:
    """A factor at a time, so that nothing leaves the range before the result does: `x ** -1.5` is `1 / √x / x`."""
    count, has_root = divmod(abs(exponent), 1)
    if has_root:
        base = select(base.equals(-math.inf), math.inf, base + 0.0)  # as IEEE 754 has it for `pow`, so with no -0.0
    result = sqrt(base) if has_root else base
    result = result if exponent > 0 else 1 / result
    for _factor in range(int(count) - (not has_root)):
        result = result * base if exponent > 0 else result / base
    return result


def power(base: Value, exponent: Value) -> Value:
    """`exp(exponent·log|base|)`, with the special cases of IEEE 754."""
    size = abs(base)
    logarithm = precise_log(factor(size))
    product = DoubleWord(with_special_values(size, logarithm.high), logarithm.low) * exponent
    magnitude = select(size.equals(1) | exponent.equals(0), 1, _precise_exp(product))
    for_whole = select(_is_whole(0.5 * exponent), magnitude, flip_sign(magnitude, by=base))
    for_fraction = select((base < 0) & (base > -math.inf), math.nan, magnitude)
    return select(_is_whole(exponent), for_whole, for_fraction)
