"""What a call does with NumPy's arrays besides reading them. This is a `frameworks.Arrays`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.calling.regions import Region

_COMPLEX = {4: np.dtype(np.complex64), 8: np.dtype(np.complex128)}


def as_pairs(array: Any) -> Any:
    # In the array's own byte order.
    return array[..., None].view(array.dtype.str[0] + f"f{array.dtype.itemsize // 2}")


def as_complex(pairs: Any) -> Any:
    return pairs.view(_COMPLEX[pairs.dtype.itemsize])[..., 0]


def region(array: Any) -> Region:
    return Region(array.ctypes.data, array.shape, array.strides, array.itemsize)


def why_unwritable(array: Any) -> str | None:
    return None if array.flags.writeable else "is read-only. Pass a copy"


def on_host(function: Callable[..., None], arrays: Sequence[Any], what: str) -> None:
    function(*arrays)


def store(array: Any, result: Any) -> None:
    if result is not array:
        np.copyto(array, result)  # which does nothing if both are the same memory
