"""Gradients that the user stops or replaces."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from tests.support.gradients import apart, gradient_of_sum


def test_stop_gradient_keeps_the_value_and_cuts_the_gradient(run):
    def cut(x, p):
        k = te.reduce_axis((0, 3))
        ys = [
            x * te.stop_gradient(x),
            te.compute((3,), lambda i: x[i] * te.stop_gradient(x[i] * x[i])),
            te.compute((3,), lambda i: x[i] * te.if_then_else(p[i] < 3, te.stop_gradient(x[p[i]]), 0)),
            te.compute((3,), lambda i: x[i] * te.if_then_else(i > 0, te.stop_gradient(te.sum(x[i - 1], axis=k)), 0)),
        ]
        return ys, [te.gradient(topi.sum(y), [x])[0] for y in ys]

    x = np.float32([1, 2, 3])
    values, gradients = run(cut, x, np.int32([2, 99, 0]))
    assert_array_equal(gradients, [[1, 2, 3], [1, 4, 9], [3, 0, 1], [0, 3, 6]])
    assert_array_equal(values, x * gradients)


def test_an_override_replaces_the_gradient_between_a_tensor_and_its_deps(run):
    def gradients(x, w):
        scaled = x * w
        rounded = topi.round(scaled * 2) / 2
        y = topi.sum(rounded * rounded + scaled)
        through = {rounded: ([scaled], lambda t, deps, head: [head])}
        partial = {rounded: ([x, w], lambda t, deps, head: [t * head * deps[1], None])}
        return [te.gradient(y, [x, w], override=rules) for rules in (None, through, partial)]

    got = run(gradients, np.float32([1.125]), np.float32([3]))
    assert_array_equal(np.squeeze(got), [[3, 1.125], [8 * 3, 8 * 1.125], [3 + 3.5 * 7 * 3, 1.125]])


def test_an_override_gives_a_custom_reducer_its_gradient(check, rng):
    norm = te.comm_reducer(te.hypot, lambda dtype: 0)

    def gradient(x):
        k = te.reduce_axis((0, 5))
        y = te.compute((), lambda: norm(x[k], axis=k))
        return te.gradient(y, [x], override={y: ([x], lambda y, deps, head: [head * deps[0] / y])})[0]

    x = apart(rng, 5)
    assert_allclose(adjoin.jit(gradient, target="reference")(x), x / np.linalg.norm(x), rtol=1e-14)
    hypot = adjoin.custom_gradient(
        lambda x: norm(x[k := te.reduce_axis((0, 5))], axis=k), lambda y, inputs, head: [head * inputs[0] / y]
    )
    check(hypot, x)


def test_a_custom_gradient_is_used_and_differentiated_again(run):
    square = adjoin.custom_gradient(lambda x: x * x, lambda y, inputs, head: [head * y * inputs[0]])

    def derivatives(x):
        [first] = gradient_of_sum(square)(x)
        return square(x), first, te.gradient(topi.sum(first), [x])[0]

    assert_array_equal(run(derivatives, np.float32([2, 3])), [[4, 9], [8, 27], [16 + 4, 81 + 9]])


def test_a_custom_rule_sees_the_shapes_of_its_function_under_a_jacobian(run):
    seen = []

    def rule(output, inputs, head):
        seen.append((output.shape, inputs[0].shape, head.shape))
        return topi.flip(head) * 5

    reverse = adjoin.custom_gradient(topi.flip, rule)

    def derivatives(x):
        [jacobian] = te.gradient(reverse(x * x), [x])
        return jacobian, te.gradient(topi.sum(jacobian), [x])[0]

    jacobian, second = run(derivatives, np.float32([1, 2, 3]))
    assert_array_equal(jacobian, np.diag([10, 20, 30])[::-1])
    assert_array_equal(second, 10)
    assert seen == [((3,), (3,), (3,))]


def test_a_custom_function_in_a_rule_keeps_its_own_rule_under_a_jacobian(run):
    inner = adjoin.custom_gradient(lambda a, b: a * b, lambda y, inputs, head: [7 * head, 11 * head])
    outer = adjoin.custom_gradient(lambda x: x, lambda y, inputs, head: [inner(head, inputs[0])])
    second = run(lambda x: te.gradient(topi.sum(te.gradient(outer(x), [x])[0]), [x])[0], np.float32([1, 2, 3]))
    assert_array_equal(second, 33)


def test_a_custom_function_takes_any_arguments_and_gives_several_results(run):
    table = np.float32([10, 20])

    def rule(outputs, inputs, heads):
        return [heads[0] * inputs[2] + heads[1], None, None, topi.sum(heads[0])]

    pair = adjoin.custom_gradient(lambda x, ids, n, s, *, c: (topi.take(x, ids) * n + s * c, x + table), rule)

    def gradients(x):
        first, second = pair(x, np.array([1, 0]), 3, x[1], c=2.0)
        return first, [te.gradient(topi.sum(y), [x])[0] for y in (first, second, first * second)]

    first, got = run(gradients, np.float32([1, 2]))
    assert_array_equal(first, [10, 7])
    assert_array_equal(got, [[3, 5], [1, 1], [33 + 10, 66 + 7 + 33]])


def test_a_custom_function_may_capture_a_tensor_that_needs_no_gradient(run):
    def gradient(x, w):
        scale = adjoin.custom_gradient(lambda x: x * w, lambda y, inputs, head: [-head * w])
        return gradient_of_sum(scale)(x)[0]

    assert_array_equal(run(gradient, np.float32([1, 2]), np.float32([3, 4])), [-3, -4])
