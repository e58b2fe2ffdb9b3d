"""A digest of what a graph computes. It ignores names and lines, and is the same in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from adjoin.ir.expr import Const, Expr, Fail, Load, Op, Poly, Source, Var, postorder
from adjoin.ir.graph import Input, Stage, State


class Fingerprint:
    def __init__(self) -> None:
        self._digests: dict[object, str] = {}
        self._total = hashlib.sha256()

    def add(self, *parts: object) -> None:
        """Take in values whose `repr` says all that they mean."""
        self._total.update(repr(parts).encode())

    def of(self, thing: Var | Source | Stage) -> str:
        """Variables and tensors are numbered in the order in which they are met."""
        return self._digests.setdefault(thing, f"#{len(self._digests)}")

    def exprs(self, roots: Iterable[Expr]) -> list[str]:
        roots, digests = list(roots), self._digests
        for node in postorder(roots, lambda node: node not in digests):
            if isinstance(node, Var):
                self.add(self.of(node), node.dtype, self.exprs([node.extent]) if node.extent else node.interval)
            else:
                text = repr((node.dtype, self._describe(node)))
                digests[node] = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
        return [digests[root] for root in roots]

    def _describe(self, node: Expr) -> object:
        operands = [self._digests[a] for a in node.operands]
        match node:
            case Const(value):
                return value.hex() if node.dtype.is_float else value
            case Poly():  # the order of its terms depends on the history of the process
                return sorted((sorted(self._digests[a] for a in atoms), c) for atoms, c in node.terms.items())
            case Load(source):
                return "load", self.of(source), operands
            case Fail():
                return "fail", node.code, operands
        assert isinstance(node, Op)
        return node.name, operands

    def stage(self, stage: Stage) -> None:
        self.add(type(stage).__name__, [self.of(t) for t in stage.outputs], stage.dtypes, self.exprs(stage.shape))
        if isinstance(stage, State):
            self.add(stage.time, stage.period)
        if isinstance(stage, Input):
            self.add(stage.value is None)
        self.add(stage.role and stage.role.value, stage.is_adjoint, stage.is_transient)
        if reducer := stage.reducer:
            definition = reducer.state + reducer.item + reducer.results + reducer.identity
            self.add(reducer.kind, reducer.reorderable, self.exprs(definition))
        for update in stage.updates:
            self.add(self.exprs(update.axes), self.exprs(update.exprs))

    def hexdigest(self) -> str:
        return self._total.hexdigest()
