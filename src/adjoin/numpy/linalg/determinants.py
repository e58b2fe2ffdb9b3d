"""Determinants, from the pivots of elimination."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from adjoin import te
from adjoin.language.tensor import Tensor
from adjoin.numpy import creation, datatypes, matrices, operands, reductions
from adjoin.numpy.arithmetic import sign, where
from adjoin.numpy.linalg.elimination import factors, inverse, unpermuted
from adjoin.numpy.linalg.stacks import for_each, square, with_tangent
from adjoin.numpy.linalg.triangular import substitute


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def det(a: Any, /) -> Tensor:
    """The determinant of each matrix. Its gradient is right at a singular matrix too."""

    def det(a: Tensor, lu: Tensor, order: Tensor, parity: Tensor) -> Any:
        return parity * _product(matrices.diagonal(lu))

    def tangent(_: Tensor, change: Tensor, *factored: Tensor) -> Tensor:
        return reductions.sum(with_tangent(_cofactors, _cofactors_tangent)(*factored) * change)

    return operands.own(for_each(lambda x: with_tangent(det, tangent)(x, *factors(x)), square("det", a)))


def slogdet(a: Any, /) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude. A singular matrix gives 0 and -inf."""

    def slogdet(a: Tensor, lu: Tensor, order: Tensor, parity: Tensor) -> tuple[Any, Any]:
        pivots = matrices.diagonal(lu)
        return parity * reductions.prod(sign(pivots)) + 0, reductions.sum(te.log(abs(pivots)))

    def tangent(output: Any, change: Tensor, a: Tensor, lu: Tensor, order: Tensor, _: Tensor) -> tuple[Any, Any]:
        of_log = reductions.sum(inverse(a, lu, order).mT * change)
        return output[0] * 1j * of_log.imag if a.dtype.kind == "c" else creation.zeros_like(of_log), of_log.real

    return SlogdetResult(*for_each(lambda x: with_tangent(slogdet, tangent)(x, *factors(x)), square("slogdet", a)))


def _product(x: Tensor) -> Any:
    """Along the last axis. It is taken by logarithms only if a partial product could leave the range of floats."""
    logs = te.log(abs(x))
    is_safe = reductions.sum(abs(logs), -1) < -math.log(datatypes.finfo(logs.dtype).smallest_normal)
    return where(is_safe, reductions.prod(x, -1), reductions.prod(sign(x), -1) * te.exp(reductions.sum(logs, -1)))


def _cofactors(a: Tensor, lu: Tensor, order: Tensor, parity: Tensor) -> Any:
    """The gradient of `det`, with no division by a pivot that is 0.

    Divide each row of `U` by its pivot, unless that is 0. In the adjugate of the result, an element sums paths from
    its row to its column, each times the diagonal elements that it leaves out. So a path must visit every 0.
    """
    n, pivots = a.shape[0], matrices.diagonal(lu)
    is_zero, is_own = pivots == 0, creation.eye(n, dtype=bool)
    scales = where(is_zero, 1, pivots)
    before = reductions.sum(matrices.tri(n, n, -1, bool) & is_zero, -1)
    through = before + is_zero
    steps = where(through[:, None] == before, lu / scales[:, None], 0)
    paths = substitute(steps.mT, where(is_own & (before == 0), creation.ones_like(parity), 0), lower=True, unit=True)
    weights = where(through == reductions.sum(is_zero), parity * _product(where(is_own, 1, scales)), 0)
    return unpermuted(substitute(lu.mT, weights[:, None] * paths, lower=False, unit=True), order)


def _cofactors_tangent(cofactors: Tensor, change: Tensor, a: Tensor, lu: Tensor, order: Tensor, _: Tensor) -> Any:
    pivots = abs(matrices.diagonal(lu))
    # Where a pivot is lost in rounding, the two terms below cancel to noise.
    noise = reductions.max(pivots, initial=0) * a.shape[0] * datatypes.finfo(pivots.dtype).eps
    trust = where(reductions.any(pivots <= noise), math.nan, creation.ones_like(noise))
    relative = (change @ (trust * inverse(a, lu, order))).mT
    return matrices.trace(relative) * cofactors - relative @ cofactors
