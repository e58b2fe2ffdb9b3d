"""A jitted function that is called inside another."""

import numpy as np
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi

M = np.arange(12, dtype=np.float32).reshape(3, 4)

X = np.float32([1, 2, 3, 4])


@adjoin.jit
def slope(a, b):
    return te.gradient(topi.sum(a * b), [a])[0]


def test_a_nested_call_has_arguments_of_its_own(run, symbolic):
    middle = adjoin.jit(lambda a, b: slope(a, b) + slope(a, 3 * a))
    closed = adjoin.jit(lambda a, b: adjoin.jit(lambda c: te.gradient(topi.sum(c * b), [a])[0])(a * 1))
    got = run(lambda x: (slope(x, x), slope(x, x * x), middle(x, x), closed(x, x), slope(X, x)), X, dynamic=False)
    assert_array_equal(got, [X, X * X, 4 * X, X, X])
    outer = run(lambda x: te.gradient(topi.sum(slope(x, x * x)), [x])[0], X, dynamic=symbolic)
    assert_array_equal(outer, 2 * X)


def test_a_nested_call_in_a_step_has_arguments_of_its_own(run):
    assert_array_equal(run(lambda xs: adjoin.scan(lambda h, x: (h + slope(x, x), None), 0 * xs[0], xs)[0], M), M.sum(0))


def test_a_nested_call_has_a_gradient_for_a_float(run):
    by_rate = adjoin.jit(lambda x, rate, other: te.gradient(topi.sum(x * rate * other), [rate])[0])
    assert run(lambda x, rate: [by_rate(x, 0.5, 3.0), by_rate(x, rate, rate), by_rate(x, 2 * rate, rate)], X, 2.0) == [
        *(30, 20, 20)
    ]


def test_a_nested_call_leaves_its_caller_s_tensors_and_default_float_alone(run):
    @adjoin.jit
    def bumped(x):
        x += 1
        return x

    minutes, t = adjoin.jit(lambda t: t / 60), np.int64([1700000001])
    got = run(lambda x, t: (bumped(x) * x, minutes(t), t / 60), X, t)
    assert_array_equal(got[0], (X + 1) * X)
    assert_array_equal(got[1], minutes(t), strict=True)
    assert got[2].dtype == np.float32


def test_a_gradient_rule_tells_one_tensor_from_itself(run):
    product = adjoin.custom_gradient(lambda a, b: a * b, lambda y, ab, head: te.gradient(ab[0] * ab[1], ab, head))
    assert_array_equal(run(lambda x: te.gradient(topi.sum(product(x, x)), [x])[0], X), 2 * X)


def test_a_jitted_function_serves_wherever_a_function_does():
    double, step = adjoin.jit(lambda x: 2 * x), adjoin.jit(lambda total, x: (total + x, total))
    halved = adjoin.custom_gradient(double, lambda output, inputs, head: [head / 2])
    x = np.float32([1, 2, 3])
    assert adjoin.jit(double, dynamic=True)(x).tolist() == [2, 4, 6]
    assert adjoin.jit(lambda x: adjoin.scan(step, 0.0, x)[1])(x).tolist() == [0, 1, 3]
    assert adjoin.jit(lambda x: te.gradient(halved(x), [x], x)[0])(x).tolist() == [0.5, 1, 1.5]
