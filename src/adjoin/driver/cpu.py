"""The CPU target, from a request to loaded code."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from adjoin import debugging
from adjoin.codegen.cpu import llvm_ir
from adjoin.driver import oversize, plans, shapes
from adjoin.errors import OutOfMemoryError
from adjoin.ir import memo
from adjoin.machine import Cpu
from adjoin.runtime import cache, launch, memory, native
from adjoin.schedule.request import Request

_Measure = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class Code:
    def __init__(self, request: Request) -> None:
        machine = request.machine

        def make() -> bytes:
            return native.object_code(source(request), machine)

        # Code from the disk would leave nothing to print.
        self.library = native.load(make() if debugging.dumped_levels() else cache.fetch(request.key(), machine, make))
        self._measure = _Measure(self.library.address("adjoin_scratch"))
        self._request = request

    def scratch_bytes(self, sizes: Sequence[int]) -> int:
        count: int = self._measure((ctypes.c_int64 * len(sizes))(*sizes))
        if count < 0:
            raise self._no_room(sizes)
        return count

    def bind(self, sizes: Sequence[int], constants: Sequence[Any]) -> Callable[..., int]:
        """A function of the input arrays and the output arrays. `constants` are the last of the request's inputs."""
        run = launch.bind(self.library, sizes)
        scratch_bytes = self.scratch_bytes(sizes)
        if not constants and not scratch_bytes and not sizes:
            return run
        scratch, count = memory.aligned_allocator(scratch_bytes), len(self._request.inputs) - len(constants)

        def call(*arrays: Any) -> int:
            try:
                return run(*arrays[:count], *constants, *arrays[count:], scratch())
            except MemoryError:
                raise self._no_room(sizes) from None

        return call

    @memo.forgetting()
    def _no_room(self, sizes: Sequence[int]) -> OutOfMemoryError:
        """The code may have come from the disk, so the plan is made again to find what takes the room."""
        lowered, known = plans.lowered(self._request), dict(zip(self._request.sizes, sizes, strict=True))
        for var, value in lowered.derived.items():
            [known[var]] = shapes.evaluate([value], known)
        return oversize.no_room_for_temporaries(lowered.placement.offsets, known)


@memo.forgetting()
def source(request: Request) -> str:
    assert isinstance(request.machine, Cpu)
    count = len(request.inputs) + len(request.outputs)
    return plans.LLVM.after(llvm_ir, llvm_ir(plans.lowered(request), request.sizes, count, request.machine))
