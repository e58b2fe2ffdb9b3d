"""Lets a worker list its own rows of a scatter before it adds them. A branch on each row would be a toss of a coin.

for i in range(n):                              for i.chunk:
    if ids[i] is the worker's:          ->          count = 0
        for j: y[ids[i], j] += x[i, j]              for i in that chunk: kept[count] = i; count += ids[i] is …
                                                    for at in range(count):
                                                        for j: y[ids[kept[at]], j] += x[kept[at], j]
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from adjoin.ir import build, index, logic
from adjoin.ir.dtypes import INT64
from adjoin.ir.expr import Expr, Var, loads
from adjoin.ir.records import replace
from adjoin.ir.rewrite import substitute
from adjoin.loops import tree
from adjoin.loops.tree import Block, Buffer, If, Kind, Loop, LoopProgram, Node
from adjoin.tuning import TUNING


def sift_own_rows(program: LoopProgram, machine: object) -> LoopProgram:
    def changed(node: Node) -> Node:
        if isinstance(node, Loop) and node.kind is Kind.PARALLEL:
            return replace(node, body=tuple(_sifted(node.body, node.var)))
        return node

    return replace(program, nodes=tuple(map(changed, program.nodes)))


def _sifted(nodes: Iterable[Node], worker: Var) -> Iterator[Node]:
    for node in nodes:
        if isinstance(node, If):
            yield replace(node, body=tuple(_sifted(node.body, worker)))
        elif not isinstance(node, Loop) or node.kind is not Kind.SERIAL or not (tests := _tests(node, worker)):
            yield node
        elif not (inside := {loop.var for _, path in tree.blocks(node.body) for loop in path}).isdisjoint(
            logic.both(*(test for test in tests if worker in test.free)).free
        ):
            yield replace(node, body=tuple(_sifted(node.body, worker)))
        else:
            yield _by_lists(node, [test for test in tests if inside.isdisjoint(test.free)])


def _tests(loop: Loop, worker: Var) -> list[Expr]:
    """What all its blocks test of data, if that says whose a row is."""
    blocks = [block for block, _ in tree.blocks([loop])]
    if loop.starts or not all(block.is_scatter for block in blocks):
        return []
    written = {target for block in blocks for target in block.targets}
    first, *others = (logic.conjuncts(block.guard) for block in blocks)
    tests = [test for test in first if test.reads and all(test in some for some in others)]
    tests = [test for test in tests if written.isdisjoint(read.source for read in loads([test]))]
    is_chance = (loop.var in t.free and worker in t.free.difference(*(read.free for read in loads([t]))) for t in tests)
    return tests if any(is_chance) else []


def _by_lists(loop: Loop, tests: list[Expr]) -> Loop:
    name, length = loop.var.name, index.of(TUNING.sifted_rows)
    chunk = Var(f"{name}.chunk", index.ceildiv(loop.var.size, length))
    step, at = Var(f"{name}.step", length), Var(f"{name}.own", length)
    kept, count = Buffer(f"{name}.kept", (length,), INT64), Buffer(f"{name}.count", (), INT64)
    first = index.mul(chunk, length)
    is_own = substitute(logic.both(*tests), {loop.var: index.add(first, step)})
    listing = (
        Block((kept,), (count(),), (index.add(first, step),)),
        Block((count,), (), (index.add(count(), build.cast(is_own, INT64)),)),
    )

    later = index.minimum(index.add(at, TUNING.rows_ahead), index.sub(count(), 1))

    def untested(block: Block) -> Block:
        return replace(block, guard=logic.both(*(one for one in logic.conjuncts(block.guard) if one not in tests)))

    def with_prefetch(node: Node) -> Node:
        """The processor cannot foresee which rows come next."""
        if isinstance(node, Block):
            return node
        if not isinstance(node, Loop) or node.kind is not Kind.VECTOR:
            return replace(node, body=tuple(map(with_prefetch, node.body)))
        accesses = (access for block, _ in tree.blocks([node]) for access in block.accesses)
        reads = (a.buffer(*a.indices) for a in accesses if index.stride(a.offset, node.var) is index.ONE)
        ahead = Block((), (), tuple(dict.fromkeys(read for read in reads if at in read.free)))
        return replace(node, body=(*node.body, *[ahead.substituted({at: later})] * ahead.is_prefetch))

    rows = tuple(map(with_prefetch, tree.substituted(tree.map_blocks(untested, loop.body), {loop.var: kept(at)})))
    return Loop(
        chunk,
        body=(
            Block((count,), (), (index.ZERO,)),
            Loop(step, body=listing, limits=(index.sub(loop.stop, first),)),
            Loop(at, body=rows, limits=(count(),)),
        ),
    )
