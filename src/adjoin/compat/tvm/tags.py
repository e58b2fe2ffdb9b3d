"""Tags. In TVM one is a label, but TBE picks an instruction by it, and two of those ignore the stage's formula."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from adjoin import topi
from adjoin.errors import ArgumentError
from adjoin.language.tensor import Tensor

_scope = ContextVar("tag_scope", default="")


@contextlib.contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """A context or a decorator, which gives its tag to the stages that are made inside."""
    token = _scope.set(tag)
    try:
        yield
    finally:
        _scope.reset(token)


def current(own: str) -> str:
    return own or _scope.get()


def applied(own: str, made: Any) -> Any:
    """What `compute` made, as its tag has it."""
    tag = current(own)
    if tag == "elewise_get_L1_workspace":
        raise ArgumentError(
            f"the tag {tag!r} fetches what an earlier stage left in Ascend's L1 buffer, which Adjoin does not have. "
            "Read that stage itself."
        )
    if tag == "elewise_binary_phony":  # the second operand is there only to remain an argument of the kernel
        operands = made.op.input_tensors if isinstance(made, Tensor) else []
        if not operands or operands[0].shape != made.shape:
            raise ArgumentError(f"the tag {tag!r} copies a stage's first operand. Give it one of the stage's shape.")
        return topi.identity(operands[0])
    return made
