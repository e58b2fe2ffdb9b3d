"""The one definition of a contraction: a sum whose term is the product of two factors.

c[i, j] = sum(a[i, k] * tanh(b[k, j]), over k)    has the factors a[i, k] and tanh(b[k, j])
"""

from __future__ import annotations

from adjoin.ir.expr import Expr, Op
from adjoin.ir.reducers import Reducer


def factors(term: Expr, reducer: Reducer | None) -> tuple[Expr, ...]:
    """The two factors, if `reducer` makes a contraction of `term`; otherwise none."""
    return summed_factors(term) if reducer and reducer.kind == "sum" else ()


def summed_factors(term: Expr) -> tuple[Expr, ...]:
    """The same for a term that is known to be summed, as an adjoint's is."""
    return term.operands if isinstance(term, Op) and term.name == "mul" else ()
