"""A script as loops and stores, and which of its loops need not run in order.

An array that a script writes is a placeholder here, which stands for whatever the array holds at that point.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from adjoin.errors import Origin
from adjoin.ir import graph, index
from adjoin.ir.expr import Expr, Source, Var, loads
from adjoin.once import cached_property


@dataclass(frozen=True, eq=False)
class Store:
    """Where `guard` holds, `value` replaces an element, or is combined with it by "add", "max" or "min"."""

    array: graph.Tensor
    indices: tuple[Expr, ...]
    value: Expr
    guard: Expr
    combine: str | None
    origin: Origin

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.indices, self.value, self.guard)


@dataclass(frozen=True, eq=False)
class Loop:
    """`var` counts from 0. If only data says how far, `count` does."""

    var: Var
    body: Sequence[Store | Loop]
    count: Expr | None = None

    @staticmethod
    def around(body: Sequence[Store | Loop]) -> Loop:
        """A loop that runs once."""
        return Loop(Var("once", index.ONE), body)

    @cached_property
    def inner(self) -> list[Loop]:
        return [loop for item in self.body if isinstance(item, Loop) for loop in (item, *item.inner)]

    @cached_property
    def stores(self) -> list[Store]:
        return [item for loop in (self, *self.inner) for item in loop.body if isinstance(item, Store)]

    @cached_property
    def arrays(self) -> list[graph.Tensor]:
        return list(dict.fromkeys(store.array for store in self.stores))

    @cached_property
    def is_parallel(self) -> bool:
        """Whether each statement may run for all iterations before the next one runs for any."""
        return all(loop.count is None for loop in (self, *self.inner)) and all(map(self._is_free, self.arrays))

    def _is_free(self, array: graph.Tensor) -> bool:
        stores = [store for store in self.stores if store.array is array]
        reads = [at for at in self._reads(array) if not all(self._are_apart(at, store.indices) for store in stores)]
        combines = {store.combine for store in stores}
        if not reads and len(combines) == 1:
            # A lone store can find its last iteration, unless a loop inside this one takes turns with it.
            is_lone = len(stores) == 1 and all(loop.is_parallel for loop in self.inner if stores[0] in loop.stores)
            if is_lone or None not in combines:
                return True
        places = [*(store.indices for store in stores), *reads]
        return any(len(set(along)) == 1 and self._tells_iteration(along[0]) for along in zip(*places, strict=True))

    def _reads(self, array: Source) -> Iterator[tuple[Expr, ...]]:
        roots = (root for store in self.stores for root in store.exprs)
        return (read.indices for read in loads(roots) if read.source is array)

    def _are_apart(self, read: Sequence[Expr], written: Sequence[Expr]) -> bool:
        """Whether no iteration reads what any writes, as with row `i` and the rows below it."""
        axes = [loop.var for loop in (self, *self.inner)]
        pairs = ((a, b) for a, b in zip(read, written, strict=True) if not (a.reads or b.reads))
        spans = ((index.span(a, axes), index.span(b, axes)) for a, b in pairs)
        return any(
            index.proves_le(index.add(a[1], 1), b[0]) or index.proves_le(index.add(b[1], 1), a[0])
            for a, b in spans
            if a and b
        )

    def _tells_iteration(self, position: Expr) -> bool:
        """Whether no two iterations have the same index, as in `4 * i + j` with an inner `j` below 4."""
        step = None if position.reads else index.stride(position, self.var)
        inner = [loop.var for loop in self.inner]
        if step is None or not step.free.isdisjoint(inner):
            return False
        reach = index.span(index.sub(position, index.mul(step, self.var)), inner)
        if reach is None:
            return False
        least = index.add(index.sub(reach[1], reach[0]), 1)
        return index.proves_le(least, step) or index.proves_le(least, index.sub(0, step))
