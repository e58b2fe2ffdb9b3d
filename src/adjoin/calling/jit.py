"""`adjoin.jit`: a Python function of tensors, as a compiled function of arrays."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from adjoin.calling import arrays, dynamic, frameworks, nested, recompiles, resident, statics
from adjoin.calling.arguments import Arguments, Named
from adjoin.calling.arrays import Call
from adjoin.calling.dynamic import Dynamic
from adjoin.calling.frameworks import PLAIN_TYPES
from adjoin.calling.program import checked_target
from adjoin.calling.shapes import Sizes
from adjoin.calling.trace import Trace
from adjoin.errors import ArgumentError
from adjoin.language import callbacks, nesting
from adjoin.language.operators import Operators


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    target: str | None = None,
    static: Iterable[str] | str = (),
    dynamic: Dynamic = None,
) -> Any:
    """Compile `fn`, a function of tensors, into a function of arrays. It is traced once for each signature.

    With no `target`, it runs where its arrays are. A Python float is passed at run time unless `static` names its
    argument. `dynamic` names the symbolic axes of each argument, as in `{"x": ("B", None)}`; True makes every axis
    symbolic.
    """
    if fn is None:
        return functools.partial(jit, target=target, static=static, dynamic=dynamic)
    names = list(static) if isinstance(static, Iterable) and not isinstance(static, str) else [static]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f'static={static!r} is not allowed. Give the names of parameters, as in static=["rate"].')
    return Jitted(fn, checked_target(target), set(names), dynamic)


class Jitted(statics.Traceable):
    def __init__(self, fn: Callable[..., Any], target: str, static: set[str], dynamic: Dynamic) -> None:
        self._signature = callbacks.signature(fn, "the first argument of adjoin.jit", "lambda x: topi.exp(x)")
        if not isinstance(dynamic, Mapping | bool | None):
            raise ArgumentError(
                f'dynamic={dynamic!r} is not allowed. Give True, or a dict such as {{"x": ("B", None)}}.'
            )
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._target, self._static, self._dynamic = fn, target, static, dynamic
        parameters = inspect.signature(fn).parameters.values()  # through decorators, for the names
        self._names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
        known = [p.name for p in parameters if p.kind is not p.VAR_POSITIONAL]
        for name in (*static, *(dynamic if isinstance(dynamic, Mapping) else ())):
            if name not in known and not any(p.kind is p.VAR_KEYWORD for p in parameters):
                raise ArgumentError(
                    f"static= or dynamic= names {name!r}, but the function's named parameters are {known}. "
                    "Use one of those."
                )
        self._traces: dict[Hashable, list[Trace]] = {}
        self._bindings: dict[Hashable, Call] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if frameworks.is_in_dynamo():
            return frameworks.call_in_dynamo(self, args, kwargs)
        # Plain arrays, floats and simple static values need no more than this one look-up.
        values = (*args, *kwargs.values()) if kwargs else args
        key: Any
        try:
            key = tuple(
                [
                    type(a) is float or (a.shape, a.dtype) if type(a) in PLAIN_TYPES else statics.simple_key(a)
                    for a in values
                ]
            )
            if kwargs or (self._static and True in key):
                key = *key, *kwargs, *self._static_floats(args, kwargs)
            call = self._bindings.get(key)
        except (RuntimeError, TypeError):  # a tensor that has no shape, or a symbolic one
            key, call = (None,), None
        if call:
            return call(*values)
        if nesting.holds(values, Operators):
            return nested.call(self._fn, self._named(args, kwargs), len(args), self._static)
        arguments = self._arguments(args, kwargs)
        if None not in key:
            return arrays.remember(self._bindings, key, _taking_all(self._bind(arguments), arguments))(*values)
        passed = [leaf.array for leaf in arguments.leaves]
        if arguments.framework != "numpy":
            key = arguments.framework, arguments.key, *[(leaf.shape, leaf.dtype) for leaf in arguments.leaves]
        else:
            key = arguments.key, *[(a.shape, a.dtype) for a in passed]
        return (self._bindings.get(key) or arrays.remember(self._bindings, key, self._bind(arguments)))(*passed)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted:
        """Like a function, it is its own copy and shares its compiled code, unless it wraps an object's method."""
        fn = copy.deepcopy(self._fn, memo)
        return self if fn is self._fn else Jitted(fn, self._target, self._static, self._dynamic)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where it has one, since a decorator takes the name by which its function would be found."""
        module: Any = sys.modules.get(self.__module__)
        for name in (getattr(self, "__qualname__", ""), *(vars(module) if module else ())):
            if functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module) is self:
                return name
        return Jitted, (self._fn, self._target, self._static, self._dynamic)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels for these arguments, what was fused into each, their vector and parallel axes, and scratch."""
        arguments = self._arguments(args, kwargs)
        trace, sizes = self._trace(arguments)
        return trace.program.explain(sizes, self._gpu(trace, arguments))

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """The LLVM IR for these arguments, or for a GPU the PTX."""
        arguments = self._arguments(args, kwargs)
        trace, _ = self._trace(arguments)
        return trace.program.source(self._gpu(trace, arguments))

    def _static_floats(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
        named = [*zip(self._names, args, strict=False), *kwargs.items()]
        return [value.hex() for name, value in named if type(value) is float and name in self._static]

    def _gpu(self, trace: Trace, arguments: Arguments) -> int | None:
        gpus = [frameworks.gpu_of(leaf.array) for leaf in arguments.leaves]
        return resident.common_gpu(self._target, trace.program.inputs, gpus)

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Named:
        names = [*self._names, *(f"{self._rest}[{at}]" for at in range(len(args) - len(self._names)))]
        return [*zip(names, args, strict=False), *kwargs.items()]

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return Arguments(self._named(args, kwargs), len(args), self._static)

    def _trace(self, arguments: Arguments) -> tuple[Trace, Sizes]:
        leaves = arguments.leaves
        patterns = [dynamic.pattern(self._dynamic, leaf.path, leaf.shape) for leaf in leaves]
        key = arguments.key, *patterns, *(leaf.dtype for leaf in leaves)
        traces = self._traces.get(key) or arrays.remember(self._traces, key, [])
        for trace in traces:
            if (sizes := trace.sizes_for(leaves)) is not None:
                return trace, sizes
        arguments.check(self._signature)
        dynamic.check_keys(self._dynamic, arguments.named)
        trace = Trace(self._fn, arguments, patterns, self._dynamic is not True, self._target)
        traces.append(trace)
        recompiles.note(self, arguments.named, leaves, patterns)
        return trace, trace.sizes_for(leaves) or {}

    def _bind(self, arguments: Arguments) -> Call:
        trace, sizes = self._trace(arguments)
        unflatten = trace.unflatten
        if arguments.framework != "numpy":
            run = functools.partial(frameworks.adapter(arguments.framework).call, trace.operator, sizes)
            return lambda *passed: unflatten(run(passed))
        call = arrays.returning(trace.program, sizes, [leaf.array for leaf in arguments.leaves])
        return call if unflatten is list else lambda *passed: unflatten(call(*passed))


def _taking_all(call: Call, arguments: Arguments) -> Call:
    """`call` takes an array for each leaf. The result takes all the arguments, static ones and floats included."""
    leaves = {leaf.path[0] for leaf in arguments.leaves}
    passed = [at for at, (name, _) in enumerate(arguments.named) if name in leaves]
    if len(passed) == len(arguments.named) and not any(leaf.is_weak for leaf in arguments.leaves):
        return call
    return lambda *values: call(*[np.asarray(a) if type(a := values[at]) is float else a for at in passed])
