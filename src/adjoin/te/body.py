"""The body of a `te.scan`, moved onto the steps that it runs for: those after the initial rows.

That gives it the form that `adjoin.scan` builds, in which only a carry reads another step. The initial rows can then
neither fail a check nor reach a gradient.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from adjoin.errors import ScanError
from adjoin.ir import build, graph, index, logic, pieces, printer, transform
from adjoin.ir.dependences import step_shift
from adjoin.ir.expr import Expr, Load, Source, Var, loads
from adjoin.ir.graph import Stage, State, Tensor, Update
from adjoin.ir.rewrite import replace_loads, substitute_all
from adjoin.language import sizes


class Body(transform.Substitution):
    """`inits` has the initial rows of each placeholder. Calling it on tensors gives their rows after those."""

    def __init__(self, inits: Mapping[Tensor, Tensor]) -> None:
        [(placeholder, init), *_] = inits.items()
        self._inits, self._first, self._length = inits, init.shape[0], placeholder.shape[0]
        self._steps = index.maximum(index.sub(self._length, self._first), 0)
        clock: dict[str, Any] = {"time": 0, "first_step": int(self._first.interval[0])}
        self.states = {
            p: State(name=p.name, shape=(self._steps, *p.shape[1:]), dtypes=(p.dtype,), **clock) for p in inits
        }
        self._times: dict[Source, int] = dict.fromkeys(inits, 0)  # the time axis of each tensor that was moved
        self._carries: dict[tuple[Tensor, int], Tensor] = {}
        super().__init__({placeholder: state.outputs[0] for placeholder, state in self.states.items()})

    def rows(self, update: Tensor) -> Tensor:
        [copy] = self([update])
        if self._times.get(update) == 0:
            return copy
        if update in self.copies:
            raise _unaligned(update.stage, "does not have the state's time as its axis 0")
        return graph.tabulate(
            update.name, (self._steps, *update.shape[1:]), lambda t, *i: update(index.add(t, self._first), *i)
        )

    def adapted(self, stage: Stage) -> Stage:
        if isinstance(stage, State):
            raise _unaligned(stage, "is a scan of its own")
        outputs, stage = stage.outputs, pieces.split_sum(stage)
        self([piece for piece in stage.inputs if piece not in self.copies])
        followed = [self._time_of(stage, update) for update in stage.updates]
        places = {u.indices.index(t) for u, t in zip(stage.updates, followed, strict=True) if t in u.indices}
        if stage.rule and not any(followed):
            # Only its gradient depends on the state.
            places = {self._times[dep] for dep in stage.rule.deps if dep in self._times and dep.shape == stage.shape}
            followed = [t for at in places if isinstance(t := stage.updates[0].indices[at], Var)] or followed
        shape = stage.shape
        for at in places:
            self._times.update(dict.fromkeys(outputs, at))
            shape = (*shape[:at], self._steps, *shape[at + 1 :])
        updates = [
            self._moved(stage, update, time, places) for update, time in zip(stage.updates, followed, strict=True)
        ]
        return stage.with_updates(updates, shape)

    def stand_in(self, output: Tensor, head: Tensor) -> Tensor:
        one = super().stand_in(output, head)
        if output in self._times:
            self._times[one] = self._times[output]
        return one

    def fitted(self, adjoint: Tensor, dep: Tensor) -> Tensor:
        [copy], own, wanted = self([adjoint]), self._times.get(adjoint), self._times.get(dep)
        if own == wanted:
            return copy
        if own is not None and wanted is not None:
            raise _unaligned(adjoint.stage, f"does not have the time axis of {dep.name!r}")
        at = own or wanted or 0
        axes = graph.axes_for(self.copies.get(dep, dep).shape)
        step = index.add(axes[at], self._first) if own is None else index.sub(axes[at], self._first)
        value = logic.select(index.le(0, step), copy(*axes[:at], step, *axes[at + 1 :]), build.const(0, copy.dtype))
        return graph.define(copy.name, axes, value)

    def _time_of(self, stage: Stage, update: Update) -> Var | None:
        """The axis along which the update follows the time of what it reads."""
        for read in (read for read in loads(update.exprs) if read.source in self._times):
            for axis in update.axes:
                if step_shift(read.indices[self._times[read.source]], axis) is not None:
                    if not sizes.agree(axis.size, self._length):
                        raise _unaligned(stage, f"has {printer.show(axis.size)} steps, unlike the state")
                    return axis
        return None

    def _moved(self, stage: Stage, update: Update, time: Var | None, places: set[int]) -> Update:
        step = Var(time.name if time else "t", self._steps)

        def read_at_step(read: Load) -> Expr | None:
            if read.source not in self._times:
                return None
            at = self._times[read.source]
            shift = step_shift(read.indices[at], time) if time else None
            if isinstance(read.source, Tensor) and read.source in self._inits:
                if shift is None or shift >= 0:
                    raise ScanError(
                        f"the stage {stage} reads {printer.show(read)}, which is not an earlier step of the state. "
                        "Read it at t minus a positive constant; for another state's present value, read its update."
                    )
                return self._carry(read.source, -shift)(step, *read.indices[1:])
            if shift != 0:
                raise _unaligned(
                    stage, f"reads {printer.show(read)}, which is not a state, at another step than its own"
                )
            return Load(read.source, (*read.indices[:at], step, *read.indices[at + 1 :]))

        update = update.with_exprs(replace_loads(update.exprs, read_at_step))
        if len(places) > 1 or any(update.indices[at] is not time for at in places):
            raise _unaligned(stage, "writes another step than its own")
        if time is None:
            return update
        axes = tuple(step if axis is time else axis for axis in update.axes)
        update = replace(update, indices=tuple(step if at in places else i for at, i in enumerate(update.indices)))
        return update.with_exprs(substitute_all(update.exprs, {time: index.add(step, self._first)}), axes)

    def _carry(self, placeholder: Tensor, lag: int) -> Tensor:
        """For each step, the state `lag` steps earlier."""
        init, [state] = self._inits[placeholder], self.states[placeholder].outputs

        def element(t: Expr, *i: Expr) -> Expr:
            early = init(index.add(t, self._first, -lag), *i)
            return logic.select(index.lt(t, lag), early, state(index.sub(t, lag), *i))

        if (placeholder, lag) not in self._carries:
            self._carries[placeholder, lag] = graph.tabulate(
                placeholder.name, state.shape, element, copy_of=placeholder.stage
            )
        return self._carries[placeholder, lag]


def _unaligned(stage: Stage, fault: str) -> ScanError:
    return ScanError(
        f"{stage} is inside a scan's step, but {fault}. Give each stage between a state and its update one time axis, "
        "as long as the state's. Read such a stage at t, and a state at t minus a constant."
    )


def joined(name: str, init: Tensor, rows: Tensor, shape: Sequence[Expr]) -> Tensor:
    def element(t: Expr, *i: Expr) -> Expr:
        return logic.select(index.lt(t, init.shape[0]), init(t, *i), rows(index.sub(t, init.shape[0]), *i))

    return graph.tabulate(name, shape, element)
