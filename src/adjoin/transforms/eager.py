"""Loops under `debug.eager`. Python takes each step, and its results are computed at once.

Their stages stay, so the loop has a gradient as any other Python code has.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from adjoin import modes
from adjoin.captures import owners
from adjoin.ir import graph, index
from adjoin.language import overwrites, values
from adjoin.language.methods import namespace
from adjoin.language.tensor import Tensor, as_tensor
from adjoin.transforms.step import Nested, check_pair, common_dtypes, converted, matched

# The reference evaluates each piece of a concatenation at every point of the whole.
_MOST_JOINED = 8


def runs(function: Callable[..., Any]) -> bool:
    """Whether Python is to call it for each step. The library's own loops have nothing to show, and stay compiled."""
    if not modes.current().is_eager:
        return False
    return not owners.is_ours(inspect.unwrap(function.func if isinstance(function, functools.partial) else function))


def computed(nested: Nested) -> Nested:
    """Now, so that a bad index raises at its own step, and no later value starts again from the first."""
    for node in nested.nodes:
        if values.are_known([node]):
            values.value_of(node)
    return nested


def row(nested: Nested, at: int) -> Nested:
    return nested.with_nodes(
        graph.tabulate(node.name, node.shape[1:], functools.partial(node, index.of(at))) for node in nested.nodes
    )


def stacked(what: str, rows: Sequence[Nested]) -> Nested:
    first, np = rows[0], namespace()
    for other in rows[1:]:
        matched(f"{what} gives", first, "later gives", other.filled(), "Give each result")
    parts = {}
    for path in first.parts:
        pieces = [np.expand_dims(Tensor(*one.parts[path]), 0) for one in rows]
        while len(pieces) > 1:
            groups = (pieces[start : start + _MOST_JOINED] for start in range(0, len(pieces), _MOST_JOINED))
            pieces = computed(Nested.of([*map(np.concatenate, groups)], "")).filled()
        parts[path] = pieces[0].parts
    return Nested(first.template, first.name, parts)


def scan(
    what: str, step: Callable[[Any, Any], Any], init: Any, xs: Nested, length: int, reverse: bool
) -> tuple[Any, Any]:
    carry, xs, ys = computed(Nested.of(init, "carry")), computed(xs), []
    for at in range(length)[:: -1 if reverse else 1]:
        with overwrites.in_body(what):
            result = step(carry.filled(), row(xs, at).filled())
        check_pair(what, result)
        carry = _next(what, carry, result[0])
        ys.append(computed(Nested.of(result[1], "y")))
    return carry.filled(), stacked(what, ys[:: -1 if reverse else 1]).filled()


def while_loop(what: str, test: Callable[[Any], bool], body: Callable[[Any], Any], init: Any, most: int | None) -> Any:
    carry = computed(Nested.of(init, "carry"))
    for count in itertools.count():
        with overwrites.in_body(what):
            if count == most or not test(carry.filled()):
                break
            carry = _next(what, carry, body(carry.filled()))
    return carry.filled()


def _next(what: str, carry: Nested, value: Any) -> Nested:
    """As in a compiled loop, each tensor takes the wider of its own dtype and its new value's."""
    found = matched(f"{what} is given", carry, "returns", value, "Return the carry")
    parts = {
        path: converted(new, common_dtypes(carry.parts[path], as_tensor(new).parts)) for path, new in found.items()
    }
    return computed(Nested(carry.template, carry.name, parts))
