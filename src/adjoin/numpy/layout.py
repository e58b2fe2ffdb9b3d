"""Functions that change a shape or the order of axes. NumPy gives each result as a view."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

from adjoin.errors import ShapeError
from adjoin.ir import build, graph, index, logic, poly, printer
from adjoin.ir.expr import Expr
from adjoin.language import indexing, sizes, tracing
from adjoin.language.linear import by_parts
from adjoin.language.tensor import Tensor, as_tensor, view
from adjoin.numpy import operands
from adjoin.numpy.operands import axes_of, axis_of, node, replaced


@by_parts
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, of which one size may be -1. The last index runs fastest, unless "F"."""
    operands.choice("order", order, ("C", "F"))
    reverse = sizes.several(shape)[::-1]
    made = _reshaped(a, shape) if order == "C" else transpose(_reshaped(transpose(a), reverse))
    return made.copy() if copy else made


def _reshaped(a: Any, newshape: Any) -> Tensor:
    x = node(a)
    shape = sizes.shape(newshape, f"the new shape of {x.name!r}", least=-1)
    count, unknown = index.mul(*x.shape), [at for at, extent in enumerate(shape) if extent is index.of(-1)]
    if len(unknown) == 1 and (known := index.mul(*replaced(shape, unknown[0]))) is not index.ZERO:
        whole, part = _without_common_factors(count, known)
        quotient, rest = poly.divide(poly.terms(whole), poly.terms(part))
        shape = replaced(shape, unknown[0], index.floordiv(whole, part) if rest else poly.node(quotient))
    # Without the sizes that are kept, the condition is one from which a size can be inferred.
    counts = index.mul(*shape), count
    if index.of(-1) in shape or not (sizes.agree(*_without_common_factors(*counts)) or sizes.agree(*counts)):
        raise ShapeError(
            f"cannot reshape {sizes.describe(x)} to {newshape!r}. "
            "Keep the number of elements, and give at most one size as -1."
        )
    if count is index.ZERO:
        return Tensor(graph.tabulate("reshape", shape, lambda *_: build.const(0, x.dtype)))

    # The prover cannot see that leading axes stay, if only a check of the call says that the other sizes agree.
    kept = len([*itertools.takewhile(bool, map(operator.is_, shape[:-1], x.shape[:-1]))])

    def element(*i: Expr) -> Expr:
        # Without the axes of size 1, an axis that is kept is read at its own index, as a scan's time must be.
        position = [index.ZERO if extent is index.ONE else at for at, extent in zip(i, shape, strict=True)]
        inner = index.flatten(position[kept:], shape[kept:])
        return x(*position[:kept], *index.unflatten(inner, x.shape[kept:]))

    return view(a, graph.tabulate("reshape", shape, element))


def _without_common_factors(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Both, divided by the symbolic sizes that all their terms have."""
    terms = poly.terms(a), poly.terms(b)
    if not all(terms):
        return a, b
    common = functools.reduce(operator.and_, (Counter(monomial) for one in terms for monomial in one))
    first, second = (poly.node(poly.divide(one, poly.terms(index.mul(*common.elements())))[0]) for one in terms)
    return first, second


def ravel(a: Any, order: str = "C") -> Tensor:
    """The elements along one axis."""
    return reshape(a, [-1], order)


def on_axis(a: Any, axis: Any) -> tuple[Tensor, int]:
    """A tensor of its own, and the position of the axis. With None it is flattened."""
    x = operands.own(a) if axis is not None else ravel(operands.own(a))
    return x, axis_of(x, axis or 0)


@by_parts
def transpose(a: Any, /, axes: Any = None) -> Tensor:
    """The tensor whose axis `n` is axis `axes[n]` of `a`. By default the axes are reversed."""
    x = node(a)
    rank = len(x.shape)
    order = sizes.axes(range(rank)[::-1] if axes is None else axes, rank, sizes.describe(x))
    if len(order) != rank:
        raise ShapeError(f"the axes {axes!r} do not fit {sizes.describe(x)}. List each of its axes once.")
    shape = [x.shape[at] for at in order]
    return view(a, graph.tabulate("transpose", shape, lambda *i: x(*(i[order.index(at)] for at in range(rank)))))


def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    """`a` with two axes exchanged."""
    x = as_tensor(a)
    first, second = axis_of(x, axis1), axis_of(x, axis2)
    return transpose(x, [{first: second, second: first}.get(at, at) for at in range(x.ndim)])


def matrix_transpose(x: Any, /) -> Tensor:
    """`x` with its last two axes exchanged."""
    return swapaxes(x, -2, -1)


def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    """`a` with some axes at new places, and the others in their order."""
    x = as_tensor(a)
    moved, places = axes_of(x, source), axes_of(x, destination)
    if len(moved) != len(places):
        raise ShapeError(f"moveaxis cannot move the axes {source!r} to {destination!r}. Give one place for each.")
    others = (at for at in range(x.ndim) if at not in moved)
    return transpose(x, [moved[places.index(at)] if at in places else next(others) for at in range(x.ndim)])


@by_parts
def expand_dims(a: Any, /, axis: Any = 0) -> Tensor:
    """`a` with new axes of size 1, which are `axis` of the result."""
    x, count = node(a), len(sizes.several(axis))
    rank = len(x.shape) + count
    sizes.check_rank(rank, f"the expansion of {x.name!r}")
    what = f"{sizes.describe(x)}, with {'one more axis' if count == 1 else f'{count} more axes'},"
    new = sizes.axes(sizes.several(axis), rank, what)
    return view(a, indexing.sliced(x, [None if at in new else slice(None) for at in range(rank)]))


@by_parts
def squeeze(a: Any, /, axis: Any = None) -> Tensor:
    """`a` without the given axes, which have size 1; by default, without all such axes."""
    x = node(a)
    named = sizes.axes(axis, len(x.shape), sizes.describe(x))
    if axis is None:
        # Outside a jitted function the rank cannot wait for the call, and TVM's rule holds: a symbolic axis stays.
        named = [at for at in named if tracing.decide(logic.equal(x.shape[at], 1))]
    elif not all(sizes.is_one(x.shape[at]) for at in named):
        raise ShapeError(f"cannot squeeze axis {axis!r} of {sizes.describe(x)}. Name only axes of size 1.")
    return view(a, indexing.sliced(x, [0 if at in named else slice(None) for at in range(len(x.shape))]))


@by_parts
def broadcast_to(data: Any, /, shape: Any) -> Tensor:
    """`data` repeated along new leading axes and along its axes of size 1."""
    x = node(data)
    full = sizes.shape(shape, f"the broadcast of {x.name!r}")
    if not sizes.broadcasts_to(x.shape, full):
        raise ShapeError(
            f"cannot broadcast {sizes.describe(x)} to {printer.show_shape(full)}. "
            "Counting from the last axis, each of its sizes must be 1 or the new one. Reshape or expand_dims it."
        )
    return view(data, graph.tabulate("broadcast_to", full, lambda *i: x(*sizes.broadcast_indices(x.shape, i, full))))


@by_parts
def flip(a: Any, /, axis: Any = None) -> Tensor:
    """`a` with the given axis, or axes, reversed; by default all."""
    x = node(a)
    flipped = sizes.axes(axis, len(x.shape), sizes.describe(x))
    return view(a, indexing.sliced(x, [slice(None, None, -1 if at in flipped else 1) for at in range(len(x.shape))]))


def fliplr(m: Any) -> Tensor:
    """`m` with axis 1 reversed."""
    return flip(m, 1)


def flipud(m: Any) -> Tensor:
    """`m` with axis 0 reversed."""
    return flip(m, 0)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """`m` turned `k` times by a right angle, from the first of two axes toward the second."""
    x, turns = as_tensor(m), operands.integer("k of rot90", k) % 4
    if len(pair := axes_of(x, axes)) != 2:
        raise ShapeError(f"rot90 has axes={axes!r}. Give two.")
    flipped = flip(x, ([], pair[1:], pair, pair[:1])[turns])
    return swapaxes(flipped, *pair) if turns % 2 else flipped


def _at_least(arrays: Sequence[Any], new_axes: Sequence[Sequence[int]]) -> Any:
    """`new_axes` are those to add, for each rank that is too low."""
    made = [expand_dims(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in map(as_tensor, arrays)]
    return made[0] if len(made) == 1 else tuple(made)


def atleast_1d(*arys: Any) -> Any:
    """Each tensor with at least one axis."""
    return _at_least(arys, [[0]])


def atleast_2d(*arys: Any) -> Any:
    """Each tensor with at least two axes. A vector becomes a row."""
    return _at_least(arys, [[0, 1], [0]])


def atleast_3d(*arys: Any) -> Any:
    """Each tensor with at least three axes. A vector gains a first and a last one, and a matrix a last one."""
    return _at_least(arys, [[0, 1, 2], [0, 2], [2]])


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The tensors, broadcast to one shape."""
    tensors = list(map(as_tensor, arrays))
    shape = sizes.public(sizes.broadcast([x.parts[0] for x in tensors]))
    return tuple(broadcast_to(x, shape) for x in tensors)


@by_parts
def sliding_window_view(x: Any, /, window_shape: Any, axis: Any = None) -> Tensor:
    """Every window of a shape along some axes. The axes within a window come last."""
    whole = node(x)
    widths = sizes.shape(window_shape, f"the window of {whole.name!r}")
    named = range(len(whole.shape)) if axis is None else sizes.several(axis)
    axes = [sizes.axis(at, len(whole.shape), sizes.describe(whole)) for at in named]
    starts = list(whole.shape)
    for at, width in zip(axes, widths, strict=False):
        starts[at] = index.add(index.sub(starts[at], width), 1)
    if len(axes) != len(widths) or any(index.proves_le(starts[at], 0) for at in axes):
        raise ShapeError(
            f"the window {window_shape!r} does not fit {sizes.describe(whole)}. Give a width for each axis that "
            "it slides along, no larger than that axis."
        )

    def element(*i: Expr) -> Expr:
        inner = list(zip(axes, i[len(starts) :], strict=True))
        return whole(*(index.add(i[at], *(k for axis, k in inner if axis == at)) for at in range(len(starts))))

    return view(x, graph.tabulate("windows", (*starts, *widths), element))
