"""Gives a nest the axes that its indices ask for, so that the indices become plain.

An axis that is divided becomes two:

    nest i: 32                          ->      nest i: 4, i_2: 8
        y[i] = a[i // 8] * b[i % 8]                 y[i, i_2] = a[i] * b[i_2]

The equal pieces of a concatenation become blocks of one nest, in which they have their subexpressions in common:

    nest i: 32                          ->      nest i: 16
        y[i] = a[i] if i < 16                       y[i] = a[i]
               else b[i - 16]                       y[i + 16] = b[i]
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from adjoin.ir import build, estimate, index, logic, pieces, poly
from adjoin.ir.dependences import step_shift
from adjoin.ir.expr import TRUE, Expr, Op, Var, loads, postorder
from adjoin.ir.rewrite import substitute_all
from adjoin.loops.notes import Note
from adjoin.loops.shuffles import LONGEST_SHUFFLED_STRIDE, span
from adjoin.loops.tree import Block, Buffer, guarded
from adjoin.schedule.nests import layout
from adjoin.schedule.nests.nest import Nest, Segment
from adjoin.tuning import TUNING


def regroup_axes(nests: Sequence[Nest], segment: Segment) -> list[Nest]:
    histories = {
        access.buffer: [at for at, position in enumerate(access.indices) if position in nest.times]
        for nest in nests
        for access in nest.accesses
        if access.is_write and nest.times
    }

    def times(nest: Nest) -> set[Var]:
        """The axes that follow the steps of a scan, which a time loop may want whole."""
        steps = [access.indices[at] for access in nest.accesses for at in histories.get(access.buffer, ())]
        return {*nest.times, *(axis for axis in nest.axes for step in steps if step_shift(step, axis) is not None)}

    parts = [(_side_by_side(p, times(n)), was_split) for n in nests for p, was_split in _split_divided(n, times(n))]
    return _unflattened([part for part, _ in parts], [part for part, was_split in parts if was_split], segment.live_out)


def _unflattened(nests: Sequence[Nest], split: Sequence[Nest], live_out: Container[Buffer]) -> list[Nest]:
    """A temporary that is written at `i * n + j` gets those two axes, if that leaves every read of it as plain."""
    shapes: dict[Buffer, tuple[int, Expr, Buffer]] = {}
    for nest in split:
        target, indices = nest.blocks[0].targets[0], nest.blocks[0].indices
        if len(nest.blocks[0].targets) == 1 and target not in live_out and not target.strides:
            for (high, low), (at, position) in itertools.product(itertools.pairwise(nest.axes), enumerate(indices)):
                # A piece of a concatenation covers only a part of its axis.
                is_whole = index.mul(high.size, low.size) is target.shape[at]
                if is_whole and position is index.flatten([high, low], [high.size, low.size]):
                    shape = (*target.shape[:at], high.size, low.size, *target.shape[at + 1 :])
                    shapes[target] = at, low.size, replace(target, shape=shape)
    for access in (access for nest in nests for access in nest.accesses if access.buffer in shapes):
        at, size, _ = shapes[access.buffer]
        if any(isinstance(node, Op) for node in postorder([index.floordiv(access.indices[at], size)])):
            del shapes[access.buffer]

    def move(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        if buffer not in shapes:
            return buffer, indices
        at, size, reshaped = shapes[buffer]
        return reshaped, (
            *indices[:at],
            index.floordiv(indices[at], size),
            index.mod(indices[at], size),
            *indices[at + 1 :],
        )

    return [replace(n, blocks=tuple(b.relocated(move) for b in n.blocks)) if shapes else n for n in nests]


def _side_by_side(nest: Nest, times: Container[Var]) -> Nest:
    """The equal pieces of a concatenation, or the formulas that take turns along a row, as the blocks of one nest."""
    [block] = nest.blocks
    if written_out := _over_a_stack(block, times):
        nest = replace(nest, axes=_with(nest.axes, *block.over), blocks=(block := written_out,))
    for axis in nest.axes if block.reducer is None else ():
        ends = pieces.cuts(block.values, axis)
        lengths = set(map(index.sub, ends[1:], ends))
        if (
            len(ends) > 2
            and len(lengths) == 1
            and axis not in times
            and estimate.size(ends[1]) >= TUNING.shortest_piece
        ):
            own = Var(axis.name, ends[1])
            blocks = (block.substituted({axis: index.add(own, start)}).noting(Note.PIECES) for start in ends[:-1])
            return replace(nest, axes=_with(nest.axes, axis, own), blocks=tuple(blocks))
        # A stack along a short last axis, as of the parts of complex numbers. Its blocks become one vector store.
        # In a step, the pieces of any short stack have most of their work in common.
        is_stack = lengths == {index.ONE} and 2 < len(ends) <= LONGEST_SHUFFLED_STRIDE + 1
        if is_stack and (block.indices[-1] is axis or nest.times) and axis not in times and len(nest.axes) > 1:
            blocks = (block.substituted({axis: start}).noting(Note.PIECES) for start in ends[:-1])
            return replace(nest, axes=_with(nest.axes, axis), blocks=tuple(blocks))
        if block.indices[-1] is axis and axis not in times and (count := _alternating(block, axis)):
            own = Var(axis.name, index.floordiv(axis.size, count))
            places = (index.add(index.mul(own, count), rest) for rest in range(count))
            blocks = (block.substituted({axis: place}).noting(Note.PIECES) for place in places)
            return replace(nest, axes=_with(nest.axes, axis, own), blocks=tuple(blocks))
    return nest


def _over_a_stack(block: Block, times: Container[Var]) -> Block | None:
    """A reduction that has another formula for each term, as that of `np.stack(windows).max(0)` has, as one formula."""
    if len(block.over) != 1 or block.guard is not TRUE or block.reducer is None:
        return None
    [axis] = block.over
    count = index.static(axis.size) or 0
    if axis in times or not 1 < count <= TUNING.most_selected_pieces:
        return None
    if len(pieces.cuts(block.values, axis, count)) <= count:
        return None
    state = block.reducer.identity
    for number in range(count):
        state = block.reducer.combine(state, substitute_all(block.values, {axis: index.of(number)}))
    values = tuple(build.cast(value, target.dtype) for value, target in zip(state, block.targets, strict=True))
    return replace(block, values=values, reducer=None, over=frozenset()).noting(Note.PIECES)


def _alternating(block: Block, axis: Var) -> int | None:
    """How many formulas take turns along the axis, as in a stack that was flattened or the gradient of `x[::2]`.

    So do the rows that a pixel shuffle interleaves, which would otherwise be gathered.
    """
    tests = (node.operands[0] for node in postorder(block.values) if isinstance(node, Op) and node.name == "select")
    uneven = (offset for offset in map(index.offset, loads(block.values)) if not index.stride(offset, axis))
    gathered = (offset for offset in uneven if not span(offset, axis, TUNING.shortest_piece))
    nodes = postorder(root for root in (*tests, *gathered) if not root.reads)
    quotients = (node for node in nodes if isinstance(node, Op) and node.name == "quotient" and axis in node.free)
    count, *others = {index.static(quotient.operands[1]) for quotient in quotients} or [None]
    if others or not count or count > LONGEST_SHUFFLED_STRIDE or block.guard is not TRUE:
        return None
    is_long = estimate.size(axis.size) >= count * TUNING.shortest_piece
    return count if is_long and index.mod(axis.size, count) is index.ZERO else None


def _split_divided(nest: Nest, times: Container[Var], was_split: bool = False) -> Iterator[tuple[Nest, bool]]:
    """An axis `i` that is read as `i // n` and `i % n` becomes those two axes. Each nest says whether one did."""
    [block] = nest.blocks
    for axis, divisor in _divisions(nest, times):
        count, rest = poly.divide(poly.terms(axis.size), poly.terms(divisor))
        # Otherwise the quotient would keep the sum from being a contraction.
        ties_factors = bool(block.factors) and all(axis in factor.free for factor in block.factors)
        if not ties_factors and (rest or (estimate.size(divisor) < TUNING.shortest_piece and not block.factors)):
            continue
        high, low = (
            Var(axis.name, index.ceildiv(axis.size, divisor) if rest else poly.node(count)),
            Var(axis.name, divisor),
        )
        position = index.add(index.mul(high, divisor), low)
        new, cropping = block.substituted({axis: position}).noting(Note.DIGITS), []
        if rest:
            new = new.with_exprs(guarded(new.exprs))
            if axis in block.over:
                new = replace(new, guard=logic.both(index.lt(position, axis.size), new.guard))
            elif axis in block.indices:
                [target] = block.targets
                shape = (
                    index.mul(high.size, divisor) if a is axis else n
                    for a, n in zip(block.indices, target.shape, strict=True)
                )
                padded = Buffer(f"{target.name}.padded", tuple(shape), target.dtype)
                kept = tuple(other for other in nest.axes if other not in block.over)
                crop = layout.unpack_into(target(*block.indices), padded(*block.indices), kept, nest.times)
                new, cropping = replace(new, targets=(padded,)), [(crop, False)]
            else:
                continue
        yield from _split_divided(replace(nest, axes=_with(nest.axes, axis, high, low), blocks=(new,)), times, True)
        yield from cropping
        return
    yield nest, was_split


def _divisions(nest: Nest, times: Container[Var]) -> Iterator[tuple[Var, Expr]]:
    [block] = nest.blocks
    for node in postorder(block.values) if not block.is_ordered and not block.is_scatter else ():
        if isinstance(node, Op) and node.name == "quotient" and not node.reads:
            dividend, divisor = node.operands
            axes = [axis for axis in nest.axes if axis in node.free]
            is_plain = len(axes) == 1 and axes[0] not in times and index.stride(dividend, axes[0]) is index.ONE
            if is_plain and axes[0] not in divisor.free and not index.proves_le(axes[0].size, divisor):
                is_exact = not poly.divide(poly.terms(axes[0].size), poly.terms(divisor))[1]
                # A size that may be 0 or negative divides nothing.
                if not divisor.free or (is_exact and divisor.interval[0] >= 0):
                    yield axes[0], divisor


def _with(axes: Sequence[Var], old: Var, *new: Var) -> tuple[Var, ...]:
    return tuple(one for axis in axes for one in (new if axis is old else [axis]))
