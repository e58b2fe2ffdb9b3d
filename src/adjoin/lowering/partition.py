"""Cuts loops where a condition on their index changes, and unrolls the short ones.

    for i in range(100):                        ->      for i in range(1):  y[0] = 0
        y[i] = x[i - 1] if 1 <= i else 0                for i in range(99): y[i + 1] = x[i]

So the main part of a loop has no masks, a padded or clamped read tests nothing away from the border, and each piece of
a concatenation computes only itself.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import starmap
from typing import NamedTuple

from adjoin.bounds.boxes import limit_of_gap, limit_on
from adjoin.ir import estimate, index, logic
from adjoin.ir.dtypes import BOOL
from adjoin.ir.expr import FALSE, TRUE, Expr, Op, Var, postorder
from adjoin.ir.records import replace
from adjoin.ir.rewrite import rewrite
from adjoin.loops import tree
from adjoin.loops.tree import Block, If, Kind, Loop, LoopProgram, Node, Path
from adjoin.tuning import TUNING


def partition_loops(program: LoopProgram, machine: object) -> LoopProgram:
    return replace(program, nodes=_partitioned(program.nodes, TUNING.most_partitions))


def unroll_loops(program: LoopProgram, machine: object) -> LoopProgram:
    return replace(program, nodes=_partitioned(program.nodes, 0))


def _partitioned(nodes: Iterable[Node], copies: int) -> tuple[Node, ...]:
    """`copies` is the most that may be made of one loop's body."""
    made: list[Node] = []
    for node in nodes:
        if not isinstance(node, If):
            made += _pieces(node, copies) if isinstance(node, Loop) else [node] * (node.guard is not FALSE)
        elif node.condition is not FALSE and (body := _partitioned(node.body, copies)):
            made += body if node.condition is TRUE else [If(node.condition, body)]
    return tuple(made)


def _pieces(loop: Loop, copies: int) -> Iterator[Node]:
    loop, copies = _tidied(loop), 0 if loop.is_border else copies
    start, stop = loop.static_range
    # Temporaries have been placed by the parallel loops around them, so one of those stays even for one iteration.
    most = 0 if loop.kind in (Kind.PARALLEL, Kind.THREAD) else 1
    if loop.kind is Kind.LIBRARY:
        yield loop
    elif loop.kind is Kind.UNROLLED and start == 0 and stop == loop.most > 1 and not _settles_anything(loop):
        yield replace(loop, body=_partitioned(loop.body, -(-copies // int(loop.most))))
    elif start is not None and stop is not None and (stop - start <= most or loop.kind is Kind.UNROLLED):
        for value in range(start, stop):
            yield from _partitioned(
                tree.substituted(loop.body, {loop.var: index.of(value)}), -(-copies // (stop - start))
            )
    elif loop.kind is Kind.VECTOR:
        yield from [loop] * any(block.guard is not FALSE for block, _ in tree.blocks(loop.body))
    elif loop.kind in (Kind.SERIAL, Kind.UNROLLED) and (cut := _cut(loop, copies)):
        for piece, allowed in cut:
            yield from _pieces(piece, allowed)
    elif body := _partitioned(loop.body, copies):
        yield replace(loop, body=body, kind=Kind.SERIAL if loop.kind is Kind.UNROLLED else loop.kind)


def _settles_anything(loop: Loop) -> bool:
    """Whether a condition or a bound depends on the loop. If none does, its copies are left to the emitter."""
    for block, path in tree.blocks(loop.body):
        nodes = postorder(block.exprs, lambda node: loop.var in node.free)
        if any(isinstance(node, Op) and node.name in ("nonneg", "quotient") for node in nodes):
            return True
        if any(loop.var in bound.free for inner in path for bound in (*inner.limits, *inner.starts)):
            return True
    return False


def _tidied(loop: Loop) -> Loop:
    """The loop without the bounds that cannot matter."""
    if not loop.limits and not loop.starts and loop.most > 0:
        return loop
    least = min(bound.interval[1] for bound in (loop.var.size, *loop.limits))
    limits = tuple(dict.fromkeys(a for a in loop.limits if a.interval[0] < least or a.interval[1] == least < loop.most))
    starts = tuple(a for a in loop.starts if a.interval[1] > 0)
    if least <= max([0, *(start.interval[0] for start in starts)]):
        return Loop(Var(loop.var.name, index.ZERO))
    return replace(loop, limits=limits, starts=starts)


def _part(loop: Loop, start: Expr | None, stop: Expr | None, body: tuple[Node, ...]) -> Loop:
    starts, limits = (*loop.starts, *filter(None, [start])), (*loop.limits, *filter(None, [stop]))
    part = replace(loop, starts=starts, limits=limits, body=body, never_empty=False)
    first, end = part.static_range
    if first is None or end is None:
        return part
    # A variable with the narrower range lets every other condition that is now settled fold away.
    var = Var(loop.var.name, index.of(max(end - first, 0)))
    moved = tree.substituted(body, {loop.var: index.add(var, first)}) if end > first else ()
    return replace(part, var=var, starts=(), limits=(), body=moved, never_empty=end > first)


def _cut(loop: Loop, copies: int) -> list[tuple[Loop, int]]:
    """Its pieces, each with how many copies may be made of it in turn."""
    return _by_all_bounds(loop, copies) or _by_condition(loop, copies) or _by_tail(loop, copies)


def _by_all_bounds(loop: Loop, copies: int) -> list[tuple[Loop, int]]:
    """A loop whose ends move, as a wave's do, has too many borders to cut at each. One steady part is clear of all."""
    match loop:
        case Loop(starts=(_, *_), body=(Loop(kind=Kind.VECTOR) as lanes,)) if copies >= 3:
            guards = (g for block, _ in tree.blocks([lanes]) for g in (block.guard, *(a.guard for a in block.accesses)))
            tests = [
                *(one for guard in guards for one in logic.conjuncts(guard)),
                *(index.le(lanes.var.size, a) for a in lanes.limits),
            ]
        case _:
            return []
    if not tests:
        return []
    if estimate.cost(root for block, _ in tree.blocks([lanes]) for root in block.values) > TUNING.unroll_budget:
        return [(loop, 0)]  # beside this much work, masks cost little
    low, high, steady = loop.start, loop.stop, loop.body
    for test in dict.fromkeys(test for test in tests if limit_on(loop.var, test)):
        if (span := index.span(test.operands[0], [lanes.var])) and (cut := limit_of_gap(loop.var, span[0])):
            low, high = (index.maximum(low, cut[0]), high) if cut[1] else (low, index.minimum(high, cut[0]))
            steady = _without_limits(
                _assuming(steady, {test: TRUE}),
                {(lanes.var, a) for a in lanes.limits if index.le(lanes.var.size, a) is test},
            )
    high = index.maximum(low, high)
    return [
        (_part(loop, *piece), 0) for piece in ((None, low, loop.body), (low, high, steady), (high, None, loop.body))
    ]


def _by_tail(loop: Loop, copies: int) -> list[tuple[Loop, int]]:
    """The iterations whose vectors are full, then the last one, unless those vectors do little of the loop's work."""
    cuts: dict[tuple[Var, Expr], Expr] = {}
    own: set[Expr] = set()  # the cuts for vectors that this loop alone makes short
    blocks = list(tree.blocks(loop.body)) if copies else []
    masked: set[Block] = set()
    for block, path in blocks:
        kinds = [Kind.VECTOR, Kind.TRANSPOSED, *[Kind.UNROLLED] * (block.by_hand or block.is_float_sum)]
        inside = [inner.var for inner in path]
        for lanes in (inner for inner in path if inner.kind in kinds):
            for limit in lanes.limits:
                span = index.span(limit, inside)
                found = span and limit_on(loop.var, index.le(lanes.var.size, span[0]))
                if found and not found[1]:
                    cuts[lanes.var, limit] = found[0]
                    if limit.free.isdisjoint(inside):
                        own.add(found[0])
                        masked.add(block)
    if not own or TUNING.minor_work * sum(_work(*pair) for pair in blocks if pair[0] in masked) < sum(
        starmap(_work, blocks)
    ):
        return []
    cut = functools.reduce(index.minimum, dict.fromkeys(at for at in cuts.values() if at in own))
    full = _without_limits(loop.body, {limit for limit, at in cuts.items() if at in own})
    return [(_part(loop, None, cut, full), copies), (_part(loop, cut, None, loop.body), 0)]


def _work(block: Block, path: Path) -> int:
    return (1 + estimate.cost(block.exprs)) * estimate.points(loop.var for loop in path if loop.kind is not Kind.VECTOR)


def _without_limits(nodes: Iterable[Node], dropped: Container[tuple[Var, Expr]]) -> tuple[Node, ...]:
    def unlimited(loop: Loop, _: Path) -> list[Loop]:
        limits = tuple(limit for limit in loop.limits if (loop.var, limit) not in dropped)
        return [loop if limits == loop.limits else replace(loop, limits=limits)]

    return tree.map_loops(unlimited, nodes)


class _Change(NamedTuple):
    """A test is `early` in the iterations below `low`, and the opposite from `high` on."""

    test: Op
    low: Expr
    high: Expr
    early: Expr


def _by_condition(loop: Loop, copies: int) -> list[tuple[Loop, int]]:
    """The iterations on either side of the first condition that this loop settles, and those between."""
    blocks = list(tree.blocks(loop.body)) if copies >= 3 else []
    if not any(loop.var in test.free for block, _ in blocks for test in block.tests):
        return []
    cost = estimate.cost(root for block, _ in blocks for root in block.exprs)
    if (copies := min(copies, TUNING.partition_budget // (1 + cost))) < 3 or not (changes := _changes(loop, blocks)):
        return []
    if borders := {change: outcome for change in changes if (outcome := _usual(change.test))}:
        return _by_borders(loop, borders, copies)
    test, low, high, early = changes[0]
    # Bounds tests hold in the steady part of a loop, so that side gets more.
    before, after = (copies * 2 // 3, copies // 3)[:: 1 if early is TRUE else -1]
    return [
        (_part(loop, None, low, _assuming(loop.body, {test: early})), before),
        *([(_part(loop, low, high, loop.body), 0)] if low is not high else []),
        (_part(loop, high, None, _assuming(loop.body, {test: logic.negate(early)})), after),
    ]


def _changes(loop: Loop, blocks: Iterable[tuple[Block, Path]]) -> list[_Change]:
    found: dict[Op, _Change] = {}
    for block, path in blocks:
        lanes = [inner.var for inner in path if inner.kind in (Kind.VECTOR, Kind.UNROLLED)]
        deeper = {inner.var for inner in path}.difference(lanes)
        for test in block.tests:
            if loop.var not in test.free or test in found or test.reads or not deeper.isdisjoint(test.free):
                continue
            # A clamp costs little, unless it makes a gather of a vector.
            if test.name != "nonneg" and not (path and path[-1].kind is Kind.VECTOR and path[-1].var in test.free):
                continue
            if loop.most < TUNING.fewest_partitioned_vectors and not test.free.isdisjoint(lanes):
                continue
            match [limit_on(loop.var, Op("nonneg", (end,), BOOL)) for end in index.span(_gap(test), lanes) or ()]:
                case [(always, True), (sometimes, _)]:
                    found[test] = _Change(test, sometimes, always, FALSE)
                case [(always, False), (sometimes, _)]:
                    found[test] = _Change(test, always, sometimes, TRUE)
    return list(found.values())


def _gap(test: Op) -> Expr:
    """What is at least 0 where the test holds. A clamp holds where its first operand is the lesser."""
    return test.operands[0] if test.name == "nonneg" else index.sub(*test.operands[::-1])


def _usual(test: Op) -> Expr | None:
    """Its outcome at nearly all points of the loops around it, if it has one."""
    gap = _gap(test)
    if (span := index.span(gap, [var for var in gap.free if var.extent is not None])) is None:
        return None
    fails, holds = estimate.size(index.mul(span[0], -1)), estimate.size(index.add(span[1], 1))
    return None if TUNING.thin_border * min(fails, holds) > max(fails, holds) else TRUE if holds > fails else FALSE


def _by_borders(loop: Loop, usual: Mapping[_Change, Expr], copies: int) -> list[tuple[Loop, int]]:
    """One steady part is clear of them all, however many taps a window has."""
    starts = [change.high for change, outcome in usual.items() if outcome is not change.early]
    stops = [change.low for change, outcome in usual.items() if outcome is change.early]
    low = functools.reduce(index.maximum, starts) if starts else None
    high = functools.reduce(index.minimum, stops) if stops else None
    high = index.maximum(low, high) if low and high else high
    steady = _assuming(loop.body, {change.test: outcome for change, outcome in usual.items()})
    return [
        *([(_part(loop, None, low, loop.body), 0)] if low else []),
        (_part(loop, low, high, steady), copies - 2),
        *([(_part(loop, high, None, loop.body), 0)] if high else []),
    ]


def _assuming(nodes: Iterable[Node], outcomes: Mapping[Expr, Expr]) -> tuple[Node, ...]:
    known: dict[Expr, Expr] = {}
    for test, outcome in outcomes.items():
        if isinstance(test, Op) and test.name in ("min", "max"):
            known[test] = test.operands[(outcome is TRUE) == (test.name == "max")]
        else:
            known |= {test: outcome, logic.negate(test): logic.negate(outcome)}
    common = frozenset.intersection(*(test.free for test in outcomes))
    return tree.map_blocks(
        lambda block: block.with_exprs(rewrite(block.exprs, known.get, lambda e: common <= e.free)), nodes
    )
