"""The dense layer."""

from __future__ import annotations

from typing import Any

from adjoin.language.tensor import Tensor
from adjoin.nn.layers import affine


def dense(data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Tensor:
    """`data @ weight.T + bias`, for `data` of shape (…, inputs), `weight` (outputs, inputs) and `bias` (outputs,).

    The sum is at least as wide as `out_dtype`, and is rounded to it once, after the bias is added.
    """
    return affine("dense", data, weight, bias, out_dtype)
