"""The functions of `te.lang.cce` that pick rows by their numbers: segment reductions and updates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin import te, topi
from adjoin.compat import checks
from adjoin.compat.checks import require
from adjoin.compat.tbe import casts
from adjoin.compat.tvm import language
from adjoin.language.scalar import SCALARS
from adjoin.language.tensor import Tensor

_REDUCERS = {"sum": language.sum, "mean": language.sum, "prod": language.prod, "min": te.min, "max": te.max}
# What an empty segment holds if the ids are a tensor.
_EMPTY = {"prod": lambda dtype: 1, "min": language.max_value, "max": language.min_value}


def _rows(function: str, value: Any) -> int:
    require(isinstance(value, Tensor) and value.ndim > 0, f"{function} got {value!r:.80}. Give a tensor with rows.")
    checks.one_of(value.dtype, casts.WITH_INT32, f"the dtype of {function}'s tensor")
    count: int = value.shape[0]
    return count


def _ids(function: str, ids: Any, count: int, below: int) -> np.ndarray:
    fits = isinstance(ids, list | tuple) and len(ids) == count and all(isinstance(n, int) and n < below for n in ids)
    require(fits, f"{function} got the ids {ids!r:.80}. Give a list of {count} integers below {below}.")
    return np.array(ids, np.int64)


def _segments(kind: str) -> Callable[..., Tensor]:
    name = f"unsorted_segment_{kind}"

    def function(tensor: Any, segment_ids: Any, num_segments: int, init_value: Any = 0) -> Tensor:
        count = _rows(name, tensor)
        is_count = isinstance(num_segments, int) and num_segments > 0
        require(is_count, f"{name} got num_segments={num_segments!r:.80}. Give an integer of 1 or more.")
        require(isinstance(init_value, int | float), f"{name} got init_value={init_value!r:.80}. Give a number.")
        if isinstance(segment_ids, Tensor) and kind in _EMPTY:
            fits = segment_ids.shape == (count,) and segment_ids.dtype == "int32"
            require(fits, f"{name} got the ids {segment_ids}. Give {count} of them, in int32.")
            ids, empty = segment_ids, _EMPTY[kind](tensor.dtype)
        else:
            ids, empty = topi.identity(_ids(name, segment_ids, count, num_segments)), init_value
        k = te.reduce_axis((0, count), "row")
        members = te.compute((num_segments,), lambda n: te.sum(te.cast(ids[k] == n, "int32"), k), name="members")

        def element(n: Any, *rest: Any) -> Any:
            result = _REDUCERS[kind](tensor(k, *rest), axis=k, where=ids[k] == n)
            if kind == "mean":
                size = te.max(members[n], 1).astype(tensor.dtype)
                result = result // size if tensor.dtype == "int32" else result / size
            return te.if_then_else(members[n] > 0, result, casts.like(empty, tensor))

        made: Tensor = te.compute((num_segments, *tensor.shape[1:]), element, name=name)
        return made

    return function


def _update(name: str, change: Callable[[Any, Tensor], Tensor]) -> Callable[..., Tensor]:
    def function(lhs: Any, inplace_ids: Any, rhs: Any) -> Tensor:
        count = _rows(name, lhs)
        if isinstance(inplace_ids, int):  # one row, which in a vector may be a number
            is_number = lhs.ndim == 1 and isinstance(rhs, SCALARS)
            rhs = topi.full((), lhs.dtype, rhs) if is_number else rhs
            inplace_ids, rhs = [inplace_ids], topi.expand_dims(rhs, 0) if isinstance(rhs, Tensor) else rhs
        ids = _ids(name, inplace_ids, _rows(name, rhs), count)
        require(bool((ids >= 0).all()), f"{name} got the ids {inplace_ids!r:.80}. Count them from 0.")
        fits = rhs.shape[1:] == lhs.shape[1:] and rhs.dtype == lhs.dtype
        require(fits, f"{name} got {lhs} and {rhs}. Give rows of one shape and dtype.")
        return change(lhs.at[ids], rhs)

    return function


FUNCTIONS: dict[str, Any] = {
    **{f"unsorted_segment_{kind}": _segments(kind) for kind in _REDUCERS},
    "inplace_add": _update("inplace_add", lambda places, rows: places.add(rows)),
    "inplace_sub": _update("inplace_sub", lambda places, rows: places.add(-rows)),
    # TBE's formula subtracts here, but its instruction copies.
    "inplace_update": _update("inplace_update", lambda places, rows: places.set(rows)),
}
