"""Diagonals and triangles."""

from __future__ import annotations

from typing import Any

from adjoin import te
from adjoin.ir import graph, index
from adjoin.ir.expr import Expr
from adjoin.language import sizes
from adjoin.language.linear import by_parts
from adjoin.language.scalar import scalar
from adjoin.language.tensor import Tensor, as_tensor, view
from adjoin.numpy import arithmetic, creation, cumulative, layout, operands, reductions
from adjoin.numpy.operands import node, of_rank, own
from adjoin.numpy.searching import nonzero


@by_parts
def diagonal(a: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements at `i` on one axis and `i + offset` on another, along a new last axis."""
    x, k = node(a), scalar(operands.offset("the offset of a diagonal", offset)).node
    pair = sizes.axes((axis1, axis2), len(x.shape), sizes.describe(x))
    starts = dict(zip(pair, (index.maximum(index.sub(0, k), 0), index.maximum(k, 0)), strict=True))
    rows, columns = (index.sub(x.shape[at], start) for at, start in starts.items())
    length = rows if sizes.agree(rows, columns) else index.minimum(rows, columns)
    shape = [*(extent for at, extent in enumerate(x.shape) if at not in pair), index.maximum(length, 0)]

    def element(*i: Expr) -> Expr:
        others = iter(i)
        return x(*(index.add(i[-1], starts[at]) if at in pair else next(others) for at in range(len(x.shape))))

    return view(a, graph.tabulate("diagonal", shape, element))


@by_parts
def diag(v: Any, /, k: int = 0) -> Tensor:
    """The `k`-th diagonal of a matrix; or, for a vector, the matrix that has it there and zeros elsewhere."""
    x, k = of_rank("diag", v, 1, 2), operands.integer("k of diag", k)
    if x.ndim == 2:
        return diagonal(v, k)
    zero, shape = te.const(0, x.dtype), [x.shape[0] + abs(k)] * 2
    return own(te.compute(shape, lambda i, j: te.if_then_else(j == i + k, x[i + min(k, 0)], zero), name="diag"))


def diagflat(v: Any, k: int = 0) -> Tensor:
    """`diag` of the flattened `v`."""
    return diag(layout.ravel(v), k)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum of a diagonal."""
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    """A matrix with ones on and below its `k`-th diagonal, and zeros above."""
    k = operands.offset("k of a triangle", k)
    below = te.compute((N, N if M is None else M), lambda i, j: j <= i + k, name="tri")
    return own(below).astype(operands.or_default(dtype))


def _triangle(name: str, m: Any, k: Any) -> Tensor:
    x, k = of_rank(name, m, 1), operands.offset(f"k of {name}", k)
    rows, zero = x.shape[-min(x.ndim, 2)], creation.zeros((), x.dtype)
    if name == "tril":
        return as_tensor(arithmetic.where(tri(rows, x.shape[-1], k, bool), x, zero))
    return as_tensor(arithmetic.where(tri(rows, x.shape[-1], k - 1, bool), zero, x))


def tril(m: Any, k: Any = 0) -> Tensor:
    """Each matrix, with zeros above its `k`-th diagonal."""
    return _triangle("tril", m, k)


def triu(m: Any, k: Any = 0) -> Tensor:
    """Each matrix, with zeros below its `k`-th diagonal."""
    return _triangle("triu", m, k)


def fill_diagonal(a: Any, val: Any) -> None:
    """Write `val` to the main diagonal, in place."""
    x = operands.writable("fill_diagonal", a)
    x[(creation.arange(diagonal(x.copy()).shape[-1]),) * x.ndim] = val


def diag_indices(n: Any, ndim: int = 2) -> tuple[Tensor, ...]:
    """The key of the main diagonal."""
    return (creation.arange(operands.size("diag_indices", n)),) * operands.integer("ndim", ndim, least=0)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The key of the elements on and below the `k`-th diagonal of an `n` by `m` matrix, whose size is static."""
    return nonzero(tri(int(n), int(n if m is None else m), k, bool))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """As `tril_indices`, on and above the diagonal."""
    return nonzero(~tri(int(n), int(n if m is None else m), k - 1, bool))


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose columns are the first `N` powers of a vector, the highest first."""
    v = of_rank("vander", x, 1, 1)
    copies = layout.broadcast_to(v[:, None], (*v.shape, v.shape[0] if N is None else N))
    powers = cumulative.running_total("prod", copies, 1, None, exclusive=True)
    return own(powers if increasing else layout.flip(powers, 1))
