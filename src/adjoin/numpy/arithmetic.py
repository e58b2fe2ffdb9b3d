"""Arithmetic, comparisons and logic, with NumPy's broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from adjoin.errors import TraceError
from adjoin.ir import dtypes
from adjoin.language import functions
from adjoin.language.functions import binary
from adjoin.language.methods import Array
from adjoin.language.scalar import SCALARS, is_integer
from adjoin.language.tensor import as_tensor, broadcast, is_complex, operate

add, subtract, multiply = binary("add"), binary("sub", "subtract"), binary("mul", "multiply")
divide, floor_divide = binary("div", "divide"), binary("floordiv", "floor_divide")
remainder = binary("mod", "remainder")
maximum, minimum = binary("max", "maximum"), binary("min", "minimum")
equal, not_equal = binary("eq", "equal"), binary("ne", "not_equal")
less, less_equal = binary("lt", "less"), binary("le", "less_equal")
greater, greater_equal = binary("lt", "greater", swap=True), binary("le", "greater_equal", swap=True)
bitwise_and, bitwise_or = binary("bitand", "bitwise_and"), binary("bitor", "bitwise_or")
bitwise_xor = binary("bitxor", "bitwise_xor")
left_shift, right_shift = binary("shl", "left_shift"), binary("shr", "right_shift")


def invert(x: Any) -> Any:
    """Every bit of `x` inverted."""
    return operate("invert", x)


def positive(x: Any) -> Any:
    """A copy of `x`."""
    return +(x if isinstance(x, SCALARS) else as_tensor(x))


def sign(x: Any) -> Any:
    """-1, 0 or 1, and NaN for NaN. Of a complex number, `x / abs(x)` or 0. Unlike `te.sign`, it never gives -0.0."""
    found = functions.sign(x)
    return found + 0 if found.dtype.kind == "f" else found


def square(x: Any) -> Any:
    """`x * x`."""
    return operate("mul", x, x)


def reciprocal(x: Any) -> Any:
    """`1 / x`, which is a float for an integer too."""
    return operate("div", 1, x)


def divmod(x1: Any, x2: Any) -> tuple[Any, Any]:
    """`x1 // x2` and `x1 % x2`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def fmax(x1: Any, x2: Any) -> Any:
    """The greater, or the one that is not NaN."""
    return where(not_equal(x1, x1), x2, where(not_equal(x2, x2), x1, maximum(x1, x2)))


def fmin(x1: Any, x2: Any) -> Any:
    """The lesser, or the one that is not NaN."""
    return where(not_equal(x1, x1), x2, where(not_equal(x2, x2), x1, minimum(x1, x2)))


def clip(a: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Any:
    """`a` limited to a range, whose ends have either pair of names. The gradient passes at both. None is no limit."""
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if isinstance(a, Array) and a.dtype.kind in "iu":  # a limit that no element can pass need not fit the dtype
        element = dtypes.parse(a.dtype)
        low = None if is_integer(low) and low < element.lowest else low
        high = None if is_integer(high) and high > element.highest else high
    return functions.clip(a, low, high)


def _logical(name: str, operation: Callable[..., Any], *operands: Any) -> Any:
    real = [operate("ne", x, 0) if is_complex(x) else x for x in operands]
    return broadcast(name, lambda *items: operation(*(item.astype("bool") for item in items)), real)


def logical_and(lhs: Any, rhs: Any) -> Any:
    """Whether both are nonzero."""
    return _logical("logical_and", operator.and_, lhs, rhs)


def logical_or(lhs: Any, rhs: Any) -> Any:
    """Whether either is nonzero."""
    return _logical("logical_or", operator.or_, lhs, rhs)


def logical_xor(lhs: Any, rhs: Any) -> Any:
    """Whether exactly one is nonzero."""
    return _logical("logical_xor", operator.xor, lhs, rhs)


def logical_not(x: Any) -> Any:
    """Whether `x` is zero."""
    return _logical("logical_not", operator.invert, x)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition holds, else `y`. The other gets a gradient of exactly 0."""
    if x is None or y is None:
        raise TraceError("the shape of where(condition) would depend on data. Use where(condition, x, y).")
    return operate("select", condition, x, y)
