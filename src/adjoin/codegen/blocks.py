"""The code for one block: its values, and how they reach their targets from the lanes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import nullcontext

from adjoin.codegen.accesses import SCALAR, Address, Lanes
from adjoin.codegen.builder import Value, constant
from adjoin.codegen.dots import add_dot
from adjoin.codegen.expressions import Expressions
from adjoin.ir import contraction, logic
from adjoin.ir.expr import FALSE, TRUE, Expr, Load, Op
from adjoin.ir.reducers import Reducer
from adjoin.loops.tree import Block, Buffer


class Blocks:
    def __init__(self, expressions: Expressions) -> None:
        self.exprs, self.memory, self.ops = expressions, expressions.memory, expressions.ops
        self.builder = self.ops.builder

    def emit(self, block: Block) -> None:
        if block.is_prefetch:
            return self._prefetch(block)
        if block.guard is TRUE:
            return self._emit(block, TRUE)
        conditions = logic.conjuncts(block.guard)
        varying = logic.both(*(part for part in conditions if self.exprs.lane in part.free))
        uniform = logic.both(*(part for part in conditions if self.exprs.lane not in part.free))
        if uniform is not FALSE:
            with nullcontext() if uniform is TRUE else self.builder.when(self.exprs.value(uniform)):
                self._emit(block, varying)

    def _emit(self, block: Block, in_use: Expr) -> None:
        lanes = self.exprs.lanes
        guard = None if in_use is TRUE else self.builder.broadcast(self.exprs.value(in_use), lanes.width)
        places = [self.exprs.address(target, block.indices) for target in block.targets]
        if not lanes.width or places[0].stride in (1, -1):
            self._side_by_side(block, places, guard)
        elif places[0].stride == 0 and block.reducer and block.reducer.reorderable:
            self._across_lanes(block, places, self.memory.both(lanes.mask, guard))
        else:
            self._lane_by_lane(block, places, guard)

    def emit_interleaved(self, run: Sequence[Block]) -> None:
        """Blocks that store neighbouring elements. If their lanes leave no gaps, they are one wider store."""
        first, lanes = run[0], self.exprs.lanes
        is_whole = len(run) > 1 and self.exprs.lane not in first.guard.free
        if not is_whole or (at := self.exprs.address(first.targets[0], first.indices)).stride != len(run):
            for block in run:
                self.emit(block)
            return
        with nullcontext() if first.guard is TRUE else self.builder.when(self.exprs.value(first.guard)):
            value, wide = self.memory.interleaved(self.exprs.values(block.values[0] for block in run), lanes)
            self._store(first, at._replace(stride=1), value, wide, None)

    def _prefetch(self, block: Block) -> None:
        for read in block.values:
            assert isinstance(read, Load) and isinstance(read.source, Buffer)
            # A row that data picks is only a few rows ahead.
            is_soon = any(position.reads for position in read.indices)
            self.memory.prefetch(self.exprs.address(read.source, read.indices), self.exprs.lanes, is_soon)

    def _side_by_side(self, block: Block, places: Sequence[Address], guard: Value | None) -> None:
        lanes, factors = self.exprs.lanes, contraction.factors(block.values[0], block.reducer)
        held = [self.memory.load(at, lanes, guard) for at in places] if block.reducer else []
        if isinstance(term := block.values[0], Op) and contraction.is_dot(term):
            values = [add_dot(self.ops, term.name, self.exprs.values(factors), *held)]
        elif block.is_float_sum and factors and self.ops.machine.has_fma:
            values = [self.ops.apply("fma", *self.exprs.values(factors), *held)]
        else:
            values = self._combined(block.reducer, held, self.exprs.values(block.values))
        for at, value in zip(places, values, strict=True):
            self._store(block, at, value, lanes, guard)

    def _store(self, block: Block, at: Address, value: Value, lanes: Lanes, guard: Value | None) -> None:
        self.memory.store(at, value, lanes, guard)

    def _combined(self, reducer: Reducer | None, state: Sequence[Value], item: Sequence[Value]) -> list[Value]:
        if reducer is None:
            return list(item)
        return self.ops.formula(reducer.results, dict(zip(reducer.state + reducer.item, [*state, *item], strict=True)))

    def _update(self, block: Block, places: Sequence[Address], values: Sequence[Value]) -> None:
        held = [self.memory.load(at, SCALAR) for at in places] if block.reducer else []
        for at, value in zip(places, self._combined(block.reducer, held, values), strict=True):
            self.memory.store(at, value, SCALAR)

    def _across_lanes(self, block: Block, places: Sequence[Address], mask: Value | None) -> None:
        """All lanes go to one element, so they meet in a tree first."""
        assert block.reducer is not None
        builder, width = self.builder, self.exprs.lanes.width
        values = self.exprs.values(block.values)
        if mask:
            identities = self.exprs.values(block.reducer.identity)
            values = [self.ops.apply("select", mask, *pair) for pair in zip(values, identities, strict=True)]
        while width > 1:
            whole = [builder.broadcast(value, width) for value in values]
            width //= 2
            low, high = ([builder.shuffle(value, range(n, n + width)) for value in whole] for n in (0, width))
            values = self._combined(block.reducer, low, high)
        self._update(block, places, [builder.lane(value, 0) for value in values])

    def _lane_by_lane(self, block: Block, places: Sequence[Address], guard: Value | None) -> None:
        """For lanes that are far apart, or that may meet."""
        builder, lanes = self.builder, self.exprs.lanes
        values = self.exprs.values(block.values)
        mask = guard if lanes.count else self.memory.both(lanes.mask, guard)
        # A lane that is not in use updates a spare element instead, which needs no branch.
        spare = builder.alloca("i64") if mask else None
        lanes_of = functools.cache(self.memory.lanes_of)
        for number in range(lanes.count or lanes.width):
            singles = []
            for at in places:
                offset = lanes_of(at.offsets)(number) if at.offsets else constant(number * (at.stride or 0))
                pointer = self.memory.advanced(at.pointer, at.buffer.dtype, offset)
                if mask and spare:
                    is_used = builder.lane(mask, number)
                    pointer = builder.pure(f"select {is_used}, {pointer}, {spare}", None, 0, is_used, pointer)
                singles.append(Address(at.buffer, pointer, 0))
            self._update(block, singles, [lanes_of(value)(number) for value in values])
