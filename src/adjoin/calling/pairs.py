"""Complex arguments and results. Compiled code sees such an array as a real one with a last axis of 2."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from adjoin.calling.frameworks import Arrays
from adjoin.ir import graph, index, logic

Run = Callable[[Sequence[Any]], list[Any]]
LAST_AXIS = (index.of(2),)


def split(pairs: graph.Tensor) -> tuple[graph.Tensor, ...]:
    """The real and the imaginary part."""
    places = index.ZERO, index.ONE
    return tuple(graph.tabulate(pairs.name, pairs.shape[:-1], lambda *i, at=at: pairs(*i, at)) for at in places)


def joined(parts: Sequence[graph.Tensor]) -> graph.Tensor:
    """What compiled code gives for a tensor with these parts. A real one is itself."""
    if len(parts) == 1:
        return parts[0]
    real, imag = parts

    def element(*i: Any) -> Any:
        return logic.select(index.le(i[-1], 0), real(*i[:-1]), imag(*i[:-1]))

    return graph.tabulate(real.name, real.shape + LAST_AXIS, element, origin=real.stage.origin)


def converting(run: Run, arrays: Arrays, inputs: Sequence[int], outputs: Sequence[int]) -> Run:
    """`run`, with complex arrays at these positions among its inputs and its outputs."""

    def converted(passed: Sequence[Any]) -> list[Any]:
        passed = list(passed)
        for at in inputs:
            passed[at] = arrays.as_pairs(passed[at])
        results = run(passed)
        for at in outputs:
            results[at] = arrays.as_complex(results[at])
        return results

    return converted if inputs or outputs else run
