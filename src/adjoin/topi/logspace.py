"""Sums of exponentials, with TVM's arguments."""

from __future__ import annotations

from typing import Any

from adjoin.language.tensor import Tensor
from adjoin.special import logspace


def logsumexp(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(data)))`. A row of minus infinity gives minus infinity, and a gradient of 0."""
    return logspace.logsumexp(data, axis, keepdims=keepdims)  # type: ignore[no-any-return]


def softmax(x: Any, axis: Any = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along an axis."""
    return logspace.softmax(x, axis)


def log_softmax(x: Any, axis: Any = -1) -> Tensor:
    """`x - logsumexp(x)` along an axis."""
    return logspace.log_softmax(x, axis)
