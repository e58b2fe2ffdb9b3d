"""The one definition of a contraction: a sum whose term is the product of two factors.

    c[i, j] = sum(a[i, k] * tanh(b[k, j]), over k)    has the factors a[i, k] and tanh(b[k, j])

A product of integers may be cast to the dtype of their total. In a register tile the product may be a *dot*. Its
factors are *words* of 32 bits, each a `pair` or a `quad` of narrow terms, and it is the sum of those terms' products.
"""

from __future__ import annotations

from adjoin.ir import build
from adjoin.ir.expr import Expr, Op
from adjoin.ir.reducers import Reducer

DOT = "dot."  # how the name of a dot starts. The rest names a `DotUnit` of the machine


def factors(term: Expr, reducer: Reducer | None) -> tuple[Expr, ...]:
    """The two factors, if `reducer` makes a contraction of `term`; otherwise none."""
    return summed_factors(term) if reducer and reducer.kind == "sum" else ()


def summed_factors(term: Expr) -> tuple[Expr, ...]:
    """The same for a term that is known to be summed, as an adjoint's is."""
    inner = product(term)
    return inner.operands if isinstance(inner, Op) and (inner.name == "mul" or is_dot(inner)) else ()


def product(term: Expr) -> Expr:
    """The term without a cast from one integer dtype to another."""
    is_cast = isinstance(term, Op) and term.name == "cast" and term.dtype.is_integer
    return term.operands[0] if is_cast and term.operands[0].dtype.is_integer else term


def with_factors(term: Expr, a: Expr, b: Expr) -> Expr:
    inner = product(term)
    assert isinstance(inner, Op)
    return build.cast(build.op(inner.name, a, b), term.dtype)


def is_dot(value: Expr) -> bool:
    return isinstance(value, Op) and value.name.startswith(DOT)


def in_registers(term: Expr) -> Expr:
    """What a register tile adds up. Dots are added in their own dtype, and only their sum is cast."""
    return product(term) if is_dot(product(term)) else term
