"""Computes the value of a tensor that reads no input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin import modes
from adjoin.calling import functions
from adjoin.ir import estimate, graph, index, transform, walks
from adjoin.ir.expr import Load
from adjoin.ir.graph import Compute, Input, State
from adjoin.language.tensor import Tensor

# Up to here NumPy takes less time than LLVM would. Each step of a scan costs it about as much as this many points.
_MOST_POINTS, _POINTS_IN_A_STEP = 1 << 20, 1 << 12
_MOST_POINTS_FOR_A_STAGE = 1 << 15  # LLVM's time grows with their number


def evaluate(tensor: graph.Tensor) -> Any:
    """The result is kept, so that a loop which prints each new value computes each once."""
    facts = tensor.stage.facts
    if tensor not in facts:
        facts[tensor] = np.asarray(_computed(tensor))
        facts[tensor].flags.writeable = False
    return facts[tensor]


def _computed(tensor: graph.Tensor) -> Any:
    match tensor.stage:
        case Input(value=value):
            return value.view()
        # Reading the elements of one tensor one by one must not compute all of it for each.
        case Compute(shape=(), reducer=None, values=(Load(graph.Tensor() as whole, at),)) if not any(
            i.reads for i in at
        ):
            if all(map(index.proves_within, at, whole.shape)):
                return evaluate(whole)[(*map(index.static, at), ...)]
    reached = list(walks.walk([tensor], lambda t: () if t in t.stage.facts else t.stage.inputs))
    kept = {t: _constant(t) for t in reached if t in t.stage.facts and len(t.stage.outputs) == 1}
    target = "reference" if is_light([t.stage for t in reached if t not in kept]) else "cpu"
    outputs = [Tensor(node) for node in transform.Substitution(kept)([tensor])]
    with modes.entered(checks_nan=False):  # one who looks at a value wants to see its NaNs
        return functions.compile([], outputs, target)()[0]


def is_light(stages: Sequence[graph.Stage]) -> bool:
    """Whether the reference runs them sooner than they could be compiled."""
    points = sum(estimate.points(update.axes) for stage in stages for update in stage.updates)
    points += sum(_POINTS_IN_A_STEP * estimate.size(s.shape[s.time]) for s in stages if isinstance(s, State))
    return points <= max(_MOST_POINTS, _MOST_POINTS_FOR_A_STAGE * len(stages))


def _constant(tensor: graph.Tensor) -> graph.Tensor:
    value = np.asarray(tensor.stage.facts[tensor], order="C")
    return Input(name=tensor.name, shape=tensor.shape, dtypes=(tensor.dtype,), value=value).outputs[0]
