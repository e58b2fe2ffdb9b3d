"""Prepares the outputs that replace an input, so that a plan can write them where that input is."""

from __future__ import annotations

from dataclasses import replace

from adjoin.ir import build, graph, index, logic
from adjoin.ir.dtypes import INT32
from adjoin.ir.expr import Expr, Load, loads
from adjoin.ir.graph import Compute, Tensor
from adjoin.ir.walks import walk
from adjoin.schedule.request import Request


def hold_back_on_failure(request: Request) -> Request:
    """If a check fails, each element keeps its old value. So the checks come first, and a failed call changes nothing.

    new[i] = x[i] + t[ids[i]]       ->      new[i] = x[i] + t[ids[i]] if status == 0 else x[i]
    """
    if not (request.has_status and request.overwritten):
        return request
    # Its formula, since only the call's first thread can reach the status itself.
    passed = build.op("eq", request.outputs[-1].stage.updates[0].values[0], build.const(0, INT32))
    outputs = list(request.outputs)
    for output, at in request.overwritten.items():
        outputs[output] = _either(passed, outputs[output], request.inputs[at])
    return replace(request, outputs=tuple(outputs))


def _either(condition: Expr, new: Tensor, old: Tensor) -> Tensor:
    return graph.tabulate(new.name, new.shape, lambda *i: logic.select(condition, new(*i), old(*i)))


def read_beforehand(request: Request) -> set[Tensor]:
    """The tensors that carry an input's old values to other elements, as `x[1]` does in `x[0] = x[1]`.

    They must be stored. Inlined, they would be read while the input is being written.
    """
    found: set[Tensor] = set()
    for output, at in request.overwritten.items():
        moved: set[Tensor] = set()
        for tensor in walk([request.outputs[output]], lambda tensor: _sources(tensor, in_place=True)):
            moved.update(_sources(tensor, in_place=False))
        old = request.inputs[at]
        found.update(t for t in moved if t is not old and old in walk([t], _sources))
    return found


def _sources(tensor: Tensor, in_place: bool | None = None) -> list[Tensor]:
    """What an elementwise stage reads: at the element's own place, elsewhere, or with None anywhere."""
    stage = tensor.stage
    if not isinstance(stage, Compute) or stage.reducer:
        return []

    def is_own_place(read: Load) -> bool:
        # The parts of a complex array lack its last axis.
        axes = stage.axes[:-1] if len(read.indices) < len(stage.axes) and stage.shape[-1] is index.of(2) else stage.axes
        pairs = zip(read.indices, axes, strict=False)
        return len(read.indices) >= len(axes) and all(a is b or b.size is index.ONE for a, b in pairs)

    return [read.source for read in loads(stage.values) if in_place in (None, is_own_place(read))]  # type: ignore[misc]
