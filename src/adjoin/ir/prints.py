"""What `debug.print` asks for: a tree of statements and of the loops and branches around them, beside the graph.

A loop gives the tensors of its body an axis in front, as it does its results. So all that a call prints is a list of
tensors, which a second program computes. Nothing that compiles the function itself knows of them.
"""

from __future__ import annotations

import contextlib
import enum
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from adjoin.errors import Origin, TraceError
from adjoin.ir import graph
from adjoin.ir.expr import Expr, Var
from adjoin.ir.graph import Tensor
from adjoin.ir.limits import LARGEST_SIZE


@dataclass(frozen=True, eq=False)
class Print:
    tensors: tuple[Tensor, ...]
    text: Callable[[Sequence[Any]], str]  # from their arrays
    origin: Origin


class Kind(enum.Enum):
    """What the control of a block is."""

    BRANCH = "whether its body runs"
    FORWARD = "its number of steps"
    BACKWARD = "its number of steps, of which the last comes first"
    WHILE = "for each step, whether there is another"


@dataclass(frozen=True, eq=False)
class Block:
    kind: Kind
    control: Tensor
    body: Sequence[Entry]


Entry = Print | Block


def walk(entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        yield from walk(entry.body if isinstance(entry, Block) else ())


def tensors(entries: Iterable[Entry]) -> list[Tensor]:
    return [t for entry in walk(entries) for t in (entry.tensors if isinstance(entry, Print) else [entry.control])]


def with_tensors(entries: Iterable[Entry], new: Iterable[Tensor]) -> list[Entry]:
    """`new` are in the order of `tensors`."""
    rest = iter(new)
    return [
        replace(entry, tensors=tuple(next(rest) for _ in entry.tensors))
        if isinstance(entry, Print)
        else Block(entry.kind, next(rest), with_tensors(entry.body, rest))
        for entry in entries
    ]


def mapped(entries: Sequence[Entry], copy: Callable[[Sequence[Tensor]], Sequence[Tensor]]) -> list[Entry]:
    return with_tensors(entries, copy(tensors(entries))) if entries else []


def room() -> Var:
    """How many steps of a while loop the second program keeps. It is run again with more if the loop has not ended."""
    return Var("steps", interval=(1, LARGEST_SIZE))


def branch(holds: Expr, body: Sequence[Entry]) -> list[Entry]:
    return [Block(Kind.BRANCH, graph.define("taken", (), holds), body)] if body else []


def loops(lengths: Sequence[Expr], body: Sequence[Entry], is_backward: bool = False) -> list[Entry]:
    """One inside the other. The tensors of `body` have those axes in front."""
    for depth in reversed(range(len(lengths) if body else 0)):
        count = graph.define("steps", graph.axes_for(lengths[:depth]), lengths[depth])
        body = [Block(Kind.BACKWARD if is_backward else Kind.FORWARD, count, body)]
    return list(body)


_collected: ContextVar[list[Entry] | None] = ContextVar("prints", default=None)


@contextlib.contextmanager
def collected(waits: bool = True) -> Iterator[list[Entry]]:
    """Gives what is added in this block, and nothing else sees that. Unless it `waits`, each is printed at once."""
    made: list[Entry] = []
    token = _collected.set(made if waits else None)
    try:
        yield made
    finally:
        _collected.reset(token)


@contextlib.contextmanager
def refused(where: str, cure: str) -> Iterator[None]:
    with collected() as made:
        yield
    if made:
        raise refusal(made, where, cure)


def refusal(entries: Sequence[Entry], where: str, cure: str) -> TraceError:
    origin = next(entry.origin for entry in walk(entries) if isinstance(entry, Print))
    return TraceError(f"the debug.print at {origin} cannot run {where}. {cure}.")


def add(entries: Sequence[Entry]) -> None:
    """To the function that is being traced. Outside any, they are printed now."""
    if (made := _collected.get()) is not None:
        made += entries
    elif entries:
        # The compiler is built on the graph, so it is found by name when it is first needed.
        importlib.import_module("adjoin.calling.printing").now(entries)
