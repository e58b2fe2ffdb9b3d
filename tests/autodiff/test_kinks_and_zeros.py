"""Gradients at kinks, ties, zeros and infinities, and through branches that are not taken."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from adjoin import te, topi
from tests.support.arrays import f32
from tests.support.gradients import BINARY, DOMAINS, gradient_of_sum


def slopes(function):
    return lambda x: gradient_of_sum(function)(x)[0]


def test_an_unselected_branch_gives_no_nan(run):
    def root(x):
        return te.compute(x.shape, lambda i: te.if_then_else(x[i] >= 0, x[i], te.sqrt(-x[i])))

    assert_array_equal(run(slopes(root), f32(4, -4)), [1, -0.25])


def test_an_unselected_stage_gives_no_nan(run):
    def at_least_one(x):
        norms = topi.sqrt(topi.sum(x * x, axis=1))
        return topi.where(norms > 1, norms, 1)

    assert_allclose(run(slopes(at_least_one), f32([6, 8], [0, 0])), [[0.6, 0.8], [0, 0]], rtol=1e-6)


def test_a_recomputed_product_finds_the_stored_maximum(run):
    c = 1 + 2.0**-12
    assert_array_equal(run(slopes(lambda x: topi.max(c * x - 1)), f32(c, 0.5)), [c, 0])


def test_a_recomputed_function_finds_the_stored_maximum_in_any_lane(run, rng):
    for place in range(17):
        x = rng.uniform(-1, 1, 17).astype(np.float32)
        x[place] += 2
        dx = run(slopes(lambda x: topi.max(topi.exp(x))), x)
        assert_allclose(dx, np.exp(x) * (np.arange(17) == place), rtol=1e-6)


@pytest.mark.parametrize("sigmoid", [topi.sigmoid, lambda x: 1 / (1 + topi.exp(-x))], ids=["built in", "spelled"])
def test_the_gradient_of_a_sigmoid_does_not_overflow(sigmoid, run):
    assert_array_equal(run(slopes(sigmoid), f32(-200, 0, 200)), [0, 0.25, 0])


def test_a_polynomial_has_its_gradient_at_zero(run):
    def polynomial(w, x):
        k = te.reduce_axis((0, 3))
        value = te.compute((), lambda: te.sum(w[k] * x**k, axis=k))
        return value, te.gradient(value, [x])[0]

    assert run(polynomial, f32(4, 5, 6), np.float32(0)) == (4, 5)


def test_a_power_of_zero_does_not_depend_on_its_exponent(run):
    assert run(lambda a, b: te.gradient(a**b, [b])[0], np.float32(0), np.float32(3)) == 0


def test_the_gradient_of_a_product_does_not_divide(run):
    assert_array_equal(run(slopes(topi.prod), f32(3, 0, 5)), [0, 15, 0])


def test_kinks_follow_pytorch(run):
    kinks = [
        (topi.abs, [-1, 0, 1, 1]),
        (topi.nn.relu, [0, 0, 1, 1]),
        (lambda x: topi.maximum(x, 0), [0, 0.5, 1, 1]),
        (lambda x: topi.minimum(1, x), [1, 1, 0.5, 0]),
        (lambda x: topi.maximum(x, x), [1, 1, 1, 1]),
        (lambda x: topi.clip(x, 0, 1), [0, 1, 1, 0]),
        (lambda x: topi.clip(x, 0, None), [0, 1, 1, 1]),
        (lambda x: topi.clip(x, None, 1), [1, 1, 1, 0]),
        (lambda x: topi.floor(x) + topi.round(x) + topi.sign(x), [0, 0, 0, 0]),
    ]
    got = run(lambda x: [gradient_of_sum(f)(x)[0] for f, _ in kinks], np.float32([-1, 0, 1, 2]))
    assert_array_equal(got, [want for _, want in kinks])


def test_smooth_functions_have_no_kink_where_their_formula_switches(run):
    def gradients(x, y):
        return [gradient_of_sum(f)(x)[0] for f in (topi.softplus, topi.log_sigmoid, lambda x: topi.logaddexp(x, y))]

    assert_array_equal(
        run(gradients, np.float32([0, 1e4, -1e4]), np.float32(0)), [[0.5, 1, 0], [0.5, 0, 1], [0.5, 1, 0]]
    )


def test_ties_share_the_gradient_equally(run):
    def gradients(x):
        scattered = lambda x: te.scatter((2,), x, lambda i, j: i, "max")  # noqa: E731
        return [gradient_of_sum(f)(x)[0] for f in (lambda x: topi.max(x, 1), lambda x: -topi.min(-x, 1), scattered)]

    x = np.float32([[3, 1, 3, 0], [-inf] * 4])
    assert_array_equal(run(gradients, x), [[[0.5, 0, 0.5, 0], [0.25] * 4]] * 3)


def test_a_row_of_minus_infinity_has_no_gradient_in_logsumexp(run):
    def gradients(x):
        return gradient_of_sum(lambda x: topi.logsumexp(x, 1))(x) + gradient_of_sum(lambda x: topi.logaddexp(*x.T))(x)

    assert_array_equal(run(gradients, np.float32([[-inf, -inf], [-inf, 3]])), [[[0, 0], [0, 1]]] * 2)


def test_a_zero_adjoint_stays_zero_whatever_the_partial(run):
    functions = [getattr(topi, name) for name in DOMAINS]
    functions += [lambda x, name=name: getattr(topi, name)(x, x * 2) for name in [*BINARY, "power", "mod", "floor_mod"]]
    functions += [lambda x: topi.softmax(x), lambda x: x * topi.max(x), lambda x: x * topi.prod(x)]
    x = np.float32([0, -1, 1, -3, 200, inf, -inf, nan])
    got = run(lambda x, g: [te.gradient(f(x), [x], g)[0] for f in functions], x, np.zeros(8, np.float32))
    assert_array_equal(got, 0)


def test_masked_rows_give_no_nan_to_a_shared_parameter_at_any_order(run):
    def gradients(x, scale):
        [first] = te.gradient(topi.sum(topi.where(x > 0, topi.log(x * scale) * scale, 0)), [scale])
        return first, te.gradient(first, [scale])[0]

    assert run(gradients, np.float32([1, 0, -1, nan, -inf]), np.float32(1)) == (1, 1)


def test_nan_reaches_the_gradient_where_it_reaches_the_value(run):
    got = run(lambda x: [gradient_of_sum(f)(x)[0][1] for f in (topi.max, topi.abs, topi.exp)], np.float32([1, nan]))
    assert_array_equal(got, [nan] * 3)
