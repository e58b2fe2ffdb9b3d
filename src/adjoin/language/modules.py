"""PyTorch's modules as containers of their parameters, buffers and submodules. PyTorch is not imported for this."""

from __future__ import annotations

import functools
import sys
from typing import Any

_TABLES = "_parameters", "_buffers", "_modules"


class Held:
    """An attribute that is told from others by its identity. What the function reads of it is watched as captured."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def is_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def plain(module: Any) -> Any:
    """A dict for a `ParameterDict` and a list for a `ParameterList`. Any other module is itself."""
    nn = sys.modules["torch"].nn
    if isinstance(module, nn.ParameterDict):
        return {key: item for key, item in module.items()}
    return [item for item in module] if isinstance(module, nn.ParameterList) else module


def attributes(module: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that are tensors or modules, and the others."""
    own = {name: value for name, value in vars(module).items() if name not in _machinery()}
    tensors = {name: value for name, value in own.items() if isinstance(value, sys.modules["torch"].Tensor)}
    items = {name: item for table in _TABLES for name, item in vars(module)[table].items()}
    return items | tensors, {name: _fixed(value) for name, value in own.items() if name not in tensors}


def with_items(module: Any, items: dict[str, Any]) -> Any:
    """A shallow copy. Its own `__setattr__` would take only PyTorch's tensors."""
    made = object.__new__(type(module))
    state = sys.modules["torch"].nn.Module.__getstate__(module)
    vars(made).update({name: items.get(name, value) for name, value in state.items()})
    vars(made).update({table: {name: items[name] for name in state[table]} for table in _TABLES})
    return made


def _fixed(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_fixed, value))
    return value if isinstance(value, int | float | str | None) else Held(value)


@functools.cache
def _machinery() -> frozenset[str]:
    return frozenset(vars(sys.modules["torch"].nn.Module())) - {"training"}
