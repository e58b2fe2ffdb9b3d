"""Warns, once, of a jitted function that is compiled again and again."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adjoin.calling import statics
from adjoin.calling.arguments import Arguments, Leaf
from adjoin.calling.dynamic import Pattern
from adjoin.errors import RecompileWarning, user_origin
from adjoin.language import nesting
from adjoin.language.nesting import Path

# Counted for each argument, so that the combinations of a few flags and a few shapes stay quiet.
_MOST_FORMS = 8


@dataclass(frozen=True)
class _Form:
    """One thing that a trace is fixed to."""

    subject: str
    key: object
    cure: str = field(compare=False)


class Recompiles:
    def __init__(self, name: str) -> None:
        self._name, self._has_warned = name, False
        self._seen: defaultdict[str, set[object]] = defaultdict(set)

    def note(self, arguments: Arguments, patterns: Sequence[Pattern], changed: Sequence[str], by_sizes: bool) -> None:
        """Record a trace. `changed` names the captured values that caused it; `by_sizes` says that sizes did."""
        if self._has_warned:
            return
        passed = {leaf.path: (leaf, pattern) for leaf, pattern in zip(arguments.leaves, patterns, strict=True)}
        forms = [form for name, value in arguments.named for form in _forms(value, (name,), passed)]
        names = tuple(name for name, _ in arguments.named)
        cure = "Pass the same arguments each time, stacking those that vary."
        forms.append(_Form("The number or order of its arguments", names, cure))
        events = {f"The captured {name!r}": "Pass it as an argument: an array or a float." for name in changed}
        if by_sizes:
            events["What Python decided from its symbolic sizes"] = "Select with te.if_then_else, te.min and te.max."
        for subject, cure in events.items():
            self._seen[subject].add(None)  # the trace that came before the first change
            forms.append(_Form(subject, object(), cure))
        for form in forms:
            self._seen[form.subject].add(form.key)
        if changing := [form for form in forms if len(self._seen[form.subject]) >= _MOST_FORMS]:
            self._has_warned = True
            self._seen.clear()
            reasons = " ".join(
                f"{form.subject} has changed {_MOST_FORMS - 1} times. {form.cure}" for form in changing[:3]
            )
            # No stack level reaches the user's line through every framework.
            message = f"{self._name!r} keeps being compiled again. {reasons}"
            warnings.warn_explicit(message, RecompileWarning, *user_origin())


def _form(aspect: str, path: Path, key: object, cure: str) -> _Form:
    return _Form(f"The {aspect} of {nesting.show(path)!r}", key, cure)


def _forms(value: Any, path: Path, passed: Mapping[Path, tuple[Leaf, Pattern]]) -> Iterator[_Form]:
    if nesting.is_container(value) and not statics.is_frozen(value):
        items, fixed = nesting.flatten(value)
        cure = "Keep its length and keys fixed, or stack its items into one array and name that axis in dynamic=."
        yield _form("structure", path, (type(value), statics.describe(fixed, path), *items), cure)
        for key, item in items.items():
            yield from _forms(item, (*path, key), passed)
    elif path in passed:
        leaf, pattern = passed[path]
        yield _form("shape", path, pattern, "Name the axes that vary in dynamic=, or give dynamic=True.")
        yield _form("dtype", path, leaf.dtype, "Convert it to one dtype before the call.")
    else:
        yield _form("value", path, statics.key(value, path), _cure_for(value))


def _cure_for(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "Pass it as a float that is neither named in static= nor inside a frozen value."
    if isinstance(value, int | np.integer):
        return "Pass it as an array or a float; if it is a size, take it from an axis that is named in dynamic=."
    if callable(value):
        return "Make the function once, and pass what it captures as arrays or floats."
    return "Pass the part of it that changes as an array or a float."
