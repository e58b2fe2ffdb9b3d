"""What the function transforms share: how they name a call's arguments, and read the leaves of those."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adjoin.errors import TraceError
from adjoin.language import nesting, overwrites
from adjoin.language.foreign import Foreign
from adjoin.language.nesting import Path
from adjoin.language.operators import Operators
from adjoin.language.scalar import SCALARS
from adjoin.language.tensor import Tensor, as_tensor


def name_of(fn: Callable[..., Any]) -> str:
    return repr(getattr(fn, "__name__", "the function"))


def names_of(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """The name of each positional argument. Refuses a call that `fn` cannot take."""
    try:
        own, signature = inspect.signature(fn, follow_wrapped=False), inspect.signature(fn)
    except ValueError:  # a built-in, such as a ufunc
        return [f"args[{at}]" for at in range(len(args))]
    try:
        own.bind(*args, **kwargs)
    except TypeError as error:
        raise TraceError(f"the call does not fit {name_of(fn)}: {error}. Pass {signature}.") from None
    parameters = signature.parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return [*names, *(f"{rest}[{at}]" for at in range(len(args) - len(names)))][: len(args)]


def is_data(leaf: Any) -> bool:
    return isinstance(leaf, (Operators, np.ndarray, Foreign, complex, np.complexfloating, *SCALARS))


def tensor_at(leaf: Any, path: Path, what: str) -> Tensor:
    """`what` is done to it, as in "differentiated"."""
    if not is_data(leaf):
        raise not_data(leaf, path, what)
    return as_tensor(leaf)


def not_data(leaf: Any, path: Path, what: str) -> TraceError:
    return TraceError(
        f"{nesting.show(path)!r} is a {type(leaf).__qualname__}, so it cannot be {what}. Give arrays, alone or in "
        "containers. Give another class to adjoin.register_container, and mark a dataclass's other fields with "
        'field(metadata={"static": True}).'
    )


def check_updates(handles: Mapping[Path, Tensor], result: Any) -> None:
    """A transformed function writes to its own copies. As under `jit`, an update that no result uses is refused."""
    outputs = [leaf for leaf in nesting.leaves(result, "").values() if isinstance(leaf, Operators)]
    named = {nesting.show(path): handle for path, handle in handles.items()}
    overwrites.check_used(named, lambda: [part for y in outputs for part in as_tensor(y).parts])


def filled(template: Any, name: str, values: Mapping[Path, Any]) -> Any:
    """The same nesting, with None at each leaf that has no value."""
    return nesting.map_leaves(lambda _, path: values.get(path), template, (name,))
