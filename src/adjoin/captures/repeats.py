"""Refuses a function whose one run cannot stand for all its runs: one that draws random numbers, say."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from adjoin.captures import contents
from adjoin.captures.snapshot import Snapshot
from adjoin.errors import TraceError

Result = TypeVar("Result")
# Where each library keeps the generator that its plain functions draw from.
_SHARED = {"numpy.random.mtrand": "_rand", "random": "_inst", "torch": "default_generator"}


def without_draws(
    snapshot: Snapshot, trace: Callable[[], Result], are_alike: Callable[[Result, Result], bool]
) -> Result:
    """`trace()`, unless that depends on chance. A generator that the function seeds is a constant."""
    shared = [getattr(sys.modules[module], name) for module, name in _SHARED.items() if module in sys.modules]
    watched = [*snapshot.generators, *(("", generator) for generator in shared)]
    before = _states(watched)
    first = trace()
    between = _states(watched)
    if before == between and not snapshot.makes_generators:
        return first
    second = trace()
    moved = [name for (name, _), a, b in zip(watched, between, _states(watched), strict=True) if a != b and name]
    # Another thread may be drawing from a shared generator that the function does not name.
    if moved or not are_alike(first, second):
        raise _drawn("the function", moved, "every call", "Use adjoin.random, and pass its key as an argument")
    return first


def as_step(step: Callable[..., Any], trace: Callable[[], Result]) -> Result:
    """`trace()`, unless each run of a loop's `step` would read other values than the one before."""
    snapshot = Snapshot({"the step": step})
    before = _states(snapshot.generators)
    result = trace()
    # A step may fill a cache, or keep its tensors in a list for a schedule to name.
    if snapshot.has_only_gained() and _states(snapshot.generators) == before:
        return result
    # It may only have seeded a generator, or set a value that then stays.
    snapshot, before = Snapshot({"the step": step}), _states(snapshot.generators)
    result = trace()
    after = _states(snapshot.generators)
    if moved := [name for (name, _), a, b in zip(snapshot.generators, before, after, strict=False) if a != b]:
        raise _drawn("the step", moved, "every step", "Use adjoin.random, with split(key, steps) in xs")
    if changed := snapshot.changed():
        raise TraceError(
            f"the step of a loop changes {changed[0]!r}, which it also reads. Python runs it once, and not at "
            "each step. Keep that value in the carry, or pass it in xs."
        )
    return result


def _states(generators: Sequence[tuple[str, Any]]) -> list[Any]:
    return [contents.state_of(generator) for _, generator in generators]


def _drawn(what: str, names: Sequence[str], when: str, cure: str) -> TraceError:
    source = f" from {names[0]!r}" if names else ""
    return TraceError(
        f"{what} draws random numbers{source}. Python runs it once, so {when} would get the same ones. {cure}."
    )
