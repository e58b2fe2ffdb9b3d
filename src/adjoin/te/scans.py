"""`te.scan`: a recurrence over axis 0, written with every step at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from adjoin.errors import DTypeError, ScanError, ShapeError
from adjoin.ir import cycles, graph, index
from adjoin.ir.graph import Input
from adjoin.language import sizes
from adjoin.language.tensor import Tensor, as_node, listed
from adjoin.te import body


def scan(init: Any, update: Any, state_placeholder: Any, inputs: Any = None, name: str = "scan", tag: str = "") -> Any:
    """The tensor whose first rows are those of `init`, and whose row `t` after them is `update[t]`.

    `update` reads earlier rows of the result through `state_placeholder`. For several states, give a list for each of
    the three, and the result is a list. `inputs` and `tag` are labels for readers and change nothing.
    """
    inits, updates, placeholders = ([as_node(t) for t in listed(given)] for given in (init, update, state_placeholder))
    _check_arguments(inits, updates, placeholders)
    steps = body.Body(dict(zip(placeholders, inits, strict=True)))
    results = []
    for placeholder, first, rows in zip(placeholders, inits, map(steps.rows, updates), strict=True):
        steps.states[placeholder].tie(rows)
        results.append(body.joined(str(name), first, rows, (placeholders[0].shape[0], *placeholder.shape[1:])))
    cycles.find(results)  # which refuses, at the user's line, a scan that cannot run
    tensors = list(map(Tensor, results))
    return tensors if len(tensors) > 1 else tensors[0]


def _check_arguments(*groups: Sequence[graph.Tensor]) -> None:
    inits, updates, states = groups
    if not len(inits) == len(updates) == len(states) == len(set(states)) or not states:
        raise ScanError(
            f"te.scan got {len(inits)} inits, {len(updates)} updates and {len(set(states))} distinct states. "
            "Give one of each for every state."
        )
    for init, update, state in zip(*groups, strict=True):
        if not isinstance(state.stage, Input) or state.stage.value is not None:
            raise ScanError(f"the state {state.stage} is not a placeholder. Make it with te.placeholder.")
        fits = state.shape and init.shape and sizes.shapes_agree(init.shape[1:], state.shape[1:])
        if not fits or not sizes.shapes_agree(update.shape, state.shape):
            raise ShapeError(
                f"the state {sizes.describe(state)} does not fit its init {sizes.describe(init)} and its update "
                f"{sizes.describe(update)}. The update has the state's shape, and the init has its first rows."
            )
        if init.shape[0] is not inits[0].shape[0] or not sizes.agree(state.shape[0], states[0].shape[0]):
            raise ShapeError(
                f"the states {sizes.describe(states[0])} and {sizes.describe(state)}, or their inits, differ in "
                "length. Give all states one length, and all inits one length."
            )
        if init.shape[0].free or index.proves_le(index.add(state.shape[0], 1), init.shape[0]):
            raise ShapeError(
                f"the init {sizes.describe(init)} does not fit the state {sizes.describe(state)}. "
                "Give it a fixed number of rows, and no more than the state has."
            )
        if not init.dtype is update.dtype is state.dtype:
            raise DTypeError(
                f"the state {state.stage} is {state.dtype}, its init is {init.dtype} and its update is "
                f"{update.dtype}. Give all three one dtype, with astype."
            )
        if update in states or any(stage.outputs[0] in states for stage in graph.stages([init])):
            raise ScanError(
                f"the init or the update of {state.stage} is a state's present value. "
                "An init reads no state, and an update reads earlier steps, as in s[t - 1]."
            )
