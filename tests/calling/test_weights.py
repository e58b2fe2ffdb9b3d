"""Captured weights are held once, and packed once."""

import gc
import tracemalloc

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import adjoin
import adjoin.numpy as anp
from adjoin import nn, te
from tests.support.fences import guarded


def normal(*shape, dtype="float32", locked=False):
    array = np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)
    array.flags.writeable = not locked
    return array


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("locked", "copies"), [(True, 1), (False, 2)])
def test_all_batch_sizes_share_one_packed_copy(locked, copies, is_transposed):
    w = normal(1531, 1531, locked=locked)
    function = adjoin.jit(lambda x: x @ (w.T if is_transposed else w))
    batches = [normal(rows, 1531) for rows in (1, 17, 40, 131)]
    tracemalloc.start()
    results = list(map(function, batches))
    snapshot = tracemalloc.take_snapshot()
    tracemalloc.stop()
    held = sum(trace.size for trace in snapshot.traces if trace.size > w.nbytes / 2)
    assert copies <= held / w.nbytes < copies + 0.1
    assert "packed once" in (plan := function.explain(batches[-1])) and "stores constant.packed" not in plan
    for x, got in zip(batches, results, strict=True):
        assert_allclose(got, x.astype(float) @ (w.T if is_transposed else w), atol=1e-3)


@pytest.mark.parametrize("locked", [False, True])
def test_a_change_to_packed_weights_is_seen_by_old_and_new_functions(locked):
    w, x = normal(70, 301, locked=locked), normal(37, 70)
    old = adjoin.jit(lambda x: x @ w)
    assert_allclose(old(x), x @ w, atol=1e-4)
    w.flags.writeable = True
    w[:] = w[::-1]
    w.flags.writeable = not locked
    assert_allclose(adjoin.jit(lambda x: (x @ w) * 2)(x), 2 * x @ w, atol=1e-4)
    for _ in range(2):
        w.flags.writeable = True
        w += 1
        assert_allclose(old(x), x @ w, atol=1e-4)
        w.flags.writeable = not locked
        assert_allclose(old(x), x @ w, atol=1e-4)


def test_a_constant_outside_a_jitted_function_keeps_the_elements_that_it_had():
    w, x, given = normal(70, 301, locked=True), te.placeholder((37, 70)), normal(37, 70)
    function, want = adjoin.compile([x], [x @ te.const(w)]), given @ w
    w.flags.writeable = True
    w[:] = 0
    assert_allclose(function(given)[0], want, atol=1e-4)


def test_an_argument_does_not_get_the_code_of_a_captured_array():
    w, x = normal(70, 301), normal(37, 70)
    adjoin.jit(lambda x: x @ w)(x)
    passed = adjoin.jit(lambda x, w: x @ w)
    for factor in 1, 2:
        assert_allclose(passed(x, factor * w), factor * x @ w, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16])
def test_packed_weights_serve_scans_convolutions_and_gradients(dtype):
    kernel, u = normal(24, 19, 3, dtype=dtype, locked=True), normal(70, 70, dtype=dtype, locked=True)

    def loss(x):
        xs = nn.conv1d(x, anp.astype(kernel, "float32")).transpose(1, 0, 2) / 8
        return adjoin.scan(lambda h, x: (anp.tanh(h @ u / 8 + x), None), anp.zeros_like(xs[0]), xs)[0].sum()

    function, given = adjoin.jit(adjoin.grad(loss), dynamic={"x": ("b", None, None)}), normal(29, 19, 72)
    with guarded():
        got = function(given)
    x, kernel, u = (torch.tensor(one.astype(float), requires_grad=True) for one in (given, kernel, u))
    h = torch.zeros(29, 70, dtype=torch.float64)
    for row in torch.conv1d(x, kernel).transpose(0, 1):
        h = torch.tanh(h @ u / 8 + row / 8)
    assert_allclose(got, torch.autograd.grad(h.sum(), x)[0], atol=1e-4)


def test_packed_weights_outlive_their_function_under_jax():
    w, x = normal(70, 301, locked=True), normal(37, 70)
    compiled, want = jax.jit(adjoin.jit(lambda x, w=w: x @ w)).lower(x).compile(), x @ w
    del w
    gc.collect()
    assert_allclose(compiled(x), want, atol=1e-4)
