"""`akg.ops`: the catalogue's operators, and the small ones that they are built from, as AKG's programs call them."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin import ops, te, topi
from adjoin.compat.akg import maxima
from adjoin.compat.checks import require
from adjoin.compat.tvm import language, operators
from adjoin.compat.tvm.language import distinct
from adjoin.language import sizes
from adjoin.language.tensor import Tensor


def dense(x: Any, w: Any, b: Any = None, use_bias: bool = False) -> Tensor:
    return topi.nn.dense(x, w, b if use_bias else None)


def split(data: Any, num_or_size_splits: Any, axis: int = 0, *, split_axis: int | None = None) -> list[Tensor]:
    """Into that many equal parts, or into parts of those lengths."""
    at = axis if split_axis is None else split_axis
    if not isinstance(num_or_size_splits, list | tuple):
        return topi.split(data, num_or_size_splits, at)
    *cuts, end = itertools.accumulate(num_or_size_splits, initial=0)
    require(
        end == data.shape[sizes.axis(at, data.ndim, str(data))] and min(num_or_size_splits) >= 0,
        f"cannot split axis {at} of {data} into the lengths {num_or_size_splits}. Make them add up to its size.",
    )
    return topi.split(data, cuts[1:], at)


def concat(data: Sequence[Any], axis: int = 0) -> Tensor:
    return topi.concatenate(data, axis)


def cast(data: Any, dst_type: str) -> Any:
    return operators.cast(data, dst_type)


def divide(data1: Any, data2: Any) -> Any:
    """AKG rounds a quotient of bytes down, and one of int32 toward zero."""
    is_of_bytes = all(getattr(operand, "dtype", None) == "int8" for operand in (data1, data2))
    return topi.floor_divide(data1, data2) if is_of_bytes else language.divide(data1, data2)


def tanh_fdiff(head: Any, inp: Any) -> Any:
    """`head * sech(inp)²`, in the dtype of `inp`."""
    return ops.tanh_ad(head.astype(inp.dtype), inp)


def focal_loss(prediction: Any, tar: Any, gamma: float) -> tuple[Tensor, dict[str, Any]]:
    """The loss, and the attributes for AKG's scheduler, of which there are none."""
    return ops.focal_loss(prediction, tar, gamma), {}


def gen_ids(segment_ids: Any) -> tuple[list[int], list[int]]:
    """The length of each run of equal ids, and its id."""
    runs = [(len(list(run)), int(key)) for key, run in itertools.groupby(segment_ids)]
    return [length for length, _ in runs], [key for _, key in runs]


def segment_max(data: Any, segment_ids: Any, num_segments: int) -> Any:
    """The ids are numbers on the host, and are fixed in the kernel."""
    if isinstance(segment_ids, Tensor):
        return ops.segment_max(data, segment_ids, num_segments)
    ids = np.asarray(segment_ids)
    result = ops.segment_max(data, te.const(ids), num_segments)
    outside = ids[(ids < 0) | (ids >= num_segments)].tolist()
    require(not outside, f"'segment_ids' has {outside!r:.80}. Give ids from 0 to {num_segments - 1}.")
    return result


def _as_in_akg(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """With a last argument `target`, which is ignored; and as its own module too, as in `tanh.tanh(x)`."""
    count = sum(p.kind is not p.KEYWORD_ONLY for p in inspect.signature(function).parameters.values())

    def operator(*args: Any, target: Any = None, **named: Any) -> Any:
        has_target = len(args) == count + 1 and isinstance(args[-1], str)
        results = function(*(args[:-1] if has_target else args), **named)
        is_several = isinstance(results, tuple) and all(isinstance(result, Tensor) for result in results)
        return tuple(distinct(results)) if is_several else results

    operator.__name__ = operator.__qualname__ = name
    vars(operator).update({name: operator, _capitalized(name): operator})
    return operator


def _capitalized(name: str) -> str:
    """Some versions of AKG spell `reduce_max` as `ReduceMax`."""
    return name.title().replace("_", "")


_CATALOGUE = (
    "rnn_tanh_cell rnn_tanh_cell_grad lstmcell lstmcell_grad_h lstmcell_grad_c gelu gelu_ad_custom tanh_ad tensor_max "
    "reduce_max_ad relu"
)
_SAME_AS_TOPI = "add exp log abs sqrt rsqrt sigmoid tanh maximum minimum reshape transpose expand_dims"

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(ops, name) for name in _CATALOGUE.split()},
    **{name: getattr(topi, name) for name in _SAME_AS_TOPI.split()},
    **{f.__name__: f for f in (dense, split, concat, cast, focal_loss, segment_max, maxima.reduce_max_ad_optimized)},
    "reduce_max": lambda inputs, axis=None, keepdims=False: maxima.reduce_max(inputs, axis, keepdims),
    "gelu_ad": ops.gelu_ad_custom,
    **dict.fromkeys(("sum", "reduce_sum"), operators.total(topi.sum)),
    "sub": topi.subtract,
    "mul": topi.multiply,
    "divide": divide,
    "neg": topi.negative,
}

OPERATORS = {name: _as_in_akg(name, function) for name, function in _FUNCTIONS.items()}
CAPITALIZED = {_capitalized(name): operator for name, operator in OPERATORS.items()}
