"""The operators whose arguments or defaults in TVM differ from NumPy's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.errors import ArgumentError
from adjoin.ir import dtypes, graph
from adjoin.language import sizes, stages
from adjoin.language.functions import binary
from adjoin.language.tensor import Tensor, as_node, operate
from adjoin.numpy import (
    arithmetic,
    creation,
    cumulative,
    joining,
    layout,
    operands,
    products,
    reductions,
    selection,
    summation,
)

floor_mod = binary("mod", "floor_mod")  # has the divisor's sign, as `%` does
mod = binary("fmod", "mod")  # has the dividend's sign, as in TVM


def _tensor(value: Any) -> Tensor:
    """A list is refused: its dtype would be NumPy's, which a graph of placeholders does not expect."""
    return value if isinstance(value, Tensor) else Tensor(as_node(value))


def _tensors(values: Any) -> Any:
    return list(map(_tensor, values)) if isinstance(values, tuple | list) else values


def bitwise_not(x: Any) -> Any:
    """Every bit of `x` inverted."""
    return arithmetic.invert(x)


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds, else `y`. The other gets a gradient of exactly 0."""
    return operate("select", condition, x, y)


def identity(x: Any) -> Tensor:
    """A new stage with the values of `x`."""
    source = as_node(x)
    return Tensor(graph.tabulate("identity", source.shape, source))


def full(shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    """A tensor with every element `fill_value`."""
    return creation.full(shape, fill_value, dtypes.parse(dtype))


def full_like(x: Any, fill_value: Any) -> Tensor:
    """A tensor of the shape and dtype of `x`, with every element `fill_value`."""
    return creation.full_like(_tensor(x), fill_value)


def zeros_like(x: Any) -> Tensor:
    """Zeros of the shape and dtype of `x`."""
    return full_like(x, 0)


def ones_like(x: Any) -> Tensor:
    """Ones of the shape and dtype of `x`."""
    return full_like(x, 1)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """`start`, `start + step`, … up to but not including `stop`. With one argument, from 0 up to it.

    With no `dtype` it has the default float dtype.
    """
    return creation.arange(start, stop, step, operands.or_default(dtype))


def reshape(a: Any, newshape: Any) -> Tensor:
    """The same elements, in row-major order, in another shape. One size may be -1."""
    return layout.reshape(_tensor(a), newshape)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    """The tensor whose axis `n` is axis `axes[n]` of `a`. By default the axes are reversed."""
    return layout.transpose(_tensor(a), axes)


def expand_dims(a: Any, axis: int, num_newaxis: int = 1) -> Tensor:
    """`a` with new axes of size 1 at `axis`."""
    x = _tensor(a)
    at = sizes.axis(axis, x.ndim + 1, f"{operands.describe(x)}, with one more axis,")
    if not isinstance(num_newaxis, int | np.integer) or num_newaxis < 0:
        raise ArgumentError(f"cannot add {num_newaxis!r} axes to {operands.describe(x)}. Give a count of 0 or more.")
    sizes.check_rank(x.ndim + int(num_newaxis), f"the expansion of {x.name!r}")
    return layout.expand_dims(x, range(at, at + num_newaxis))


def squeeze(a: Any, axis: Any = None) -> Tensor:
    """`a` without the given axes, which have size 1; by default, without all such axes."""
    return layout.squeeze(_tensor(a), axis)


def broadcast_to(data: Any, shape: Any) -> Tensor:
    """`data` repeated along new leading axes and along its axes of size 1."""
    return layout.broadcast_to(_tensor(data), shape)


def flip(a: Any, axis: Any = 0) -> Tensor:
    """`a` with the given axis, or axes, reversed."""
    return layout.flip(_tensor(a), axis)


def concatenate(a_tuple: Sequence[Any], axis: int = 0) -> Tensor:
    """The tensors joined along an existing axis."""
    return joining.concatenate(_tensors(a_tuple), axis)


def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    """Tensors of one shape joined along a new axis. A list among them is stacked first."""
    if isinstance(tensors, tuple | list):
        tensors = [stack(item) if isinstance(item, tuple | list) else item for item in tensors]
    return joining.stack(_tensors(tensors), axis)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`ary` cut along an axis into that many equal parts, or at those positions."""
    return joining.split(_tensor(ary), indices_or_sections, axis)


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Tensor:
    """The slices of `a` at `indices` along an axis; with no axis, the elements of the flattened `a`.

    An index out of range, negative ones included, is an IndexError, unless `mode` is "clip" or "wrap".
    """
    ids = stages.literal(indices, dtypes.INT64) if isinstance(indices, list | tuple) else as_node(indices)
    return selection.gathered(_tensor(a), Tensor(ids), axis, mode)


def matmul(a: Any, b: Any, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    """`a @ b`, with NumPy's rules for vectors and batch axes. A flag first swaps its operand's last two axes."""
    return Tensor(stages.matmul(as_node(a), as_node(b), transp_a, transp_b))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """The sum of products over paired axes; the result has the other axes of `a`, then those of `b`.

    `axes` is a count, which pairs the last axes of `a` with the first of `b`, or `(axes of a, axes of b)`.
    """
    return products.tensordot(_tensor(a), _tensor(b), axes)


def einsum(subscripts: str, *operand: Any) -> Tensor:
    """NumPy's Einstein summation, as in `einsum("bij,bjk->bik", a, b)`.

    Operands are multiplied two at a time, in an order chosen to keep the products small. Half precision is rounded
    only at the end.
    """
    return summation.einsum(summation.checked(subscripts), *_tensors(operand))


def sum(data: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The sum, taken in `dtype`. By default integers and bools widen to 64 bits."""
    return reductions.sum(_tensor(data), axis, dtype, keepdims=keepdims)


def prod(data: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The product, taken in `dtype`. By default integers and bools widen to 64 bits."""
    return reductions.prod(_tensor(data), axis, dtype, keepdims=keepdims)


def max(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one. Ties share the gradient."""
    return reductions.max(_tensor(data), axis, keepdims=keepdims)


def min(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one. Ties share the gradient."""
    return reductions.min(_tensor(data), axis, keepdims=keepdims)


def all(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return reductions.all(_tensor(data), axis, keepdims=keepdims)


def any(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return reductions.any(_tensor(data), axis, keepdims=keepdims)


def mean(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean. That of integers has the default float dtype; that of half precision is rounded once."""
    return reductions.mean(_tensor(data), axis, keepdims=keepdims)


def argmax(data: Any, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The int64 position of the first greatest element, or of the first NaN. Several axes count as one, flattened."""
    return reductions.position_of("argmax", _tensor(data), axis, keepdims, select_last_index)


def argmin(data: Any, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The int64 position of the first least element, or of the first NaN. Several axes count as one, flattened."""
    return reductions.position_of("argmin", _tensor(data), axis, keepdims, select_last_index)


def cumsum(data: Any, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None) -> Tensor:
    """The running sum along an axis; with no axis, that of the flattened `data`.

    With `exclusive`, an element is left out of its own sum, so the first is 0. The result has `dtype`; by default
    integers and bools widen to 64 bits. Half precision adds in float32, and each result is rounded once.
    """
    return cumulative.running_total("sum", _tensor(data), axis, dtype, _flag(exclusive, "cumsum"))


def cumprod(data: Any, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None) -> Tensor:
    """The running product along an axis; with no axis, that of the flattened `data`.

    With `exclusive`, an element is left out of its own product, so the first is 1. The result has `dtype`; by
    default integers and bools widen to 64 bits. Half precision multiplies in float32, and each result is rounded once.
    """
    return cumulative.running_total("prod", _tensor(data), axis, dtype, _flag(exclusive, "cumprod"))


def _flag(exclusive: Any, name: str) -> bool:
    if exclusive is not None and not isinstance(exclusive, int | np.integer | np.bool_):
        raise ArgumentError(f"{name} has exclusive={exclusive!r:.80}. Give True or False.")
    return bool(exclusive)
