"""Comparisons of numbers and loop indices with tensors of narrow dtypes."""

import operator

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi

HALVES = [np.float16, ml_dtypes.bfloat16]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("number", [0.1, 0.3, 2049])
def test_a_number_is_rounded_before_half_precision_is_compared_with_it(number, dtype, run):
    rounded = np.array(number, dtype)
    x = (rounded.view(np.uint16) + np.arange(3, dtype=np.uint16) - 1).view(dtype)

    def compared(x, passed):
        return [test(a, b) for test in COMPARISONS for a, b in ((x, number), (passed, x))]

    want = [test(a, b) for test in COMPARISONS for a, b in ((x, rounded), (rounded, x))]
    assert_array_equal(run(compared, x, float(number)), want)


def test_half_precision_equals_the_loop_index_that_it_was_made_from(run, symbolic):
    x = np.arange(2055).astype(np.float16)
    assert run(lambda x: te.compute(x.shape, lambda i: x[i] == i), x, dynamic=symbolic).all()


def test_a_number_is_rounded_for_a_comparison_in_a_scan(run):
    def count(xs):
        return adjoin.scan(lambda n, x: (n + (x == 0.1), None), topi.full((), "int32", 0), xs)[0]

    assert run(count, np.float16([0.1, 0.2, 0.1])) == 2


def test_an_unrounded_expression_equals_the_number_that_it_chose(run):
    x = np.float16([0, 0.3, 1])
    assert run(lambda x: te.compute((3,), lambda i: te.max(x[i], 0.3) == 0.3), x).tolist() == [True, True, False]


def test_arithmetic_on_half_precision_does_not_round_a_number(run):
    got = run(
        lambda x: te.compute((2,), lambda i: x[i] * 1e-10 * 1e10 + x[i] / te.max(x[i], 1e-10)), np.float16([0, 3])
    )
    assert got.tolist() == [0, 4]


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (lambda x: topi.clip(x, 0.1, 0.3), [1, 1]),
        (lambda x: topi.clip(x, 0.1, None), [1, 1]),
        (lambda x: topi.maximum(x, 0.1), [0.5, 1]),
        (lambda x: topi.minimum(0.3, x), [1, 0.5]),
    ],
)
def test_half_precision_ties_with_a_number_at_a_kink(function, want, run):
    assert run(lambda x: te.gradient(topi.sum(function(x)), [x])[0], np.float16([0.1, 0.3])).tolist() == want


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_large_integers_are_told_apart_by_a_float(dtype, run):
    t = np.array([1700000000, 1700000001], dtype)
    got = run(lambda t, limit: (t > limit, t == 1700000001.0, topi.min(t) * 0 + t < 1700000000.5), t, 1700000000.5)
    assert_array_equal(got, [[False, True], [False, True], [True, False]])
