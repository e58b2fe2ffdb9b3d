"""NumPy's Fourier transforms. `n` or `s` cuts the tensor short or pads it with zeros, and `norm` places the scale."""

from __future__ import annotations

from typing import Any

from adjoin import te
from adjoin.errors import DTypeError, ShapeError
from adjoin.language import sizes, tracing
from adjoin.language.tensor import Tensor, as_node, is_complex
from adjoin.numpy import operands
from adjoin.numpy.fft.passes import transform
from adjoin.numpy.operands import along, axis_of, own

_FORWARD, _INVERSE = -1, 1


def _prepared(name: str, a: Any, n: Any, axis: Any, is_half: bool = False) -> tuple[Tensor, int, Any]:
    """The elements that count, in the dtype to compute in; the axis; and the length. `is_half` says of a spectrum."""
    _, [x] = operands.widened(own(a))
    at = axis_of(x, axis)
    if n is None:
        n = 2 * (x.shape[at] - 1) if is_half else x.shape[at]
    n = operands.offset(f"the length of {name}", n)
    if _is_known(n < 1):
        raise ShapeError(f"{name} of {operands.describe(x)} would have the length {n}. Give n= of 1 or more.")
    most = n // 2 + 1 if is_half else n
    return along(x, at, slice(most)), at, n


def _is_known(holds: Any) -> bool:
    return holds if isinstance(holds, bool) else bool(tracing.decide(holds.node))


def _scaled(x: Tensor, n: Any, sign: int, norm: Any) -> Tensor:
    operands.choice("norm", norm, (None, "backward", "ortho", "forward"))
    if norm != "ortho" and (norm == "forward") != (sign == _FORWARD):
        return x
    scale = 1 / (te.sqrt(n * 1.0) if norm == "ortho" else n * 1.0)
    return Tensor(*(as_node(Tensor(part) * scale) for part in x.parts))


def _whole(name: str, a: Any, n: Any, axis: Any, norm: Any, sign: int) -> Tensor:
    x, at, n = _prepared(name, a, n, axis)
    return _scaled(transform(x, at, n, sign, n), n, sign, norm)


def _to_half(name: str, a: Any, n: Any, axis: Any, norm: Any, sign: int) -> Tensor:
    x, at, n = _prepared(name, a, n, axis)
    if is_complex(x):
        raise DTypeError(f"{name} takes real numbers, but got {x}. Use fft, or its .real.")
    return _scaled(transform(x, at, n, sign, n // 2 + 1), n, sign, norm)


def _from_half(name: str, a: Any, n: Any, axis: Any, norm: Any, sign: int) -> Tensor:
    """An element stands for its mirror image too, unless it is its own. Then its imaginary part does not count."""
    x, at, n = _prepared(name, a, n, axis, is_half=True)
    dtype = operands.real_dtype(operands.common([own(a), 0.0]))

    def weighted(part: Tensor, alone: int) -> Any:
        def element(*i: Any) -> Any:
            return te.if_then_else(te.all(i[at] > 0, 2 * i[at] < n), 2 * part(*i), part(*i) if alone else 0)

        return te.compute(x.shape, element, name=name).node

    doubled = Tensor(*(weighted(Tensor(part), 1 - c) for c, part in enumerate(x.parts)))
    return _scaled(transform(doubled, at, n, sign, n, is_real=True), n, sign, norm).astype(dtype)


def fft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform along an axis."""
    return _whole("fft", a, n, axis, norm, _FORWARD)


def ifft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _whole("ifft", a, n, axis, norm, _INVERSE)


def rfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The first `n // 2 + 1` elements of the `fft` of real numbers. The others are their conjugates."""
    return _to_half("rfft", a, n, axis, norm, _FORWARD)


def irfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`. The result has `n` elements, by default an even number."""
    return _from_half("irfft", a, n, axis, norm, _INVERSE)


def hfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The real `fft` of a signal whose second half is the conjugate of its first, which is `a`."""
    return _from_half("hfft", a, n, axis, norm, _FORWARD)


def ihfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return _to_half("ihfft", a, n, axis, norm, _INVERSE)


def _lengths(name: str, x: Tensor, s: Any, axes: Any, least: int = 0) -> list[tuple[Any, int]]:
    """Each length and its axis. A length of -1 is the axis's own."""
    given = None if s is None else sizes.several(s)
    axes = sizes.several(range(-len(given) if given is not None else -x.ndim, 0) if axes is None else axes)
    given = [None] * len(axes) if given is None else given
    if len(given) != len(axes) or len(axes) < least:
        raise ShapeError(f"{name} has s={s!r} for the axes {[*axes]}. Give at least one axis, and a length for each.")
    places = [axis_of(x, axis) for axis in axes]
    return [(x.shape[at] if isinstance(n, int) and n == -1 else n, at) for n, at in zip(given, places, strict=True)]


def _each(name: str, x: Tensor, lengths: list[tuple[Any, int]], norm: Any, sign: int) -> Tensor:
    for n, at in reversed(lengths):
        x = _whole(name, x, n, at, norm, sign)
    return x


def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """`fft` along several axes: by default all, or the last `len(s)`."""
    return _each("fftn", x := own(a), _lengths("fftn", x, s, axes), norm, _FORWARD)


def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`."""
    return _each("ifftn", x := own(a), _lengths("ifftn", x, s, axes), norm, _INVERSE)


def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    *others, (n, at) = _lengths("rfftn", x := own(a), s, axes, least=1)
    return _each("rfftn", _to_half("rfftn", x, n, at, norm, _FORWARD), others, norm, _FORWARD)


def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`."""
    *others, (n, at) = _lengths("irfftn", x := own(a), s, axes, least=1)
    return _from_half("irfftn", _each("irfftn", x, others[::-1], norm, _INVERSE), n, at, norm, _INVERSE)


def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn`, by default along the last two axes."""
    return fftn(a, s, axes, norm)


def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `fft2`."""
    return ifftn(a, s, axes, norm)


def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn`, by default along the last two axes."""
    return rfftn(a, s, axes, norm)


def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """The inverse of `rfft2`."""
    return irfftn(a, s, axes, norm)
