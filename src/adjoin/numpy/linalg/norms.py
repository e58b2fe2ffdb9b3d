"""Norms. The gradient of each at 0 is 0."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

from adjoin.errors import ArgumentError, ShapeError
from adjoin.language.methods import Array
from adjoin.language.tensor import Tensor
from adjoin.numpy import layout, operands, reductions
from adjoin.numpy.complex_parts import squared_magnitude
from adjoin.numpy.elementwise import root


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    """The norm of the vectors along some axes; by default, of all the elements as one vector."""
    ord = operands.constant(ord)
    if isinstance(ord, Array) or not isinstance(ord, Real) or ord != ord:
        raise ArgumentError(f"a vector's norm cannot have ord={ord!r:.80}. Give a constant number.")
    ord = float(ord)
    dtype, [v] = operands.widened(x)
    if ord == 2:
        found = root(reductions.sum(squared_magnitude(v), axis, keepdims=keepdims))
    elif ord == math.inf:
        found = reductions.max(abs(v), axis, keepdims=keepdims, initial=0)
    elif ord == -math.inf:
        found = reductions.min(abs(v), axis, keepdims=keepdims)
    elif ord in (0, 1):
        found = reductions.sum(abs(v) if ord else v != 0, axis, keepdims=keepdims)
    else:
        found = root(reductions.sum(abs(v) ** ord, axis, keepdims=keepdims), ord)
    return found.astype(operands.real_dtype(dtype))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """The norm of each matrix in the last two axes. `ord` is "fro", 1, -1, inf or -inf."""
    return _matrix_norm(operands.of_rank("matrix_norm", x, 2), ord, [-2, -1], keepdims)


def _matrix_norm(x: Tensor, ord: Any, axes: list[int], keepdims: bool) -> Any:
    if ord in (None, "fro"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise ArgumentError(
            f'a matrix\'s norm cannot have ord={ord!r:.80}. Use "fro", 1, -1, inf or -inf: the others need singular '
            "values, which Adjoin does not compute."
        )
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = vector_norm(x, axis=summed, keepdims=True, ord=1)
    found = vector_norm(sums, axis=compared, keepdims=True, ord=math.copysign(math.inf, ord))
    return found if keepdims else layout.squeeze(found, axes)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """The norm of vectors along one axis, or of matrices along two; by default, the 2-norm of all the elements."""
    v = operands.own(x)
    axes = operands.axes_of(v, axis)
    if ord is None or len(axes) == 1:
        return vector_norm(v, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ShapeError(f"norm with ord={ord!r} got {len(axes)} axes of {operands.describe(v)}. Give one or two.")
    return _matrix_norm(v, ord, axes, keepdims)
