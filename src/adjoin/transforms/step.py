"""One step of `adjoin.scan`, traced on placeholders and checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from adjoin.captures import repeats
from adjoin.errors import ScanError, ShapeError, TraceError
from adjoin.ir import dtypes, graph, walks
from adjoin.ir.graph import State
from adjoin.language import nesting, sizes
from adjoin.language.functions import cast
from adjoin.language.nesting import Path, leaves
from adjoin.language.tensor import Tensor, as_node

Node = graph.Tensor


@dataclass(frozen=True)
class Step:
    """One step, as a graph from placeholders."""

    paths: list[Path]  # of the carries
    inits: list[Node]
    carries: list[Node]
    updates: list[Node]
    slices: dict[Node, Node]  # the sequence for the placeholder of each of its slices
    y: Any
    ys: list[Node]


def filled(template: Any, values: dict[Path, Any], name: str = "carry") -> Any:
    return nesting.map_leaves(lambda _, path: values.get(path), template, (name,))


def trace(step: Callable[[Any, Any], Any], init: Any, xs: Any, sequences: dict[Path, Node]) -> Step:
    slices = {path: graph.placeholder(nesting.show(path), x.shape[1:], x.dtype) for path, x in sequences.items()}
    given = leaves(init, "carry")
    inits = [as_node(value) for value in given.values()]
    while True:
        carries = {
            path: graph.placeholder(nesting.show(path), node.shape, node.dtype)
            for path, node in zip(given, inits, strict=True)
        }
        result = _run(step, init, carries, xs, slices)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TraceError(
                f"the step of adjoin.scan returned {result!r:.80}. Return a pair (carry, y); y may be None."
            )
        updates = _matched(carries, leaves(result[0], "carry"))
        wider = [dtypes.promote(old.dtype, as_node(new).dtype) for old, new in zip(inits, updates, strict=True)]
        if wider == [node.dtype for node in inits]:
            break
        # From the user's own value, or a Python float would pass through float32.
        inits = [as_node(cast(value, dtype)) for value, dtype in zip(given.values(), wider, strict=True)]
    nodes = [as_node(cast(new, dtype)) for new, dtype in zip(updates, wider, strict=True)]
    _refuse_inner_scans(list(carries.values()), nodes)
    ys = [as_node(y) for y in leaves(result[1], "y").values()]
    sliced = dict(zip(slices.values(), sequences.values(), strict=True))
    return Step(list(given), inits, list(carries.values()), nodes, sliced, result[1], ys)


def _run(
    step: Callable[[Any, Any], Any], init: Any, carries: dict[Path, Node], xs: Any, slices: dict[Path, Node]
) -> Any:
    def once() -> Any:
        carry = filled(init, {path: Tensor(node).copy() for path, node in carries.items()})
        return step(carry, filled(xs, {path: Tensor(node).copy() for path, node in slices.items()}, "xs"))

    return repeats.as_step(step, once)


def _matched(carries: dict[Path, Node], returned: dict[Path, Any]) -> list[Any]:
    if carries.keys() != returned.keys():
        raise ScanError(
            f"the step of adjoin.scan is given {', '.join(map(nesting.show, carries)) or 'no carry'}, but returns "
            f"{', '.join(map(nesting.show, returned)) or 'none'}. Return the carry nested as init is."
        )
    for path, carry in carries.items():
        if not sizes.shapes_agree((new := as_node(returned[path])).shape, carry.shape):
            raise ShapeError(
                f"the step of adjoin.scan is given {sizes.describe(carry)}, but returns {sizes.describe(new)} in its "
                "place. A carry keeps its shape: give init the shape that the step returns."
            )
    return [returned[path] for path in carries]


def _refuse_inner_scans(carries: Sequence[Node], updates: Sequence[Node]) -> None:
    update_of = {carry.stage: [update.stage] for carry, update in zip(carries, updates, strict=True)}
    for part in walks.components(update_of, lambda stage: update_of.get(stage) or graph.producers(stage)):
        inner = [stage for stage in part if isinstance(stage, State)]
        if inner and not update_of.keys().isdisjoint(part):
            raise ScanError(
                f"the scan of {inner[0]} is inside the step of another scan, and both reads its carry and feeds the "
                "next one. That is not supported: write the inner steps as a Python loop, or as one sum."
            )
