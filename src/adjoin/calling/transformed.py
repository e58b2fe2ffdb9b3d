"""The function transforms as users call them. On arrays they compile and run, and on tensors they add stages."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from adjoin.calling import frameworks, statics
from adjoin.calling.jit import Jitted
from adjoin.errors import ArgumentError, TraceError
from adjoin.ir import graph, prints, transform
from adjoin.ir.expr import Load
from adjoin.language import nesting, stages, tracing
from adjoin.language.complexes import Number
from adjoin.language.operators import Operators
from adjoin.language.scalar import Expr, is_integer, scalar
from adjoin.language.tensor import Tensor, as_tensor
from adjoin.once import cached_property
from adjoin.transforms import batching, derivatives
from adjoin.transforms import checkpoint as checkpoints
from adjoin.transforms.derivatives import Options

Function = Callable[..., Any]
Argnums = int | Sequence[int]

# Each keeps its function alive, with all that it captured.
_MOST_KEPT = 64


class Transformed(statics.Traceable):
    """`apply(fn, *options, *args, **kwargs)`. Equal ones share their compiled code, so one may be made at each call."""

    def __init__(self, apply: Function, fn: Function, *options: Any) -> None:
        if not callable(fn):
            name = apply.__name__.lstrip("_")
            raise TraceError(f"the first argument of adjoin.{name} is {fn!r:.80}. Give a function.")
        if isinstance(fn, Jitted) and fn._inplace:
            raise ArgumentError(
                f"adjoin.{apply.__name__.lstrip('_')} never changes the caller's arrays, but its function has "
                "inplace=. Transform a function that returns the new values, and store them afterwards."
            )
        functools.update_wrapper(self, fn, updated=())
        self._apply, self._fn, self._options = apply, fn, options
        self._jitted: Jitted | None = None
        self._is_made_in_dynamo = frameworks.is_in_dynamo()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if frameworks.is_in_dynamo():
            return frameworks.call_in_dynamo(self, args, kwargs)
        if tracing.current().is_jitted:
            return self._apply(self._fn, *self._options, *args, **kwargs)
        return (self._jitted or self._compiled())(*args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """As a jitted function's."""
        return self._compiled().explain(*args, **kwargs)

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """As a jitted function's."""
        return self._compiled().source(*args, **kwargs)

    def signatures(self) -> list[str]:
        """As a jitted function's."""
        return self._compiled().signatures()

    def __repr__(self) -> str:
        return f"<jitted function {self._title}>"

    @property
    def _title(self) -> str:
        return _title(self._apply, self._fn)

    def _compiled(self) -> Jitted:
        self._jitted = self._jitted or _jit(self)
        return self._jitted

    @cached_property
    def _key(self) -> Hashable:
        return self._apply, _identity(self._fn), nesting.describe(_key_of_option, self._options, ())

    def __set_name__(self, owner: type, name: str) -> None:
        self.__class__ = TransformedMethod

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transformed) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Transformed, (self._apply, self._fn, *self._options)


class TransformedMethod(Transformed):
    """A class apart, for the reason that `JittedMethod` is."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def _title(apply: Function, fn: Function) -> str:
    return f"{apply.__name__.lstrip('_')}({statics.title(fn)})"


def _identity(fn: Function) -> Hashable:
    """Equal for functions that must do the same, as those that one `lambda` makes in a loop do."""
    if isinstance(fn, types.MethodType):
        return _identity(fn.__func__), id(fn.__self__)
    if isinstance(fn, types.FunctionType) and not (fn.__defaults__ or fn.__kwdefaults__):
        return fn.__code__, id(fn.__globals__), *map(id, fn.__closure__ or ())
    return fn if isinstance(fn, Transformed) else id(fn)


def _key_of_option(value: Any, _: nesting.Path) -> object:
    return (type(value), value) if is_integer(value) or isinstance(value, bool | Options) else id(value)


@functools.lru_cache(maxsize=_MOST_KEPT)
def _jit(transformed: Transformed) -> Jitted:
    apply, fn, options = transformed._apply, transformed._fn, transformed._options
    inner, are_ranks_kept = fn, apply in _ON_THE_SAME_ARGUMENTS
    while isinstance(inner, Transformed):
        are_ranks_kept &= inner._apply in _ON_THE_SAME_ARGUMENTS
        inner = inner._fn
    target, static, dynamic = inner._options[:3] if isinstance(inner, Jitted) else (None, set(), None)
    if apply is derivatives.jvp:
        return Jitted(_Applied(apply, fn, options, like=lambda primals, tangents: None), target, set(), None)
    return Jitted(_Applied(apply, fn, options, like=fn), target, static, dynamic if are_ranks_kept else None)


class _Applied:
    """It has the name and module of the user's function, so it is traced as that is, and the parameters of `like`."""

    def __init__(self, apply: Function, fn: Function, options: Sequence[Any], like: Function) -> None:
        self._apply, self._fn, self._options, self._title = apply, fn, options, _title(apply, fn)
        self.__name__, self.__module__ = getattr(fn, "__name__", "a function"), getattr(fn, "__module__", "")
        if not isinstance(like, types.BuiltinFunctionType) and type(like).__name__ != "ufunc":
            self.__wrapped__ = like

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(self._fn, *self._options, *args, **kwargs)


def _options(argnums: Argnums, *flags: Any) -> Options:
    several = isinstance(argnums, tuple | list | range)
    given: list[Any] = [*argnums] if several else [argnums]  # type: ignore[misc]
    if not all(map(is_integer, given)):
        raise ArgumentError(f"argnums={argnums!r} is not allowed. Give an argument's position, or a tuple of those.")
    return Options(tuple(map(int, given)) if several else int(given[0]), *map(bool, flags))


def grad(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Transformed:
    """The gradient of `fun`, which returns one number, in the arguments at `argnums`. It is nested as they are.

    With `has_aux`, `fun` returns `(number, aux)` and this gives `(gradient, aux)`. With `allow_int`, the gradient of
    an integer is None.
    """
    return Transformed(derivatives.grad, fun, _options(argnums, has_aux, holomorphic, allow_int))


def value_and_grad(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Transformed:
    """Like `grad`, but gives `(what fun returns, gradient)`."""
    return Transformed(derivatives.value_and_grad, fun, _options(argnums, has_aux, holomorphic, allow_int))


def jacrev(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False, allow_int: bool = False
) -> Transformed:
    """The Jacobian, row by row. Each block has the axes of a result, and then those of an argument."""
    return Transformed(derivatives.jacrev, fun, _options(argnums, has_aux, holomorphic, allow_int))


def jacfwd(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Transformed:
    """The same Jacobian as `jacrev`'s, column by column. It suits a function with more results than arguments."""
    return Transformed(derivatives.jacfwd, fun, _options(argnums, has_aux, holomorphic))


def hessian(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Transformed:
    """The second derivatives: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


_ON_THE_SAME_ARGUMENTS = derivatives.grad, derivatives.value_and_grad, derivatives.jacrev, derivatives.jacfwd


def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: Any = None) -> Transformed:
    """`fun` on each slice of its arguments along `in_axes`, with the results stacked along `out_axes`.

    Each is an axis, None for what all slices share, or a container of those that is nested as the values are.
    Keyword arguments are mapped along axis 0.
    """
    return Transformed(batching.vmap, fun, in_axes, out_axes, axis_size)


def checkpoint(fun: Function) -> Transformed:
    """`fun`, but a gradient keeps only its arguments and results, and computes the rest again when it needs that."""
    return Transformed(checkpoints.checkpoint, fun)


def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative in the direction `tangents`. With `has_aux`, the aux comes third."""
    return Transformed(derivatives.jvp, fun, bool(has_aux))(primals, tangents)  # type: ignore[no-any-return]


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from a cotangent of that to a tuple with the cotangent of each primal.

    With `has_aux`, the aux comes third.
    """
    if tracing.current().is_jitted:
        return Transformed(derivatives.vjp, fun, bool(has_aux))(*primals)  # type: ignore[no-any-return]
    result, backward, copies, *aux = Transformed(_vjp, fun, bool(has_aux))(*primals)
    kept = nesting.map_leaves(lambda leaf, path: copies.get(path, leaf), primals, ("",))
    return result, lambda cotangent: backward.run(kept, cotangent), *aux


def _vjp(fn: Function, has_aux: bool, /, *primals: Any) -> tuple[Any, ...]:
    """The pullback keeps copies of the arrays, since they may change before it is called."""
    given = nesting.leaves(primals, "")
    copies = {path: leaf.copy() for path, leaf in given.items() if isinstance(leaf, Tensor)}
    call = derivatives.of_all(fn, has_aux, primals)
    return (
        call.result,
        _Backward(call, {path: _nodes(leaf) for path, leaf in given.items() if isinstance(leaf, Operators)}),
        copies,
        *call.aux,
    )


class _Backward(statics.Traceable):
    """A pullback that is called after its trace has ended. It runs that graph again, so what was captured is fixed."""

    def __init__(self, call: derivatives.Call, inputs: Mapping[nesting.Path, Sequence[graph.Tensor]]) -> None:
        def pullback(primals: Any, cotangent: Any) -> Any:
            given = nesting.leaves(primals, "")
            pairs = (zip(nodes, _nodes(given[path]), strict=True) for path, nodes in inputs.items())
            substitute = transform.Substitution(
                {old: stages.converted(new, old.dtype) for some in pairs for old, new in some}
            )
            with prints.collected() as printed:
                found = call.pullback(cotangent)
            prints.add(substitute.printed(printed))
            return nesting.map_leaves(lambda t, _: None if t is None else Tensor(*substitute(t.parts)), found)

        self.run = Jitted(pullback, None, set(), None)

    # Two traces are compared to find random draws. If their forward passes are alike, so are these.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Backward)

    def __hash__(self) -> int:
        return 0


def _nodes(leaf: Any) -> Sequence[graph.Tensor]:
    """What stands for an argument in a graph."""
    match leaf:
        case Expr(weak=True, node=Load(graph.Tensor() as number, ())):
            return [number]
        case Number() | complex():
            return [*_nodes(leaf.real), *_nodes(leaf.imag)]
        case float():
            return [graph.define("scalar", (), scalar(leaf).node)]
    return as_tensor(leaf).parts
