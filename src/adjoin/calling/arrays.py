"""Calls a loaded executable on NumPy arrays of any layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from adjoin.calling import ndarrays, regions
from adjoin.driver import shapes
from adjoin.driver.executable import Loaded, Signature
from adjoin.driver.shapes import Parameter
from adjoin.errors import ArgumentError, DTypeError
from adjoin.runtime import launch, memory

Array = NDArray[Any]
Call = Callable[..., Any]
Value = TypeVar("Value")

MOST_REMEMBERED = 1024


def remember(known: dict[Any, Value], key: Any, value: Value) -> Value:
    """A function that sees endless signatures starts afresh; the disk cache keeps that cheap."""
    if len(known) >= MOST_REMEMBERED:
        known.clear()
    known[key] = value
    return value


def check_dtype(tensor: Parameter, dtype: str) -> None:
    if dtype != tensor.dtype.name:
        raise DTypeError(
            f"the array for {tensor.label} is {dtype}, but it must be {tensor.dtype}. "
            f'Convert it with .astype("{tensor.dtype}"), or declare the tensor with its dtype.'
        )


def _plain(array: Array) -> Array:
    """The array itself if generated code can use it, else a copy."""
    try:
        return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    except MemoryError:
        raise shapes.no_room_for_copy(array.shape, array.nbytes) from None


def returning(loaded: Loaded, examples: Sequence[Array]) -> Callable[..., list[Array]]:
    """A function from arrays with the shapes and dtypes of `examples` to a list of new arrays.

    An output that the code writes in place is not new: it is its input, or a plain copy of that.
    """
    run, allocators = loaded.run, result_allocators(loaded)

    def call(*arrays: Array) -> list[Array]:
        try:
            results = [allocate() for allocate in allocators]
        except MemoryError:
            raise shapes.no_room_for_results(loaded.executable.signature.outputs, loaded.sizes) from None
        if code := run(*arrays, *results):
            if code == launch.NOT_PLAIN:
                code = run(*map(_plain, arrays), *results)
            if code:
                raise loaded.executable.error(code)
        return results

    def overwriting(*arrays: Array) -> list[Array]:
        plain = [a if a.flags.c_contiguous and a.flags.aligned and a.dtype.isnative else _plain(a) for a in arrays]
        try:
            results = [plain[own[at]] if at in own else allocate() for at, allocate in enumerate(allocators)]
        except MemoryError:
            raise shapes.no_room_for_results(loaded.executable.signature.outputs, loaded.sizes) from None
        if code := run(*plain, *results):
            raise loaded.executable.error(code)
        return results

    if own := loaded.executable.overwritten:
        return overwriting
    is_native = all(array.dtype.isnative for array in examples)
    return call if is_native else lambda *arrays: call(*map(_plain, arrays))


def filling(loaded: Loaded) -> Callable[[Sequence[Array], Sequence[Array]], None]:
    """A function of input arrays and output arrays, which it fills. A call that raises leaves them as they were."""
    run, is_staged, allocators = loaded.run, loaded.may_fail_midway, result_allocators(loaded)

    def call(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        _check_outputs(loaded.executable.signature, inputs, outputs)
        written = [allocate() for allocate in allocators] if is_staged else [_plain(out) for out in outputs]
        if code := run(*map(_plain, inputs), *written):
            raise loaded.executable.error(code)
        for out, result in zip(outputs, written, strict=True):
            if result is not out:
                out[...] = result

    return call


def result_allocators(loaded: Loaded) -> list[Callable[[], Array]]:
    outputs = loaded.executable.signature.outputs
    return [memory.allocator(shapes.evaluate(t.shape, loaded.sizes), t.dtype.numpy) for t in outputs]


def _check_outputs(signature: Signature, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    others = list(zip(signature.inputs, inputs, strict=True))
    for tensor, out in zip(signature.outputs, outputs, strict=True):
        if not out.flags.writeable or (not out.flags.c_contiguous and ndarrays.region(out).overlaps_itself):
            raise ArgumentError(
                f"the array for the output {tensor.label} is read-only, or several of its elements share memory. "
                "Pass an array of its own, such as one from np.empty."
            )
        for other, array in others:
            if regions.overlap(out, array):
                raise ArgumentError(
                    f"the array for the output {tensor.label} overlaps the one for {other.name!r}. Nothing was "
                    "written. Pass an array of its own, and copy the result back afterwards."
                )
        others.append((tensor, out))
