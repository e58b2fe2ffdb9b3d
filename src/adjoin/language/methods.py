"""What makes a tensor or an element an array: NumPy's methods and protocols, and conversions to Python's values.

Each method is the function of that name in `adjoin.numpy`. That is built on tensors, so it is found by name when it is
first needed, through the array API's own `__array_namespace__`.
"""

from __future__ import annotations

import difflib
import functools
import importlib
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from adjoin.errors import ArgumentError, MissingAttributeError, TraceError
from adjoin.ir import dtypes, graph
from adjoin.language import nesting
from adjoin.language.operators import REFLECTIONS, Operators

_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_SPELLED_OTHERWISE = {
    "unsqueeze": "np.expand_dims(x, axis)", "permute": "x.transpose(axes)", "view": "x.reshape(shape)",
    "expand": "np.broadcast_to(x, shape)", "dim": "x.ndim", "numel": "x.size", "t": "x.T",
    "detach": "adjoin.stop_gradient(x)", "clone": "x.copy()", "contiguous": "x itself", "clamp": "x.clip(low, high)",
    "masked_fill": "np.where(mask, value, x)", "gather": "np.take_along_axis(x, indices, axis)",
    "flat": "x.ravel()",
    "norm": "np.linalg.norm(x)", "pow": "x ** y", "backward": "adjoin.grad", "chunk": "np.split(x, count, axis)",
    **dict.fromkeys(["to", "float", "double", "half", "long", "type_as"], "x.astype(dtype)"),
}  # fmt: skip


def namespace() -> Any:
    return importlib.import_module("adjoin.numpy")


def _method(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        return getattr(namespace(), name)(self, *args, **options)

    method.__name__, method.__doc__ = name, f"As `adjoin.numpy.{name}`."
    return method


class Array(Operators):
    __slots__ = ()

    shape: tuple[Any, ...]
    dtype: dtypes.Name
    device = "cpu"  # where its value would be. A compiled function runs where its arguments are

    @property
    def is_known(self) -> bool:
        """Whether it reads no input, and so has a value."""
        raise NotImplementedError

    def _value(self) -> Any:
        raise NotImplementedError

    def _sources(self) -> Iterable[graph.Tensor]:
        """The tensors that it is, or reads."""
        return ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    sum, prod, mean, std, var, max, min = map(_method, ("sum", "prod", "mean", "std", "var", "max", "min"))
    argmax, argmin, all, any, cumsum, cumprod = map(_method, ("argmax", "argmin", "all", "any", "cumsum", "cumprod"))
    clip, round, dot, trace, conj, conjugate = map(_method, ("clip", "round", "dot", "trace", "conj", "conjugate"))
    ravel, squeeze, swapaxes, repeat = map(_method, ("ravel", "squeeze", "swapaxes", "repeat"))
    take, diagonal, nonzero, argsort = map(_method, ("take", "diagonal", "nonzero", "argsort"))
    choose, searchsorted = map(_method, ("choose", "searchsorted"))
    mT = property(_method("matrix_transpose"))

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return namespace().reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return namespace().transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def sort(self, axis: int = -1, kind: str | None = None, **options: Any) -> None:
        """In place, as NumPy's. `adjoin.numpy.sort` gives a new tensor."""
        self[...] = namespace().sort(self, operator.index(axis), kind, **options)  # type: ignore[index]

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        if device != self.device:
            raise ArgumentError(f"{self} cannot move to {device!r}. Pass arrays that are there to a jitted function.")
        return self

    # Values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        # By default a copy, since the value that is kept must not change.
        return np.array(self._value() if self.is_known else self._not_a_number(), dtype, copy=copy is not False)

    def item(self, *position: Any) -> Any:
        return self.__array__(copy=False).item(*position)

    def tolist(self) -> Any:
        return self.__array__(copy=False).tolist()

    def __float__(self) -> float:
        return float(self.__array__(copy=False))

    def __int__(self) -> int:
        return int(self.__array__(copy=False))

    def __complex__(self) -> complex:
        return complex(self.__array__(copy=False))

    def __index__(self) -> int:
        return operator.index(self.__array__(copy=False))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits) if self.is_known else self.round(digits or 0)

    def __format__(self, spec: str) -> str:
        return format(self.__array__(copy=False), spec) if spec else str(self)

    def __bool__(self) -> bool:
        return bool(self._value()) if self.is_known else super().__bool__()

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        return self.__array__().__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    # Other libraries

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in _VERSIONS:
            raise ArgumentError(f"the array API has no version {api_version!r} here. Use one of {_VERSIONS[1:]}.")
        return namespace()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and ufunc in REFLECTIONS and operands[-1] is self and not options:
            return self._reflected(ufunc, operands[0])
        if not all(isinstance(out, Array) for out in options.get("out", ())):
            raise TraceError(
                f"NumPy's {ufunc.__name__} cannot write {self} into an array. Write `a = a + t` for `a += t`, or make "
                "`a` with adjoin.numpy."
            )
        if method == "__call__":
            return _call(ufunc, "numpy", ufunc.__name__, operands, options)
        return _call(getattr(ufunc, method), "numpy", f"{ufunc.__name__}.{method}", operands, options)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return _call(function, function.__module__, function.__name__, args, options)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name):
            # Libraries probe for private names, and describing `self` needs those that it has.
            if name.startswith("_"):
                raise AttributeError(name)
            own = [known for known in dir(type(self)) if not known.startswith("_")]
            if name in _SPELLED_OTHERWISE:
                advice = f"Use {_SPELLED_OTHERWISE[name]}."
            else:
                advice = function_named(name) or nearest(name, own) or "Use the functions of adjoin.numpy."
            raise MissingAttributeError(f"{self} has no attribute {name!r}. {advice}")


def function_named(name: str) -> str:
    homes = ("numpy.fft", "numpy", "numpy.linalg", "nn", "special")
    return next((f"Use adjoin.{home}.{name}(x)." for home in homes if name in _public(f"adjoin.{home}")), "")


def _public(module: str) -> Sequence[str]:
    return importlib.import_module(module).__all__  # type: ignore[no-any-return]


def nearest(name: str, known: Iterable[str]) -> str:
    """Advice for a name that does not exist, or nothing if none is like it."""
    found = difflib.get_close_matches(name, list(known), n=3)
    return f"Use {' or '.join(found)}, if that is what you mean." if found else ""


def _call(theirs: Any, module: str, name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Our function for one of NumPy's or SciPy's. Where we lack it, theirs can still run on values."""
    home = f"adjoin.{module}" if module in ("numpy.linalg", "numpy.fft") else "adjoin.numpy"
    home = "adjoin.special" if isinstance(theirs, np.ufunc) and not hasattr(np, name) else home
    leaves = [leaf for leaf in nesting.leaves((args, dict(options)), "").values() if isinstance(leaf, Array)]
    try:
        if module not in ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks"):
            raise AttributeError(f"adjoin.numpy has nothing of {module}. Call it outside the jitted function.")
        ours = functools.reduce(getattr, name.split("."), importlib.import_module(home))
    except AttributeError as error:
        advice = error.args[0] if "." not in name else f"Use the functions of {home}."
    else:
        return ours(*args, **options)  # type: ignore[operator]
    if leaves and all(leaf.is_known for leaf in leaves):
        args, options = nesting.map_leaves(
            lambda a, _: np.asarray(a) if isinstance(a, Array) else a, (args, dict(options))
        )
        return theirs(*args, **options)
    raise TraceError(f"{name} cannot run on a tensor, which has no value until the compiled code runs. {advice}")
