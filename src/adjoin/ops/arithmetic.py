"""Arithmetic

Where integers meet a fraction, the formula runs in float64. Its result is truncated, and saturates.
"""

from __future__ import annotations

from typing import Any

from adjoin import topi
from adjoin.language.tensor import Data, Tensor
from adjoin.ops import checks
from adjoin.ops.define import operator

_SIGNED = (*checks.FLOATS, "int32", "int8")
_NUMBERS = (*_SIGNED, "uint8")


def _real(x: Tensor) -> Tensor:
    """float64 holds every int32, which float32 does not."""
    return x.astype("float64") if x.dtype in checks.INTEGERS else x


@operator
def rsqrt(x: Data) -> Any:
    """`1 / sqrt(x)`."""
    dtype, [x] = checks.widened(x=x)
    return topi.rsqrt(x).astype(dtype)


@operator
def rsqrt_grad(y: Data, dy: Data) -> Any:
    """The gradient of `rsqrt` from its output: `-y³ * dy / 2`. Also int32 and int8."""
    dtype, [y, dy] = checks.alike(_SIGNED, y=y, dy=dy)
    return (-0.5 * _real(y) ** 3 * dy).astype(dtype)


@operator
def reciprocal(x: Data) -> Any:
    """`1 / x`."""
    dtype, [x] = checks.widened(x=x)
    return (1 / x).astype(dtype)


@operator
def reciprocal_grad(y: Data, dy: Data) -> Any:
    """The gradient of `reciprocal` from its output: `-y² * dy`. Also int32 and int8."""
    dtype, [y, dy] = checks.alike(_SIGNED, y=y, dy=dy)
    return (-(_real(y) ** 2) * dy).astype(dtype)


@operator
def xlogy(x: Data, y: Data) -> Any:
    """`x * log(y)`. Where x is 0 the result and both its gradients are 0, whatever y is. Broadcasts."""
    dtype, [x, y] = checks.broadcast(x=x, y=y)
    return topi.where(x == 0, 0, x * topi.log(y)).astype(dtype)


@operator
def xdivy(x: Data, y: Data) -> Any:
    """`x / y`. Where x is 0 the result and both its gradients are 0, whatever y is. Broadcasts."""
    dtype, [x, y] = checks.broadcast(x=x, y=y)
    return topi.where(x == 0, 0, x / y).astype(dtype)


@operator
def mod(x: Data, y: Data) -> Any:
    """`x - y * trunc(x / y)`, computed exactly. Broadcasts. Also int32, int8 and uint8.

    It has the sign of `x`, whereas `x % y` has that of `y`. An infinite `y` gives `x`. A zero gives NaN, or 0 for
    integers.
    """
    dtype, [x, y] = checks.broadcast(_NUMBERS, x=x, y=y)
    return topi.mod(x, y).astype(dtype)


@operator
def equal(x: Data, y: Data) -> Any:
    """1 where the two are equal and 0 elsewhere, as int8. Broadcasts. Also int32, int8 and uint8."""
    _, [x, y] = checks.broadcast(_NUMBERS, x=x, y=y)
    return (x == y).astype("int8")


@operator
def axpy_v2(x1: Data, x2: Data, alpha: Data) -> Any:
    """`x1 + alpha * x2`. Broadcasts. Also int32. `alpha` is a number, or of any float dtype and the shape () or (1)."""
    dtype, [x1, x2] = checks.broadcast((*checks.FLOATS, "int32"), x1=x1, x2=x2)
    working = _real(x2).dtype
    _, [alpha] = checks.widened((working, *(name for name in checks.FLOATS if name != working)), alpha=alpha)
    checks.shape(alpha, (), (1,))
    return (x1 + topi.reshape(alpha, ()) * _real(x2)).astype(dtype)


@operator
def multiply(a: Data, b: Data) -> Any:
    """`a * b`, in any dtype. Broadcasts. Integers wrap."""
    dtype, [a, b] = checks.broadcast(checks.ANY_DTYPE, a=a, b=b)
    return (a * b).astype(dtype)
