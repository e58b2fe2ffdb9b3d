"""Sizes a stencil's tiles and its chunks of time, by the bytes that they save against the work that they repeat.

A large tile repeats little, but must fit in a cache. A long chunk visits memory seldom, but has wide halos. Along a
sliding dimension only a window must fit, so there a tile is as long as the threads allow.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from adjoin.ir import estimate
from adjoin.ir.expr import Op, Var
from adjoin.loops.tree import Buffer
from adjoin.machine import Cpu
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.stencils.dimensions import Dimension
from adjoin.schedule.stencils.fields import elements, in_later_steps
from adjoin.schedule.stencils.stencil import Stencil
from adjoin.tuning import TUNING


@dataclass(frozen=True)
class Tiling:
    sizes: dict[Dimension, int]  # of those that are cut; for the sliding one, how far its window moves at once
    steps: int  # in a chunk
    saved: float  # cycles, in each step


def choose_tiles(
    stencil: Stencil, parts: Sequence[Sequence[Nest]], kept: Collection[Buffer], machine: Cpu
) -> Tiling | None:
    """None unless they pay. Without them each of `parts` visits memory, and the `kept` fields go there in any case."""
    model = _Model(stencil, kept, machine)
    found = [(cycles, steps, sizes) for steps in _chunks(stencil) for cycles, sizes in model.candidates(steps)]
    cycles, steps, sizes = min(found, default=(math.inf, 1, []))
    untiled = model.work + sum(map(model.traffic, parts)) * TUNING.memory_cycles
    if cycles > TUNING.overlapped_gain * untiled:
        return None
    cut = {
        one: n
        for one, n, all_ in zip(stencil.dimensions, sizes, model.extents, strict=True)
        if n < all_ or one.extent.free
    }
    return Tiling(cut, steps, (untiled - cycles) * model.points)


def _chunks(stencil: Stencil) -> list[int]:
    """The lengths to try. Each cuts the scan into chunks that are about equal."""
    if stencil.time is None:
        return [1]
    length = max(estimate.size(stencil.time.size), 1)
    lengths = (round(1.5**power) for power in range(2, 1 + int(math.log(TUNING.longest_chunk, 1.5))))
    return list(dict.fromkeys(math.ceil(length / math.ceil(length / steps)) for steps in lengths))


class _Model:
    """All bytes and cycles are for one point of the dimensions, in one step."""

    def __init__(self, stencil: Stencil, kept: Collection[Buffer], machine: Cpu) -> None:
        self.stencil, self.machine, dimensions, fields = stencil, machine, stencil.dimensions, stencil.fields
        self.points = max(math.prod(estimate.size(one.extent) for one in dimensions), 1)
        # Tiles of any size serve a small array, so an unknown one is taken to be large.
        large = TUNING.symbolic_grid ** (1 / max(sum(bool(one.extent.free) for one in dimensions), 1))
        self.extents = [round(large) if one.extent.free else estimate.size(one.extent) for one in dimensions]
        self.granules = [stencil.granule(one) for one in dimensions]

        self.bytes = {b: elements(f.in_space(b.shape)) * b.dtype.bytes / self.points for b, f in fields.items()}
        self.held = sum(self.bytes[b] * (field.lag + 1) for b, field in fields.items())
        self.loaded = sum(self.bytes[b] * (field.lag if field.is_written else 1) for b, field in fields.items())
        self.stored = 2 * sum(self.bytes[b] * field.lag for b, field in fields.items())
        self.streamed = self.traffic(stencil.nests, fields) + 2 * sum(self.bytes[b] for b in kept)
        grids = [nest for nest in stencil.nests if all(isinstance(one.anchors[nest], Var) for one in dimensions)]
        self.passed = sum(self.bytes.get(b, 0) for nest in grids for b in (*nest.read, *nest.written, *nest.written))
        self.work = sum(map(self._work, stencil.nests))
        # Every tile asks whether each point of a probe is its own.
        self.probes = [
            (self._work(nest), [at for at, one in enumerate(dimensions) if not isinstance(one.anchors[nest], Var)])
            for nest in stencil.nests
            if nest not in grids
        ]
        self.sweeps = len(grids)
        self.halos = [sum(sum(one.halos[nest]) for nest in grids) / len(grids) for one in dimensions]

    def _work(self, nest: Nest) -> float:
        """A choice by indices is no work, away from the borders."""
        step, vector = in_later_steps(nest), self.stencil.vectors[nest]
        choices = [
            node for node in step.nodes if isinstance(node, Op) and node.name == "select" and not node.operands[0].reads
        ]
        cost = sum(estimate.own_cost(node) for node in step.nodes if node.reads) - len(choices)
        return (
            step.points
            * (cost + len(nest.written))
            / TUNING.stencil_rate
            / (vector.native if vector else 1)
            / self.points
        )

    def traffic(self, nests: Sequence[Nest], skipped: Collection[Buffer] = ()) -> float:
        """If they ran together. A store first fetches its line, unless it is a result's, which is streamed."""
        moved: dict[object, int] = {}
        for step in map(in_later_steps, nests):
            for access in (access for access in step.accesses if access.buffer not in skipped):
                buffer, field = access.buffer, self.stencil.fields.get(access.buffer)
                key = buffer, field and tuple(access.indices[at] for at in field.times)
                size = min(step.bytes_touched(access), elements(buffer.shape) * buffer.dtype.bytes)
                moved[key] = max(moved.get(key, 0), size * (2 if access.is_write and buffer.slot is None else 1))
        return sum(moved.values()) / self.points

    def candidates(self, steps: int) -> Iterator[tuple[float, list[int]]]:
        """Ever smaller tiles that fit in the second cache, each cut where that costs least, down to the first."""
        sizes, machine = self.extents, self.machine
        cycles, held, _ = self._judged(sizes, steps)
        while smaller := [self._cut(sizes, at) for at, size in enumerate(sizes) if size > self.granules[at]]:
            judged = [(self._judged(one, steps), one) for one in smaller]
            (cycles, held, count), sizes = min(judged, key=lambda one: (one[0][0] - cycles) / max(held - one[0][1], 1))
            waiting = math.ceil(count / machine.workers) * machine.workers / count
            is_near = held <= machine.l1_bytes * TUNING.cache_share
            if held <= machine.l2_bytes * TUNING.cache_share:
                yield (cycles - is_near * self.passed * TUNING.second_cache_cycles) * waiting, sizes
            if is_near and count >= machine.workers:
                return

    def _cut(self, sizes: list[int], at: int) -> list[int]:
        whole, granule = self.extents[at], self.granules[at]
        size = math.ceil(whole / math.ceil(1.4 * whole / sizes[at]) / granule) * granule
        return [*sizes[:at], min(size, (sizes[at] - 1) // granule * granule), *sizes[at + 1 :]]

    def _judged(self, sizes: list[int], steps: int) -> tuple[float, float, int]:
        """The cycles, the bytes that a task holds, and the number of tasks."""
        dimensions, sliding = self.stencil.dimensions, self.stencil.sliding
        counts = [math.ceil(whole / size) for whole, size in zip(self.extents, sizes, strict=True)]
        count = math.prod(n for n, one in zip(counts, dimensions, strict=True) if one is not sliding)
        computed, loaded, held = 1.0, 1.0, self.held
        for at, one in enumerate(dimensions):
            length, growth = sizes[at], (steps - 1) * sum(one.growth)
            if counts[at] == 1:
                held *= length
                continue
            held *= length + (one.window(steps) if one is sliding else sum(one.reach) + growth)
            if one is sliding:
                parts = min(math.ceil(TUNING.sliding_tasks * self.machine.workers / count), counts[at])
                length, count = math.ceil(self.extents[at] / parts), count * parts
            rounding = (self.granules[at] - 1) / 2 * any(one.reach)
            computed *= 1 + (self.halos[at] + growth / 2 + rounding) / length
            loaded *= 1 + (sum(one.reach) + growth) / length
        # Each run of memory starts slowly, and so does each loop along a row, and each sweep.
        is_cut = dimensions[-1].at == -1 and counts[-1] > 1
        run = sizes[-1] * min(self.bytes.values()) if is_cut else math.inf
        memory = ((self.loaded * loaded + self.stored) / steps + self.streamed * computed) * (
            1 + TUNING.run_bytes / run
        )
        loops = self.sweeps * (is_cut * TUNING.row_cycles / sizes[-1] + TUNING.sweep_cycles / math.prod(sizes))
        probes = sum(work * math.prod(counts[at] for at in ats) for work, ats in self.probes)
        near = self.work + self.passed * TUNING.second_cache_cycles + loops
        return near * computed + probes + memory * TUNING.memory_cycles, held, count
