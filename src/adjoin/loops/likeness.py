"""Tells whether two trees of loops are the same but for their buffers and the names of their variables."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import fields
from typing import Any

from adjoin.ir.expr import Expr, Fail, Load, Op, Poly, Var, postorder
from adjoin.loops.tree import Block, Buffer, If, Loop, Node

_LABELS = {"name", "slot", "stages", "notes"}


class Likeness:
    """Equal trees get one number. `role_of` gives what else must be equal in two buffers that stand for each other."""

    def __init__(self, role_of: Callable[[Buffer], Hashable]) -> None:
        self._role_of = role_of
        self._numbers: dict[Hashable, int] = {}
        self._seen: dict[Hashable, int] = {}
        self._buffers: list[Buffer] = []

    def __call__(self, node: Node) -> tuple[Hashable, list[Buffer]]:
        """Also its buffers. Those of equal trees correspond in this order."""
        self._seen, self._buffers = {}, []
        return self._of(node), self._buffers

    def _number(self, *parts: Hashable) -> int:
        return self._numbers.setdefault(parts, len(self._numbers))

    def _of(self, thing: Any) -> Hashable:
        if isinstance(thing, Expr):
            for node in postorder([thing], lambda node: node not in self._seen) if thing not in self._seen else ():
                self._seen[node] = self._number(node.dtype, *self._parts(node))
            return self._seen[thing]
        if isinstance(thing, Buffer):
            if thing not in self._seen:
                self._buffers.append(thing)
                self._seen[thing] = self._number(len(self._buffers), self._role_of(thing), *self._fields(thing))
            return self._seen[thing]
        if isinstance(thing, Block | Loop | If):
            return self._number(*self._fields(thing))
        return type(thing)(map(self._of, thing)) if isinstance(thing, tuple | frozenset) else (type(thing), thing)

    def _fields(self, thing: Any) -> list[Any]:
        return [type(thing), *(self._of(getattr(thing, name)) for name in _names(thing.__class__))]

    def _parts(self, node: Expr) -> tuple[Hashable, ...]:
        seen = self._seen
        if isinstance(node, Op):
            return node.name, *(seen[a] for a in node.operands)
        if isinstance(node, Poly):
            return Poly, frozenset((c, *sorted(seen[a] for a in atoms)) for atoms, c in node.terms.items())
        if isinstance(node, Load):
            return Load, self._of(node.source), *(seen[a] for a in node.operands)
        if isinstance(node, Fail):
            return Fail, node.code, *(seen[a] for a in node.operands)
        if isinstance(node, Var) and node.extent is not None:
            return Var, self._of(node.extent), len(seen)
        return (node,)  # a size or a constant, which is equal only to itself


@functools.cache
def _names(kind: type) -> list[str]:
    return [field.name for field in fields(kind) if field.name not in _LABELS]
