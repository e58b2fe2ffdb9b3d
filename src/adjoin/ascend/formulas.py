"""Each operation that the target has, in those that Huawei's compiler lowers faithfully.

The operands are float32 or conditions. Of its own formulas only erf is used: its sine, for one, is huge at 1e10, and
its power calls its library with too few arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from adjoin.ascend.mlir import Value


def _plain(operation: str) -> Callable[..., Value]:
    return lambda first, *others: first.apply(operation, *others)


_abs, _exp, _log, _sqrt = map(_plain, ("math.absf", "math.exp", "math.log", "math.sqrt"))
_floor, _ceil = _plain("math.floor"), _plain("math.ceil")
_max, _min = _plain("arith.maximumf"), _plain("arith.minimumf")


def _is(x: Value, number: Value | float) -> Value:
    return x.compare("oeq", number)


def _copysign(size: Value, sign: Value) -> Value:
    """The reciprocal shows the sign of a zero. A NaN counts as positive."""
    return _abs(size) * (sign + 1 / sign).compare("olt", 0).select(-1, 1)


def _sigmoid(x: Value) -> Value:
    small = _exp(_abs(x) * -1)
    return x.compare("olt", 0).select(small, 1) / (small + 1)


def _log1p(x: Value) -> Value:
    """The quotient makes up for the rounding of 1 + x."""
    whole = x + 1
    kept = whole - 1
    return _is(kept, 0).select(x, _log(whole) * _is(kept, x).select(1, x / kept))


def _expm1(x: Value) -> Value:
    """Near zero it is Taylor's series, whose next term is below float32's precision."""
    series = x.like(1 / math.factorial(8))
    for power in range(7, 0, -1):
        series = series * x + 1 / math.factorial(power)
    return _abs(x).compare("olt", 0.5).select(series * x, _exp(x) - 1)


def _tanh(x: Value) -> Value:
    # At 10 the result has long been 1, and the exponential is still finite.
    grown = _expm1(_min(_max(x, -10), 10) * 2)
    return grown / (grown + 2)


def _pow(x: Value, y: Value) -> Value:
    """With the special cases of C."""
    size = _is(_abs(x), 1).select(_is(y, y).select(1, y), _exp(y * _log(_abs(x))))
    of_whole = _is(_floor(y * 0.5) * 2, y).select(size, _copysign(size, x))
    of_fraction = _is(x, -math.inf).select(size, x.compare("olt", 0).select(math.nan, size))
    return _is(y, 0).select(1, _is(x, 1).select(1, _is(_floor(y), y).select(of_whole, of_fraction)))


FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: _plain(f"arith.{name}f") for name in ("add", "sub", "mul", "div")},
    "neg": lambda x: x * -1,
    "abs": _abs,
    "max": _max,
    "min": _min,
    "clip": lambda x, low, high: _min(_max(x, low), high),
    "copysign": _copysign,
    "floor": _floor,
    "ceil": _ceil,
    "trunc": lambda x: x.compare("olt", 0).select(_ceil(x), _floor(x)),
    "sqrt": _sqrt,
    "rsqrt": lambda x: 1 / _sqrt(x),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "log2": lambda x: _log(x) / math.log(2),
    "log10": lambda x: _log(x) / math.log(10),
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "erf": _plain("math.erf"),
    "pow": _pow,
    "simple_pow": _pow,
    "lt": lambda a, b: a.compare("olt", b),
    "le": lambda a, b: a.compare("ole", b),
    "eq": _is,
    "ne": lambda a, b: a.compare("une", b),
    "and": _plain("arith.andi"),
    "or": _plain("arith.ori"),
    "not": lambda condition: _is(condition.select(1, 0), 0),
    "select": Value.select,
    "adjoint_mul": lambda adjoint, partial: _is(adjoint, 0).select(0, adjoint * partial),
    "adjoint_div": lambda adjoint, partial: _is(adjoint, 0).select(0, adjoint / partial),
    "tangent_mul": lambda a, b: _is(a, 0).select(0, _is(b, 0).select(0, a * b)),
}

REDUCTIONS = {"sum": "arith.addf", "prod": "arith.mulf", "max": "arith.maximumf", "min": "arith.minimumf"}
