"""One element of each operation on complex numbers, from the real and imaginary parts of its operands.

On a branch cut the sign of a zero chooses the side, and infinities and NaNs give what C99 says. The inverse functions
follow W. Kahan, "Branch cuts for complex elementary functions" (1987).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adjoin.language.scalar import Expr, apply

_where, _copysign, _hypot = (functools.partial(apply, name) for name in ("select", "copysign", "hypot"))


class Pair(NamedTuple):
    """One complex element. A real operand has None for `imag`, which saves work and keeps 0 * inf out."""

    real: Expr
    imag: Expr | None = None


def _both(z: Pair) -> tuple[Expr, Expr]:
    return z.real, _where(False, z.real, 0) if z.imag is None else z.imag


def _limits(x: Expr) -> Any:
    return np.finfo(x.element.numpy)


def _is_infinite(x: Expr) -> Any:
    return abs(x) == math.inf


def _is_finite(x: Expr) -> Any:
    return abs(x) < math.inf


def _exceeds(x: Expr, y: Expr, limit: float) -> Any:
    return (abs(x) > limit) | (abs(y) > limit)


def _into_range(x: Expr, y: Expr, power: float = 1.0) -> Expr:
    """A power of four, to this power, that takes the parts away from overflow and from the subnormals."""
    limits = _limits(x)
    up = 4.0 ** (limits.nmant + 1)
    usual = _where(_exceeds(x, y, float(limits.tiny) * up), 1.0, up**power)
    return _where(_exceeds(x, y, float(limits.max) / 4), 0.25**power, usual).astype(x.element)


# Arithmetic


def _add(a: Pair, b: Pair) -> Pair:
    return Pair(a.real + b.real, b.imag if a.imag is None else a.imag if b.imag is None else a.imag + b.imag)


def _subtract(a: Pair, b: Pair) -> Pair:
    return Pair(a.real - b.real, a.imag if b.imag is None else -b.imag if a.imag is None else a.imag - b.imag)


def _each(name: str) -> Callable[[Pair], Pair]:
    return lambda z: Pair(*(apply(name, part) for part in z if part is not None))


def _multiply(a: Pair, b: Pair) -> Pair:
    if a.imag is None or b.imag is None:
        scale, z = (a.real, b) if a.imag is None else (b.real, a)
        return Pair(scale * z.real, None if z.imag is None else scale * z.imag)
    return Pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which squares nothing."""
    if b.imag is None:
        return Pair(*(part / b.real for part in a if part is not None))
    top, bottom = _both(a), _both(b)
    x, y, u, v = (part * _into_range(*parts) for parts in (top, bottom) for part in parts)
    back = _into_range(*bottom) * _into_range(*top, power=-1)
    is_flat = abs(v) <= abs(u)
    large, small = _where(is_flat, u, v), _where(is_flat, v, u)
    ratio = _where(large == 0, 0, small / large)
    size = _where(large == 0, 0, large + small * ratio)
    real, imag = _where(is_flat, x + y * ratio, x * ratio + y), _where(is_flat, y - x * ratio, y * ratio - x)
    return Pair(real / size * back, imag / size * back)


def _sign(z: Pair) -> Pair:
    x, y = (part * _into_range(*_both(z)) for part in _both(z))
    size = _hypot(x, y)
    return Pair(_where(size == 0, 0, x / size), _where(size == 0, 0, y / size))


def _equal(a: Pair, b: Pair) -> Pair:
    return Pair((a.real == b.real) & (_both(a)[1] == _both(b)[1]))


def _select(test: Pair, a: Pair, b: Pair) -> Pair:
    holds = test.real if test.imag is None else (test.real != 0) | (test.imag != 0)
    if a.imag is None and b.imag is None:
        return Pair(_where(holds, a.real, b.real))
    return Pair(*(_where(holds, p, q) for p, q in zip(_both(a), _both(b), strict=True)))


def _sqrt(z: Pair) -> Pair:
    x, y = _both(z)
    scale = _into_range(x, y)
    large = apply("sqrt", (abs(x * scale) + _hypot(x * scale, y * scale)) * 0.5) * _into_range(x, y, power=-0.5)
    large = _where(_is_infinite(y), math.inf, large)
    small = _where(_is_infinite(y), math.inf, _where(large == 0, 0, abs(y) / (2 * large)))
    return Pair(_where(x < 0, small, large), _copysign(_where(x < 0, large, small), y))


# Exponentials


def _turn(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The cosine and the sine of y. An infinite x decides the real part, even where y has no cosine."""
    return _where(_is_infinite(x) & ~_is_finite(y), 1, apply("cos", y)), apply("sin", y)


def _product(size: Expr, turn: Expr, rest: Any) -> Expr:
    """A zero factor wins over an infinity or a NaN."""
    return _where((size == 0) | (turn == 0), _copysign(0, size) * _copysign(1, turn), size * turn * rest)


def _overflows(x: Expr) -> Any:
    """Whether exp(x) may. It is then taken as two factors, with the sine or the cosine between them."""
    return x > math.floor(math.log(_limits(x).max))


def _exp(z: Pair) -> Pair:
    x, y = _both(z)
    size = apply("exp", _where(_overflows(x), x * 0.5, x))
    # Only a size that is exactly 0 needs no angle. One that has underflowed must not hide a NaN.
    turns = [_where((x == -math.inf) & ~_is_finite(y), 1, turn) for turn in _turn(x, y)]
    return Pair(*(_where(turn != turn, turn, _product(size, turn, _where(_overflows(x), size, 1))) for turn in turns))


def _expm1(z: Pair) -> Pair:
    (x, y), whole = _both(z), _exp(z)
    near_zero = apply("expm1", x) * apply("cos", y) + (0.0 - 2 * apply("sin", y * 0.5) ** 2)
    return Pair(_where(abs(x) < 1, near_zero, whole.real - 1), whole.imag)


def _hyperbolic(z: Pair, of_real: str, of_imag: str) -> Pair:
    x, y = _both(z)
    is_huge, root = _overflows(abs(x)), apply("exp", abs(x) * 0.5)
    halves = {"sinh": _copysign(root * 0.5, x), "cosh": root * 0.5}
    sizes = (_where(is_huge, halves[name], apply(name, x)) for name in (of_real, of_imag))
    return Pair(*(_product(s, turn, _where(is_huge, root, 1)) for s, turn in zip(sizes, _turn(x, y), strict=True)))


def _tanh(z: Pair) -> Pair:
    x, y = _both(z)
    tangent, s = apply("tan", y), apply("sinh", x)
    secant = 1 + tangent * tangent
    bottom, is_flat = 1 + secant * s * s, abs(x) > 0.4 * _limits(x).nmant
    real = _where(is_flat, _copysign(1, x), secant * apply("sqrt", 1 + s * s) * s / bottom)
    imag = _where(is_flat, 4 * tangent / secant * apply("exp", -2 * abs(x)), tangent / bottom)
    real = _where(x == 0, x, _where(_is_finite(y) | _is_infinite(x), real, math.nan))
    return Pair(real, _where((y == 0) | (_is_infinite(x) & ~_is_finite(y)), _copysign(0, y), imag))


# Logarithms


def _log_abs(x: Expr, y: Expr) -> Expr:
    large, small = apply("max", abs(x), abs(y)), apply("min", abs(x), abs(y))
    is_near_one = (large > 0.5) & (large < 1.5)
    excess = _where(is_near_one, (large - 1) * (large + 1) + small * small, _where(small == 0, 0, small / large) ** 2)
    finite = _where(is_near_one, 0, apply("log", large)) + 0.5 * apply("log1p", excess)
    return _where(_is_infinite(x) | _is_infinite(y), math.inf, finite)


def _log(z: Pair) -> Pair:
    x, y = _both(z)
    return Pair(_log_abs(x, y), apply("atan2", y, x))


def _log1p(z: Pair) -> Pair:
    x, y = _both(z)
    whole = _log(Pair(1 + x, y))
    return Pair(_where(_exceeds(x, y, 0.5), whole.real, 0.5 * apply("log1p", x * (2 + x) + y * y)), whole.imag)


def _power(a: Pair, b: Pair) -> Pair:
    (x, y), (u, v) = _both(a), _both(b)
    real, imag = _both(_exp(_multiply(b, _log(a))))
    is_one, is_zero = (u == 0) & (v == 0), (x == 0) & (y == 0) & (u > 0)
    return Pair(_where(is_one, 1, _where(is_zero, 0, real)), _where(is_one | is_zero, 0, imag))


def _is_far(x: Expr, y: Expr) -> Any:
    """Whether 1 is lost beside the square."""
    return _exceeds(x, y, 1 / float(_limits(x).eps))


def _arc(z: Pair, is_sine: bool) -> Pair:
    x, y = _both(z)
    (a, b), (c, d), is_far = _both(_sqrt(Pair(1 - x, -y))), _both(_sqrt(Pair(1 + x, y))), _is_far(x, y)
    height = _copysign(_where(is_far, _log_abs(x, y) + math.log(2), apply("asinh", a * d - b * c)), y)
    if is_sine:
        return Pair(_where(x == 0, x, apply("atan2", x, _where(is_far, abs(y), a * c - b * d))), height)
    angle = apply("atan2", _where(is_far, abs(y), a), _where(is_far, x, c))
    return Pair(_where(x == 0, math.pi / 2, _where(is_far, angle, 2 * angle)), -height)


def _acosh(z: Pair) -> Pair:
    angle, height = _both(_arc(z, is_sine=False))
    return Pair(abs(height), _copysign(angle, z.imag))


def _atanh(z: Pair) -> Pair:
    x, y = abs(z.real), _both(z)[1]
    is_far, size = _is_far(x, y), _hypot(x * 0.5, y * 0.5)
    real = 0.25 * apply("log1p", 4 * x / ((1 - x) ** 2 + y * y))
    real = _where((x == 1) & (abs(y) < float(_limits(x).eps)), 0.5 * (math.log(2) - apply("log", abs(y))), real)
    real = _where((x == 0) | _is_infinite(size), 0, _where(is_far, x * 0.25 / size / size, real))
    imag = _where(is_far, _copysign(math.pi / 2, y), 0.5 * apply("atan2", 2 * y, (1 - x) * (1 + x) - y * y))
    return Pair(_copysign(real, z.real), _where((y != y) | ((x != x) & _is_finite(y)), math.nan, imag))


# By the names of `scalar.apply`, and a few more. A result with no `imag` is real.
FORMULAS: dict[str, Callable[..., Pair]] = {
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    "neg": _each("neg"),
    "round": _each("round"),
    "conj": lambda z: Pair(z.real, -_both(z)[1]),
    "abs": lambda z: Pair(_hypot(*z)),
    "sign": _sign,
    "eq": _equal,
    "ne": lambda a, b: Pair(~_equal(a, b).real),
    "select": _select,
    "isnan": lambda z: Pair((z.real != z.real) | (z.imag != z.imag)),
    "isinf": lambda z: Pair(_is_infinite(z.real) | _is_infinite(z.imag)),
    "isfinite": lambda z: Pair(_is_finite(z.real) & _is_finite(z.imag)),
    "sqrt": _sqrt,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sinh": lambda z: _hyperbolic(z, "sinh", "cosh"),
    "cosh": lambda z: _hyperbolic(z, "cosh", "sinh"),
    "tanh": _tanh,
    "asin": lambda z: _arc(z, is_sine=True),
    "acos": lambda z: _arc(z, is_sine=False),
    "acosh": _acosh,
    "atanh": _atanh,
}
