"""Reductions over axes from `te.reduce_axis`, and conditions on several values."""

from __future__ import annotations

import functools
from typing import Any

from adjoin.errors import TraceError
from adjoin.ir import logic, printer
from adjoin.language.reduction import Axis, reduce_builtin, total
from adjoin.language.scalar import Expr, condition
from adjoin.language.tensor import Tensor, broadcast, operate


def _element(kind: str, expr: Any) -> Any:
    if isinstance(expr, Tensor) and expr.ndim:
        raise TraceError(
            f"te.{kind} reduces an element such as {printer.plain(expr.name)}[k], but got {expr}. Use topi.{kind}."
        )
    return expr


def sum(expr: Any, axis: Any = None, where: Any = None, dtype: Any = None) -> Expr:
    """The sum of `expr` over one reduction axis or a list of them, counting only points where `where` holds.

    It is taken in `dtype`. By default integers and bools widen to 64 bits.
    """
    return total("sum", _element("sum", expr), axis, where, dtype)


def prod(expr: Any, axis: Any = None, where: Any = None, dtype: Any = None) -> Expr:
    """The product of `expr`, with arguments as for `sum`."""
    return total("prod", _element("prod", expr), axis, where, dtype)


def _extreme(kind: str, expr: Any, others: tuple[Any, ...], axis: Any, where: Any) -> Any:
    match others:
        case [list() | tuple() as axis]:
            others = ()
        # max(x[k], k) reduces, as in TVM; max(n - k, k) is an index.
        case [Axis(is_reduction=True) as given] if (
            isinstance(expr, Expr) and expr.node.reads and given.variable in expr.node.free
        ):
            axis, others = given, ()
    if not others:
        return reduce_builtin(kind, _element(kind, expr), axis, where)
    if axis is not None or where is not None:
        raise TraceError(f"te.{kind} got several values and also axis= or where=. Give one value to reduce.")
    return functools.reduce(functools.partial(operate, kind), others, expr)


def max(expr: Any, *others: Any, axis: Any = None, where: Any = None) -> Any:
    """`max(expr, axis=k)` reduces; `max(a, b, …)` is the greatest of its arguments. NaN propagates."""
    return _extreme("max", expr, others, axis, where)


def min(expr: Any, *others: Any, axis: Any = None, where: Any = None) -> Any:
    """`min(expr, axis=k)` reduces; `min(a, b, …)` is the least of its arguments. NaN propagates."""
    return _extreme("min", expr, others, axis, where)


def all(*conditions: Any) -> Any:
    """Whether every condition holds. A condition's reads are made only where those before it hold."""
    return broadcast("all", lambda *parts: Expr(logic.both(*map(condition, parts))), conditions)


def any(*conditions: Any) -> Any:
    """Whether some condition holds. A condition's reads are made only where those before it fail."""
    return broadcast("any", lambda *parts: Expr(logic.either(*map(condition, parts))), conditions)
