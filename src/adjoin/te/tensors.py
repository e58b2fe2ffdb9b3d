"""The ways to make a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.errors import DTypeError
from adjoin.ir import build, dtypes, graph
from adjoin.ir import expr as ir
from adjoin.language import foreign, nesting, sizes, stages, tracing
from adjoin.language.operators import Operators
from adjoin.language.scalar import Expr, check_integer, is_integer, of_index, scalar
from adjoin.language.tensor import Tensor, as_node


def var(name: str = "n", dtype: Any = "int64") -> Expr:
    """A size that is known only at the call. Sizes are 64-bit, whichever integer `dtype` is named."""
    if not dtypes.parse(dtype).is_integer:
        raise DTypeError(f"te.var makes a size, so {name!r} cannot be {dtype}. Use a placeholder of shape ().")
    return of_index(ir.Var(str(name)))


def placeholder(shape: Any, dtype: Any = "float32", name: str = "placeholder") -> Tensor:
    """An input."""
    extents = sizes.shape(shape, f"the placeholder {name!r}")
    element = dtypes.FLOAT32 if dtype is None else dtypes.parse(dtype)
    return Tensor(graph.placeholder(str(name), extents, element))


def const(value: Any, dtype: Any = None) -> Any:
    """A number as an expression, weak unless `dtype` is given; or a copy of an array or a list as a tensor."""
    element = None if dtype is None else dtypes.parse(dtype)
    [value] = foreign.captured([value])
    if isinstance(value, list | tuple) and not nesting.holds(value, Operators):
        made: Any = Tensor(stages.literal(value, element))
        element = element or (tracing.default_float() if made.node.dtype.is_float else None)
    else:
        made = Tensor(as_node(value)).copy() if isinstance(value, np.ndarray | Tensor | list | tuple) else scalar(value)
    if element and element.is_integer and is_integer(value):
        check_integer(value, element)
    return made if element is None else made.astype(element)


def min_value(dtype: Any) -> Expr:
    """The least value of a dtype, which for a float is minus infinity."""
    element = dtypes.parse(dtype)
    return Expr(build.const(element.lowest, element))


def max_value(dtype: Any) -> Expr:
    """The greatest value of a dtype, which for a float is infinity."""
    element = dtypes.parse(dtype)
    return Expr(build.const(element.highest, element))


def compute(shape: Any, fcompute: Callable[..., Any], name: str = "compute", tag: str = "") -> Any:
    """The tensor whose element at `i, j, …` is `fcompute(i, j, …)`; a tuple of tensors if that is a tuple.

    `fcompute` is called once, now. `tag` is a label for readers and changes nothing.
    """
    made = stages.compute(str(name), sizes.shape(shape, repr(name)), fcompute)
    (made[0] if isinstance(made, list) else made).stage.facts["tag"] = tag
    return tuple(map(Tensor, made)) if isinstance(made, list) else Tensor(made)


def scatter(
    shape: Any,
    values: Any,
    index_fn: Callable[..., Any],
    combine: str = "sum",
    name: str = "scatter",
    dtype: Any = None,
) -> Tensor:
    """The tensor in which `out[index_fn(*i)]` combines `values[i]`, by "sum", "max" or "min".

    An element that nothing reaches is 0. The result has `dtype`; by default a sum of integers widens to 64 bits.
    """
    return Tensor(stages.scatter(str(name), sizes.shape(shape, repr(name)), as_node(values), index_fn, combine, dtype))
