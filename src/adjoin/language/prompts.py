"""The default float outside a jitted function.

Work on the values of `adjoin.numpy` has the default float that a function of them would have. The constants of `te` and
`topi` keep float32, since they may yet meet a placeholder.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from adjoin.ir import dtypes, graph, walks
from adjoin.language import tracing
from adjoin.language.methods import Array

_MARK = "made at a prompt"


def note(made: graph.Tensor) -> None:
    if tracing.current().is_prompt:
        made.stage.facts[_MARK] = True


def at_a_prompt(operands: Iterable[Any], is_numpy: bool = False) -> AbstractContextManager[None]:
    """The context for an operation on these. `is_numpy` says that it is one of `adjoin.numpy`."""
    context = tracing.current()
    arrays = [] if context.is_jitted else [a for a in operands if isinstance(a, Array)]
    if context.is_jitted or context.is_prompt or not all(a.is_known for a in arrays):
        return contextlib.nullcontext()
    nodes = [node for a in arrays for node in a._sources()]
    default = tracing.default_float_for((node.dtype for node in nodes), dtypes.FLOAT64)
    is_numpy = is_numpy or (not any(node.dtype.is_float for node in nodes) and _come_from_numpy(nodes))
    return tracing.entered(replace(context, default_float=default, is_prompt=True) if is_numpy else context)


def _come_from_numpy(nodes: Iterable[graph.Tensor]) -> bool:
    reached = walks.walk(nodes, lambda node: () if _MARK in node.stage.facts else node.stage.inputs)
    return any(_MARK in node.stage.facts for node in reached)
