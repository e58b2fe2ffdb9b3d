"""Ends a loop where data says that nothing in it has any more to do.

    for k in range(1000):                       ->      for k in range(min(1000, n[i])):
        if k < n[i]: s[i] += x[i, k], over k                if k < n[i]: s[i] += x[i, k], over k

So a ragged sum costs its terms, and a while loop's gradient the steps that were taken.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace

from adjoin.bounds.boxes import limit_of_gap
from adjoin.ir import index, logic
from adjoin.ir.expr import TRUE, Expr, Op, Source, loads
from adjoin.loops import tree
from adjoin.loops.tree import Block, If, Kind, Loop, LoopProgram, Node, Path


def limit_loops(program: LoopProgram, machine: object) -> LoopProgram:
    return _limited(program, lambda loop, outside: loop.kind in (Kind.SERIAL, Kind.FORWARD, Kind.BACKWARD))


def limit_loops_of_threads(program: LoopProgram, machine: object) -> LoopProgram:
    """On a GPU, only the loops that one thread runs by itself, since all must reach each barrier."""

    def is_own(loop: Loop, outside: Path) -> bool:
        inside = (inner for block, path in tree.blocks(loop.body) for inner in path)
        has_threads = any(one.kind is Kind.THREAD for one in inside) or any(b.by_hand for b, _ in tree.blocks([loop]))
        return loop.kind is Kind.SERIAL and not has_threads and any(one.kind is Kind.THREAD for one in outside)

    return _limited(program, is_own)


def _limited(program: LoopProgram, may_limit: Callable[[Loop, Path], bool]) -> LoopProgram:
    def changed(nodes: Iterable[Node], outside: Path) -> Iterator[Node]:
        for node in nodes:
            if isinstance(node, Block) or not any(
                block.guard.reads or block.exists is not TRUE for block, _ in tree.blocks(node.body)
            ):
                yield node
            elif isinstance(node, If):
                yield replace(node, body=tuple(changed(node.body, outside)))
            else:
                loop = _with_bounds(node) if may_limit(node, outside) else node
                yield replace(loop, body=tuple(changed(node.body, (*outside, node))))

    return replace(program, nodes=tuple(changed(program.nodes, ())))


def _with_bounds(loop: Loop) -> Loop:
    """It runs from the least of its blocks' starts to the greatest of their stops."""
    placed = [(block, path) for block, path in tree.blocks(loop.body) if not block.is_prefetch]
    written = {target for block, _ in placed for target in block.targets}
    cuts = [list(_cuts(loop, block, path, written)) for block, path in placed]
    for is_start, field, own, common in (
        (True, "starts", index.maximum, index.minimum),
        (False, "limits", index.minimum, index.maximum),
    ):
        if all(ends := [[cut for cut, side in some if side == is_start] for some in cuts]):
            end = functools.reduce(common, dict.fromkeys(functools.reduce(own, some) for some in ends))
            loop = replace(loop, never_empty=False, **{field: (*getattr(loop, field), end)})  # type: ignore[arg-type]
    return loop


def _cuts(loop: Loop, block: Block, path: Path, written: Container[Source]) -> Iterator[tuple[Expr, bool]]:
    """Where its guard starts or ceases to hold, as `limit_on` says."""
    inner = [one.var for one in path]
    # A reduction with no terms still stores its identity.
    for part in logic.conjuncts(block.exists if block.over and loop.var not in block.over else block.guard):
        reads = loads([part])
        is_fixed = all(read.free.isdisjoint([loop.var, *inner]) and read.source not in written for read in reads)
        # Partitioning deals with the other conditions on indices.
        is_chosen = reads or (part in logic.conjuncts(block.exists) and not block.by_hand)
        if is_chosen and is_fixed and isinstance(part, Op) and part.name == "nonneg":
            span = index.span(part.operands[0], inner)
            yield from filter(None, [span and limit_of_gap(loop.var, span[1])])
