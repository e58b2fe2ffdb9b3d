"""Convolution, with TVM's layouts and padding."""

from __future__ import annotations

from typing import Any

from adjoin.language.tensor import Tensor, as_node
from adjoin.nn.convolution import check_filter, correlated
from adjoin.numpy.products import result_dtypes
from adjoin.topi.nn import windows


def conv2d(
    input: Any,
    filter: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    *,
    groups: Any = 1,
) -> Tensor:
    """The cross-correlation of a batch of images with a bank of filters, in the layout of `input`.

    `strides` and `dilation` are an integer or (height, width). `padding` is that, (top, left, bottom, right), "VALID"
    or "SAME". As in TVM, "SAME" adds one less than the dilated kernel's size whatever the stride, and puts an odd
    element at the top or left; TensorFlow, JAX and PyTorch put it at the other end.

    `kernel_layout` defaults to "OIHW" when the channels come before the height, else to "HWIO". With `groups`, the
    channels and the filters are cut into that many groups, and each group of filters sees only its own channels.
    The sum is at least as wide as `out_dtype`, and is rounded to it once.
    """
    x, w = as_node(input), as_node(filter)
    windows.by_letter(x, data_layout, "NCHW", "data_layout")
    kernel_layout = kernel_layout or ("OIHW" if data_layout.index("C") < data_layout.index("H") else "HWIO")
    kernel = windows.by_letter(w, kernel_layout, "OIHW", "kernel_layout")
    count = check_filter("conv2d", w, kernel_layout, groups)
    steps, gaps = windows.pair(strides, "strides"), windows.pair(dilation, "dilation")
    slides = windows.slides(x, data_layout, (kernel["H"], kernel["W"]), steps, gaps, padding)
    dtypes = result_dtypes([x, w], out_dtype)
    return Tensor(correlated("conv2d", x, w, (data_layout, kernel_layout), slides, count, *dtypes))
