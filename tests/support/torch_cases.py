"""Jitted functions and their twins in eager PyTorch."""

import torch
from torch import nn
from torch.autograd import grad
from torch.testing import assert_close

import adjoin
from adjoin import topi


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype).requires_grad_() for shape in shapes]


def with_gradients(fn, *args):
    """The result, and the gradient of each argument that wants one, for a head that is random but repeatable."""
    out = fn(*args)
    head = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out.dtype)
    return out, *grad(out, [a for a in args if getattr(a, "requires_grad", False)], head)


def assert_same(ours, theirs, *args):
    assert_close(with_gradients(ours, *args), with_gradients(theirs, *args))


@adjoin.jit
def layer(x, w):
    return topi.tanh(x @ w)


def eager_layer(x, w):
    return torch.tanh(x @ w)


@adjoin.jit
def square(x):
    return x * x


def recurrence(xs, w, checkpoint=None):
    def step(h, x):
        h = topi.tanh(h @ w + x)
        return h, h

    return adjoin.scan(step, topi.full(xs.shape[1:], xs.dtype, 0), xs, checkpoint=checkpoint)[1]


def eager_recurrence(xs, w):
    hs = [torch.zeros_like(xs[0])]
    for x in xs:
        hs.append(torch.tanh(hs[-1] @ w + x))
    return torch.stack(hs[1:])


class Layer(nn.Module):
    def __init__(self, fn=layer):
        super().__init__()
        self.fn, self.w = fn, nn.Parameter(torch.randn(4, 3))

    def forward(self, x):
        return self.fn(x, self.w)
