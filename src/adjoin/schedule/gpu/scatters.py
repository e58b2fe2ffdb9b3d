"""An atomic scatter adds one term at a time, so a long float32 sum would drift, and then stop growing."""

from __future__ import annotations

from dataclasses import replace

from adjoin.ir import build, graph, index, reducers
from adjoin.ir.dtypes import FLOAT32, FLOAT64
from adjoin.ir.expr import Poly
from adjoin.ir.graph import Scatter, Stage, Tensor, Update

_MOST_TERMS = 1 << 16  # as for cuBLAS


def may_be_long(stage: Stage) -> bool:
    is_sum = isinstance(stage, Scatter) and stage.reducer is not None and stage.reducer.kind == "sum"
    return is_sum and stage.dtypes == (FLOAT32,) and sum(map(_most_terms, stage.updates)) > _MOST_TERMS


def in_float64(stage: Stage) -> Tensor:
    updates = [replace(update, values=(build.cast(update.values[0], FLOAT64),)) for update in stage.updates]
    wide = replace(
        stage.with_updates(updates, stage.shape),
        name=f"{stage.name}.wide",
        dtypes=(FLOAT64,),
        reducer=reducers.builtin("sum", FLOAT64),
    )
    return graph.tabulate(stage.name, stage.shape, lambda *i: build.cast(wide.outputs[0](*i), FLOAT32))


def _most_terms(update: Update) -> float:
    """Of one element. An axis that is an index, or a term of one that reads no data, moves on to other elements."""
    plain = [position for position in update.indices if not position.reads]
    moving = {atom for position in plain for atom in (position.operands if isinstance(position, Poly) else [position])}
    return index.mul(*[axis.size for axis in update.axes if axis not in moving]).interval[1]
