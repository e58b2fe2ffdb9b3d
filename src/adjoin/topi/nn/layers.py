"""The dense layer and its usual activation."""

from __future__ import annotations

from typing import Any

from adjoin import te
from adjoin.errors import ShapeError
from adjoin.ir import graph, printer
from adjoin.ir.expr import Var
from adjoin.language import sizes, stages
from adjoin.language.tensor import Tensor, as_node, broadcast
from adjoin.numpy.products import contract, result_dtypes


def relu(x: Any) -> Any:
    """`max(x, 0)`. It keeps NaN, and its gradient at 0 is 0."""
    return broadcast("relu", lambda x: te.if_then_else(x <= 0, 0, x), [x])


def dense(data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Tensor:
    """`data @ weight.T + bias`, for `data` of shape (…, inputs), `weight` (outputs, inputs) and `bias` (outputs,).

    The sum is at least as wide as `out_dtype`, and is rounded to it once, after the bias is added.
    """
    x, w = as_node(data), as_node(weight)
    if not x.shape or len(w.shape) != 2 or not sizes.agree(x.shape[-1], w.shape[1]):
        raise ShapeError(
            f"dense cannot apply the weight {sizes.describe(w)} to {sizes.describe(x)}. Give data of shape "
            "(..., inputs) and a weight of shape (outputs, inputs); for one of shape (inputs, outputs), use matmul."
        )
    rows, j, k = graph.axes_for(x.shape[:-1]), Var("j", w.shape[0]), Var("k", w.shape[1])
    reads = [x(*rows, k), w(j, k)]
    if bias is None:
        return Tensor(contract("dense", (*rows, j), reads, [k], *result_dtypes([x, w], out_dtype)))
    b = as_node(bias)
    if not sizes.shapes_agree(b.shape, w.shape[:1]):
        raise ShapeError(
            f"the bias {sizes.describe(b)} does not fit the weight {sizes.describe(w)}. "
            f"Give one of shape {printer.show_shape(w.shape[:1])}."
        )
    working, result = result_dtypes([x, w, b], out_dtype)
    product = contract("dense", (*rows, j), reads, [k], working, working)
    return Tensor(
        stages.elementwise("biased", lambda total, b: (total + b.astype(working)).astype(result), [product, b])
    )
