"""The targets by name, and the one that generates no code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from adjoin import reference
from adjoin.driver.cpu import CPU, CpuTarget
from adjoin.driver.cuda import CUDA
from adjoin.driver.executable import Executable, Run
from adjoin.driver.shapes import Sizes
from adjoin.driver.target import Target
from adjoin.errors import ArgumentError
from adjoin.machine import Cpu
from adjoin.schedule.request import Request


class _Reference(Target[Cpu]):
    """An interpreter, so its code is the graph itself."""

    def model(self, host: Cpu, gpu: int) -> Cpu:
        return host

    def plan(self, request: Request, machine: Cpu) -> NoReturn:
        raise ArgumentError('the "reference" target has no loops. Use target="cpu" or target="cuda".')

    def emit(self, request: Request, machine: Cpu) -> NoReturn:
        raise ArgumentError('the "reference" target generates no code. Use target="cpu".')

    def compile(self, request: Request, machine: Cpu) -> Request:
        return request

    def load(self, executable: Executable, sizes: Sizes, no_room: Callable[[], Exception]) -> Run:
        request = executable.code
        return functools.partial(reference.fill, request.inputs, request.outputs, sizes, executable.constants)

    def explain(self, request: Request, machine: Cpu, sizes: Sizes) -> str:
        return "The reference target has no plan: it evaluates every stage in full with NumPy."


REFERENCE = _Reference("reference")
_BY_ARRAYS = CpuTarget("by arrays", takes_gpu_arrays=True)
_NAMED: dict[str, Target[Any]] = {target.name: target for target in (CPU, CpuTarget("llvm"), CUDA, REFERENCE)}


def named(name: Any) -> Target[Any]:
    """A function that names no target runs where its arrays are."""
    if name is not None and (not isinstance(name, str) or name not in _NAMED):
        raise ArgumentError(f"the target {name!r} is not known. Use one of {', '.join(map(repr, _NAMED))}.")
    return _NAMED[name] if name else _BY_ARRAYS
