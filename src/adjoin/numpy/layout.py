"""Functions that change a shape or the order of axes. NumPy gives each result as a view."""

from __future__ import annotations

from typing import Any

from adjoin.errors import ShapeError
from adjoin.ir import build, graph, index, logic, poly, printer
from adjoin.ir.expr import TRUE, Expr
from adjoin.language import indexing, sizes, tracing
from adjoin.language.tensor import Tensor, as_tensor, by_parts, view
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
        quotient, rest = poly.divide(poly.terms(count), poly.terms(known))
        shape = replaced(shape, unknown[0], index.floordiv(count, known) if rest else poly.node(quotient))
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


def ravel(a: Any, order: str = "C") -> Tensor:
    """The elements along one axis."""
    return reshape(a, [-1], order)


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
        named = [at for at in named if _is_squeezed(x, at)]
    elif not all(sizes.is_one(x.shape[at]) for at in named):
        raise ShapeError(f"cannot squeeze axis {axis!r} of {sizes.describe(x)}. Name only axes of size 1.")
    return view(a, indexing.sliced(x, [0 if at in named else slice(None) for at in range(len(x.shape))]))


def _is_squeezed(x: graph.Tensor, at: int) -> bool:
    is_one = logic.equal(x.shape[at], 1)
    # Outside a jitted function the rank cannot wait for the call, and TVM's rule holds: a symbolic axis stays.
    return is_one is TRUE or bool(tracing.decide(is_one))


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
