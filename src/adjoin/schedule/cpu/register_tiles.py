"""Plans the loops of a contraction: blocks that fit the caches, around a tile of sums that stays in registers.

    for each block of rows, of panels, and of terms:        sized for the second cache and the first
        for each tile of rows, and each panel:
            for each term of the block:
                sums[row, register, lane] += a[row, term] * b[term, register, lane]

A *panel* is as many columns as one tile has.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from adjoin.ir import contraction, estimate, index
from adjoin.ir.expr import Expr, Load, Op, Var
from adjoin.ir.rewrite import substitute, substitute_all
from adjoin.loops import words
from adjoin.loops.tree import SUM_BLOCK, Block, Kind
from adjoin.machine import LINE_BYTES, PAGE_BYTES, Cpu
from adjoin.schedule.kernels.plan import Part, RegisterTiles, Sizes
from adjoin.schedule.kernels.splits import Splits, Splitter, parts
from adjoin.schedule.nests.nest import Nest, TiledContraction, reading
from adjoin.tuning import TUNING


def widths(machine: Cpu) -> range:
    return range(1, min(TUNING.most_tile_width, (machine.registers - 1) // 2 + 1) + 1)


def best_height(nest: Nest, axis: Var | None, rows: int, width: int, terms: int, machine: Cpu) -> tuple[int, float]:
    """The best height for a tile `width` registers wide, and the cycles that it takes over `rows` of `axis`."""

    def cycles(height: int) -> float:
        # Two multiply-adds and two loads can start in each cycle, and each sum waits for its last.
        step = max(height * width / 2, (height + width) / 2, TUNING.fma_cycles) + (height + width) / 16
        # If the last tile is short, each row needs an address of its own.
        step += height / 32 if rows % height else 0
        return math.ceil(rows / height) * (terms * step + 2 * height * width + TUNING.tile_cycles)

    # Beside the sums are one row of vectors and one scalar; or a scalar for each row, which unrolled terms may share.
    is_unrolled = any(axis.size.interval[1] <= TUNING.most_unrolled_tile_terms for axis in nest.blocks[0].over)
    free = machine.registers - width - _spare(nest, machine)
    tallest = max(min(free // (width + 1) if is_unrolled else (free - 1) // width, _most_rows(nest, axis)), 1)
    best = min(range(1, tallest + 1), key=cycles)
    return best, cycles(best)


def _spare(nest: Nest, machine: Cpu) -> int:
    """The registers in which products of integers wait for another instruction to add them."""
    term = contraction.product(nest.blocks[0].values[0])
    if isinstance(term, Op) and contraction.is_dot(term):
        return sum(not unit.adds for unit in machine.dot_units if contraction.DOT + unit.name == term.name)
    return TUNING.waiting_products if term.dtype.is_integer else 0


def _most_rows(nest: Nest, axis: Var | None) -> int:
    """Rows a whole page apart share one set of the first cache, and must leave some of its ways to the vectors."""
    steps = (
        step * access.buffer.dtype.bytes
        for access, strides in nest.strides.items()
        if axis and (step := strides.get(axis)) and not access.is_write and access.buffer.slot is not None
    )
    return TUNING.most_tile_rows - 2 * any(step % PAGE_BYTES == 0 for step in steps)


def fetched_bytes(nest: Nest, scalars: Expr, row: Sequence[Var], height: int) -> float:
    """How much of the cache the scalars of a tile take for each term. `row` is the tile's axis, if it has one."""
    walk = reading(scalars, nest.axes)
    steps = (1, -1, words.terms_in(scalars))
    near = {axis for strides in walk.strides.values() for axis, stride in strides.items() if stride in steps}
    run = max([estimate.size(axis.size) for axis in near & nest.blocks[0].over], default=1)
    return max(LINE_BYTES / max(run, 1), scalars.dtype.bytes) * (1 if near.issuperset(row) else height)


def plan_register_tiles(nest: TiledContraction, block: Block, tile: Splits, machine: Cpu, named: Sizes) -> Part:
    splitter, left = Splitter(tile), tile.left
    rows, terms, [column] = left(nest.rows), left(nest.terms), left([nest.column])
    others = [var for var in left(nest.layout) if var not in (*rows, *terms, column)]
    element = block.factors[0].dtype.bytes

    # Scalars that lie along the terms are prefetched. Others must stay in the first cache while a panel passes.
    scalars = next(factor for factor in block.factors if nest.column not in factor.free)
    fetched = fetched_bytes(nest, scalars, nest.rows[-1:], nest.height)
    each = 16 * element if fetched <= nest.height * element else 4 * (fetched + nest.panel * element) / 3
    depth = max(min(SUM_BLOCK, int(machine.l1_bytes / each)), 2)
    late_terms, terms = _cut(terms, depth, splitter, named)
    depth = max(min(estimate.points(terms), depth), 1)
    row, rows = _row_tiles(nest, {var: a for a in nest.rows for var in left([a])}, depth, splitter, machine)
    late_rows, rows = _cut(rows, TUNING.block_rows // int(row.size.interval[1]), splitter, named, is_stored=True)

    panel = Var(f"{column.name}.panel", parts(column.size, index.of(nest.panel)))
    register, lane = Var("register", index.of(nest.width)), Var(column.name, index.of(nest.lanes))
    splitter.assign(column, index.add(index.mul(panel, nest.panel), index.mul(register, nest.lanes), lane))
    # Few rows stay in the first cache while each panel passes once. Otherwise panels wait in the second for each row.
    rows_fit = estimate.points([*rows, row]) * depth * element <= machine.l1_bytes // 2
    waiting = 1 if rows_fit else machine.l2_bytes // (2 * depth * nest.panel * element)
    late_panels, panels = _cut([panel], waiting, splitter, named, is_stored=True)

    order = (*others, *late_rows, *late_panels, *late_terms, *rows, *panels, row, register, lane)
    unrolled = {var: Kind.UNROLLED for var in terms[-1:] if var.size.interval[1] <= TUNING.most_unrolled_tile_terms}
    fetching = list[Block]()
    if (blocks := [*late_panels, *late_terms]) and rows and len(terms) == 1 and not unrolled:
        [vectors] = (factor for factor in block.substituted(splitter.splits.values).factors if lane in factor.free)
        first = substitute(vectors, {register: index.ZERO, lane: index.ZERO})
        fetching += _next_block(first, blocks[-1], rows[-1], terms[0], nest.panel, machine)
    summing = Part(tuple(terms), unrolled, splitter.splits, blocks=tuple(fetching))
    return RegisterTiles(order, {lane: Kind.VECTOR}, splitter.splits, blocks=(block,), terms=summing)


def _next_block(first: Expr, blocks: Var, tiles: Var, term: Var, panel: int, machine: Cpu) -> list[Block]:
    """If the panels come from memory, each tile of rows asks for its share of the same panel in the next block."""
    if not isinstance(first, Load) or estimate.bytes_of(first.source) < TUNING.dwarfed_caches * machine.l2_bytes:
        return []
    if index.stride(index.offset(first), term) is not index.of(panel):
        return []
    start = substitute_all(first.indices, {blocks: index.add(blocks, 1), term: index.ZERO})
    ahead = index.mul(index.add(index.mul(tiles, term.size), term), -(-panel // max(estimate.points([tiles]), 1)))
    return [Block((), (), (Load(first.source, (*start[:-1], index.add(start[-1], ahead))),))]


def _row_tiles(
    nest: TiledContraction, axes: Mapping[Var, Var], depth: int, splitter: Splitter, machine: Cpu
) -> tuple[Var, list[Var]]:
    """The loop over the rows of one tile, and the loops over the tiles. `axes` has the axis of each loop."""
    rows = list(axes)
    if not rows:
        return Var("row", index.ONE), []

    def best(var: Var) -> tuple[int, float]:
        count = max(min(estimate.size(var.size), int(var.size.interval[1])), 1)
        height, cycles = best_height(nest, axes[var], count, nest.width, depth, machine)
        return nest.height if var.size.free else height, cycles / count

    # The last suits the caches best, so another must save more than a little.
    chosen = min(rows, key=lambda var: best(var)[1] * (1 if var is rows[-1] else TUNING.other_row_gain))
    height = index.of(best(chosen)[0])
    tiles, row = Var(f"{chosen.name}.tile", parts(chosen.size, height)), Var(chosen.name, height)
    splitter.assign(chosen, index.add(index.mul(tiles, height), row))
    return row, [*(var for var in rows if var is not chosen), tiles]


def _cut(
    order: Sequence[Var], most: int, splitter: Splitter, named: Sizes, is_stored: bool = False
) -> tuple[list[Var], list[Var]]:
    """The same loops in two lists, of which the inner has at most `most` points.

    If a sum `is_stored` for each of those, an inner loop is never longer than the loop that it is cut from.
    """
    room = index.of(max(most, 1))
    late: list[Var] = []
    early: list[Var] = []
    for var in reversed(order):
        count, space = index.static(var.size), index.static(room)
        if count and space and space < count <= space * space:
            # Pieces of one size leave no short last one. A longer sum keeps a power of two, which keeps counts exact.
            room = index.of(math.ceil(count / math.ceil(count / space)))
        fits = is_stored and count is None and var.size.interval[1] > room.interval[0]
        outer, inner = splitter.split(var, named("piece", index.minimum(room, var.size)) if fits else room)
        late, early = [*filter(None, [outer]), *late], [*filter(None, [inner]), *early]
        room = named("room", index.floordiv(room, named("size", var.size)))
    return late, early
