"""The linear layer, the table of embeddings, and dropout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import graph, printer
from adjoin.ir.dtypes import DType
from adjoin.ir.expr import Var
from adjoin.language import sizes, stages
from adjoin.language.scalar import Expr, is_number, scalar
from adjoin.language.tensor import Tensor, as_tensor
from adjoin.numpy import layout, operands, selection
from adjoin.numpy.operands import node
from adjoin.numpy.products import contract, result_dtypes
from adjoin.random.distributions import bernoulli
from adjoin.special.elementwise import of_floats


def biased(
    product: Callable[[DType, DType], graph.Tensor],
    factors: Sequence[graph.Tensor],
    bias: Any,
    channels: int = -1,
    out_dtype: Any = None,
) -> Tensor:
    """`product(working dtype, its own dtype)`, plus a bias along the axis `channels`. It is rounded once."""
    if bias is None:
        return Tensor(product(*result_dtypes(factors, out_dtype)))
    b = node(bias)
    working, result = result_dtypes([*factors, b], out_dtype)
    total = product(working, working)
    if not sizes.shapes_agree(b.shape, (total.shape[channels],)):
        raise ShapeError(
            f"the bias {sizes.describe(b)} does not fit the weight {sizes.describe(factors[1])}. "
            f"Give one of shape {printer.show_shape([total.shape[channels]])}."
        )
    axes = graph.axes_for(total.shape)
    value = Expr(total(*axes)) + Expr(b(axes[channels])).astype(working)
    return Tensor(stages.define("biased", axes, [value.astype(result)]).outputs[0])


def affine(name: str, data: Any, weight: Any, bias: Any, out_dtype: Any = None) -> Tensor:
    x, w = node(data), node(weight)
    if not x.shape or len(w.shape) != 2 or not sizes.agree(x.shape[-1], w.shape[1]):
        raise ShapeError(
            f"{name} cannot apply the weight {sizes.describe(w)} to {sizes.describe(x)}. Give data of shape "
            "(..., inputs) and a weight of shape (outputs, inputs); for one of shape (inputs, outputs), use matmul."
        )
    rows, j, k = graph.axes_for(x.shape[:-1]), Var("j", w.shape[0]), Var("k", w.shape[1])
    reads = [x(*rows, k), w(j, k)]
    return biased(lambda *dtypes: contract(name, (*rows, j), reads, [k], *dtypes), [x, w], bias, -1, out_dtype)


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """`input @ weight.T + bias`."""
    return affine("linear", input, weight, bias)


def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """The rows of `weight` that `input` names. One out of range is an error. The row `padding_idx` gets no gradient."""
    table = operands.of_rank("embedding", weight, 2, 2)
    rows = selection.gathered(table, input, 0, "raise")
    if padding_idx is None:
        return rows
    at, count = operands.integer("padding_idx", padding_idx), table.shape[0]
    if isinstance(count, int) and not -count <= at < count:
        raise ArgumentError(f"padding_idx={at} is not a row of {operands.describe(table)}. Give one that is.")
    is_padding = layout.expand_dims(input, -1) == (at + count if at < 0 else at)
    return te.if_then_else(is_padding, te.stop_gradient(rows), rows)


def dropout(input: Any, p: Any = 0.5, training: bool = True, *, key: Any = None) -> Any:
    """Each element is 0 with the probability `p`, or else is divided by `1 - p`. In training it needs a key."""
    x = as_tensor(input)
    if is_number(p):
        if not 0 <= p <= 1:
            raise ArgumentError(f"dropout has p={p}. Give a probability from 0 to 1.")
        p = scalar(float(p))
    if not training:
        return x
    if key is None:
        raise ArgumentError("dropout needs a key in training. Pass key=, from adjoin.random.key or split.")
    kept = bernoulli(key, 1 - p, x.shape)
    return te.if_then_else(kept, of_floats("dropout", lambda x, scale: x * scale, x, 1 / (1 - p)), 0)
