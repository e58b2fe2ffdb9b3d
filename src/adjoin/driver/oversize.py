"""The errors for a call that needs more memory than there is."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from adjoin.driver import shapes
from adjoin.errors import OutOfMemoryError
from adjoin.ir.expr import Source


def no_room_for_results(outputs: Sequence[shapes.Parameter], sizes: shapes.Sizes) -> OutOfMemoryError:
    largest = max(outputs, key=lambda tensor: _bytes(tensor, sizes))
    advice = "Make it smaller, or reduce it inside the function."
    if largest.is_gradient:
        advice = "The gradient of more than one element is a Jacobian: sum those first, or give te.gradient a head."
    return OutOfMemoryError(
        f"there is no memory for the results of this call, which take {sum(_bytes(t, sizes) for t in outputs):,} "
        f"bytes. The largest is {largest.label}, {_described(largest, sizes)}. {advice}"
    )


def no_room_for_temporaries(temporaries: Iterable[Source], sizes: shapes.Sizes) -> OutOfMemoryError:
    message = "there is no memory for the temporaries of this call."
    if largest := max(temporaries, key=lambda one: _bytes(one, sizes), default=None):
        message += f" The largest is {largest.name!r}, {_described(largest, sizes)}."
    return OutOfMemoryError(f"{message} Pass smaller arrays; for the gradient of a scan, try checkpoint=.")


def no_room_for_copy(shape: tuple[int, ...], nbytes: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"there is no memory for a contiguous copy of the argument of shape {shape}, which takes {nbytes:,} bytes. "
        "Pass a contiguous array, or broadcast inside the function."
    )


def _bytes(source: Source, sizes: shapes.Sizes) -> int:
    return math.prod(shapes.evaluate(source.shape, sizes)) * source.dtype.bytes


def _described(source: Source, sizes: shapes.Sizes) -> str:
    return f"{source.dtype} of shape {shapes.evaluate(source.shape, sizes)}"
