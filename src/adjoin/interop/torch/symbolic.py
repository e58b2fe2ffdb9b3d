"""Shapes while PyTorch traces, when a size may be one of its symbols."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from adjoin.calling.operators import Operator
from adjoin.driver import shapes
from adjoin.errors import ShapeError
from adjoin.ir.expr import Const, Expr, Op, Poly, Var, postorder

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne")},
    "quotient": operator.floordiv,
    "floordiv": lambda a, b: a // b if b != 0 else 0,
    "mod": lambda a, b: a % b if b != 0 else 0,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "nonneg": lambda gap: gap >= 0,
    "and": lambda *parts: all(parts),
    "or": lambda *parts: any(parts),
    "not": operator.not_,
    "select": lambda condition, a, b: a if condition else b,
}


def has_symbols(tensors: Sequence[torch.Tensor]) -> bool:
    return any(isinstance(size, torch.SymInt) for tensor in tensors for size in tensor.shape)


def example_shape(tensor: torch.Tensor, name: str) -> tuple[int, ...]:
    """The shape in the call that is being traced. Unlike `int`, this leaves a symbol free to take other values."""
    shape: tuple[Any, ...] = tuple(tensor.shape)
    shape = tuple([size.node.hint if isinstance(size, torch.SymInt) else size for size in shape])
    if None in shape:
        raise ShapeError(
            f"a size of the tensor {name!r} depends on data, so it is not known while PyTorch traces. "
            "Pass a tensor of a known shape with a mask, or call this function outside the traced region."
        )
    return shape


def sizes_of(traced: Operator, tensors: Sequence[torch.Tensor]) -> dict[Var, Any]:
    """The operator's sizes in PyTorch's symbols. PyTorch is told all that the operator assumes of them."""
    found: dict[Var, Any] = {}
    for placeholder, tensor in zip(traced.inputs, tensors, strict=True):
        for extent, size in zip(placeholder.shape, tensor.shape, strict=True):
            _guard(size == (found.setdefault(extent, size) if isinstance(extent, Var) else evaluate([extent], {})[0]))
    # An exported program cannot be traced again, and PyTorch would refuse a guard that narrows the user's range.
    preferred = () if torch.compiler.is_exporting() else traced.preferred
    for condition in evaluate([*traced.assumed, *preferred], found):
        _guard(condition)
    return {var: found[var] for var in traced.program.signature.sizes}


def _guard(condition: Any) -> None:
    """Taking the truth of a symbolic condition makes PyTorch trace again for a call in which it fails."""
    if not condition:
        raise AssertionError("the shapes do not fit the trace that was chosen for them")


def evaluate(exprs: Iterable[Expr], sizes: Mapping[Var, Any]) -> list[Any]:
    roots = list(exprs)
    values: dict[Expr, Any] = {}
    for node in postorder(roots):
        match node:
            case Const(value):
                values[node] = value
            case Var():
                values[node] = sizes[node]
            case Poly():
                values[node] = sum(math.prod(map(values.__getitem__, m), start=c) for m, c in node.terms.items())
            case Op(name, operands) if name in _OPERATIONS:
                values[node] = _OPERATIONS[name](*map(values.__getitem__, operands))
            case _:  # PyTorch has no symbol for it, so it gets the value, and traces again for another
                [values[node]] = shapes.evaluate([node], {var: int(sizes[var]) for var in node.free})
    return [values[root] for root in roots]
