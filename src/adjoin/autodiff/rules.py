"""The derivative of each operation.

A rule takes the adjoint `g`, the result `y` and the operands, and there is one for each operand.
It scales `g` only through `times` and `over`, which keep a zero adjoint zero.

Where the result and the derivative are within the dtype's range, so is every step of a rule. Powers of two bring
extreme operands into range, since they round nothing and cost little beside a division.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.ir.expr import Const
from adjoin.ir.special import BERNOULLI
from adjoin.language.scalar import Expr, apply, scalar

Partial = Callable[..., Any]


def times(g: Expr, partial: Any) -> Expr:
    return apply("adjoint_mul", g, partial)


def over(g: Expr, partial: Any) -> Expr:
    return apply("adjoint_div", g, partial)


def _where(condition: Any, then: Any, otherwise: Any = 0) -> Expr:
    return apply("select", condition, then, otherwise)


def _times_adjoint(g: Expr, adjoint: Expr) -> Expr:
    """The product of two adjoints, zero if either is. A finite `g` passes, so higher derivatives stay right."""
    return times(_where((adjoint != 0) | (abs(g) < math.inf), g), adjoint)


def _unless_beaten(g: Expr, beaten: Expr, tied: Expr) -> Expr:
    return _where(beaten, 0, g * _where(tied, 0.5, 1.0))


def _sign(x: Expr) -> Expr:
    return _where(x == 0, 0, apply("copysign", 1, x))


def _bell(x: Expr) -> Expr:
    return 2 / math.sqrt(math.pi) * apply("exp", -(x * x))  # type: ignore[no-any-return]


def _scale(condition: Expr, exponent: int, like: Expr, otherwise: Any = 1.0) -> Expr:
    return _where(condition, 2.0**exponent, otherwise).astype(like.element)


def _half_range(x: Expr) -> int:
    """The power of two past which a square overflows."""
    return int(np.finfo(x.element.numpy).maxexp) // 2


def _of_quotient(g: Expr, b: Expr, then: Callable[[Expr], Expr] = lambda part: part) -> Any:
    """`then(g / b)` for a linear `then`, although `g / b` may overflow. Both partials use the one division."""
    reach = _half_range(b)
    scale = _scale(abs(b) < 2.0**-reach, reach, b)
    return then(over(g, b * scale)) * scale


def _of_base(g: Expr, y: Expr, a: Expr, b: Expr) -> Expr:
    """`g * b * a ** (b - 1)`. Where `b` could bring that power back into range, it is taken as two equal factors."""
    if isinstance(b.node, Const) and -math.inf < b.node.value < 0:
        # No second power is needed, since the quotient leaves the range before `y` does. A root has no -0.0.
        return times(g, b * y / (a + 0.0 if b.node.value % 1 else a))
    in_halves = (abs(b) > 32) | ((b > -1) & (b < 0.25) & (abs(a) < 2.0 ** -_half_range(a)))
    power = _where(in_halves, abs(a), a) ** ((b - 1) * _where(in_halves, 0.5, 1.0))
    is_whole, is_even = apply("floor", b) == b, apply("floor", b / 2) == b / 2
    signed = _where(a < 0, _where(is_whole, _where(is_even, -power, power), math.nan), power)
    return times(times(times(g, b), power), _where(in_halves, signed, 1))


def _over_squares(top: Expr, a: Expr, b: Any) -> Expr:
    """`top / (a * a + b * b)`."""
    reach, digits = _half_range(a), int(np.finfo(a.element.numpy).nmant) + 1
    is_tiny = (abs(b) < 2.0 ** (4 - reach)) & (abs(a) < 2.0 ** (4 - reach))
    is_huge = (abs(b) > 2.0 ** (reach - 1)) | (abs(a) > 2.0 ** (reach - 1))
    scale = _scale(is_huge, -reach - 1, a, _scale(is_tiny, reach + digits, a))
    return over(top * scale * scale, (a * scale) ** 2 + (b * scale) ** 2)


def _density(x: Expr) -> Expr:
    return apply("exp", -0.5 * x * x) * (1 / math.sqrt(2 * math.pi))  # type: ignore[no-any-return]


def _trigamma(x: Expr) -> Expr:
    """`Σ 1 / (x + k)²`: some terms, and Euler and Maclaurin's series for the rest.

    Nothing in it is fitted, so its own derivatives are as good as it is. Below 0 it is reflected.
    """
    count, terms = (12, 8) if x.element.bits == 64 else (6, 4)
    y = _where(x < 0, 1 - x, x)
    r, series = 1 / (y + count), scalar(BERNOULLI[terms - 1])
    for number in reversed(BERNOULLI[: terms - 1]):
        series = apply("fma", series, r * r, number)
    total = r + r * r * (0.5 + r * series)
    for k in reversed(range(count)):
        total = total + (1 / (y + k)) ** 2
    return _where(x < 0, (math.pi / apply("sin", math.pi * (x - apply("round", x)))) ** 2 - total, total)


PARTIALS: dict[str, tuple[Partial, ...]] = {
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "neg": (lambda g, y, x: -g,),
    "mul": (lambda g, y, a, b: times(g, b), lambda g, y, a, b: times(g, a)),
    "fma": (lambda g, y, a, b, c: times(g, b), lambda g, y, a, b, c: times(g, a), lambda g, y, a, b, c: g),
    "div": (lambda g, y, a, b: _of_quotient(g, b), lambda g, y, a, b: -_of_quotient(g, b, lambda q: times(q, y))),
    "adjoint_mul": (lambda g, y, a, b: times(g, b), lambda g, y, a, b: _times_adjoint(g, a)),
    "tangent_mul": (lambda g, y, a, b: _times_adjoint(g, b), lambda g, y, a, b: _times_adjoint(g, a)),
    "adjoint_div": (
        lambda g, y, a, b: _of_quotient(g, b),
        lambda g, y, a, b: -_of_quotient(g, b, lambda q: _times_adjoint(q, y)),
    ),
    "abs": (lambda g, y, x: times(g, _where(x == x, _sign(x), x)),),
    "copysign": (lambda g, y, a, b: times(g, _sign(a) * _sign(y)),),
    "max": (lambda g, y, a, b: _unless_beaten(g, a < b, a == b), lambda g, y, a, b: _unless_beaten(g, b < a, a == b)),
    "min": (lambda g, y, a, b: _unless_beaten(g, b < a, a == b), lambda g, y, a, b: _unless_beaten(g, a < b, a == b)),
    "clip": (
        lambda g, y, x, low, high: _where((low <= x) & (x <= high), g),
        lambda g, y, x, low, high: _where((x < low) & (low <= high), g),
        lambda g, y, x, low, high: _where((high < x) | (high < low), g),
    ),
    "mod": (lambda g, y, a, b: g, lambda g, y, a, b: -times(g, a // b)),
    "fmod": (lambda g, y, a, b: g, lambda g, y, a, b: -times(g, apply("round", (a - y) / b))),
    "simple_pow": (_of_base, lambda g, y, a, b: 0),
    "pow": (
        _of_base,
        lambda g, y, a, b: times(times(_where((a == 0) & (b >= 0), 0, g), y), apply("log", a)),
    ),
    "sqrt": (lambda g, y, x: over(0.5 * g, y),),
    "rsqrt": (lambda g, y, x: times(times(times(-0.5 * g, y), y), y),),
    "hypot": (lambda g, y, a, b: times(g, over(a, y)), lambda g, y, a, b: times(g, over(b, y))),
    "exp": (lambda g, y, x: times(g, y),),
    "exp2": (lambda g, y, x: times(g, y * math.log(2)),),
    "expm1": (lambda g, y, x: times(g, apply("exp", x)),),
    "log": (lambda g, y, x: over(g, x),),
    "log2": (lambda g, y, x: over(g * (1 / math.log(2)), x),),
    "log10": (lambda g, y, x: over(g * (1 / math.log(10)), x),),
    "log1p": (lambda g, y, x: over(g, 1 + x),),
    "sigmoid": (lambda g, y, x: times(g, y * (1 - y)),),
    "tanh": (lambda g, y, x: times(g, 1 - y * y),),
    "erf": (lambda g, y, x: times(g, _bell(x)),),
    "erfc": (lambda g, y, x: -times(g, _bell(x)),),
    "erfinv": (lambda g, y, x: over(g, _bell(y)),),
    "ndtr": (lambda g, y, x: times(g, _density(x)),),
    "ndtri": (lambda g, y, x: over(g, _density(y)),),
    "gammaln": (lambda g, y, x: times(g, apply("digamma", x)),),
    "digamma": (lambda g, y, x: times(g, _trigamma(x)),),
    "sin": (lambda g, y, x: times(g, apply("cos", x)),),
    "cos": (lambda g, y, x: -times(g, apply("sin", x)),),
    "tan": (lambda g, y, x: times(g, 1 + y * y),),
    "sinh": (lambda g, y, x: times(g, apply("cosh", x)),),
    "cosh": (lambda g, y, x: times(g, apply("sinh", x)),),
    "asin": (lambda g, y, x: times(g, apply("rsqrt", (1 - x) * (1 + x))),),
    "acos": (lambda g, y, x: -times(g, apply("rsqrt", (1 - x) * (1 + x))),),
    "atan": (lambda g, y, x: _over_squares(g, x, 1),),
    "atan2": (
        lambda g, y, a, b: times(g, _over_squares(b, a, b)),
        lambda g, y, a, b: -times(g, _over_squares(a, a, b)),
    ),
    "asinh": (lambda g, y, x: over(g, apply("hypot", x, 1)),),
    "acosh": (lambda g, y, x: times(g, apply("rsqrt", x - 1) * apply("rsqrt", x + 1)),),
    "atanh": (lambda g, y, x: over(g, (1 - x) * (1 + x)),),
    **dict.fromkeys(("floor", "ceil", "round", "trunc", "floordiv"), ()),
}
