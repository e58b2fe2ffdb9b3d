"""Geometry"""

from __future__ import annotations

from typing import Any

from adjoin import te
from adjoin.language.tensor import Data, Tensor
from adjoin.ops import checks, layouts
from adjoin.ops.define import operator


@operator
def iou(bboxes: Data, gtboxes: Data, mode: str = "iou") -> Any:
    """The overlap of each of m `gtboxes` with each of n `bboxes`, in the shape (m, n).

    A box is (x1, y1, x2, y2) in pixels, with both ends included, so a side is `high - low + 1`. The mode "iou" divides
    the overlap by the union, and "iof" by the area of the `gtboxes` box. There is no epsilon: 0 / 0 is NaN.
    """
    checks.choice("mode", mode, ("iou", "iof"))
    dtype, [boxes, truths] = checks.widened(bboxes=bboxes, gtboxes=gtboxes)
    (n, _), (m, _) = checks.axes(boxes, "n, 4"), checks.axes(truths, "m, 4")

    def area(of: Tensor, row: Any) -> Any:
        return (of[row, 2] - of[row, 0] + 1) * (of[row, 3] - of[row, 1] + 1)

    def ratio(i: Any, j: Any) -> Any:
        width, height = (
            te.max(te.min(truths[i, at + 2], boxes[j, at + 2]) - te.max(truths[i, at], boxes[j, at]) + 1, 0)
            for at in (0, 1)
        )
        overlap = width * height
        return overlap / (area(truths, i) if mode == "iof" else area(truths, i) + area(boxes, j) - overlap)

    return te.compute((m, n), ratio, name=mode).astype(dtype)


def _neighbours(position: Tensor, size: Any) -> list[tuple[Tensor, Tensor]]:
    """The pixel on each side of a position, and its weight."""
    exact = (position + 1) * size / 2
    below, above = (te.clip((te.floor(exact) + step).astype("int32"), 0, size - 1) for step in (0, 1))
    return [(below, above - exact), (above, exact - below)]


@operator
def interpolate(
    im: Data, im_shape: tuple[int, ...], x: Data, y: Data, out_size: tuple[int, int], dtype: str | None = None
) -> Any:
    """Bilinear samples of the NHWC image `im`, whose shape is `im_shape`, as a spatial transformer takes them.

    `x` and `y` are flat, with `oh * ow` positions for each image, where `out_size` is (oh, ow). The result is
    (N * oh * ow, C), in `dtype` or else that of `im`. The positions from -1 to 1 map to [0, W] and [0, H], and a
    sample outside [0, W - 1) × [0, H - 1) is 0. So this is not PyTorch's `grid_sample`.
    """
    given, [im] = checks.widened(im=im)
    _, [x, y] = checks.alike(x=x, y=y)
    dtype = given if dtype is None else checks.dtype("dtype", dtype, checks.FLOATS)
    batch, height, width, channels = checks.axes(im, layouts.NHWC)
    checks.shape(im, checks.integers("im_shape", im_shape, layouts.NHWC))
    out_height, out_width = checks.integers("out_size", out_size, "oh, ow")
    checks.shape(x, (batch * out_height * out_width,), like=im)
    columns, rows = _neighbours(x, width), _neighbours(y, height)

    def sample(p: Any, c: Any) -> Any:
        n = p // (out_height * out_width)
        upper, lower = (wy[p] * sum(wx[p] * im[n, row[p], at[p], c] for at, wx in columns) for row, wy in rows)
        return upper + lower

    return te.compute((x.shape[0], channels), sample, name="interpolate").astype(dtype)
