"""Pooling over the height and width of images."""

from __future__ import annotations

from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError
from adjoin.ir import expr as ir
from adjoin.ir import index
from adjoin.language import stages
from adjoin.language.reduction import Axis
from adjoin.language.scalar import Expr, as_float, of_index
from adjoin.language.tensor import Tensor, as_node
from adjoin.numpy.padding import inside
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
    image = windows.by_letter(x, layout, "NCHW", "layout")
    window = windows.pair(kernel, "kernel")
    steps, gaps = window if stride is None else windows.pair(stride, "stride"), windows.pair(dilation, "dilation")
    slides = windows.slides(x, layout, tuple(map(index.of, window)), steps, gaps, padding, ceil_mode)

    axes = {a: ir.Var(a.lower(), slides[a].steps if a in slides else size) for a, size in image.items()}
    taps = {a: ir.Var(f"k{a.lower()}", slide.taps) for a, slide in slides.items()}
    moved = {a: index.sub(slide.position(axes[a], taps[a]), slide.before) for a, slide in slides.items()}
    source = [moved.get(a, var) for a, var in axes.items()]
    # A condition, not a padded stage: padding that tied with the maximum would take a share of its gradient.
    over = {"axis": [Axis(var, is_reduction=True) for var in taps.values()], "where": Expr(inside(source, x.shape))}
    element = Expr(x(*source))
    if pool_type == "max":
        value = te.max(element, **over)
    else:
        count = index.mul(*(_count(slide, axes[a], count_include_pad) for a, slide in slides.items()))
        value = te.sum(as_float(element), **over) / of_index(count)
    return Tensor(stages.define(f"{pool_type}_pool", tuple(axes.values()), [value]).outputs[0])


def _count(slide: windows.Slide, step: ir.Var, include_padding: bool) -> ir.Expr:
    """How many taps of one window count towards its mean, along one axis; at least 1."""
    end = index.add(slide.before, slide.size)
    low, high = (index.ZERO, index.add(end, slide.after)) if include_padding else (slide.before, end)
    start = slide.position(step, index.ZERO)
    first, stop = (index.ceildiv(index.sub(edge, start), slide.dilation) for edge in (low, high))
    return index.maximum(index.sub(index.minimum(stop, slide.taps), index.maximum(first, 0)), 1)
