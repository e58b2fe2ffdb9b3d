"""`adjoin.from_jax`. JAX is imported only when that is called."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from typing import Any

from adjoin.calling import versions
from adjoin.errors import Error


def from_jax(fn: Callable[..., Any], *, target: str | None = None, static: Iterable[str] | str = ()) -> Any:
    """`fn`, which is written in JAX, as a jitted function. It has JAX's dtypes, indexing and gradients.

    It takes any pytree of NumPy's, JAX's or PyTorch's arrays, or of tensors. The options are those of `adjoin.jit`.
    """
    try:
        importlib.import_module("jax")
    except ModuleNotFoundError:
        raise Error('adjoin.from_jax needs JAX. Install it with pip install "jax>=0.10".') from None
    return versions.load("jax", "adjoin.frontends.jax.function").imported(fn, target, static)
