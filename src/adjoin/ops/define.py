"""The decorator that makes an operator of a function of tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from adjoin.calling.jit import Jitted, jit
from adjoin.language.tensor import Data


def is_data(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (Data, "Data")  # an annotation is usually left as text


def operator(fn: Callable[..., Any], like: Callable[..., Any] | None = None) -> Jitted:
    """On tensors the result is just `fn`; on arrays it compiles `fn`.

    The parameters that are not `Data` are attributes, which are checked on the host and so are static. With
    `like`, it has the parameters and the docstring of that function.
    """
    if like:
        vars(fn)["__signature__"], fn.__doc__ = inspect.signature(like), like.__doc__
    jitted: Jitted = jit(fn, static=[p.name for p in inspect.signature(fn).parameters.values() if not is_data(p)])
    return jitted
