"""Reads whose lanes are far apart, but whose next iterations are adjacent: as whole rows, transposed in registers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from adjoin.codegen.accesses import Address, Lanes
from adjoin.codegen.builder import Builder, Value, constant
from adjoin.codegen.expressions import Expressions
from adjoin.ir import index
from adjoin.ir.expr import TRUE, Expr, Load, Var, loads
from adjoin.loops.tree import Block, Buffer

_SHUFFLED_BYTES = 16  # a processor interleaves within each such part of a register


def columns(exprs: Expressions, blocks: Iterable[Block], var: Var, run: Lanes) -> dict[Expr, list[Value]]:
    """For each such read, its vector in each iteration of `var`, which is now 0. `run` has the iterations as lanes."""
    found: dict[Expr, list[Value]] = {}
    for read in loads(root for block in blocks for root in block.exprs):
        offset = index.offset(read)
        if exprs.lane in offset.free and index.stride(offset, var) is index.ONE and var not in read.guard.free:
            found[read] = _transposed(exprs.ops.builder, _rows(exprs, read, run))
    return found


def _rows(exprs: Expressions, read: Load, run: Lanes) -> list[Value]:
    assert isinstance(read.source, Buffer)
    memory, builder, lanes = exprs.memory, exprs.ops.builder, exprs.lanes
    at = exprs.address(read.source, read.indices)
    mask = memory.both(None if lanes.count else lanes.mask, None if read.guard is TRUE else exprs.value(read.guard))
    rows = []
    for number in range(lanes.count or lanes.width):
        offset = builder.lane(at.offsets, number) if at.offsets else constant(number * (at.stride or 0))
        row = Address(at.buffer, memory.advanced(at.pointer, at.buffer.dtype, offset), 1)
        rows.append(memory.load(row, run, mask and builder.lane(mask, number)))
    return rows + rows[-1:] * (run.width - len(rows))


def _transposed(builder: Builder, rows: Sequence[Value]) -> list[Value]:
    """Squares of 16 bytes a row are transposed first, and then change places. Each shuffle is one instruction."""
    rows, width, dtype = list(rows), len(rows), rows[0].dtype
    assert dtype is not None
    side = min(_SHUFFLED_BYTES // dtype.bytes, width)

    def mixed(a: Value, b: Value, picks: Sequence[int]) -> Value:
        value = builder.mixed(a, b, picks)
        # The fence spares LLVM a long search for shuffles to merge, which finds none.
        return builder.fenced(value) if dtype.is_float and not dtype.is_half else value

    # Interleaving each row of a square's first half with one of its second, again and again, transposes it.
    low = [n - n % side + n % side // 2 + n % 2 * width for n in range(width)]
    interleaved = low, [n + side // 2 for n in low]
    firsts = [n for n in range(width) if n % side < side // 2]
    for _ in range(side.bit_length() - 1):
        rows = [mixed(rows[n], rows[n + side // 2], picks) for n in firsts for picks in interleaved]
    # So does the inverse of that, here with whole squares for elements.
    even = [2 * n - n % side for n in range(width)]
    separated = even, [n + side for n in even]
    for _ in range((width // side).bit_length() - 1):
        rows = [mixed(rows[n], rows[n + side], picks) for picks in separated for n in even[: width // 2]]
    return rows
