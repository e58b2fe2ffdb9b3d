"""Activations, with the arguments of `jax.nn`. Each is one stage, so half precision is rounded once.

At a kink the gradient is PyTorch's. A NaN is kept.
"""

from __future__ import annotations

import math
from typing import Any

from adjoin import te
from adjoin.language.scalar import Expr, apply
from adjoin.language.tensor import Tensor, as_tensor, broadcast
from adjoin.numpy import joining, operands
from adjoin.special.elementwise import of_floats

where = te.if_then_else


def identity(x: Any) -> Tensor:
    """`x` itself."""
    return as_tensor(x)


def relu(x: Any) -> Any:
    """`max(x, 0)`. It keeps NaN, and its gradient at 0 is 0."""
    return broadcast("relu", lambda x: where(x <= 0, 0, x), [x])


def _relu6(x: Expr) -> Any:
    return where(x <= 0, 0, where(x >= 6, 6, x))


def relu6(x: Any) -> Any:
    """`min(max(x, 0), 6)`."""
    return broadcast("relu6", _relu6, [x])


def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """`negative_slope * x` where x ≤ 0, else x. The slope may be a tensor."""
    return of_floats("leaky_relu", lambda x, slope: where(x <= 0, slope * x, x), x, negative_slope)


def hard_tanh(x: Any) -> Any:
    """`min(max(x, -1), 1)`."""
    return of_floats("hard_tanh", lambda x: where(x <= -1, -1, where(x >= 1, 1, x)), x)


def hard_sigmoid(x: Any) -> Any:
    """`relu6(x + 3) / 6`."""
    return of_floats("hard_sigmoid", lambda x: _relu6(x + 3) / 6, x)


def hard_silu(x: Any) -> Any:
    """`x * hard_sigmoid(x)`."""
    return of_floats("hard_silu", lambda x: x * hard_sigmoid(x), x)


def elu(x: Any, alpha: Any = 1.0) -> Any:
    """x where x > 0, else `alpha * expm1(x)`."""
    return of_floats("elu", lambda x, alpha: where(x > 0, x, alpha * te.expm1(x)), x, alpha)


def celu(x: Any, alpha: Any = 1.0) -> Any:
    """x where x > 0, else `alpha * expm1(x / alpha)`."""
    return of_floats("celu", lambda x, alpha: where(x > 0, x, alpha * te.expm1(x / alpha)), x, alpha)


def selu(x: Any) -> Any:
    """The multiple of `elu` that keeps a standard normal's mean and variance."""
    return of_floats("selu", lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772), x)


def gelu(x: Any, approximate: bool = True) -> Any:
    """`x * ndtr(x)`. By default that is approximated, as `x * (1 + tanh(√(2 / π) * (x + 0.044715 * x³))) / 2`."""
    operands.choice("approximate", approximate, (True, False))  # PyTorch's "none" would count as true
    c = 2 * math.sqrt(2 / math.pi)

    def formula(x: Expr) -> Any:
        # σ(2u) is (1 + tanh u) / 2 without the cancellation at negative x, in the value and in its gradient.
        return x * (te.sigmoid(x * (c + c * 0.044715 * x**2)) if approximate else apply("ndtr", x))

    return of_floats("gelu", formula, x)


def silu(x: Any) -> Any:
    """`x * sigmoid(x)`."""
    return of_floats("silu", lambda x: x * te.sigmoid(x), x)


def glu(x: Any, axis: int = -1) -> Any:
    """The first half of `x` along an axis, times the sigmoid of the second."""
    return of_floats("glu", lambda value, gate: value * te.sigmoid(gate), *joining.split(operands.own(x), 2, axis))


def _softplus(x: Expr) -> Any:
    # Both selects take the same side at 0, so every derivative there is that of one smooth formula.
    return where(x > 0, x, 0) + te.log1p(te.exp(where(x > 0, -x, x)))


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`."""
    return of_floats("softplus", _softplus, x)


def log_sigmoid(x: Any) -> Any:
    """`log(sigmoid(x))`."""
    return of_floats("log_sigmoid", lambda x: -_softplus(-x), x)


def mish(x: Any) -> Any:
    """`x * tanh(softplus(x))`."""
    return of_floats("mish", lambda x: x * te.tanh(_softplus(x)), x)


def log1mexp(x: Any) -> Any:
    """`log(1 - exp(-x))`."""
    return of_floats("log1mexp", lambda x: where(x < math.log(2), te.log(-te.expm1(-x)), te.log1p(-te.exp(-x))), x)


def soft_sign(x: Any) -> Any:
    """`x / (1 + |x|)`."""
    return of_floats("soft_sign", lambda x: x / (1 + abs(x)), x)


def squareplus(x: Any, b: Any = 4) -> Any:
    """`(x + sqrt(x² + b)) / 2`."""

    def formula(x: Expr, b: Expr) -> Any:
        root = te.hypot(x, te.sqrt(b))
        return where(x < 0, b / (root - x), x + root) / 2  # the sum would cancel below 0

    return of_floats("squareplus", formula, x, b)


def sparse_plus(x: Any) -> Any:
    """0 up to -1, x from 1 on, and `(x + 1)² / 4` between."""
    return of_floats("sparse_plus", lambda x: where(x <= -1, 0, where(x >= 1, x, (x + 1) ** 2 / 4)), x)


def sparse_sigmoid(x: Any) -> Any:
    """The derivative of `sparse_plus`."""
    return of_floats("sparse_sigmoid", lambda x: (hard_tanh(x) + 1) / 2, x)
