"""Reductions of whole tensors. `axis` is an axis number, several, or None for all.

Only the elements where `where` holds take part, and `initial` is one more.
"""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

from adjoin import te
from adjoin.errors import ShapeError
from adjoin.ir import dtypes, graph, index
from adjoin.ir.expr import Var
from adjoin.language import sizes, stages
from adjoin.language.linear import by_parts
from adjoin.language.reduction import Axis, reduce_builtin, reduce_custom, total
from adjoin.language.scalar import Expr, as_float, of_index
from adjoin.language.tensor import Tensor, as_tensor, is_complex, operate
from adjoin.numpy import cumulative, layout, operands
from adjoin.numpy.operands import node, own


def reduced(name: str, data: Any, axis: Any, keepdims: bool, formula: Callable[[Expr, list[Axis]], Expr]) -> Tensor:
    """The tensor whose element is `formula(element of data, reduction axes)`."""
    x = node(data)
    positions = sorted(sizes.axes(axis, len(x.shape), sizes.describe(x)))
    indices = [Var(f"{'k' if at in positions else 'i'}{at}", extent) for at, extent in enumerate(x.shape)]
    kept = [Var("i", index.ONE) if at in positions else var for at, var in enumerate(indices)]
    axes = tuple(var for at, var in enumerate(kept) if keepdims or at not in positions)
    value = formula(Expr(x(*indices)), [Axis(indices[at], is_reduction=True) for at in positions])
    return Tensor(stages.define(name, axes, [value]).outputs[0])


def mask_of(x: Tensor, where: Any) -> Tensor:
    return layout.broadcast_to(own(where).astype("bool"), x.shape)


def _masked(a: Any, where: Any, neutral: Any) -> Tensor:
    x = as_tensor(a)
    if where is None or where is True:
        return x
    return as_tensor(operate("select", mask_of(x, where), x, operands.converted(neutral, x.dtype)))


def _with_initial(name: str, result: Tensor, initial: Any) -> Tensor:
    return result if initial is None else as_tensor(operate(name, result, operands.converted(initial, result.dtype)))


def _total(kind: str, x: Tensor, axis: Any, dtype: Any, keepdims: bool) -> Tensor:
    if dtype is not None and (is_complex(x) or len(dtypes.parse_parts(dtype)) > 1):
        x, dtype = x.astype(dtype), operands.real_dtype(dtype)
    if kind == "prod" and is_complex(x):
        return _complex_product(x, sorted(operands.axes_of(x, axis)), keepdims)
    return by_parts(lambda part: reduced(kind, part, axis, keepdims, functools.partial(total, kind, dtype=dtype)))(x)  # type: ignore[no-any-return, no-untyped-call, unused-ignore]


def _complex_product(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    """The last of the running products, since a reducer of two parts would have no gradient."""
    moved = layout.moveaxis(x.copy(), axes, range(len(axes)))
    count = sizes.public([index.mul(*moved.parts[0].shape[: len(axes)])])
    rows = layout.reshape(moved, (*count, *moved.shape[len(axes) :]))
    last = cumulative.cumulative_prod(rows, axis=0, include_initial=True)[-1, ...]
    return layout.expand_dims(last, axes) if keepdims else as_tensor(last)


def sum(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """The sum, taken in `dtype`. By default integers and bools widen to 64 bits."""
    return _with_initial("add", _total("sum", _masked(a, where, 0), axis, dtype, keepdims), initial)


def prod(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """The product, taken in `dtype`. By default integers and bools widen to 64 bits."""
    return _with_initial("mul", _total("prod", _masked(a, where, 1), axis, dtype, keepdims), initial)


def max(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None) -> Tensor:
    """The greatest element, or NaN if there is one. Ties share the gradient."""
    x = _masked(a, where, node(a).dtype.lowest)
    return _with_initial("max", reduced("max", x, axis, keepdims, functools.partial(reduce_builtin, "max")), initial)


def min(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None) -> Tensor:
    """The least element, or NaN if there is one. Ties share the gradient."""
    x = _masked(a, where, node(a).dtype.highest)
    return _with_initial("min", reduced("min", x, axis, keepdims, functools.partial(reduce_builtin, "min")), initial)


def _truth(name: str, a: Any, axis: Any, keepdims: bool, where: Any) -> Tensor:
    x, kind = _masked(a, where, name == "all"), "min" if name == "all" else "max"
    real = x.astype("bool") if is_complex(x) else x
    return reduced(name, real, axis, keepdims, lambda item, axes: reduce_builtin(kind, item.astype("bool"), axes))


def all(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Tensor:
    """Whether every element is nonzero."""
    return _truth("all", a, axis, keepdims, where)


def any(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Tensor:
    """Whether some element is nonzero."""
    return _truth("any", a, axis, keepdims, where)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are nonzero."""
    return sum(as_tensor(a).astype("bool"), axis, keepdims=keepdims)


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None) -> Tensor:
    """The mean. That of integers has the default float dtype; that of half precision is rounded once."""
    x = as_tensor(a) if dtype is None else as_tensor(a).astype(dtype)
    if where is None or where is True:
        made = _mean(x, axis, keepdims)
    else:
        result, [x] = operands.widened(x)
        count = count_nonzero(mask_of(x, where), axis, keepdims=keepdims)
        made = (sum(x, axis, keepdims=keepdims, where=where) / count).astype(result)
    return made if dtype is None else made.astype(dtype)


@by_parts
def _mean(data: Tensor, axis: Any, keepdims: bool) -> Tensor:
    def formula(x: Expr, axes: list[Axis]) -> Expr:
        count = of_index(index.mul(*graph.extents(one.variable for one in axes)))
        quotient: Expr = reduce_builtin("sum", as_float(x), axes) / count
        return quotient

    return reduced("mean", data, axis, keepdims, formula)


def position_of(name: str, data: Any, axis: Any, keepdims: bool, last: bool) -> Tensor:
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
            raise ShapeError(f"{name} of {sizes.describe(node(data))} has no elements to choose from. Give it some.")
        position = of_index(index.flatten([one.variable for one in axes], shape))
        if index.mul(*shape).interval[1] < dtypes.INT32.highest:
            position = position.astype(dtypes.INT32)  # as many lanes as the values have
        found: Expr = reduce_custom(combine, identity, name, (position, x), axes, reorderable=True, needs_items=True)[0]
        return found.astype(dtypes.INT64)

    return reduced(name, data, axis, keepdims, formula)


def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first greatest element, or of the first NaN. Several axes count as one, flattened."""
    return position_of("argmax", a, axis, keepdims, last=False)


def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first least element, or of the first NaN. Several axes count as one, flattened."""
    return position_of("argmin", a, axis, keepdims, last=False)
