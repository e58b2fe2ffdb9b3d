"""Plans the loops of a product of few rows. Each vector of the matrix serves all of them while it is in a register.

    y[i, j] += x[i, k] * w[k, j]            for 8 terms k, and each vector of j:  for i:  y[i, j] += the 8 terms
    y[i, j] += x[i, k] * w[j, k]            for 4 rows j:  for each vector of k:  sums[i, j] += x[i, k] * w[j, k]

Meanwhile the same part of the matrix's next rows is fetched.
"""

from __future__ import annotations

from collections.abc import Sequence

from adjoin.ir import estimate, index
from adjoin.ir.expr import Var
from adjoin.ir.rewrite import substitute
from adjoin.loops.notes import Note
from adjoin.loops.tree import Block, Kind
from adjoin.machine import Cpu
from adjoin.schedule.kernels.plan import Part, Sweep
from adjoin.schedule.kernels.splits import Splits, Splitter
from adjoin.schedule.nests.few_rows import FewRows
from adjoin.schedule.nests.vectors import Vector
from adjoin.tuning import TUNING


def plan_stream(blocks: Sequence[Block], few: FewRows, vector: Vector, splits: Splits, machine: Cpu) -> Part:
    splitter, room, unrolled = Splitter(splits), machine.registers // 2, list[Var]()
    order, rows, [along] = splits.left(few.axes[:-1]), splits.left(few.rows), splits.left([few.along])

    def unroll(loops: list[Var], count: int) -> None:
        pieces, inner = splitter.split(loops.pop(), index.of(count))
        loops += filter(None, [pieces])
        unrolled.extend(filter(None, [inner]))

    if few.is_dot and rows and (count := index.static(rows[-1].size)):
        unroll(rows, max(part for part in range(1, room // 2 + 1) if count % part == 0))
    tile = len(unrolled)
    # Several rows of the matrix share one visit to the other factor, or else to the sums.
    if splits.left([few.across]) and few.is_dot != (few.across in few.terms):
        dotted = min(_power_of_two(room // estimate.points(unrolled)), TUNING.dotted_rows)
        unroll(order, dotted if few.is_dot else TUNING.streamed_rows)
    registers = _power_of_two(room // estimate.points(unrolled) // (2 if few.is_dot else 1))
    steps, lane = splitter.split(along, index.of(min(registers * vector.native, vector.lanes)))
    assert lane is not None
    before, after = (rows, []) if few.is_dot else ([], rows)
    inner = [*after, *unrolled, lane]
    order += [*before, *filter(None, [steps]), *inner]
    kinds = dict.fromkeys(unrolled, Kind.UNROLLED) | {lane: Kind.VECTOR}
    notes = {Note.VECTOR, Note.FEW_ROWS}
    notes |= {Note.BLOCK_SUMS} if splitter.cut_long_sum(blocks[0], order, kinds) else set()

    ahead = unrolled[tile:]
    later = substitute(few.read, {few.across: index.add(few.across, estimate.points(ahead))})
    fetching = Sweep((*ahead, lane), kinds, splitter.splits, blocks=(Block((), (), (later,)),))
    summing = Sweep(tuple(inner), kinds, splitter.splits, blocks=tuple(blocks), notes=frozenset(notes))
    return Part(tuple(order[: -len(inner)]), kinds, splitter.splits, (fetching, summing))


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)
