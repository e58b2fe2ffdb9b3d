"""Calls a program on NumPy arrays of any layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from adjoin.calling import ndarrays, regions
from adjoin.driver import shapes
from adjoin.driver.executable import Loaded, Signature
from adjoin.driver.program import Program, Views
from adjoin.driver.shapes import Parameter, Sizes
from adjoin.errors import ArgumentError, DTypeError, OutOfMemoryError
from adjoin.runtime import memory
from adjoin.runtime.launch import NOT_PLAIN, PLAIN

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
    """A copy that is contiguous, aligned and in native byte order."""
    try:
        return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    except MemoryError:
        raise shapes.no_room_for_copy(array.shape, array.nbytes) from None


class Loader:
    """A program at the sizes of one signature. It is loaded for each way in which its arrays lie, when that is met."""

    def __init__(self, program: Program, sizes: Sizes, fills: bool = False) -> None:
        program.checks.run(sizes)
        self.program, self.sizes, self._fills = program, sizes, fills
        self.allocators = [
            memory.allocator(shapes.evaluate(t.shape, sizes), t.dtype.numpy) for t in program.signature.outputs
        ]
        self.contiguous: Loaded | None = None
        self._known: dict[Any, tuple[Loaded, list[int]]] = {}

    def __call__(self, arrays: Sequence[Array]) -> tuple[Loaded, Sequence[Array]]:
        """The code for these arrays, and what to give it: each array itself, or a plain copy."""
        loaded, copied = self.find(arrays)
        if copied:
            arrays = list(arrays)
            for at in copied:
                arrays[at] = _plain(arrays[at])
        return loaded, arrays

    def find(self, arrays: Sequence[Array]) -> tuple[Loaded, list[int]]:
        """The code for these arrays, and the positions of those that must be copied."""
        key = tuple([_is_plain(a) or (a.strides, a.flags.aligned, a.dtype.isnative) for a in arrays])
        return self._known.get(key) or remember(self._known, key, self._load(arrays))

    def _load(self, arrays: Sequence[Array]) -> tuple[Loaded, list[int]]:
        found = views(self.program, arrays)
        copied = [at for at, array in enumerate(arrays) if at not in found and not _is_plain(array)]
        if not found:
            self.contiguous = self.contiguous or self.program.load(self.sizes, self._fills)
            return self.contiguous, copied
        # The captured arrays come between the inputs and the outputs.
        count, captured = len(self.program.signature.inputs), len(self.program.constants)
        slots = {at + captured * (at >= count): view for at, view in found.items()}
        return self.program.load(self.sizes, self._fills, slots), copied

    def no_room(self) -> OutOfMemoryError:
        return shapes.no_room_for_results(self.program.signature.outputs, self.sizes)


def _is_plain(array: Array) -> bool:
    return array.flags.num & PLAIN == PLAIN and array.dtype.isnative


def views(program: Program, arrays: Sequence[Array]) -> Views:
    """Those that are not contiguous, and that the program reads where they lie."""
    found = {
        at: program.lie(array.shape, [stride // array.itemsize for stride in array.strides])
        for at, array in enumerate(arrays)
        if not array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    }
    return {at: view for at, view in found.items() if view}


def returning(loader: Loader, examples: Sequence[Array]) -> Callable[..., list[Array]]:
    """A function from arrays with the shapes and dtypes of `examples` to a list of new arrays.

    An output that the code writes in place is not new: it is its input, or a plain copy of that.
    """
    allocators = loader.allocators

    def call(*arrays: Array) -> list[Array]:
        """The launcher sees whether they are contiguous, in far less time than Python would."""
        if loaded := loader.contiguous:
            try:
                results = [allocate() for allocate in allocators]
            except MemoryError:
                raise loader.no_room() from None
            if not (code := loaded.run(*arrays, *results)):
                return results
            if code != NOT_PLAIN:
                raise loaded.executable.error(code)
            del results
        return by_layout(*arrays)

    def by_layout(*arrays: Array) -> list[Array]:
        loaded, given = loader(arrays)
        own = loaded.executable.overwritten
        try:
            results = [given[own[at]] if at in own else allocate() for at, allocate in enumerate(allocators)]
        except MemoryError:
            raise loader.no_room() from None
        if code := loaded.run(*given, *results):
            raise loaded.executable.error(code)
        return results

    is_native = all(array.dtype.isnative for array in examples)
    return call if is_native and not loader.program.request.overwritten else by_layout


def filling(loader: Loader) -> Callable[[Sequence[Array], Sequence[Array]], None]:
    """A function of input arrays and output arrays, which it fills. A call that raises leaves them as they were."""
    signature, is_staged = loader.program.signature, loader.program.may_fail_midway

    def call(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        _check_outputs(signature, inputs, outputs)
        loaded, given = loader(inputs if is_staged else [*inputs, *outputs])
        written = [allocate() for allocate in loader.allocators] if is_staged else given[len(inputs) :]
        if code := loaded.run(*given[: len(inputs)], *written):
            raise loaded.executable.error(code)
        for out, result in zip(outputs, written, strict=True):
            if result is not out:
                out[...] = result

    return call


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
