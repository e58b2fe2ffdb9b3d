"""While loops, branches, tables and scans inside scans under PyTorch and JAX, beside plain Python loops."""

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import adjoin
from adjoin.errors import GradientError
from tests.scans.test_recurrences import rows_of_cells, warping
from tests.scans.test_while_and_cond import root
from tests.support.gradients import slope
from tests.support.plain_loops import OURS, PLAIN


def branches(L, a):
    return L.cond(a[0, 0] > 2, lambda a: L.np.sin(a) * a[1], lambda a: L.np.log(2 - a[0, 0]) * a, a)


LOOPS = {
    "while": lambda L, a: root(L, a, 50),
    "cond": branches,
    "nested scans": lambda L, a: rows_of_cells(L, a)[0],
    "recurrence": warping,
}


@pytest.fixture
def batch(rng):
    """Its two items take different branches, and different numbers of steps."""
    batch = rng.uniform(1, 1.9, (2, 3, 5))
    batch[1, 0, 0] = 7
    return batch


def assert_right(loop, batch, values, gradients, rng):
    """`gradients` are those of the sum of the values' sines."""
    for a, value, gradient in zip(batch, values, gradients, strict=True):
        along = rng.standard_normal(a.shape)
        assert_allclose(value, loop(PLAIN, a), rtol=1e-12)
        want = slope(lambda x: np.sin(loop(PLAIN, *x)).sum(), [a], [along])
        assert_allclose(np.vdot(gradient, along), want, rtol=1e-7)


@pytest.mark.parametrize("name", LOOPS)
def test_under_pytorch_autograd(name, batch, rng):
    function, x = adjoin.jit(lambda a: LOOPS[name](OURS, a)), torch.tensor(batch, requires_grad=True)
    values = torch.stack([function(a) for a in x])
    values.sin().sum().backward()
    assert_right(LOOPS[name], batch, values.detach().numpy(), x.grad.numpy(), rng)


@pytest.mark.parametrize("name", LOOPS)
def test_under_jax_jit_vmap_and_grad(name, batch, rng):
    function = adjoin.jit(lambda a: LOOPS[name](OURS, a))

    def loss(a):
        value = function(a)
        return jax.numpy.sin(value).sum(), value

    with jax.enable_x64(True):
        gradients, values = jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))(batch)
    assert_right(LOOPS[name], batch, np.asarray(values), np.asarray(gradients), rng)


def test_under_pytorch_a_loop_with_no_bound_runs_and_its_gradient_asks_for_one(batch):
    function, x = adjoin.jit(lambda a: root(OURS, a)), torch.tensor(batch, requires_grad=True)
    with torch.no_grad():
        assert_allclose(function(x), np.sqrt(batch))
    with pytest.raises(GradientError, match="max_steps"):
        function(x).sum().backward()


def test_under_jax_a_loop_with_no_bound_has_tangents_and_its_gradient_asks_for_one(batch):
    function = adjoin.jit(lambda a: root(OURS, a))
    with jax.enable_x64(True):
        assert_allclose(jax.jit(jax.vmap(function))(batch), np.sqrt(batch))
        with pytest.raises(GradientError, match="max_steps"):
            jax.grad(lambda a: function(a).sum())(batch)
        assert_allclose(jax.jvp(function, [batch], [batch])[1], np.sqrt(batch) / 2)
