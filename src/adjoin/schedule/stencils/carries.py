"""Two rewrites that a tile's copies allow, since they can hold steps from before the first.

`without_starts` puts the initial carry there, so that no read has to choose:

    u0[i - 1] if t <= 0 else u[t - 1, i - 1]                ->      u[t - 1, i - 1]

`without_trailers` drops a carry that only remembers another, as a wave equation's does:

    old[t] = u[t - 1];  u[t] = f(old[t - 1], u[t - 1])      ->      u[t] = f(u[t - 2], u[t - 1])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from adjoin.ir import index, logic
from adjoin.ir.expr import TRUE, Const, Expr, Load, Op, Var, postorder
from adjoin.ir.rewrite import replace_loads, rewrite
from adjoin.loops.tree import Block, Buffer
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.stencils.fields import Field, Start

Rewritten = tuple[list[Nest], dict[Buffer, Field]]


def without_starts(nests: Sequence[Nest], fields: Mapping[Buffer, Field], backward: bool) -> Rewritten:
    (*outer, time), starts = nests[0].times, dict[Buffer, Start]()
    is_first = index.le(index.sub(time.size, 1), time) if backward else index.le(time, 0)
    branches = {is_first: (1, 2), logic.negate(is_first): (2, 1)}
    before = index.add(time, 1 if backward else -1)

    def changed(block: Block) -> Block:
        reads: dict[Expr, Expr] = {}
        needs = logic.needs((root, TRUE) for root in block.exprs)
        for node in postorder(block.exprs, lambda node: node.reads):
            if isinstance(node, Op) and node.name == "select" and node.operands[0] in branches:
                first, later = (node.operands[at] for at in branches[node.operands[0]])
                if isinstance(later, Load) and (buffer := cast(Buffer, later.source)) in fields:
                    is_carry = later.indices[fields[buffer].times[-1]] is before
                    start = _start(first, later, fields, needs[node], outer) if is_carry else None
                    if start and starts.setdefault(buffer, start) == start:
                        reads[node] = later
        return block.with_exprs(rewrite(block.exprs, reads.get, lambda node: node.reads))

    nests = [replace(nest, blocks=tuple(map(changed, nest.blocks))) for nest in nests]
    return nests, {b: replace(field, starts={0: starts[b]}) if b in starts else field for b, field in fields.items()}


def _start(first: Expr, later: Load, fields: Mapping[Buffer, Field], needed: Expr, outer: list[Var]) -> Start | None:
    """What the step before the first must hold, for `later` to give `first` wherever that is needed."""
    field = fields[cast(Buffer, later.source)]
    places, shape = field.in_space(later.indices), field.in_space(later.source.shape)
    if isinstance(first, Const):
        is_inside = all(index.proves_within(at, n, logic.facts(needed)) for at, n in zip(places, shape, strict=True))
        return Start(first) if is_inside else None
    if not isinstance(first, Load) or first.source in fields or not places:
        return None
    leading = first.indices[: -len(places)]
    is_fixed = not any(at.reads or any(var.extent and var not in outer for var in at.free) for at in leading)
    is_alike = first.indices[len(leading) :] == places and first.source.shape[len(leading) :] == shape
    is_inside = all(map(index.proves_within, leading, first.source.shape))
    return Start(first.source, leading) if is_fixed and is_alike and is_inside else None


def without_trailers(nests: Sequence[Nest], fields: Mapping[Buffer, Field], backward: bool) -> Rewritten:
    nests, fields = list(nests), dict(fields)
    for buffer in fields:
        [(writer, block), *others] = ((nest, b) for nest in nests for b in nest.blocks if buffer in b.targets)
        own, [read, *values] = fields[buffer], block.values
        if others or values or block.reducer or not isinstance(read, Load) or read.source not in fields:
            continue
        source = read.source
        other, lag = fields[source], fields[source].lag_of(read, writer)
        places = own.in_space(block.indices)
        is_same = other.in_space(read.indices) == places and other.in_space(source.shape) == own.in_space(buffer.shape)
        is_whole = set(places) == set(writer.axes).difference(writer.times) and len(set(places)) == len(places)
        is_trailed = any(field.trails and field.trails[0] is buffer for field in fields.values())
        starts = {lag + back: start for back, start in own.starts.items()}
        is_free = source is not buffer and not is_trailed and starts.keys().isdisjoint(other.starts)
        if lag and is_same and is_whole and is_free:
            fields[source] = replace(other, lag=max(other.lag, lag + own.lag), starts={**other.starts, **starts})
            fields[buffer] = Field(own.times, trails=(source, lag))
            nests = [_reading_earlier(nest, block, own, other, lag if backward else -lag) for nest in nests]
    return [nest for nest in nests if nest.blocks], fields


def _reading_earlier(nest: Nest, copy: Block, own: Field, other: Field, shift: int) -> Nest:
    """Without the block `copy`, and with reads of its source for those of its target."""

    def earlier(read: Load) -> Load | None:
        if read.source is not copy.targets[0]:
            return None
        *outer, step = (read.indices[at] for at in own.times)
        indices = other.in_time(own.in_space(read.indices), (*outer, index.add(step, shift)))
        return Load(cast(Load, copy.values[0]).source, indices, read.guard)

    blocks = (block.with_exprs(replace_loads(block.exprs, earlier)) for block in nest.blocks if block is not copy)
    return replace(nest, blocks=tuple(blocks))
