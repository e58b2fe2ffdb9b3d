"""Activations

At x = 0 the ReLU family takes the negative branch. A NaN takes the positive one, so it is kept, and its gradient is g.
"""

from __future__ import annotations

from typing import Any

from adjoin import te, topi
from adjoin.language.tensor import Data, Tensor
from adjoin.nn import activations
from adjoin.ops import checks, layouts
from adjoin.ops.define import operator

_RELU_DTYPES = (*checks.FLOATS, "int32", "int8", "uint8")


@operator
def gelu(data: Data) -> Any:
    """`x * (1 + tanh(u)) / 2`, where `u = sqrt(2 / π) * (x + 0.044715 * x³)`."""
    dtype, [x] = checks.widened(data=data)
    return activations.gelu(x).astype(dtype)


@operator
def gelu_ad_custom(head: Data, in_data: Data) -> Tensor:
    """The gradient of `gelu` at `in_data`."""
    dtype, [g, x] = checks.alike(head=head, in_data=in_data)
    return te.gradient(gelu(x), [x], g)[0].astype(dtype)


@operator
def tanh(x: Data) -> Any:
    """The hyperbolic tangent."""
    dtype, [x] = checks.widened(x=x)
    return topi.tanh(x).astype(dtype)


@operator
def tanh_ad(head: Data, in_data: Data) -> Tensor:
    """The gradient of `tanh`: `head * (1 - tanh(in_data)²)`."""
    dtype, [g, x] = checks.alike(head=head, in_data=in_data)
    return te.gradient(tanh(x), [x], g)[0].astype(dtype)


@operator
def relu(x: Data) -> Any:
    """0 where x ≤ 0, else x. Also int32, int8 and uint8."""
    dtype, [x] = checks.widened(_RELU_DTYPES, x=x)
    return topi.nn.relu(x).astype(dtype)


@operator
def relu_grad(g: Data, x: Data) -> Any:
    """The gradient of `relu`: 0 where x ≤ 0, else g. Broadcasts. Also int32, int8 and uint8."""
    dtype, [g, x] = checks.broadcast(_RELU_DTYPES, g=g, x=x)
    if dtype in checks.INTEGERS:  # which te.gradient does not take
        return topi.where(x <= 0, 0, g)
    return te.gradient(relu(x), [x], g)[0].astype(dtype)


@operator
def leaky_relu(x: Data, negative_slope: float = 0) -> Any:
    """`negative_slope * x` where x ≤ 0, else x."""
    dtype, [x] = checks.widened(x=x)
    slope = checks.held("negative_slope", checks.number("negative_slope", negative_slope), x)
    return activations.leaky_relu(x, slope).astype(dtype)


@operator
def leaky_relu_grad(g: Data, x: Data, negative_slope: float = 0) -> Tensor:
    """The gradient of `leaky_relu`: `negative_slope * g` where x ≤ 0, else g. Broadcasts."""
    dtype, [g, x] = checks.broadcast(g=g, x=x)
    return te.gradient(leaky_relu(x, negative_slope), [x], g)[0].astype(dtype)


@operator
def prelu(x: Data, w: Data) -> Any:
    """`w * x` where x ≤ 0, else x.

    `x` has rank 2 or more. `w` is (1), or (C) along axis 1, or (1, C1, 1, 1, 16) for an NC1HWC0 `x`.
    """
    dtype, [x, w] = checks.widened(x=x, w=w)
    checks.least_rank(x, 2)
    if w.ndim == 5:
        checks.axes(x, layouts.NC1HWC0)
        checks.shape(w, layouts.along(x, 1, 4), like=x)
    else:
        checks.shape(w, (x.shape[1],), (1,), like=x)
        w = topi.expand_dims(w, 1, x.ndim - 2)
    return activations.leaky_relu(x, w).astype(dtype)


@operator
def prelu_grad(g: Data, x: Data, w: Data) -> tuple[Tensor, Tensor]:
    """The gradients of `prelu`: (dx, dw). `g` and `x` broadcast."""
    dtype, [g, x, w] = checks.widened(g=g, x=x, w=w)
    g, x = checks.spread(g, x)
    dx, dw = te.gradient(prelu(x, w), [x, w], g)
    return dx.astype(dtype), dw.astype(dtype)


@operator
def softmax(x: Data) -> Tensor:
    """`exp(x) / Σ exp(x)` along the last axis."""
    dtype, [x] = checks.widened(x=x)
    checks.least_rank(x, 1)
    return topi.softmax(x).astype(dtype)


@operator
def softmax_grad(softmax: Data, grad_softmax: Data) -> Any:
    """The gradient of `softmax` from its output s: `s * (g - Σ s * g)` along the last axis. Broadcasts."""
    dtype, [s, g] = checks.broadcast(softmax=softmax, grad_softmax=grad_softmax)
    checks.least_rank(s, 1)
    return (s * (g - topi.sum(s * g, axis=-1, keepdims=True))).astype(dtype)
