"""Functions of samples along an axis: differences, integrals, convolutions and polynomials."""

from __future__ import annotations

import math
from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import index
from adjoin.language import sizes
from adjoin.language.linear import bilinear
from adjoin.language.scalar import is_integer
from adjoin.language.tensor import Tensor
from adjoin.numpy import arithmetic, creation, cumulative, joining, layout, operands, products, reductions
from adjoin.numpy.complex_parts import conj
from adjoin.numpy.operands import along, axis_of, of_rank, own, replaced


def _part(x: Tensor, at: int, start: int | None, stop: int | None) -> Tensor:
    return along(x, at, slice(start, stop))


def _on_axis(vector: Tensor, at: int, rank: int) -> Tensor:
    """A vector that broadcasts along axis `at`."""
    return layout.expand_dims(vector, range(1, rank - at))


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours, taken `n` times. `prepend` and `append` are first joined to `a`."""
    x, times = of_rank("diff", a, 1), operands.integer("n of diff", n, least=0)
    at = axis_of(x, axis)
    if times and (prepend is not None or append is not None):
        given = [part for part in (prepend, x, append) if part is not None]
        parts = operands.promoted(*(own(part) if is_integer(part) else part for part in given))
        x = joining.concatenate([p if p.ndim else layout.broadcast_to(p, replaced(x.shape, at, 1)) for p in parts], at)
    for _ in range(times):
        later, earlier = _part(x, at, 1, None), _part(x, at, None, -1)
        x = later != earlier if x.dtype == "bool" else later - earlier
    return x


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """The slope along each axis, by central differences. Each of `varargs` is a spacing, or an axis's coordinates."""
    operands.choice("edge_order", edge_order, (1, 2))
    dtype, [x] = operands.widened(f)
    axes, spacings = operands.axes_of(x, axis), varargs or (1,)
    if len(spacings) not in (1, len(axes)):
        raise ArgumentError(f"gradient got {len(spacings)} spacings for {len(axes)} axes. Give one, or one for each.")
    slopes = [_slope(x, at, h, edge_order).astype(dtype) for at, h in zip(axes, spacings * len(axes), strict=False)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(x: Tensor, at: int, spacing: Any, order: int) -> Tensor:
    extent, given = x.parts[0].shape[at], operands.converted(spacing, operands.real_dtype(x.dtype))
    if index.proves_le(extent, order) or not (not given.ndim or sizes.shapes_agree(given.node.shape, (extent,))):
        raise ShapeError(
            f"cannot take the gradient of {operands.describe(x)} along axis {at}. Give more than {order} samples, and "
            "one spacing or a coordinate for each."
        )
    gaps = layout.broadcast_to(diff(given) if given.ndim else given, x.shape[at] - 1)
    gaps = layout.expand_dims(_on_axis(gaps, at, x.ndim), range(at))
    chords = diff(x, axis=at) / gaps
    before, after = _part(gaps, at, None, -1), _part(gaps, at, 1, None)
    bends = diff(chords, axis=at) / (before + after)
    if given.ndim:
        inner = _part(chords, at, None, -1) + before * bends
    else:
        inner = (_part(x, at, 2, None) - _part(x, at, None, -2)) / (2 * given)

    def end(position: int, sign: int) -> Any:
        chord = along(chords, at, position)
        slope = chord if order == 1 else chord + sign * along(gaps, at, position) * along(bends, at, position)
        return layout.expand_dims(slope, at)

    return joining.concatenate([end(0, -1), inner, end(-1, 1)], at)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The integral by the trapezoidal rule, over the coordinates `x` or with the spacing `dx`."""
    dtype, [heights, places] = operands.widened(y, dx if x is None else x)
    at = axis_of(heights, axis)
    if x is not None:
        places = _on_axis(diff(places), at, heights.ndim) if places.ndim == 1 else diff(places, axis=axis)
    areas = places * (_part(heights, at, 1, None) + _part(heights, at, None, -1)) / 2
    return reductions.sum(areas, axis).astype(dtype)


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    """`p` with multiples of `period` added, so that neighbours differ by at most `discont`, or half a period."""
    dtype, [x] = operands.widened(p)
    at, half = axis_of(x, axis), arithmetic.divide(period, 2)
    jumps = diff(x, axis=at)
    wrapped = (jumps + half) % period - half
    wrapped = arithmetic.where((wrapped == -half) & (jumps > 0), half, wrapped)
    added = arithmetic.where(abs(jumps) < (half if discont is None else discont), 0, wrapped - jumps)
    return (x + cumulative.cumulative_sum(added, axis=at, include_initial=True)).astype(dtype)


@bilinear
def _slid(signal: Tensor, taps: Tensor, mode: str) -> Tensor:
    """The sum of the products of `taps` with the part of `signal` under them, at each position."""
    [n], [m] = signal.shape, taps.shape
    before, length = {"full": (m - 1, n + m - 1), "same": (m // 2, n), "valid": (0, n - m + 1)}[mode]
    k, (working, result) = te.reduce_axis((0, m)), products.result_dtypes([signal.node, taps.node])

    def element(i: Any) -> Any:
        at = i + k - before
        inside = None if mode == "valid" else te.all(at >= 0, at < n)
        return te.sum(signal[at].astype(working) * taps[k].astype(working), k, where=inside, dtype=working)

    return own(te.compute((length,), element, name="convolve")).astype(result)


def _vectors(name: str, a: Any, v: Any, mode: str) -> tuple[Tensor, Tensor, bool]:
    """The longer, the shorter, and whether they were swapped."""
    operands.choice("mode", mode, ("full", "same", "valid"))
    x, y = (of_rank(name, layout.atleast_1d(own(one)), 1, 1) for one in (a, v))
    if operands.is_empty(x) or operands.is_empty(y):
        raise ShapeError(f"{name} got {operands.describe(x)} and {operands.describe(y)}. Give each an element.")
    return (y, x, True) if mode != "full" and y.shape[0] > x.shape[0] else (x, y, False)


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """The convolution of two vectors: wherever they overlap, on the longer ("same"), or within it ("valid")."""
    signal, taps, _ = _vectors("convolve", a, v, mode)
    return _slid(signal, layout.flip(taps), mode)


def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """The sum of `a[n + k] * conj(v[n])` for each `k`. The modes are those of `convolve`."""
    signal, taps, is_swapped = _vectors("correlate", a, v, mode)
    return layout.flip(_slid(conj(signal), taps, mode)) if is_swapped else _slid(signal, conj(taps), mode)


def polyval(p: Any, x: Any) -> Any:
    """The polynomial with the coefficients `p`, highest power first, at each `x`."""
    coefficients, at = operands.promoted(of_rank("polyval", p, 1), x)
    total: Any = creation.zeros_like(at)
    for n in range(int(coefficients.shape[0])):
        total = (total * at if n else total) + coefficients[n, ...]
    return total
