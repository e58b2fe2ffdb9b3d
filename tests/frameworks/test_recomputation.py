"""What PyTorch and JAX hold between the two passes, where a large tensor is computed again."""

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import adjoin
import adjoin.numpy as anp
from tests.planner.test_recomputation import CHAINS, layers, matrix_state
from tests.support.plain_loops import OURS


def saved_by_jax(function, *shapes):
    arrays = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    kept = jax.eval_shape(lambda *args: jax.vjp(adjoin.jit(function), *args)[1], *arrays)
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(kept))


@pytest.mark.parametrize("chain", CHAINS)
def test_no_vast_tensor_is_saved(chain):
    assert saved_by_jax(lambda *args: chain(anp, *args), *[(8192, 32)] * 3) < 5 * 8192 * 32 * 4


def test_only_checkpoints_are_saved():
    assert saved_by_jax(lambda q, k: matrix_state(OURS, q, k), *[(1024, 8, 64)] * 2) < 1024 * 8 * 64 * 64 * 4 / 8
    deep = lambda x, w: layers(OURS, x, [w] * 6, adjoin.checkpoint)  # noqa: E731
    assert saved_by_jax(deep, (100, 30), (30, 30)) < 8 * 100 * 30 * 4


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda *args: CHAINS[0](anp, *args), [(2051, 16)] * 3),
        (lambda *args: CHAINS[1](anp, *args, None), [(2051, 16)] * 2),
        (lambda q, k: matrix_state(OURS, q, k, reverse=True), [(301, 8, 64)] * 2),
        (lambda x, w: layers(OURS, x, [w, w], adjoin.checkpoint), [(9, 5), (5, 5)]),
    ],
)
def test_a_backward_pass_that_recomputes_gives_the_gradient(function, shapes, rng):
    """The oracle is a finite difference of the forward pass, which recomputes nothing."""
    point, along = ([rng.standard_normal(shape) / 3 for shape in shapes] for _ in range(2))
    jitted, tensors, kept = adjoin.jit(function), [torch.tensor(x, requires_grad=True) for x in point], []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one.nbytes) or one, lambda one: one):
        loss = jitted(*tensors).sin().sum()
    found = sum((g.numpy() * d).sum() for g, d in zip(torch.autograd.grad(loss, tensors), along, strict=True))
    ends = [np.sin(jitted(*(x + step * d for x, d in zip(point, along, strict=True)))).sum() for step in (1e-6, -1e-6)]
    assert_allclose(found, (ends[0] - ends[1]) / 2e-6, rtol=1e-6)
    assert max(kept) < 8 << 20
