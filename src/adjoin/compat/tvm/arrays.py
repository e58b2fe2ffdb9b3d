"""`tvm.nd`: arrays with TVM's methods. Their elements are in a NumPy array, whatever their device."""

from __future__ import annotations

from typing import Any

import numpy as np

from adjoin.calling.arrays import Array
from adjoin.compat.errors import Partial
from adjoin.compat.tvm import devices
from adjoin.compat.tvm.devices import Device
from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import dtypes
from adjoin.language import sizes


class NDArray(Partial):
    _stands_for = "tvm.nd.NDArray"

    def __init__(self, elements: Array, device: Device) -> None:
        self._elements = elements
        self.shape, self.dtype = elements.shape, dtypes.parse(elements.dtype).name
        self.device = self.context = self.ctx = device

    def numpy(self) -> Array:
        """A copy."""
        return self._elements.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        source = np.asarray(unwrapped(source_array))
        if source.shape != self.shape:
            raise ShapeError(f"cannot copy the shape {source.shape} into an array of shape {self.shape}. Reshape it.")
        self._elements[...] = source.astype(self._elements.dtype, copy=False)  # which may fail, so it comes first
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, slice) or key != slice(None):
            raise ArgumentError(f"a tvm.nd array is set as a whole, not at {key!r:.80}. Write a[:] = values.")
        self.copyfrom(value)

    def __dlpack__(self, **options: Any) -> Any:
        return self._elements.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._elements.__dlpack_device__()

    def __str__(self) -> str:
        return str(self._elements)

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{self._elements!r}"


def unwrapped(value: Any) -> Any:
    """The NumPy array that shares an array's memory; anything else as it is."""
    if isinstance(value, NDArray):
        return value._elements
    return np.from_dlpack(value) if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) else value


def array(arr: Any, device: Any = None, mem_scope: Any = None, *, ctx: Any = None) -> NDArray:
    """A copy of `arr`."""
    return NDArray(np.array(unwrapped(arr), order="C"), devices.existing(device or ctx))


def empty(shape: Any, dtype: Any = "float32", device: Any = None, mem_scope: Any = None, *, ctx: Any = None) -> NDArray:
    extents = sizes.public(sizes.shape(shape, "the new array"))
    if not all(isinstance(extent, int) for extent in extents):
        raise ShapeError(f"an array cannot have the symbolic shape {extents}. Give numbers.")
    return NDArray(np.empty(extents, dtypes.parse(dtype).numpy), devices.existing(device or ctx))


def from_dlpack(dltensor: Any) -> NDArray:
    """An array that shares the memory of another library's."""
    return NDArray(np.from_dlpack(dltensor), devices.cpu())
