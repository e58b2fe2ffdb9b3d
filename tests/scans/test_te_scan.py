"""`te.scan`, whose states are tensors with a time axis, against unrolled loops in NumPy."""

import itertools

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from tests.support.scans import B, H, T, rows, softmax, unrolled

# te.scan


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("steps", [1, 2, 9])
def test_a_running_sum_as_tvm_writes_it(check, normal, steps, dynamic):
    def function(x):
        first = te.compute((1, x.shape[1]), lambda _, i: x[0, i])
        return rows(first, lambda s, t, i: s[t - 1, i] + x[t, i], x.shape[0])

    check(function, lambda x: np.cumsum(x, 0), *normal((steps, 5)), dynamic=dynamic)


@pytest.mark.parametrize("steps", [3, 4, 11])
def test_reads_several_steps_back(check, normal, steps):
    def function(first, x):
        return rows(first, lambda s, t, i: te.tanh(s[t - 1, i] * s[t - 3, 4 - i]) + s[t - 2, i] * x[t, i], steps)

    def oracle(first, x):
        s = list(first)
        for t in range(3, steps):
            s.append(np.tanh(s[t - 1] * s[t - 3][::-1]) + s[t - 2] * x[t])
        return np.array(s)

    check(function, oracle, *normal((3, 5), (steps, 5)), second=True)


def test_a_guarded_read_further_back_than_the_init(run):
    def function(first):
        return rows(first, lambda s, t: s[t - 1] + te.if_then_else(t >= 3, s[t - 3], 0), 8)

    assert run(function, np.int32([1])).tolist() == [1, 1, 1, 2, 3, 4, 6, 9]


@pytest.mark.parametrize("dynamic", [None, True])
def test_two_states_with_stages_between(check, normal, dynamic):
    def function(x, a0, b0, w):
        steps, k, j = x.shape[0] + 1, te.reduce_axis((0, H)), te.reduce_axis((0, H))
        a, b = te.placeholder((steps, H), "float64", "a"), te.placeholder((steps,), "float64", "b")
        mixed = te.compute(a.shape, lambda t, i: te.sum(a[t - 1, k] * w[k, i], axis=k))
        next_a = te.compute(a.shape, lambda t, i: te.tanh(mixed[t, i] + x[t - 1, i] * b[t - 1]))
        peak = te.compute(b.shape, lambda t: te.max(next_a[t, j], axis=j))
        next_b = te.compute(b.shape, lambda t: peak[t] - b[t - 1] * 0.5)
        return te.scan([a0, b0], [next_a, next_b], [a, b])

    def oracle(x, a0, b0, w):
        a, b = list(a0), list(b0)
        for row in x:
            a.append(np.tanh(a[-1] @ w + row * b[-1]))
            b.append(a[-1].max() - b[-1] * 0.5)
        return np.array(a), np.array(b)

    check(function, oracle, *normal((T, H), (1, H), (1,), (H, H)), second=not dynamic, dynamic=dynamic)


def test_whole_tensor_operators_between_a_state_and_its_update(check, normal):
    def function(first, x, w):
        state = te.placeholder(x.shape, "float64")
        before = te.compute(x.shape, lambda t, b, i: state[t - 1, b, i])
        return te.scan(first, topi.softmax(topi.concatenate([before, x], 2) @ w), state)

    def oracle(first, x, w):
        return np.array(
            list(itertools.accumulate(x[1:], lambda s, x: softmax(np.hstack([s, x]) @ w), initial=first[0]))
        )

    check(function, oracle, *normal((1, B, H), (T, B, H), (2 * H, H)))


def test_a_reshape_that_keeps_time(run):
    def function(first):
        state = te.placeholder((4,))
        column = topi.reshape(te.compute((4,), lambda t: state[t - 1]), (4, 1))
        return te.scan(first, topi.sum(column * np.float32([1, 2]), 1), state)

    assert run(function, np.float32([1])).tolist() == [1, 3, 9, 27]


@pytest.mark.parametrize("poison", [nan, inf, 0])
def test_the_update_never_runs_on_the_initial_rows(run, normal, poison):
    def function(first, x, w, head):
        state, k = te.placeholder(x.shape, "float64"), te.reduce_axis((0, H))
        scaled = te.compute(x.shape, lambda t, i: state[t - 2, i] / x[t, i])
        mixed = te.compute(x.shape, lambda t, i: te.sum(scaled[t, k] * w[k, i], axis=k))
        driven = te.compute(x.shape, lambda t, i: te.sum((state[t - 1, k] + x[t, k]) * w[i, k], axis=k))
        s = te.scan(first, topi.tanh(mixed + driven + topi.log(x * x)), state)
        return s, *te.gradient(s, [first, x, w], head)

    first, x, w, head = normal((2, H), (T, H), (H, H), (T, H))
    clean = run(function, first, x, w, head)
    x[:2] = poison
    for got, want in zip(run(function, first, x, w, head), clean, strict=True):
        assert np.isfinite(got).all()
        assert_array_equal(got, want)


def test_an_index_on_the_initial_row_is_not_checked(run):
    def function(first, table, ids):
        s = rows(first, lambda s, t: s[t - 1] * table[ids[t]], 4)
        return s, te.gradient(s[3], [table])[0]

    s, gradient = run(function, np.float32([1]), np.float32([2, 3]), np.array([99, 0, 1, 0]))
    assert (s.tolist(), gradient.tolist()) == ([1, 2, 6, 12], [12, 4])
    with pytest.raises(IndexError, match="outside 'table'"):
        run(function, np.float32([1]), np.float32([2, 3]), np.array([0, 0, 99, 0]))


def test_lengths_that_are_only_inferred_to_be_equal(check, normal):
    def function(x, y):
        a, b = te.placeholder(x.shape, "float64"), te.placeholder(y.shape, "float64")
        next_a = te.compute(y.shape, lambda t, i: a[t - 1, i] * x[t, i] + b[t - 1, i])
        return te.scan([x[0][None], y[0][None]], [next_a, y * next_a], [a, b])

    def oracle(x, y):
        a, b = x.copy(), y.copy()
        for t in range(1, len(x)):
            a[t] = a[t - 1] * x[t] + b[t - 1]
            b[t] = y[t] * a[t]
        return a, b

    check(function, oracle, *normal((T, H), (T, H)), dynamic=True)


@pytest.mark.parametrize("width", [4, 5])
def test_a_stage_whose_time_is_not_its_first_axis(check, normal, width):
    def function(first, x):
        state = te.placeholder(x.shape, "float64")
        turned = te.compute((width, 4), lambda i, t: state[t - 1, i] * x[t, i] + 1)
        return te.scan(first, turned.T, state)

    def oracle(first, x):
        return np.array(list(itertools.accumulate(x[1:], lambda s, x: s * x + 1, initial=first[0])))

    check(function, oracle, *normal((1, width), (4, width)))


def test_a_te_scan_inside_a_step(check, normal):
    def function(xs, h):
        def step(h, x):
            totals = rows(x[:1], lambda s, t: s[t - 1] + x[t], H)
            return topi.tanh(h * totals), totals

        return adjoin.scan(step, h, xs)

    check(
        function, lambda xs, h: unrolled(lambda h, x: (np.tanh(h * x.cumsum()), x.cumsum()), h, xs), *normal((T, H), H)
    )


# Mistakes


def test_a_custom_gradient_in_a_te_scan_reaches_states_sequences_and_weights(check, normal):
    def rule(y, inputs, head):
        before, _, w = inputs
        inner = head * (1 - y * y)
        return inner * w, inner, topi.sum(inner * before, axis=0)

    cell = adjoin.custom_gradient(lambda before, x, w: topi.tanh(before * w + x), rule)

    def function(first, x, w):
        state = te.placeholder(x.shape, "float64")
        return te.scan(first, cell(te.compute(x.shape, lambda t, i: state[t - 2, i]), x, w), state)

    def oracle(first, x, w):
        rows = list(first)
        for row in x[2:]:
            rows.append(np.tanh(rows[-2] * w + row))
        return np.array(rows)

    check(function, oracle, *normal((2, H), (T, H), (H,)), second=True)
