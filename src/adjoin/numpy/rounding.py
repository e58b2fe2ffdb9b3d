"""Rounding, the special values of floats, and closeness."""

from __future__ import annotations

import math
from typing import Any

from adjoin import te
from adjoin.language.linear import by_parts
from adjoin.language.scalar import Expr, as_float
from adjoin.language.tensor import as_tensor, broadcast
from adjoin.numpy import arithmetic, creation, datatypes, operands, reductions


@by_parts
def round(a: Any, /, decimals: int = 0) -> Any:
    """`a` rounded to a number of decimal places. Ties go to even."""
    places = operands.integer("decimals", decimals)
    scale = 10.0 ** min(abs(places), 308)

    def formula(x: Expr) -> Any:
        if not x.element.is_float:
            return x if places >= 0 else (te.round(x.astype("float64") / scale) * scale).astype(x.element)
        if places < 0:
            return te.round(x / scale) * scale
        return te.if_then_else(te.isfinite(x * scale), te.round(x * scale) / scale, x)

    return broadcast("round", formula, [a]) if places else te.round(a)


@by_parts
def rint(x: Any, /) -> Any:
    """The nearest integer, as a float. Ties go to even."""
    return broadcast("rint", lambda x: te.round(as_float(x)), [x])


def modf(x: Any) -> tuple[Any, Any]:
    """The fractional and the integral part, each with the sign of `x`."""
    whole = broadcast("trunc", lambda x: te.trunc(as_float(x)), [x])
    rest = arithmetic.where(te.isinf(x), 0, arithmetic.subtract(x, whole))
    return te.copysign(rest, x), whole


def signbit(x: Any) -> Any:
    """Whether the sign is negative, as that of -0.0 is."""
    return broadcast("signbit", lambda x: te.copysign(1, x) < 0, [x])


def isposinf(x: Any) -> Any:
    """Whether `x` is plus infinity."""
    return arithmetic.equal(x, math.inf)


def isneginf(x: Any) -> Any:
    """Whether `x` is minus infinity."""
    return arithmetic.equal(x, -math.inf)


def nextafter(x1: Any, x2: Any) -> Any:
    """The float next to `x1` in the direction of `x2`."""
    dtype = operands.common([x1, x2, 0.0])
    limits = datatypes.finfo(dtype)

    def formula(x: Expr, target: Expr) -> Any:
        # 5/8 of eps is between a half and one and a half of the gap on either side, so the sum rounds to the
        # neighbour. Small numbers are scaled, so that the step itself is not rounded as a subnormal.
        scale = te.if_then_else(abs(x) < 1, te.const(limits.eps**-1 * 16, dtype), 1)
        step = te.max(abs(x * scale) * (0.625 * limits.eps), limits.smallest_subnormal * scale)
        moved = (x * scale + te.if_then_else(target > x, step, -step)) / scale
        moved = te.if_then_else(te.isinf(x), te.copysign(limits.max, x), moved)
        moved = te.if_then_else(moved == 0, te.copysign(0, x), moved)
        return te.if_then_else(x == target, target, te.if_then_else(te.isnan(target), target, moved))

    return broadcast("nextafter", formula, [operands.converted(one, dtype) for one in (x1, x2)])


@by_parts
def nan_to_num(x: Any, /, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    """`x` with numbers for NaN and the infinities; by default, 0 and the ends of its dtype's range."""
    operands.choice("copy", copy, (True,))
    values = operands.own(x)
    if values.dtype.kind != "f":
        return values
    largest = datatypes.finfo(values).max
    given = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    for test, number in zip([test(values) for test in (te.isnan, isposinf, isneginf)], given, strict=True):
        values = arithmetic.where(test, operands.converted(number, values.dtype), values)
    return values


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    # As in a comparison, float32 would take neighbouring integers for one.
    given = (a, b) if operands.common([a, b]).kind in "fc" else (operands.converted(one, "float64") for one in (a, b))
    _, [x, y] = operands.widened(*given)
    close = (abs(x - y) <= atol + rtol * abs(y)) & te.isfinite(abs(y)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `isclose` holds everywhere."""
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    """Whether the shapes and all the elements are equal."""
    x, y = as_tensor(a1), as_tensor(a2)
    if x.ndim != y.ndim or not all(m == n for m, n in zip(x.shape, y.shape, strict=True)):
        return creation.full((), False)
    return reductions.all((x == y) | ((x != x) & (y != y)) if equal_nan else x == y)
