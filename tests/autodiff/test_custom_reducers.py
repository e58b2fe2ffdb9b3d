"""The derivatives of a `comm_reducer`."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te

product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype))
ordered = te.comm_reducer(lambda state, item: te.sin(state) * item + item, lambda dtype: te.const(0.5, dtype))


def in_order(items):
    state = torch.full_like(items.sum(0), 0.5)
    for item in items:
        state = torch.sin(state) * item + item
    return state


def rows(reducer, x):
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute(x.shape[:1], lambda i: reducer(x[i, k], axis=k))


def test_a_product_of_ones_own_is_right_at_zeros(run):
    x = np.float32([[2, 3, 5], [2, 0, 5], [0, 0, 5]])
    got = run(lambda x, head: te.gradient(rows(product, x), [x], head)[0], x, np.float32([1, 2, 3]))
    assert_array_equal(got, [[15, 10, 6], [0, 20, 0], [0, 0, 0]])


@pytest.mark.parametrize("transform", ["jacrev", "jacfwd", "hessian"])
def test_the_items_count_in_their_order_over_several_axes_with_a_condition(transform, rng):
    def total(x):
        j, k = te.reduce_axis((0, 3)), te.reduce_axis((1, 4))
        return te.compute((2,), lambda i: ordered(x[i, j, k - j] * x[0, 0, 0], axis=[j, k], where=j <= k))

    def plain(x):
        return in_order(torch.stack([x[:, j, k - j] * x[0, 0, 0] for j in range(3) for k in range(1, 4) if j <= k]))

    x = rng.standard_normal((2, 3, 4))
    want = getattr(torch.func, transform)(plain)(torch.tensor(x))
    assert_allclose(getattr(adjoin, transform)(total)(x), want, rtol=1e-10, atol=1e-13)


def test_a_symbolic_length_may_be_zero(rng):
    x, head = te.placeholder((3, te.var("n")), "float64"), te.placeholder((3,), "float64")
    gradient = adjoin.compile([x, head], te.gradient(rows(ordered, x), [x], head))
    for length in 0, 1, 37:
        point, g = torch.tensor(rng.standard_normal((3, length)), requires_grad=True), rng.standard_normal(3)
        (in_order(point.T) @ torch.tensor(g) + 0 * point.sum()).backward()
        assert_allclose(gradient(point.detach().numpy(), g)[0], point.grad, rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_state_of_several_parts_sends_the_gradient_to_what_it_kept(run, dtype):
    best = te.comm_reducer(
        lambda a, b: [te.if_then_else(a[1] >= b[1], kept, new) for kept, new in zip(a, b, strict=True)],
        lambda at, key, value: (te.const(-1, at), te.min_value(key), te.const(0, value)),
    )

    def gradients(keys, values):
        k = te.reduce_axis((0, 5))
        _, key, value = te.compute((), lambda: best((k, keys[k], values[k]), axis=k))
        return te.gradient(2 * key + 3 * value, [keys, values])

    got = run(gradients, np.array([1, 7, 2, 7, 3], dtype), np.ones(5, dtype))
    assert_array_equal(got, np.array([[0, 2, 0, 0, 0], [0, 3, 0, 0, 0]], dtype), strict=True)


@pytest.mark.parametrize("transform", ["jacrev", "jacfwd"])
def test_it_may_be_in_the_step_of_a_scan(transform, rng):
    def last(xs):
        return adjoin.scan(lambda h, x: (rows(ordered, x * h), None), xs[0, 0], xs)[0]

    def plain(xs):
        h = xs[0, 0]
        for x in xs:
            h = in_order((x * h).T)
        return h

    xs = rng.standard_normal((4, 3, 3))
    assert_allclose(getattr(adjoin, transform)(last)(xs), torch.func.jacrev(plain)(torch.tensor(xs)), atol=1e-12)


def test_it_has_a_gradient_under_pytorch(rng):
    x = torch.tensor(rng.standard_normal((3, 7)), requires_grad=True)
    ours = adjoin.jit(lambda x: rows(ordered, x))
    assert_allclose(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (ours(x), in_order(x.T))), rtol=1e-10)
