"""Joining tensors, and cutting them apart."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import build, dtypes, graph, index, logic
from adjoin.ir.expr import Expr
from adjoin.language import nesting, sizes
from adjoin.language.linear import by_parts
from adjoin.language.tensor import Tensor, as_tensor, view
from adjoin.numpy import layout, operands
from adjoin.numpy.operands import along, axis_of, node, replaced


def _listed(arrays: Any, what: str) -> list[Any]:
    items = list(arrays) if isinstance(arrays, tuple | list | Tensor | np.ndarray) else []
    if not items:
        raise ArgumentError(f"{what} got {arrays!r:.80}. Give a list of at least one tensor.")
    return items


def _tensors(arrays: Any, what: str, axis: Any, dtype: Any) -> list[Tensor]:
    """A float among the numbers goes straight to the dtype of the whole."""
    if getattr(axis, "ndim", 0):
        raise ArgumentError(f"{what} got {arrays!r:.80}, and then another array. Give them in one list.")
    items = _listed(arrays, what)
    if dtype is not None:
        return [operands.converted(item, dtype) for item in items]
    whole = operands.common(items)
    return [operands.converted(item, whole) if isinstance(item, float | complex) else as_tensor(item) for item in items]


def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    """The tensors joined along an existing axis; with None, all their elements along one."""
    tensors = _tensors(arrays, "concatenate", axis, dtype)
    return _joined(list(map(layout.ravel, tensors)), 0) if axis is None else _joined(tensors, axis)


@by_parts
def _joined(tensors: Sequence[Tensor], axis: int) -> Tensor:
    parts = list(map(node, tensors))
    first = parts[0]
    at = sizes.axis(axis, len(first.shape), sizes.describe(first))
    for part in parts:
        if len(part.shape) != len(first.shape) or not sizes.shapes_agree(
            replaced(part.shape, at), replaced(first.shape, at)
        ):
            raise ShapeError(
                f"cannot join {sizes.describe(first)} and {sizes.describe(part)} along axis {axis}. "
                "Make their other sizes the same."
            )
    dtype = functools.reduce(dtypes.promote, (part.dtype for part in parts))
    starts = list(itertools.accumulate((part.shape[at] for part in parts), index.add, initial=index.ZERO))

    def among(low: int, high: int, i: Sequence[Expr]) -> Expr:
        if high - low == 1:
            return build.cast(parts[low](*replaced(i, at, index.sub(i[at], starts[low]))), dtype)
        middle = (low + high) // 2
        return logic.select(index.lt(i[at], starts[middle]), among(low, middle, i), among(middle, high, i))

    return Tensor(
        graph.tabulate("concatenate", replaced(first.shape, at, starts[-1]), lambda *i: among(0, len(parts), i))
    )


def stack(arrays: Any, /, axis: int = 0, *, dtype: Any = None) -> Tensor:
    """Tensors of one shape joined along a new axis."""
    tensors = _tensors(arrays, "stack", axis, dtype)
    for x in tensors:
        if not sizes.shapes_agree(x.parts[0].shape, tensors[0].parts[0].shape):
            raise ShapeError(
                f"cannot stack {operands.describe(tensors[0])} and {operands.describe(x)}. Give one shape."
            )
    return _joined([layout.expand_dims(x, [axis]) for x in tensors], axis)


def _cut(x: Tensor, at: int, positions: Sequence[Any]) -> list[Tensor]:
    graph.check_count(len(positions) + 1, f"the split of {x.name!r}")
    return [along(x, at, slice(*ends)) for ends in itertools.pairwise([None, *positions, None])]


def _positions(given: Any) -> Any:
    return given.tolist() if isinstance(given, np.ndarray) else operands.constant(given)


def split(ary: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`ary` cut along an axis into that many equal parts, or at those positions."""
    x, given = as_tensor(ary), _positions(indices_or_sections)
    at = axis_of(x, axis)
    return _cut(x, at, given) if isinstance(given, tuple | list | range) else _equal_parts(x, given, at)


@by_parts
def _equal_parts(ary: Tensor, sections: Any, at: int) -> list[Tensor]:
    x = ary.node
    count = index.static(sizes.size(sections, f"the split of {x.name!r}"))
    length = index.floordiv(x.shape[at], count or 1)
    if not count or not sizes.agree(index.mul(length, count), x.shape[at]):
        raise ShapeError(
            f"cannot split axis {at} of {sizes.describe(x)} into {sections} equal parts. "
            "Give a count that divides its size, or a list of positions."
        )
    graph.check_count(count, f"the split of {x.name!r}")

    def part(start: Expr) -> Tensor:
        shape = replaced(x.shape, at, length)
        return view(ary, graph.tabulate("split", shape, lambda *i: x(*replaced(i, at, index.add(i[at], start)))))

    return [part(index.mul(length, number)) for number in range(count)]


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """As `split`, but where the parts cannot be equal, the first ones are longer by one."""
    x, given = as_tensor(ary), _positions(indices_or_sections)
    at = axis_of(x, axis)
    if not isinstance(given, tuple | list | range):
        count, extent = operands.integer("the number of parts", given, least=1), x.parts[0].shape[at]
        graph.check_count(count, f"the split of {x.name!r}")
        length, longer = index.floordiv(extent, count), index.mod(extent, count)
        given = sizes.public([index.add(index.mul(length, n), index.minimum(longer, n)) for n in range(1, count)])
    return _cut(x, at, given)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` along axis 1, or along a vector's only axis."""
    return split(ary, indices_or_sections, int(as_tensor(ary).ndim > 1))


def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` along axis 0."""
    return split(ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` along axis 2."""
    return split(ary, indices_or_sections, 2)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis."""
    tensor = as_tensor(x)
    at = axis_of(tensor, axis)
    count = len(layout.moveaxis(tensor.copy(), at, 0))
    graph.check_count(count, f"the slices of {tensor.name!r}")
    return tuple(along(tensor, at, position) for position in range(count))


def hstack(tup: Any, *, dtype: Any = None) -> Tensor:
    """The tensors joined along axis 1, or along the only axis of vectors."""
    tensors = list(map(layout.atleast_1d, _tensors(tup, "hstack", None, dtype)))
    return _joined(tensors, int(tensors[0].ndim > 1))


def vstack(tup: Any, *, dtype: Any = None) -> Tensor:
    """The tensors joined along axis 0. A vector is a row."""
    return _joined(list(map(layout.atleast_2d, _tensors(tup, "vstack", None, dtype))), 0)


def dstack(tup: Any) -> Tensor:
    """The tensors joined along axis 2, which those that lack it gain as in `atleast_3d`."""
    return _joined(list(map(layout.atleast_3d, _tensors(tup, "dstack", None, None))), 2)


def column_stack(tup: Any) -> Tensor:
    """The tensors joined along axis 1. A vector is a column."""
    tensors = _tensors(tup, "column_stack", None, None)
    return _joined([layout.atleast_2d(x).T if x.ndim < 2 else x for x in tensors], 1)


def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    """`concatenate` of two tensors; with no axis, of their elements."""
    return concatenate([arr, values], axis)


def block(arrays: Any) -> Tensor:
    """Nested lists of blocks, joined along the last axis, then along the one before, and so on."""
    leaves = nesting.leaves(arrays, "")
    depths = {len(path) - 1 for path in leaves}
    if len(depths) != 1:
        raise ArgumentError(f"block got {arrays!r:.80}. Give lists that hold tensors, all at one depth.")
    [depth] = depths
    rank = max(depth, *(as_tensor(leaf).ndim for leaf in leaves.values()))
    dtype = operands.common(list(leaves.values()))

    def joined(items: Any, level: int) -> Tensor:
        if level:
            return concatenate([joined(item, level - 1) for item in items], -level)
        x = operands.converted(items, dtype)
        return layout.expand_dims(x, range(rank - x.ndim))

    return joined(arrays, depth)
