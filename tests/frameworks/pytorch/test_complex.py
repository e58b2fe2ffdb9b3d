"""Complex tensors. The oracle is PyTorch, whose gradient of a complex number is the conjugate of JAX's."""

import warnings

import pytest
import torch

import adjoin
from adjoin import te, topi


def ours(z, x, c):
    y = te.exp(z * x) / (z + c)
    return y, topi.sum(abs(y) ** 2)


def theirs(z, x, c):
    y = torch.exp(z * x) / (z + c)
    return y, (y.abs() ** 2).sum()


@pytest.fixture(scope="module")
def function():
    return adjoin.jit(ours, dynamic={"z": ("n", None)})


def inputs(rows=3):
    return torch.randn(rows, 5, dtype=torch.complex128, requires_grad=True), torch.randn(5).double().requires_grad_()


def with_gradients(function, z, x, view=lambda z: z):
    y, total = function(view(z), x, 4j)
    head = torch.linspace(0, 1, y.numel()).reshape(y.shape) * (1 - 2j)
    return y, total, *torch.autograd.grad((y.conj() * head).real.sum() + total, [z, x])


@pytest.mark.parametrize("view", [lambda z: z, torch.conj, torch._neg_view, lambda z: z[::2], lambda z: z[:0]])
def test_values_and_gradients_are_pytorchs(function, view):
    z, x = inputs()
    torch.testing.assert_close(with_gradients(function, z, x, view), with_gradients(theirs, z, x, view))


def test_second_derivatives():
    z = torch.randn(3, dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradgradcheck(adjoin.jit(lambda z: te.log(z) * abs(z), target="reference"), [z])


def test_under_torch_func(function):
    zs, x = torch.randn(4, 3, 5, dtype=torch.complex128), torch.randn(5).double()
    got, want = (torch.func.vmap(torch.func.grad(lambda z, f=f: f(z, x, 4j)[1]))(zs) for f in (function, theirs))
    torch.testing.assert_close(got, want)


def test_under_torch_compile(function):
    compiled = torch.compile(lambda z, x, c: function(z * 1, x, c), backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in 3, 4:
        z, x = inputs(rows)
        with warnings.catch_warnings(action="ignore"):
            torch.testing.assert_close(with_gradients(compiled, z, x), with_gradients(theirs, z, x))


def test_a_result_can_be_changed_in_place_before_the_backward_pass():
    z = torch.randn(4, dtype=torch.complex64, requires_grad=True)
    got, want = (torch.autograd.grad(y.mul_(2j).real.sum(), z) for y in (adjoin.jit(te.exp)(z), z.exp().clone()))
    torch.testing.assert_close(got, want)
