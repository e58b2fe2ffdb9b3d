"""Assembles PTX with NVIDIA's ptxas, which needs no GPU."""

import functools
import importlib.metadata
import os
import re
import shutil
import subprocess
from typing import NamedTuple

_FIGURES = re.compile(
    r"Compiling entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


class Figures(NamedTuple):
    kernel: str
    stack_bytes: int
    spill_stores: int  # in bytes
    spill_loads: int
    registers: int

    @property
    def spills(self):
        return self.spill_stores + self.spill_loads

    @property
    def most_threads(self):
        """A multiprocessor has four files of 16,384 registers, and a thread takes them in eights."""
        return min(1024, 4 * 32 * (16384 // (32 * -(-self.registers // 8) * 8)))


@functools.cache
def _program():
    try:
        package = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12")
    except importlib.metadata.PackageNotFoundError:
        if found := shutil.which("ptxas"):
            return found
        raise FileNotFoundError('ptxas is not on the PATH. Install Adjoin with its extra "test".') from None
    return str(package.locate_file("nvidia/cuda_nvcc/bin/ptxas"))


@functools.lru_cache(maxsize=64)
def assemble(ptx, arch):
    """The figures of each kernel, by its name. `arch` is such as "sm_80"."""
    command = [_program(), f"--gpu-name={arch}", "--verbose", f"--output-file={os.devnull}", "-"]
    done = subprocess.run(command, input=ptx, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"ptxas refused the PTX for {arch}:\n{done.stderr}"
    kernels = {name: Figures(name, *map(int, numbers)) for name, *numbers in _FIGURES.findall(done.stderr)}
    assert set(kernels) == set(re.findall(r"\.entry (\w+)", ptx)), f"cannot read ptxas's report:\n{done.stderr}"
    return kernels
