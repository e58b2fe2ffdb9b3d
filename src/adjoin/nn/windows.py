"""The geometry that convolution and pooling share: a window that slides over an image.

A *layout* names each axis of an image by a letter: N for the batch, C for the channels, and D, H and W for the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import graph, index
from adjoin.ir.expr import Expr
from adjoin.language import sizes
from adjoin.language.scalar import is_integer

_WORDS = {"D": "depth", "H": "height", "W": "width"}


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis. Positions count from the start of the padding."""

    size: Expr
    taps: Expr
    stride: int
    dilation: int
    before: Expr
    after: Expr
    steps: Expr

    def position(self, step: Expr, tap: Expr) -> Expr:
        return index.add(index.mul(step, self.stride), index.mul(tap, self.dilation))


def span(taps: Expr, dilation: int) -> Expr:
    return index.add(index.mul(index.sub(taps, 1), dilation), 1)


def spatial(rank: int) -> str:
    return "DHW"[-rank:]


def layout_of(name: str, image: graph.Tensor, rank: int) -> str:
    """PyTorch's, with or without a batch."""
    if len(image.shape) not in (rank + 1, rank + 2):
        letters = ", ".join(spatial(rank))
        raise ShapeError(f"{name} got {sizes.describe(image)}. Give it the shape (N, C, {letters}) or (C, {letters}).")
    return f"NC{spatial(rank)}"[-len(image.shape) :]


def for_each_axis(argument: str, value: Any, rank: int, least: int = 1) -> list[int]:
    items = list(value) if isinstance(value, tuple | list) else [value]
    if len(items) not in (1, rank) or not all(is_integer(n) and n >= least for n in items):
        words = ", ".join(_WORDS[letter] for letter in spatial(rank))
        raise ArgumentError(
            f"{argument}={value!r:.80} is not allowed. Give an integer of {least} or more, or one each for ({words})."
        )
    return [int(n) for n in items] * (rank // len(items))


def slides(
    image: graph.Tensor,
    layout: str,
    taps: Sequence[Expr],
    strides: Sequence[int],
    dilations: Sequence[int],
    margins: Sequence[Expr],
    ceil_mode: bool = False,
) -> dict[str, Slide]:
    """The slide along each axis that has taps. `margins` has the padding before each of them, and then that after."""
    found = {}
    for at, letter in enumerate(spatial(len(taps))):
        size, before, after = image.shape[layout.index(letter)], margins[at], margins[at + len(taps)]
        reach = span(taps[at], dilations[at])
        # Where the last window may start, counted from the end of the image.
        last = index.sub(after, reach)
        if ceil_mode:
            last = index.maximum(last, index.minimum(index.add(last, strides[at] - 1), -1))
        steps = index.add(index.floordiv(index.add(before, size, last), strides[at]), 1)
        if size is not index.ZERO and not steps.free and index.proves_le(steps, 0):
            raise ShapeError(
                f"the window spans {index.static(reach)} elements, which is more than the {_WORDS[letter]} of "
                f"{sizes.describe(image)} in the layout {layout!r}, with its padding. "
                "Pad it more, or use a smaller kernel or dilation."
            )
        # As for a slice, a symbolic count keeps its plain form, and a call that makes it negative is refused.
        steps = steps if steps.free else index.maximum(steps, 0)
        found[letter] = Slide(size, taps[at], strides[at], dilations[at], before, after, steps)
    return found
