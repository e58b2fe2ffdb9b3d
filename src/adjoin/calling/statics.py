"""The arguments of a jitted function that are fixed when it is traced."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.calling import scalars
from adjoin.errors import TraceError
from adjoin.language import foreign, modules, nesting
from adjoin.language.nesting import Path
from adjoin.language.operators import Operators

_FROZEN = (int, str, bytes, range, type, enum.Enum, np.dtype, np.integer, np.bool_, types.NoneType, types.EllipsisType)
_SIMPLE = frozenset({int, bool, str, types.NoneType, types.FunctionType})


class Traceable:
    """A callable of ours that is as fixed as a plain function."""


def title(fn: Any) -> str:
    """The name by which people know a function, as in `Model.loss` or `grad(loss)`."""
    if isinstance(fn, functools.partial):
        return title(fn.func)
    name = getattr(fn, "_title", None) or getattr(fn, "__qualname__", None) or type(fn).__qualname__
    return str(name).rpartition("<locals>.")[2]


def is_frozen(value: Any) -> bool:
    """Whether it is a frozen dataclass with no array in its fields. That is one fixed value, floats and all."""
    if nesting.is_builtin(value) or nesting.is_registered(value) or not _is_frozen_dataclass(value):
        return False
    held = nesting.leaves([getattr(value, field.name, None) for field in dataclasses.fields(value)], "").values()
    return not any(isinstance(leaf, np.ndarray | Operators | foreign.Foreign) for leaf in held)


def is_opaque(value: Any) -> bool:
    """Whether it is an object with attributes, which is no container, array or fixed value."""
    if nesting.is_container(value) or hasattr(value, "__array__"):
        return False
    is_fixed = isinstance(value, (*_FROZEN, types.FunctionType, types.MethodType, functools.partial, Traceable))
    return not is_fixed and hasattr(value, "__dict__")


def _is_frozen_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value)) and value.__dataclass_params__.frozen


def describe(value: Any, path: Path, of_leaf: Callable[[Any, Path], object] | None = None) -> object:
    """A key for a nested value. That of each leaf is its `key`, unless `of_leaf` gives it."""
    return nesting.describe(of_leaf or key, value, path, key, is_frozen)


def simple_key(value: Any) -> object:
    """A quick key for the commonest static values, which include lists of axes, and for scalars. None for any other."""
    kind = type(value)
    if kind in _SIMPLE:
        return kind, value
    if (kind is tuple or kind is list) and all([type(item) is int for item in value]):
        return kind, *value
    return kind if kind in scalars.PASSED else None


def key(value: Any, path: Path) -> object:
    """A key that is equal only for values that trace alike: 1, True and 1.0 differ, and so do 0.0 and -0.0."""
    match value:
        case float() | np.floating():
            return type(value), float(value).hex()
        case complex() | np.complexfloating():
            return type(value), float(value.real).hex(), float(value.imag).hex()
        case types.FunctionType() | Traceable() | np.ufunc() | modules.Held():
            return value
        case types.BuiltinFunctionType() if isinstance(value.__self__, types.ModuleType):
            return value
        case _ if isinstance(value, _FROZEN):
            return type(value), value
        case types.MethodType():
            parts: Any = value.__func__, value.__self__
        case functools.partial():
            parts = value.func, value.args, value.keywords
        case slice():
            parts = value.start, value.stop, value.step
        case frozenset():
            return frozenset(describe(item, path) for item in value)
        case _ if _is_frozen_dataclass(value):
            parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        case np.ma.MaskedArray():
            raise foreign.masked(f"the array {nesting.show(path)!r}")
        case np.ndarray() | foreign.Foreign():
            raise TraceError(
                f"the array {nesting.show(path)!r} is named in static=, or is inside a frozen value. "
                "Pass it at run time, alone or in a tuple, list, dict or dataclass."
            )
        case _:
            raise TraceError(
                f"the argument {nesting.show(path)!r} is a {type(value).__module__}.{type(value).__qualname__}, which "
                "is not an array or a fixed value. It could change unseen between calls: pass its arrays as "
                "arguments, or give its class to adjoin.register_container."
            )
    return type(value), describe(parts, path)
