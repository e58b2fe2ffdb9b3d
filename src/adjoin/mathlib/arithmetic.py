"""The exact operations that no single instruction performs: extremes, division, shifts and integer powers."""

from __future__ import annotations

from adjoin.mathlib.formula import Value, apply, copysign, fma, is_nan, rarely, select

_COMMON_EXPONENT_BITS = 5


def _or_nan(chosen: Value, source: Value) -> Value:
    """`chosen`, or all ones, which is a NaN, where `source` is NaN."""
    return (chosen.bits | apply("mask", is_nan(source), result=chosen.bits.dtype)).view(chosen.dtype)


def float_min(a: Value, b: Value) -> Value:
    # The select passes on a NaN in b. Testing only a keeps the test off an accumulator's dependency chain.
    return _or_nan(select(a < b, a, b), a)


def float_max(a: Value, b: Value) -> Value:
    return _or_nan(select(a > b, a, b), a)


def min_with_number(a: Value, number: Value) -> Value:
    return select(a >= number, number, a)


def max_with_number(a: Value, number: Value) -> Value:
    return select(a <= number, number, a)


def clip(x: Value, low: Value, high: Value) -> Value:
    return apply("min", high, apply("max", low, x))


def clip_to_numbers(x: Value, low: Value, high: Value) -> Value:
    raised = select(low > x, low, x)
    return select(high < raised, high, raised)


def adjoint_mul(adjoint: Value, partial: Value) -> Value:
    return select(adjoint.differs(0), adjoint * partial, 0)


def ordinal(x: Value) -> Value:
    size = abs(x).bits
    return select(is_nan(x), int(size.dtype.highest), select(x < 0, 0 - size, size))


def tangent_mul(tangent: Value, slope: Value) -> Value:
    # With masks of bits, a factor that all lanes share needs no vector of bools, which AVX2 would pack and unpack.
    product = (tangent * slope).bits
    first, second = (apply("mask", factor.differs(0), result=product.dtype) for factor in (tangent, slope))
    return (product & (first & second)).view(tangent.dtype)


def adjoint_div(adjoint: Value, partial: Value) -> Value:
    return select(adjoint.differs(0), adjoint / partial, 0)


def float_fmod(a: Value, b: Value) -> Value:
    # While the quotient's units are representable, rounding can only make it one too large, and the rest is exact.
    quotient = apply("trunc", abs(a) / abs(b))
    rest = fma(-quotient, abs(b), abs(a))
    is_hard = (quotient >= 2.0**a.layout.fraction_bits) | is_nan(rest)
    return rarely(is_hard, apply("frem", a, b), copysign(select(rest < 0, rest + abs(b), rest), a))


def _truncation_overshoots(rest: Value, divisor: Value) -> Value:
    """Whether the truncated quotient that left `rest` is above the floored one."""
    return rest.differs(0) & ((rest < 0) ^ (divisor < 0))


def float_mod(a: Value, b: Value) -> Value:
    rest = float_fmod(a, b)
    return copysign(select(_truncation_overshoots(rest, b), rest + b, rest), b)


def float_floordiv(a: Value, b: Value) -> Value:
    """Python's and NumPy's: consistent with `mod`, which `floor(a / b)` is not (1 // 0.1 is 9)."""
    rest = float_fmod(a, b)
    truncated = (a - rest) / b
    nearly_whole = select(_truncation_overshoots(rest, b), truncated - 1, truncated)
    below = apply("floor", nearly_whole)
    whole = select(nearly_whole - below > 0.5, below + 1, below)
    return select(b.equals(0), a / b, copysign(whole, a / b))


def _may_trap(divisor: Value) -> Value:
    return (divisor + 1).unsigned <= 1 if divisor.dtype.kind == "int" else divisor.equals(0)


def integer_fmod(a: Value, b: Value) -> Value:
    return apply("raw_rem", a, select(_may_trap(b), 1, b))


def integer_mod(a: Value, b: Value) -> Value:
    rest = integer_fmod(a, b)
    return rest if a.dtype.kind == "uint" else select(_truncation_overshoots(rest, b), rest + b, rest)


def integer_floordiv(a: Value, b: Value) -> Value:
    quotient = apply("raw_div", a, select(_may_trap(b), 1, b))
    if a.dtype.kind == "int":
        quotient = quotient - _truncation_overshoots(a - quotient * b, b).convert(a.dtype)
    # For the divisors 0 and -1 the product is the answer.
    return select(_may_trap(b), a * b, quotient)


def floordiv_by_number(a: Value, positive: Value) -> Value:
    """For a negative `a` it is `~(~a // positive)`. LLVM multiplies instead, if it sees the constant itself."""
    if a.dtype.kind == "uint":
        return apply("raw_div", a, positive)
    sign = a >> (a.dtype.bits - 1)
    return apply("raw_div", (a ^ sign).unsigned, positive.unsigned).bits ^ sign


def shift_left(x: Value, count: Value) -> Value:
    return select(count.unsigned < x.dtype.bits, x << (count & (x.dtype.bits - 1)), 0)


def shift_right(x: Value, count: Value) -> Value:
    if x.dtype.kind == "int":
        return x >> apply("min", count.unsigned, x.dtype.bits - 1).bits
    return select(count < x.dtype.bits, x >> (count & (x.dtype.bits - 1)), 0)


def _square_and_multiply(base: Value, exponent: Value, bits: int) -> Value:
    product = select((exponent & 1).differs(0), base, 1)
    for bit in range(1, bits):
        base = base * base
        product = select((exponent & (1 << bit)).differs(0), product * base, product)
    return product


def integer_power(base: Value, exponent: Value) -> Value:
    power = rarely(
        exponent >= 2**_COMMON_EXPONENT_BITS,
        _square_and_multiply(base, exponent, base.dtype.bits),
        _square_and_multiply(base, exponent, _COMMON_EXPONENT_BITS),
    )
    # The powers of 1 and -1 depend only on the exponent's last bit, so they are right for negative exponents too.
    return power if base.dtype.kind == "uint" else select((exponent < 0) & abs(base).differs(1), 0, power)
