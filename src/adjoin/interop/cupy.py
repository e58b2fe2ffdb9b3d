"""CuPy's arrays as arguments and results. This is a `frameworks.Adapter`, and a `frameworks.GpuArrays`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import cupy

from adjoin.calling import ndarrays, resident
from adjoin.calling.arrays import remember
from adjoin.calling.frameworks import gpu_arrays
from adjoin.calling.operators import Operator
from adjoin.calling.regions import Region
from adjoin.driver.shapes import Sizes
from adjoin.ir import dtypes
from adjoin.ir.dtypes import DType

KEEPS_GRAPH_MEMORY = False
as_pairs, as_complex = ndarrays.as_pairs, ndarrays.as_complex


def describe(array: Any, name: str) -> tuple[tuple[int, ...], str]:
    return array.shape, array.dtype.name


def caller(operator: Operator, sizes: Sizes) -> Callable[[Sequence[Any]], list[Any]]:
    return functools.partial(_call, operator, sizes)


def _call(operator: Operator, sizes: Sizes, arrays: Sequence[Any]) -> list[Any]:
    key = resident.Call, *sizes.values()
    bound: resident.Call = operator.bindings.get(key) or remember(
        operator.bindings, key, resident.Call(operator.program, sizes, gpu_arrays("cupy"))
    )
    return bound.returning(arrays)


def on_host(function: Callable[..., None], arrays: Sequence[Any], what: str) -> None:
    def copy(array: Any) -> Any:
        return resident.downloaded(array, dtypes.parse(array.dtype), gpu_arrays("cupy"), what)

    function(*[copy(array) if isinstance(array, cupy.ndarray) else array for array in arrays])


def gpu_of(array: Any) -> int:
    return int(array.device.id)


def untracked(array: Any, name: str) -> Any:
    return array


def stream(gpu: int) -> int:
    with cupy.cuda.Device(gpu):
        return int(cupy.cuda.get_current_stream().ptr)


def empty(shape: tuple[int, ...], dtype: DType, gpu: int) -> Any:
    with cupy.cuda.Device(gpu):
        return cupy.empty(shape, dtype.numpy)


def address(array: Any) -> int:
    return int(array.data.ptr)


def region(array: Any) -> Region:
    return Region(address(array), array.shape, array.strides, array.dtype.itemsize)


def why_unwritable(array: Any) -> None:
    return None


def store(array: Any, result: Any) -> None:
    if address(result) != address(array):
        write_back(array, result)


def contiguous(array: Any) -> Any:
    if array.flags.c_contiguous:
        return array
    with array.device:
        return cupy.ascontiguousarray(array)


def write_back(out: Any, result: Any) -> None:
    if result is not out:
        with out.device:
            out[...] = result
