"""Refuses a graph that is past the limits, before any time goes into compiling it, and a call that is past memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from adjoin.driver import shapes
from adjoin.errors import OutOfMemoryError, ShapeError
from adjoin.ir import graph, printer
from adjoin.ir.expr import Expr, Source
from adjoin.ir.graph import Stage, Tensor
from adjoin.ir.limits import MOST_POINTS

Domains = dict[tuple[Expr, ...], Stage]


def check_graph(stages: Sequence[Stage]) -> Domains:
    """Gives the extents that the stages run over, to be checked again once a call has settled the sizes."""
    graph.check_count(len(stages), "the graph")
    domains: Domains = {}
    for stage in stages:
        for update in stage.updates:
            domains.setdefault(graph.extents(update.axes), stage)
            graph.check_operations(update.exprs, f"the formula of {stage}")
    check_points(domains, {})
    return domains


def check_points(domains: Domains, sizes: shapes.Sizes) -> None:
    for extents, stage in domains.items():
        is_known = all(extent.free <= sizes.keys() for extent in extents)
        if is_known and (points := math.prod(shapes.evaluate(extents, sizes))) > MOST_POINTS:
            raise ShapeError(
                f"{stage} runs over {printer.show_shape(extents)}, which is {points:,} points, but the limit is "
                f"{MOST_POINTS:,}. Make it smaller."
            )


def no_room_for_results(outputs: Sequence[Tensor], sizes: shapes.Sizes) -> OutOfMemoryError:
    largest = max(outputs, key=lambda tensor: _bytes(tensor, sizes))
    advice = "Make it smaller, or reduce it inside the function."
    if largest.stage.is_backward:
        advice = "The gradient of more than one element is a Jacobian: sum those first, or give te.gradient a head."
    return OutOfMemoryError(
        f"there is no memory for the results of this call, which take {sum(_bytes(t, sizes) for t in outputs):,} "
        f"bytes. The largest is {largest.stage}, {_described(largest, sizes)}. {advice}"
    )


def no_room_for_temporaries(temporaries: Iterable[Source], sizes: shapes.Sizes) -> OutOfMemoryError:
    message = "there is no memory for the temporaries of this call."
    if largest := max(temporaries, key=lambda one: _bytes(one, sizes), default=None):
        message += f" The largest is {largest.name!r}, {_described(largest, sizes)}."
    return OutOfMemoryError(f"{message} Pass smaller arrays; for the gradient of a scan, try checkpoint=.")


def no_room_for_copy(shape: tuple[int, ...], nbytes: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"there is no memory for a contiguous copy of the argument of shape {shape}, which takes {nbytes:,} bytes. "
        "Pass a contiguous array, or broadcast inside the function."
    )


def _bytes(source: Source, sizes: shapes.Sizes) -> int:
    return math.prod(shapes.evaluate(source.shape, sizes)) * source.dtype.bytes


def _described(source: Source, sizes: shapes.Sizes) -> str:
    return f"{source.dtype} of shape {shapes.evaluate(source.shape, sizes)}"
