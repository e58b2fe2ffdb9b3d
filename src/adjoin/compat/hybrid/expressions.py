"""The expressions of a script. What is constant stays a Python value, so it can be a shape or pick a branch."""

from __future__ import annotations

import ast
import functools
import itertools
import operator
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from adjoin import te
from adjoin.compat.tvm import language
from adjoin.errors import TraceError
from adjoin.ir import expr as ir
from adjoin.ir import graph
from adjoin.language import indexing, sizes
from adjoin.language.scalar import Expr, scalar
from adjoin.language.tensor import Tensor, listed


@dataclass(frozen=True, eq=False)
class Array:
    """A tensor that the script may write. With `at` it is a variable, which has a place for each iteration."""

    node: graph.Tensor
    at: tuple[ir.Expr, ...] | None = None

    @property
    def shape(self) -> tuple[Any, ...]:
        return sizes.public(self.node.shape)

    @property
    def dtype(self) -> str:
        return self.node.dtype.name


def current(value: Any) -> Any:
    """What a variable holds; anything else as it is."""
    return Expr(value.node(*value.at)) if isinstance(value, Array) and value.at is not None else value


def _extreme(symbolic: Callable[..., Any], plain: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: symbolic(a, b) if isinstance(a, Expr) or isinstance(b, Expr) else plain(a, b)


_DTYPES = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_INTRINSICS: dict[str, Callable[..., Any]] = {
    **{name: getattr(te, name) for name in "sqrt rsqrt log exp tanh sigmoid power round abs".split()},  # noqa: SIM905
    **{dtype: functools.partial(te.cast, dtype=dtype) for dtype in _DTYPES.split()},
    "max": _extreme(lambda a, b: scalar(a)._operate("max", a, b), max),
    "min": _extreme(lambda a, b: scalar(a)._operate("min", a, b), min),
    "len": lambda items: items.shape[0] if isinstance(items, Array | Tensor) else len(items),
    "ceil_div": lambda a, b: (a + b - 1) // b,
    "likely": lambda condition: condition,
    "inf": language.max_value,
    "ninf": language.min_value,
}

_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.USub: operator.neg, ast.Invert: operator.invert},
    **{ast.BitOr: operator.or_, ast.BitAnd: operator.and_, ast.BitXor: operator.xor},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
    ast.Not: lambda value: ~value.astype("bool") if isinstance(value, Expr) else not value,
}


def unsupported(node: ast.AST) -> TraceError:
    return TraceError(
        f"a hybrid script cannot have `{ast.unparse(node).splitlines()[0]}`. "
        "The page docs/akg.md lists what one may hold."
    )


def decided(value: Any) -> bool | None:
    """Whether a condition holds, if that is known before the script runs."""
    return None if isinstance(value, Expr) and not isinstance(value.node, ir.Const) else bool(value)


class Evaluator:
    def __init__(self, arguments: dict[str, Any], outside: Mapping[str, Any]) -> None:
        self.names, self._outside = ChainMap(arguments), outside

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._named(name)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self.value, items))
            case ast.Attribute(owner, name):
                return getattr(self.value(owner), name)
            case ast.Subscript(owner, key):
                return self._item(self.value(owner), listed(self.value(key)))
            case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)](self.operand(left), self.operand(right))
            case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
                return _OPERATORS[type(kind)](self.operand(operand))
            case ast.Compare(left, kinds, rest) if all(type(kind) in _OPERATORS for kind in kinds):
                pairs = itertools.pairwise(map(self.operand, (left, *rest)))
                return _joined([_OPERATORS[type(kind)](*pair) for kind, pair in zip(kinds, pairs, strict=True)], True)
            case ast.BoolOp(kind, parts):
                return _joined(map(self.operand, parts), isinstance(kind, ast.And))
            case ast.IfExp(test, then, otherwise):
                if (holds := decided(condition := self.operand(test))) is not None:
                    return self.value(then if holds else otherwise)
                return te.if_then_else(condition, self.operand(then), self.operand(otherwise))
            case ast.Call(ast.Name(name), args, []):
                return self.call(name, [*map(self.value, args)])
        raise unsupported(node)

    def operand(self, node: ast.expr) -> Any:
        if isinstance(value := self.value(node), Array | Tensor):
            raise TraceError(f"`{ast.unparse(node)}` is a whole tensor. A hybrid script computes with its elements.")
        return value

    def call(self, name: str, args: Sequence[Any]) -> Any:
        if name in _INTRINSICS:
            return _INTRINSICS[name](*args)
        if name not in self._outside or any(isinstance(arg, Array) for arg in args):
            raise TraceError(
                f"a hybrid script cannot call {name!r}. It has {', '.join(_INTRINSICS)}, "
                "and can call a function of yours on tensors that it does not write."
            )
        return self._outside[name](*args)

    def _named(self, name: str) -> Any:
        if name not in self.names and name not in self._outside:
            raise TraceError(
                f"{name!r} is not defined here. A name lasts until the end of the block that first sets it."
            )
        return current(self.names[name] if name in self.names else self._outside[name])

    def _item(self, owner: Any, keys: Sequence[Any]) -> Any:
        if isinstance(owner, Array | Tensor):
            return indexing.element(owner.node, keys)
        if any(decided(key) is None for key in keys):
            raise TraceError(f"{owner!r:.80} is a Python value, so its index must be constant. Loop with const_range.")
        return functools.reduce(lambda items, key: items[int(key)], keys, owner)


def _joined(parts: Any, needs_all: bool) -> Any:
    unknown = []
    for part in parts:
        if (holds := decided(part)) is None:
            unknown.append(part)
        elif holds is not needs_all:
            return holds
    return (te.all if needs_all else te.any)(*unknown) if unknown else needs_all
