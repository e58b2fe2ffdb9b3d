"""The traces of one jitted function, and the choice of the one that fits a call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from adjoin.calling import arrays, dynamic, frameworks
from adjoin.calling.arguments import Arguments
from adjoin.calling.dynamic import Dynamic, Pattern
from adjoin.calling.recompiles import Recompiles
from adjoin.calling.trace import Trace
from adjoin.captures import repeats
from adjoin.captures.snapshot import Snapshot
from adjoin.driver.shapes import Sizes
from adjoin.driver.target import Target
from adjoin.errors import TraceError
from adjoin.ir import graph
from adjoin.language import nesting
from adjoin.language.scalar import Expr
from adjoin.language.tensor import Tensor

# Kept for each signature, so that train() and eval() can alternate. Each may hold copies of arrays.
_MOST_STALE = 4


class Traces:
    def __init__(
        self, fn: Callable[..., Any], signature: inspect.Signature, target: Target[Any], symbolic: Dynamic
    ) -> None:
        self._fn, self._signature, self._target, self._dynamic = fn, signature, target, symbolic
        self._name = getattr(fn, "__name__", "a jitted function")
        self._known: dict[Hashable, list[tuple[Trace, Snapshot]]] = {}
        self._recompiles = Recompiles(self._name)

    def find(self, arguments: Arguments) -> tuple[Trace, Snapshot, Sizes]:
        """The trace is right for calls of these shapes for as long as the snapshot holds."""
        leaves = arguments.leaves
        patterns = [dynamic.pattern(self._dynamic, leaf.path, leaf.shape) for leaf in leaves]
        key = arguments.key, frameworks.default_float(arguments.framework), *patterns, *(leaf.dtype for leaf in leaves)
        known = self._known.get(key, [])
        fresh: list[tuple[Trace, Snapshot]] = []
        stale: list[tuple[Trace, Snapshot]] = []
        for trace, snapshot in known:
            holds = snapshot.holds()
            if holds and (sizes := trace.sizes_for(leaves)) is not None:
                return trace, snapshot, sizes
            (fresh if holds else stale).append((trace, snapshot))
        changed = stale[-1][1].changed() if stale and not fresh else []
        trace, snapshot = self._trace(arguments, patterns)
        arrays.remember(self._known, key, [*stale[-_MOST_STALE:], *fresh, (trace, snapshot)])
        self._recompiles.note(arguments, patterns, changed, by_sizes=bool(fresh))
        return trace, snapshot, trace.sizes_for(leaves) or {}

    def _trace(self, arguments: Arguments, patterns: Sequence[Pattern]) -> tuple[Trace, Snapshot]:
        arguments.check(self._signature)
        dynamic.check_keys(self._dynamic, arguments.named)
        # Taken first, so that a function which changes what it reads is traced at every call, as Python would run it.
        snapshot = Snapshot({self._name: self._fn, **arguments.fixed()}, frameworks.settings(arguments.framework))

        def trace() -> Trace:
            since = graph.next_serial()
            try:
                made = Trace(self._fn, arguments, patterns, self._dynamic is not True, self._target)
            finally:
                replaced = snapshot.restore(functools.partial(_holds_a_result, since=since))
            if replaced:
                raise TraceError(
                    f"the function stores a tensor in {replaced[0]!r}, which it also reads. A tensor has no value "
                    "outside its function, so the old value is kept. Pass it as an argument, and return the new one."
                )
            return made

        return repeats.without_draws(snapshot, trace, _are_alike), snapshot


def _holds_a_result(value: Any, since: int) -> bool:
    """Whether some tensor in `value` is computed from the arguments of the trace that began at the serial `since`."""
    nodes: list[graph.Tensor] = []
    for leaf in nesting.leaves(value, "").values():
        if isinstance(leaf, Tensor | graph.Tensor):
            nodes += leaf._parts if isinstance(leaf, Tensor) else [leaf]
        elif isinstance(leaf, Expr):
            nodes += graph.define("stored", (), leaf.node).stage.inputs
    return any(isinstance(s, graph.Input) and s.value is None and s.serial > since for s in graph.stages(nodes))


def _are_alike(a: Trace, b: Trace) -> bool:
    digests = [(t.program.request.key(), [c.tobytes() for c in t.program.constants], t.fixed) for t in (a, b)]
    return digests[0] == digests[1]
