"""Two passes on the axes of nests. `unify_axes` gives nests one variable for an axis that they have in common:

    y[i] = exp(x[i]);  z[j] = y[j] + 1      ->      y[i] = exp(x[i]);  z[i] = y[i] + 1

`merge_axes` makes one axis of several that are always side by side:

    y[i, j] = exp(x[i, j])                  ->      y[i.j] = exp(x[i.j])
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, replace

from adjoin.ir import index
from adjoin.ir.dependences import step_shift
from adjoin.ir.expr import Expr, Load, Var, postorder
from adjoin.loops.notes import Note
from adjoin.loops.tree import Buffer
from adjoin.schedule.nests.nest import Nest, Segment


@dataclass(eq=False)
class _Class:
    members: list[Hashable]
    nests: set[Nest]


def unify_axes(nests: Sequence[Nest], segment: Segment) -> list[Nest]:
    """Axes that run along the same axis of a buffer become one variable, though never two of one nest."""
    classes: dict[Hashable, _Class] = {(n, axis): _Class([(n, axis)], {n}) for n in nests for axis in n.axes}

    def join(first: _Class, second: _Class) -> None:
        small, large = sorted([first, second], key=lambda one: len(one.members))
        if small is not large and small.nests.isdisjoint(large.nests):
            large.members += small.members
            large.nests |= small.nests
            classes.update(dict.fromkeys(small.members, large))

    def place(key: Hashable) -> _Class:
        return classes.setdefault(key, _Class([key], set()))

    for nest in nests:
        for time in nest.times:
            join(place(time), classes[nest, time])
        # A ragged axis runs along no buffer's, but its sum and the check of its indices have one guard.
        for block in (block for block in nest.blocks if block.over and block.ragged):
            for axis in (axis for axis in nest.axes if axis in block.guard.free):
                join(place((block.guard, axis)), classes[nest, axis])
    written = {buffer for nest in nests for buffer in nest.written}
    accesses = [(nest, access) for nest in nests for access in nest.accesses]
    # An axis shared with a producer matters more than one shared with a sibling, so it has first claim.
    for nest, access in sorted(accesses, key=lambda pair: (not pair[1].is_write, pair[1].buffer not in written)):
        for at, (position, extent) in enumerate(zip(access.indices, access.buffer.shape, strict=True)):
            if isinstance(position, Var) and position.extent is extent:
                join(place((access.buffer, at)), classes[nest, position])
    # A read of another step of a scan is along its time axis too.
    for nest, access in accesses if any(nest.times for nest in nests) else ():
        for at, position in enumerate(access.indices):
            for axis in (axis for axis in nest.axes if axis.size is access.buffer.shape[at]):
                if step_shift(position, axis):
                    join(place((access.buffer, at)), classes[nest, axis])
    variables: dict[_Class, Var] = {}
    renamed = []
    for nest in nests:
        axes = {axis: variables.setdefault(classes[nest, axis], Var(axis.name, axis.size)) for axis in nest.axes}
        blocks = tuple(block.substituted(axes) for block in nest.blocks)
        renamed.append(Nest(tuple(axes.values()), blocks, tuple(axes[time] for time in nest.times)))
    return renamed


def merge_axes(nests: Sequence[Nest], segment: Segment) -> list[Nest]:
    """Axes that only ever appear side by side become one, and buffers are reshaped to fit."""
    following = _neighbours(nests, segment.live_out)
    if not following:
        return list(nests)
    values: dict[Var, Expr] = dict.fromkeys(following, index.ZERO)
    for first in following.keys() - following.values():
        chain = [first]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        values[chain[-1]] = Var(".".join(axis.name for axis in chain), index.mul(*(axis.size for axis in chain)))

    # The outputs of one block share its indices, so all of them get the same joins.
    joins: dict[Buffer, set[int]] = {}
    for block in (block for nest in nests for block in nest.blocks):
        joins |= dict.fromkeys(block.targets, joins.get(block.targets[0], set()))
    for access in (access for nest in nests for access in nest.accesses):
        joins.setdefault(access.buffer, set()).update(at for at, a in enumerate(access.indices) if a in following)
    groups = {buffer: _groups(len(buffer.shape), joined) for buffer, joined in joins.items() if joined}
    reshaped = {buffer: _merged(buffer, parts) for buffer, parts in groups.items()}

    def move(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        if buffer not in groups:
            return buffer, indices
        return reshaped[buffer], tuple(index.flatten(indices[part], buffer.shape[part]) for part in groups[buffer])

    result = []
    for nest in nests:
        axes = tuple(a for axis in nest.axes if isinstance(a := values.get(axis, axis), Var))
        notes = [Note.MERGE_AXES] if len(axes) < len(nest.axes) else []
        blocks = tuple(block.substituted(values).relocated(move).noting(*notes) for block in nest.blocks)
        result.append(Nest(axes, blocks, nest.times))
    return result


def _merged(buffer: Buffer, parts: Sequence[slice]) -> Buffer:
    strides = buffer.strides and tuple(buffer.strides[part][-1] for part in parts)
    return replace(buffer, shape=tuple(index.mul(*buffer.shape[part]) for part in parts), strides=strides)


def _has_gap(buffer: Buffer, at: int) -> bool:
    """Whether the rows along the axis after `at` do not follow one another."""
    return bool(buffer.strides and buffer.strides[at] is not index.mul(buffer.strides[at + 1], buffer.shape[at + 1]))


def _groups(rank: int, joined: set[int]) -> list[slice]:
    ends = [at + 1 for at in range(rank) if at not in joined]
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def _neighbours(nests: Sequence[Nest], live_out: Container[Buffer]) -> dict[Var, Var]:
    """For each axis that can merge with the one after it, that one."""
    after: dict[Expr, set[Expr | None]] = defaultdict(set)
    before: dict[Expr, set[Expr | None]] = defaultdict(set)
    roles: dict[Var, list[tuple[Nest, bool]]] = defaultdict(list)
    apart: set[Expr] = {time for nest in nests for time in nest.times}
    for nest in nests:
        for block in nest.blocks:
            for axis in nest.axes:
                roles[axis].append((nest, axis in block.over))
            apart.update(block.values, block.over if block.is_ordered else ())
            apart.update(a for node in postorder(block.exprs) if not isinstance(node, Load) for a in node.operands)
        for access in nest.accesses:
            pairs = zip(access.indices, access.buffer.shape, strict=True)
            whole = [
                a if isinstance(a, Var) and a.extent is n and access.buffer not in live_out else None for a, n in pairs
            ]
            for at, position in enumerate(access.indices):
                is_joined = whole[at] and at + 1 < len(whole) and not _has_gap(access.buffer, at)
                after[position].add(whole[at + 1] if is_joined else None)
                before[position].add(whole[at - 1] if whole[at] and at else None)
    return {
        axis: other
        for axis in roles
        if len(after[axis]) == 1 and isinstance(other := next(iter(after[axis])), Var)
        if before[other] == {axis} and roles[axis] == roles[other] and apart.isdisjoint([axis, other])
    }
