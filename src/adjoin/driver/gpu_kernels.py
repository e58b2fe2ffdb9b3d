"""The CUDA target on the compiler's side, from a request to kernels and the commands that launch them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from adjoin import launches
from adjoin.codegen.gpu import GpuModule
from adjoin.driver import plans, shapes
from adjoin.driver.shapes import Sizes
from adjoin.ir import memo
from adjoin.ir.expr import Expr, Var
from adjoin.loops import tree
from adjoin.loops.tree import STATUS, Kind, Loop, Node
from adjoin.runtime.cuda import ptx
from adjoin.schedule.gpu import library
from adjoin.schedule.request import Request


class GpuKernels:
    @memo.forgetting()
    def __init__(self, request: Request) -> None:
        self._lowered = plans.lowered(request)
        self._module = GpuModule(
            self._lowered, request.sizes, len(request.inputs) + len(request.outputs), request.machine
        )
        self.ir = plans.LLVM.after(GpuModule.llvm_ir, self._module.llvm_ir())
        self.ptx = ptx.compiled(self.ir, request.machine)

    def work(self, sizes: Sizes) -> launches.Work:
        lowered, known = self._lowered, dict(sizes)
        for var, value in lowered.derived.items():
            known[var] = _value(value, known)
        checks = any(target.slot == STATUS for block, _ in tree.blocks(lowered.nodes) for target in block.targets)
        commands = tuple(self._commands(lowered.nodes, known))
        return launches.Work(commands, _value(lowered.placement.scratch_bytes, known), checks)

    def _commands(self, nodes: Iterable[Node], sizes: dict[Var, int]) -> Iterator[launches.Command]:
        for node in nodes:
            assert isinstance(node, Loop)
            if node.kind is Kind.LIBRARY:
                yield from self._product(node, sizes)
            elif node.kind.is_time:
                steps = range(_value(node.stop, sizes))[:: -1 if node.kind is Kind.BACKWARD else 1]
                yield launches.Repeat(steps, tuple(self._launches(node.body, sizes)))
            else:
                yield from self._launches([node], sizes)

    def _launches(self, nodes: Iterable[Node], sizes: dict[Var, int]) -> Iterator[launches.Launch]:
        for node in nodes:
            assert isinstance(node, Loop)
            kernel = self._module.kernels[node]
            if blocks := _value(kernel.blocks, sizes):
                given = tuple(sizes[var] for var in kernel.sizes)
                yield launches.Launch(kernel.name, blocks, kernel.threads, kernel.arrays, given)

    def _product(self, node: Loop, sizes: dict[Var, int]) -> Iterator[launches.Command]:
        [(block, path)] = tree.blocks([node])
        gemm = library.gemm(block, [loop.var for loop in path])
        assert gemm is not None
        m, n, k, batch = shapes.evaluate(gemm.sizes, sizes)
        if m and n and batch:
            a, b, c = (self._matrices(operand, sizes) for operand in gemm.operands)
            yield launches.Gemm(a, b, c, m, n, k, batch)

    def _matrices(self, operand: library.Matrices, sizes: dict[Var, int]) -> launches.Matrices:
        buffer, array = operand.buffer, operand.buffer.slot
        offset, leading, between = shapes.evaluate([operand.offset, operand.leading, operand.batch_stride], sizes)
        if array is None:
            array = self._module.array_count
            offset += _value(self._lowered.placement.offsets[buffer], sizes) // buffer.dtype.bytes
        return launches.Matrices(array, buffer.dtype.name, offset, leading, between, operand.transposed)


def _value(expr: Expr, sizes: Sizes) -> int:
    return shapes.evaluate([expr], sizes)[0]
