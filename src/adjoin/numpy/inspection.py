"""Constants, and what can be asked about a tensor or about this namespace."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adjoin.ir import dtypes, graph, limits
from adjoin.language import sizes, tracing
from adjoin.language.methods import Array
from adjoin.language.prompts import at_a_prompt
from adjoin.language.tensor import Tensor, as_tensor
from adjoin.numpy import datatypes

e, pi, inf, nan, euler_gamma, newaxis = math.e, math.pi, math.inf, math.nan, np.euler_gamma, None
ndarray = Tensor
errstate = np.errstate  # compiled code never warns, so this concerns only NumPy's own arrays


def _array(a: Any) -> Any:
    return a if isinstance(a, Array | np.ndarray) else as_tensor(a)


def shape(a: Any) -> tuple[Any, ...]:
    """The size of each axis."""
    return tuple(_array(a).shape)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Any = None) -> Any:
    """The number of elements, in all or along some axes."""
    return math.prod(shape(a)[at] for at in sizes.axes(axis, ndim(a), "the argument of size"))


def isscalar(element: Any) -> bool:
    """Whether it is a number, or one element of a tensor."""
    return not isinstance(element, Tensor) if isinstance(element, Array) else np.isscalar(element)


def iscomplexobj(x: Any) -> bool:
    """Whether its dtype is complex."""
    return bool(_array(x).dtype.kind == "c")


def isrealobj(x: Any) -> bool:
    """Whether its dtype is not complex."""
    return not iscomplexobj(x)


def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    """The shape to which tensors of these shapes broadcast."""
    operands = [graph.placeholder("operand", sizes.shape(one, "a shape"), dtypes.BOOL) for one in shapes]
    return sizes.public(sizes.broadcast(operands))


class __array_namespace_info__:
    """What the array API standard lets a library ask."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": limits.MOST_AXES}

    def default_device(self) -> str:
        return Array.device

    def devices(self) -> tuple[str, ...]:
        return (Array.device,)

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        with at_a_prompt((), is_numpy=True):
            part = tracing.default_float()
        floats = {"real floating": dtypes.name_of([part]), "complex floating": dtypes.name_of([part, part])}
        return floats | dict.fromkeys(["integral", "indexing"], datatypes.int64)

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        standard = [*(name for name, dtype in dtypes.BY_NAME.items() if not dtype.is_half), "complex64", "complex128"]
        return {name: getattr(datatypes, name) for name in standard if kind is None or datatypes.isdtype(name, kind)}
