"""`adjoin.scan`: a recurrence written as one step. The step is traced once, and given a time axis."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import build, dependences, graph, index, logic, reducers, transform
from adjoin.ir.expr import Expr, Load
from adjoin.ir.graph import GradientRule, State, Update
from adjoin.ir.limits import LARGEST_SIZE
from adjoin.language import callbacks, nesting, sizes, stages
from adjoin.language.scalar import is_integer
from adjoin.transforms.gradient import ruled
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
    traced = trace("the step of adjoin.scan", step, init, sequences)
    inits, made = traced.inits, [*traced.updates, *traced.y.nodes]

    def results_of(histories: Sequence[Node]) -> list[Node]:
        return [*map(time.final, inits, histories), *histories[len(inits) :]]

    entering, histories = steps(inits, traced.carries, made, traced.slices, time)
    results = results_of(histories)
    if checkpoint is not None:
        saved = [time.every(int(checkpoint), carry) for carry in entering]
        restarted = [functools.partial(time.restarted, int(checkpoint), one) for one in saved]
        _, recomputed = steps(inits, traced.carries, made, traced.slices, time, restarted)
        results = list(map(with_gradient_of, results, results_of(recomputed)))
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

    def continues(self, period: int, t: Expr) -> Expr:
        """Whether the step before `t` is in the same period."""
        return dependences.stays_in_period(t, period, self.reverse)

    def restarts(self, period: int, t: Expr) -> Expr:
        return logic.either(self.is_first(t), logic.negate(self.continues(period, t)))

    def every(self, period: int, carry: Node) -> Node:
        """The carry that enters each period."""
        t, *i = axes = graph.axes_for(carry.shape)
        dtype = carry.dtype.arithmetic
        write = Update(
            axes, (index.floordiv(t, period), *i), (build.cast(carry(*axes), dtype),), self.restarts(period, t)
        )
        # Each element is written once, and adding to -0.0 changes no value.
        once = replace(reducers.builtin("sum", dtype), identity=(build.const(-0.0, dtype),))
        shape = (index.ceildiv(self.length, period), *carry.shape[1:])
        stage = graph.Scatter(name=f"{carry.name}.saved", shape=shape, dtypes=(dtype,), reducer=once, writes=(write,))
        return stages.converted(stage.outputs[0], carry.dtype)

    def restarted(self, period: int, saved: Node, state: Node, t: Expr, *i: Expr) -> Expr:
        # The guard shows the planner that the periods are independent, so it can compute each when it is needed.
        before = Load(state, (self.previous(t), *i), self.continues(period, t))
        return logic.select(self.restarts(period, t), saved(index.floordiv(t, period), *i), before)


def steps(
    inits: Sequence[Node],
    carries: Sequence[Node],
    made: Sequence[Node],
    slices: Mapping[Node, Node],
    time: Time,
    restarted: Sequence[Callable[..., Expr]] = (),
) -> tuple[list[Node], list[Node]]:
    """Give a step its time axis. `made` are the new carries, and then anything else that is wanted of each step.

    Gives the carries that enter each step, and the history of each of `made`.
    """
    states, entering = [], []
    for at, (init, carry) in enumerate(zip(inits, carries, strict=True)):
        states.append(State(name=carry.name, shape=(time.length, *carry.shape), dtypes=(carry.dtype,), time=0))
        [state], axes = states[-1].outputs, graph.axes_for(states[-1].shape)
        entering.append(graph.define(carry.name, axes, time.carried(init, state, *axes)))
        if restarted:
            entering[-1] = with_gradient_of(graph.define(carry.name, axes, restarted[at](state, *axes)), entering[-1])
    replaced = {**slices, **dict(zip(carries, entering, strict=True))}
    histories = transform.Substitution(replaced, (time.length,), is_scan=True)(made)
    for state_stage, history in zip(states, histories, strict=False):
        state_stage.tie(history)
    return entering, histories


def with_gradient_of(tensor: Node, twin: Node) -> Node:
    """The values of `tensor`. Its gradient flows into `twin`, which has the same values."""
    return ruled(tensor, GradientRule("checkpoint", (twin,), list, tangent=list))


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
