"""A module in a file. Whatever the file is called, it has Adjoin's own format, which only `load_module` reads."""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from adjoin.calling.arrays import Array, check_dtype
from adjoin.calling.functions import Function
from adjoin.driver import shapes
from adjoin.driver.cpu import CPU, CpuTarget
from adjoin.errors import ArgumentError
from adjoin.ir import dtypes, index
from adjoin.ir import expr as ir
from adjoin.runtime import cache, host, memory

_MAGIC = b"Adjoin module\n"
_DIGEST_BYTES = hashlib.sha256().digest_size


def _digest(contents: bytes) -> bytes:
    """Code is safe only under the compiler that made it, on the machine that it was planned for."""
    return hashlib.sha256(f"{cache._compiler_fingerprint()}\n{host.current_machine()!r}".encode() + contents).digest()


def _polynomial(terms: Sequence[tuple[ir.Monomial, int]]) -> ir.Expr:
    return index.add(*(index.mul(coefficient, *monomial) for monomial, coefficient in terms))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Sizes and dtypes are compared by identity, so their constructors must make them again."""
        match value:
            case dtypes.DType():
                return dtypes.parse, (value.name,)
            case ir.Const():
                return ir.Const, (value.value, value.dtype)
            case ir.Var():
                return ir.Var, (value.name, value.extent, None, value.interval)
            case ir.Op():
                return ir.Op, (value.name, value.operands, value.dtype)
            case ir.Poly():
                return _polynomial, ([*value.terms.items()],)
        return NotImplemented


def save(path: Any, function: object, are_sizes: Sequence[bool]) -> None:
    program = function._program if isinstance(function, Function) else None
    if not program or not isinstance(program.target, CpuTarget) or len(are_sizes) != len(program.solver.arguments):
        raise ArgumentError("only a module for the CPU, with no extern or binds, can be saved. Build this one again.")
    executable, stream = program.executable(), io.BytesIO()
    unloaded = replace(executable, code=replace(executable.code))
    _Pickler(stream).dump((program.name, unloaded, program.solver, are_sizes))
    Path(path).write_bytes(_MAGIC + _digest(stream.getvalue()) + stream.getvalue())


def _contents(path: Any) -> bytes:
    whole = Path(path).read_bytes()
    digest, contents = whole[len(_MAGIC) :][:_DIGEST_BYTES], whole[len(_MAGIC) + _DIGEST_BYTES :]
    if not whole.startswith(_MAGIC) or digest != _digest(contents):
        raise ArgumentError(
            f"{os.fspath(path)!r} is not a module that this version of Adjoin saved, for this processor and number of "
            "threads. Build it again."
        )
    return contents


class Saved:
    """A function that has its code, and no graph. So it copies the arrays that are not contiguous, and its results."""

    def __init__(self, path: Any) -> None:
        self.name, self._executable, self._solver, self.are_sizes = pickle.loads(_contents(path))
        self.parameters, self.outputs = self._solver.arguments, self._executable.signature.outputs

    def __call__(self, *args: Any) -> None:
        arrays = dict(zip(self.parameters, map(self._array, self.parameters, args), strict=True))
        sizes = self._solver.solve([array.shape for array in arrays.values()])
        self._executable.checks.run(sizes)
        inputs = [np.require(arrays[one], one.dtype.numpy, ["C", "A"]) for one in self._executable.signature.inputs]
        results = [memory.allocator(arrays[one].shape, one.dtype.numpy)() for one in self.outputs]
        run = CPU.load(self._executable, sizes, lambda: shapes.no_room_for_temporaries((), sizes))
        if code := run(*inputs, *results):
            raise self._executable.error(code)
        for output, result in zip(self.outputs, results, strict=True):
            arrays[output][...] = result

    def _array(self, parameter: shapes.Parameter, value: Any) -> Array:
        if parameter in self.outputs and not (isinstance(value, np.ndarray) and value.flags.writeable):
            raise ArgumentError(f"the argument for the output {parameter.label} cannot be filled. Pass an array.")
        is_number = type(value) in ((int, float) if parameter.dtype.is_float else (int,))
        array = np.asarray(value, parameter.dtype.numpy if is_number else None)
        check_dtype(parameter, array.dtype.name)
        return array

    def source(self) -> NoReturn:
        raise ArgumentError(f"{self.name!r} was loaded from a file, which has no source. Build it again.")


def create_shared(output: Any, objects: Any, options: Any = None, cc: Any = None) -> None:
    """A saved module needs no linking, so this copies it."""
    files = [objects] if isinstance(objects, str | os.PathLike) else list(objects)
    if len(files) != 1:
        raise ArgumentError(f"create_shared got {len(files)} files, but Adjoin links nothing. Give one saved module.")
    _contents(files[0])
    shutil.copyfile(files[0], output)


class TempDirectory:
    """It is removed when it is no longer used."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.temp_dir, self.path = self._folder.name, Path(self._folder.name)

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        self._folder.cleanup()

    __del__ = remove
