"""Operators that move elements and compute nothing."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.errors import ArgumentError, DTypeError, ShapeError
from adjoin.ir import build, dtypes, graph, index, logic, poly, printer
from adjoin.ir.expr import TRUE, Expr
from adjoin.language import indexing, sizes, stages, tracing
from adjoin.language.tensor import Tensor, as_node, view


def _with(items: Sequence[Any], at: int, *replacement: Any) -> tuple[Any, ...]:
    return (*items[:at], *replacement, *items[at + 1 :])


def reshape(a: Any, newshape: Any) -> Tensor:
    """The same elements, in row-major order, in another shape. One size may be -1."""
    x = as_node(a)
    shape = sizes.shape(newshape, f"the new shape of {x.name!r}", least=-1)
    count, unknown = index.mul(*x.shape), [at for at, extent in enumerate(shape) if extent is index.of(-1)]
    if len(unknown) == 1 and (known := index.mul(*_with(shape, unknown[0]))) is not index.ZERO:
        quotient, rest = poly.divide(poly.terms(count), poly.terms(known))
        shape = _with(shape, unknown[0], index.floordiv(count, known) if rest else poly.node(quotient))
    if index.of(-1) in shape or not sizes.agree(index.mul(*shape), count):
        raise ShapeError(
            f"cannot reshape {sizes.describe(x)} to {newshape!r}. "
            "Keep the number of elements, and give at most one size as -1."
        )
    if count is index.ZERO:
        return Tensor(graph.tabulate("reshape", shape, lambda *_: build.const(0, x.dtype)))

    def element(*i: Expr) -> Expr:
        # Without the axes of size 1, an axis that is kept is read at its own index, as a scan's time must be.
        position = [index.ZERO if extent is index.ONE else at for at, extent in zip(i, shape, strict=True)]
        return x(*index.unflatten(index.flatten(position, shape), x.shape))

    return view(a, graph.tabulate("reshape", shape, element))


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    """The tensor whose axis `n` is axis `axes[n]` of `a`. By default the axes are reversed."""
    x = as_node(a)
    rank = len(x.shape)
    order = sizes.axes(range(rank)[::-1] if axes is None else axes, rank, sizes.describe(x))
    if len(order) != rank:
        raise ShapeError(f"the axes {axes!r} do not fit {sizes.describe(x)}. List each of its axes once.")
    shape = [x.shape[at] for at in order]
    return view(a, graph.tabulate("transpose", shape, lambda *i: x(*(i[order.index(at)] for at in range(rank)))))


def expand_dims(a: Any, axis: int, num_newaxis: int = 1) -> Tensor:
    """`a` with new axes of size 1 at `axis`."""
    x = as_node(a)
    at = sizes.axis(axis, len(x.shape) + 1, f"{sizes.describe(x)}, with one more axis,")
    if not isinstance(num_newaxis, int | np.integer) or num_newaxis < 0:
        raise ArgumentError(f"cannot add {num_newaxis!r} axes to {sizes.describe(x)}. Give a count of 0 or more.")
    sizes.check_rank(len(x.shape) + int(num_newaxis), f"the expansion of {x.name!r}")
    return view(a, indexing.sliced(x, [slice(None)] * at + [None] * num_newaxis))


def squeeze(a: Any, axis: Any = None) -> Tensor:
    """`a` without the given axes, which have size 1; by default, without all such axes."""
    x = as_node(a)
    named = sizes.axes(axis, len(x.shape), sizes.describe(x))
    if axis is None:
        named = [at for at in named if _is_squeezed(x, at)]
    elif not all(sizes.is_one(x.shape[at]) for at in named):
        raise ShapeError(f"cannot squeeze axis {axis!r} of {sizes.describe(x)}. Name only axes of size 1.")
    return view(a, indexing.sliced(x, [0 if at in named else slice(None) for at in range(len(x.shape))]))


def _is_squeezed(x: graph.Tensor, at: int) -> bool:
    is_one = logic.equal(x.shape[at], 1)
    # Outside a jitted function the rank cannot wait for the call, and TVM's rule holds: a symbolic axis stays.
    return is_one is TRUE or bool(tracing.decide(is_one))


def broadcast_to(data: Any, shape: Any) -> Tensor:
    """`data` repeated along new leading axes and along its axes of size 1."""
    x = as_node(data)
    full = sizes.shape(shape, f"the broadcast of {x.name!r}")
    if not sizes.broadcasts_to(x.shape, full):
        raise ShapeError(
            f"cannot broadcast {sizes.describe(x)} to {printer.show_shape(full)}. "
            "Counting from the last axis, each of its sizes must be 1 or the new one. Reshape or expand_dims it."
        )
    return view(data, graph.tabulate("broadcast_to", full, lambda *i: x(*sizes.broadcast_indices(x.shape, i, full))))


def flip(a: Any, axis: Any = 0) -> Tensor:
    """`a` with the given axis, or axes, reversed."""
    x = as_node(a)
    flipped = sizes.axes(axis, len(x.shape), sizes.describe(x))
    return view(a, indexing.sliced(x, [slice(None, None, -1 if at in flipped else 1) for at in range(len(x.shape))]))


def _operands(tensors: Any, what: str) -> list[graph.Tensor]:
    if not isinstance(tensors, tuple | list) or not tensors:
        raise ArgumentError(f"{what} got {tensors!r:.80}. Give a list of at least one tensor.")
    return [as_node(tensor) for tensor in tensors]


def concatenate(a_tuple: Sequence[Any], axis: int = 0) -> Tensor:
    """The tensors joined along an existing axis."""
    parts = _operands(a_tuple, "concatenate")
    first = parts[0]
    at = sizes.axis(axis, len(first.shape), sizes.describe(first))
    for part in parts:
        if len(part.shape) != len(first.shape) or not sizes.shapes_agree(_with(part.shape, at), _with(first.shape, at)):
            raise ShapeError(
                f"cannot join {sizes.describe(first)} and {sizes.describe(part)} along axis {axis}. "
                "Make their other sizes the same."
            )
    dtype = functools.reduce(dtypes.promote, (part.dtype for part in parts))
    starts = list(itertools.accumulate((part.shape[at] for part in parts), index.add, initial=index.ZERO))

    def among(low: int, high: int, i: Sequence[Expr]) -> Expr:
        if high - low == 1:
            return build.cast(parts[low](*_with(i, at, index.sub(i[at], starts[low]))), dtype)
        middle = (low + high) // 2
        return logic.select(index.lt(i[at], starts[middle]), among(low, middle, i), among(middle, high, i))

    return Tensor(graph.tabulate("concatenate", _with(first.shape, at, starts[-1]), lambda *i: among(0, len(parts), i)))


def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    """Tensors of one shape joined along a new axis. A list among them is stacked first."""
    if isinstance(tensors, tuple | list):
        tensors = [stack(item) if isinstance(item, tuple | list) else item for item in tensors]
    parts = _operands(tensors, "stack")
    for part in parts:
        if not sizes.shapes_agree(part.shape, parts[0].shape):
            raise ShapeError(f"cannot stack {sizes.describe(parts[0])} and {sizes.describe(part)}. Give one shape.")
    return concatenate([expand_dims(Tensor(part), axis) for part in parts], axis)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`ary` cut along an axis into that many equal parts, or at those positions."""
    x = as_node(ary)
    at = sizes.axis(axis, len(x.shape), sizes.describe(x))
    if isinstance(indices_or_sections, np.ndarray):
        indices_or_sections = indices_or_sections.tolist()
    if isinstance(indices_or_sections, tuple | list | range):
        graph.check_count(len(indices_or_sections) + 1, f"the split of {x.name!r}")
        cuts = itertools.pairwise([None, *indices_or_sections, None])
        return [view(ary, indexing.sliced(x, [*[slice(None)] * at, slice(start, stop)])) for start, stop in cuts]
    count = index.static(sizes.size(indices_or_sections, f"the split of {x.name!r}"))
    length = index.floordiv(x.shape[at], count or 1)
    if not count or not sizes.agree(index.mul(length, count), x.shape[at]):
        raise ShapeError(
            f"cannot split axis {axis} of {sizes.describe(x)} into {indices_or_sections} equal parts. "
            "Give a count that divides its size, or a list of positions."
        )
    graph.check_count(count, f"the split of {x.name!r}")

    def part(start: Expr) -> Tensor:
        shape = _with(x.shape, at, length)
        return view(ary, graph.tabulate("split", shape, lambda *i: x(*_with(i, at, index.add(i[at], start)))))

    return [part(index.mul(length, number)) for number in range(count)]


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Tensor:
    """The slices of `a` at `indices` along an axis; with no axis, the elements of the flattened `a`.

    An index out of range, negative ones included, is an IndexError, unless `mode` is "clip" or "wrap".
    """
    x, ids = (
        as_node(a),
        stages.literal(indices, dtypes.INT64) if isinstance(indices, list | tuple) else as_node(indices),
    )
    if mode not in ("raise", "clip", "wrap"):
        raise ArgumentError(f'take has mode={mode!r}. Use "raise", "clip" or "wrap".')
    if not ids.dtype.is_integer:
        raise DTypeError(f"the indices {ids.name!r} are {ids.dtype}. Cast them to an integer dtype with astype.")
    if axis is None and len(x.shape) != 1:
        flat = reshape(Tensor(x), [-1]).node
        x = graph.tabulate(x.name, flat.shape, flat)
    at = sizes.axis(axis or 0, len(x.shape), sizes.describe(x))
    end = at + len(ids.shape)

    def element(*i: Expr) -> Expr:
        key = ids(*i[at:end])
        working = dtypes.UINT64 if key.dtype is dtypes.UINT64 else dtypes.INT64
        position, extent = build.cast(key, working), build.cast(x.shape[at], working)
        if mode == "clip":
            last = build.cast(index.sub(x.shape[at], 1), working)
            position = build.op("max", build.op("min", position, last), build.const(0, working))
        elif mode == "wrap":
            position = build.op("mod", position, extent)
        return x(*i[:at], build.cast(position, dtypes.INT64), *i[end:])

    return Tensor(graph.tabulate("take", _with(x.shape, at, *ids.shape), element))
