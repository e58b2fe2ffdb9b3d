"""What must hold of every tree of loops. A failure is a fault of the compiler, not of the user."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from adjoin.ir.dtypes import BOOL
from adjoin.ir.expr import Var
from adjoin.ir.verify import verify_exprs, verify_store
from adjoin.loops import tree
from adjoin.loops.tree import Block, Buffer, If, Kind, LoopProgram, Node, Path


def verify_loops(program: LoopProgram) -> None:
    _verify_nodes(program.nodes, ())
    placed = list(tree.blocks(program.nodes))
    # Where a loop was cut and one piece written out, a buffer is local in one place and not in another.
    uses = {
        (access.buffer, any(access.buffer in loop.locals for loop in path), access.is_write)
        for block, path in placed
        for access in block.accesses
    }
    for buffer, is_local, _ in uses:
        is_set = buffer.slot is not None or (buffer, is_local, True) in uses
        assert is_set or (buffer, not is_local, True) in uses, f"the temporary {buffer.name!r} is never written"
        assert is_set, f"{buffer.name!r} is used outside the loop that holds it"


def _verify_nodes(nodes: Iterable[Node], path: Path) -> None:
    bound = {loop.var for loop in path} | {var for loop in path for var in loop.digit.free}
    for node in nodes:
        if isinstance(node, Block):
            verify_block(node, bound)
            for loop in (loop for loop in path if loop.kind is Kind.PARALLEL):
                assert loop.var not in node.over, f"the tasks of {loop.var.name!r} reduce into one element"
            continue
        assert not path or path[-1].kind is not Kind.VECTOR, f"the vector loop {path[-1].var.name!r} is not innermost"
        if isinstance(node, If):
            assert node.condition.dtype is BOOL, "a condition is not a bool"
            verify_exprs("a condition", [node.condition], bound)
            _verify_nodes(node.body, path)
        else:
            assert node.var not in bound, f"the loop {node.var.name!r} is inside itself"
            verify_exprs(node.var.name, [node.var.size, *node.starts, *node.limits], bound)
            is_counted = node.kind in (Kind.VECTOR, Kind.TRANSPOSED, Kind.UNROLLED)
            assert not is_counted or node.most <= 2**20, f"the {node.kind.value} loop {node.var.name!r} has no bound"
            _verify_nodes(node.body, (*path, node))


def verify_block(block: Block, axes: Collection[Var]) -> None:
    name = block.targets[0].name if block.targets else "a prefetch"
    verify_exprs(name, [*block.exprs, *block.over], axes)
    assert all(isinstance(access.buffer, Buffer) for access in block.accesses), f"{name!r} reads a tensor of the graph"
    assert block.reducer or not block.over, f"{name!r} has axes to reduce over, but no reducer"
    # So a pass that reshapes one output of a block must reshape the others alike.
    for target, value in zip(block.targets, block.values, strict=bool(block.targets)):
        verify_store(target.name, target.shape, block.indices, block.guard)
        assert block.over or target.dtype is value.dtype, f"{target.name!r} is {target.dtype}, but gets {value.dtype}"
