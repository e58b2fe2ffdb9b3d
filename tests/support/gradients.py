"""Finite differences, and points at which to take them."""

import numpy as np

from adjoin import te, topi

STEP = 2.0**-11


def slope(function, point, direction):
    """The derivative along `direction`, by a central difference whose error is of order STEP**4."""

    def at(steps):
        return function([np.asarray(x + steps * STEP * d) for x, d in zip(point, direction, strict=True)])

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * STEP)


def dot(first, second):
    return sum((a * b).sum() for a, b in zip(first, second, strict=True))


def apart(rng, *shape, low=-2.0, high=2.0):
    """Values that are further from each other, and from the middle of their range, than a finite difference steps."""
    count = int(np.prod(shape))
    return rng.permutation(np.linspace(low, high, count + count % 2 + 2)[1 : count + 1]).reshape(shape)


def gradient_of_sum(function):
    return lambda *inputs: te.gradient(topi.sum(function(*inputs)), inputs)


ANY, POSITIVE, UNIT = (-2.1, 2.1), (0.3, 3.0), (-0.8, 0.8)
DOMAINS = {
    **dict.fromkeys(["exp", "exp2", "expm1", "sigmoid", "tanh", "erf", "erfc", "sin", "cos", "sinh", "cosh"], ANY),
    **dict.fromkeys(["atan", "asinh", "abs", "negative", "softplus", "log_sigmoid", "sign"], ANY),
    **dict.fromkeys(["floor", "ceil", "round", "trunc"], ANY),
    **dict.fromkeys(["log", "log2", "log10", "log1p", "sqrt", "rsqrt"], POSITIVE),
    **dict.fromkeys(["tan", "asin", "acos", "atanh"], UNIT),
    "acosh": (1.3, 4.0),
}
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "hypot", "atan2", "copysign", "logaddexp"]
