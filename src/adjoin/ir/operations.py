"""What each operation means, as a function of NumPy values. Constant folding and the reference target use it.

Operands share one dtype, which is never half precision, except where a note says otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from adjoin.ir import special, threefry
from adjoin.ir.dtypes import BOOL, FLOAT32, DType

Meaning = Callable[..., Any]


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind == "f":
        return np.power(base.astype(np.float64), exponent.astype(np.float64)).astype(base.dtype)
    unit = np.power(base, exponent & 1)
    return np.where(exponent < 0, np.where(np.abs(base) == 1, unit, 0), np.power(base, np.maximum(exponent, 0)))


def _in_double(function: Meaning) -> Meaning:
    return lambda *operands: function(*(a.astype(np.float64) for a in operands))


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _ordinal(x: Any) -> Any:
    size = np.asarray(np.abs(x)).view(f"int{8 * x.itemsize}")
    return np.where(x != x, np.iinfo(size.dtype).max, np.where(x < 0, -size, size))


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    return total, (a - (total - (total - a))) + (b - (total - a))


def _odd_sum(a: Any, b: Any) -> Any:
    """A float64 sum whose last bit is set if it is inexact, so that a later rounding sees no false tie."""
    total, lost = _two_sum(a, b)
    is_wrong = (abs(lost) > 0) & (np.asarray(total).view(np.int64) & 1 == 0)
    return np.where(is_wrong, np.nextafter(total, np.copysign(np.inf, lost)), total)


def _fma(a: Any, b: Any, c: Any) -> Any:
    if a.dtype == np.float32:
        return _odd_sum(a.astype(np.float64) * b, c.astype(np.float64))
    a, b, c = np.broadcast_arrays(a, b, c)
    # Halves of 26 bits multiply exactly.
    (a1, a2), (b1, b2) = ((high := x * (2**27 + 1) - (x * (2**27 + 1) - x), x - high) for x in (a, b))
    product = a * b
    total, lost = _two_sum(product, c)
    rest = _odd_sum(lost, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2)
    are_finite = np.isfinite(a) & np.isfinite(b)
    is_plain = ~(are_finite & np.isfinite(c)) | (a == 0) | (b == 0)
    result = np.where(is_plain, np.where(are_finite & ~np.isfinite(c), c, product + c), total + rest)
    for at in map(tuple, np.argwhere(~is_plain & ~(np.isfinite(result) & (abs(product) > 2.0**-900)))):
        exact = Fraction(a[at]) * Fraction(b[at]) + Fraction(c[at])
        result[at] = exact if abs(exact) < 2**1024 - 2**970 else math.inf if exact > 0 else -math.inf
    return result


COMPARISONS: dict[str, Meaning] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "nonneg": lambda index: index >= 0,  # the one form of every condition on indices
}

# Every target gives exactly these results, so they may be folded.
EXACT: dict[str, Meaning] = {
    **COMPARISONS,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,  # floats
    "fma": _fma,  # a·b + c of floats, rounded once
    "neg": np.negative,
    "abs": np.abs,
    "min": lambda a, b: np.where((a < b) | (a != a), a, b),
    "max": lambda a, b: np.where((a > b) | (a != a), a, b),
    "clip": lambda x, low, high: EXACT["min"](high, EXACT["max"](low, x)),
    "floordiv": np.floor_divide,
    "quotient": lambda a, b: a // np.maximum(b, 1),  # of indices; see `index.floordiv`
    "mod": np.mod,
    "fmod": np.fmod,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.round,  # unlike rint, it leaves integers as they are
    "copysign": np.copysign,
    "ordinal": _ordinal,  # an integer of a float's width that sorts as it does, with NaN as the greatest
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
    "shl": np.left_shift,  # a count that is negative or past the width shifts every bit out
    "shr": np.right_shift,
    # The two words of the hash of a key and a counter, which have two uint32 each.
    "threefry_high": lambda *words: threefry.hashed(*words)[0],
    "threefry_low": lambda *words: threefry.hashed(*words)[1],
    "not": np.logical_not,
    # These three need their later operands only where the first one calls for them.
    "and": np.logical_and,
    "or": np.logical_or,
    "select": np.where,
    # An adjoint times, or over, a partial derivative: zero stays zero whatever the other is.
    "adjoint_mul": lambda adjoint, partial: np.where(adjoint == 0, 0, adjoint * partial),
    "adjoint_div": lambda adjoint, partial: np.where(adjoint == 0, 0, adjoint / partial),
    "tangent_mul": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),  # either zero stays zero
}

SIMPLE_EXPONENTS = [halves / 2 for halves in range(-8, 15) if halves]  # each takes at most seven roundings

# Each target has its own approximation of these.
FUNCTIONS: dict[str, Meaning] = {
    "pow": _power,  # integers too
    # To a constant of `SIMPLE_EXPONENTS`. Tracing chooses it, so every copy of a formula rounds alike.
    "simple_pow": _power,
    "erf": _in_double(np.vectorize(math.erf, otypes=[np.float64])),
    "erfc": _in_double(np.vectorize(math.erfc, otypes=[np.float64])),
    **{name: _in_double(getattr(special, name)) for name in ("erfinv", "ndtr", "ndtri", "gammaln", "digamma")},
    "sigmoid": _in_double(_sigmoid),
    "rsqrt": _in_double(lambda x: 1 / np.sqrt(x)),
    **{
        name: _in_double(getattr(np, name))
        for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "hypot")
    },
    **{name: _in_double(getattr(np, name)) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        f"a{name}": _in_double(getattr(np, f"arc{name}"))
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
}


def evaluate(name: str, dtype: DType, *operands: Any) -> Any:
    with np.errstate(all="ignore"):
        if name == "cast":
            return convert(np.asarray(operands[0]), dtype)
        return np.asarray((EXACT.get(name) or FUNCTIONS[name])(*operands)).astype(dtype.numpy, copy=False)


def convert(values: Any, dtype: DType) -> Any:
    """The `cast` operation: one rounding to a float; truncation with saturation from a float to an integer."""
    if values.dtype.kind not in "biu" and values.dtype.itemsize == 2:
        values = values.astype(np.float32)
    if dtype is BOOL:
        return values != 0
    if dtype.is_half and values.dtype != np.float32:
        values = _round_to_odd(_to_double(values))
    if not (dtype.is_integer and values.dtype.kind == "f"):
        return values.astype(dtype.numpy)
    wide = values.astype(np.float64)
    above, below = wide >= float(dtype.highest + 1), wide <= float(dtype.lowest)
    inside = np.where(above | below | np.isnan(wide), 0, wide).astype(dtype.numpy)
    return np.where(above, dtype.numpy.type(dtype.highest), np.where(below, dtype.numpy.type(dtype.lowest), inside))


def _to_double(values: Any) -> Any:
    """A float64 that rounds to half precision as `values` do."""
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8:
        # Where float64 would round, the low 12 bits matter only in whether any is set.
        low = values & 0xFFF
        values = np.where((np.abs(values.astype(np.float64)) >= 2**53) & (low != 0), (values ^ low) | 0x800, values)
    return values.astype(np.float64)


def _round_to_odd(wide: Any) -> Any:
    """The float32 from which rounding to half precision gives what rounding `wide` directly would."""
    near = wide.astype(FLOAT32.numpy)
    toward_zero = near.view(np.uint32) - (np.abs(near) > np.abs(wide)).astype(np.uint32)
    return np.asarray(toward_zero | (near != wide).astype(np.uint32)).view(np.float32)
