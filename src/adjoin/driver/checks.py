"""What the sizes of a call must satisfy before its code may run."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from adjoin.bounds.check import Hazard
from adjoin.driver import shapes
from adjoin.driver.shapes import Sizes
from adjoin.errors import BoundsError, ShapeError
from adjoin.ir import graph, index, printer
from adjoin.ir.expr import Expr, Var
from adjoin.ir.graph import Compute, Stage
from adjoin.ir.limits import MOST_POINTS


@dataclass(frozen=True)
class SizeChecks:
    """Each mapping gives the stage to name in the error."""

    extents: Mapping[Expr, str]  # none may be negative
    domains: Mapping[tuple[Expr, ...], str]  # none may have too many points
    choices: Mapping[Expr, str]  # the items of reductions that need at least one
    hazards: Sequence[Hazard] = ()

    def run(self, sizes: Sizes) -> None:
        for (extent, stage), size in zip(self.extents.items(), shapes.evaluate(self.extents, sizes), strict=True):
            if size < 0:
                raise ShapeError(
                    f"{stage} has an axis of size {printer.show(extent)}, which is {size} when "
                    f"{shapes.describe(sizes)}. Pass larger arrays."
                )
        _check_points(self.domains, sizes)
        for count, stage in self.choices.items():
            if not shapes.value(count, sizes):
                raise ShapeError(f"{stage} has no elements to choose from when {shapes.describe(sizes)}. Give it some.")
        for hazard in self.hazards:
            if shapes.value(hazard.condition, sizes):
                raise BoundsError(f"when {shapes.describe(sizes)}, {hazard.message}")


def check_graph(stages: Sequence[Stage], sizes: Sequence[Var]) -> SizeChecks:
    """Refuse a graph that is past the limits, before any time goes into it. Gives the checks that need the `sizes`."""
    graph.check_count(len(stages), "the graph")
    domains: dict[tuple[Expr, ...], str] = {}
    for stage in stages:
        for update in stage.updates:
            domains.setdefault(graph.extents(update.axes), str(stage))
            graph.check_operations(update.exprs, f"the formula of {stage}")
    _check_points(domains, {})
    choices = {
        index.mul(*graph.extents(stage.reduce_axes)): str(stage)
        for stage in stages
        if isinstance(stage, Compute) and stage.reducer and stage.reducer.needs_items
    }
    return SizeChecks(_symbolic_extents(stages, sizes), domains, choices)


def _symbolic_extents(stages: Sequence[Stage], sizes: Sequence[Var]) -> dict[Expr, str]:
    extents: dict[Expr, str] = {}
    for stage in stages:
        own = [*stage.shape, *(axis.size for update in stage.updates for axis in update.axes)]
        extents |= {extent: str(stage) for extent in own if extent.free and extent not in extents}
        for root in (*own, *(root for update in stage.updates for root in update.exprs)):
            for var in root.free:
                if var.extent is None and var not in sizes:
                    raise ShapeError(
                        f"{stage} uses the size {var.name!r}, which the shape of no argument gives. "
                        f"Make {var.name!r} the size of an argument's axis, or use a number."
                    )
    return extents


def _check_points(domains: Mapping[tuple[Expr, ...], str], sizes: Sizes) -> None:
    for extents, stage in domains.items():
        is_known = all(extent.free <= sizes.keys() for extent in extents)
        if is_known and (points := math.prod(shapes.evaluate(extents, sizes))) > MOST_POINTS:
            raise ShapeError(
                f"{stage} runs over {printer.show_shape(extents)}, which is {points:,} points, but the limit is "
                f"{MOST_POINTS:,}. Make it smaller."
            )
