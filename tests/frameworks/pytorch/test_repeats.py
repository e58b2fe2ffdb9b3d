"""A call that is like an earlier one skips the checks. One that differs in any way must not."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, grad
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import adjoin
from adjoin import errors, topi
from adjoin.interop.torch import tensors

jitted = adjoin.jit(lambda w, x: topi.tanh(x @ w))


def eager(w, x):
    return torch.tanh(x @ w)


def step(function, w, x, head):
    y = function(w, x)
    return y, *grad(y, w, head)


@pytest.fixture
def with_residuals():
    """Here a tiny function is treated as one."""


@pytest.fixture
def args():
    """Those of a step that has run before."""
    args = torch.randn(5, 5, requires_grad=True), torch.randn(5, 5), torch.randn(5, 5)
    step(jitted, *args)
    return args


def test_a_repeated_step_reads_its_tensors_directly(args):
    fresh = [torch.randn_like(t).requires_grad_(t.requires_grad) for t in args]
    with mock.patch.object(tensors.np, "ndarray", side_effect=AssertionError):
        got = step(jitted, *fresh)
    assert_close(got, step(eager, *fresh))


def misaligned(t, offset):
    array = np.empty(100 + offset, np.uint8)[offset:].view(np.float32).reshape(5, 5)
    array[...] = t.numpy()
    return torch.frombuffer(array.data, dtype=t.dtype).view(5, 5)


VIEWS = {
    "transposed": lambda t: t.T,
    "negated": lambda t: t._neg_view(),
    "expanded": lambda t: t[0].expand(5, 5),
    "after one byte": lambda t: misaligned(t, 1),
    "after one element": lambda t: misaligned(t, 4),
    "lazy zeros": lambda t: torch._efficientzerotensor(t.shape),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_another_layout_is_noticed_in_either_pass(view, args):
    w, x, head = args
    for changed in [(w, view(x), head), (w, x, view(head))] * 2:
        assert_close(step(jitted, *changed), step(eager, w, *(torch.zeros(5, 5).copy_(t) for t in changed[1:])))


def test_a_change_in_which_gradients_are_wanted_is_noticed(args):
    w, x, head = args
    for _ in range(2):
        with torch.no_grad():
            assert not jitted(w, x).requires_grad
        assert not jitted(w.detach(), x).requires_grad
        both = w, x.detach().requires_grad_()
        assert_close(grad(jitted(*both), both, head), grad(eager(*both), both, head))
        assert_close(grad(jitted(w, w), w, head), grad(eager(w, w), w, head))


def test_transforms_are_noticed(args):
    w, x, head = args
    assert_close(*(torch.func.grad(lambda s, f=f: (s * f(w, x)).sum())(head) for f in (jitted, eager)))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, head)
        assert_close(*(forward_ad.unpack_dual(f(w, dual)).tangent for f in (jitted, eager)))


def test_autocast_is_noticed(args):
    w, x, _ = args
    for dtype in [torch.bfloat16, torch.float16] * 2:
        with torch.autocast("cpu", dtype):
            got = jitted(w, x)
        assert_close(got, eager(w.to(dtype).float(), x.to(dtype).float()))
        assert_close(jitted(w, x), eager(w, x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_modes_and_tracers_are_noticed(args):
    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function.name())
            return function(*args, **kwargs or {})

    with Watching():
        step(jitted, *args)
    assert seen.count("adjoin::call") == 2
    with pytest.raises(errors.TraceError, match=r"torch\.jit\.trace"):
        torch.jit.trace(lambda w, x: jitted(w, x), args[:2])


def test_a_freed_storage_and_a_bad_index_are_still_refused(args):
    w, x, _ = args
    x.untyped_storage().resize_(0)
    with pytest.raises(errors.ArgumentError, match="was freed"):
        jitted(w, x)
    pick = adjoin.jit(lambda w, at: w[at])
    assert_close(pick(w, torch.tensor([4, 1])), w[[4, 1]])
    with pytest.raises(errors.BoundsError):
        pick(w, torch.tensor([5, 1]))


def test_a_tiny_function_saves_only_its_arguments(args):
    saved, (w, x, _) = [], args
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.data_ptr()) or t, lambda t: t):
        adjoin.jit(lambda w, x: topi.sigmoid(topi.sum(w * x)))(w, x)
    assert sorted(saved) == sorted([w.data_ptr(), x.data_ptr()])
