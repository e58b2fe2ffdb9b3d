"""A scan in a scan as a grid: the row and the column of each nest's points, and how far back each of its reads is.

    top[i] = d[i - 1, 0]
    d[i, j] = f(top[i] if j == 0 else d[i, j - 1])      ->      d[i, j] = f(d[i - 1, j] if j == 0 else d[i, j - 1])

A nest with no columns is an edge of the grid. It is written into its readers, whose conditions then say where it is.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from adjoin.ir import index, logic, walks
from adjoin.ir.dependences import step_shift
from adjoin.ir.expr import TRUE, Expr, Load, Var
from adjoin.ir.rewrite import replace_loads, substitute
from adjoin.loops.tree import Block, Buffer, guarded
from adjoin.schedule.nests.nest import Nest, StepLoop, leaves
from adjoin.schedule.scans.changes import pinned

_NEAR = (0, 1, -1, 2, -2)  # the distances that a condition is asked about


class Place(NamedTuple):
    """The positions of two axes in a buffer."""

    row: int
    column: int


@dataclass(frozen=True, eq=False)
class Cell:
    nest: Nest
    row: Var
    column: Var


class Distance(NamedTuple):
    """How many rows and columns before its own point a nest reads."""

    reader: Cell
    writer: Cell
    rows: int
    columns: int


@dataclass(frozen=True)
class Grid:
    cells: Sequence[Cell]
    edges: Sequence[Nest]  # nothing in the scan reads these any more
    places: Mapping[Buffer, Place]
    distances: Sequence[Distance]


def of_scan(loop: StepLoop, inner: StepLoop) -> Grid | None:
    """None unless every read is at a constant distance."""
    nests = leaves([loop])
    columns = _columns(nests, inner)
    edges = [nest for nest in nests if nest not in columns]
    formulas = {nest.blocks[0].targets[0]: _formula(nest) for nest in edges}
    ordered = walks.ordered(edges, lambda nest: [other for other in edges if not other.written.isdisjoint(nest.read)])
    if ordered is None or None in formulas.values():
        return None
    cells, places = [], dict[Buffer, Place]()
    for nest in (nest for nest in nests if nest in columns):
        cell = Cell(replace(nest, blocks=tuple(_inlined(b, formulas) for b in nest.blocks)), loop.time, columns[nest])
        cells.append(cell)
        for block in nest.blocks:
            if (place := place_of(block, cell)) is None or block.is_scatter:
                return None
            places |= dict.fromkeys(block.targets, place)
    found = [_measured(cell, places) for cell in cells]
    if not all(found):
        return None
    writers = {buffer: cell for cell, _ in filter(None, found) for buffer in cell.nest.written}
    distances = [Distance(cell, writers[b], *far) for cell, reads in filter(None, found) for b, *far in reads]
    return Grid([cell for cell, _ in filter(None, found)], [replace(n, times=()) for n in ordered], places, distances)


def of_reader(nest: Nest, places: Mapping[Buffer, Place]) -> tuple[Cell, list[tuple[Buffer, int, int]]] | None:
    """A nest that reads the buffers which have `places`. If it reads one row or column, it gains that axis."""
    read = next(access for access in nest.accesses if access.buffer in places and not access.is_write)
    axes = []
    for at in places[read.buffer]:
        position, own = read.indices[at], [axis for axis in nest.axes if axis in read.indices[at].free]
        if not own and not position.reads and not any(block.reducer for block in nest.blocks):
            own = [Var("i", read.buffer.shape[at])]
            is_it = logic.equal(own[0], position)
            blocks = (
                replace(b, guard=logic.both(is_it, b.guard), exists=logic.both(is_it, b.exists)) for b in nest.blocks
            )
            nest = replace(nest, axes=(*nest.axes, *own), blocks=tuple(blocks))
        axes += own
    if len(set(axes)) != 2 or len(axes) != 2:
        return None
    # A sum down a column would go to another element in each lane.
    if any(block.is_ordered or (axes[0] in block.over and axes[1] not in block.over) for block in nest.blocks):
        return None
    return _measured(Cell(nest, *axes), places)


def place_of(block: Block, cell: Cell) -> Place | None:
    axes = cell.row, cell.column
    is_plain = all([a for a in block.indices if axis in a.free] == [axis] for axis in axes)
    is_whole = is_plain and all(block.targets[0].shape[block.indices.index(axis)] is axis.size for axis in axes)
    return Place(*map(block.indices.index, axes)) if is_whole else None


def _columns(nests: Sequence[Nest], inner: StepLoop) -> dict[Nest, Var]:
    """The inner scan's time, and any axis that moves in step with a column from one nest to another."""
    found: dict[Nest, Var] = dict.fromkeys(leaves([inner]), inner.time)
    positions: dict[Buffer, int] = {}
    for _ in nests:
        for nest in nests:
            for access in (access for access in nest.accesses if any(access.buffer in n.written for n in nests)):
                for at, position in enumerate(access.indices):
                    for axis in (
                        a for a in nest.axes if a not in nest.times[:1] and step_shift(position, a) is not None
                    ):
                        if found.get(nest) is axis:
                            positions.setdefault(access.buffer, at)
                        elif positions.get(access.buffer) == at and not any(axis in b.over for b in nest.blocks):
                            found.setdefault(nest, axis)
    return found


def _formula(nest: Nest) -> tuple[tuple[Expr, ...], Expr] | None:
    """The axes of an edge, and its value. It may be a sum of which a guard leaves one term."""
    [block, *others] = pinned(nest).blocks
    is_plain = not (others or block.reducer) and len(block.targets) == 1
    return (block.indices, block.values[0]) if is_plain and all(isinstance(a, Var) for a in block.indices) else None


def _inlined(block: Block, formulas: Mapping[Buffer, tuple[tuple[Expr, ...], Expr] | None]) -> Block:
    def written_out(read: Load) -> Expr | None:
        if (formula := formulas.get(read.source)) is None:  # type: ignore[call-overload]
            return None
        value = substitute(formula[1], dict(zip(formula[0], read.indices, strict=True)))
        return replace_loads(guarded([value]), written_out)[0]

    return block.with_exprs(replace_loads(block.exprs, written_out))


def _measured(cell: Cell, places: Mapping[Buffer, Place]) -> tuple[Cell, list[tuple[Buffer, int, int]]] | None:
    """The cell with its reads in terms of its own row and column, and the distance of each."""
    blocks, found = [], []
    for block in cell.nest.blocks:
        moved: dict[Load, Load] = {}
        for read, need in _reads(block, places):
            assert isinstance(read.source, Buffer)
            indices, far = list(read.indices), []
            for at, axis in zip(places[read.source], (cell.row, cell.column), strict=True):
                if (distance := _distance(axis, indices[at], need)) is None or read.guard.reads:
                    return None
                indices[at] = index.sub(axis, distance)
                far.append(distance)
            found.append((read.source, *far))
            moved[read] = Load(read.source, tuple(indices), read.guard)
        blocks.append(block.with_exprs(replace_loads(block.exprs, moved.get)))
    return replace(cell, nest=replace(cell.nest, blocks=tuple(blocks))), found  # type: ignore[return-value]


def _reads(block: Block, places: Mapping[Buffer, Place]) -> Iterator[tuple[Load, Expr]]:
    roots = [(block.guard, TRUE), *((root, block.guard) for root in (*block.indices, *block.values))]
    return ((n, need) for n, need in logic.needs(roots).items() if isinstance(n, Load) and n.source in places)


def _distance(axis: Var, position: Expr, need: Expr) -> int | None:
    if (shift := step_shift(position, axis)) is not None:
        return -shift
    gap, facts = index.sub(axis, position), logic.facts(need)
    return next((far for far in _NEAR if index.proves_le(gap, far, facts) and index.proves_le(far, gap, facts)), None)
