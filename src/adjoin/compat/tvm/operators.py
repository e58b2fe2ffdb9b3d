"""Where TOPI differs from `adjoin.topi`, and the catalogue's operators as TVM programs call them."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin import ops, te, topi
from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import expr as ir
from adjoin.language.scalar import Expr, scalar
from adjoin.language.tensor import Tensor, as_node
from adjoin.nn import activations


def cast(x: Any, dtype: Any) -> Any:
    """Always a new stage, so that the result can be scheduled, and listed beside `x` as an argument."""
    result = topi.cast(x, dtype)
    return topi.identity(x) if isinstance(x, Tensor) and result.node is x.node else result


def take(a: Any, indices: Any, axis: int | None = None, batch_dims: int = 0, mode: str = "clip") -> Tensor:
    if batch_dims:
        raise ArgumentError(f"take has batch_dims={batch_dims!r}, and Adjoin has only 0. Write it with te.compute.")
    return topi.take(a, indices, axis, "raise" if mode == "fast" else mode)


def clip(x: Any, a_min: Any, a_max: Any) -> Any:
    """The limits are cast to the dtype of `x`. If they cross, the lower one wins."""
    dtype = as_node(x).dtype if isinstance(x, Tensor | np.ndarray) else scalar(x).element
    low, high = (limit if limit is None else te.const(limit, dtype) for limit in (a_min, a_max))
    return topi.clip(x, low, high if low is None or high is None else topi.maximum(low, high))


def total(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A sum or a product that keeps its dtype, even if that is a narrow integer or bool."""
    return lambda data, axis=None, keepdims=False: reduce(data, axis, keepdims, dtype=as_node(data).dtype)


def running(accumulate: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(data: Any, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None) -> Tensor:
        return accumulate(data, axis, dtype or as_node(data).dtype, exclusive)

    return function


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = "float32") -> Tensor:
    return topi.arange(start, stop, step, dtype)


def conv2d_nchw(Input: Any, Filter: Any, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None) -> Tensor:
    return topi.nn.conv2d(Input, Filter, stride, padding, dilation, out_dtype=out_dtype or as_node(Input).dtype)


def tuned_conv2d_nchw(
    data: Any, kernel: Any, strides: Any, padding: Any, dilation: Any, out_dtype: Any = "float32"
) -> Tensor:
    return conv2d_nchw(data, kernel, strides, padding, dilation, out_dtype)


def in_int32(search: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *args, **options: search(*args, **options).astype("int32")


def elu(x: Any) -> Any:
    return activations.elu(x)


def flatten(data: Any) -> Tensor:
    """Every axis but the first as one."""
    shape = Tensor(as_node(data)).shape
    return topi.reshape(data, (*shape[:1], math.prod(shape[1:])))


def leaky_relu(x: Any, alpha: float) -> Any:
    return ops.leaky_relu(x, alpha)


def get_const_int(expr: Any) -> int:
    if isinstance(expr, Expr) and not isinstance(expr.node, ir.Const):
        raise ShapeError(f"the size {expr} is symbolic. Use it as it is, or make the shape static.")
    return int(expr)


def get_const_tuple(in_tuple: Sequence[Any]) -> tuple[Any, ...]:
    """Plain ints, but for the sizes that are symbolic."""
    return tuple(size if isinstance(size, Expr) and size.node.free else int(size) for size in in_tuple)


class QAnnotateKind(enum.IntEnum):
    IDENTITY = 0
    INPUT = 1
    WEIGHT = 2
    ACTIVATION = 3


def _inputs(operator: str, inputs: Sequence[Any], names: str) -> Sequence[Any]:
    if len(inputs) != len(names.split(", ")):
        raise ArgumentError(f"{operator} got {len(inputs)} inputs. Give ({names}).")
    return inputs


def multiply_compute(attrs: Any, inputs: Sequence[Any], output_type: Any, target: Any = None) -> list[Tensor]:
    return [ops.multiply(*_inputs("multiply", inputs, "a, b"))]


def simulated_quantize_compute(attrs: Any, inputs: Sequence[Any], out_type: Any, target: Any = None) -> list[Tensor]:
    x, *limits = _inputs("simulated_quantize", inputs, "data, scale, clip_min, clip_max")
    if not attrs.sign or attrs.rounding != "round":
        raise ArgumentError(
            f'simulated_quantize has sign={attrs.sign!r} and rounding={attrs.rounding!r}. Give True and "round".'
        )
    # The TVM that passes a target has no such kind.
    if target is None and attrs.kind == QAnnotateKind.IDENTITY:
        return [topi.identity(x)]
    return [ops.simulated_quantize(x, *limits)]


def internel_lltm(input: Any, weight_for_gate: Any, bias_for_gate: Any, old_h: Any, old_c: Any) -> list[Tensor]:
    return list(ops.lltm_cell(input, weight_for_gate, bias_for_gate, old_h, old_c))
