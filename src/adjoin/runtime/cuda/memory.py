"""The memory on a GPU that no framework owns: copies of NumPy arrays, for one call or for a function's life."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adjoin.errors import DeviceError
from adjoin.runtime.cuda.driver import Driver

# The collector may run while anyone captures a CUDA graph, which a free would break. So it only lists the addresses.
_dead: weakref.WeakKeyDictionary[Driver, list[int]] = weakref.WeakKeyDictionary()


class Constants:
    """The arrays that a function captured."""

    def __init__(self, arrays: Sequence[NDArray[Any]], driver: Driver, stream: int) -> None:
        if driver.is_capturing(stream):
            raise DeviceError(
                "the NumPy arrays that this function uses cannot be copied to the GPU while a CUDA graph is captured. "
                "Call it once before the capture."
            )
        free_dead(driver)
        with ExitStack() as frees:
            self._addresses = [uploaded(driver, array, stream, frees) for array in arrays]
            frees.pop_all()
        self._driver = driver
        self._release = weakref.finalize(self, _dead.setdefault(driver, []).extend, [*filter(None, self._addresses)])

    def addresses(self, stream: int) -> list[int]:
        """For commands on this stream. Nothing tells us when a graph dies, so what one reads stays for good."""
        if self._driver.is_capturing(stream):
            self._release.detach()
        return self._addresses


def free_dead(driver: Driver) -> None:
    """For a caller that is about to allocate and wait anyway."""
    with suppress(IndexError):  # unlike a test for emptiness, this is safe among threads
        while True:
            driver.free(_dead.get(driver, []).pop())


def allocated(driver: Driver, nbytes: int, frees: ExitStack) -> int:
    """An empty array is at the address 0, as it is in PyTorch and CuPy."""
    if not nbytes:
        return 0
    address = driver.allocate(nbytes)
    frees.callback(driver.free, address)
    return address


def uploaded(driver: Driver, array: NDArray[Any], stream: int, frees: ExitStack) -> int:
    if address := allocated(driver, array.nbytes, frees):
        driver.upload(address, np.ascontiguousarray(array), stream)
    return address
