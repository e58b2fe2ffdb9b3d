"""The CPU target: object code, which is loaded into this process."""

from __future__ import annotations

import ctypes
import marshal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from adjoin import dumps, lowering
from adjoin.codegen.cpu import llvm_ir
from adjoin.codegen.function import Module
from adjoin.driver import shapes
from adjoin.driver.executable import Executable, Run
from adjoin.driver.shapes import Sizes
from adjoin.driver.target import LLVM, Target
from adjoin.errors import OutOfMemoryError
from adjoin.ir import memo
from adjoin.machine import Cpu
from adjoin.once import cached_property
from adjoin.runtime import cache, host, interrupts, launch, memory, native, threads
from adjoin.schedule import planner
from adjoin.schedule.request import Request
from adjoin.tuning import TUNING

_Measure = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


@dataclass(frozen=True, eq=False)
class Code:
    objects: tuple[bytes, ...]
    key: str  # a digest of what it computes, which is the same in every process
    machine: Cpu
    overwritten: Mapping[int, int]

    @cached_property
    def library(self) -> native.Library:
        has_while_loop = any(interrupts.SYMBOLS[0].encode() in one for one in self.objects)
        return native.Library(*self.objects, imports=interrupts.addresses() if has_while_loop else None)

    def scratch_bytes(self, sizes: Sequence[int], no_room: Callable[[], Exception]) -> int:
        count: int = _Measure(self.library.address("adjoin_scratch"))((ctypes.c_int64 * len(sizes))(*sizes))
        if not 0 <= count <= host.memory_bytes():
            raise no_room()
        return count


class CpuTarget(Target[Cpu]):
    pipeline, loop_passes, has_variants = planner.CPU, lowering.CPU, True

    def model(self, host: Cpu, gpu: int) -> Cpu:
        return host

    def emit(self, request: Request, machine: Cpu) -> str:
        return self._module(request, machine)[0].text()

    @memo.forgetting()
    def _module(self, request: Request, machine: Cpu) -> tuple[Module, Mapping[int, int]]:
        count, plan = len(request.inputs) + len(request.outputs), self.plan(request, machine)
        module = llvm_ir(self.lower(request, machine, plan), request.sizes, count, machine)
        LLVM.after(llvm_ir, module.text())
        return module, plan.overwritten

    def compile(self, request: Request, machine: Cpu) -> Code:
        def make() -> bytes:
            module, overwritten = self._module(request, machine)
            count = min(sum(map(len, module.functions)) // TUNING.least_piece, machine.threads, TUNING.most_pieces)
            objects = native.object_codes(module.pieces(count), machine, products=sum(map(len, module.products)))
            return marshal.dumps((tuple(objects), dict(overwritten)))

        key = request.key()
        # Code from the disk would leave nothing to print.
        objects, overwritten = marshal.loads(make() if dumps.dumped_levels() else cache.fetch(key, machine, make))
        return Code(objects, key, machine, overwritten)

    def load(self, executable: Executable, sizes: Sizes, no_room: Callable[[], Exception]) -> Run:
        threads.adopt_pytorch()
        values, constants = [sizes[var] for var in executable.signature.sizes], executable.constants
        run = launch.bind(executable.code.library, values, executable.takes_views)
        scratch_bytes = executable.code.scratch_bytes(values, no_room)
        if not constants and not scratch_bytes and not values:
            return run
        scratch, count = memory.aligned_allocator(scratch_bytes), len(executable.signature.inputs)

        def call(*arrays: Any) -> int:
            try:
                return run(*arrays[:count], *constants, *arrays[count:], scratch())
            except MemoryError:
                raise no_room() from None

        return call

    def scratch_bytes(self, executable: Executable, sizes: Sizes, no_room: Callable[[], Exception]) -> int:
        values = [sizes[var] for var in executable.signature.sizes]
        count: int = executable.code.scratch_bytes(values, no_room)
        return count

    @memo.forgetting()
    def no_room(self, request: Request, machine: Cpu, sizes: Sizes) -> OutOfMemoryError:
        """Code does not name its temporaries, so the plan is made again to find the largest."""
        lowered = self.lower(request, machine)
        return shapes.no_room_for_temporaries(lowered.placement.offsets, shapes.with_derived(sizes, lowered.derived))


CPU = CpuTarget("cpu")
