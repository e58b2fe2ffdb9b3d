"""The CUDA target on the host's side, from a request to commands on a stream."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from adjoin import machine
from adjoin.driver.gpu_kernels import GpuKernels
from adjoin.driver.shapes import Sizes
from adjoin.errors import OutOfMemoryError
from adjoin.launches import Gemm
from adjoin.machine import WIDE_BYTES, Machine
from adjoin.runtime.cuda import devices
from adjoin.runtime.cuda.commands import Allocate, Commands
from adjoin.runtime.cuda.driver import DEFAULT_STREAM, Driver
from adjoin.runtime.cuda.memory import Constants, allocated, free_dead, uploaded
from adjoin.schedule.request import Request


def planned_for(request: Request, ordinal: int = 0) -> Request:
    """The request for that GPU, or for the default model where there is none."""
    return replace(request, machine=_model(devices.get(ordinal), True) if devices.has_gpu() else machine.gpu())


def _model(driver: Driver, aligned: bool) -> Machine:
    return machine.gpu(driver.capability, driver.processors, aligned)


class Code:
    """A request, compiled for each kind of GPU that it meets. `constants` are the last of its inputs."""

    def __init__(self, request: Request, constants: Sequence[NDArray[Any]]) -> None:
        self._request, self._constants = request, constants
        self.input_count = len(request.inputs) - len(constants)
        self._compiled: dict[Machine, GpuKernels] = {}
        self._copies: dict[Driver, Constants] = {}

    def source(self, ordinal: int = 0) -> str:
        return self._compile(planned_for(self._request, ordinal).machine).ptx

    def commands(self, driver: Driver, aligned: bool, sizes: Sizes) -> Commands:
        kernels = self._compile(_model(driver, aligned))
        work = kernels.work(sizes)
        if work.scratch_bytes >= 2**63:
            raise OutOfMemoryError("the temporaries of this call need more than 2**63 bytes")
        has_kernels = not all(isinstance(command, Gemm) for command in work.commands)
        return Commands(work, driver, driver.load(kernels.ptx, kernels.ir) if has_kernels else None)

    def constants(self, driver: Driver, stream: int) -> list[int]:
        """Their addresses. They are copied at the first call on each GPU, and stay while this object lives."""
        if not self._constants:
            return []
        copies = self._copies.get(driver) or self._copies.setdefault(driver, Constants(self._constants, driver, stream))
        return copies.addresses(stream)

    def _compile(self, model: Machine) -> GpuKernels:
        if model not in self._compiled:
            self._compiled[model] = GpuKernels(replace(self._request, machine=model))
        return self._compiled[model]


class Bound:
    """Code at the sizes of one signature. Both ways to call it return the code of a failed index check, or 0."""

    def __init__(self, code: Code, sizes: Sizes) -> None:
        self._code, self._sizes = code, sizes
        self._commands: dict[tuple[Driver, bool], Commands] = {}

    def run(self, driver: Driver, addresses: Sequence[int], allocate: Allocate, stream: int) -> int:
        """On the inputs and then the outputs, which are contiguous arrays on the GPU that is current."""
        key = driver, not any([address % WIDE_BYTES for address in addresses])
        commands = self._commands.get(key) or self._commands.setdefault(key, self._code.commands(*key, self._sizes))
        count, constants = self._code.input_count, self._code.constants(driver, stream)
        return commands.run([*addresses[:count], *constants, *addresses[count:]], allocate, stream)

    def copying(self, *arrays: NDArray[Any]) -> int:
        """On NumPy arrays, which are copied to the first GPU and back. The outputs are contiguous."""
        driver, count = devices.get(0), self._code.input_count
        with driver.current(), ExitStack() as frees:
            free_dead(driver)
            inputs = [uploaded(driver, array, DEFAULT_STREAM, frees) for array in arrays[:count]]
            outputs = [allocated(driver, array.nbytes, frees) for array in arrays[count:]]
            code = self.run(driver, inputs + outputs, lambda nbytes: allocated(driver, nbytes, frees), DEFAULT_STREAM)
            for array, address in zip(arrays[count:], outputs, strict=True):
                if address and not code:
                    driver.download(array, address, DEFAULT_STREAM)
        return code
