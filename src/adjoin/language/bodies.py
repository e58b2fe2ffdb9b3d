"""A stage's formula, as `op.body` shows it."""

from __future__ import annotations

from typing import NamedTuple

from adjoin.errors import Error
from adjoin.ir import graph
from adjoin.language.reduction import Axis
from adjoin.language.scalar import Expr


class NoBodyError(Error, AttributeError):
    """A stage is not a formula of its axes."""


class Reduce(NamedTuple):
    """Result number `value_index` of a reduction of `source` over `axis`, where `condition` holds."""

    source: list[Expr]
    axis: list[Axis]
    condition: Expr
    value_index: int
    dtype: str


def body(stage: graph.Stage) -> list[Expr] | list[Reduce]:
    if not isinstance(stage, graph.Compute):
        raise NoBodyError(f"{stage.name!r} has no body. Only a stage that te.compute could have made has one.")
    if stage.reducer is None:
        return list(map(Expr, stage.values))
    source, axis = list(map(Expr, stage.values)), [Axis(var, is_reduction=True) for var in stage.reduce_axes]
    return [Reduce(source, axis, Expr(stage.guard), at, dtype.name) for at, dtype in enumerate(stage.dtypes)]
