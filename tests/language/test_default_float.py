"""The float that numbers and integers take follows the arguments of the call."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import adjoin
from adjoin import te, topi


def test_float64_code_never_passes_through_float32(run):
    def f(x, t, angle):
        turned = topi.stack([te.cos(angle), te.sin(angle)]) * x
        carried = adjoin.scan(lambda h, _: (h + 0.1, None), 0.0, length=3)[0]
        made = te.const([0.1, 0.2]) + topi.arange(0.1, 0.25, 0.1)
        return turned, t / 60 * x, carried, made, topi.mean(t), topi.softmax(t % 7), topi.softplus(t % 7)

    t = np.int64([1700000001, 1700000061])
    weights = np.exp(t % 7)
    want = [np.cos(0.1), np.sin(0.1)], t / 60, 0.3, [0.2, 0.4], t.mean(), weights / weights.sum(), np.log1p(weights)
    for got, one in zip(run(f, np.ones(2), t, 0.1), want, strict=True):
        assert got.dtype == np.float64
        assert_allclose(got, one, rtol=1e-15)
    assert {y.dtype.name for y in run(f, np.ones(2, np.float32), t, 0.1)} == {"float32"}


def test_the_gradient_for_a_float_has_the_default_float(run):
    assert run(lambda x, rate: te.gradient(topi.sum(x * rate), [rate])[0], np.float64([1e60]), 0.5) == 1e60


def test_scipy_finds_the_minimum_of_a_function_of_integers():
    counts = np.tile([3, 5, 4], 1000)
    loss = adjoin.jit(lambda rate, y: topi.sum(rate - y * te.log(rate)))
    assert scipy.optimize.minimize(lambda p: loss(p[0], counts), [2.0]).x == pytest.approx(4, abs=1e-3)
