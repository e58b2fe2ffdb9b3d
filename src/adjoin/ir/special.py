"""The special functions that NumPy lacks, on float64 arrays. They share no coefficient with `mathlib`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

# Those of even order, from the second.
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_DIGAMMA_ROOT = 1.4616321449683622, 9.549995429965697e-17  # their sum

_erf, _erfc, _lgamma = (np.vectorize(f, otypes=[np.float64]) for f in (math.erf, math.erfc, math.lgamma))


def ndtr(x: Any) -> Any:
    x = np.clip(x, -40, 40)
    z = x * -math.sqrt(0.5)
    # The tail magnifies the rounding of z. Squares of float32 are exact, so they show what it was.
    x1, z1 = (v.astype(np.float32).astype(np.float64) for v in (x, z))
    excess = (z1 * z1 - x1 * x1 / 2) + ((z - z1) * (z + z1) - (x - x1) * (x + x1) / 2)
    return _erfc(z) / 2 * np.where(z > 1, 1 + excess, 1)


def _inverse(size: Any, rest: Any) -> Any:
    """The y whose erf is `size` and whose erfc is `rest`, by Halley's method on whichever is the smaller."""
    w = -np.log(rest * (1 + size))
    half = 4.33 - w / 2
    y = np.where(size < 1e-3, size * (math.sqrt(math.pi) / 2), np.sqrt(np.sqrt(half * half + w / 0.147) - half))
    is_far, y = y > 26, np.array(y)  # where erfc is about to underflow
    for _ in range(4 if (w > 40).any() else 2):
        miss = np.where(size < 0.5, _erf(y) - size, rest - _erfc(y))
        step = miss * np.exp(y * y) * (math.sqrt(math.pi) / 2)
        series = functools.reduce(lambda total, k: 1 - k * total / (2 * y * y), (9, 7, 5, 3, 1), 1.0)
        far = np.sqrt(np.log(series / (y * math.sqrt(math.pi))) - np.log(rest)) if is_far.any() else y
        y = np.where(is_far, far, y - step / (1 + y * step))
    return np.where(rest > 0, y, np.where(rest == 0, np.inf, np.nan))


def erfinv(x: Any) -> Any:
    return np.copysign(_inverse(abs(x), 1 - abs(x)), x)


def ndtri(p: Any) -> Any:
    return np.copysign(_inverse(abs(2 * p - 1), 2 * np.minimum(p, 1 - p)), p - 0.5) * math.sqrt(2)


@functools.cache
def _taylor(x: float) -> list[float]:
    """Digamma's coefficients about `x`, from the first power's: each is a sum of `(x + k) ** -s` over all k."""

    def zeta(s: int, y: float = x + 20) -> float:
        rest = (b * math.comb(s + 2 * n, s - 1) / (2 * n + 2) * y ** -(s + 2 * n + 1) for n, b in enumerate(BERNOULLI))
        return math.fsum([*((x + k) ** -s for k in range(20)), y ** (1 - s) / (s - 1), y**-s / 2, *rest])

    return [(-1) ** s * zeta(s) for s in range(2, 60)]


def gammaln(x: Any) -> Any:
    is_infinite = ((x <= 0) & (x == np.floor(x))) | (x > 2.5599833278516383e305)
    # About its zeros at 1 and 2, where Python's has only a small absolute error.
    d = np.where(x < 1.5, x - 1, x - 2)
    integrated = [1 - np.euler_gamma, *(c / power for power, c in enumerate(_taylor(2.0), 2))]
    near = d * np.polyval(integrated[::-1], d) - np.where(x < 1.5, np.log1p(d), 0)
    return np.where(is_infinite, np.inf, np.where(abs(x - 1.75) < 1.25, near, _lgamma(np.where(is_infinite, 1, x))))


def digamma(x: Any) -> Any:
    y = np.where(x <= 0, 1 - x, x)
    series = [b / (2 * n) for n, b in enumerate(BERNOULLI, 1)]
    value = np.log(y + 12) - 0.5 / (y + 12) - np.polyval([*series[::-1], 0], (y + 12) ** -2.0)
    value = value - sum(1 / (y + k) for k in reversed(range(12)))
    d = (y - _DIGAMMA_ROOT[0]) - _DIGAMMA_ROOT[1]
    value = np.where(abs(d) < 0.7, d * np.polyval(_taylor(_DIGAMMA_ROOT[0])[::-1], d), value)
    turn = x - np.round(x)
    reflected = np.where(turn == 0, np.nan, value - np.pi / np.tan(np.pi * turn))
    return np.where(x < 0, reflected, np.where(x == 0, -1 / x, value))
