"""A power of integers is exact, or a float, or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import DTypeError


def test_a_number_to_a_negative_index_is_a_float(run, symbolic):
    def slopes(x):
        return te.compute(x.shape, lambda h: (x[h] * 2 ** -(h + 1), (h + 1) ** -2, x[h] * 10 ** (1 - h)))

    got = run(slopes, np.ones(3, np.float32), dynamic=symbolic)
    assert_allclose(got, [[0.5, 0.25, 0.125], [1, 1 / 4, 1 / 9], [10, 1, 0.1]], rtol=1e-7)


def test_an_integer_power_that_fits_stays_an_exact_integer(run, symbolic):
    def powers(k):
        [n] = k.shape
        return *te.compute((n,), lambda i: (3**i, 2 ** (n - 1 - i), i**4, (-1) ** (i - 7), i ** (i % 9))), 3**k

    want = [(3**i, 2 ** (39 - i), i**4, (-1) ** abs(i - 7), i ** (i % 9), 3**i) for i in range(40)]
    got = run(powers, np.arange(40), dynamic=symbolic)
    assert {y.dtype.name for y in got} == {"int64"}
    assert_array_equal(np.transpose(got), want)


def test_a_power_of_a_loop_index_can_index(run, symbolic):
    got = run(lambda t, s: te.compute(s.shape, lambda k: t[2**k]), np.arange(20), np.zeros(5), dynamic=symbolic)
    assert got.tolist() == [1, 2, 4, 8, 16]


@pytest.mark.parametrize(
    ("power", "k"),
    [
        (lambda k: te.compute(k.shape, lambda i: 1 / 2**i), np.zeros(64)),
        (lambda k: te.compute(k.shape, lambda i: i**4), np.zeros(55110)),
        (lambda k: te.compute(k.shape, lambda i: k[i] ** (1 - i)), np.int32([2, 2, 2])),
        (lambda k: 2**k, np.int32([1, -1])),
        (lambda k: 2**k, np.uint8([1, 8])),
        (lambda k: 10**k, np.int64([19])),
    ],
)
def test_an_integer_power_that_would_be_wrong_is_refused(power, k, run, symbolic):
    with pytest.raises(adjoin.Error, match=r"integer power .* Make the base a float"):
        run(power, k, dynamic=symbolic)


def test_an_integer_power_is_checked_only_where_it_is_needed(run):
    got = run(lambda k: te.compute((3,), lambda i: te.if_then_else(k[i] >= 0, 2 ** k[i], 0)), np.int8([-1, 0, 6]))
    assert got.tolist() == [0, 1, 64]


@pytest.mark.parametrize("exponent", [-1, -2, te.const(-1, "int32")])
def test_an_integer_tensor_to_a_negative_constant_is_refused(exponent):
    with pytest.raises(DTypeError, match="negative exponent"):
        te.placeholder((3,), "int32") ** exponent


def test_a_high_power_of_a_symbolic_size_is_right_as_a_float(target):
    def powers(x):
        [n] = x.shape
        return x[0] / n**4, x[0] * (n * n * n * n - 1), n**4, topi.sum(te.compute(((n % 7) ** 3,), lambda i: 1))

    function = adjoin.jit(powers, dynamic=True, target=target)
    for n in (10, 100_000):
        assert_allclose(function(np.ones(n)), [n**-4, float(n**4 - 1), float(n**4), (n % 7) ** 3], rtol=1e-15)


def test_a_power_of_a_static_size_that_no_integer_holds_is_refused():
    x = te.placeholder((100_000,))
    with pytest.raises(DTypeError, match="Write it as a float"):
        x / x.shape[0] ** 4
