"""The Python side of callback.ll."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from adjoin.runtime import support


def shielded(function: Callable[[Any], None]) -> Callable[[Any], None]:
    """`function` as the callback of a weak reference, where Python would drop what a signal's handler raises.

    If that cuts it short, it is called again, so it must bear that. The exception is raised once it has returned.
    A `try` could not do this, since a handler may run before a function's first line.
    """
    return support.builtin("adjoin_shielded_method", function)
