"""Targets, which say what a function is built for, and devices, which say where an array is."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from adjoin.compat.errors import AscendWarning, Partial
from adjoin.errors import ArgumentError, user_origin
from adjoin.language.tensor import listed
from adjoin.runtime.cuda.devices import has_gpu

# The core's target for each kind that can run. TVM's other kinds may be named, since scripts probe for them.
_CORE_TARGETS = {"llvm": "cpu", "cpu": "cpu", "c": "cpu", "cce": "cpu", "cuda": "cuda", "gpu": "cuda", "nvptx": "cuda"}
_KEYS = {"llvm": ("cpu",), "c": ("cpu",), "cuda": ("cuda", "gpu"), "nvptx": ("cuda", "gpu")}
_DEVICE_TYPES = {"cpu": 1, "cuda": 2}  # DLPack's

_entered: ContextVar[tuple[Target, ...]] = ContextVar("entered", default=())


@dataclass(frozen=True)
class TargetKind:
    name: str


class Target(Partial):
    """A string such as "llvm -mcpu=native", or a dict with a "kind". Only the kind counts: code is for this machine."""

    _stands_for = "tvm.target.Target"

    def __init__(self, target: Any, host: Any = None) -> None:
        text = target.get("kind") if isinstance(target, Mapping) else target
        if not isinstance(text, str | Target) or not str(text).strip():
            raise ArgumentError(f'the target {target!r:.80} names no kind. Give a string such as "llvm".')
        self._text, self.host = str(text), host
        self.kind = TargetKind(self._text.split()[0])
        self.target_name = self.kind.name
        self.keys = _KEYS.get(self.kind.name, (self.kind.name,))

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with` block."""
        if not _entered.get() and not allow_none:
            raise ArgumentError('no target is set. Run this inside `with tvm.target.Target("llvm"):`.')
        return _entered.get()[-1] if _entered.get() else None

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return self._text


def generic_func(fdefault: Callable[..., Any]) -> Callable[..., Any]:
    """A function that `.register(key)` replaces inside a target that has that key."""
    known: dict[str, Callable[..., Any]] = {}

    @functools.wraps(fdefault)
    def dispatch(*args: Any, **named: Any) -> Any:
        keys = target.keys if (target := Target.current()) else ()
        return next((known[key] for key in keys if key in known), fdefault)(*args, **named)

    def register(key: Any, func: Any = None, override: bool = False) -> Any:
        if func is None:
            return lambda function: register(key, function, override)
        if not override and not known.keys().isdisjoint(listed(key)):
            raise ArgumentError(f"{fdefault.__name__!r} is already registered for {key!r}. Pass override=True.")
        known.update(dict.fromkeys(listed(key), func))
        return func

    vars(dispatch).update(register=register, fdefault=fdefault)
    return dispatch


def have_fp16(compute_version: str) -> bool:
    return have_int8(compute_version) or compute_version == "5.3"


def have_int8(compute_version: str) -> bool:
    return int(compute_version.partition(".")[0]) >= 6


def core_target(target: Target) -> str:
    """The target to give to `adjoin.build`."""
    if target.kind.name not in _CORE_TARGETS:
        raise ArgumentError(f'Adjoin cannot build for the target {str(target)!r}. Use "llvm", "cuda" or "cce".')
    if target.kind.name == "cce":
        _announce_cpu()
    return _CORE_TARGETS[target.kind.name]


@functools.cache
def _announce_cpu() -> None:
    message = 'the target "cce" builds for the CPU, with "local.UB" as scratch memory. No Ascend binary is made.'
    warnings.warn_explicit(message, AscendWarning, *user_origin())


@dataclass(frozen=True, repr=False)
class Device(Partial):
    _stands_for = "tvm.runtime.Device"

    kind: str
    device_id: int = 0

    @property
    def exist(self) -> bool:
        return self.device_id == 0 and (self.kind == "cpu" or (self.kind == "cuda" and has_gpu()))

    @property
    def device_type(self) -> int:
        return _DEVICE_TYPES[existing(self).kind]

    def sync(self) -> None:
        """There is nothing to wait for: a call has finished when it returns."""

    def __repr__(self) -> str:
        return f"{self.kind}({self.device_id})"


def device(dev_type: Any, dev_id: int = 0) -> Device:
    """The device that runs a target, or that has a DLPack number."""
    if isinstance(dev_type, Device):
        return dev_type
    numbered = [kind for kind, number in _DEVICE_TYPES.items() if number == dev_type]
    kind = numbered[0] if numbered else Target(dev_type).kind.name
    kind = _CORE_TARGETS.get(kind, kind)
    return Device(kind, 0 if kind == "cpu" else dev_id)  # the one CPU serves as every Ascend card


def cpu(dev_id: int = 0) -> Device:
    return device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    return device("cuda", dev_id)


def enabled(target: Any) -> bool:
    """Whether a target can be built for and run here."""
    return device(target).exist


def existing(given: Any) -> Device:
    found = cpu() if given is None else device(given)
    if not found.exist:
        raise ArgumentError(f"there is no device {found} here. Test its .exist first, or use tvm.cpu().")
    return found
