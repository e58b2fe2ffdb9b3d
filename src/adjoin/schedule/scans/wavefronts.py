"""Runs a scan in a scan by wavefronts, where there is no batch to fill the lanes.

    steps i:                                            steps w:
        steps j:                                ->          nest i, where j = w - i is in range
            d[i, j] = f(d[i - 1, j], d[i, j - 1])               d[w, i] = f(d[w - 1, i - 1], d[w - 1, i])

`grids.py` gives each nest its rows and columns, and each read its distance. The skew is the least that keeps every
read behind its write. The nests that read the table are skewed too, so that only a gradient needs its history.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from adjoin.ir import estimate, graph, index, logic
from adjoin.ir.expr import Expr, Var
from adjoin.ir.graph import FOREVER
from adjoin.loops.notes import Note
from adjoin.loops.tree import Block, Buffer, guarded
from adjoin.machine import WARP, Gpu
from adjoin.schedule.nests import layout
from adjoin.schedule.nests.nest import Nest, Segment, StepLoop, leaves
from adjoin.schedule.scans import grids
from adjoin.schedule.scans.grids import Cell, Distance, Place
from adjoin.schedule.scans.step_loops import find_step_loops
from adjoin.tuning import TUNING


@dataclass(frozen=True)
class Skew:
    """The point at `row` and `column` is computed by the wave `slope * row + column + offset`."""

    slope: int
    offset: Expr
    wave: Var
    lane: Var  # runs over the rows

    def column(self) -> Expr:
        return index.sub(self.wave, index.add(index.mul(self.slope, self.lane), self.offset))


@dataclass(frozen=True)
class _Table:
    """A buffer that is now stored by waves."""

    place: Place
    skew: Skew
    twin: Buffer

    def moved(self, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        row, column = (indices[at] for at in self.place)
        return _arranged(indices, self.place, index.add(index.mul(self.skew.slope, row), column, self.skew.offset), row)


def skew_nested_scans(nests: Sequence[Nest], segment: Segment) -> list[Nest]:
    if not any(nest.times[1:] for nest in nests):
        return list(nests)
    skewer = _Skewer(segment, {t for nest in nests for block in nest.blocks if block.is_scatter for t in block.targets})
    for unit in find_step_loops(nests):
        if not (skewer.add_scan(unit) if isinstance(unit, StepLoop) else skewer.add_reader(unit)):
            skewer.nests += leaves([unit])
    return list(map(skewer.relocated, skewer.nests)) if skewer.tables else list(nests)


def least_skew(distances: Sequence[Distance], rows: int, columns: int) -> tuple[int, dict[Cell, int]] | None:
    """The slope, and each nest's offset. `rows` and `columns` are 1 or -1, as those loops run up or down.

    The waves run as the columns do. Every cycle of reads must go back by at least one of them.
    """
    cells = dict.fromkeys(cell for one in distances for cell in (one.reader, one.writer))
    for slope in range(rows * columns, rows * columns * (TUNING.steepest_skew + 1), rows * columns):
        lags = [(one.reader, one.writer, columns * (slope * one.rows + one.columns)) for one in distances]
        if _offsets(cells, [(a, b, lag * len(cells) - 1) for a, b, lag in lags]) is not None:
            return slope, {cell: columns * offset for cell, offset in (_offsets(cells, lags) or {}).items()}
    return None


def _offsets(cells: Iterable[Cell], lags: Sequence[tuple[Cell, Cell, int]]) -> dict[Cell, int] | None:
    """The least delays with which no lag is negative, by Bellman and Ford. None if some cycle's is."""
    found = dict.fromkeys(cells, 0)
    for _ in range(len(found) + 1):
        if not (late := [one for one in lags if found[one[0]] + one[2] < found[one[1]]]):
            return found
        for reader, writer, lag in late:
            found[reader] = max(found[reader], found[writer] - lag)
    return None


class _Skewer:
    def __init__(self, segment: Segment, scattered: set[Buffer]) -> None:
        self._scattered = scattered
        self.segment, self.nests, self.tables = segment, list[Nest](), dict[Buffer, _Table]()
        self._results: dict[Buffer, Buffer] = {}  # by a stand-in, since each one's own accesses go to its table
        # A gradient's waves are those of its scan, so the two get the same axes.
        self._axis = functools.cache(Var)

    def add_scan(self, loop: StepLoop) -> bool:
        inner = [member for member in loop.members if isinstance(member, StepLoop)]
        if len(inner) != 1 or not self._pays(loop, inner[0]) or (grid := grids.of_scan(loop, inner[0])) is None:
            return False
        found = least_skew(grid.distances, *(-1 if one.backward else 1 for one in (loop, inner[0])))
        if found is None:
            return False
        slope, offsets = found
        rows, least = loop.time.size, min(offsets.values())
        reach = index.mul(abs(slope), index.maximum(index.sub(rows, 1), 0))
        ends = (index.add(cell.column.size, offset - least) for cell, offset in offsets.items())
        wave, lane = (
            self._axis("wave", index.add(reach, functools.reduce(index.maximum, ends))),
            self._axis("row", rows),
        )
        copies = []
        for cell in grid.cells:
            skew = Skew(slope, index.add(offsets[cell] - least, reach if slope < 0 else 0), wave, lane)
            self.nests.append(replace(self._skewed(cell, skew), times=(wave,)))
            for target in dict.fromkeys(target for block in cell.nest.blocks for target in block.targets):
                self._store_by_waves(target, grid.places[target], skew)
                if target.slot is not None or target in self.segment.live_out:
                    copies.append(self._copy(target))
        for nest in (*grid.edges, *copies):
            self.nests += [] if self.add_reader(nest) else [nest]
        return True

    def _pays(self, loop: StepLoop, inner: StepLoop) -> bool:
        """Plain loops are better if the steps of the inner one can fill the lanes, or if the waves could not."""
        steps = [nest for nest in leaves([inner]) if nest.times == inner.times]
        common = set.intersection(*(set(nest.axes) for nest in leaves([inner]))).difference(inner.times)
        is_long = min(estimate.size(time.size) for time in inner.times) >= TUNING.shortest_wave
        machine = self.segment.machine
        lanes = machine.processors * WARP if isinstance(machine, Gpu) else machine.lanes(8)
        is_bounded = FOREVER not in graph.extents(inner.times)
        return is_long and is_bounded and steps == leaves([inner]) and estimate.points(common) < lanes

    def add_reader(self, nest: Nest) -> bool:
        """A nest outside the scans that reads a table in step with its waves."""
        places = {buffer: self.tables[buffer].place for buffer in nest.read if buffer in self.tables}
        if not places or (found := grids.of_reader(nest, places)) is None:
            return False
        cell, distances = found
        skews = [(self.tables[buffer].skew, rows, columns) for buffer, rows, columns in distances]
        first = skews[0][0]
        offsets = [index.sub(skew.offset, first.slope * rows + columns) for skew, rows, columns in skews]
        skew = replace(first, offset=functools.reduce(index.maximum, offsets))
        # All its points must fall on some wave.
        ends = index.span(index.add(index.mul(skew.slope, cell.row), cell.column, skew.offset), [cell.row, cell.column])
        fits = ends and index.proves_le(0, ends[0]) and index.proves_le(index.add(ends[1], 1), skew.wave.size)
        if (
            not fits
            or cell.row.size is not skew.lane.size
            or any(replace(s, offset=skew.offset) != skew for s, _, _ in skews)
        ):
            return False
        self.nests.append(self._skewed(cell, skew))
        for block in cell.nest.blocks:
            place = grids.place_of(block, cell)
            is_own = not block.is_scatter and len(cell.nest.blocks) == len(block.targets) == 1
            if place and is_own and not self._is_shared(block.targets[0]):
                self._store_by_waves(block.targets[0], place, skew)
        return True

    def _is_shared(self, buffer: Buffer) -> bool:
        return (
            buffer.slot is not None
            or self._results.get(buffer, buffer) in self.segment.live_out
            or buffer in self._scattered
        )

    def _skewed(self, cell: Cell, skew: Skew) -> Nest:
        def skewed(block: Block) -> Block:
            is_inside, over = logic.within(skew.column(), cell.column.size), block.over - {cell.row, cell.column}
            over |= {new for old, new in ((cell.row, skew.lane), (cell.column, skew.wave)) if old in block.over}
            block = block.substituted({cell.row: skew.lane, cell.column: skew.column()})
            block = block.with_exprs(guarded(block.exprs)).noting(Note.WAVES)
            exists = block.exists if skew.wave in over else logic.both(is_inside, block.exists)
            return replace(block, guard=logic.both(is_inside, block.guard), exists=exists, over=frozenset(over))

        others = (axis for axis in cell.nest.axes if axis not in (cell.row, cell.column))
        return Nest((skew.wave, *others, skew.lane), tuple(map(skewed, cell.nest.blocks)))

    def _store_by_waves(self, buffer: Buffer, place: Place, skew: Skew) -> None:
        shape = _arranged(buffer.shape, place, skew.wave.size, skew.lane.size)
        # A row is in only as many waves as it has columns, so their history can wrap around.
        twin = replace(buffer, shape=shape, slot=None, strides=None, rings=(), period=buffer.shape[place.column])
        self.tables[buffer] = _Table(place, skew, twin)

    def _copy(self, buffer: Buffer) -> Nest:
        """From the table, to a result that has its old shape."""
        axes = tuple(Var("i", extent) for extent in buffer.shape)
        self._results[stand_in := replace(buffer)] = buffer
        return layout.unpack_into(stand_in(*axes), buffer(*axes), axes)

    def relocated(self, nest: Nest) -> Nest:
        def move(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
            table = self.tables.get(buffer)
            return (table.twin, table.moved(indices)) if table else (self._results.get(buffer, buffer), indices)

        return replace(nest, blocks=tuple(block.relocated(move) for block in nest.blocks))


def _arranged(items: Sequence[Expr], place: Place, wave: Expr, lane: Expr) -> tuple[Expr, ...]:
    """The waves stand where the rows did, and the rows go last."""
    return *(wave if at == place.row else item for at, item in enumerate(items) if at != place.column), lane
