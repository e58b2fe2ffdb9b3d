"""The frequencies of a transform's elements, and their order."""

from __future__ import annotations

from typing import Any

from adjoin.errors import DTypeError, ShapeError
from adjoin.language.tensor import Tensor
from adjoin.numpy import arithmetic, creation, operands, repetition
from adjoin.numpy.operands import own


def _frequencies(name: str, cycles: Any, n: Any, d: Any, dtype: Any) -> Tensor:
    wanted = operands.common([d, 0.0]) if dtype is None else creation.zeros((), dtype).dtype
    if isinstance(n, int) and n < 1:
        raise ShapeError(f"{name} has n={n}. Give a length of 1 or more.")
    if wanted.kind != "f":
        raise DTypeError(f"{name} cannot give frequencies of {wanted}. Give a real spacing, and a float dtype.")
    return own(cycles.astype("float64") / (operands.converted(d, "float64") * n)).astype(wanted)


def fftfreq(n: Any, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each element of an `fft` of `n` samples that are `d` apart. The negative ones come last."""
    n = operands.size("fftfreq", n)
    k = creation.arange(n, dtype="int64")
    return _frequencies("fftfreq", arithmetic.where(2 * k < n, k, k - n), n, d, dtype)


def rfftfreq(n: Any, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each element of an `rfft`."""
    n = operands.size("rfftfreq", n)
    return _frequencies("rfftfreq", creation.arange(n // 2 + 1, dtype="int64"), n, d, dtype)


def _shifted(a: Any, axes: Any, sign: int) -> Tensor:
    x = own(a)
    for at in operands.axes_of(x, axes):
        x = repetition.roll(x, sign * (x.shape[at] // 2), at)
    return x


def fftshift(x: Any, axes: Any = None) -> Tensor:
    """A spectrum with its frequencies in rising order, so that zero is in the middle."""
    return _shifted(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
