"""What is differentiated, with what head, and in which dtype."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import GradientError
from tests.support.arrays import f32
from tests.support.gradients import gradient_of_sum

either_shapes = pytest.mark.parametrize("dynamic", [None, True], ids=["static", "dynamic"])


@either_shapes
def test_no_head_gives_the_jacobian(dynamic, run, rng):
    x, w = rng.standard_normal(3), rng.standard_normal((5, 3))
    dx, dw = run(lambda x, w: te.gradient(topi.tanh(w @ x), [x, w]), x, w, dynamic=dynamic)
    scale = 1 - np.tanh(w @ x) ** 2
    assert_allclose(dx, scale[:, None] * w, rtol=1e-12)
    assert_allclose(dw, np.diag(scale)[:, :, None] * x, rtol=1e-12)


def test_the_jacobian_of_a_gradient_is_the_hessian(run, rng):
    x = rng.standard_normal(5)
    p = np.exp(x) / np.exp(x).sum()
    hessian = run(lambda x: te.gradient(te.gradient(topi.logsumexp(x), [x])[0], [x])[0], x)
    assert_allclose(hessian, np.diag(p) - np.outer(p, p), rtol=1e-12)


def test_a_head_with_leading_axes_gives_a_gradient_for_each_slice(run, rng):
    x, heads, ids = rng.standard_normal(4), rng.standard_normal((2, 3, 5)), np.array([3, 0, 3, 1, 1])
    dx, unused = run(lambda x, z, g: te.gradient(topi.take(x * x, ids), [x, z], g), x, x[:2], heads)
    assert_allclose(dx, heads @ np.eye(4)[ids] * 2 * x, rtol=1e-12)
    assert_array_equal(unused, np.zeros((2, 3, 2)))


def test_inputs_may_be_stages_repeated_or_unrelated(run):
    def gradients(x, other):
        hidden = x * x
        y = topi.sum(hidden * hidden + x)
        return te.gradient(y, [hidden, x, x, other, y]) + te.gradient(y, {"x": x}.values(), head=2) + te.gradient(y, x)

    got = run(gradients, np.float32([1, 2]), np.float32([5]))
    assert [y.tolist() for y in got] == [[2, 8], [5, 33], [5, 33], [0], 1, [10, 66], [5, 33]]


def test_a_float_argument_and_a_captured_array_have_gradients(run):
    def gradients(x, rate):
        w = te.const(np.float32([3, 4]))
        return te.gradient(topi.sum(w * x * rate**2), [rate, w])

    assert [y.tolist() for y in run(gradients, np.float32([1, 2]), 3.0)] == [66, [9, 18]]


def test_a_number_as_the_head_keeps_its_precision(run):
    assert run(lambda x, g: te.gradient(x, [x], 0.1) + te.gradient(x, [x], g), np.ones(()), 0.3) == [0.1, 0.3]


def test_a_gradient_has_the_dtype_of_its_input(run):
    dtypes = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
    got = run(gradient_of_sum(lambda a, b, c, d: a * b * c * d), *(np.full(3, 2, dtype) for dtype in dtypes))
    assert [(y.dtype, y.tolist()) for y in got] == [(dtype, [8, 8, 8]) for dtype in dtypes]


def test_adjoints_stay_in_float32_between_half_precision_stages(run):
    # The adjoint of the first product is 2**-28, which float16 would flush to 0.
    [dx] = run(gradient_of_sum(lambda x: x * 2.0**14 * 2.0**-14 * 2.0**-14), np.float16([1]))
    assert dx == 2.0**-14


def test_half_precision_extremes_find_their_unrounded_source(run):
    def extremes(x):
        k = te.reduce_axis((0, 3))
        return te.compute((), lambda: te.max(x[k] / 3, axis=k)) + te.scatter((1,), x, lambda i: 0, "min")

    assert_array_equal(run(gradient_of_sum(extremes), np.float16([2, 7, 1]))[0], np.float16([0, 1 / 3, 1]))


def test_no_gradient_passes_through_integers_or_bools(run):
    [dx] = run(gradient_of_sum(lambda x: x.astype("int32") * x + (x > 0)), np.float32([2.5, -1.5]))
    assert_array_equal(dx, [2, -1])


X = np.float32([1, 2, 3, 4])


@pytest.mark.parametrize("make", [lambda w: w[:2], lambda w: w * 2, lambda w: w.T, lambda w: te.const(X)])
def test_a_gradient_for_a_tensor_that_only_looks_the_same_is_refused(make):
    with pytest.raises(GradientError, match="is not computed from"):
        adjoin.jit(lambda w: te.gradient(topi.sum(make(w) ** 2), [make(w)]))(X)


def test_a_gradient_that_is_truly_zero_is_given(run):
    def f(w, unused):
        h = w * 2
        [dh] = te.gradient(topi.sum(h), [h])
        stopped = te.gradient(topi.sum(te.stop_gradient(h)), [h])
        return te.gradient(topi.sum(w), [unused]) + te.gradient(topi.sum(dh), [h]) + stopped

    assert_array_equal(run(f, X, X), np.zeros((3, 4)))
    assert_array_equal(run(lambda w: adjoin.jit(f)(w, w), X), np.zeros((3, 4)))


def test_a_constant_initial_state_does_not_cut_the_gradient(run):
    def steps(a):
        h = topi.zeros_like(a)
        for _ in range(3):
            h = a * h + 1
        return h, te.gradient(h, [a])[0]

    assert run(steps, np.float32(2)) == (7, 5)


def test_a_broadcast_head_acts_as_a_full_one(run):
    dx = run(lambda x, g: te.gradient(x * x, [x], g)[0], f32(1, 2, 3), np.broadcast_to(np.float32(5), (3,)))
    assert_array_equal(dx, [10, 20, 30])
