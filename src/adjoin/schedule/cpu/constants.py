"""Takes the packing of captured arrays out of the call. It runs once, when the code is loaded.

nest j.panel, k, j
    w.packed[j.panel, k, j] = w[k, j.panel*48 + j]      ->      (prepared beforehand)
contraction of x and w.packed                                   contraction of x and w.packed
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from adjoin.ir import estimate
from adjoin.ir.expr import Expr, loads
from adjoin.loops.tree import Buffer, prepared_slot
from adjoin.schedule.nests.nest import Nest, Segment
from adjoin.tuning import TUNING


def is_worth_preparing(value: Expr, nbytes: int) -> bool:
    """Whether a copy of it never changes, and is neither tiny nor much larger than what it is made from."""
    sources = {read.source for read in loads([value])}
    is_constant = all(isinstance(source, Buffer) and source.is_constant for source in sources)
    is_static = all(var.extent is not None and not var.extent.free for var in value.free)
    most = TUNING.prepared_growth * sum(map(estimate.bytes_of, sources))
    return is_constant and is_static and TUNING.least_prepared <= nbytes <= most


def prepare_constants(nests: Sequence[Nest], segment: Segment) -> list[Nest]:
    moved: dict[Buffer, Buffer] = {}
    kept = []
    for nest in nests:
        if not moved.keys().isdisjoint(nest.read):
            nest = _reading(nest, moved)
        block = nest.blocks[0]
        is_copy = nest.is_packing and not nest.times and not any(axis.size.free for axis in nest.axes)
        is_always = not (block.guard.free or block.guard.reads)
        if is_copy and is_always and is_worth_preparing(block.values[0], estimate.bytes_of(block.targets[0])):
            [target] = block.targets
            moved[target] = replace(target, slot=prepared_slot(len(segment.prepared)), is_constant=True)
            segment.prepared.append(_reading(nest, moved))
        else:
            kept.append(nest)
    return kept


def _reading(nest: Nest, moved: dict[Buffer, Buffer]) -> Nest:
    blocks = (block.relocated(lambda buffer, at: (moved.get(buffer, buffer), at)) for block in nest.blocks)
    return replace(nest, blocks=tuple(blocks))
