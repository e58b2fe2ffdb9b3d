"""Draws. Each element is a formula of the key and of its own position, so it is fused like any other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError, DTypeError, ShapeError
from adjoin.ir import dtypes, graph, index, printer
from adjoin.ir import expr as ir
from adjoin.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from adjoin.language import sizes, stages, tracing
from adjoin.language.scalar import SCALARS, Expr, apply, scalar
from adjoin.language.tensor import Tensor, as_node, as_tensor
from adjoin.random import keys

_FRACTION_BITS = {BFLOAT16: 7, FLOAT16: 10, FLOAT32: 23, FLOAT64: 52}
_SMALLEST_NORMAL = {BFLOAT16: 2.0**-126, FLOAT16: 2.0**-14, FLOAT32: 2.0**-126, FLOAT64: 2.0**-1022}
_KINDS = {"a float": ["float"], "an integer": ["int", "uint"], "an unsigned": ["uint"]}


def _dtype(name: str, given: Any, default: DType, kind: str = "a float") -> DType:
    dtype = default if given is None else dtypes.parse(given)
    if dtype.kind not in _KINDS[kind]:
        raise DTypeError(f"{name} cannot draw with the dtype {dtype}. Give {kind} dtype.")
    return dtype


def _is_high(name: str, mode: Any) -> bool:
    if mode not in (None, "low", "high"):
        raise ArgumentError(f'{name} has mode={mode!r}. Use "low" or "high".')
    return bool(mode == "high")


def _drawn(name: str, key: Any, shape: Any, formula: Callable[..., Expr], **parameters: Any) -> Tensor:
    """The stage of `formula(the key, position, *parameters)`, to whose shape the parameters are broadcast."""
    extents = sizes.shape(shape, f"shape= of {name}")
    axes = graph.axes_for(extents)

    def element(argument: str, value: Any) -> Expr:
        if isinstance(value, SCALARS):
            return scalar(value)
        node = as_tensor(value).node
        if not sizes.broadcasts_to(node.shape, extents):
            raise ShapeError(
                f"{argument}= of {name} has the shape {printer.show_shape(node.shape)}, which does not broadcast to "
                f"shape={printer.show_shape(extents)}. Give the shape of the whole result."
            )
        return Expr(node(*sizes.broadcast_indices(node.shape, axes, extents)))

    value = formula(
        as_node(keys.checked(key)), index.flatten(axes, extents), *(element(*item) for item in parameters.items())
    )
    return Tensor(stages.define(name, axes, [value]).outputs[0])


def _bits(key: graph.Tensor, position: ir.Expr, dtype: DType) -> Any:
    high, low = keys.words(key, position)
    return (high.astype(UINT64) << 32) | low.astype(UINT64) if dtype is UINT64 else (high ^ low).astype(dtype)


def _unit(key: graph.Tensor, position: ir.Expr, dtype: DType) -> Any:
    """A multiple of the dtype's epsilon, from 0 to below 1. Only 32-bit integers convert quickly on every processor."""
    high, low = keys.words(key, position)
    if dtype is FLOAT64:
        return apply("fma", high.astype(dtype), 2.0**-32, (low >> 12).astype(INT32).astype(dtype) * 2.0**-52)
    width, digits = 8 if dtype is BFLOAT16 else dtype.bits, _FRACTION_BITS[dtype]
    whole = (high ^ low) >> (width - digits)
    whole = (whole if width == 32 else whole & (2**digits - 1)).astype(INT32)
    return Expr((whole.astype(FLOAT32) * 2.0**-digits).node, dtype)


def _two_units(key: graph.Tensor, position: ir.Expr, shape: Sequence[Any], dtype: DType) -> tuple[Any, Any]:
    """A unit, and the digits that follow its last one."""
    later = index.add(position, index.mul(*sizes.shape(shape, "the draw")))
    return _unit(key, position, dtype), (_unit(key, later, dtype) * 2.0 ** -_FRACTION_BITS[dtype]).astype(dtype)


def bits(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    """Unsigned integers whose every bit is random. They are uint64 by default."""
    unsigned = _dtype("bits", dtype, UINT64, "an unsigned")
    return _drawn("bits", key, shape, lambda key, at: _bits(key, at, unsigned))


def uniform(key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0) -> Tensor:
    """Floats from `minval` to below `maxval`."""
    real = _dtype("uniform", dtype, tracing.default_float())

    def formula(key: graph.Tensor, at: ir.Expr, low: Expr, high: Expr) -> Any:
        unit = _unit(key, at, real)
        if low.node is scalar(0.0).node and high.node is scalar(1.0).node:
            return unit
        low, span = low.astype(real), (high.astype(real) - low.astype(real)).astype(real)
        # Rounded as XLA's code rounds it.
        value = (unit * span).astype(real) + low if real.is_half else apply("fma", unit, span, low)
        return te.max(low, value.astype(real))

    return _drawn("uniform", key, shape, formula, minval=minval, maxval=maxval)


def normal(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    """Standard normal floats. The two parts of a complex one each have the variance ½."""
    if dtype is not None and len(parts := dtypes.parse_parts(dtype)) == 2:
        return Tensor(*(as_node(normal(own, shape, parts[0]) / math.sqrt(2)) for own in keys.split(key)))
    real = _dtype("normal", dtype, tracing.default_float())
    above_minus_one = 2.0 ** -(_FRACTION_BITS[real] + 1) - 1

    def formula(key: graph.Tensor, at: ir.Expr) -> Any:
        return apply("erfinv", apply("fma", _unit(key, at, real), 2, above_minus_one)) * math.sqrt(2)

    return _drawn("normal", key, shape, formula)


def exponential(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    """Exponential floats, whose mean is 1."""
    real = _dtype("exponential", dtype, tracing.default_float())
    return _drawn("exponential", key, shape, lambda key, at: -te.log1p(-_unit(key, at, real)))


def gumbel(key: Any, shape: Any = (), dtype: Any = None, mode: str | None = None) -> Tensor:
    """Standard Gumbel floats. `mode="high"` takes twice the bits, and reaches twice as far into the upper tail."""
    real, is_high = _dtype("gumbel", dtype, tracing.default_float()), _is_high("gumbel", mode)

    def formula(key: graph.Tensor, at: ir.Expr) -> Any:
        if not is_high:
            return -te.log(-te.log((_unit(key, at, real) + _SMALLEST_NORMAL[real]).astype(real)))
        unit, rest = _two_units(key, at, shape, real)
        return -te.log(-te.log1p(-te.if_then_else(unit >= 0.5, unit, unit + rest + _SMALLEST_NORMAL[real])))

    return _drawn("gumbel", key, shape, formula)


def bernoulli(key: Any, p: Any = 0.5, shape: Any = None, mode: str = "low") -> Tensor:
    """Bools that are true with the probability `p`. `mode="high"` resolves one below the epsilon of its dtype."""
    p = scalar(p) if isinstance(p, float | Expr) else as_tensor(p)
    real, is_high = dtypes.parse(p.dtype), _is_high("bernoulli", mode)
    if not real.is_float:
        raise DTypeError(f"p= of bernoulli is {real}. Give a float from 0 to 1.")
    shape = p.shape if shape is None else shape

    def formula(key: graph.Tensor, at: ir.Expr, p: Expr) -> Any:
        unit, rest = _two_units(key, at, shape, real)
        return rest < (p - unit).astype(real) if is_high else unit < p

    return _drawn("bernoulli", key, shape, formula, p=p)


def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = None) -> Tensor:
    """Integers from `minval` to below `maxval`, or `minval` where there are none. They are int64 by default."""
    whole = _dtype("randint", dtype, INT64, "an integer")
    unsigned = UINT64 if whole.bits == 64 else UINT32

    def within(limit: Expr) -> Expr:
        own = limit.element
        return te.min(te.max(limit, max(own.lowest, whole.lowest)), min(own.highest, whole.highest)).astype(whole)  # type: ignore[no-any-return]

    def formula(key: graph.Tensor, at: ir.Expr, *limits: Expr) -> Any:
        given = [limit if limit.element.is_integer else limit.astype(INT64) for limit in limits]
        low, high = map(within, given)
        is_beyond = given[1].element.highest > whole.highest and given[1] > whole.highest
        span = te.if_then_else(high > low, high.astype(unsigned) - low.astype(unsigned) + is_beyond, 1)
        # Two draws make one number of twice the width, whose remainder is less biased.
        upper, lower = (_bits(as_node(own), at, unsigned) for own in keys.split(Tensor(key)))
        root = 2 ** (unsigned.bits // 2) % span
        offset = (upper % span * (root * root % span) + lower % span) % span
        return (low.astype(unsigned) + te.if_then_else(span == 0, lower, offset)).astype(whole)

    return _drawn("randint", key, shape, formula, minval=minval, maxval=maxval)


def categorical(
    key: Any, logits: Any, axis: int = -1, shape: Any = None, replace: bool = True, mode: str | None = None
) -> Any:
    """Positions along `axis`, with the probabilities `softmax(logits)`. The other axes broadcast to `shape`."""
    if not replace:
        raise ArgumentError("categorical cannot draw with replace=False. Use choice, or top_k of logits + gumbel.")
    x = as_tensor(logits)
    at = sizes.axis(axis, x.ndim, sizes.describe(x.node))
    batch = x.node.shape[:at] + x.node.shape[at + 1 :]
    extents = list(batch if shape is None else sizes.shape(shape, "shape= of categorical"))
    if not sizes.broadcasts_to(batch, tuple(extents)):
        raise ShapeError(
            f"shape={shape!r} does not fit the logits {sizes.describe(x.node)}. End it with their other axes' sizes."
        )
    extents.insert(len(extents) - len(batch) + at, x.node.shape[at])
    real = _dtype("categorical", x.dtype, FLOAT32)
    return (gumbel(key, sizes.public(extents), real, mode) + x).argmax(axis=at - x.ndim)
