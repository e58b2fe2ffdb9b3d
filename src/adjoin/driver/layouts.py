"""An array that is a view is read where it lies, by code that is planned for its layout.

    w.T                 axes 1, 0 in memory     ->      w[j, i]
    k[:, :n]            rows with gaps          ->      k[i, j], at i * stride + j      the call gives `stride`
    broadcast_to(b)     no axis 0               ->      b[j]

A layout has no size and no stride that could differ from call to call, so there are few for any number of views.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from adjoin.ir import index, printer
from adjoin.ir.expr import Expr, Source, Var
from adjoin.ir.limits import LARGEST_SIZE
from adjoin.schedule.graph.orders import inherited_orders
from adjoin.schedule.request import Request, View
from adjoin.tuning import TUNING


class Spacing(enum.Enum):
    """How the stride of an axis compares with the reach of the next one inside it."""

    EQUAL = "equal"
    DOUBLE = "double"  # only for the innermost, as in the real parts of complex numbers
    WIDER = "wider"
    NARROWER = "narrower"  # as in sliding windows, which share elements


class Axis(NamedTuple):
    position: int
    sign: int = 1
    spacing: Spacing = Spacing.EQUAL


Layout = tuple[Axis, ...]  # innermost first, and without those that are broadcast
Layouts = tuple[tuple[int, Layout], ...]  # by their slots: the inputs, the captured arrays, and then the outputs


class Lie(NamedTuple):
    """How the array of one call lies."""

    layout: Layout
    strides: tuple[int, ...]  # in elements, for the axes whose spacing does not settle them


def is_worth_a_variant(shape: Sequence[int]) -> bool:
    return math.prod(shape) >= TUNING.least_viewed


def lie(shape: Sequence[int], strides: Sequence[int]) -> Lie:
    """Of an array with these strides, in elements."""
    moving = [at for at in reversed(range(len(shape))) if shape[at] > 1 and strides[at]]
    axes: list[Axis] = []
    given, reach = [], 1
    for at in sorted(moving, key=lambda at: abs(strides[at])):
        stride = abs(strides[at])
        if stride == reach or (stride == 2 and not axes):
            spacing = Spacing.EQUAL if stride == reach else Spacing.DOUBLE
        else:
            spacing = Spacing.WIDER if stride > reach else Spacing.NARROWER
            given.append(stride)
        axes.append(Axis(at, strides[at] // stride, spacing))
        reach = stride * shape[at]
    # The stride of an axis of one element means nothing, but its size may be symbolic.
    return Lie((*axes, *(Axis(at) for at in range(len(shape)) if shape[at] == 1)), tuple(given))


def keeps_rows(layout: Layout, shape: Sequence[int]) -> bool:
    """Whether it differs from a contiguous array only in where its rows start."""
    positions = [axis.position for axis in layout if shape[axis.position] > 1]
    wanted = [at for at in reversed(range(len(shape))) if shape[at] > 1]
    return positions == wanted and layout[:1] == (Axis(layout[0].position),)


def laid_out(request: Request, layouts: Layouts) -> Request:
    """Its code takes the strides after the sizes. An output that replaces an input lies as that does."""
    tensors, sizes = (*request.inputs, *request.outputs), list(request.sizes)
    views = {slot: _view(tensors[slot], layout, sizes) for slot, layout in layouts}
    views |= {len(request.inputs) + output: views[at] for output, at in request.overwritten.items() if at in views}
    return replace(request, sizes=tuple(sizes), views=views) if views else request


def of_results(request: Request, layouts: Layouts) -> dict[int, Lie]:
    """By their slots, the new results that are best not row-major, since they come from transposed arguments."""
    orders = inherited_orders(laid_out(request, layouts), request.outputs)
    return {
        len(request.inputs) + at: Lie(tuple(map(Axis, reversed(orders[tensor]))), ())
        for at, tensor in enumerate(request.outputs)
        if tensor in orders and at not in request.overwritten
    }


def _view(tensor: Source, layout: Layout, sizes: list[Var]) -> View:
    strides: dict[int, Expr] = {}
    reach = index.ONE
    for axis in layout:
        stride = index.mul(reach, 2 if axis.spacing is Spacing.DOUBLE else 1)
        if axis.spacing in (Spacing.WIDER, Spacing.NARROWER):
            # The least that it can be tells the planner which axes are further out.
            least = max(int(reach.interval[0]), 1) if axis.spacing is Spacing.WIDER else 1
            sizes.append(stride := Var(f"{tensor.name}.stride{axis.position}", interval=(least, LARGEST_SIZE)))
        if tensor.shape[axis.position] is not index.ONE:
            strides[axis.position] = index.mul(stride, axis.sign)
        reach = index.mul(stride, tensor.shape[axis.position])
    return View(tuple(reversed(strides)), tuple(reversed(strides.values())))


def describe(request: Request) -> Iterator[str]:
    for slot, tensor in enumerate(request.inputs):
        if view := request.views.get(slot):
            own = dict(zip(view.axes, view.strides, strict=True))
            strides = [own.get(at, index.ZERO) for at in range(len(tensor.shape))]
            yield f"{tensor.name} with the strides {printer.show_shape(strides)}"
