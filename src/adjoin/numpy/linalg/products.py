"""Products and diagonals, with the arguments that `numpy.linalg` gives them. A matrix is the last two axes."""

from __future__ import annotations

import itertools
import string
from typing import Any

from adjoin.errors import ArgumentError, ShapeError
from adjoin.language import sizes
from adjoin.language.tensor import Tensor
from adjoin.numpy import creation, matrices, operands, products, summation
from adjoin.numpy.linalg.elimination import inv
from adjoin.numpy.linalg.stacks import square
from adjoin.numpy.operands import of_rank


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The cross product of vectors of 3 elements."""
    return products.cross(x1, x2, axis=axis)


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix."""
    return matrices.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return matrices.trace(x, offset, -2, -1, dtype)


def outer(x1: Any, x2: Any, /) -> Any:
    """The outer product of two vectors."""
    return products.outer(of_rank("linalg.outer", x1, 1, 1), of_rank("linalg.outer", x2, 1, 1))


def matrix_power(a: Any, n: int) -> Tensor:
    """Each square matrix to a constant power, by repeated squaring. A negative one inverts it first."""
    x, n = square("matrix_power", a), operands.integer("the power of a matrix", n)
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return x if n else creation.full_like(x, creation.eye(x.shape[-1], dtype=x.dtype))
    even = matrix_power(x @ x, n // 2)
    return even @ x if n % 2 else even


def multi_dot(arrays: Any) -> Tensor:
    """The product of a chain of matrices, in a cheap order. The first and the last may be vectors."""
    if not isinstance(arrays, list | tuple) or not 2 <= len(arrays) < len(string.ascii_letters):
        raise ArgumentError(f"multi_dot got {arrays!r:.80}. Give a list of 2 to 51 matrices.")
    chain = [of_rank("multi_dot", a, 1 if at in (0, len(arrays) - 1) else 2, 2) for at, a in enumerate(arrays)]
    for left, right in itertools.pairwise(chain):
        if not sizes.agree(left.parts[0].shape[-1], right.parts[0].shape[0]):
            raise ShapeError(
                f"multi_dot cannot multiply {operands.describe(left)} by {operands.describe(right)}. Transpose one."
            )
    terms = [string.ascii_letters[at : at + 2] for at in range(len(chain))]
    ends = terms[0][: chain[0].ndim - 1] + terms[-1][1 : chain[-1].ndim]
    terms[0], terms[-1] = terms[0][-chain[0].ndim :], terms[-1][: chain[-1].ndim]
    return summation.einsum(f"{','.join(terms)}->{ends}", *chain)
