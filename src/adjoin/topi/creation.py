"""Tensors made from numbers."""

from __future__ import annotations

import math
from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError
from adjoin.ir import dtypes, graph, index
from adjoin.ir.expr import Const
from adjoin.language import sizes, stages, tracing
from adjoin.language.scalar import Expr, of_index, scalar
from adjoin.language.tensor import Tensor, as_node


def _filled(shape: sizes.Shape, dtype: dtypes.DType, value: Any) -> Tensor:
    return Tensor(stages.define("full", graph.axes_for(shape), [scalar(te.const(value, dtype))]).outputs[0])


def full(shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    """A tensor with every element `fill_value`."""
    return _filled(sizes.shape(shape, "'full'"), dtypes.parse(dtype), fill_value)


def full_like(x: Any, fill_value: Any) -> Tensor:
    """A tensor of the shape and dtype of `x`, with every element `fill_value`."""
    like = as_node(x)
    return _filled(like.shape, like.dtype, fill_value)


def zeros_like(x: Any) -> Tensor:
    """Zeros of the shape and dtype of `x`."""
    return full_like(x, 0)


def ones_like(x: Any) -> Tensor:
    """Ones of the shape and dtype of `x`."""
    return full_like(x, 1)


def _exact(value: Any) -> Expr:
    """A typed integer constant becomes an index, since the distance between two could wrap."""
    number = scalar(value)
    return scalar(number.value) if isinstance(number.node, Const) and number.element.is_integer else number


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """`start`, `start + step`, … up to but not including `stop`. With one argument, from 0 up to it.

    With no `dtype` it has the default float dtype.
    """
    dtype = tracing.default_float() if dtype is None else dtype
    first, last, stride = map(_exact, (0, start, step) if stop is None else (start, stop, step))
    distance = (last - first).node
    if not isinstance(stride.node, Const) or not 0 < abs(stride.node.value) < math.inf:
        raise ArgumentError(f"arange has the step {stride}. Give a finite constant that is not 0.")
    if first.is_index and last.is_index and stride.is_index:
        sign = 1 if stride.node.value > 0 else -1
        length = index.ceildiv(index.mul(distance, sign), stride.node.value * sign)
        count: Any = of_index(length if length.free else index.maximum(length, 0))
    elif isinstance(distance, Const) and math.isfinite(distance.value / stride.node.value):
        count = max(math.ceil(distance.value / stride.node.value), 0)
    else:
        raise ArgumentError(f"arange from {first} to {last} has no known length. Give constants or integer sizes.")
    tensor: Tensor = te.compute((count,), lambda i: (first + i * stride).astype(dtype), name="arange")
    return tensor
