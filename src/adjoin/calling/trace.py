"""Runs a Python function on placeholders, to get its graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoin.calling import dynamic, frameworks, statics
from adjoin.calling.arguments import Arguments, Leaf
from adjoin.calling.arrays import Array
from adjoin.calling.dynamic import Pattern
from adjoin.calling.operators import Operator
from adjoin.driver import shapes
from adjoin.driver.target import Target
from adjoin.errors import DTypeError, TraceError
from adjoin.ir import dtypes, graph, index
from adjoin.ir import expr as ir
from adjoin.language import nesting, tracing
from adjoin.language.nesting import Path
from adjoin.language.operators import Operators
from adjoin.language.scalar import Expr
from adjoin.language.tensor import Tensor, as_node


@dataclass(frozen=True)
class _Result:
    position: int


class Trace:
    """`are_named` says that the user named the symbolic sizes in `patterns`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        arguments: Arguments,
        patterns: Sequence[Pattern],
        are_named: bool,
        target: Target[Any],
    ) -> None:
        leaves = arguments.leaves
        names = {size: ir.Var(size) for pattern in patterns for size in pattern if isinstance(size, str)}
        inputs = [
            _placeholder(leaf, tuple(names[size] if isinstance(size, str) else index.of(size) for size in pattern))
            for leaf, pattern in zip(leaves, patterns, strict=True)
        ]
        self._solver = shapes.Solver([*map(shapes.Parameter.of, inputs)])
        values = self._solver.solve([leaf.shape for leaf in leaves])
        assumptions = tracing.Assumptions({var: index.of(size) for var, size in values.items()}, are_named)
        pairs = list(zip(leaves, inputs, strict=True))
        of_integers = dtypes.parse(frameworks.default_float(arguments.framework))
        default = tracing.default_float_for((t.dtype for leaf, t in pairs if not leaf.is_weak), of_integers)
        context = tracing.Context(default, of_integers, assumptions, is_jitted=True, first_serial=graph.next_serial())
        outputs: list[graph.Tensor] = []
        self.fixed: list[object] = []  # a key for each result that is not a tensor

        def noted(value: Any, path: Path) -> Any:
            if not isinstance(value, Operators | np.ndarray):
                self.fixed.append(_key_of_fixed(value))
                return value
            outputs.append(as_node(value))
            return _Result(len(outputs) - 1)

        with tracing.entered(context):
            result = arguments.call(fn, [Expr(t(), weak=True) if leaf.is_weak else Tensor(t) for leaf, t in pairs])
            self.unflatten = _unflattener(nesting.map_leaves(noted, result))
        assumptions.is_closed = True
        self.assumed = tuple(assumptions.conditions)
        self.operator = Operator(inputs, outputs, target, dynamic.solved(assumptions.equal), assumed=self.assumed)
        self.program = self.operator.program

    def sizes_for(self, leaves: Sequence[Leaf]) -> shapes.Sizes | None:
        """None if the sizes of this call break what the trace assumed."""
        values = self._solver.solve([leaf.shape for leaf in leaves])
        if not all(shapes.evaluate(self.assumed, values)):
            return None
        return {var: values[var] for var in self.program.signature.sizes}


def _placeholder(leaf: Leaf, shape: tuple[ir.Expr, ...]) -> graph.Tensor:
    name = nesting.show(leaf.path)
    if leaf.dtype not in dtypes.BY_NAME:
        raise DTypeError(f"the array {name!r} is {leaf.dtype}. Convert it to one of {', '.join(dtypes.BY_NAME)}.")
    return graph.Input(name=name, shape=shape, dtypes=(dtypes.parse(leaf.dtype),)).outputs[0]


def _key_of_fixed(result: Any) -> object:
    """A result that is not a tensor. Every call returns this very object, so it must be one that cannot change."""
    try:
        return statics.key(result, ("result",))
    except TraceError:
        raise TraceError(
            f"the function returned a {type(result).__name__}, which is not a tensor or a fixed value. "
            "Return tensors, alone or in tuples, lists and dicts."
        ) from None


def _unflattener(template: Any) -> Callable[[list[Array]], Any]:
    if isinstance(template, _Result):
        return operator.itemgetter(0)
    if type(template) in (list, tuple) and all(isinstance(item, _Result) for item in template):
        return type(template)
    return lambda arrays: nesting.map_leaves(lambda a, _: arrays[a.position] if isinstance(a, _Result) else a, template)
