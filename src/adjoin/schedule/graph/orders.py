"""Gives a tensor the order in memory of the transposed arguments that it is computed from, as NumPy does.

    x lies as [j, i]
    e[i, j] = exp(x[i, j])          ->      e lies as [j, i]
    y[i, j] = e[i, j] + c[i, j]     ->      y is row-major, since c is

So a job on transposed arguments is the same job on contiguous ones, with other names for its axes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from adjoin.ir import graph, index
from adjoin.ir.expr import Source, loads
from adjoin.ir.graph import FOREVER, Compute, Stage, Tensor
from adjoin.schedule.request import Request


class _Order(NamedTuple):
    axes: tuple[int, ...]  # outermost first, and without those along which it only repeats itself
    is_inherited: bool = False  # whether it comes from a transposed argument


def inherited_orders(request: Request, outputs: Sequence[Tensor]) -> dict[Tensor, tuple[int, ...]]:
    """For the tensors that should not be row-major: their axes of more than one element, outermost first."""
    orders: dict[Source, _Order] = {
        tensor: _Order(view.axes, view.is_transposed)
        for slot, tensor in enumerate(request.inputs)
        if (view := request.views.get(slot))
    }
    if request.directives or not any(order.is_inherited for order in orders.values()):
        return {}
    found: dict[Tensor, tuple[int, ...]] = {}
    for stage, *cycle in graph.parts(outputs):
        is_plain = not cycle and stage.step_axis is None and stage.role is None and FOREVER not in stage.shape
        if is_plain and isinstance(stage, Compute):
            orders |= dict.fromkeys(stage.outputs, _of_reads(stage, orders))
        for tensor in stage.outputs:
            if (order := orders.get(tensor)) and list(order.axes) != sorted(order.axes):
                moved = iter(order.axes)
                found[tensor] = tuple(next(moved) if at in order.axes else at for at in _row_major(stage).axes)
    return found


def _row_major(stage: Stage) -> _Order:
    return _Order(tuple(at for at, extent in enumerate(stage.shape) if extent is not index.ONE))


def _of_reads(stage: Compute, orders: Mapping[Source, _Order]) -> _Order:
    """That of the reads which move along most of its axes, if they agree."""
    own, walks = _row_major(stage), []
    for read in loads(stage.values):
        assert isinstance(read.source, Tensor)
        order = orders.get(read.source) or _row_major(read.source.stage)
        axes = (at for place in order.axes for at in own.axes if stage.axes[at] in read.indices[place].free)
        is_gather = any(position.reads for position in read.indices)
        walks.append(_Order(tuple(dict.fromkeys(axes)), order.is_inherited and not is_gather))
    most = max((len(walk.axes) for walk in walks), default=0)
    first, *others = {walk for walk in walks if len(walk.axes) == most} or [_Order(())]
    # The operands of a product each lack an axis, and it is best made by rows.
    if first.is_inherited and not others and (most == len(own.axes) or not stage.reducer):
        return first
    return own if stage.reducer else _Order(tuple(at for at in own.axes if any(at in walk.axes for walk in walks)))
