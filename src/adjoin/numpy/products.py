"""Sums of products. `contract` makes each stage: one sum of a product of plain reads."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import build, dtypes, graph, index
from adjoin.ir import expr as ir
from adjoin.ir.dtypes import DType
from adjoin.language import sizes, stages
from adjoin.language.linear import bilinear
from adjoin.language.reduction import Axis
from adjoin.language.scalar import Expr, is_integer
from adjoin.language.tensor import Tensor, as_tensor
from adjoin.numpy import arithmetic, joining, layout
from adjoin.numpy.complex_parts import conj
from adjoin.numpy.operands import describe, node, of_rank, own


def result_dtypes(operands: Sequence[graph.Tensor], out_dtype: Any = None) -> tuple[DType, DType]:
    """The dtype to add up in, which narrows neither the operands nor the result, and the result's."""
    common = functools.reduce(dtypes.promote, (operand.dtype for operand in operands))
    common = dtypes.INT64 if common is dtypes.BOOL else common
    result = common if out_dtype is None else dtypes.parse(out_dtype)
    return dtypes.promote(common, result).arithmetic, result


def contract(
    name: str, axes: Sequence[ir.Var], reads: Sequence[ir.Expr], summed: Sequence[ir.Var], working: DType, result: DType
) -> graph.Tensor:
    """The tensor over `axes` that sums the product of `reads` in the dtype `working`, and is rounded to `result`."""
    # A stage rounds to half precision by itself, so the usual case needs no second stage.
    element = result if result.arithmetic is working else working
    value = functools.reduce(operator.mul, (Expr(build.cast(read, working), element) for read in reads))
    if summed:
        value = te.sum(value, axis=[Axis(var, is_reduction=True) for var in summed], dtype=element)
    return stages.converted(stages.define(name, tuple(axes), [value]).outputs[0], result)


@bilinear
def matmul(a: Any, b: Any, /) -> Tensor:
    """`a @ b`, with NumPy's rules for vectors and batch axes."""
    return Tensor(stages.matmul(node(a), node(b)))


@bilinear
def tensordot(a: Any, b: Any, /, axes: Any = 2) -> Tensor:
    """The sum of products over paired axes; the result has the other axes of `a`, then those of `b`.

    `axes` is a count, which pairs the last axes of `a` with the first of `b`, or `(axes of a, axes of b)`.
    """
    x, y = node(a), node(b)
    pairs = _paired_axes(x, y, axes)
    for mine, theirs in pairs:
        if not sizes.agree(x.shape[mine], y.shape[theirs]):
            raise ShapeError(
                f"tensordot pairs axis {mine} of {sizes.describe(x)} with axis {theirs} of {sizes.describe(y)}, "
                "but their sizes differ. Give axes of equal sizes, in matching order."
            )
    left, right = list(graph.axes_for(x.shape)), list(graph.axes_for(y.shape))
    for mine, theirs in pairs:
        left[mine] = right[theirs] = ir.Var(f"k{mine}", x.shape[mine])
    summed = [left[mine] for mine, _ in sorted(pairs)]
    kept = [var for var in left + right if var not in summed]
    return Tensor(contract("tensordot", kept, [x(*left), y(*right)], summed, *result_dtypes([x, y])))


def _paired_axes(x: graph.Tensor, y: graph.Tensor, axes: Any) -> list[tuple[int, int]]:
    most = min(len(x.shape), len(y.shape))
    if is_integer(axes) and 0 <= axes <= most:
        return [(len(x.shape) - int(axes) + at, at) for at in range(axes)]
    if isinstance(axes, tuple | list) and len(axes) == 2 and all(side is not None for side in axes):
        mine, theirs = (sizes.axes(side, len(t.shape), sizes.describe(t)) for side, t in zip(axes, (x, y), strict=True))
        if len(mine) == len(theirs):
            return list(zip(mine, theirs, strict=True))
    raise ArgumentError(
        f"tensordot of {sizes.describe(x)} and {sizes.describe(y)} has axes={axes!r:.80}. "
        f"Give a count from 0 to {most}, or two lists of axes of one length."
    )


def dot(a: Any, b: Any) -> Any:
    """The sum of products over the last axis of `a` and the last but one of `b`, or its only one."""
    x, y = as_tensor(a), as_tensor(b)
    if not x.ndim or not y.ndim:
        return arithmetic.multiply(a, b)
    return matmul(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))


def inner(a: Any, b: Any, /) -> Any:
    """The sum of products over the last axes."""
    x, y = as_tensor(a), as_tensor(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else arithmetic.multiply(a, b)


def outer(a: Any, b: Any) -> Any:
    """The matrix of the product of each element of `a` with each of `b`."""
    return layout.ravel(a)[:, None] * layout.ravel(b)


def vdot(a: Any, b: Any, /) -> Tensor:
    """The sum of the products of the conjugated elements of `a` with those of `b`."""
    return matmul(conj(layout.ravel(a)), layout.ravel(b))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """As `vdot`, along one axis. The others are broadcast."""
    x, y = (layout.moveaxis(own(one), axis, -1) for one in (x1, x2))
    return own(matmul(conj(x)[..., None, :], y[..., None])[..., 0, 0])


def matvec(x1: Any, x2: Any, /) -> Tensor:
    """Matrices times vectors. The leading axes are broadcast."""
    return own(matmul(of_rank("matvec", x1, 2), of_rank("matvec", x2, 1)[..., None])[..., 0])


def vecmat(x1: Any, x2: Any, /) -> Tensor:
    """Conjugated vectors times matrices. The leading axes are broadcast."""
    return own(matmul(conj(of_rank("vecmat", x1, 1))[..., None, :], of_rank("vecmat", x2, 2))[..., 0, :])


def kron(a: Any, b: Any) -> Tensor:
    """Kronecker's product: a block that is a multiple of `b` for each element of `a`."""
    x, y = own(a), own(b)
    rank = max(x.ndim, y.ndim)
    x, y = (layout.expand_dims(one, range(rank - one.ndim)) for one in (x, y))
    blocks = layout.expand_dims(x, range(1, 2 * rank, 2)) * layout.expand_dims(y, range(0, 2 * rank, 2))
    return layout.reshape(blocks, list(map(operator.mul, x.shape, y.shape)))


def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    """The cross product of vectors of 3 elements. That of vectors of 2 is its one component that is not 0."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = layout.moveaxis(own(a), axisa, -1), layout.moveaxis(own(b), axisb, -1)
    lengths = [one.parts[0].shape[-1] for one in (x, y)]

    def component(i: int, j: int) -> Any:
        return x[..., i] * y[..., j] - x[..., j] * y[..., i]

    if all(sizes.agree(length, index.of(3)) for length in lengths):
        return joining.stack([component(1, 2), component(2, 0), component(0, 1)], axisc)
    if all(sizes.agree(length, index.of(2)) for length in lengths):
        return component(0, 1)
    raise ShapeError(f"cross got {describe(own(a))} and {describe(own(b))}. Give vectors of 3 elements, or both of 2.")
