"""`x += y` in a jitted function.

In NumPy it changes an array, and every other name and view of that array. Here it makes a new tensor. So the old one,
and each view that shares an element with it, may not be used again: a function gives NumPy's result or is refused.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from adjoin.errors import Origin, TraceError, user_origin
from adjoin.ir import graph, index, transform, walks
from adjoin.ir.expr import Load


class Handle(Protocol):
    """A tensor as users hold it."""

    _node: graph.Tensor
    aliases: Aliases | None
    overwritten: Overwrite | None


Held = TypeVar("Held", bound=Handle)


@dataclass
class Aliases:
    """The tensors that would share memory with one in NumPy."""

    base: Handle | None = None
    views: list[weakref.ref[Handle]] = field(default_factory=list)


@dataclass(frozen=True)
class Overwrite:
    origin: Origin
    result: Handle

    def error(self, old: graph.Tensor) -> TraceError:
        return TraceError(
            f"{old.name!r} is used after the update in place at {self.origin}, which in NumPy would have changed it "
            "through another name or a view. A tensor cannot change: write `y = x + 1` for `x += 1`, and use `y`, as "
            "in `ps = [p - g for p, g in zip(ps, gs)]`."
        )


def _aliases(tensor: Handle) -> Aliases:
    tensor.aliases = tensor.aliases or Aliases()
    return tensor.aliases


def as_argument(tensor: Held) -> Held:
    """Mark it as an array even if it has no axes. Any other tensor of no axes is like a scalar of NumPy's."""
    _aliases(tensor)
    return tensor


def note_view(base: Handle, view: Handle) -> None:
    _aliases(view).base = base
    _aliases(base).views.append(weakref.ref(view))


def overwrite(old: Handle, result: Handle) -> None:
    event = Overwrite(user_origin(), result)
    _aliases(result)
    touched, inner = [old], old
    while (base := _aliases(inner).base) is not None:
        base.overwritten = event
        touched += [view for view in _views(base) if view is not inner and not _are_apart(view._node, inner._node)]
        inner = base
    while touched:
        tensor = touched.pop()
        tensor.overwritten = event
        touched += _views(tensor)


def _views(tensor: Handle) -> list[Handle]:
    return [view for ref in _aliases(tensor).views if (view := ref()) is not None]


def _are_apart(a: graph.Tensor, b: graph.Tensor) -> bool:
    """Whether two views of one tensor are sure to share no element, as the parts of a split are."""
    boxes = []
    for view in (a, b):
        match view.stage:
            case graph.Compute(axes=axes, values=(Load(_, indices),)):
                boxes.append([index.span(position, axes) for position in indices])
            case _:
                return False
    spans = [(p, q) for p, q in zip(*boxes, strict=True) if p and q]
    return any(index.proves_le(index.add(p[1], 1), q[0]) or index.proves_le(index.add(q[1], 1), p[0]) for p, q in spans)


def check_used(arguments: Mapping[str, Handle], outputs: Sequence[graph.Tensor]) -> None:
    """The caller's arrays are never written, so an update of an argument that no result uses is lost."""
    used = set(walks.walk(outputs, lambda tensor: transform.sources(tensor.stage)))
    for name, tensor in arguments.items():
        event = tensor.overwritten
        while event and event.result.overwritten:
            event = event.result.overwritten
        if event and event.result._node not in used:
            raise TraceError(
                f"the update in place of the argument {name!r} at {event.origin} would be lost: the caller's arrays "
                "are never written, and no result uses the new value. Return it."
            )
