"""What forward mode promises besides JAX's values: kinks, zeros, custom rules and cost."""

import re

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
import adjoin.numpy as np
from adjoin import te
from adjoin.errors import GradientError, ShapeError
from adjoin.ir import estimate, graph
from tests.support.gradients import BINARY, DOMAINS, apart, slope

X = numpy.array([0.5, -1.5, 2.0])


def test_every_function_has_the_slope_that_differences_give(rng):
    point = [apart(rng, 7, low=low, high=high) for low, high in DOMAINS.values()]
    point += [apart(rng, 7), apart(rng, 7, low=-1.3, high=1.9)]

    def functions(xs):
        unary = [getattr(adjoin.topi, name)(x) for name, x in zip(DOMAINS, xs, strict=False)]
        return np.stack(unary + [getattr(adjoin.topi, name)(*xs[-2:]) for name in BINARY])

    fn, direction = adjoin.jit(functions, target="reference"), [rng.standard_normal(7) for _ in point]
    assert_allclose(adjoin.jvp(fn, [point], [direction])[1], slope(fn, point, direction), rtol=1e-6, atol=1e-9)


def test_both_modes_agree_at_kinks_ties_and_zeros(run):
    def awkward(x):
        zero, one, other = x
        return np.stack(
            [
                *(abs(zero), np.maximum(one, other), np.clip(one, 0, other), x.max(), x.prod(), adjoin.nn.relu(zero)),
                *(np.where(zero > 0, np.sqrt(zero), one), np.sqrt(zero) * 0, np.exp(np.log(zero)), np.sqrt(zero) + one),
                np.zeros(2).at[np.asarray([0, 1, 1])].max(x)[1],
            ]
        )

    forward, reverse = run(lambda x: (adjoin.jacfwd(awkward)(x), adjoin.jacrev(awkward)(x)), numpy.array([0.0, 1, 1]))
    assert_array_equal(forward, reverse)
    assert not numpy.isnan(forward).any()
    assert forward[3].tolist() == [0, 0.5, 0.5] and forward[9].tolist() == [numpy.inf, 1, 0]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_tangent_has_the_dtype_of_its_value(dtype, run):
    def fn(x):
        return adjoin.scan(lambda h, v: (np.tanh(h + v), None), x[0], x)[0] * x.max()

    got = run(lambda x: adjoin.jvp(fn, (x,), (np.ones(3, "float64"),))[1], X.astype(dtype))
    assert got.dtype == dtype
    assert_allclose(got, slope(lambda xs: adjoin.jit(fn)(*xs), [X], [1.0]), rtol=1e-2)


def rounded(tangent=None):
    """Rounding `x * w`, with the derivative of `sin(x * w)`."""

    def rule(output, inputs, head):
        x, w = inputs
        return [head * np.cos(x * w) * w, (head * np.cos(x * w) * x).sum()]

    return adjoin.custom_gradient(lambda x, w: np.round(x * w), rule, tangent)


def tangent_of_rounded(output, inputs, tangents):
    (x, w), (dx, dw) = inputs, tangents
    return np.cos(x * w) * (dx * w + x * dw)


@pytest.mark.parametrize("tangent", [None, tangent_of_rounded], ids=["transposed", "given"])
def test_a_custom_rule_holds_in_a_batch_of_scans_to_second_order(tangent, run):
    def plain(x, w):
        return np.sin(x * w) + adjoin.stop_gradient(np.round(x * w) - np.sin(x * w))

    def derivatives(cell, w, xs):
        def fn(w):
            return adjoin.vmap(lambda h: adjoin.scan(lambda h, x: (cell(h + x, w) + h * w, None), h, xs)[0])(xs)

        return adjoin.jacfwd(fn)(w), adjoin.hessian(fn)(w), adjoin.jacrev(adjoin.jacfwd(fn))(w)

    got, want = run(lambda *args: [derivatives(cell, *args) for cell in (rounded(tangent), plain)], 0.7, X * X[:, None])
    assert_allclose(got, want, rtol=1e-12)


def test_a_rule_that_is_not_linear_needs_a_tangent():
    def clipped(tangent):
        return adjoin.custom_gradient(lambda x: x, lambda y, xs, head: [np.clip(head, -1, 1)], tangent)

    with pytest.raises(GradientError, match=r"not linear in its head.*tangent="):
        adjoin.jacfwd(clipped(None))(X)
    assert adjoin.jvp(clipped(lambda y, xs, tangents: 2 * tangents[0]), (X,), (X,))[1].tolist() == [1, -3, 4]
    with pytest.raises(ShapeError, match="A tangent has its output's shape"):
        adjoin.jacfwd(clipped(lambda y, xs, tangents: tangents[0].sum()))(X)


def test_what_has_no_derivative_is_refused_only_if_a_tangent_passes_through_it():
    def odd_total(x):
        k = te.reduce_axis((0, 3))
        return te.compute((), lambda: te.comm_reducer(lambda a, b: b - a, lambda t: te.const(0, t))(x[k], k))

    assert_array_equal(adjoin.jacfwd(odd_total)(X), [1, -1, 1])
    with pytest.raises(GradientError, match="captures"):
        adjoin.jacfwd(lambda x: adjoin.custom_gradient(lambda a: a * x, lambda *_: [None])(x))(X)
    assert_array_equal(adjoin.jacfwd(lambda x: x * np.floor(odd_total(x)))(X), 4 * numpy.eye(3))


def test_the_tangent_of_a_scan_keeps_no_history(three_threads):
    def last(p):
        return adjoin.scan(lambda u, _: (u + 1e-3 * np.sin(u * p), None), p, length=100_000)[0]

    for fn in adjoin.jit(lambda p: adjoin.jvp(last, (p,), (p,))), adjoin.jacfwd(lambda p: last(p.prod())):
        assert int(re.search(r"scratch: ([\d,]+)", fn.explain(X))[1].replace(",", "")) < 100_000


@pytest.mark.parametrize("jacobian", [adjoin.jacfwd, adjoin.jacrev])
def test_a_jacobian_does_not_sum_over_the_zeros_of_its_unit_vectors(jacobian):
    x, w = te.placeholder((41,)), te.placeholder((50, 40))
    result = jacobian(lambda x: np.tanh(w @ np.sin(x[1:]))[::-1])(x)
    points = [estimate.points(update.axes) for stage in graph.stages([result.node]) for update in stage.updates]
    assert max(points) <= 50 * 50
