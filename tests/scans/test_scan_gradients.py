"""Gradients that the user replaces or takes inside a step, and the Jacobians of scans."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
from adjoin import te, topi
from tests.support.scans import CHECKPOINTS, B, D, H, Ours, T, both


@CHECKPOINTS
def test_a_custom_gradient_sees_one_step_and_replaces_the_true_one(run, checkpoint):
    def rule(output, inputs, head):
        assert output.shape == head.shape == inputs[0].shape == (2,)
        return [topi.clip(head, -3, 3)]

    clipped = adjoin.custom_gradient(lambda h: h, rule)

    def function(h, xs):
        last, _ = adjoin.scan(lambda h, x: (clipped(h * 2) + x, None), h, xs, checkpoint=checkpoint)
        return last, *te.gradient(last, [h, xs], np.float32([1, -0.25]))

    last, dh, dxs = run(function, np.float32([1, 2]), np.zeros((4, 2), np.float32))
    assert (last.tolist(), dh.tolist()) == ([16, 32], [6, -4])
    assert dxs.T.tolist() == [[6, 4, 2, 1], [-2, -1, -0.5, -0.25]]


@CHECKPOINTS
def test_a_custom_gradient_with_two_outputs_and_a_weight(check, normal, checkpoint):
    def rule(outputs, inputs, heads):
        (y, _), (h, w) = outputs, inputs
        dz = heads[0] * (1 - y * y) + heads[1] * 2 * (h @ w)
        return dz @ w.T, h.T @ dz

    def pair(m, h, w):
        return m.tanh(h @ w), (h @ w) ** 2

    def function(m, xs, h, w):
        cell = adjoin.custom_gradient(lambda h, w: pair(m, h, w), rule) if m is Ours else lambda h, w: pair(m, h, w)

        def step(h, x):
            y, square = cell(h + x, w)
            return y, square + cell(x, w)[0]

        return m.scan(step, h, xs, checkpoint=checkpoint)

    check(*both(function), *normal((T, B, H), (B, H), (H, H)), second=True)


@CHECKPOINTS
@pytest.mark.parametrize("source", ["sequence", "carry", "captured"])
def test_an_argument_that_only_the_rule_uses(run, source, checkpoint):
    scaled = adjoin.custom_gradient(lambda h, scale: h + 1, lambda _, inputs, head: (head * inputs[1], head))

    def function(h, xs):
        def step(carry, x):
            scale = {"sequence": x, "carry": carry[1], "captured": xs[1]}[source]
            return (scaled(carry[0], scale), x), None

        (last, _), _ = adjoin.scan(step, (h, 10.0), xs, checkpoint=checkpoint)
        return last, *te.gradient(last, [h, xs])

    last, dh, dxs = run(function, np.array(0, np.float32), np.float32([2, 3, 5, 7]))
    wanted = {"sequence": (210, [105, 35, 7, 1]), "carry": (300, [15, 5, 1, 0]), "captured": (81, [0, 40, 0, 0])}
    assert (last, dh, dxs.tolist()) == (4, *wanted[source])


@CHECKPOINTS
def test_a_rule_that_captures_a_tensor_of_the_step(run, checkpoint):
    def function(h, xs):
        def step(h, x):
            twice = x * 2
            return adjoin.custom_gradient(lambda h: h + 1, lambda y, inputs, head: [head * twice])(h), None

        return te.gradient(adjoin.scan(step, h, xs, checkpoint=checkpoint)[0], [h])[0]

    assert run(function, np.array(0, np.float32), np.float32([2, 3, 5, 7])) == 16 * 210


def test_a_rule_reaches_a_gather_that_the_value_does_not_read(run):
    through = adjoin.custom_gradient(lambda x, unread: x, lambda y, inputs, head: (None, head))

    def function(x, table, ids):
        return te.gradient(through(x, topi.take(table, ids)), [table], x)[0]

    assert run(function, np.float32([1, 10, 100]), np.float32([0, 0]), np.array([1, 0, 1])).tolist() == [10, 101]


def test_a_custom_gradient_around_a_whole_scan(check, normal):
    def totals(xs, reverse=False):
        return adjoin.scan(lambda h, x: (h + x,) * 2, topi.zeros_like(xs[0]), xs, reverse=reverse)[1]

    summed = adjoin.custom_gradient(totals, lambda y, inputs, head: [totals(head, reverse=True)])
    check(lambda xs: summed(xs * xs), lambda xs: np.cumsum(xs * xs, 0), *normal((T, H)), second=True)


@CHECKPOINTS
def test_stop_gradient_truncates_the_recurrence(run, checkpoint):
    def function(h, xs):
        _, hs = adjoin.scan(lambda h, x: (te.stop_gradient(h) * x,) * 2, h, xs, checkpoint=checkpoint)
        return hs, *te.gradient(topi.sum(hs), [h, xs])

    hs, dh, dxs = run(function, np.array(2, np.float32), np.float32([3, 5, 7, 11]))
    assert (hs.tolist(), dh, dxs.tolist()) == ([6, 30, 210, 2310], 0, [2, 6, 30, 210])


@CHECKPOINTS
def test_a_gradient_through_steps_of_gradient_descent(check, normal, checkpoint):
    def function(m, xs, w, rate):
        def step(w, x):
            y = m.tanh(x @ w)
            gradient = te.gradient(topi.sum(y * y), [w])[0] if m is Ours else x.T @ (2 * y * (1 - y * y))
            return w - rate * rate * 0.2 * gradient, m.sum(y * y)

        return m.scan(step, w, xs, checkpoint=checkpoint)

    check(*both(function), *normal((T, B, H), (H, D), ()), second=True)


@CHECKPOINTS
def test_the_jacobian_of_a_scan(run, normal, checkpoint):
    def jacobians(xs, h, w):
        _, hs = adjoin.scan(lambda h, x: (topi.tanh(w @ h + x),) * 2, h, xs, checkpoint=checkpoint)
        return te.gradient(hs, [xs, h])

    xs, first, w = normal((4, 3), (3,), (3, 3))
    h, by_xs, by_h = first, np.zeros((5, 3, 4, 3)), [np.eye(3)]
    for t in range(4):
        h = np.tanh(w @ h + xs[t])
        local = np.diag(1 - h * h)
        by_xs[t + 1] = np.tensordot(local @ w, by_xs[t], 1)
        by_xs[t + 1, :, t] = local
        by_h.append(local @ w @ by_h[-1])
    for got, want in zip(run(jacobians, xs, first, w), (by_xs[1:], np.array(by_h[1:])), strict=True):
        assert_allclose(got, want, rtol=1e-12, atol=1e-14, strict=True)


@CHECKPOINTS
def test_the_hessian_of_a_scan(run, checkpoint):
    def hessian(xs):
        product, _ = adjoin.scan(lambda h, x: (h * x, None), 1, xs, checkpoint=checkpoint)
        return te.gradient(te.gradient(product, [xs])[0], [xs])[0]

    wanted = [[0, 35, 0, 0], [35, 0, 14, 10], [0, 14, 0, 0], [0, 10, 0, 0]]
    assert run(hessian, np.float32([2, 0, 5, 7])).tolist() == wanted
