"""The code of a CUDA executable: its kernels, and the commands that launch them at the sizes of a call."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from adjoin import launches
from adjoin.codegen.gpu import GpuModule
from adjoin.driver import shapes
from adjoin.driver.shapes import Sizes
from adjoin.driver.target import LLVM
from adjoin.ir.expr import Var
from adjoin.loops import tree
from adjoin.loops.tree import STATUS, Block, Kind, Loop, LoopProgram, Node
from adjoin.machine import Gpu
from adjoin.runtime.cuda import ptx
from adjoin.schedule.gpu import library

_ENDLESS = 2**62  # steps


class GpuKernels:
    def __init__(
        self, lowered: LoopProgram, sizes: Sequence[Var], array_count: int, machine: Gpu, overwritten: Mapping[int, int]
    ) -> None:
        self.overwritten = overwritten
        lowered = replace(lowered, nodes=tree.map_blocks(_unlabelled, lowered.nodes))
        self._lowered, self._module = lowered, GpuModule(lowered, sizes, array_count, machine)
        self.has_kernels = bool(self._module.kernels)
        self.ir = LLVM.after(GpuModule.llvm_ir, self._module.llvm_ir())
        self.ptx = ptx.compiled(self.ir, machine)

    def work(self, sizes: Sizes) -> launches.Work:
        lowered, known = self._lowered, shapes.with_derived(sizes, self._lowered.derived)
        checks = any(target.slot == STATUS for target in tree.written_in(lowered.nodes))
        commands = tuple(self._commands(lowered.nodes, known))
        return launches.Work(commands, shapes.value(lowered.placement.scratch_bytes, known), checks)

    def _commands(self, nodes: Iterable[Node], sizes: Sizes) -> Iterator[launches.Command]:
        for node in nodes:
            assert isinstance(node, Loop)
            if node.kind is Kind.LIBRARY:
                yield from self._product(node, sizes)
            elif node.kind.is_time:
                yield from self._repeats(node, sizes)
            elif blocks := shapes.value((kernel := self._module.kernels[node]).blocks, sizes):
                given = tuple(sizes[var] for var in kernel.sizes)
                yield launches.Launch(kernel.name, blocks, kernel.threads, kernel.arrays, given, kernel.shared_bytes)

    def _repeats(self, loop: Loop, sizes: Sizes) -> Iterator[launches.Repeat]:
        *body, last = loop.body
        if isinstance(last, Block):
            [done] = tree.read_in([last])
            place = self._module.array_count, shapes.value(self._lowered.placement.offsets[done], sizes)
            yield launches.Repeat(range(_ENDLESS), tuple(self._commands(body, sizes)), place)
            return
        steps = range(*shapes.evaluate([loop.start, loop.stop], sizes))[:: -1 if loop.kind is Kind.BACKWARD else 1]
        if not _differs_by_step(loop):
            yield launches.Repeat(steps, tuple(self._commands(loop.body, sizes)))
            return
        for step in steps:
            yield launches.Repeat(range(step, step + 1), tuple(self._commands(loop.body, {**sizes, loop.var: step})))

    def _product(self, node: Loop, sizes: Sizes) -> Iterator[launches.Command]:
        [(block, path)] = tree.blocks([node])
        gemm = library.gemm(block, [loop.var for loop in path])
        assert gemm is not None
        m, n, k, batch = shapes.evaluate(gemm.sizes, sizes)
        if m and n and batch:
            a, b, c = (self._matrices(operand, sizes) for operand in gemm.operands)
            yield launches.Gemm(a, b, c, m, n, k, batch)

    def _matrices(self, operand: library.Matrices, sizes: Sizes) -> launches.Matrices:
        buffer, array = operand.buffer, operand.buffer.slot
        offset, leading, between = shapes.evaluate([operand.offset, operand.leading, operand.batch_stride], sizes)
        if array is None:
            array = self._module.array_count
            offset += shapes.value(self._lowered.placement.offsets[buffer], sizes) // buffer.dtype.bytes
        return launches.Matrices(array, buffer.dtype.name, offset, leading, between, operand.transposed)


def _unlabelled(block: Block) -> Block:
    """Its labels would keep the whole graph alive. A barrier has none, and is known by its identity."""
    return replace(block, stages=()) if block.stages else block


def _differs_by_step(loop: Loop) -> bool:
    """Whether the commands themselves depend on the step. A kernel is told its step, but cuBLAS and a loop are not."""
    inside = (inner for _, path in tree.blocks(loop.body) for inner in itertools.takewhile(_is_on_host, path))
    return any(inner.kind is Kind.LIBRARY or loop.var in inner.stop.free for inner in inside)


def _is_on_host(loop: Loop) -> bool:
    return loop.kind is not Kind.PARALLEL
