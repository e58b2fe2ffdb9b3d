"""TVM's ways to describe a sliding window: layouts, pairs and padding."""

from __future__ import annotations

from typing import Any

from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import graph, index
from adjoin.ir.expr import Expr
from adjoin.language import sizes
from adjoin.language.scalar import is_integer
from adjoin.nn import windows


def by_letter(tensor: graph.Tensor, layout: Any, letters: str, argument: str) -> dict[str, Expr]:
    """The size of each axis of `tensor`, under its letter in `layout`."""
    if not isinstance(layout, str) or sorted(layout) != sorted(letters):
        raise ArgumentError(f'{argument}={layout!r:.80} is not a layout. Give the letters of "{letters}" in any order.')
    if len(tensor.shape) != len(layout):
        raise ShapeError(
            f"{sizes.describe(tensor)} does not fit {argument}={layout!r}. "
            f"Give it {len(layout)} axes, with expand_dims or reshape."
        )
    return dict(zip(layout, tensor.shape, strict=True))


def pair(value: Any, argument: str) -> tuple[int, int]:
    """A positive integer for the height, and one for the width."""
    items = list(value) if isinstance(value, tuple | list) else [value, value]
    if len(items) != 2 or not all(is_integer(n) and n > 0 for n in items):
        raise ArgumentError(
            f"{argument}={value!r:.80} is not allowed. Give a positive integer, or two for (height, width)."
        )
    return int(items[0]), int(items[1])


def margins(padding: Any, spans: list[Expr]) -> tuple[Expr, ...]:
    """The padding before each axis, and then that after each: for an image, at the top, left, bottom and right."""
    count = 2 * len(spans)
    if not isinstance(padding, str):
        widths = sizes.shape(padding, "the padding")
        if len(widths) in (1, len(spans), count):
            return widths * (count // len(widths))
    elif padding == "VALID":
        return (index.ZERO,) * count
    elif padding == "SAME":
        before = [index.floordiv(span, 2) for span in spans]
        return (*before, *(index.sub(span, index.add(half, 1)) for span, half in zip(spans, before, strict=True)))
    raise ArgumentError(
        f"padding={padding!r:.80} is not allowed. Give one width, two for (height, width), four for "
        '(top, left, bottom, right), "SAME" or "VALID".'
    )


def slides(
    image: graph.Tensor,
    layout: str,
    taps: tuple[Expr, ...],
    strides: tuple[int, int],
    dilations: tuple[int, int],
    padding: Any,
    ceil_mode: bool = False,
) -> dict[str, windows.Slide]:
    """The slides along "H" and "W"."""
    widths = margins(padding, list(map(windows.span, taps, dilations)))
    return windows.slides(image, layout, taps, strides, dilations, widths, ceil_mode)
