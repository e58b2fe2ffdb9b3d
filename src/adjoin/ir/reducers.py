"""How a reduction or a scatter combines values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from adjoin.ir import build
from adjoin.ir.dtypes import BOOL, DType
from adjoin.ir.expr import Expr, Var
from adjoin.ir.rewrite import substitute_all
from adjoin.once import interned


@dataclass(frozen=True, eq=False)
class Reducer:
    """`results` is the next state, written in terms of the `state` so far and one more `item`."""

    name: str
    state: tuple[Var, ...]
    item: tuple[Var, ...]
    results: tuple[Expr, ...]
    identity: tuple[Expr, ...]
    reorderable: bool  # whether a plan may combine the items in any order
    needs_items: bool = False  # whether it has no result for no items, as an argmax has none

    def combine(self, state: Sequence[Expr], item: Sequence[Expr]) -> tuple[Expr, ...]:
        return substitute_all(self.results, dict(zip(self.state + self.item, (*state, *item), strict=True)))

    @property
    def kind(self) -> str | None:
        """Which built-in reducer this is, whatever a user's own may be named."""
        return self.name if self.reorderable and len(self.state) == 1 else None

    @property
    def is_of_builtins(self) -> bool:
        """Whether each part of the state is the plain sum, product, maximum or minimum of that part of the items."""

        def matches(known: Reducer, state: Var, item: Var, result: Expr, first: Expr) -> bool:
            is_same = result in (*known.combine([state], [item]), *known.combine([item], [state]))
            return is_same and (first is known.identity[0] or known.name in ("max", "min"))  # which may see it twice

        parts = zip(self.state, self.item, self.results, self.identity, strict=True)
        kinds = "sum", "prod", "max", "min"
        return all(any(matches(builtin(kind, part[0].dtype), *part) for kind in kinds) for part in parts)


@interned
def builtin(kind: str, dtype: DType) -> Reducer:
    """The reducer "sum", "prod", "max" or "min"."""
    operation, logical, identity = {
        "sum": ("add", "or", 0),
        "prod": ("mul", "and", 1),
        "max": ("max", "or", dtype.lowest),
        "min": ("min", "and", dtype.highest),
    }[kind]
    state, item = Var("state", dtype=dtype), Var("item", dtype=dtype)
    result = build.op(logical if dtype is BOOL else operation, item, state)
    return Reducer(kind, (state,), (item,), (result,), (build.const(identity, dtype),), reorderable=True)
