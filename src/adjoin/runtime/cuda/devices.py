"""The GPUs that this process can use."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from adjoin.errors import DeviceError
from adjoin.runtime.cuda.driver import Driver

_OLDEST_CAPABILITY = 70  # the first on which the lanes of a warp may diverge and still shuffle

# For the whole process, since PyTorch runs a backward pass on a thread of its own.
_replacements: list[Sequence[Driver]] = []


def has_gpu() -> bool:
    """Whether `target="cuda"` can run: the extra `cuda12` or `cuda13` is installed, and NVIDIA's driver finds a GPU."""
    try:
        get(0)
    except DeviceError:
        return False
    return True


def get(ordinal: int) -> Driver:
    """The GPU that PyTorch calls cuda:`ordinal`, or a DeviceError that says why it cannot be used."""
    drivers = _in_use()
    if isinstance(drivers, str):
        raise DeviceError(f'{drivers} Or run on the CPU, with target="cpu" and arrays in its memory.')
    if ordinal >= len(drivers):
        raise DeviceError(f"there is no GPU cuda:{ordinal}: the driver has {len(drivers)}. Check CUDA_VISIBLE_DEVICES.")
    gpu = drivers[ordinal]
    if gpu.capability < _OLDEST_CAPABILITY:
        raise DeviceError(f"the {gpu.name} is sm_{gpu.capability}. Use a GPU of sm_{_OLDEST_CAPABILITY} or later.")
    return gpu


def describe() -> str:
    """One line: each GPU, or why there is none."""
    drivers = _in_use()
    if isinstance(drivers, str):
        return f"none: {drivers}"
    return "; ".join(f"{gpu.name} (sm_{gpu.capability}, {gpu.processors} multiprocessors)" for gpu in drivers)


@contextmanager
def use(*drivers: Driver) -> Iterator[None]:
    """Within this block, these are the only GPUs."""
    _replacements.append(drivers)
    try:
        yield
    finally:
        _replacements.pop()


def _in_use() -> Sequence[Driver] | str:
    return _replacements[-1] if _replacements else _real()


@functools.cache
def _real() -> Sequence[Driver] | str:
    """The GPUs, or why there are none."""
    try:
        from adjoin.runtime.cuda import nvidia
    except ImportError as error:
        return (
            f"the CUDA target needs the package cuda-bindings ({error}). "
            'Install Adjoin with its extra "cuda12" or "cuda13", for the CUDA version that nvidia-smi shows.'
        )
    try:
        return nvidia.find()
    except (RuntimeError, MemoryError) as error:  # ours, or that of the bindings when there is no driver to load
        return f"no NVIDIA GPU can be used ({str(error).rstrip('.')}). Check that nvidia-smi shows one."
