"""Every module of the dialects, by its dotted name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from adjoin.compat.akg import names as akg
from adjoin.compat.tbe import names as tbe
from adjoin.compat.tvm import names as tvm

# A string makes a module, with everything below it, another name for that one.
_MODULES: dict[str, Mapping[str, Any] | str] = {**tvm.MODULES, **akg.MODULES, **tbe.MODULES}

# Where a checkout is used. A row holds for everything below it that has no row of its own.
_REPLACES = "replaces ours"  # which only stands in for it
_ADDS = "adds the names and modules that ours lacks"
_CHECKOUTS = {
    "akg.ops": _REPLACES,
    "akg.utils": _REPLACES,
    "akg.utils.kernel_exec": None,  # it drives the device
    "akg.dim": _REPLACES,
    "impl": _REPLACES,
    "topi": _ADDS,
    **dict.fromkeys(f"topi.{name}" for name in ("generic", *tvm.BACKENDS)),  # schedules, where Adjoin plans
    "topi.cpp": None,
}


def contents(name: str) -> Mapping[str, Any] | None:
    """The names in a module, apart from its submodules; None if there is no such module."""
    found = _MODULES.get(_resolved(name))
    assert not isinstance(found, str)
    return found


def spellings(name: str) -> list[str]:
    """The names under which a checkout may have the module. There are none for the core, which is always ours."""
    name = _as_topi(name)
    if not _use_of_checkouts(name):
        return []
    return [name, f"tvm.{name}"] if name.partition(".")[0] == "topi" else [name]


def is_stand_in(name: str) -> bool:
    return _use_of_checkouts(_as_topi(name)) == _REPLACES


def _as_topi(name: str) -> str:
    """`akg.topi.nn` and `tvm.topi.nn` are `topi.nn`."""
    parts = name.split(".")
    at = next((at for at in range(len(parts)) if _resolved(".".join(parts[: at + 1])) == "topi"), None)
    return name if at is None else ".".join(["topi", *parts[at + 1 :]])


def _use_of_checkouts(name: str) -> str | None:
    return _CHECKOUTS[name] if name in _CHECKOUTS else name and _use_of_checkouts(name.rpartition(".")[0])


def _resolved(name: str) -> str:
    parent, dot, last = name.rpartition(".")
    name = (parent and _resolved(parent)) + dot + last
    entry = _MODULES.get(name)
    return _resolved(entry) if isinstance(entry, str) else name
