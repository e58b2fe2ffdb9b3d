"""Tuples, lists and dicts of values, to any depth."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

Path = tuple[Any, ...]


def is_container(value: Any) -> bool:
    return type(value) in (tuple, list, dict, OrderedDict) or (isinstance(value, tuple) and hasattr(value, "_make"))


def holds(value: Any, kind: type) -> bool:
    if not is_container(value):
        return isinstance(value, kind)
    return any(holds(item, kind) for item in (value.values() if isinstance(value, dict) else value))


def map_leaves(function: Callable[[Any, Path], Any], value: Any, path: Path = ()) -> Any:
    """The same nesting, with `function(leaf, the keys that lead to it)` for each leaf."""
    if not is_container(value):
        return function(value, path)
    if isinstance(value, dict):
        return type(value)((key, map_leaves(function, item, (*path, key))) for key, item in value.items())
    items = [map_leaves(function, item, (*path, at)) for at, item in enumerate(value)]
    return getattr(value, "_make", type(value))(items)


def leaves(value: Any, name: str) -> dict[Path, Any]:
    """Each leaf but None, by its path from `name`."""
    found: dict[Path, Any] = {}
    map_leaves(lambda leaf, path: leaf is None or found.setdefault(path, leaf), value, (name,))
    return found


def describe(function: Callable[[Any, Path], object], value: Any, path: Path) -> object:
    """Like `map_leaves`, but the result can be a key."""
    if not is_container(value):
        return function(value, path)
    if isinstance(value, dict):
        return type(value), *[(type(k), k, describe(function, item, (*path, k))) for k, item in value.items()]
    return type(value), *[describe(function, item, (*path, at)) for at, item in enumerate(value)]


def show(path: Path) -> str:
    """An argument's name, followed by the keys into it."""
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])
