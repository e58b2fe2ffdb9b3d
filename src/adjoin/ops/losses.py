"""Losses

d is `predict - label`. `reduction` is "mean", "sum" or "none", and a reduced loss has the shape (). The incoming
gradient of a loss always has the shape of `predict`, and "mean" divides it by the number of elements: fill it with one
value to get the gradient of a reduced loss.
"""

from __future__ import annotations

import math
from typing import Any

from adjoin import te, topi
from adjoin.language.tensor import Data, Tensor
from adjoin.ops import checks, layouts
from adjoin.ops.define import operator

_REDUCTIONS = {"mean": topi.mean, "sum": topi.sum, "none": topi.identity}


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    checks.choice("reduction", reduction, list(_REDUCTIONS))
    reduced: Tensor = _REDUCTIONS[reduction](losses)  # type: ignore[operator]
    return reduced


def _gradient(losses: Tensor, predict: Tensor, g: Tensor, reduction: str) -> Tensor:
    checks.choice("reduction", reduction, list(_REDUCTIONS))
    return te.gradient(losses, [predict], g / math.prod(g.shape) if reduction == "mean" else g)[0]


@operator
def lp_loss(predict: Data, label: Data, p: int = 1, reduction: str = "mean") -> Tensor:
    """`|d|`, reduced. `p` must be 1."""
    checks.choice("p", p, [1])
    dtype, [x, y] = checks.alike(predict=predict, label=label)
    return _reduced(abs(x - y), reduction).astype(dtype)


@operator
def l1_loss_grad(grads: Data, predict: Data, label: Data, reduction: str = "mean") -> Tensor:
    """The gradient of `lp_loss`: `grads * sign(d)`, which is 0 at d = 0."""
    dtype, [x, y, g] = checks.alike(predict=predict, label=label, grads=grads)
    return _gradient(lp_loss(x, y, 1, "none"), x, g, reduction).astype(dtype)


@operator
def mse_loss(predict: Data, label: Data, reduction: str = "mean") -> Tensor:
    """`d²`, reduced."""
    dtype, [x, y] = checks.alike(predict=predict, label=label)
    return _reduced((x - y) ** 2, reduction).astype(dtype)


@operator
def mse_loss_grad(predict: Data, label: Data, dout: Data, reduction: str = "mean") -> Tensor:
    """The gradient of `mse_loss`: `2 * d * dout`."""
    dtype, [x, y, g] = checks.alike(predict=predict, label=label, dout=dout)
    return _gradient(mse_loss(x, y, "none"), x, g, reduction).astype(dtype)


@operator
def smooth_l1_loss(predict: Data, label: Data, sigma: float = 1.0) -> Any:
    """`d² / (2 * sigma)` where |d| < sigma, else `|d| - sigma / 2`. It is not reduced. `sigma` is above 0."""
    dtype, [x, y] = checks.alike(predict=predict, label=label)
    sigma, d = checks.divisor("'sigma'", checks.number("sigma", sigma, above=0), x), x - y
    return topi.where(abs(d) < sigma, d * (d * (0.5 / sigma)), abs(d) - sigma / 2).astype(dtype)


@operator
def smooth_l1_loss_grad(predict: Data, label: Data, dout: Data, sigma: float = 1.0) -> Any:
    """The gradient of `smooth_l1_loss`: `dout * clip(d / sigma, -1, 1)`."""
    return smooth_l1_loss_grad_v2(predict, label, dout, sigma, "none")


@operator
def smooth_l1_loss_v2(predict: Data, label: Data, sigma: float = 1.0, reduction: str = "mean") -> Tensor:
    """`smooth_l1_loss`, reduced. The Huber loss is `sigma` times this."""
    dtype, [x, y] = checks.alike(predict=predict, label=label)
    return _reduced(smooth_l1_loss(x, y, sigma), reduction).astype(dtype)


@operator
def smooth_l1_loss_grad_v2(
    predict: Data, label: Data, dout: Data, sigma: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """The gradient of `smooth_l1_loss_v2`, in the shape of `predict`."""
    dtype, [x, y, g] = checks.alike(predict=predict, label=label, dout=dout)
    return _gradient(smooth_l1_loss(x, y, sigma), x, g, reduction).astype(dtype)


@operator
def sigmoid_cross_entropy_with_logits(predict: Data, target: Data) -> Any:
    """`-t * log(σ(x)) - (1 - t) * log(1 - σ(x))` for logits x and targets t. It is not reduced."""
    return sigmoid_cross_entropy_with_logits_v2(predict, target, None, None, "none")


@operator
def sigmoid_cross_entropy_with_logits_grad(predict: Data, target: Data, dout: Data) -> Any:
    """The gradient of `sigmoid_cross_entropy_with_logits`: `(σ(x) - t) * dout`, finite for any finite x."""
    return sigmoid_cross_entropy_with_logits_grad_v2(predict, target, dout, None, None, "none")


def _weighted_cross_entropy(dtype: str, x: Tensor, t: Tensor, weight: Any, pos_weight: Any) -> Any:
    def checked(**given: Any) -> Tensor:
        return topi.broadcast_to(checks.widened([dtype], **given)[1][0], x.shape)

    # Both logarithms are a ramp plus this one tail. The selects take the same side at 0, so there is no kink.
    tail = topi.log1p(topi.exp(topi.where(x > 0, -x, x)))
    positive = t if pos_weight is None else checked(pos_weight=pos_weight) * t
    ramp = topi.where(x > 0, 1 - t, -positive) * x
    losses = ramp + (tail if pos_weight is None else (positive + (1 - t)) * tail)
    return losses if weight is None else checked(weight=weight) * losses


@operator
def sigmoid_cross_entropy_with_logits_v2(
    predict: Data, target: Data, weight: Data = None, pos_weight: Data = None, reduction: str = "mean"
) -> Tensor:
    """`-w * (p * t * log(σ(x)) + (1 - t) * log(1 - σ(x)))`, reduced.

    The weights w and p broadcast to `predict`, and None is 1.
    """
    dtype, [x, t] = checks.alike(predict=predict, target=target)
    return _reduced(_weighted_cross_entropy(dtype, x, t, weight, pos_weight), reduction).astype(dtype)


@operator
def sigmoid_cross_entropy_with_logits_grad_v2(
    predict: Data, target: Data, dout: Data, weight: Data = None, pos_weight: Data = None, reduction: str = "mean"
) -> Tensor:
    """The gradient of `sigmoid_cross_entropy_with_logits_v2`: `dout * w * ((p * t + 1 - t) * σ(x) - p * t)`."""
    dtype, [x, t, g] = checks.alike(predict=predict, target=target, dout=dout)
    return _gradient(_weighted_cross_entropy(dtype, x, t, weight, pos_weight), x, g, reduction).astype(dtype)


@operator
def softmax_cross_entropy_with_logits(features: Data, labels: Data) -> tuple[Tensor, Tensor]:
    """`(-Σ t * log_softmax(x), softmax(x) - t)` along axis 1. Broadcasts.

    For the shape (N, C), of which one side may have only (C), the loss is (N). For (N, C, H, W), which is not in half
    precision, it is (N, 1, H, W). The second result is the gradient of the first where the labels add up to 1.
    """
    dtype, [x, t] = checks.widened(features=features, labels=labels)
    is_image = max(x.ndim, t.ndim) == 4
    if is_image:
        checks.dtype("features", dtype, checks.WIDE_FLOATS)
    for one, other in ((x, t), (t, x)):
        checks.axes(one, *([layouts.NCHW] if is_image else ["N, C", "C" if other.ndim == 2 else layouts.NCHW]))
    x, t = checks.spread(x, t)

    shifted = x - te.stop_gradient(topi.max(x, axis=1, keepdims=True))
    weights = topi.exp(shifted)
    total = topi.sum(weights, axis=1, keepdims=True)
    loss = topi.sum(t * (topi.log(total) - shifted), axis=1, keepdims=is_image)
    return loss.astype(dtype), (weights / total - t).astype(dtype)


@operator
def focal_loss(prediction: Data, tar: Data, gamma: float) -> Any:
    """`-Σ t * (1 - p) ** gamma * log(p)` along the last axis, where p is the softmax of `prediction`.

    Both are (B, A, K), and the loss is (B, A). `tar` may also be int32. `gamma` is above 0. The gradient stays finite
    where p rounds to 1.
    """
    dtype, [x] = checks.widened(prediction=prediction)
    gamma = checks.held("gamma", checks.number("gamma", gamma, above=0), x)
    _, [t] = checks.widened([dtype, "int32"], tar=tar)
    checks.shape(t, checks.axes(x, "B, A, K"), like=x)
    log_p = topi.log_softmax(x)
    return (-topi.sum(t * (-topi.expm1(log_p)) ** gamma * log_p, axis=-1)).astype(dtype)
