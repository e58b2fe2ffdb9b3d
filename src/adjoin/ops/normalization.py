"""Normalisation

μ is a channel's mean and v its biased variance, over its m elements; `r = 1 / sqrt(v + epsilon)` and
`x̂ = (x - μ) * r`. Statistics, scales, offsets and their gradients are float32, or float64 beside a float64 `x`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from adjoin import te, topi
from adjoin.language.tensor import Data, Tensor
from adjoin.nn.normalization import moments, normalized
from adjoin.ops import checks, layouts
from adjoin.ops.define import operator


@dataclass(frozen=True)
class _Channels:
    """Where an image has its channels, and the shape that the caller gives a vector over them."""

    x: Tensor
    axes: tuple[int, ...]
    vector: tuple[Any, ...]

    @property
    def others(self) -> list[int]:
        return [at for at in range(self.x.ndim) if at not in self.axes]

    def vectors(self, **given: Any) -> list[Tensor]:
        """The arguments, checked, in a shape that broadcasts to the image."""
        _, vectors = checks.widened([self.x.dtype], **given)
        for vector in vectors:
            checks.shape(vector, self.vector, like=self.x)
        return [topi.reshape(vector, layouts.along(self.x, *self.axes)) for vector in vectors]

    def result(self, vector: Tensor) -> Tensor:
        return topi.reshape(vector, self.vector)


def _by_rank(x: Tensor, *forms: str) -> _Channels:
    checks.axes(x, *forms)
    axes = (1, 4) if x.ndim == 5 else (1,)
    return _Channels(x, axes, layouts.along(x, *axes))


def _by_format(x: Tensor, data_format: str) -> _Channels:
    checks.choice("data_format", data_format, ("NHWC", "NCHW", "NC1HWC0"))
    if data_format == "NC1HWC0" or x.ndim == 5:
        return _by_rank(x, layouts.NC1HWC0)
    checks.axes(x, ", ".join(data_format), "N, C", layouts.NC1HWC0)
    axis = 1 if x.ndim == 2 else data_format.index("C")
    return _Channels(x, (axis,), (x.shape[axis],))


def _epsilon(epsilon: float, variance: Tensor) -> Any:
    return checks.held("epsilon", checks.number("epsilon", epsilon, least=0), variance)


def _normalized(x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Any:
    return normalized(x, mean, variance, _epsilon(epsilon, variance), scale, offset)


def _inference_dx(g: Tensor, scale: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    # With fixed statistics the map is affine, so its gradient is the same at any x, mean and offset.
    x, zero = topi.zeros_like(g), topi.zeros_like(scale)
    return te.gradient(_normalized(x, scale, zero, zero, variance, epsilon), [x], g)[0]


def _parameter_gradients(g: Tensor, x: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> list[Tensor]:
    scale, offset = topi.ones_like(mean), topi.zeros_like(mean)
    return te.gradient(_normalized(x, scale, offset, mean, variance, epsilon), [scale, offset], g)


def _training_dx(
    channels: _Channels,
    g: Tensor,
    d_scale: Tensor,
    d_offset: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
) -> Any:
    """By hand, since saved statistics no longer show how they depend on x."""
    x, r = channels.x, topi.rsqrt(variance + _epsilon(epsilon, variance))
    m = math.prod(x.shape[at] for at in channels.others)
    return scale * r * (g - d_offset / m - (x - mean) * (r * d_scale / m))


@operator
def batch_norm(
    x: Data,
    scale: Data,
    offset: Data,
    mean: Data = None,
    variance: Data = None,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
) -> tuple[Tensor, Tensor, Tensor]:
    """`(scale * x̂ + offset, μ, v)`. The statistics are those given (inference), or else those of `x` (training).

    `data_format` is "NHWC", "NCHW" or "NC1HWC0". Rank 2 always has its channels on axis 1, and rank 5 is always
    NC1HWC0. The vectors are (C), or (1, C1, 1, 1, 16) for NC1HWC0.
    """
    dtype, [x] = checks.widened(x=x)
    channels = _by_format(x, data_format)
    scale, offset = channels.vectors(scale=scale, offset=offset)
    if checks.both_or_neither(mean=mean, variance=variance):
        mean, variance = channels.vectors(mean=mean, variance=variance)
    else:
        mean, variance = moments(x, channels.others)
    y = _normalized(x, scale, offset, mean, variance, epsilon)
    return y.astype(dtype), channels.result(mean), channels.result(variance)


@operator
def bn_infer_grad(grads: Data, scale: Data, batch_variance: Data, epsilon: float = 1e-4) -> Tensor:
    """The gradient of `batch_norm` for x in inference: `grads * scale * r`. NC1HWC0."""
    dtype, [g] = checks.widened(grads=grads)
    scale, variance = _by_rank(g, layouts.NC1HWC0).vectors(scale=scale, batch_variance=batch_variance)
    return _inference_dx(g, scale, variance, epsilon).astype(dtype)


@operator
def bn_training_update_grad(
    grads: Data, x: Data, batch_mean: Data, batch_variance: Data, epsilon: float = 1e-4
) -> tuple[Tensor, ...]:
    """The gradients of `batch_norm` for its scale and offset: `(Σ grads * x̂, Σ grads)`.

    NCHW, with vectors of the shape (1, C, 1, 1), or NC1HWC0.
    """
    _, [x, g] = checks.alike(x=x, grads=grads)
    channels = _by_rank(x, layouts.NCHW, layouts.NC1HWC0)
    mean, variance = channels.vectors(batch_mean=batch_mean, batch_variance=batch_variance)
    return tuple(_parameter_gradients(g, x, mean, variance, epsilon))


@operator
def bn_training_reduce_grad(
    grads: Data,
    x: Data,
    diff_scale: Data,
    diff_offset: Data,
    scale: Data,
    batch_mean: Data,
    batch_variance: Data,
    epsilon: float = 1e-4,
) -> Any:
    """The gradient of `batch_norm` for x in training: `scale * r * (grads - diff_offset / m - x̂ * diff_scale / m)`.

    `diff_scale` and `diff_offset` are the results of `bn_training_update_grad`, whose layouts it takes.
    """
    dtype, [x, g] = checks.alike(x=x, grads=grads)
    channels = _by_rank(x, layouts.NCHW, layouts.NC1HWC0)
    d_scale, d_offset, scale, mean, variance = channels.vectors(
        diff_scale=diff_scale,
        diff_offset=diff_offset,
        scale=scale,
        batch_mean=batch_mean,
        batch_variance=batch_variance,
    )
    return _training_dx(channels, g, d_scale, d_offset, scale, mean, variance, epsilon).astype(dtype)


@operator
def batch_norm_grad_ext2(
    y_backprop: Data,
    x: Data,
    scale: Data,
    reserve_space_1: Data,
    reserve_space_2: Data,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    """All the gradients of `batch_norm`, in its layouts: (dx, dscale, doffset, zero, zero).

    The reserves are μ and v. With `is_training` they must be those of `x`, and dx includes the paths through them.
    The last two results are float32 zeros of the shape (1), and may be ignored.
    """
    dtype, [x, g] = checks.alike(x=x, y_backprop=y_backprop)
    channels = _by_format(x, data_format)
    scale, mean, variance = channels.vectors(
        scale=scale, reserve_space_1=reserve_space_1, reserve_space_2=reserve_space_2
    )
    d_scale, d_offset = _parameter_gradients(g, x, mean, variance, epsilon)
    if checks.flag("is_training", is_training):
        dx = _training_dx(channels, g, d_scale, d_offset, scale, mean, variance, epsilon)
    else:
        dx = _inference_dx(g, scale, variance, epsilon)
    zeros = [topi.full((1,), "float32", 0) for _ in range(2)]
    return dx.astype(dtype), channels.result(d_scale), channels.result(d_offset), *zeros


def _deviations(x: Tensor, dtype: str, channel: int, **given: Any) -> tuple[str, list[Tensor]]:
    """The dtype of the vectors along axis `channel`, and the vectors in a shape that broadcasts to `x`."""
    checks.axes(x, layouts.NCHW, layouts.NC1HWC0)
    at = checks.axis("channel", channel, x)
    own, vectors = checks.widened(list(dict.fromkeys([x.dtype, dtype])), **given)
    is_blocked = x.ndim == 5 and at == 1
    shape = layouts.along(x, 1, 4) if is_blocked else layouts.along(x, at)
    for vector in vectors:
        checks.shape(vector, shape if is_blocked else (x.shape[at],), like=x)
    return own, [topi.reshape(vector, shape) for vector in vectors]


def _corrected(x: Tensor, b: Tensor, s: Tensor) -> Any:
    # Only its zero tells a padding channel of NC1HWC0 from a real one.
    return x * b * (topi.where(s == 0, 0, 1 / s) if x.ndim == 5 else 1 / s)


@operator
def correction_mul(x: Data, batch_std: Data, running_std: Data, channel: int) -> Any:
    """`x * batch_std / running_std`, for an NCHW or NC1HWC0 `x` and vectors along its axis `channel`.

    The vectors may also have the dtype of `x`. For the channels of NC1HWC0 they are (1, C1, 1, 1, 16). In that layout
    a `running_std` of 0 marks padding, and gives 0.
    """
    dtype, [x] = checks.widened(x=x)
    _, [b, s] = _deviations(x, dtype, channel, batch_std=batch_std, running_std=running_std)
    return _corrected(x, b, s).astype(dtype)


@operator
def correction_mul_grad(dout: Data, x: Data, batch_std: Data, running_std: Data, channel: int) -> tuple[Tensor, Tensor]:
    """The gradients of `correction_mul`: `(dout * batch_std / running_std, dout * x / running_std)`.

    Both have the shape of `x`. The second has the dtype of `batch_std`, whose gradient is its sum over the other axes.
    """
    dtype, [x, g] = checks.alike(x=x, dout=dout)
    vector_dtype, [b, s] = _deviations(x, dtype, channel, batch_std=batch_std, running_std=running_std)
    b = topi.broadcast_to(b, x.shape)
    dx, db = te.gradient(_corrected(x, b, s), [x, b], g)
    return dx.astype(dtype), db.astype(vector_dtype)
