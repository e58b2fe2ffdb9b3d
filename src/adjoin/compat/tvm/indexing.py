"""The operators that move elements and that TOPI writes in C++, so that a checkout cannot supply them.

Each reads elements, as TVM's does. So a negative index from data is an error, and does not count from the end.
"""

from __future__ import annotations

import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import adjoin.numpy as anp
from adjoin import te, topi
from adjoin.errors import ArgumentError, DTypeError, ShapeError
from adjoin.language import sizes
from adjoin.language.tensor import Tensor, as_node
from adjoin.numpy import operands
from adjoin.numpy.operands import axis_of, describe, of_rank, replaced


def _of_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a tensor of the argument for each parameter that is annotated as one, or refuses it."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Any, **named: Any) -> Any:
        given = signature.bind(*args, **named).arguments
        tensors = [name for name in given if signature.parameters[name].annotation == "Tensor"]
        return function(**given | {name: Tensor(as_node(given[name])) for name in tensors})

    return checked


@_of_tensors
def repeat(a: Tensor, repeats: int, axis: int) -> Any:
    return anp.repeat(a, operands.integer("repeats", repeats, least=1), axis_of(a, axis))


@_of_tensors
def tile(a: Tensor, reps: Sequence[int]) -> Any:
    return topi.identity(anp.tile(a, reps))


@_of_tensors
def shape(array: Tensor, dtype: Any = "int32") -> Any:
    def element(at: Any) -> Any:
        return te.const(sum(te.if_then_else(at == n, size, 0) for n, size in enumerate(array.shape)), dtype)

    return te.compute((array.ndim,), element, "shape")


@_of_tensors
def ndarray_size(array: Tensor, dtype: Any = "int32") -> Any:
    return te.compute((), lambda: te.const(math.prod(array.shape), dtype), "ndarray_size")


@_of_tensors
def strided_slice(
    a: Tensor, begin: Any, end: Any, strides: Any = None, axes: Any = None, slice_mode: str = "end"
) -> Any:
    """With a negative stride and no end, it stops before element 0."""
    operands.choice("slice_mode", slice_mode, ("end", "size"))
    if any(isinstance(given, Tensor) for given in (begin, end, strides)):
        raise ArgumentError("strided_slice got a tensor of positions, but data cannot settle a shape. Give lists.")
    places, keys = operands.axes_of(a, axes) if axes else range(a.ndim), [slice(None)] * a.ndim
    lists = [list(given or ()) for given in (begin, end, strides if slice_mode == "end" else None)]
    if max(map(len, lists)) > len(places):
        raise ShapeError(f"strided_slice got more positions than axes of {describe(a)}. Give one for each axis.")
    for n, at in enumerate(places):
        start, stop, step = (given[n] if n < len(given) else None for given in lists)
        if slice_mode == "size" and stop is not None:
            stop = None if stop < 0 else (start or 0) + stop
        keys[at] = slice(start, 0 if stop is None and step is not None and step < 0 else stop, step)
    return topi.identity(a[tuple(keys)])


@_of_tensors
def gather(data: Tensor, axis: int, indices: Tensor) -> Any:
    at = axis_of(data, axis)
    of_rank("gather", indices, data.ndim, data.ndim)
    return te.compute(indices.shape, lambda *i: data(*replaced(i, at, indices(*i))), "gather")


@_of_tensors
def gather_nd(a: Tensor, indices: Tensor) -> Any:
    """The first axis of `indices` runs over the leading axes of `a`. Floats are truncated."""
    whole = of_rank("gather_nd", indices, 1) if anp.issubdtype(indices.dtype, anp.integer) else indices.astype("int32")
    return adv_index(a, [topi.identity(row) for row in whole])


@_of_tensors
def adv_index(data: Tensor, indices: Sequence[Tensor]) -> Any:
    if not 0 < len(indices) <= data.ndim:
        raise ShapeError(f"{describe(data)} got {len(indices)} indices. Give from 1 to {data.ndim}.")
    spread = anp.broadcast_arrays(*indices)
    rank, extents = spread[0].ndim, (*spread[0].shape, *data.shape[len(spread) :])
    return te.compute(extents, lambda *i: data(*(one(*i[:rank]) for one in spread), *i[rank:]), "adv_index")


@_of_tensors
def one_hot(indices: Tensor, on_value: Any, off_value: Any, depth: int, axis: int, dtype: Any) -> Any:
    at = sizes.axis(axis, indices.ndim + 1, f"{describe(indices)}, with one more axis,")
    on, off = te.const(on_value, dtype), te.const(off_value, dtype)
    extents = *indices.shape[:at], depth, *indices.shape[at:]
    return te.compute(extents, lambda *i: te.if_then_else(indices(*replaced(i, at)) == i[at], on, off), "one_hot")


def _check_lengths(name: str, lengths: Tensor, data: Tensor, at: int) -> None:
    if not sizes.shapes_agree(lengths.node.shape, data.node.shape[at : at + 1]):
        raise ShapeError(f"{name} got {describe(lengths)} for {describe(data)}. Give a length for each of axis {at}.")


@_of_tensors
def sequence_mask(data: Tensor, valid_length: Tensor, mask_value: Any = 0, axis: int = 0) -> Any:
    operands.choice("axis", axis, (0, 1))
    _check_lengths("sequence_mask", valid_length, of_rank("sequence_mask", data, 2), 1 - axis)
    mask = te.const(mask_value, data.dtype)
    return te.compute(
        data.shape, lambda *i: te.if_then_else(i[axis] < valid_length[i[1 - axis]], data(*i), mask), "sequence_mask"
    )


@_of_tensors
def reverse_sequence(a: Tensor, seq_lengths: Tensor, seq_axis: int = 1, batch_axis: int = 0) -> Any:
    """A length beyond the axis reverses all of it."""
    at, batch = axis_of(a, seq_axis), axis_of(a, batch_axis)
    _check_lengths("reverse_sequence", seq_lengths, a, batch)

    def element(*i: Any) -> Any:
        length = te.min(seq_lengths[i[batch]].astype("int64"), a.shape[at])
        return a(*replaced(i, at, te.if_then_else(i[at] < length, length - 1 - i[at], i[at])))

    return te.compute(a.shape, element, "reverse_sequence")


@_of_tensors
def unravel_index(indices: Tensor, shape: Tensor) -> Any:
    """A position beyond the shape wraps around."""
    dtype = _common(indices.dtype, shape.dtype)
    rest, digits = of_rank("unravel_index", indices, 0, 1), []
    for size in reversed(list(of_rank("unravel_index", shape, 1, 1))):
        digits.append(rest % size)
        rest = rest // size
    return topi.stack(digits[::-1]).astype(dtype)


def _common(*kinds: str) -> str:
    """Where TVM's integers meet, with the int32 of a literal: the widest, and of those the unsigned."""
    if not all(anp.issubdtype(kind, anp.integer) for kind in kinds):
        raise DTypeError(f"positions and sizes are integers, not {' and '.join(kinds)}. Cast them with astype.")
    return max((*kinds, "int32"), key=lambda kind: (int(re.sub(r"\D", "", kind)), kind[0] == "u"))


@_of_tensors
def layout_transform(array: Tensor, src_layout: str, dst_layout: str, schedule_rule: str = "None") -> Any:
    """As in "NCHW" to "NCHW16c", where `c` is the inner part of `C`. A last block that is not full ends in zeros."""
    old, new = (_layout(layout) for layout in (src_layout, dst_layout))
    if {a.upper() for a in old} != {a.upper() for a in new} or len(old) != array.ndim:
        raise ShapeError(f"cannot take {describe(array)} from {src_layout} to {dst_layout}. Name its axes in each.")
    extents = dict(zip(old, array.shape, strict=True))
    for letter in filter(str.islower, old):
        if not sizes.agree(array.node.shape[list(old).index(letter)], sizes.size(old[letter], src_layout)):
            raise ShapeError(f"{describe(array)} does not have the layout {src_layout}. Correct the size of {letter}.")
    whole = {a: extents[a] * old.get(a.lower(), 1) for a in old if a.isupper()}

    def element(*i: Any) -> Any:
        at = dict(zip(new, i, strict=True))
        flat = {a: at[a] * new.get(a.lower(), 1) + at.get(a.lower(), 0) for a in whole}
        source = [flat[a] // old.get(a.lower(), 1) if a.isupper() else flat[a.upper()] % old[a] for a in old]
        return te.if_then_else(te.all(*(flat[a] < whole[a] for a in whole)), array(*source), te.const(0, array.dtype))

    blocks = [(whole[a] - 1) // new.get(a.lower(), 1) + 1 if a.isupper() else new[a] for a in new]
    return te.compute(blocks, element, "layout_transform")


def _layout(text: str) -> dict[str, int]:
    """Each letter, with the size of its block if it is an inner part."""
    found = {letter: int(size or 0) for size, letter in re.findall(r"(\d*)([a-zA-Z])", text)}
    is_complete = len(found) == sum(map(str.isalpha, text)) and all(letter.upper() in found for letter in found)
    if not re.fullmatch(r"([A-Z]|[1-9]\d*[a-z])*", text) or not is_complete:
        raise ArgumentError(f'{text!r} is not a layout. Give one such as "NHWC" or "NCHW16c".')
    return found
