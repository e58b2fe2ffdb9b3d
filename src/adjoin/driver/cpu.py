"""The CPU target: object code, which is loaded into this process."""

from __future__ import annotations

import ctypes
import marshal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adjoin import dumps, lowering
from adjoin.codegen.cpu import llvm_ir, symbol
from adjoin.codegen.function import Module
from adjoin.driver import prepared, shapes
from adjoin.driver.executable import Executable, Run
from adjoin.driver.shapes import Sizes
from adjoin.driver.target import LLVM, Target
from adjoin.errors import OutOfMemoryError
from adjoin.ir import memo
from adjoin.machine import Cpu
from adjoin.once import cached_property
from adjoin.runtime import cache, host, interrupts, launch, memory, native, threads
from adjoin.schedule import planner
from adjoin.schedule.kernels.plan import Plan
from adjoin.schedule.request import Request
from adjoin.tuning import TUNING

_UNUSED = np.zeros(1)
_Measure = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


@dataclass(frozen=True, eq=False)
class Code:
    objects: tuple[bytes, ...]
    key: str  # a digest of what it computes, which is the same in every process
    machine: Cpu
    overwritten: Mapping[int, int]
    recipes: Mapping[int, prepared.Recipe]  # by the slots of the packed copies that it is linked with
    constants: Mapping[int, NDArray[Any]]  # by theirs

    @cached_property
    def library(self) -> native.Library:
        has_while_loop = any(interrupts.SYMBOLS[0].encode() in one for one in self.objects)
        copies = prepared.copies(self.recipes, self.constants)
        imports = {symbol(slot): copy.address for slot, copy in copies.items()}
        imports |= interrupts.addresses() if has_while_loop else {}
        library = native.Library(*self.objects, imports=imports, keeps=copies)
        if copies:
            arrays = (self.constants.get(slot, _UNUSED) for slot in range(max(self.constants) + 1))
            failure = launch.bind(library, (), entry="adjoin_prepare")(*arrays)
            assert not failure
        return library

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
    def _module(self, request: Request, machine: Cpu) -> tuple[Module, Plan]:
        count, plan = len(request.inputs) + len(request.outputs), self.plan(request, machine)
        preparation = self.lower(request, machine, plan.preparation) if plan.prepared else None
        module = llvm_ir(self.lower(request, machine, plan), preparation, request.sizes, count, machine)
        LLVM.after(llvm_ir, module.text())
        return module, plan

    def compile(self, request: Request, machine: Cpu) -> Code:
        def make() -> bytes:
            module, plan = self._module(request, machine)
            count = min(sum(map(len, module.functions)) // TUNING.least_piece, machine.threads, TUNING.most_pieces)
            objects = native.object_codes(module.pieces(count), machine, products=sum(map(len, module.products)))
            recipes = {nest.blocks[0].targets[0].slot: tuple(prepared.recipe(nest)) for nest in plan.prepared}
            return marshal.dumps((tuple(objects), dict(plan.overwritten), recipes))

        key = request.key()
        # Code from the disk would leave nothing to print.
        made = make() if dumps.dumped_levels() else cache.fetch(key, machine, make)
        objects, overwritten, recipes = marshal.loads(made)
        values = (getattr(tensor.stage, "value", None) for tensor in request.inputs)
        constants = {slot: value for slot, value in enumerate(values) if value is not None}
        return Code(objects, key, machine, overwritten, recipes, constants)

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
