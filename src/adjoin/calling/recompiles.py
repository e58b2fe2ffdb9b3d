"""Warns, once, of a jitted function that is compiled again and again."""

from __future__ import annotations

import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adjoin.calling import statics
from adjoin.calling.arguments import Leaf
from adjoin.calling.dynamic import Pattern
from adjoin.errors import RecompileWarning, user_origin
from adjoin.language import nesting
from adjoin.language.nesting import Path

# Counted for each argument, so that the combinations of a few flags and a few shapes stay quiet.
_MOST_FORMS = 8


@dataclass(frozen=True)
class _Form:
    """One thing about an argument that a trace is fixed to."""

    path: Path
    aspect: str
    key: object
    cure: str = field(compare=False)


# The keys seen for each path and aspect; None once the function has been warned of.
_seen: weakref.WeakKeyDictionary[Any, defaultdict[tuple[Path, str], set[object]] | None] = weakref.WeakKeyDictionary()


def note(function: Any, named: Sequence[tuple[str, Any]], leaves: Sequence[Leaf], patterns: Sequence[Pattern]) -> None:
    """Record that `function` was traced for these arguments."""
    seen = _seen.setdefault(function, defaultdict(set))
    if seen is None:
        return
    passed = {leaf.path: (leaf, pattern) for leaf, pattern in zip(leaves, patterns, strict=True)}
    forms = [form for name, value in named for form in _forms(value, (name,), passed)]
    names = tuple(name for name, _ in named)
    forms.append(_Form((), "number or order", names, "Pass the same arguments each time, stacking those that vary."))
    for form in forms:
        seen[form.path, form.aspect].add(form.key)
    if changing := [form for form in forms if len(seen[form.path, form.aspect]) >= _MOST_FORMS]:
        _seen[function] = None
        reasons = " ".join(
            f"The {form.aspect} of {repr(nesting.show(form.path)) if form.path else 'its arguments'} has changed "
            f"{_MOST_FORMS - 1} times. {form.cure}"
            for form in changing[:3]
        )
        name = getattr(function, "__name__", "a jitted function")
        # No stack level reaches the user's line through every framework.
        warnings.warn_explicit(f"{name!r} keeps being compiled again. {reasons}", RecompileWarning, *user_origin())


def _forms(value: Any, path: Path, passed: Mapping[Path, tuple[Leaf, Pattern]]) -> Iterator[_Form]:
    if nesting.is_container(value):
        items = value if isinstance(value, dict) else dict(enumerate(value))
        cure = "Keep its length and keys fixed, or stack its items into one array and name that axis in dynamic=."
        yield _Form(path, "structure", (type(value), *items), cure)
        for key, item in items.items():
            yield from _forms(item, (*path, key), passed)
    elif path in passed:
        leaf, pattern = passed[path]
        yield _Form(path, "shape", pattern, "Name the axes that vary in dynamic=, or give dynamic=True.")
        yield _Form(path, "dtype", leaf.dtype, "Convert it to one dtype before the call.")
    else:
        yield _Form(path, "value", statics.key(value, path), _cure_for(value))


def _cure_for(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "Pass it as a float that is neither named in static= nor inside a frozen value."
    if isinstance(value, int | np.integer):
        return "Pass it as an array or a float; if it is a size, take it from an axis that is named in dynamic=."
    if callable(value):
        return "Make the function once, and pass what it captures as arrays or floats."
    return "Pass the part of it that changes as an array or a float."
