"""Sums of exponentials, in forms whose values and gradients do not overflow."""

from __future__ import annotations

import math
from typing import Any

from adjoin import te
from adjoin.language.functions import sign
from adjoin.language.tensor import Tensor, as_tensor, broadcast
from adjoin.numpy import layout, operands, reductions


def _peak(x: Tensor, axis: Any) -> Any:
    """A shift cancels out of each result here, so it needs no gradient."""
    return te.stop_gradient(reductions.max(x, axis, keepdims=True))


def masked(x: Any, where: Any, other: float = -math.inf) -> Any:
    return x if where is None else te.if_then_else(reductions.mask_of(x, where), x, other)


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False, where: Any = None
) -> Any:
    """`log(sum(b * exp(a)))`. A row of minus infinity gives minus infinity, and a gradient of 0.

    With `return_sign` it gives the logarithm of the sum's size, and the sum's sign.
    """
    dtype, [x, *weights] = operands.widened(a, *([] if b is None else [b]))
    x = masked(te.if_then_else(weights[0] == 0, -math.inf, x) if weights else x, where)
    shift = broadcast("shift", lambda peak: te.if_then_else(te.isinf(peak), 0, peak), [_peak(x, axis)])
    terms = te.exp(x - shift)
    total = reductions.sum(masked(terms * weights[0], where, 0) if weights else terms, axis, keepdims=True)
    size = abs(total) if return_sign else total
    result = broadcast("logsumexp", lambda t, s: te.if_then_else(t == 0, -math.inf, te.log(t) + s), [size, shift])

    def finished(kept: Any) -> Tensor:
        return as_tensor(kept if keepdims else layout.squeeze(kept, operands.axes_of(x, axis)).copy()).astype(dtype)

    return (finished(result), finished(sign(total))) if return_sign else finished(result)


def softmax(x: Any, axis: Any = None) -> Tensor:
    """`exp(x) / sum(exp(x))`, by default over all axes."""
    dtype, [wide] = operands.widened(x)
    weights = te.exp(wide - _peak(wide, axis))
    return as_tensor(weights / reductions.sum(weights, axis, keepdims=True)).astype(dtype)


def log_softmax(x: Any, axis: Any = None) -> Tensor:
    """`x - logsumexp(x)`, by default over all axes."""
    dtype, [wide] = operands.widened(x)
    shifted = wide - _peak(wide, axis)
    return as_tensor(shifted - te.log(reductions.sum(te.exp(shifted), axis, keepdims=True))).astype(dtype)
