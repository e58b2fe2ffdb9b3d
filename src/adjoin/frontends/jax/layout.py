"""Primitives that only move elements, by indices that are known when they are traced."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from adjoin import numpy as np
from adjoin.frontends.jax.formulas import Node, moved, read, tabulated
from adjoin.frontends.jax.interpreter import Equation, result_of, rule
from adjoin.ir import build, dtypes, index, logic
from adjoin.ir.expr import Expr
from adjoin.language.tensor import Tensor

Axes = Sequence[int]


def _taken(eq: Equation, x: Tensor, indices: Any, shape: Axes | None = None) -> Tensor:
    """The tensor whose element at `i` is that of `x` at `indices(i)`."""
    shape = result_of(eq)[0] if shape is None else shape
    return moved(x.name, shape, lambda i, node: read(node, *indices(i)), x)


@rule("copy", "device_put", "name", "optimization_barrier", "random_clone", "reshard", "sharding_constraint")
def _unchanged(eq: Equation, *operands: Tensor, **_: Any) -> Sequence[Tensor]:
    return operands


@rule("empty", "empty2")
def _empty(eq: Equation, **_: Any) -> Any:
    return np.zeros(*result_of(eq))


@rule("iota")
def _iota(eq: Equation, *, dtype: Any, shape: Axes, dimension: int) -> Tensor:
    real = dtypes.parse_parts(result_of(eq)[1])[0]
    return Tensor(tabulated("iota", shape, lambda *i: build.cast(i[dimension], real)))


@rule("broadcast_in_dim")
def _broadcast(eq: Equation, x: Tensor, *, shape: Axes, broadcast_dimensions: Axes) -> Tensor:
    pairs = list(zip(broadcast_dimensions, x.shape, strict=True))
    return _taken(eq, x, lambda i: [0 if size == 1 else i[axis] for axis, size in pairs])


@rule("transpose")
def _transpose(eq: Equation, x: Tensor, *, permutation: Axes) -> Tensor:
    shape = [x.shape[axis] for axis in permutation]
    return _taken(eq, x, lambda i: [i[[*permutation].index(axis)] for axis in range(x.ndim)], shape)


@rule("reshape")
def _reshape(eq: Equation, x: Tensor, *, new_sizes: Axes, dimensions: Axes | None) -> Any:
    return np.reshape(x if dimensions is None else _transpose(eq, x, permutation=dimensions), result_of(eq)[0])


@rule("squeeze")
def _squeeze(eq: Equation, x: Tensor, *, dimensions: Axes) -> Tensor:
    kept = [axis for axis in range(x.ndim) if axis not in dimensions]
    return _taken(eq, x, lambda i: [i[kept.index(axis)] if axis in kept else 0 for axis in range(x.ndim)])


@rule("rev")
def _reverse(eq: Equation, x: Tensor, *, dimensions: Axes) -> Tensor:
    return _taken(eq, x, lambda i: [index.sub(x.shape[n] - 1, k) if n in dimensions else k for n, k in enumerate(i)])


@rule("tile")
def _tile(eq: Equation, x: Tensor, *, reps: Axes) -> Any:
    return np.tile(x, tuple(map(int, reps)))


@rule("slice")
def _slice(eq: Equation, x: Tensor, *, start_indices: Axes, limit_indices: Axes, strides: Axes | None) -> Tensor:
    def position(k: Expr, start: int, stride: int) -> Expr:
        return index.add(index.mul(k, int(stride)), int(start))

    return _taken(eq, x, lambda i: map(position, i, start_indices, strides or itertools.repeat(1)))


@rule("split")
def _split(eq: Equation, x: Tensor, *, sizes: Axes, axis: int) -> list[Tensor]:
    def piece(start: int, var: Any) -> Tensor:
        return _taken(eq, x, lambda i: (*i[:axis], index.add(i[axis], start), *i[axis + 1 :]), var.aval.shape)

    return [*map(piece, itertools.accumulate(map(int, sizes), initial=0), eq.outvars)]


@rule("unstack")
def _unstack(eq: Equation, x: Tensor, *, axis: int) -> list[Tensor]:
    return [_taken(eq, x, lambda i, n=n: (*i[:axis], n, *i[axis:])) for n in range(x.shape[axis])]


def _side_by_side(eq: Equation, pieces: Sequence[Tensor], axis: int) -> Tensor:
    """Columns of indices, in a formula that a gather can see through. Each is one element wide along `axis`."""

    def element(i: Sequence[Expr], *nodes: Node) -> Expr:
        *others, value = (read(n, *i[:axis], *[0] * (len(n.shape) == len(i)), *i[axis + 1 :]) for n in nodes)
        for at, other in reversed(list(enumerate(others))):
            value = logic.select(index.le(i[axis], at), other, value)
        return value

    return moved("indices", result_of(eq)[0], element, *pieces)


def _may_be_indices(pieces: Sequence[Tensor]) -> bool:
    return pieces[0].dtype.kind in "iu" and len(pieces) <= 8


@rule("concatenate")
def _concatenate(eq: Equation, *pieces: Tensor, dimension: int) -> Any:
    if _may_be_indices(pieces) and all(piece.shape[dimension] == 1 for piece in pieces):
        return _side_by_side(eq, pieces, dimension)
    return np.concatenate(pieces, dimension)


@rule("stack")
def _stack(eq: Equation, *pieces: Tensor, axis: int) -> Any:
    return _side_by_side(eq, pieces, axis) if _may_be_indices(pieces) else np.stack(pieces, axis)


@rule("pad")
def _pad(eq: Equation, x: Tensor, value: Tensor, *, padding_config: Sequence[Axes]) -> Tensor:
    return padded(x, value, padding_config)


def padded(x: Tensor, value: Tensor, widths: Sequence[Axes]) -> Tensor:
    """Each axis has a width before, one after, and one between its elements. The first two may be negative."""
    if not any(map(any, widths)):
        return x
    widths = [[*map(int, three)] for three in widths]
    shape = [low + high + n + max(n - 1, 0) * gap for n, (low, high, gap) in zip(x.shape, widths, strict=True)]

    def element(i: Sequence[Expr], node: Node, filler: Node) -> Expr:
        if 0 in x.shape:
            return read(filler)
        at, conditions = [], []
        for k, size, (low, _, gap) in zip(i, node.shape, widths, strict=True):
            at.append(index.floordiv(index.sub(k, low), gap + 1))
            conditions += [logic.within(at[-1], size), index.le(index.mod(index.sub(k, low), gap + 1), 0)]
        return logic.select(logic.both(*conditions), read(node, *at), read(filler))

    return moved("padded", shape, element, x, value)
