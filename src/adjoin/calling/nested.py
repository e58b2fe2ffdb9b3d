"""A jitted function that is called on tensors. It adds its stages to the caller's graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from adjoin.calling.arguments import Named, run
from adjoin.calling.statics import is_frozen
from adjoin.captures import owners
from adjoin.ir import build, dtypes, graph
from adjoin.ir.dtypes import FLOAT64, DType
from adjoin.ir.expr import loads
from adjoin.language import nesting, tracing
from adjoin.language.nesting import Path
from adjoin.language.operators import Operators
from adjoin.language.scalar import Expr, axes_in, scalar
from adjoin.language.tensor import Tensor, as_node, is_array


def are_values(fn: Callable[..., Any], arguments: Sequence[Any]) -> bool:
    """Whether a call at a prompt is given only tensors that have values. Then it runs, so that no graph keeps growing.

    Our own operators always add stages, since a schedule may name those.
    """
    tensors = [leaf for leaf in nesting.leaves(tuple(arguments), "").values() if isinstance(leaf, Operators)]
    return not (tracing.current().is_jitted or owners.is_ours(fn)) and all(
        isinstance(t, Tensor) and t.is_known for t in tensors
    )


def call(fn: Callable[..., Any], named: Named, positional: int, static: set[str]) -> Any:
    """The result is the one that `fn` gives on arrays.

    Only a gradient can tell `f(x, x)` from `f(x, copy of x)`, so the arguments are copied only once `fn` asks for one.
    Until then the graph is the one that the plain function makes, and a float is still a number.
    """
    outer = tracing.current()
    values = {path: leaf for name, value in named for path, leaf in nesting.leaves(value, name, is_frozen).items()}
    data = {path: leaf for path, leaf in values.items() if path[0] not in static}
    default = tracing.default_float_for(filter(None, map(_dtype, data.values())), outer.float_of_integers)
    inner = replace(outer, default_float=default, is_jitted=True)
    try:
        with tracing.entered(replace(inner, shares_arguments=True)):
            handles = {path: leaf.copy() for path, leaf in data.items() if isinstance(leaf, Tensor)}
            return run(fn, named, positional, handles)
    except tracing.NeedsOwnArguments:
        if outer.shares_arguments:
            raise
    own = {path: node for path, leaf in data.items() if (node := _own(leaf, path))}
    with tracing.entered(replace(inner, arguments=outer.arguments.union(own.values()))):
        stand_ins = {
            path: Expr(node(), weak=True) if isinstance(data[path], float) else Tensor(node)
            for path, node in own.items()
        }
        return run(fn, named, positional, stand_ins)


def _dtype(value: Any) -> DType | None:
    """That of a value which would be an array in a call on arrays."""
    is_strong = isinstance(value, Tensor) or is_array(value) or (isinstance(value, Expr) and not value.weak)
    return dtypes.BY_NAME.get(str(value.dtype)) if is_strong else None


def _own(value: Any, path: Path) -> graph.Tensor | None:
    """A new stage with this value, if it is one that has a gradient."""
    name = nesting.show(path)
    if isinstance(value, Expr) and (axes_in(value.node) or not value.element.is_float):
        return None
    if isinstance(value, float):
        number = scalar(value).node
        # A read of an element may be excused by a condition, which a stage of its own would not have.
        is_whole = not any(read.indices for read in loads([number]))
        return graph.define(name, (), build.cast(number, FLOAT64)) if is_whole else None
    if not (isinstance(value, Tensor | Expr) or is_array(value)):
        return None
    node = as_node(value)
    return graph.tabulate(name, node.shape, node)
