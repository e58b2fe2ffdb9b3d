"""Functions of logarithms, in forms whose values and gradients neither overflow nor have a kink."""

from __future__ import annotations

import math
from typing import Any

from adjoin import te
from adjoin.ir.dtypes import DType
from adjoin.language import sizes, tracing
from adjoin.language.scalar import Expr, as_float
from adjoin.language.tensor import Tensor, as_node, broadcast
from adjoin.numpy import layout, reductions


def _softplus(x: Expr) -> Any:
    # Both selects take the same side at 0, so every derivative there is that of one smooth formula.
    return te.if_then_else(x > 0, x, 0) + te.log1p(te.exp(te.if_then_else(x > 0, -x, x)))


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`."""
    return broadcast("softplus", lambda x: _softplus(as_float(x)), [x])


def log_sigmoid(x: Any) -> Any:
    """`log(sigmoid(x))`."""
    return broadcast("log_sigmoid", lambda x: -_softplus(-as_float(x)), [x])


def _widened(x: Any) -> tuple[Tensor, DType]:
    """`x` in the dtype to compute in, and the dtype to round the result to."""
    tensor = Tensor(as_node(x))
    dtype = tensor.node.dtype if tensor.node.dtype.is_float else tracing.default_float()
    return tensor.astype(dtype.arithmetic), dtype


def _peak(x: Tensor, axis: Any) -> Any:
    """A shift cancels out of each result here, so it needs no gradient."""
    return te.stop_gradient(reductions.max(x, axis, keepdims=True))


def logsumexp(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(data)))`. A row of minus infinity gives minus infinity, and a gradient of 0."""
    x, dtype = _widened(data)
    shift = broadcast("shift", lambda peak: te.if_then_else(te.isinf(peak), 0, peak), [_peak(x, axis)])
    total = reductions.sum(te.exp(x - shift), axis, keepdims=True)
    result = broadcast("logsumexp", lambda t, s: te.if_then_else(t == 0, -math.inf, te.log(t) + s), [total, shift])
    squeezed = result if keepdims else layout.squeeze(result, sizes.axes(axis, x.ndim, sizes.describe(x.node)))
    return Tensor(as_node(squeezed)).astype(dtype)


def softmax(x: Any, axis: Any = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along an axis."""
    wide, dtype = _widened(x)
    weights = te.exp(wide - _peak(wide, axis))
    return Tensor(as_node(weights / reductions.sum(weights, axis, keepdims=True))).astype(dtype)


def log_softmax(x: Any, axis: Any = -1) -> Tensor:
    """`x - logsumexp(x)` along an axis."""
    wide, dtype = _widened(x)
    shifted = wide - _peak(wide, axis)
    return Tensor(as_node(shifted - te.log(reductions.sum(te.exp(shifted), axis, keepdims=True)))).astype(dtype)
