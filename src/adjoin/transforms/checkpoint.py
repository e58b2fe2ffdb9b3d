"""`checkpoint` on tensors. It marks the stages of a function, and `adjoin/recompute` does the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from adjoin.ir import graph, transform
from adjoin.ir.graph import Input, Stage
from adjoin.language import nesting, overwrites
from adjoin.language.operators import Operators
from adjoin.language.tensor import Tensor, as_tensor


def checkpoint(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    marked = _Marked(graph.next_serial())
    with overwrites.in_body("the function of adjoin.checkpoint"):
        own = nesting.map_leaves(lambda leaf, _: leaf.copy() if isinstance(leaf, Tensor) else leaf, (args, kwargs))
        result = fn(*own[0], **own[1])

    def kept(leaf: Any, _: nesting.Path) -> Any:
        if not isinstance(leaf, Operators) or getattr(leaf, "weak", False):
            return leaf
        return Tensor(*(graph.tabulate(part.name, part.shape, part) for part in marked(as_tensor(leaf).parts)))

    return nesting.map_leaves(kept, result, ("result",))


class _Marked(transform.Substitution):
    def __init__(self, start: int) -> None:
        super().__init__({})
        self._start = start

    def must_copy(self, stage: Stage) -> bool:
        return stage.serial > self._start and not isinstance(stage, Input)

    def adapted(self, stage: Stage) -> Stage:
        return replace(stage, is_transient=True)
