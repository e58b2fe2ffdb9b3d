"""The modes in which a call can run, which `adjoin.debug` and the environment choose."""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from adjoin.errors import ArgumentError


class NaNs(enum.IntEnum):
    """Which of them raise an error."""

    NONE = 0
    MADE = 1
    ALL = 2  # also those that come from an argument, if a result has any


class Modes(NamedTuple):
    is_eager: bool = False
    checks_nan: bool = False


PLAIN = Modes()
_modes: ContextVar[Modes] = ContextVar("modes", default=PLAIN)
current = _modes.get


@contextlib.contextmanager
def entered(**changes: bool) -> Iterator[None]:
    modes = current()._replace(**changes)
    token = _modes.set(modes if any(modes) else PLAIN)
    try:
        yield
    finally:
        _modes.reset(token)


def is_on(variable: str) -> bool:
    setting = os.environ.get(variable, "").strip()
    if setting not in ("", "0", "1"):
        raise ArgumentError(f"{variable} is {setting!r}. Set it to 1 to turn it on, or to 0, or unset it.")
    return setting == "1"


def nans_by_environment() -> NaNs:
    return NaNs(is_on("ADJOIN_CHECK_NAN"))


def reported_nans() -> NaNs:
    return NaNs.ALL if current().checks_nan else nans_by_environment()
