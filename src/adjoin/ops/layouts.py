"""Layouts

An image is NCHW, NHWC or NC1HWC0. The last has the shape (N, ⌈C/16⌉, H, W, 16), holds channel c at (c // 16, c % 16),
and is padded with zeros. Beside it, a vector with an element for each channel has the shape (1, ⌈C/16⌉, 1, 1, 16).
The converters take any dtype.
"""

from __future__ import annotations

from typing import Any

from adjoin import te, topi
from adjoin.language.tensor import Data, Tensor
from adjoin.numpy.operands import provided
from adjoin.ops import checks
from adjoin.ops.define import operator

C0 = 16
NCHW, NHWC, NC1HWC0 = "N, C, H, W", "N, H, W, C", f"N, C1, H, W, {C0}"


def along(x: Tensor, *kept: int) -> tuple[Any, ...]:
    """The shape that has the sizes of `x` at the `kept` axes, and 1 elsewhere."""
    return tuple(size if at in kept else 1 for at, size in enumerate(x.shape))


@operator
def nchw_to_nhwc(x: Data) -> Tensor:
    """An NCHW image as NHWC."""
    dtype, [x] = checks.widened(checks.ANY_DTYPE, x=x)
    checks.axes(x, NCHW)
    return topi.transpose(x, (0, 2, 3, 1)).astype(dtype)


@operator
def nhwc_to_nchw(x: Data) -> Tensor:
    """An NHWC image as NCHW."""
    dtype, [x] = checks.widened(checks.ANY_DTYPE, x=x)
    checks.axes(x, NHWC)
    return topi.transpose(x, (0, 3, 1, 2)).astype(dtype)


@operator
def to_nc1hwc0(x: Data, data_format: str = "NCHW") -> Any:
    """An "NCHW" or "NHWC" image as NC1HWC0. A vector (C) gives the shape (1, C1, 1, 1, 16)."""
    checks.choice("data_format", data_format, ("NCHW", "NHWC"))
    dtype, [x] = checks.widened(checks.ANY_DTYPE, x=x)
    checks.axes(x, ", ".join(data_format), "C")
    image = x[None, :, None, None] if x.ndim == 1 else nhwc_to_nchw(x) if data_format == "NHWC" else x
    batch, channels, height, width = image.shape

    def element(n: Any, c1: Any, h: Any, w: Any, c0: Any) -> Any:
        c = c1 * C0 + c0
        return te.if_then_else(c < channels, image[n, c, h, w], te.const(0, image.dtype)).astype(dtype)

    return te.compute((batch, (channels + C0 - 1) // C0, height, width, C0), element, name="to_nc1hwc0")


@operator
def from_nc1hwc0(x: Data, channels: int, data_format: str = "NCHW") -> Any:
    """An NC1HWC0 image that has `channels` channels before its padding, as "NCHW" or "NHWC"."""
    checks.choice("data_format", data_format, ("NCHW", "NHWC"))
    dtype, [x] = checks.widened(checks.ANY_DTYPE, x=x)
    batch, blocks, height, width, _ = checks.axes(x, NC1HWC0)
    channels = checks.size("channels", channels)
    if isinstance(blocks, int) and isinstance(channels, int):
        checks.integer("channels", channels, max((blocks - 1) * C0 + 1, 0), blocks * C0)
    else:  # too many are out of bounds, but too few would only drop blocks
        complaint = "'channels' leaves whole blocks of the NC1HWC0 image unused. Give the number before its padding."
        x = provided(x, channels > (blocks - 1) * C0, complaint)
    shape = batch, channels, height, width
    image = te.compute(shape, lambda n, c, h, w: x[n, c // C0, h, w, c % C0], name="from_nc1hwc0")
    return (nchw_to_nhwc(image) if data_format == "NHWC" else image).astype(dtype)
