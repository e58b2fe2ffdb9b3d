"""Elementwise functions. Each takes expressions, or tensors, which it broadcasts; `te` and `topi` share them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from adjoin.language.scalar import SCALARS, Expr, apply, scalar
from adjoin.language.tensor import as_tensor, broadcast, is_complex, operate


def _unary(operation: str, name: str = "") -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return operate(operation, x)

    function.__name__ = function.__qualname__ = name or operation
    function.__doc__ = f"Elementwise `{name or operation}`."
    return function


def binary(operation: str, name: str = "", swap: bool = False) -> Callable[[Any, Any], Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        return operate(operation, rhs, lhs) if swap else operate(operation, lhs, rhs)

    function.__name__ = function.__qualname__ = name or operation
    function.__doc__ = f"Elementwise `{name or operation}`, with broadcasting."
    return function


exp, exp2, expm1, sigmoid = map(_unary, ("exp", "exp2", "expm1", "sigmoid"))
log, log2, log10, log1p = map(_unary, ("log", "log2", "log10", "log1p"))
sqrt, rsqrt, erf, erfc, abs = map(_unary, ("sqrt", "rsqrt", "erf", "erfc", "abs"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
floor, ceil, trunc, round = map(_unary, ("floor", "ceil", "trunc", "round"))
negative = _unary("neg", "negative")
atan2, hypot, copysign, fmod = map(binary, ("atan2", "hypot", "copysign", "fmod"))
power, floordiv, floormod = binary("pow", "power"), binary("floordiv"), binary("mod", "floormod")


def if_then_else(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds, else `y`. The other is not read, and gets a gradient of exactly 0."""
    return operate("select", condition, x, y)


def clip(x: Any, a_min: Any, a_max: Any) -> Any:
    """`x` limited to the range from `a_min` to `a_max`. The gradient passes at both ends. None is no limit."""

    def limited(x: Expr, *given: Expr) -> Expr:
        limits = iter(given)
        low = next(limits) if a_min is not None else None
        high = next(limits) if a_max is not None else None
        if low is not None and high is not None:
            return apply("clip", x, low, high)
        if low is not None:
            return apply("select", (x < low) | (low != low), low, x)
        return x if high is None else apply("select", (high < x) | (high != high), high, x)

    return broadcast("clip", limited, [x, *(limit for limit in (a_min, a_max) if limit is not None)])


def cast(x: Any, dtype: Any) -> Any:
    """`x` in another dtype. From a float to an integer it truncates and saturates, and NaN gives 0."""
    return (scalar(x) if isinstance(x, SCALARS) else as_tensor(x)).astype(dtype)


def _real_or_complex(name: str, of_real: Callable[[Expr], Expr], x: Any) -> Any:
    return operate(name, x) if is_complex(x) else broadcast(name, of_real, [x])


def sign(x: Any) -> Any:
    """-1, 0 or 1, and NaN for NaN. Its gradient is 0. Of a complex number, `x / abs(x)` or 0."""

    def of(x: Expr) -> Expr:
        negative = x if x.element.kind in ("bool", "uint") else apply("select", x < 0, -1, apply("trunc", x))
        return x if x.element.kind == "bool" else apply("select", x > 0, 1, negative)

    return _real_or_complex("sign", of, x)


def isnan(x: Any) -> Any:
    """Whether `x` is NaN."""
    return _real_or_complex("isnan", lambda x: x != x, x)


def isinf(x: Any) -> Any:
    """Whether `x` is an infinity."""
    return _real_or_complex("isinf", lambda x: apply("abs", x) == math.inf, x)


def isfinite(x: Any) -> Any:
    """Whether `x` is neither NaN nor an infinity."""
    return _real_or_complex("isfinite", lambda x: apply("abs", x) < math.inf, x)
