"""Divides a gradient from its forward pass, for frameworks that run the two at different times."""

from __future__ import annotations

from collections.abc import Sequence

from adjoin.autodiff.pullback import or_zero
from adjoin.bounds.demand import Demand
from adjoin.ir import cycles, estimate, graph
from adjoin.ir.expr import TRUE
from adjoin.ir.graph import Compute, Input, State, Tensor
from adjoin.ir.walks import walk


def to_save(outputs: Sequence[Tensor], gradients: Sequence[Tensor], heads: Sequence[Tensor]) -> list[Tensor]:
    """The tensors of the forward pass that `gradients` read: arguments, results, and what is dear to compute again.

    That is reductions, scatters and carries. Elementwise work is recomputed from those.
    """
    forward, scans = set(graph.stages(outputs)), cycles.scans(cycles.find(outputs))
    stepping = {stage for scan in scans for stage in scan.stages}
    carried = {graph.untied(tensor) for scan in scans for tensor in scan.delayed}
    costly = {tensor for tensor in cycles.after_reductions(scans) if not _is_cheap(tensor)}
    results = set(outputs)

    def is_saved(tensor: Tensor) -> bool:
        stage = tensor.stage
        if isinstance(stage, Input):
            return stage.value is None
        if graph.FOREVER in stage.shape:
            return False
        if any(graph.FOREVER in source.shape and source.stage in forward for source in stage.inputs):
            return True  # a while loop has no history, so its results stand for it
        if stage not in forward:
            # A checkpoint is not part of the outputs, but stands for the history that it is taken from.
            sources = graph.producers(stage)
            return bool(stage.reducer and sources) and stepping.issuperset(sources)
        is_kept = len(stage.outputs) == 1 and (tensor in results or tensor in costly)
        return is_kept or stage.reducer is not None or not carried.isdisjoint(stage.outputs)

    def sources(tensor: Tensor) -> Sequence[Tensor]:
        return () if is_saved(tensor) else tensor.stage.inputs

    saved = (tensor for tensor in walk(gradients, sources) if is_saved(tensor) and tensor not in heads)
    return list(dict.fromkeys(sibling for tensor in saved for sibling in tensor.stage.outputs))


def _is_cheap(tensor: Tensor) -> bool:
    stage = tensor.stage
    return isinstance(stage, State) or (
        isinstance(stage, Compute) and estimate.cost([stage.values[tensor.position]]) <= estimate.CHEAP
    )


def as_results(saved: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """Each of `saved`, with zeros where `outputs` do not need it, since there it may read out of bounds."""
    demand = Demand(outputs)
    needed = set(graph.stages(outputs))

    def restricted(tensor: Tensor) -> Tensor:
        stage = tensor.stage
        if not isinstance(stage, Compute) or stage not in needed or (region := demand.region(stage)) is TRUE:
            return tensor
        return graph.define(tensor.name, stage.axes, or_zero(region, tensor(*stage.axes)), origin=stage.origin)

    return [restricted(tensor) for tensor in saved]
