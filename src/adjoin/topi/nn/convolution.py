"""Convolution, as one contraction over a padded image."""

from __future__ import annotations

from typing import Any

from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import graph, index, printer
from adjoin.ir.expr import Expr, Var
from adjoin.language import sizes
from adjoin.language.tensor import Tensor, as_node
from adjoin.numpy.layout import reshape
from adjoin.numpy.padding import padded
from adjoin.numpy.products import contract, result_dtypes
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
    image = windows.by_letter(x, data_layout, "NCHW", "data_layout")
    kernel_layout = kernel_layout or ("OIHW" if data_layout.index("C") < data_layout.index("H") else "HWIO")
    kernel = windows.by_letter(w, kernel_layout, "OIHW", "kernel_layout")
    if index.ZERO in (kernel["H"], kernel["W"]):
        raise ShapeError(f"the filter {sizes.describe(w)} has an empty window. Give a height and width of at least 1.")
    count = sizes.size(groups, "groups=")
    if count is index.ZERO:
        raise ArgumentError("conv2d has groups=0. Give 1 or more.")
    if not sizes.agree(image["C"], index.mul(count, kernel["I"])):
        raise ShapeError(
            f"{sizes.describe(x)} has {printer.show(image['C'])} channels in the layout {data_layout!r}, but the filter"
            f" {sizes.describe(w)} takes {printer.show(kernel['I'])} in the layout {kernel_layout!r}, with "
            f"groups={groups}. Give a filter whose input channels, times the groups, are the channels of the data."
        )
    filters = index.floordiv(kernel["O"], count)
    if not sizes.agree(index.mul(count, filters), kernel["O"]):
        raise ShapeError(
            f"cannot share the {printer.show(kernel['O'])} output channels of {sizes.describe(w)} among {groups} "
            "groups. Give a multiple of the number of groups."
        )
    steps, gaps = windows.pair(strides, "strides"), windows.pair(dilation, "dilation")
    slides = windows.slides(x, data_layout, (kernel["H"], kernel["W"]), steps, gaps, padding)
    source = _with_margins(x, data_layout, slides)

    # The group is an axis of its own, so that every index is affine and the gradients are contractions too.
    g, o = Var("g", count), Var("o", filters)
    group = [] if count is index.ONE else [g]
    axes = {"N": [Var("n", image["N"])], "C": [*group, o]}
    summed = {"I": Var("c", kernel["I"])}
    at_source: dict[str, Expr] = {"N": axes["N"][0], "C": _in_group(group, summed["I"])}
    for letter, slide in slides.items():
        step, summed[letter] = Var(letter.lower(), slide.steps), Var(f"k{letter.lower()}", slide.taps)
        axes[letter], at_source[letter] = [step], slide.position(step, summed[letter])
    at_filter = {**summed, "O": _in_group(group, o)}
    result = contract(
        "conv2d",
        [var for letter in data_layout for var in axes[letter]],
        [source(*(at_source[letter] for letter in data_layout)), w(*(at_filter[letter] for letter in kernel_layout))],
        [summed[letter] for letter in kernel_layout if letter != "O"],
        *result_dtypes([x, w], out_dtype),
    )
    shape = [index.mul(*graph.extents(axes[letter])) for letter in data_layout]
    return reshape(Tensor(result), sizes.public(shape)) if group else Tensor(result)


def _in_group(group: list[Var], member: Var) -> Expr:
    return index.flatten([*group, member], graph.extents([*group, member]))


def _with_margins(x: graph.Tensor, layout: str, slides: dict[str, windows.Slide]) -> graph.Tensor:
    before = [slides[letter].before if letter in slides else index.ZERO for letter in layout]
    after = [slides[letter].after if letter in slides else index.ZERO for letter in layout]
    return x if all(width is index.ZERO for width in before + after) else padded(x, before, after, 0, "padded")
