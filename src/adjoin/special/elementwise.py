"""Special functions of one element. Those that are operations have their formulas in `mathlib`."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from adjoin import te
from adjoin.ir.dtypes import FLOAT64
from adjoin.language.scalar import Expr, apply, common_dtype, scalar
from adjoin.language.tensor import broadcast

where = te.if_then_else


def of_floats(name: str, formula: Callable[..., Any], *operands: Any) -> Any:
    """One stage of `formula`, whose operands all have the float dtype in which they meet."""

    def on_elements(*elements: Expr) -> Any:
        dtype, weak = common_dtype([*elements, scalar(0.0)])
        working = FLOAT64 if weak else dtype.arithmetic
        return formula(*(Expr(element.astype(working).node, dtype, weak) for element in elements))

    return broadcast(name, on_elements, operands)


def _operation(name: str, doc: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return of_floats(name, functools.partial(apply, name), x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


erfinv = _operation("erfinv", "The inverse of `erf`.")
ndtr = _operation("ndtr", "The standard normal distribution function.")
ndtri = _operation("ndtri", "The inverse of `ndtr`.")
gammaln = _operation("gammaln", "The logarithm of the absolute value of the gamma function.")
digamma = _operation("digamma", "The derivative of `gammaln`.")


def logit(x: Any) -> Any:
    """`log(x / (1 - x))`, the inverse of `expit`."""

    def formula(p: Expr) -> Any:
        # The two logarithms would cancel in the middle, and the quotient has no gradient at the ends.
        return where(abs(p - 0.5) < 0.25, te.log1p((2 * p - 1) / (1 - p)), te.log(p) - te.log1p(-p))

    return of_floats("logit", formula, x)


def xlogy(x: Any, y: Any) -> Any:
    """`x * log(y)`, but 0 where `x` is 0 and `y` is not NaN."""

    def formula(x: Expr, y: Expr) -> Any:
        # The product stays wherever it is finite, since its gradient for x is not 0.
        return where((x == 0) & ((y <= 0) | (y == math.inf)), 0, x * te.log(y) + 0.0)

    return of_floats("xlogy", formula, x, y)


def _polynomial(x: Expr, ratios: Sequence[float]) -> Any:
    """The series that starts with 1, given the ratio of each coefficient to the one before."""
    *lower, last = itertools.accumulate(ratios, operator.mul, initial=1.0)
    return functools.reduce(lambda total, c: apply("fma", total, x, c), reversed(lower), scalar(last))


# The series below are the functions' own and not fitted, so their derivatives of any order converge too.


def log_ndtr(x: Any) -> Any:
    """`log(ndtr(x))`, also where `ndtr(x)` is all but 0 or 1."""

    def formula(x: Expr) -> Any:
        terms = 20 if x.node.dtype is FLOAT64 else 7
        series = _polynomial((1 / x) ** 2, [1 - 2 * k for k in range(1, terms)])
        far = -0.5 * x * x + (te.log(series / -x) - math.log(2 * math.pi) / 2)
        tail = apply("ndtr", where(x > 0, -x, x))
        return where(x < -10, where(x == -math.inf, x * abs(x), far), where(x > 0, te.log1p(-tail), te.log(tail)))

    return of_floats("log_ndtr", formula, x)


def _scaled_bessel(order: int, x: Expr) -> Any:
    """The power series, and from where that is long the asymptotic one."""
    limit, powers, inverse_powers = (20, 37, 26) if x.node.dtype is FLOAT64 else (9, 17, 14)
    size = abs(x)
    # In (x / 8)², so that no coefficient underflows. The series magnifies the rounding of that square by about x / 2.
    square = (x / 8) ** 2
    series = _polynomial(square, [16 / (k * (k + order)) for k in range(1, powers)])
    lost = apply("fma", x / 8, x / 8, -square) * (32 / (size + 1))
    near = apply("fma", series, lost, series) * te.exp(-size)
    ratios = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, inverse_powers)]
    far = _polynomial(1 / size, ratios) * te.rsqrt(size) * (1 / math.sqrt(2 * math.pi))
    return where(size < limit, near * (x / 2), where(x < 0, -far, far)) if order else where(size < limit, near, far)


def i0e(x: Any) -> Any:
    """`exp(-|x|)` times the modified Bessel function of order 0."""
    return of_floats("i0e", functools.partial(_scaled_bessel, 0), x)


def i1e(x: Any) -> Any:
    """`exp(-|x|)` times the modified Bessel function of order 1."""
    return of_floats("i1e", functools.partial(_scaled_bessel, 1), x)
