"""Pooling, with TVM's layouts and padding."""

from __future__ import annotations

from typing import Any

from adjoin.errors import ArgumentError
from adjoin.ir import index
from adjoin.language.tensor import Tensor, as_node
from adjoin.nn.pooling import pooled, sliding
from adjoin.topi.nn import windows


def pool2d(
    data: Any,
    kernel: Any,
    stride: Any = None,
    dilation: Any = 1,
    padding: Any = 0,
    pool_type: str = "max",
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Tensor:
    """The greatest element ("max") or the mean ("avg") of each window. The mean of integers is float32.

    `kernel`, `stride` and `dilation` are an integer or (height, width); by default the stride is the kernel.
    `padding` is as for `conv2d`. It never wins a maximum, and counts as zeros in a mean if `count_include_pad`.
    A window of nothing but padding gives the dtype's least value, or a mean of 0.

    `ceil_mode` keeps a last window that overhangs the padding, unless it starts past the end of the image.
    The overhang never counts in a mean. Tied maxima share their gradient equally.
    """
    x = as_node(data)
    if not isinstance(pool_type, str) or pool_type not in ("max", "avg"):
        raise ArgumentError(f'pool2d has pool_type={pool_type!r:.80}. Use "max" or "avg".')
    windows.by_letter(x, layout, "NCHW", "layout")
    window = windows.pair(kernel, "kernel")
    steps, gaps = window if stride is None else windows.pair(stride, "stride"), windows.pair(dilation, "dilation")
    slides = windows.slides(x, layout, tuple(map(index.of, window)), steps, gaps, padding, ceil_mode)
    return pooled(pool_type, x, layout, {a: sliding(a, slide, count_include_pad) for a, slide in slides.items()})
