"""Reductions of whole tensors. `axis` is an axis number, several, or None for all."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

from adjoin import te
from adjoin.errors import ShapeError
from adjoin.ir import graph, index
from adjoin.ir.expr import Var
from adjoin.language import sizes, stages
from adjoin.language.reduction import Axis, reduce_builtin, reduce_custom, total
from adjoin.language.scalar import Expr, as_float, of_index
from adjoin.language.tensor import Tensor, as_node


def reduced(name: str, data: Any, axis: Any, keepdims: bool, formula: Callable[[Expr, list[Axis]], Expr]) -> Tensor:
    """The tensor whose element is `formula(element of data, reduction axes)`."""
    x = as_node(data)
    positions = sorted(sizes.axes(axis, len(x.shape), sizes.describe(x)))
    indices = [Var(f"{'k' if at in positions else 'i'}{at}", extent) for at, extent in enumerate(x.shape)]
    kept = [Var("i", index.ONE) if at in positions else var for at, var in enumerate(indices)]
    axes = tuple(var for at, var in enumerate(kept) if keepdims or at not in positions)
    value = formula(Expr(x(*indices)), [Axis(indices[at], is_reduction=True) for at in positions])
    return Tensor(stages.define(name, axes, [value]).outputs[0])


def sum(data: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The sum, taken in `dtype`. By default integers and bools widen to 64 bits."""
    return reduced("sum", data, axis, keepdims, functools.partial(total, "sum", dtype=dtype))


def prod(data: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The product, taken in `dtype`. By default integers and bools widen to 64 bits."""
    return reduced("prod", data, axis, keepdims, functools.partial(total, "prod", dtype=dtype))


def max(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one. Ties share the gradient."""
    return reduced("max", data, axis, keepdims, functools.partial(reduce_builtin, "max"))


def min(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one. Ties share the gradient."""
    return reduced("min", data, axis, keepdims, functools.partial(reduce_builtin, "min"))


def all(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return reduced("all", data, axis, keepdims, lambda x, axes: reduce_builtin("min", x.astype("bool"), axes))


def any(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return reduced("any", data, axis, keepdims, lambda x, axes: reduce_builtin("max", x.astype("bool"), axes))


def mean(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean. That of integers has the default float dtype; that of half precision is rounded once."""

    def formula(x: Expr, axes: list[Axis]) -> Expr:
        count = of_index(index.mul(*graph.extents(one.variable for one in axes)))
        quotient: Expr = reduce_builtin("sum", as_float(x), axes) / count
        return quotient

    return reduced("mean", data, axis, keepdims, formula)


def _arg_extreme(name: str, data: Any, axis: Any, keepdims: bool, last: bool) -> Tensor:
    def combine(a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        (a_at, a_value), (b_at, b_value) = a, b
        better = a_value > b_value if name == "argmax" else a_value < b_value
        a_nan, b_nan = te.isnan(a_value), te.isnan(b_value)
        tied = (a_value == b_value) | (a_nan & b_nan)
        keep = better | (a_nan & ~b_nan) | (tied & (a_at > b_at if last else a_at < b_at))
        return te.if_then_else(keep, a_at, b_at), te.if_then_else(keep, a_value, b_value)

    def identity(position: str, value: str) -> tuple[Expr, Expr]:
        worst = te.min_value(value) if name == "argmax" else te.max_value(value)
        return (te.min_value(position) if last else te.max_value(position)), worst

    def formula(x: Expr, axes: list[Axis]) -> Expr:
        shape = graph.extents(one.variable for one in axes)
        if builtins.any(extent is index.ZERO for extent in shape):
            raise ShapeError(f"{name} of {sizes.describe(as_node(data))} has no elements to choose from. Give it some.")
        position = of_index(index.flatten([one.variable for one in axes], shape))
        found: Expr = reduce_custom(combine, identity, name, (position, x), axes, reorderable=True, needs_items=True)[0]
        return found

    return reduced(name, data, axis, keepdims, formula)


def argmax(data: Any, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The int64 position of the first greatest element, or of the first NaN. Several axes count as one, flattened."""
    return _arg_extreme("argmax", data, axis, keepdims, select_last_index)


def argmin(data: Any, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The int64 position of the first least element, or of the first NaN. Several axes count as one, flattened."""
    return _arg_extreme("argmin", data, axis, keepdims, select_last_index)
