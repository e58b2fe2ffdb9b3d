"""Derivatives at every magnitude, against formulas in 60 digits. No step may leave the range that the answer is in."""

import itertools
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
from adjoin import te, topi

D = Decimal


def magnitudes(dtype):
    info = np.finfo(dtype)
    edges = [info.minexp - info.nmant + 2, info.minexp - 7, info.minexp - 1, info.maxexp - 1]
    middle = [sign * (info.maxexp // 2 + step) for sign in (-1, 1) for step in (-5, -2, 0, 1, 19)]
    return [0, *(np.ldexp(1.25 + at % 3 / 4, k) for at, k in enumerate([*edges, *middle, -17, -1, 0, 3, 30]))]


EXPONENTS = [2**-20, 2**-10, -(2**-10), 0.125, 0.5, -0.5, -0.875, 1.5, 2, 7, -3, 33, 40]

# The function, and its value and partial derivatives.
RULES = {
    "divide": (topi.divide, lambda a, b: (a / b, 1 / b, -a / b**2)),
    "atan2": (te.atan2, lambda a, b: (D(1), b / (a * a + b * b), -a / (a * a + b * b))),
    "hypot": (te.hypot, lambda a, b: (y := (a * a + b * b).sqrt(), a / y, b / y)),
    "power": (te.power, lambda a, b: (a**b, b * a ** (b - 1))),
    "sqrt": (te.sqrt, lambda x: (x.sqrt(), 1 / (2 * x.sqrt()))),
    "rsqrt": (te.rsqrt, lambda x: (1 / x.sqrt(), -1 / (2 * x * x.sqrt()))),
    "log": (te.log, lambda x: (x.ln(), 1 / x)),
    "log2": (te.log2, lambda x: (x.ln(), 1 / (x * D(2).ln()))),
    "log10": (te.log10, lambda x: (x.ln(), 1 / (x * D(10).ln()))),
    "log1p": (te.log1p, lambda x: ((1 + x).ln(), 1 / (1 + x))),
    "atan": (te.atan, lambda x: (D(1), 1 / (1 + x * x))),
    "asinh": (te.asinh, lambda x: (D(1), 1 / (1 + x * x).sqrt())),
    "acosh": (te.acosh, lambda x: ((x - 1).sqrt(), 1 / (x * x - 1).sqrt())),
}


def points(name, dtype):
    values = [sign * size for size in magnitudes(dtype) for sign in (1, -1)]
    if name == "power":
        # With a large exponent, a power that is subnormal can have a derivative that is not.
        steep = [(sign * 2 ** ((np.finfo(dtype).minexp - 12) / b), b) for b in (2**17, 2**17 + 1) for sign in (1, -1)]
        return [*itertools.product(values, EXPONENTS), *steep]
    return list(itertools.product(values, repeat=2 if name in ("divide", "atan2", "hypot") else 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", RULES)
def test_a_derivative_that_the_dtype_holds_is_right(name, dtype, run):
    function, exact = RULES[name]
    info, operands = np.finfo(dtype), np.array(points(name, dtype), dtype)
    with localcontext(prec=60, traps=[]):
        values, *wanted = np.array([[float(v) for v in exact(*map(D, row.tolist()))] for row in operands]).T
    got = run(lambda *xs: te.gradient(topi.sum(function(*xs)), list(xs)), *operands.T)
    # Some rules start from the value, which has few digits if it is subnormal.
    is_rough = (name in ("divide", "hypot")) & (abs(values) < info.tiny) & (values != 0)
    for result, want in zip(got, wanted, strict=False):
        held = (abs(values) <= info.max) & (abs(want) <= info.max) & ~is_rough
        assert held.sum() > 5
        assert_allclose(result[held], want[held], rtol=8 * info.eps, atol=32 * info.smallest_subnormal)


@pytest.mark.parametrize("size", [1e-18, 1e18])
def test_a_normalisation_has_its_gradient_at_any_scale(size, run):
    x, head = np.float32([3, 4]) * np.float32(size), np.float32([1, 0])
    [got] = run(lambda x, head: te.gradient(x * te.rsqrt(topi.sum(x * x)), [x], head), x, head)
    assert_allclose(got * size, [16 / 125, -12 / 125], rtol=1e-5)


def test_a_tiny_adjoint_passes_through_a_tiny_hypotenuse(run):
    a, b = np.float32([3e-25]), np.float32([4e-25])
    assert_allclose(run(lambda a, b: te.gradient(topi.sum(te.hypot(a, b) ** 2), [a, b]), a, b), [2 * a, 2 * b], 1e-6)


def test_a_second_derivative_of_a_quotient_does_not_overflow_midway(run):
    def curvature(a, b):
        return te.gradient(topi.sum(te.gradient(topi.sum(a / b), [a], np.float32(1e-44))[0]), [b])[0]

    a, b = np.float32([1]), np.float32([1e-40])
    assert_allclose(run(curvature, a, b), -float(np.float32(1e-44)) / float(b[0]) ** 2, rtol=1e-6)


def test_both_partials_of_a_quotient_share_one_division():
    a, b, head = (te.placeholder((16,)) for _ in range(3))
    forward = adjoin.compile([a, b], [a / b]).source().count("fdiv")
    assert adjoin.compile([a, b, head], te.gradient(a / b, [a, b], head)).source().count("fdiv") == 2 * forward > 0
