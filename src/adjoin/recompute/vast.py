"""A *vast* tensor outgrows the caches, and is far larger than any that it is computed from, as `q @ k.T` is.

The planner never stores one whole if all its readers can run on a few rows at a time (`schedule/nests/chains.py`). A
reader that must wait for other work on all the rows gets a twin.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from adjoin.ir import estimate, graph, index
from adjoin.ir.expr import Expr, Source, Var, loads
from adjoin.ir.graph import Stage, Tensor, Update
from adjoin.ir.walks import walk
from adjoin.recompute.twins import Transients
from adjoin.tuning import TUNING

Array = TypeVar("Array", bound=Source)
Place = tuple[Stage, int]  # one axis of a stage
Item = TypeVar("Item", bound=Hashable)


def vast_among(made: Iterable[tuple[Array, Iterable[Array]]], cache_bytes: int) -> set[Array]:
    """`made` has each candidate with what it is computed from, producers first."""
    origins: dict[Array, int] = {}  # the bytes of the largest array behind each that is not itself vast
    for array, sources in made:
        origin = max((origins[one] if one in origins else estimate.bytes_of(one) for one in sources), default=0)
        # With two symbolic axes it grows faster than any input, however small it is guessed to be.
        is_quadratic = sum(bool(extent.free) for extent in array.shape) > 1
        if estimate.bytes_of(array) >= max(TUNING.vast_ratio * origin, 0 if is_quadratic else cache_bytes):
            origins[array] = origin
        else:
            origins.pop(array, None)
    return set(origins)


def vast_stages(outputs: Sequence[Tensor], cache_bytes: int) -> dict[Stage, int]:
    """Those that are not dear to compute again, each with a bit for every first one that it is computed from."""
    alone = [stage for [stage, *others] in graph.parts(outputs) if not others and len(stage.outputs) == 1]
    candidates = [stage for stage in alone if stage.updates and not stage.role and stage.outputs[0] not in outputs]
    sums: dict[Stage, int] = {}  # the reductions on the way to each. A second would mean a network of several layers

    def made() -> Iterable[tuple[Tensor, Sequence[Tensor]]]:
        for stage in candidates:
            size = estimate.bytes_of(stage.outputs[0]) // TUNING.vast_ratio
            behind = (sums.get(one.stage, 0) for one in stage.inputs if estimate.bytes_of(one) > size)
            sums[stage] = max(behind, default=0) + bool(stage.reducer)
            if sums[stage] <= 1 and graph.FOREVER not in index.mul(*stage.shape).free:
                yield stage.outputs[0], stage.inputs

    vast, roots = vast_among(made(), TUNING.dwarfed_caches * cache_bytes), dict[Stage, int]()
    for stage in (stage for stage in candidates if stage.outputs[0] in vast):
        roots[stage] = _union(roots, graph.producers(stage)) or 1 << len(roots)
    return roots


@dataclass(frozen=True)
class _Vast(Transients):
    waits: Mapping[Stage, int] = field(default_factory=dict)  # the roots of which a stage needs all the rows first
    roots: Mapping[Stage, int] = field(default_factory=dict)

    def is_late(self, reader: Stage, source: Stage) -> bool:
        return bool(self.waits.get(reader, 0) & self.roots[source] & ~self.waits[source])


def read_late(outputs: Sequence[Tensor], cache_bytes: int) -> Transients:
    """A reader is late if a scan, or a reduction that needs all the rows, comes between it and the tensor."""
    roots = vast_stages(outputs, cache_bytes)
    rows, stepping = _Rows(roots), list[Stage]()
    follows: dict[Stage, int] = {}
    waits: dict[Stage, int] = {}
    holds: dict[Stage, int] = {}
    for part in graph.parts(outputs) if roots else ():
        sources = [source for stage in part for source in graph.producers(stage)]
        behind = _union(follows, sources) | _union(roots, part)
        is_barrier = len(part) > 1 or (part[0].reducer and part[0] not in roots and not rows.are_kept_by(part[0]))
        follows |= dict.fromkeys(part, behind)
        # A reduction across the rows can still take each tile as it comes. What reads it cannot.
        waits |= dict.fromkeys(part, _union(holds, sources))
        holds |= dict.fromkeys(part, behind if is_barrier else waits[part[0]])
        stepping += part if len(part) > 1 else ()
    # A loop would read a twin at every step, so that would be stored too.
    return _Vast(roots, waits=waits | dict.fromkeys(stepping, 0), roots=roots)


class _Rows:
    """The first reductions of a vast tensor settle which of its axes are columns. A tile has all of those."""

    def __init__(self, vast: Collection[Stage]) -> None:
        self._vast, self._columns = vast, set[Place]()
        self._same: dict[Place, list[Place]] = defaultdict(list)
        for stage in vast:
            for update in stage.updates:
                own = {axis: (stage, at) for at, axis in enumerate(update.indices)}
                for axis, place in (pair for pair in self._places(update) if pair[0] in own):
                    self._same[place].append(own[axis])
                    self._same[own[axis]].append(place)

    def _places(self, update: Update) -> list[tuple[Expr, Place]]:
        reads = (read for read in loads(update.exprs) if getattr(read.source, "stage", None) in self._vast)
        return [(axis, (read.source.stage, at)) for read in reads for at, axis in enumerate(read.indices)]  # type: ignore[attr-defined]

    def are_kept_by(self, reduction: Stage) -> bool:
        for update in reduction.updates:
            places = self._places(update)
            kept = {axis for axis, place in places if axis in update.indices and place not in self._columns}
            if estimate.points(axis for axis in kept if isinstance(axis, Var)) < TUNING.fewest_chain_rows:
                return False
            self._columns.update(walk((place for axis, place in places if axis not in kept), self._same.__getitem__))
        return True


def _union(bits: Mapping[Item, int], items: Collection[Item]) -> int:
    return functools.reduce(operator.or_, (bits.get(item, 0) for item in items), 0)
