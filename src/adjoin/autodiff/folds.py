"""A reduction of the user's own, written as the scan that it means. Its derivatives are those of that scan.

y[i] = combine(x[i, k], over k)    gives    y.so_far[i, k] = combine(y.so_far[i, k - 1], x[i, k])
"""

from __future__ import annotations

from collections.abc import Sequence

from adjoin.ir import graph, index, logic
from adjoin.ir.expr import Expr, Var
from adjoin.ir.graph import Compute, State, Tensor
from adjoin.ir.rewrite import substitute_all


class Fold:
    """`items` has each of the stage's values, and `counts` its guard, with the reduction axes as one.

    That axis comes last, since the time of any scan around the stage must come before it.
    """

    def __init__(self, stage: Compute) -> None:
        assert stage.reducer is not None
        self._stage, self._reducer, shape = stage, stage.reducer, graph.extents(stage.reduce_axes)
        self._step = Var("k", index.mul(*shape))
        self.position = *stage.axes, index.flatten(stage.reduce_axes, shape)
        spread = dict(zip(stage.reduce_axes, index.unflatten(self._step, shape), strict=True))
        masked = [logic.select(stage.guard, *pair) for pair in zip(stage.values, self._reducer.identity, strict=True)]
        values = substitute_all([stage.guard, *masked], spread)
        self.counts, *self.items = (self._define("item", (*stage.axes, self._step), value) for value in values)

    def results(self, counts: Tensor, items: Sequence[Tensor]) -> list[Tensor]:
        """What the stage gives for these, before it rounds."""
        stage, step = self._stage, self._step
        name, shape, time = f"{stage.name}.so_far", counts.shape, len(stage.axes)
        states = [State(name=name, shape=shape, dtypes=(x.dtype,), time=time, origin=stage.origin) for x in items]

        def before(end: Expr) -> list[Expr]:
            reads = (state.outputs[0](*stage.axes, index.sub(end, 1)) for state in states)
            return [logic.select(index.lt(0, end), *pair) for pair in zip(reads, self._reducer.identity, strict=True)]

        axes = *stage.axes, step
        carries = [self._define("so_far", axes, value)(*axes) for value in before(step)]
        combined = self._reducer.combine(carries, [item(*axes) for item in items])
        for state, new, old in zip(states, combined, carries, strict=True):
            state.tie(self._define("so_far", axes, logic.select(counts(*axes), new, old)))
        return [self._define("last", stage.axes, value) for value in before(step.size)]

    def _define(self, role: str, axes: Sequence[Var], value: Expr) -> Tensor:
        own = graph.axes_for(graph.extents(axes))
        [value] = substitute_all([value], dict(zip(axes, own, strict=True)))
        return graph.define(f"{self._stage.name}.{role}", own, value, origin=self._stage.origin)
