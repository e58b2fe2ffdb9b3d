"""Sizes a stencil's tiles and its chunks of time, by the bytes that they save against the work that they repeat.

A large tile repeats little, but must fit in a cache. A long chunk visits memory seldom, but has wide halos. Along a
sliding dimension only a window must fit, so there a tile is as long as the threads allow.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from adjoin.ir import estimate
from adjoin.ir.expr import Var
from adjoin.loops.tree import Buffer
from adjoin.machine import Cpu
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.stencils.dimensions import Dimension
from adjoin.schedule.stencils.fields import elements
from adjoin.schedule.stencils.steady import typical_step
from adjoin.schedule.stencils.stencil import Stencil
from adjoin.tuning import TUNING

_RULED_OUT = 1e9  # cycles. Partial results may not take more memory than a field does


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
    chosen = zip(stencil.dimensions, sizes, model.extents, strict=True)
    cut = {one: size for one, size, whole in chosen if size < whole or one.extent.free}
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
        self.held = sum(self.bytes[b] * (field.lag + 1) for b, field in fields.items() if not field.trails)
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
        # Each tile that shares in a sum has a partial result, in every step.
        self.sums = [
            (
                elements([*block.targets[0].shape, *(time.size for time in nest.times if time in block.over)]),
                [at for at, one in enumerate(dimensions) if one.anchors[nest] not in set(nest.axes) - block.over],
            )
            for nest in stencil.nests
            if (block := nest.blocks[0]).over and not stencil.is_boxed(nest)
        ]
        self.sweeps = len(grids)
        self.halos = [sum(sum(one.halos[nest]) for nest in grids) / len(grids) for one in dimensions]

    def _work(self, nest: Nest) -> float:
        step, vector = typical_step(nest), self.stencil.vectors[nest]
        return step.points * step.cost / TUNING.stencil_rate / (vector.native if vector else 1) / self.points

    def traffic(self, nests: Sequence[Nest], skipped: Collection[Buffer] = ()) -> float:
        """If they ran together. A store first fetches its line, unless it is a result's, which is streamed."""
        moved: dict[object, int] = {}
        for step in map(typical_step, nests):
            for access in (access for access in step.accesses if access.buffer not in skipped):
                buffer, field = access.buffer, self.stencil.fields.get(access.buffer)
                key = buffer, field and tuple(access.indices[at] for at in field.times)
                size = min(step.bytes_touched(access), elements(buffer.shape) * buffer.dtype.bytes)
                moved[key] = max(moved.get(key, 0), size * (2 if access.is_write and buffer.slot is None else 1))
        return sum(moved.values()) / self.points

    def candidates(self, steps: int) -> Iterator[tuple[float, list[int]]]:
        if (sliding := self.stencil.sliding) is None:
            return self._shrinking(self.extents, steps)
        at, rings = self.stencil.dimensions.index(sliding), (sliding.ring(1, steps) << more for more in (0, 1, 3))
        rows = dict.fromkeys(max(min(ring - sliding.window(steps), self.extents[at] // 2), 1) for ring in rings)
        return (one for size in rows for one in self._shrinking(_with(self.extents, at, size), steps))

    def _shrinking(self, sizes: list[int], steps: int) -> Iterator[tuple[float, list[int]]]:
        """Ever smaller tiles, each cut where that costs least for the bytes that it frees, as far as they fit."""
        machine, dimensions, sliding = self.machine, self.stencil.dimensions, self.stencil.sliding
        cycles, held, count = self._judged(sizes, steps)
        while True:
            is_near = held <= machine.l1_bytes * TUNING.cache_share
            if held <= machine.l2_bytes * TUNING.cache_share and sizes != self.extents:
                waiting = math.ceil(count / machine.workers) * machine.workers / count
                yield (cycles - is_near * self.passed * TUNING.second_cache_cycles) * waiting, sizes
                if count >= machine.workers and (is_near or (sliding and waiting == 1)):
                    return
            axes = [at for at, one in enumerate(dimensions) if sizes[at] > self.granules[at] and one is not sliding]
            if not (judged := [(self._judged(cut, steps), cut) for cut in (self._cut(sizes, at) for at in axes)]):
                return
            (cycles, held, count), sizes = min(judged, key=lambda one: (one[0][0] - cycles) / max(held - one[0][1], 1))

    def _cut(self, sizes: list[int], at: int) -> list[int]:
        """Into equal parts, half again as many."""
        whole, granule = self.extents[at], self.granules[at]
        even = math.ceil(whole / math.ceil(1.4 * whole / sizes[at]) / granule)
        return _with(sizes, at, min(even, (sizes[at] - 1) // granule) * granule)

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
            held *= one.ring(length, steps) if one is sliding else length + sum(one.reach) + growth
            if one is sliding:
                parts = min(math.ceil(TUNING.sliding_tasks * self.machine.workers / count), counts[at])
                length, count = math.ceil(self.extents[at] / parts), count * parts
            rounding = (self.granules[at] - 1) / 2 * any(one.reach)
            computed *= 1 + (self.halos[at] + growth / 2 + rounding) / length
            loaded *= 1 + (sum(one.reach) + growth) / length
        # Each run of memory starts slowly, and so does each loop along a row, and each sweep.
        is_cut = dimensions[-1].at == -1 and counts[-1] > 1
        run = sizes[-1] * min(self.bytes.values()) if is_cut else math.inf
        memory = (self.loaded * loaded + self.stored) / steps + self.streamed * computed
        memory *= 1 + TUNING.run_bytes / run
        loops = self.sweeps * (is_cut * TUNING.row_cycles / sizes[-1] + TUNING.sweep_cycles / math.prod(sizes))
        probes = sum(work * math.prod(counts[at] for at in ats) for work, ats in self.probes)
        near = self.work + self.passed * TUNING.second_cache_cycles + loops
        if sum(size * math.prod(counts[at] for at in ats) for size, ats in self.sums) > self.points:
            return _RULED_OUT, held, count
        return near * computed + probes + memory * TUNING.memory_cycles, held, count


def _with(sizes: list[int], at: int, size: int) -> list[int]:
    return [*sizes[:at], size, *sizes[at + 1 :]]
