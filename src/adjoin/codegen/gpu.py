"""The LLVM module of a plan for a GPU: a kernel for each parallel loop that the host meets.

    void kernelN(ptr…, i64…)    the arrays and the sizes that it uses, and the step of each loop around it

No name of the user's appears in it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import resources
from typing import cast

from adjoin.codegen.accesses import in_memory
from adjoin.codegen.builder import Value, constant, type_of
from adjoin.codegen.function import Function, perfectly_nested
from adjoin.codegen.gpu_blocks import GpuBlocks, GpuInstructions, GpuMemory
from adjoin.codegen.module import Module
from adjoin.ir import index
from adjoin.ir.dtypes import INT32, INT64, UINT8
from adjoin.ir.expr import Expr, Var
from adjoin.launches import MOST_DIRECT
from adjoin.loops import tree
from adjoin.loops.tree import STATUS, Buffer, Kind, Loop, LoopProgram, Node
from adjoin.lowering.chip.kernels import bytes_on_chip
from adjoin.lowering.chip.occupancy import resident_blocks
from adjoin.lowering.storage import WORKER
from adjoin.machine import WIDE_BYTES, Gpu, Machine

_WRITTEN_OUT = ("add_tiny", "exact_fmod")  # the functions that have a file of LLVM IR
_WAVES = 16  # past this many blocks for each that runs at once, a block takes several tiles, one after another
_UNCHANGED = Value("%unchanged", None)  # the scratch memory, for the temporaries that a kernel only reads
_DYNAMIC = f"@dynamic = external addrspace(3) global [0 x i8], align {WIDE_BYTES}"  # what a launch asks for


@dataclass(frozen=True)
class Kernel:
    name: str
    blocks: Expr  # may be 0
    threads: int
    arrays: tuple[int, ...]
    sizes: tuple[Var, ...]
    shared_bytes: int  # that its launch asks for


class GpuModule(Module):
    """The scratch memory and the status follow the call's arrays."""

    def __init__(self, lowered: LoopProgram, sizes: Sequence[Var], array_count: int, machine: Machine) -> None:
        super().__init__(lowered, sizes, array_count, machine)
        self.kernels: dict[Loop, Kernel] = {}
        self.shared: list[str] = []
        self._add(lowered.nodes, ())

    def llvm_ir(self) -> str:
        called = [name for name in _WRITTEN_OUT if any(f"@{name}(" in text for text in self.functions)]
        return self.text([*self.shared, *((resources.files(__package__) / f"{n}.ll").read_text() for n in called)])

    def _add(self, nodes: Iterable[Node], times: tuple[Var, ...]) -> None:
        for node in (node for node in nodes if isinstance(node, Loop)):
            if node.kind.is_time:
                self._add(node.body, (*times, node.var))
            elif node.kind is Kind.PARALLEL:
                self.kernels[node] = _Kernel(self, node, times).finish(f"kernel{len(self.kernels)}")


class _Kernel(Function):
    def __init__(self, module: GpuModule, outer: Loop, times: Sequence[Var]) -> None:
        super().__init__(module, GpuInstructions, GpuMemory)
        self.gpu, self.loops, self.threads = module, perfectly_nested(outer), int(outer.workers.interval[1])
        self.steps = {time: Value(f"%step{at}", INT64) for at, time in enumerate(times)}
        self.arrays: set[int] = set()
        self.sizes: dict[Var, Value] = {}
        self.written = tree.written_in([outer])
        self.reads_scratch = False  # whether it reads a temporary that it does not write
        self.declared_bytes = self.dynamic_bytes = 0  # of shared memory
        self.exprs.variables.update(self.steps)
        self.exprs.variables[tree.thread_number(self.threads)] = thread = self._register("tid")
        self.blocks = GpuBlocks(self.exprs, thread)

    def finish(self, name: str) -> Kernel:
        variables, tiles = self.exprs.variables, index.mul(*(index.maximum(loop.stop, 0) for loop in self.loops))
        variables[WORKER] = self._register("ctaid")
        counts = [self.ops.apply("max", self.bounds(loop)[1], constant(0)) for loop in self.loops]
        total = functools.reduce(functools.partial(self.ops.apply, "mul"), counts)
        with (
            self.builder.when(self.ops.apply("lt", variables[WORKER], total)),
            self.builder.loop(variables[WORKER], total, self.written, self._register("nctaid")) as number,
        ):
            self.bind_digits(self.loops, counts, number)
            self.emit(self.loops[-1].body)
        self.module.functions.append(self._text(name))
        offsets = self.module.lowered.placement.offsets
        has_own_scratch = any(WORKER in offsets[buffer].free for buffer in self.written if buffer in offsets)
        most = self.module.machine.workers * (1 if has_own_scratch else _WAVES)
        arrays = *sorted(self.arrays), *[self.module.array_count] * self.reads_scratch
        return Kernel(name, index.minimum(tiles, most), self.threads, arrays, tuple(self.sizes), self.dynamic_bytes)

    def _text(self, name: str) -> str:
        """The function, with the parameters that a `launches.Launch` gives it."""
        # An array that this kernel only reads overlaps none that it writes, so its loads need not wait for stores.
        # The scratch memory holds both kinds, and so is passed twice.
        changed = {self._number(buffer.slot) for buffer in self.written if buffer.slot is not None}
        unchanged = self.arrays - changed - {self.module.array_count}
        arguments = [*map(_pointer, sorted(self.arrays)), *[_UNCHANGED] * self.reads_scratch, *self.sizes.values()]
        promises = {value.name: "noalias readonly " for value in (*map(_pointer, unchanged), _UNCHANGED)}
        parameters = [f"{value.type} {promises.get(value.name, '')}{value.name}" for value in arguments[:MOST_DIRECT]]
        fetches = "".join(
            f"\n  %at{at} = getelementptr i64, ptr %table, i64 {at}\n  {value.name} = load {value.type}, ptr %at{at}"
            for at, value in enumerate(arguments[MOST_DIRECT:])
        )
        if fetches:
            parameters.append("ptr noalias readonly %table")
        parameters += map(str, self.steps.values())
        shared_bytes = self.declared_bytes + self.dynamic_bytes
        blocks = resident_blocks(self.loops[0], shared_bytes, bool(self.sizes), cast(Gpu, self.module.machine))
        bounds = f'"nvvm.maxntid"="{self.threads}" "nvvm.minctasm"="{blocks}"'
        text = self.builder.text(f"ptx_kernel void @{name}({', '.join(parameters)}) {bounds}", "ret void")
        return text.replace("entry:", f"entry:{fetches}", 1)

    def _register(self, name: str) -> Value:
        number = self.builder.pure(f"call i32 @llvm.nvvm.read.ptx.sreg.{name}.x()", INT32, 0)
        return self.builder.pure(f"zext {number} to i64", INT64, 0)

    def _given(self, size: Var) -> Value:
        return self.sizes.setdefault(size, Value(f"%size{self.module.sizes.index(size)}", INT64))

    def _number(self, slot: int) -> int:
        return self.module.array_count + 1 if slot == STATUS else slot

    def _array(self, slot: int) -> Value:
        self.arrays.add(number := self._number(slot))
        return _pointer(number)

    def _located(self, buffer: Buffer) -> Value:
        placement = self.module.lowered.placement
        if buffer in placement.offsets and buffer not in self.written:
            self.reads_scratch = True
            return self.memory.advanced(_UNCHANGED, UINT8, self.exprs.value(placement.offsets[buffer]))
        return self._in_shared_memory(buffer) if buffer in placement.shared else super()._located(buffer)

    def _in_shared_memory(self, buffer: Buffer) -> Value:
        """Declared while the kernel may, and after that in the memory that its launch asks for."""
        if self.declared_bytes + (nbytes := bytes_on_chip(buffer)) > cast(Gpu, self.module.machine).shared_bytes:
            self.gpu.shared += [_DYNAMIC] * (_DYNAMIC not in self.gpu.shared)
            start = self.builder.pure("addrspacecast ptr addrspace(3) @dynamic to ptr", None, 0)
            self.dynamic_bytes += nbytes
            return self.memory.advanced(start, UINT8, constant(self.dynamic_bytes - nbytes))
        self.declared_bytes += nbytes
        name, count = f"@shared{len(self.gpu.shared)}", int(index.mul(*buffer.shape).interval[1])
        kind = f"[{max(count, 1)} x {type_of(in_memory(buffer.dtype))}]"
        self.gpu.shared.append(f"{name} = internal addrspace(3) global {kind} undef, align {WIDE_BYTES}")
        return self.builder.pure(f"addrspacecast ptr addrspace(3) {name} to ptr", None, 0)

    def _leaves(self, is_done: Expr) -> Value:
        return self.exprs.value(is_done)  # Ctrl-C cannot reach a kernel

    def _loop(self, loop: Loop) -> None:
        if loop.kind is not Kind.THREAD:
            return super()._loop(loop)
        digit = self.exprs.variables[loop.var] = self.exprs.value(loop.digit)
        is_run = index.proves_le(index.add(loop.digit, 1), loop.stop)
        with nullcontext() if is_run else self.builder.when(self.ops.apply("lt", digit, self.bounds(loop)[1])):
            self.emit(loop.body)
        del self.exprs.variables[loop.var]


def _pointer(number: int) -> Value:
    return Value(f"%array{number}", None)
