"""Accesses whose lanes lie close together in a fixed pattern, such as `x[i // 2]`: whole vectors and shuffles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from adjoin.ir import index, poly
from adjoin.ir.expr import Const, Expr, Op, Poly, Var, postorder
from adjoin.ir.rewrite import substitute
from adjoin.loops.tree import Block

LONGEST_SHUFFLED_STRIDE = 4  # up to this many elements for each lane, a read is shuffled, and past it gathered
_SAMPLE = 16


def picks(offset: Expr, lane: Var, count: int) -> tuple[int, ...] | None:
    """What each of `count` lanes adds to `offset`, if those are constants that lie close together."""
    found = _sampled(offset, lane, count)
    return found if found and max(found) - min(found) < LONGEST_SHUFFLED_STRIDE * count else None


def mean_step(offset: Expr, axis: Var) -> float | None:
    """Over the first few positions of an axis along which `offset` moves unevenly, if nothing else decides it."""
    found = _sampled(offset, axis, _SAMPLE + 1)
    return max(sum(abs(b - a) for a, b in itertools.pairwise(found)) / _SAMPLE, 1) if found else None


def _sampled(offset: Expr, lane: Var, count: int) -> tuple[int, ...] | None:
    own = _moved_by(offset, lane)
    if own.reads or own.free != {lane}:
        return None
    values: dict[Expr, list[int]] = {lane: list(range(count))}
    for node in postorder([own], lambda node: node is not lane):
        match node:
            case Const(number):
                values[node] = [number] * count
            case Op("quotient", (a, Const(divisor))) if divisor > 0:
                values[node] = [n // divisor for n in values[a]]
            case Poly(terms=terms):
                values[node] = [
                    sum(scale * math.prod(values[atom][n] for atom in atoms) for atoms, scale in terms.items())
                    for n in range(count)
                ]
            case _:
                return None
    return tuple(values[own])


def span(offset: Expr, axis: Var, lanes: int) -> int | None:
    """How many elements one vector along `axis` reaches over, if every vector has the same such pattern."""
    own = _moved_by(offset, axis)
    if own.reads:
        return None
    vector, lane = Var("vector", index.ceildiv(axis.size, lanes)), Var("lane", index.of(lanes))
    first = index.ZERO if axis.size.interval[1] <= lanes else index.mul(vector, lanes)
    found = picks(substitute(own, {axis: index.add(first, lane)}), lane, lanes)
    return max(found) - min(found) + 1 if found else None


def interleaved(blocks: Iterable[Block]) -> Iterator[Sequence[Block]]:
    """The blocks, in runs that store neighbouring elements, as those for `y[i, 0]` and `y[i, 1]` do."""
    run: list[Block] = []
    for block in blocks:
        if run and not (len(run) < LONGEST_SHUFFLED_STRIDE and _follows(block, run[-1])):
            yield run
            run = []
        run.append(block)
    if run:
        yield run


def _follows(block: Block, last: Block) -> bool:
    if len(block.targets) != 1 or block.targets != last.targets or block.guard is not last.guard:
        return False
    if block.reducer or last.reducer or index.sub(block.accesses[0].offset, last.accesses[0].offset) is not index.ONE:
        return False
    # Its value is computed before the others are stored, so it may read only its own element, and earlier steps.
    reads = (access for access in block.accesses if access.buffer in block.targets and access.indices != block.indices)
    return all(any(read.indices[at] is not block.indices[at] for at in read.buffer.rings) for read in reads)


def _moved_by(offset: Expr, axis: Var) -> Expr:
    return poly.node({atoms: n for atoms, n in poly.terms(offset).items() if any(axis in a.free for a in atoms)})
