"""The parts of complex numbers. A real number is its own real part."""

from __future__ import annotations

import math
from typing import Any

from adjoin.language import functions
from adjoin.language.scalar import SCALARS, scalar
from adjoin.language.tensor import Tensor, as_tensor, is_complex


def _array(x: Any) -> Any:
    return scalar(x) if isinstance(x, SCALARS) else as_tensor(x)


def real(val: Any) -> Any:
    """The real part."""
    return _array(val).real


def imag(val: Any) -> Any:
    """The imaginary part."""
    return _array(val).imag


def conj(x: Any) -> Any:
    """`x` with its imaginary part negated."""
    z = _array(x)
    return Tensor(z.real.node, (-z.imag).node) if is_complex(z) else z.copy()


def angle(z: Any, deg: bool = False) -> Any:
    """The angle from the positive real axis, in radians unless `deg`."""
    radians = functions.atan2(imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians


def isreal(x: Any) -> Any:
    """Whether the imaginary part is 0."""
    return imag(x) == 0


def iscomplex(x: Any) -> Any:
    """Whether the imaginary part is not 0."""
    return imag(x) != 0


def squared_magnitude(x: Tensor) -> Any:
    return x.real * x.real + x.imag * x.imag if is_complex(x) else x * x
