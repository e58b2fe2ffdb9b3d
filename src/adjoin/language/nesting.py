"""Tuples, lists, mappings, dataclasses, PyTorch's modules and registered classes of values, to any depth."""

from __future__ import annotations

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from adjoin.errors import ArgumentError
from adjoin.language import modules

Path = tuple[Any, ...]
IsLeaf = Callable[[Any], bool] | None  # says which containers are not to be opened

_BUILTIN = frozenset({tuple, list, dict, OrderedDict})
_registered: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {}


class Field(str):
    """The name of an attribute, as a key in a path."""

    __slots__ = ()


class Flat(NamedTuple):
    """One level of a container."""

    items: dict[Any, Any]
    fixed: Any = None  # what it holds besides, which no transform touches


def register_container(
    kind: type, flatten: Callable[[Any], tuple[Iterable[Any], Any]], unflatten: Callable[[Any, Any], Any]
) -> None:
    """Let jitted functions, loops and transforms look inside the instances of `kind`.

    `flatten(value)` gives `(children, fixed)`, and `unflatten(fixed, children)` makes an instance again. The children
    may be arrays or containers. `fixed` is treated as a static argument is.
    """
    if not (isinstance(kind, type) and callable(flatten) and callable(unflatten)):
        raise ArgumentError(
            f"register_container is given {kind!r:.80}, {flatten!r:.80} and {unflatten!r:.80}. "
            "Give a class, and the two functions that take an instance apart and put it together."
        )
    if kind in _registered or kind in _BUILTIN:
        raise ArgumentError(f"{kind.__qualname__} is a container already. Register each class once.")
    _registered[kind] = flatten, unflatten


def is_builtin(value: Any) -> bool:
    """Whether it is a tuple, a list, a dict or a named tuple."""
    return type(value) in _BUILTIN or (isinstance(value, tuple) and hasattr(value, "_make"))


def is_registered(value: Any) -> bool:
    return type(value) in _registered


def is_container(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return False
    if kind in _BUILTIN or kind in _registered:
        return True
    if isinstance(value, (int, float)):  # Dynamo cannot ask for an attribute of a symbolic number
        return False
    if isinstance(value, tuple):
        return hasattr(value, "_make")
    # An array is far commoner, and is quicker to tell.
    if not hasattr(kind, "__dlpack__") and (isinstance(value, Mapping) or modules.is_module(value)):
        return True
    # One that derives from a list or the like holds more than its attributes.
    return (
        hasattr(value, "__dataclass_fields__")
        and not isinstance(value, (type, list, set, Exception))
        and not kind.__module__.startswith("adjoin.")
    )


def _plain(box: Any) -> Any:
    if is_builtin(box):
        return box
    return dict(box) if isinstance(box, Mapping) else modules.plain(box) if modules.is_module(box) else box


def flatten(box: Any) -> Flat:
    if type(box) in _registered:
        match _registered[type(box)][0](box):
            case (Iterable() as children, fixed):
                return Flat(dict(enumerate(children)), fixed)
        raise ArgumentError(f"the flatten of {type(box).__qualname__} must return a pair (children, fixed).")
    box = _plain(box)
    if is_builtin(box):
        return Flat(box if isinstance(box, dict) else dict(enumerate(box)))
    if modules.is_module(box):
        items, others = modules.attributes(box)
        return Flat({Field(name): item for name, item in items.items()}, others)
    fields = dataclasses.fields(box)
    held = {field.name: getattr(box, field.name) for field in fields if hasattr(box, field.name)}
    # What __post_init__ has added is data too. A cached property is computed again, from the new items.
    for name, value in getattr(box, "__dict__", {}).items():
        if not isinstance(getattr(type(box), name, None), functools.cached_property):  # noqa: TID251
            held[name] = value
    fixed = {field.name: held.pop(field.name) for field in fields if field.metadata.get("static")}
    return Flat({Field(name): value for name, value in held.items()}, fixed)


def unflatten(like: Any, flat: Flat) -> Any:
    """A container of the same kind as `like`. Another library's mapping or list becomes a plain one."""
    kind = type(like)
    if kind in _registered:
        return _registered[kind][1](flat.fixed, tuple(flat.items.values()))
    if isinstance(like, Mapping):
        return (kind if kind in _BUILTIN else dict)(flat.items)
    if is_builtin(like):
        return getattr(like, "_make", kind)(flat.items.values())
    if modules.is_module(like):
        plain = modules.plain(like)
        return modules.with_items(like, flat.items) if plain is like else unflatten(plain, flat)
    # Without its constructor, which may check or change what it is given.
    made = object.__new__(kind)
    for name, value in (flat.items | flat.fixed).items():
        object.__setattr__(made, str(name), value)
    return made


# Every call on containers runs `holds`, `map_leaves` and `describe`, so they take the commonest kinds first.


def holds(value: Any, kind: type) -> bool:
    if type(value) is tuple or type(value) is dict:
        return any([holds(item, kind) for item in (value.values() if isinstance(value, dict) else value)])
    return holds(dict(flatten(value).items), kind) if is_container(value) else isinstance(value, kind)


def map_leaves(function: Callable[[Any, Path], Any], value: Any, path: Path = (), is_leaf: IsLeaf = None) -> Any:
    """The same nesting, with `function(leaf, the keys that lead to it)` for each leaf."""
    if type(value) is dict:
        return {key: map_leaves(function, item, (*path, key), is_leaf) for key, item in value.items()}
    if type(value) is tuple or type(value) is list:
        return type(value)([map_leaves(function, item, (*path, at), is_leaf) for at, item in enumerate(value)])
    if not is_container(value) or (is_leaf and is_leaf(value)):
        return function(value, path)
    items, fixed = flatten(value)
    return unflatten(value, Flat(map_leaves(function, dict(items), path, is_leaf), fixed))


def leaves(value: Any, name: str, is_leaf: IsLeaf = None) -> dict[Path, Any]:
    """Each leaf but None, by its path from `name`."""
    return _add_leaves({}, value, (name,), is_leaf)


def _add_leaves(found: dict[Path, Any], value: Any, path: Path, is_leaf: IsLeaf) -> dict[Path, Any]:
    # As a closure that calls itself, it would keep the leaves alive until the collector runs.
    if is_container(value) and not (is_leaf and is_leaf(value)):
        for key, item in flatten(value).items.items():
            _add_leaves(found, item, (*path, key), is_leaf)
    elif value is not None:
        found[path] = value
    return found


def containers(value: Any, path: Path, is_leaf: IsLeaf = None) -> dict[Path, Any]:
    """`value` and the containers in it, by their paths."""
    if not is_container(value) or (is_leaf and is_leaf(value)):
        return {}
    inner = (containers(item, (*path, key), is_leaf) for key, item in flatten(value).items.items())
    return {path: value} | {at: box for boxes in inner for at, box in boxes.items()}


def fixed_parts(value: Any, name: str) -> dict[Path, Any]:
    """What each container holds besides its items, where that is anything."""
    found = {path: flatten(box).fixed for path, box in containers(value, (name,)).items()}
    return {path: fixed for path, fixed in found.items() if fixed is not None and fixed != {}}


def describe(
    function: Callable[[Any, Path], object],
    value: Any,
    path: Path,
    of_fixed: Callable[[Any, Path], object] | None = None,
    is_leaf: IsLeaf = None,
) -> object:
    """Like `map_leaves`, but the result can be a key. `of_fixed` describes the leaves of what is fixed."""
    if type(value) is dict:
        return dict, *[(type(k), k, describe(function, v, (*path, k), of_fixed, is_leaf)) for k, v in value.items()]
    if type(value) is tuple or type(value) is list:
        return type(value), *[describe(function, v, (*path, k), of_fixed, is_leaf) for k, v in enumerate(value)]
    if not is_container(value) or (is_leaf and is_leaf(value)):
        return function(value, path)
    items, fixed = flatten(value)
    rest = describe(of_fixed or function, fixed, path, None, is_leaf)
    return type(value), rest, describe(function, dict(items), path, of_fixed, is_leaf)


def show(path: Path) -> str:
    """An argument's name, followed by the keys into it."""
    return str(path[0]) + "".join(f".{key}" if isinstance(key, Field) else f"[{key!r}]" for key in path[1:])
