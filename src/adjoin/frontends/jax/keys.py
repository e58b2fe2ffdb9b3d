"""Random keys, each held as one uint64, and the bits that Threefry draws from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from adjoin import te
from adjoin.frontends.jax import formulas
from adjoin.frontends.jax.elementwise import mapped
from adjoin.frontends.jax.interpreter import Equation, lacking, require, result_of, rule
from adjoin.ir import expr as ir
from adjoin.ir import index
from adjoin.language.scalar import Expr, apply
from adjoin.language.tensor import Tensor

_WORDS = "threefry_high", "threefry_low"


def _joined(high: Expr, low: Expr) -> Any:
    return high.astype("uint64") << 32 | low.astype("uint64")


def _hashed(key: Expr, high: Expr, low: Expr) -> list[Expr]:
    return [apply(name, *(word.astype("uint32") for word in (key >> 32, key, high, low))) for name in _WORDS]


def _drawn(eq: Equation, keys: Tensor, shape: Sequence[int], combine: Callable[[Expr, Expr], Any]) -> Tensor:
    """Each key gives an array of this shape."""
    if not jax.threefry_partitionable.value:
        raise lacking("the random streams that jax_threefry_partitionable=False gives")
    whole, dtype = result_of(eq)

    def element(*i: ir.Expr) -> ir.Expr:
        position = index.flatten(i[keys.ndim :], map(int, shape))
        words = _hashed(Expr(keys.node(*i[: keys.ndim])), Expr(index.floordiv(position, 2**32)), Expr(position))
        value: Expr = combine(*words).astype(dtype)
        return value.node

    return Tensor(formulas.tabulated(eq.primitive.name, whole, element))


@rule("random_bits")
def _bits(eq: Equation, keys: Tensor, *, bit_width: int, shape: Sequence[int], num_streams: int = 1) -> Tensor:
    require(eq, num_streams=[1])
    return _drawn(eq, keys, shape, _joined if bit_width == 64 else lambda high, low: high ^ low)


@rule("random_split")
def _split(eq: Equation, keys: Tensor, *, shape: Sequence[int]) -> Tensor:
    return _drawn(eq, keys, shape, _joined)


@rule("random_fold_in")
def _fold_in(eq: Equation, keys: Tensor, data: Tensor) -> Tensor:
    return mapped(eq, lambda key, number: _joined(*_hashed(key, te.const(0), number)), keys, data)


@rule("random_seed")
def _seed(eq: Equation, seeds: Tensor, *, impl: Any) -> Tensor:
    return mapped(eq, lambda seed: seed.astype("uint64" if seed.element.bits == 64 else "uint32"), seeds)


@rule("random_wrap")
def _wrap(eq: Equation, words: Tensor, *, impl: Any) -> Tensor:
    def element(*i: ir.Expr) -> ir.Expr:
        key: Expr = _joined(*(Expr(words.node(*i, index.of(n))) for n in range(2)))
        return key.node

    return Tensor(formulas.tabulated("key", result_of(eq)[0], element))


@rule("random_unwrap")
def _unwrap(eq: Equation, keys: Tensor) -> Tensor:
    def element(*i: ir.Expr) -> ir.Expr:
        key = Expr(keys.node(*i[:-1]))
        return apply("select", Expr(index.le(i[-1], 0)), key >> 32, key).astype("uint32").node

    return Tensor(formulas.tabulated("key", result_of(eq)[0], element))


@rule("threefry2x32")
def _threefry(eq: Equation, *words: Tensor) -> list[Tensor]:
    return [mapped(eq, lambda *given, name=name: apply(name, *given), *words) for name in _WORDS]
