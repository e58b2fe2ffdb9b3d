"""Gives each lane a row of its own, where rows are too short to fill vectors or to repay a reduction across them.

    group, in tiles of i                        x.transposed[k, i] = x[i, k]
        s[i] += x[i, k], over k: 5      ->      s[i] += x.transposed[k, i], over k
        y[i, k] = x[i, k] / s[i]                y.transposed[k, i] = x.transposed[k, i] / s[i]
                                                y[i, k] = y.transposed[k, i]

A row may have several axes, as a small matrix has. A tile of the arrays is transposed on its way in and out, and
the temporaries between stay transposed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

from adjoin.ir import estimate, graph, index
from adjoin.ir.expr import TRUE, Expr, Var
from adjoin.loops.notes import Note
from adjoin.loops.shuffles import LONGEST_SHUFFLED_STRIDE
from adjoin.loops.tree import Access, Buffer
from adjoin.schedule.nests import layout, vectors
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Nest, Segment
from adjoin.tuning import TUNING


def transpose_short_rows(groups: Sequence[Group], segment: Segment) -> list[Group]:
    users = Counter(buffer for group in groups for buffer in {a.buffer for nest in group.nests for a in nest.accesses})
    private = {buffer for buffer, count in users.items() if count == 1 and buffer.slot is None} - segment.live_out
    return [_better(group, private) for group in groups]


def _better(group: Group, private: Container[Buffer]) -> Group:
    if group.scans or group.contractions or len(group.main.axes) < 2:
        return group
    *outer, along = group.main.layout
    while outer[1:] and _is_short(outer[-1].size) and not _has_enough_rows(group, outer[-1]):
        outer.pop()
    if not _is_short(along.size) or not _has_enough_rows(group, outer[-1]):
        return group
    packs, nests, unpacks = _with_transposed_buffers(group, outer[-1], private)
    other = Group([*packs, *nests, *unpacks], group.machine, is_transposed=True)
    before, after = (sum(vectors.cycles(nest, group.machine) for nest in one.nests) for one in (group, other))
    waits = sum(vectors.has_function(nest, along) and any(b.over for b in nest.blocks) for nest in group.nests)
    before += TUNING.function_wait * waits * estimate.points(axis for axis in group.main.axes if axis is not along)
    after += TUNING.ragged_cycles * sum(nest.bytes_touched(nest.accesses[0]) for nest in packs + unpacks)
    # The loops along a row of several short axes are unrolled, which the estimate does not show.
    before *= TUNING.transposed_gain ** (len(group.main.axes) - len(outer) - 1)
    return other if after < before and set(other.axes) >= set(group.axes).intersection(outer) else group


def _is_short(length: Expr) -> bool:
    return length.interval[1] <= TUNING.longest_transposed_row


def _has_enough_rows(group: Group, axis: Var) -> bool:
    return axis in group.axes and estimate.size(axis.size) >= TUNING.fewest_transposed_rows


def _with_transposed_buffers(group: Group, rows: Var, private: Container[Buffer]) -> tuple[list[Nest], ...]:
    """The nests that transpose arrays on their way in, the group's own, and those that transpose results."""
    uses: dict[Buffer, list[Access]] = {}
    for access in (access for nest in group.nests for access in nest.accesses):
        uses.setdefault(access.buffer, []).append(access)
    # The outputs of one block share its indices, and a scatter or a guarded store keeps some of what was there.
    kept = {t for b in group.blocks if len(b.targets) > 1 or b.is_scatter or b.guard is not TRUE for t in b.targets}
    twins: dict[Buffer, Buffer] = {}
    packs: list[Nest] = []
    unpacks: list[Nest] = []

    def move(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        if buffer not in twins:
            return buffer, indices
        at = len(twins[buffer].shape) - 1
        return twins[buffer], (*indices[: at - 1], index.flatten(indices[at:], buffer.shape[at:]), indices[at - 1])

    for buffer, accesses in uses.items():
        if buffer in kept or not (axes := _leading_axes(buffer, accesses, rows)):
            continue
        row = buffer.shape[len(axes) :]
        column, name = Var("k", index.mul(*row)), buffer.name + ".transposed" * (buffer not in private)
        twins[buffer] = Buffer(name, graph.extents([*axes[:-1], column, rows]), buffer.dtype)
        place = buffer(*axes, *index.unflatten(column, row))
        copy = twins[buffer](*axes[:-1], column, rows)
        if not any(access.is_write for access in accesses):
            packs.append(layout.pack_into(copy, place, (*axes, column)))
        elif buffer not in private:
            unpacks.append(_interleaving(layout.unpack_into(place, copy, (*axes, column))))

    def moved(nest: Nest) -> Nest:
        return replace(nest, blocks=tuple(block.relocated(move).noting(Note.TRANSPOSE_ROWS) for block in nest.blocks))

    return packs, list(map(moved, group.nests)), unpacks


def _interleaving(nest: Nest) -> Nest:
    """With a block for each element of a very short row, since those become one vector store."""
    *axes, column = nest.axes
    if (length := int(column.size.interval[1])) > LONGEST_SHUFFLED_STRIDE:
        return nest
    return Nest(tuple(axes), tuple(nest.blocks[0].substituted({column: index.of(at)}) for at in range(length)))


def _leading_axes(buffer: Buffer, accesses: Sequence[Access], rows: Var) -> tuple[Var, ...]:
    """Those that number a buffer's short rows, if every access is to the same row, and a write is to all of it."""
    first = next((access for access in accesses if access.is_write), accesses[0])
    count = first.indices.index(rows) + 1 if rows in first.indices[:-1] else 0
    length = index.mul(*buffer.shape[count:])
    if length.free or not _is_short(length) or any(one.indices[:count] != first.indices[:count] for one in accesses):
        return ()
    positions = first.indices if first.is_write else first.indices[:count]
    axes = [a for a, size in zip(positions, buffer.shape, strict=False) if isinstance(a, Var) and a.extent is size]
    return tuple(axes[:count]) if len(set(axes)) == len(positions) else ()
