"""What the user asked for, for one stage."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from adjoin.ir import index
from adjoin.ir.expr import Expr, Source, Var
from adjoin.ir.fingerprint import Fingerprint
from adjoin.ir.graph import Stage, Tensor, extents


@dataclass(frozen=True)
class Split:
    """One loop as an outer and an inner one."""

    old: tuple[Var]
    new: tuple[Var, ...]
    count: int
    fixes_outer: bool  # whether `count` is the number of parts, not their size

    @staticmethod
    def of(axis: Var, count: int, fixes_outer: bool) -> Split:
        sizes = index.ceildiv(axis.size, count), index.of(count)
        loops = map(Var, (f"{axis.name}.outer", f"{axis.name}.inner"), sizes[:: -1 if fixes_outer else 1])
        return Split((axis,), tuple(loops), count, fixes_outer)

    def on(self, *old: Var) -> Split:
        """The same split of another loop. Accumulators are as large as their loops, so none is longer than that."""
        return Split.of(old[0], int(min(self.count, max(old[0].size.interval[1], 1))), self.fixes_outer)

    @property
    def values(self) -> tuple[Expr, ...]:
        """The old loop in terms of the new ones. It passes its extent where the split does not divide."""
        return (index.flatten(self.new, extents(self.new)),)


@dataclass(frozen=True)
class Fuse:
    """Any number of loops as one."""

    old: tuple[Var, ...]
    new: tuple[Var]

    @staticmethod
    def of(*axes: Var) -> Fuse:
        return Fuse(axes, (Var(".".join([*(axis.name for axis in axes), "fused"]), index.mul(*extents(axes))),))

    def on(self, *old: Var) -> Fuse:
        return Fuse.of(*old)

    @property
    def values(self) -> tuple[Expr, ...]:
        return index.unflatten(self.new[0], extents(self.old))


class Mark(enum.Enum):
    PARALLEL = "parallel"
    VECTOR = "the vector"
    UNROLLED = "unrolled"
    BLOCK_X, BLOCK_Y, BLOCK_Z = (f"bound to blockIdx.{axis}" for axis in "xyz")
    THREAD_X, THREAD_Y, THREAD_Z = (f"bound to threadIdx.{axis}" for axis in "xyz")


BLOCKS = (Mark.BLOCK_X, Mark.BLOCK_Y, Mark.BLOCK_Z)
THREADS = (Mark.THREAD_X, Mark.THREAD_Y, Mark.THREAD_Z)


@dataclass(frozen=True)
class Directives:
    """The stage is stored, unless it `is_inline`. With no `order`, its loops are left to the automatic plan."""

    order: tuple[Var, ...] | None = None  # outermost first
    relations: tuple[Split | Fuse, ...] = ()
    marks: Mapping[Var, Mark] = field(default_factory=dict)
    at: tuple[Stage, Var] | None = None  # the loop of another stage in which this one is computed
    is_inline: bool = False
    scope: str = "global"

    def axes_of(self, *loops: Var) -> frozenset[Var]:
        """The stage's own axes from which these loops were made."""
        found = set(loops)
        for relation in reversed(self.relations):
            if not found.isdisjoint(relation.new):
                found = found.difference(relation.new).union(relation.old)
        return frozenset(found)

    def add_to(self, digest: Fingerprint) -> None:
        relations = [
            (digest.exprs(r.old), digest.exprs(r.new), isinstance(r, Split) and r.fixes_outer) for r in self.relations
        ]
        loops = None if self.order is None else [(digest.exprs([var]), self.marks.get(var)) for var in self.order]
        at = self.at and (digest.of(self.at[0].outputs[0]), digest.exprs([self.at[1]]))
        digest.add(relations, loops, at, self.is_inline, self.scope)


def redirected(directives: Mapping[Stage, Directives], copies: Mapping[Source, Tensor]) -> dict[Stage, Directives]:
    """For a copy of the graph whose stages kept their axes."""

    def moved(stage: Stage) -> Stage:
        return copies.get(stage.outputs[0], stage.outputs[0]).stage

    return {moved(s): replace(made, at=made.at and (moved(made.at[0]), made.at[1])) for s, made in directives.items()}
