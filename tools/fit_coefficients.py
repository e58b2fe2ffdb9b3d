"""Regenerate src/adjoin/mathlib/coefficients.py: `python tools/fit_coefficients.py`. Needs mpmath.

Each polynomial is the best of its length, found by Remez's exchange on a grid, and then rounded.
"""

from __future__ import annotations

import functools
import itertools
import struct
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]

mp.dps = 80

Real = Any  # an mpmath number
OUTPUT = Path(__file__).resolve().parents[1] / "src" / "adjoin" / "mathlib" / "coefficients.py"
PRECISION = {"FLOAT32": 24, "FLOAT64": 53}
GRID_POINTS = 1200  # even, so that the middle of a symmetric interval, where the targets are 0 / 0, is not one
TWO_OVER_PI_BITS = 1216  # enough for the largest float64


@dataclass(frozen=True)
class Fit:
    """Minimise the largest `|weight(t)·(P(t) - target(t))|`, which is the relative error of the whole formula."""

    name: str
    formula: str
    terms: dict[str, int]
    interval: tuple[Real, Real]
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]


def odd_series(name: str, function: Callable[[Real], Real], limit: Real, terms: dict[str, int]) -> Fit:
    return Fit(
        name,
        f"{name.lower()}(x) = x + x³·P(x²) for |x| <= {mp.nstr(limit, 3)}",
        terms,
        (0, mp.mpf(limit) ** 2),
        target=lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        weight=lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def twice_atanh(square: Real) -> Real:
    return 2 * mp.atanh(mp.sqrt(square))


def float32(number: Real) -> float:
    return float(struct.unpack("f", struct.pack("f", float(number)))[0])


# u - k·u³ peaks at u = 1 / √(3k), with two thirds of that value. These take 9/4 to 3/2, and 3/2 to 1.
ERF_CUBICS = (float32(16 / 243), float32(4 / 27))


def erf_under_cubics(x: Real) -> tuple[Real, Real]:
    """The `u` that the cubics take to `erf(x)`, and their slope there."""
    u, slope = mp.erf(x), 1
    for k in reversed(ERF_CUBICS):
        peak = 1 / mp.sqrt(3 * mp.mpf(k))
        u = 2 * peak * mp.sin(mp.asin(1.5 * u / peak) / 3)  # by the formula for sin 3θ
        slope *= 1 - (u / peak) ** 2
    return u, slope


ERFC_CENTRE = 3


def erfc_exponent(t: Real) -> Real:
    x = ERFC_CENTRE * (1 + t) / (1 - t)
    return mp.log((1 + 2 * x) * mp.erfc(x)) + x**2


def erfc_fit(dtype: str, terms: int, limit: float) -> Fit:
    low, high = (mp.mpf(x - ERFC_CENTRE) / (x + ERFC_CENTRE) for x in (0.5, limit))
    formula = "erfc(x) = exp(-x² + P(t)) / (1 + 2x) with t = (x - centre) / (x + centre), from x = ½ until it vanishes"
    return Fit("ERFC", formula, {dtype: terms}, (low, high), target=erfc_exponent, weight=lambda t: 1)


# Where each piece of erfinv after the first starts, in w, and the centre of its polynomial. Only ndtri needs the last.
ERFINV_PIECES = {"TAIL": (6.25, 0.5), "FAR": (37, 0.3125)}
ERFINV_TAIL_START = ERFINV_PIECES["TAIL"][0]


def erfinv_ratio(w: Real) -> Real:
    """`erfinv(x) / x`, where `1 - x² = exp(-w)`. It is solved through erfc, since x may be 1 to hundreds of digits."""
    x = mp.sqrt(-mp.expm1(-w))
    y = mp.sqrt(w)
    for _ in range(7):  # Newton's method, on the logarithm
        rest = mp.erfc(y)
        y += (mp.log(rest * (1 + x)) + w) * rest * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y / x


def relative(name: str, formula: str, terms: dict[str, int], interval: Any, target: Callable[[Real], Real]) -> Fit:
    target = functools.cache(target)
    return Fit(name, formula, terms, interval, target, weight=lambda t: 1 / target(t))


def erfinv_fit(piece: str, terms: dict[str, int], end: float) -> Fit:
    start, centre = ERFINV_PIECES[piece]
    return relative(
        f"ERFINV_{piece}",
        f"erfinv(x) = x·√w·P(w^-¼ - centre) for {start} <= w <= {end}",
        terms,
        [mp.mpf(w) ** -0.25 - centre for w in (end, start)],
        lambda t: erfinv_ratio((t + centre) ** -4) * (t + centre) ** 2,
    )


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)


def digamma_rest(t: Real) -> Real:
    x = 1 / (t + 0.5)
    return (mp.digamma(x) - mp.log(x / DIGAMMA_ROOT)) * x / (x - DIGAMMA_ROOT)


# A rounded quotient picks the multiple to take off, so a reduced argument can pass its ideal limit a little.
HALF_LN2 = 1.0002 * mp.ln2 / 2
QUARTER_PI = 1.015 * mp.pi / 4

FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r + r²·P(r) for |r| <= ln 2 / 2",
        {"FLOAT32": 5, "FLOAT64": 10},
        (-HALF_LN2, HALF_LN2),
        target=lambda r: (mp.expm1(r) - r) / r**2,
        weight=lambda r: r**2 / mp.exp(r),
    ),
    Fit(
        "SHORT_EXP",
        "exp(r) = 1 + r·P(r) for |r| <= ln 2 / 2",
        {"FLOAT32": 5, "FLOAT64": 11},
        (-HALF_LN2, HALF_LN2),
        target=lambda r: mp.expm1(r) / r,
        weight=lambda r: r / mp.exp(r),
    ),
    odd_series("TANH", mp.tanh, HALF_LN2 / 2, {"FLOAT32": 2, "FLOAT64": 6}),
    odd_series("SINH", mp.sinh, 1, {"FLOAT32": 3, "FLOAT64": 7}),
    Fit(
        "LOG1P",
        "log(1 + f) = f + f²·P(f) for √½ <= 1 + f <= √2",
        {"FLOAT32": 8},
        (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1),
        target=lambda f: (mp.log1p(f) - f) / f**2,
        weight=lambda f: f**2 / mp.log1p(f),
    ),
    Fit(
        "LOG_RATIO",
        "log((1 + s) / (1 - s)) = 2s + ⅔s³ + s⁵·P(s²) for |s| <= 3 - 2√2",
        {"FLOAT32": 3, "FLOAT64": 7},
        (0, (3 - 2 * mp.sqrt(2)) ** 2),
        target=lambda z: (twice_atanh(z) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        weight=lambda z: z**2 * mp.sqrt(z) / twice_atanh(z),
    ),
    odd_series("SIN", mp.sin, QUARTER_PI, {"FLOAT32": 3, "FLOAT64": 6}),
    Fit(
        "COS",
        f"cos(x) = 1 + x²·P(x²) for |x| <= {mp.nstr(QUARTER_PI, 3)}",
        {"FLOAT32": 4, "FLOAT64": 7},
        (0, QUARTER_PI**2),
        target=lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        weight=lambda z: z / mp.cos(mp.sqrt(z)),
    ),
    odd_series("TAN", mp.tan, QUARTER_PI, {"FLOAT32": 6, "FLOAT64": 14}),
    odd_series("ASIN", mp.asin, 0.5, {"FLOAT32": 5, "FLOAT64": 12}),
    odd_series("ATAN", mp.atan, 1, {"FLOAT32": 8, "FLOAT64": 20}),
    Fit(
        "ERF",
        "erf(x) = x + x·P(x²) for |x| <= 1",
        {"FLOAT32": 7, "FLOAT64": 12},
        (0, 1),
        target=lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        weight=lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
    ),
    Fit(
        "ERF_UNDER_CUBICS",
        "erf(x) = x + x·P(x²), passed through u - k·u³ for each k of ERF_CUBICS, until erf is all but 1",
        {"FLOAT32": 6},
        (0, 3.75**2),
        target=lambda z: erf_under_cubics(mp.sqrt(z))[0] / mp.sqrt(z) - 1,
        weight=lambda z: erf_under_cubics(mp.sqrt(z))[1] * mp.sqrt(z) / mp.erf(mp.sqrt(z)),
    ),
    erfc_fit("FLOAT32", 12, limit=10.1),
    erfc_fit("FLOAT64", 29, limit=27.3),
    relative(
        "ERFINV",
        "erfinv(x) = x·P(w - start / 2) with w = -log(1 - x²), until the tail starts",
        {"FLOAT32": 10, "FLOAT64": 24},
        (-ERFINV_TAIL_START / 2, ERFINV_TAIL_START / 2),
        lambda t: erfinv_ratio(t + ERFINV_TAIL_START / 2),
    ),
    erfinv_fit("TAIL", {"FLOAT32": 10, "FLOAT64": 28}, end=ERFINV_PIECES["FAR"][0]),
    erfinv_fit("FAR", {"FLOAT32": 6, "FLOAT64": 17}, end=745),
    relative(
        "GAMMALN",
        "gammaln(2 + d) = d·(1 + d)·P(d) for |d| <= 1",
        {"FLOAT32": 13, "FLOAT64": 28},
        (-1, 1),
        lambda d: mp.loggamma(2 + d) / (d * (1 + d)),
    ),
    Fit(
        "STIRLING",
        "gammaln(x) = (x - ½)·(log x - 1) + (log 2π - 1) / 2 + P(1 / x²) / x for x >= 3",
        {"FLOAT32": 3, "FLOAT64": 10},
        (0, mp.mpf(1) / 9),
        target=lambda z: (mp.loggamma(x := z**-0.5) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x,
        weight=lambda z: mp.sqrt(z),
    ),
    relative(
        "DIGAMMA",
        "digamma(x) = log(x / root) + (x - root) / x·P(1 / x - ½) for x >= 1",
        {"FLOAT32": 9, "FLOAT64": 23},
        (-0.5, 0.5),
        digamma_rest,
    ),
]


def alternating_peaks(errors: list[Real], count: int) -> list[int]:
    """Where the error is largest in each of `count` consecutive runs of one sign."""
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit, terms: int) -> tuple[list[Real], Real]:
    """The coefficients, constant term first, and their largest error."""
    low, high = fit.interval
    grid = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * GRID_POINTS)) ** 2 for i in range(GRID_POINTS)]
    targets, weights = [fit.target(t) for t in grid], [abs(fit.weight(t)) for t in grid]
    reference = [GRID_POINTS * (2 * k + 1) // (2 * terms + 2) for k in range(terms + 1)]
    for _ in range(100):
        rows = [[grid[i] ** p for p in range(terms)] + [(-1) ** k / weights[i]] for k, i in enumerate(reference)]
        *coefficients, _level = mp.lu_solve(mp.matrix(rows), [targets[i] for i in reference])
        highest_first = coefficients[::-1]
        errors = [w * (mp.polyval(highest_first, t) - y) for t, y, w in zip(grid, targets, weights, strict=True)]
        previous, reference = reference, alternating_peaks(errors, terms + 1)
        if reference == previous:
            return coefficients, max(map(abs, errors))
    raise ArithmeticError(f"the fit of {fit.name} with {terms} terms does not settle")


def literal(number: Real, dtype: str) -> str:
    return repr(float(number) if dtype == "FLOAT64" else float32(number))


def entry_source(fit: Fit, dtype: str) -> str:
    coefficients, error = remez(fit, fit.terms[dtype])
    numbers = ", ".join(literal(c, dtype) for c in coefficients) + ","
    rows = textwrap.fill(numbers, 120, initial_indent=" " * 8, subsequent_indent=" " * 8, break_on_hyphens=False)
    bits = PRECISION[dtype]
    return f"    {dtype}: (  # relative error {float(error * 2**bits):.2g} × 2^-{bits} before rounding\n{rows}\n    ),"


def table_source(fits: list[Fit]) -> str:
    """One table, from the fits that share its name."""
    entries = [entry_source(fit, dtype) for fit in fits for dtype in fit.terms]
    return "\n".join([f"# {fits[0].formula}", f"{fits[0].name}: Polynomials = {{", *entries, "}"])


def constants_source() -> str:
    named = {"PI": mp.pi, "LN2": mp.ln2, "LN10": mp.ln10, "DIGAMMA_ROOT": DIGAMMA_ROOT}
    lines = [f'{name} = Fraction("{mp.nstr(value, 60)}")' for name, value in named.items()]
    lines += [f"ERF_CUBICS = {ERF_CUBICS}", f"ERFC_CENTRE = {ERFC_CENTRE}"]
    lines += [f"ERFINV_{name}_START, ERFINV_{name}_CENTRE = {a}, {b}" for name, (a, b) in ERFINV_PIECES.items()]
    with mp.workprec(TWO_OVER_PI_BITS + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_BITS)):x}"
    lines += ["", "# The hexadecimal digits of 2 / π after the point.", "TWO_OVER_PI = ("]
    return "\n".join([*lines, *(f'    "{row}"' for row in textwrap.wrap(digits, 104)), ")"])


HEADER = '''"""Constants, and polynomials with the constant term first. Generated by tools/fit_coefficients.py."""

from fractions import Fraction

from adjoin.ir.dtypes import FLOAT32, FLOAT64, DType

Polynomials = dict[DType, tuple[float, ...]]'''


def main() -> None:
    by_name = itertools.groupby(FITS, key=lambda fit: fit.name)
    tables = "# fmt: off\n" + "\n\n".join(table_source(list(fits)) for _, fits in by_name)
    OUTPUT.write_text("\n\n".join([HEADER, constants_source(), tables]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
