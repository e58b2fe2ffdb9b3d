"""`adjoin.scan`: a recurrence written as one step. The step is traced once, and given a time axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import graph, index, logic, prints, transform
from adjoin.ir.expr import Expr
from adjoin.ir.graph import State
from adjoin.ir.limits import LARGEST_SIZE
from adjoin.language import callbacks, nesting, sizes
from adjoin.language.scalar import is_integer
from adjoin.transforms import eager
from adjoin.transforms.step import Nested, Node, trace


def scan(
    step: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    checkpoint: int | None = None,
) -> tuple[Any, Any]:
    """Run `carry, y = step(carry, x)` for each `x` along axis 0 of `xs`. Gives the last carry and the stacked `ys`.

    `init`, `xs` and `y` may be nested in tuples, lists and dicts, and `xs` and `y` may be None. With `reverse` the
    steps run from the last `x` to the first; `ys` is in the order of `xs` either way. With `checkpoint=k` a gradient
    stores every k-th carry, and recomputes the rest.
    """
    callbacks.check(step, "the step of adjoin.scan", "carry", "x")
    if checkpoint is not None and not (is_integer(checkpoint) and 1 <= checkpoint <= LARGEST_SIZE):
        raise ArgumentError(f"checkpoint={checkpoint!r} is not allowed. Give a positive number of steps, or None.")
    sequences = Nested.of(xs, "xs")
    time = Time(_length(sequences, length), bool(reverse))
    if eager.runs(step) and (count := index.static(time.length)):
        return eager.scan("the step of adjoin.scan", step, init, sequences, count, time.reverse)
    traced = trace("the step of adjoin.scan", step, init, sequences)
    inits, made = traced.inits, [*traced.updates, *traced.y.nodes]
    shown = prints.tensors(traced.printed)
    histories = steps(inits, traced.carries, [*made, *shown], traced.slices, time, int(checkpoint or 0))
    prints.add(prints.loops([time.length], prints.with_tensors(traced.printed, histories[len(made) :]), time.reverse))
    results = [*map(time.final, inits, histories), *histories[len(inits) :]]
    return traced.result(results), traced.y.with_nodes(results[len(inits) :]).filled()


@dataclass(frozen=True)
class Time:
    length: Expr
    reverse: bool

    def is_first(self, t: Expr) -> Expr:
        return index.le(self.length, index.add(t, 1)) if self.reverse else index.le(t, 0)

    def previous(self, t: Expr) -> Expr:
        return index.add(t, 1 if self.reverse else -1)

    def carried(self, init: Node, state: Node, t: Expr, *i: Expr) -> Expr:
        return logic.select(self.is_first(t), init(*i), state(self.previous(t), *i))

    def final(self, init: Node, history: Node) -> Node:
        last = index.ZERO if self.reverse else index.sub(self.length, 1)
        runs = index.le(1, self.length)
        return graph.tabulate(history.name, init.shape, lambda *i: logic.select(runs, history(last, *i), init(*i)))


def steps(
    inits: Sequence[Node],
    carries: Sequence[Node],
    made: Sequence[Node],
    slices: Mapping[Node, Node],
    time: Time,
    period: int = 0,
) -> list[Node]:
    """Give a step its time axis. `made` are the new carries, and then anything else that is wanted of each step.

    Gives the history of each of `made`.
    """
    states, entering = [], []
    for init, carry in zip(inits, carries, strict=True):
        shape = (time.length, *carry.shape)
        states.append(State(name=carry.name, shape=shape, dtypes=(carry.dtype,), time=0, period=period))
        [state], axes = states[-1].outputs, graph.axes_for(states[-1].shape)
        entering.append(graph.define(carry.name, axes, time.carried(init, state, *axes)))
    replaced = {**slices, **dict(zip(carries, entering, strict=True))}
    histories = transform.Substitution(replaced, (time.length,), is_scan=True, is_reversed=time.reverse)(made)
    for state_stage, history in zip(states, histories, strict=False):
        state_stage.tie(history)
    return histories


def _length(sequences: Nested, length: Any) -> Expr:
    count = None if length is None else sizes.size(length, "the scan")
    for path, (sequence, *_) in sequences.parts.items():
        if not sequence.shape or not sizes.agree(count := count or sequence.shape[0], sequence.shape[0]):
            raise ShapeError(
                f"{nesting.show(path)}, which is {sizes.describe(sequence)}, does not have one row for each step of "
                "the scan. Give every sequence the same size on axis 0, which is also length= if that is given."
            )
    if count is None:
        raise ArgumentError("the scan has no xs, so nothing gives its number of steps. Pass length=.")
    return count
