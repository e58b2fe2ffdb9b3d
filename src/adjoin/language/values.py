"""A tensor that reads no input has a value, which Python can ask for. So the array functions work at a prompt."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any

from adjoin.ir import graph, walks
from adjoin.ir.expr import Expr, loads
from adjoin.ir.graph import Input, Stage


def are_known(tensors: Iterable[graph.Tensor]) -> bool:
    """Whether they depend on no placeholder and no symbolic size."""
    roots = [tensor.stage for tensor in tensors]
    seen = []
    for stage in walks.walk(roots, lambda stage: () if "is_known" in stage.facts else graph.producers(stage)):
        if not (stage.facts["is_known"] if "is_known" in stage.facts else _is_closed(stage)):
            if len(roots) == 1:
                roots[0].facts["is_known"] = False
            return False
        seen.append(stage)
    for stage in seen:
        stage.facts["is_known"] = True
    return True


def is_known(element: Expr) -> bool:
    sources = (read.source for read in loads([element]))
    return not element.free and are_known(source for source in sources if isinstance(source, graph.Tensor))


def _is_closed(stage: Stage) -> bool:
    if isinstance(stage, Input):
        return stage.value is not None
    roots = [*stage.shape, *(root for u in stage.updates for root in (*u.exprs, *graph.extents(u.axes)))]
    return all(var.extent is not None or var is graph.FOREVER for root in roots for var in root.free)


def value_of(tensor: graph.Tensor) -> Any:
    """The read-only array of a known tensor."""
    # The compiler is built on the language, so it is found by name when it is first needed.
    return importlib.import_module("adjoin.calling.evaluation").evaluate(tensor)
