"""Products, factorisations and Fourier transforms."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from jax import lax

from adjoin import numpy as np
from adjoin.frontends.jax.derivatives import as_jax_derives
from adjoin.frontends.jax.interpreter import Equation, lacking, require, result_of, rule
from adjoin.language.tensor import Tensor
from adjoin.numpy.linalg import elimination, stacks
from adjoin.transforms.scan import scan


def check_precision(eq: Equation) -> None:
    """A CPU multiplies in full under every `Precision`, but an algorithm says how to round."""
    if not isinstance(eq.params["precision"], tuple):
        require(eq, precision=[None, lax.DotAlgorithmPreset.DEFAULT])


@rule("dot_general")
def _dot(
    eq: Equation, a: Tensor, b: Tensor, *, dimension_numbers: Any, precision: Any, preferred_element_type: Any
) -> Any:
    check_precision(eq)
    summed, batch = dimension_numbers
    left, right = [*string.ascii_letters[: a.ndim]], [*string.ascii_letters[a.ndim :][: b.ndim]]
    for own, other in (*zip(*summed, strict=True), *zip(*batch, strict=True)):
        right[other] = left[own]
    result = [left[axis] for axis in batch[0]] + [k for k in left + right if (k in left) != (k in right)]
    dtype = np.result_type(a, b, result_of(eq)[1])
    return np.einsum(f"{''.join(left)},{''.join(right)}->{''.join(result)}", a.astype(dtype), b.astype(dtype))


@rule("cholesky")
@as_jax_derives
def _cholesky(eq: Equation, a: Tensor) -> Any:
    return np.linalg.cholesky(a)


@rule("triangular_solve")
def _triangular_solve(
    eq: Equation,
    a: Tensor,
    b: Tensor,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Any:
    matrix, is_transposed = np.conj(a) if conjugate_a else a, transpose_a == left_side
    x = np.linalg.solve_triangular(matrix, b if left_side else b.mT, int(is_transposed), lower, unit_diagonal)
    return x if left_side else x.mT


@rule("lu")
@as_jax_derives
def _lu(eq: Equation, a: Tensor) -> list[Any]:
    if a.shape[-1] != a.shape[-2]:
        raise lacking(f"JAX's primitive 'lu' for a matrix that is not square, as {a.shape[-2:]} is")
    lu, order = stacks.mapped(lambda x: elimination.factors(x)[:2], a)
    rows = np.arange(a.shape[-1])

    def swap(now: Tensor, step: tuple[Tensor, Tensor]) -> tuple[Any, Any]:
        """LAPACK's pivot is the place at which the row that is wanted next then lies."""
        pivot = np.argmax(now == step[1][..., None], -1)
        return _swapped(now, step[0], pivot), pivot

    pivots = scan(swap, np.broadcast_to(rows, order.shape), (rows, np.moveaxis(order, -1, 0)))[1]
    return [lu, np.moveaxis(pivots, 0, -1), order]


def _swapped(order: Tensor, k: Tensor, pivot: Tensor) -> Any:
    is_k, is_pivot = (np.arange(order.shape[-1]) == place for place in (k, pivot[..., None]))
    at_k, at_pivot = (np.sum(np.where(mask, order, 0), -1, keepdims=True) for mask in (is_k, is_pivot))
    return np.where(is_k, at_pivot, np.where(is_pivot, at_k, order))


@rule("lu_pivots_to_permutation")
def _permutation(eq: Equation, pivots: Tensor, *, permutation_size: int) -> Any:
    start = np.broadcast_to(np.arange(permutation_size), result_of(eq)[0])
    steps = np.arange(pivots.shape[-1]), np.moveaxis(pivots, -1, 0)
    return scan(lambda order, step: (_swapped(order, *step), None), start, steps)[0]


@rule("qr")
def _qr(eq: Equation, a: Tensor, *, pivoting: bool, full_matrices: bool, use_magma: Any) -> Any:
    require(eq, pivoting=[False])
    return np.linalg.qr(a, "complete" if full_matrices else "reduced")


@rule("fft")
def _fft(eq: Equation, x: Tensor, *, fft_type: Any, fft_lengths: Sequence[int]) -> Any:
    transform = getattr(np.fft, f"{fft_type.name.lower()}n")
    return transform(x, tuple(map(int, fft_lengths)), tuple(range(-len(fft_lengths), 0))) if fft_lengths else x
