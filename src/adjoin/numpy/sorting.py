"""Sorting. It is always stable, NaN is the greatest, and -0.0 equals 0.0. With `axis=None` the tensor is flattened.

Sorted values are read at their positions, so a gradient needs only those.
"""

from __future__ import annotations

from typing import Any

from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import index
from adjoin.ir.expr import FALSE
from adjoin.language import sizes, tracing
from adjoin.language.tensor import Tensor
from adjoin.numpy import calls, layout, operands, orders
from adjoin.numpy.operands import axis_of, own


def _along(a: Any, axis: Any) -> tuple[Tensor, int]:
    x = own(layout.ravel(own(a)) if axis is None else a)
    return x, axis_of(x, 0 if axis is None else axis)


def sort(
    a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None, descending: bool = False
) -> Tensor:
    """The elements in rising order along an axis."""
    x, at = _along(a, axis)
    return orders.taken(x, argsort(x, at, kind, descending=descending), at)


def argsort(
    a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None, descending: bool = False
) -> Tensor:
    """The int64 positions from which `sort` takes its elements. Equal ones keep their order, even if `descending`."""
    operands.choice("kind", kind, (None, "quicksort", "mergesort", "heapsort", "stable"))
    x, at = _along(a, axis)
    return orders.order([x], at, bool(descending))


def lexsort(keys: Any, axis: int = -1) -> Tensor:
    """As `argsort`, by several keys of one shape. The last key decides first."""
    columns = [own(key) for key in (keys if isinstance(keys, list | tuple) else operands.of_rank("lexsort", keys, 2))]
    if not columns or not all(sizes.shapes_agree(c.parts[0].shape, columns[0].parts[0].shape) for c in columns):
        given = ", ".join(map(operands.describe, columns)) or "no keys"
        raise ShapeError(f"lexsort got {given}. Give one key or more, of one shape.")
    return orders.order(columns[::-1], axis_of(columns[0], axis))


def partition(a: Any, kth: Any, axis: int | None = -1) -> Tensor:
    """The elements, with the one at `kth` in its sorted place. It sorts them all: `adjoin.top_k` costs less."""
    x, at = _along(a, axis)
    return orders.taken(x, argpartition(x, kth, at), at)


def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Tensor:
    """The positions from which `partition` takes its elements."""
    x, at = _along(a, axis)
    for place in (operands.offset("kth", one) for one in sizes.several(kth)):
        if (place >= x.shape[at] or place < -x.shape[at]) and x.shape[at] > 0:
            raise ArgumentError(f"kth={place} is outside axis {at} of {operands.describe(x)}. Give a position in it.")
    return argsort(x, at)


def _top_k(operand: Any, k: Any, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` greatest elements along an axis, the greatest first, and their int64 positions.

    NaN is the greatest, and of equal elements the earlier comes first.
    """
    x, count = own(operand), sizes.size(k, "the result of top_k")
    at = axis_of(x, axis)
    fits = index.le(count, x.parts[0].shape[at])
    if fits is FALSE or tracing.decide(fits) is False:
        raise ShapeError(f"top_k cannot take {k} elements along axis {at} of {operands.describe(x)}. Ask for fewer.")
    positions = orders.order([x], at, descending=True, count=sizes.public([count])[0])
    return orders.taken(x, positions, at), positions


top_k = calls.public(_top_k, "top_k", "adjoin")
