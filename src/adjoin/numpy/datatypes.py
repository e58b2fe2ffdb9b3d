"""Dtypes, and what can be asked about them."""

from __future__ import annotations

import builtins
import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoin.errors import ArgumentError, DTypeError
from adjoin.ir import dtypes
from adjoin.language.methods import Array, namespace
from adjoin.language.scalar import SCALARS
from adjoin.numpy import creation, operands


@dataclass(frozen=True, eq=False)
class _ScalarType:
    """A dtype that can be called to make a tensor, as in `np.float32(3)`. NumPy and JAX take it as a dtype too."""

    name: str

    @property
    def dtype(self) -> Any:
        return np.dtype(dtypes.Name(self.name).type)

    def __call__(self, value: Any = 0) -> Any:
        return namespace().array(value, self)

    def __eq__(self, other: Any) -> builtins.bool:
        return dtypes.Name(self.name) == (other.name if isinstance(other, _ScalarType) else other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


bool = _ScalarType("bool")
int8, int16, int32, int64 = map(_ScalarType, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(_ScalarType, ("uint8", "uint16", "uint32", "uint64"))
float16, bfloat16, float32, float64 = map(_ScalarType, ("float16", "bfloat16", "float32", "float64"))
complex64, complex128 = map(_ScalarType, ("complex64", "complex128"))
number, integer, inexact, floating, complexfloating = np.number, np.integer, np.inexact, np.floating, np.complexfloating

# The standard's kinds, as NumPy's letters.
_KINDS = {"bool": "b", "signed integer": "i", "unsigned integer": "u", "integral": "iu"}
_KINDS |= {"real floating": "f", "complex floating": "c", "numeric": "iufc"}


def dtype(dtype: Any) -> dtypes.Name:
    """The dtype for a name, a NumPy dtype or a Python type."""
    return dtypes.name_of(dtypes.parse_parts(dtype))


_named = dtype  # for the functions that have a parameter of that name


def _of(value: Any) -> dtypes.Name:
    return dtype(value.dtype if isinstance(value, Array | np.ndarray | np.generic) else value)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether `dtype` is of a kind, such as "integral" or "real floating", or is a given dtype; or one of several."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind in _KINDS:
        return _named(dtype).kind in _KINDS[kind]
    return _named(dtype) == _named(kind)


def issubdtype(arg1: Any, arg2: Any) -> builtins.bool:
    """Whether a dtype is `arg2`, or is under it among NumPy's abstract types, such as `floating`."""
    if _named(arg1) == bfloat16 or bfloat16 == arg2:
        return _named(arg1) == arg2 or (arg2 in (floating, inexact, number) and _named(arg1) == bfloat16)
    return np.issubdtype(_named(arg1).type, arg2)


def result_type(*arrays_and_dtypes: Any) -> dtypes.Name:
    """The dtype in which tensors, numbers and values of the given dtypes meet."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type got nothing. Give it at least one tensor or dtype.")
    values = [a if isinstance(a, (*SCALARS, complex)) else creation.zeros((), _of(a)) for a in arrays_and_dtypes]
    return operands.common(values)


def promote_types(type1: Any, type2: Any) -> dtypes.Name:
    """The dtype in which two dtypes meet."""
    return result_type(dtype(type1), dtype(type2))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> builtins.bool:
    """Whether NumPy allows the cast; by default, whether it keeps every value."""
    return np.can_cast(np.dtype(_of(from_).type), np.dtype(dtype(to).type), casting)


@dataclass(frozen=True)
class _IntegerLimits:
    dtype: _ScalarType
    bits: int
    min: int
    max: int


@dataclass(frozen=True)
class _FloatLimits:
    dtype: _ScalarType
    bits: int
    nmant: int
    min: float
    max: float
    eps: float
    epsneg: float
    resolution: float
    tiny: float
    smallest_normal: float
    smallest_subnormal: float


def iinfo(type: Any, /) -> _IntegerLimits:
    """The limits of an integer dtype, or of a tensor's."""
    name = _of(type)
    if name.kind not in "iu":
        raise DTypeError(f"iinfo got {name}. Give an integer dtype, or use finfo.")
    element = dtypes.parse(name)
    return _IntegerLimits(_ScalarType(name), element.bits, int(element.lowest), int(element.highest))


def finfo(type: Any, /) -> _FloatLimits:
    """The limits of a float dtype, or of a tensor's, as Python's numbers. For a complex one, those of its parts."""
    part = operands.real_dtype(_of(type))
    if not part.is_float:
        raise DTypeError(f"finfo got {part}. Give a float dtype, or use iinfo.")
    known = (importlib.import_module("ml_dtypes") if part is dtypes.BFLOAT16 else np).finfo(part.numpy)
    values = (known.min, known.max, known.eps, known.epsneg, known.resolution, known.tiny, known.tiny)
    return _FloatLimits(
        _ScalarType(part.name), part.bits, known.nmant, *map(float, (*values, known.smallest_subnormal))
    )
