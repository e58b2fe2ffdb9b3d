"""Where an operation on scalars means something else in TVM than in the core."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from adjoin.ir.dtypes import FLOAT32, INT32
from adjoin.language import tracing
from adjoin.language.scalar import Expr, apply, indices_as


def as_in_tvm(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with TVM's meaning for each operation on scalars that it makes."""

    @functools.wraps(function)
    def wrapped(*args: Any, **named: Any) -> Any:
        with tracing.entered(replace(tracing.current(), default_float=FLOAT32, dialect=_apply)), indices_as(INT32):
            return function(*args, **named)

    return wrapped


def _apply(name: str, values: Sequence[Expr]) -> Expr:
    test, operands = (values[:1], values[1:]) if name == "select" else ((), values)
    is_float = any(value.element.is_float for value in operands)
    if not is_float and any(value.weak for value in operands):  # a Python integer is int32
        operands = [v.astype(INT32) if v.element.is_integer and v.element.bits < 32 else v for v in operands]
    with tracing.entered(replace(tracing.current(), dialect=None)):
        # TVM refuses `/` on signed integers alone.
        if name == "div" and not is_float and any(value.element.kind == "uint" for value in values):
            return apply("floordiv", apply("sub", operands[0], apply("fmod", *operands)), operands[1])
        if name in ("floordiv", "mod") and is_float:  # so 1.0 // 0.1 is 10, where Python's is 9
            whole = apply("floor", apply("div", *operands))
            return whole if name == "floordiv" else apply("sub", operands[0], apply("mul", whole, operands[1]))
        return apply(name, *test, *operands)
