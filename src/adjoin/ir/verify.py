"""What must hold of every graph and every expression. A failure is a fault of the compiler, not of the user."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from adjoin.ir import graph
from adjoin.ir.dtypes import BOOL, INT64
from adjoin.ir.expr import Expr, loads
from adjoin.ir.graph import State, Tensor


def verify_graph(outputs: Sequence[Tensor]) -> None:
    made = set[Tensor]()
    for stage in graph.stages(outputs):
        if isinstance(stage, State):
            assert len(stage.inputs) == 1, f"the state {stage.name!r} is not tied to a tensor"
        else:
            assert made >= set(stage.inputs), f"{stage.name!r} is on a cycle that passes through no state"
        made.update(stage.outputs)
        for update in stage.updates:
            assert len(set(update.axes)) == len(update.axes), f"{stage.name!r} has one axis twice"
            assert len(update.values) == len(stage.outputs), f"{stage.name!r} lacks a value for some output"
            verify_store(stage.name, stage.shape, update.indices, update.guard)
            verify_exprs(stage.name, update.exprs, update.axes)
            if stage.reducer is None:
                found = tuple(value.dtype for value in update.values)
                assert found == stage.dtypes, f"{stage.name!r} is {stage.dtypes}, but computes {found}"


def verify_store(name: str, shape: Sequence[Expr], indices: Sequence[Expr], guard: Expr) -> None:
    assert len(indices) == len(shape), f"{name!r} has {len(shape)} axes, but is given {len(indices)} indices"
    assert all(position.dtype is INT64 for position in indices), f"an index of {name!r} is not an int64"
    assert guard.dtype is BOOL, f"a guard on {name!r} is not a bool"


def verify_exprs(name: str, roots: Iterable[Expr], axes: Container[Expr]) -> None:
    """They may use sizes, and of all axes only `axes`."""
    roots = list(roots)
    for var in (var for root in roots for var in root.free):
        assert var.extent is None or var in axes, f"{name!r} uses the axis {var.name!r}, which nothing around it binds"
    for read in loads(roots):
        verify_store(read.source.name, read.source.shape, read.indices, read.guard)
