"""Three ways to look inside a jitted function."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from adjoin import modes
from adjoin.errors import ArgumentError, user_origin
from adjoin.ir import index, prints
from adjoin.language import nesting
from adjoin.language.complexes import Number
from adjoin.language.operators import Operators
from adjoin.language.scalar import Expr
from adjoin.language.tensor import Tensor, as_node, as_tensor

__all__ = ["check_nan", "eager", "print"]


def print(fmt: str, /, *args: Any, **kwargs: Any) -> None:
    """Print `fmt.format(*args, **kwargs)`, with the values that the tensors have each time that the function runs.

    In a loop it prints at each step, under `vmap` for each slice, and in a branch only if that is taken.
    """
    if not isinstance(fmt, str):
        raise ArgumentError(f'debug.print is given {fmt!r:.80} for its format. Write debug.print("x={{}}", x).')
    template = nesting.map_leaves(lambda leaf, _: _with_all_digits(leaf), (args, kwargs))
    parts = {path: leaf.parts for path, leaf in nesting.leaves(template, "").items() if isinstance(leaf, Tensor)}

    def text(arrays: Sequence[Any]) -> str:
        rest = iter(arrays)
        values = {path: _value(*[next(rest) for _ in nodes]) for path, nodes in parts.items()}
        args, kwargs = nesting.map_leaves(lambda leaf, path: values.get(path, leaf), template, ("",))
        return fmt.format(*args, **kwargs)

    tensors = tuple(node for nodes in parts.values() for node in nodes)
    try:  # now, since a branch may seldom run
        text([np.broadcast_to(np.zeros((), t.dtype.numpy), [index.static(n) or 1 for n in t.shape]) for t in tensors])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"debug.print cannot fill {fmt!r:.80}: {error!r}. Give a value for each {{}}, and a format such as "
            "{:.3f} only to a single number."
        ) from None
    prints.add([prints.Print(tensors, text, user_origin())])


def _with_all_digits(value: Any) -> Any:
    """A tensor for anything symbolic. A weak float would otherwise be rounded to the default float."""
    if isinstance(value, Number):
        return Tensor(_with_all_digits(value.real).node, _with_all_digits(value.imag).node)
    if isinstance(value, Expr) and value.weak and value.element.is_float:
        return Tensor(as_node(value.astype("float64")))
    return as_tensor(value).copy() if isinstance(value, Operators) else value


def _value(real: Any, imag: Any = None) -> Any:
    return (real if imag is None else np.stack([real, imag], axis=-1).view(f"c{2 * real.itemsize}")[..., 0])[()]


def eager() -> AbstractContextManager[None]:
    """In this block, jitted functions, loops, branches and `vmap` run as plain Python on tensors that have values.

    So `print` and `pdb` show numbers. Each step of a loop takes milliseconds.
    """
    return modes.entered(is_eager=True)


def check_nan() -> AbstractContextManager[None]:
    """In this block, a call that makes a NaN raises `NaNError`, which gives the line and the step that made it.

    If a result is NaN though the function made none, the error names the arguments that hold one.
    """
    return modes.entered(checks_nan=True)
