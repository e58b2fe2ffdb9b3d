"""Normalisations. Half precision is widened first and rounded once, and the result has the input's dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin import te
from adjoin.errors import ArgumentError, ShapeError, TraceError
from adjoin.language import sizes
from adjoin.language.tensor import Tensor
from adjoin.numpy import layout, operands, reductions
from adjoin.numpy.linalg.norms import vector_norm


def moments(x: Tensor, axes: Any, where: Any = None) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance. That is taken in a second pass, so a large mean costs no digits."""
    mean = reductions.mean(x, axes, keepdims=True, where=where)
    return mean, reductions.mean((x - mean) ** 2, axes, keepdims=True, where=where)


def normalized(x: Tensor, mean: Any, variance: Any, eps: Any, weight: Any = None, bias: Any = None) -> Any:
    scale = te.rsqrt(variance + eps)
    y = (x if mean is None else x - mean) * (scale if weight is None else weight * scale)
    return y if bias is None else y + bias


def _widened(name: str, data: Any, least_rank: int) -> tuple[Any, Tensor]:
    dtype, [x] = operands.widened(Tensor(operands.of_rank(name, data, least_rank).node))
    return dtype, x


def _fitted(x: Tensor, wanted: Sequence[Any], shape: Sequence[Any], **given: Any) -> list[Any]:
    """The arguments that are not None must have the shape `wanted`. They get `shape`, and the dtype of `x`."""

    def fitted(argument: str, value: Tensor) -> Tensor:
        if not sizes.shapes_agree(value.node.shape, sizes.shape(wanted, argument)):
            raise ShapeError(
                f"{argument}= is {operands.describe(value)}, which does not fit {operands.describe(x)}. "
                f"Give it the shape {tuple(wanted)}."
            )
        return layout.reshape(value.astype(x.dtype), shape)

    return [None if value is None else fitted(name, operands.own(value)) for name, value in given.items()]


def _last_axes(x: Tensor, normalized_shape: Any) -> tuple[int, ...]:
    shape = sizes.shape(normalized_shape, "normalized_shape=")
    if not shape or not sizes.shapes_agree(x.node.shape[-len(shape) :], shape):
        raise ShapeError(
            f"normalized_shape={normalized_shape!r} does not fit {operands.describe(x)}. Give its last sizes."
        )
    return tuple(range(x.ndim - len(shape), x.ndim))


def standardize(
    x: Any,
    axis: Any = -1,
    mean: Any = None,
    variance: Any = None,
    epsilon: Any = 1e-5,
    where: Any = None,
    *,
    algorithm: str = "fast",
) -> Any:
    """`(x - mean) / sqrt(variance + epsilon)`.

    `algorithm` matters only for the variance about a `mean` that is given: "fast" takes `mean(x²) - mean²`.
    """
    operands.choice("algorithm", algorithm, ("fast", "stable"))
    dtype, wide = _widened("standardize", x, 0)
    if mean is None:
        mean, spread = moments(wide, axis, where)
    elif algorithm == "fast":
        spread = te.max(reductions.mean(wide**2, axis, keepdims=True, where=where) - mean**2, 0)
    else:
        spread = reductions.mean((wide - mean) ** 2, axis, keepdims=True, where=where)
    return normalized(wide, mean, spread if variance is None else variance, epsilon).astype(dtype)


def normalize(input: Any, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12) -> Any:
    """`input` over its `p`-norm along `dim`, or over `eps` if that is greater."""
    dtype, [x] = operands.widened(input)
    return (x / te.max(vector_norm(x, axis=dim, keepdims=True, ord=p), eps)).astype(dtype)


def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    """Standardised over the last axes, whose sizes are `normalized_shape`, then scaled and shifted."""
    dtype, x = _widened("layer_norm", input, 1)
    axes = _last_axes(x, normalized_shape)
    shape = x.shape[axes[0] :]
    return normalized(x, *moments(x, axes), eps, *_fitted(x, shape, shape, weight=weight, bias=bias)).astype(dtype)


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    """Divided by the root of the mean square over the last axes, then scaled. By default `eps` is the epsilon."""
    dtype, x = _widened("rms_norm", input, 1)
    axes, eps = _last_axes(x, normalized_shape), float(np.finfo(str(x.dtype)).eps) if eps is None else eps
    shape, square = x.shape[axes[0] :], reductions.mean(x**2, axes, keepdims=True)
    return normalized(x, None, square, eps, *_fitted(x, shape, shape, weight=weight)).astype(dtype)


def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    """Each example is standardised over each group of channels. Then each channel is scaled and shifted."""
    dtype, x = _widened("group_norm", input, 2)
    (batch, channels, *rest), count = x.shape, operands.integer("num_groups", num_groups, least=1)
    if channels % count != 0:
        raise ShapeError(f"cannot cut the channels of {operands.describe(x)} into {count} groups. Give a divisor.")
    vectors = _fitted(x, [channels], (count, channels // count, *[1] * len(rest)), weight=weight, bias=bias)
    grouped = layout.reshape(x, (batch, count, channels // count, *rest))
    y = normalized(grouped, *moments(grouped, range(2, grouped.ndim)), eps, *vectors)
    return layout.reshape(y, x.shape).astype(dtype)


def _by_channel(
    name: str, x: Tensor, axes: Sequence[int] | None, running: Sequence[Any], affine: Any, momentum: Any, eps: Any
) -> Any:
    """With the statistics over `axes`, towards which the running ones move. With None, by the running ones."""
    given = dict(zip(("running_mean", "running_var", "weight", "bias"), (*running, *affine), strict=True))
    mean, variance, weight, bias = _fitted(x, x.shape[1:2], (x.shape[1], *[1] * (x.ndim - 2)), **given)
    if (mean is None) != (variance is None) or (mean is None and axes is None):
        raise ArgumentError(f"{name} lacks running_mean or running_var. Give both; in training, neither will do.")
    if axes is not None:
        count = math.prod(x.shape[at] for at in axes)
        if isinstance(count, int) and count == 1:
            raise ShapeError(f"{name} has one element of {operands.describe(x)} for each variance. Give it more.")
        mean, variance = moments(x, axes)
        for old, new in zip(running, (mean, variance * (count * 1.0 / (count - 1))), strict=True):
            if isinstance(old, Tensor):
                new = layout.reshape(reductions.mean(te.stop_gradient(new), 0), old.shape)
                old[...] = ((1 - momentum) * old + momentum * new).astype(old.dtype)
            elif old is not None:
                raise TraceError(f"{name} cannot update a NumPy array of running statistics. Pass it as an argument.")
    return normalized(x, mean, variance, eps, weight, bias)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    """Each channel standardised, scaled and shifted.

    In training the statistics are the batch's own, and the running ones, unless they are None, are updated in place.
    """
    dtype, x = _widened("batch_norm", input, 2)
    axes = (0, *range(2, x.ndim)) if training else None
    return _by_channel("batch_norm", x, axes, (running_mean, running_var), (weight, bias), momentum, eps).astype(dtype)


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    """As `batch_norm`, but each example has statistics of its own."""
    dtype, x = _widened("instance_norm", input, 3)
    axes, running = range(2, x.ndim) if use_input_stats else None, (running_mean, running_var)
    return _by_channel("instance_norm", x, axes, running, (weight, bias), momentum, eps).astype(dtype)
