"""Which stages the target takes, and how each lies over its axes. Leaving out those of size 1 moves no element."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from adjoin.ascend.formulas import REDUCTIONS
from adjoin.ascend.mlir import Shape
from adjoin.errors import ArgumentError
from adjoin.ir import graph, index, printer
from adjoin.ir.expr import Const, Expr, Load, Var, loads
from adjoin.ir.graph import Compute, Stage

Axes = tuple[int, ...]  # places in a shape, in rising order


@dataclass(frozen=True, eq=False)
class Layout:
    """Every operation of a stage is done over `shape`, which has its reduced axes too."""

    stage: Compute
    shape: Shape
    kept: Axes  # those of its result
    reads: Mapping[Load, Axes]

    @property
    def reduced(self) -> Axes:
        return others(self.kept, self.shape)


def others(axes: Axes, shape: Shape) -> Axes:
    return tuple(at for at in range(len(shape)) if at not in axes)


def without_ones(shape: Iterable[Expr]) -> Shape:
    return tuple(size.value for size in shape if isinstance(size, Const) and size.value != 1)


def refusal(stage: Stage, reason: str, advice: str = "Compute that part on another target.") -> ArgumentError:
    return ArgumentError(
        f'{stage} {reason}, which the target "ascend" cannot print. It takes elementwise operations, broadcasts and '
        f"reductions of float32 and float16, at fixed sizes. {advice}"
    )


def layout(stage: Compute) -> Layout:
    if stage.reducer and stage.reducer.kind not in REDUCTIONS:
        raise refusal(stage, f"uses the reducer {stage.reducer.name!r}")
    if len(stage.values) > 1:
        raise refusal(stage, "has several results")
    reads = {read: _axes_of(stage, read) for read in loads([*stage.values, stage.guard])}
    if stage.reducer and reads and max(map(len, reads.values())) < len(set().union(*reads.values())):
        raise refusal(stage, "is a matrix product or another contraction")
    live = [axis for axis in stage.loops if axis.size is not index.ONE]
    kept = [axis for axis in live if axis in stage.axes]
    sorter = graphlib.TopologicalSorter[Var](dict.fromkeys(live, ()))
    for axes in [kept, *reads.values()]:
        for before, after in itertools.pairwise(axes):
            sorter.add(after, before)
    try:
        order = list(sorter.static_order())
    except graphlib.CycleError:
        raise refusal(stage, "transposes what it reads") from None
    places = {read: tuple(map(order.index, axes)) for read, axes in reads.items()}
    return Layout(stage, without_ones(graph.extents(order)), tuple(map(order.index, kept)), places)


def _axes_of(stage: Stage, read: Load) -> list[Var]:
    """A read must go over whole axes, each by an axis of its own."""
    axes: list[Var] = []
    for place, size in zip(read.indices, read.source.shape, strict=True):
        if size is index.ONE and place.interval == (0, 0) and not place.reads:
            continue
        if not isinstance(place, Var) or place.extent is not size or place in axes:
            raise refusal(stage, f"slices, reshapes or gathers in {printer.show(read)}")
        axes.append(place)
    return axes
