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
from adjoin.codegen.module import Module
from adjoin.driver import prepared, shapes
from adjoin.driver.executable import Executable, Run
from adjoin.driver.shapes import Sizes
from adjoin.driver.target import LLVM, Target
from adjoin.errors import OutOfMemoryError
from adjoin.ir import index, memo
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
    fixed_scratch: int | None  # bytes, unless the code works them out from the sizes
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
        if (count := self.fixed_scratch) is None:
            count = int(_Measure(self.library.address("adjoin_scratch"))((ctypes.c_int64 * len(sizes))(*sizes)))
        if not 0 <= count <= host.memory_bytes():
            raise no_room()
        return count


class CpuTarget(Target[Cpu]):
    pipeline, loop_passes, has_variants = planner.CPU, lowering.CPU, True

    def model(self, host: Cpu, gpu: int) -> Cpu:
        return host

    @memo.forgetting()
    def emit(self, request: Request, machine: Cpu) -> str:
        return self._module(request, machine, self.plan(request, machine)).text()

    def _module(self, request: Request, machine: Cpu, plan: Plan, deal: Callable[[Module], object] = id) -> Module:
        preparation = self.lower(request, machine, plan.preparation) if plan.prepared else None
        lowered, count = self.lower(request, machine, plan), len(request.inputs) + len(request.outputs)
        module = llvm_ir(lowered, preparation, request.sizes, count, machine, deal)
        LLVM.after(llvm_ir, module.text())
        return module

    @memo.forgetting()
    def _start(self, request: Request, machine: Cpu, dealer: _Dealer) -> tuple[Any, ...]:
        """Deals out all the code, and gives what the cache must keep beside it."""
        plan = self.plan(request, machine)
        module = self._module(request, machine, plan, dealer.deal_if_long)
        dealer.deal(module)
        recipes = {nest.blocks[0].targets[0].slot: tuple(prepared.recipe(nest)) for nest in plan.prepared}
        return index.static(module.lowered.placement.scratch_bytes), dict(plan.overwritten), recipes

    def compile(self, request: Request, machine: Cpu) -> Code:
        def make() -> bytes:
            count = min(machine.threads, TUNING.most_compilers)
            with native.Compiler(machine, count) as compiler:
                # While LLVM is still at work the plan is freed and, the first time, the runtime is made.
                facts = self._start(request, machine, _Dealer(compiler, count))
                threads.parallel_for_address()
                return marshal.dumps((tuple(compiler.codes()), *facts))

        key = request.key()
        # Code from the disk would leave nothing to print.
        made = make() if dumps.dumped_levels() else cache.fetch(key, machine, make)
        objects, scratch, overwritten, recipes = marshal.loads(made)
        values = (getattr(tensor.stage, "value", None) for tensor in request.inputs)
        constants = {slot: value for slot, value in enumerate(values) if value is not None}
        return Code(objects, key, machine, scratch, overwritten, recipes, constants)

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


@dataclass
class _Dealer:
    """Hands the finished functions of a module to LLVM, while the rest are being written."""

    compiler: native.Compiler
    threads: int
    count: int = 0  # of the functions so far
    length: int = 0

    def deal_if_long(self, module: Module) -> None:
        # Pieces grow with the module, since each costs as much to set up and only the last few are waited for.
        least = TUNING.least_piece + self.length // (2 * self.threads)
        if self.threads > 1 and sum(map(len, module.functions[self.count :])) >= least:
            self.deal(module)

    def deal(self, module: Module) -> None:
        if self.count < len(module.functions):
            self.compiler.start(piece := module.piece(self.count))
            self.count, self.length = len(module.functions), self.length + len(piece)


CPU = CpuTarget("cpu")
