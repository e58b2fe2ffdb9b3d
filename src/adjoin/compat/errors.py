"""The errors and the warning that only the dialects give."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NoReturn

from adjoin.errors import Error


class MissingNameError(Error, AttributeError):
    """A dialect lacks a name."""


class MissingModuleError(Error, ModuleNotFoundError):
    """A dialect lacks a module, or a name that is imported."""


class ConflictError(Error, ImportError):
    """A package that a dialect stands in for is already imported."""


class CheckError(Error, RuntimeError, ValueError):
    """An argument fails one of AKG's or TBE's checks. They raise either built-in, and scripts catch it."""


class AscendWarning(UserWarning):
    """Code for the target "cce" runs on the CPU."""


def lacking(name: str) -> str:
    """Why the dotted `name` is missing."""
    root = name.partition(".")[0]
    dialect = "TVM" if root in ("tvm", "topi") else "AKG" if root == "akg" else "TBE"
    return f"Adjoin's {dialect} dialect does not have {name!r}. Its page docs/{dialect.lower()}.md lists what it has."


def refused(name: str) -> Callable[..., NoReturn]:
    """A function that is lacking, but that a library imports whether or not it calls it."""

    def function(*args: object, **named: object) -> NoReturn:
        raise MissingNameError(lacking(name))

    return function


class Partial:
    """Stands in for a class of which it has only some attributes."""

    _stands_for: ClassVar[str]

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name):
            raise MissingNameError(lacking(f"{self._stands_for}.{name}"))
