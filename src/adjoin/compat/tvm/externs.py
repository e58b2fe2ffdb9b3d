"""`te.extern`: a stage that a Python function computes. A module runs compiled code before it and after it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from adjoin.calling.arrays import Array
from adjoin.compat.errors import Partial
from adjoin.compat.tvm.arrays import NDArray, unwrapped
from adjoin.compat.tvm.devices import Device
from adjoin.errors import ArgumentError, GradientError
from adjoin.ir import dtypes, graph, walks
from adjoin.language import callbacks, sizes
from adjoin.language.scalar import Expr, is_number
from adjoin.language.tensor import Tensor, as_node, listed


def _matmul(a: NDArray, b: NDArray, out: NDArray, transa: bool, transb: bool) -> None:
    left, right = unwrapped(a), unwrapped(b)
    np.matmul(left.T if transa else left, right.T if transb else right, out=unwrapped(out))


_functions: dict[str, Callable[..., Any]] = {"tvm.contrib.cblas.matmul": _matmul}


def register_func(func_name: Any, f: Any = None, override: bool = False) -> Any:
    """Give a function a name for `call_packed`. It is also a decorator, with or without the name."""
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if f is None:
        return lambda function: register_func(func_name, function, override)
    if func_name in _functions and not override:
        raise ArgumentError(f"a function named {func_name!r} is already registered. Pass override=True to replace it.")
    _functions[func_name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    if name not in _functions and not allow_missing:
        raise ArgumentError(f"no function is registered as {name!r}. Register one with tvm.register_func.")
    return _functions.get(name)


@dataclass(frozen=True)
class Buffer(Partial):
    """Stands for an array of the call, by its position among the inputs and then the outputs."""

    _stands_for = "tvm.tir.Buffer"

    position: int
    shape: tuple[Any, ...]
    dtype: str


@dataclass(frozen=True, eq=False)
class PackedCall:
    name: str
    args: tuple[Any, ...]


def call_packed(name: str, *args: Any, span: Any = None) -> PackedCall:
    return PackedCall(name, args)


@dataclass(frozen=True, eq=False)
class Extern:
    inputs: tuple[graph.Tensor, ...]  # those that the user listed, and then each argument that is an expression
    outputs: tuple[graph.Tensor, ...]  # placeholders
    call: PackedCall
    count: int  # of the user's inputs

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], device: Device) -> None:
        arrays, scalars = [*inputs[: self.count], *outputs], iter(inputs[self.count :])

        def value(arg: Any) -> Any:
            if isinstance(arg, Buffer):
                return NDArray(arrays[arg.position], device)
            return next(scalars).item() if isinstance(arg, Expr) else arg

        get_global_func(self.call.name)(*map(value, self.call.args))


# By the gradient rule, which the copies of a stage in a schedule share. An entry does not refer to its key.
_externs: weakref.WeakKeyDictionary[graph.GradientRule, Extern] = weakref.WeakKeyDictionary()


def extern(
    shape: Any,
    inputs: Any,
    fcompute: Callable[..., Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """A tensor, or for a list of shapes a list of them, that `fcompute(ins, outs)` fills by one `call_packed`."""
    if in_buffers is not None or out_buffers is not None:
        raise ArgumentError(f"the extern {name!r} has buffers of its own, which Adjoin does not have. Leave them out.")
    given = [as_node(tensor) for tensor in listed(inputs)]
    shapes = shape if isinstance(shape, tuple | list) and shape and isinstance(shape[0], tuple | list) else [shape]
    kinds = listed(dtype) if dtype is not None else [*{tensor.dtype for tensor in given}] * len(shapes)
    if len(kinds) != len(shapes):
        raise ArgumentError(f"the dtypes of the extern {name!r} are not settled. Give dtype= one for each output.")
    pairs = zip(shapes, kinds, strict=True)
    filled = [graph.placeholder(name, sizes.shape(one, repr(name)), dtypes.parse(kind)) for one, kind in pairs]
    buffers = [Buffer(at, sizes.public(t.shape), t.dtype.name) for at, t in enumerate([*given, *filled])]
    callbacks.check(fcompute, f"the function of {name!r}", "ins", "outs")
    call = fcompute(buffers[: len(given)], buffers[len(given) :])
    if not isinstance(call, PackedCall) or not all(
        isinstance(arg, Buffer | Expr | str) or is_number(arg) for arg in call.args
    ):
        raise ArgumentError(
            f"the function of the extern {name!r} gave {call!r:.80}. Give one tvm.tir.call_packed of a registered "
            "Python function, with buffers, numbers and strings as its arguments."
        )
    scalars = [as_node(arg) for arg in call.args if isinstance(arg, Expr)]

    def refuse(_: Any) -> NoReturn:
        raise GradientError(f"the extern {name!r} has no gradient. Give it one with override=, or use te.compute.")

    # Each result copies a placeholder. Without the rule, a gradient would take that for a constant.
    rule = graph.GradientRule(name, (*given, *scalars), refuse, tangent=refuse)
    rule.outputs = tuple(graph.tabulate(name, source.shape, source, rule=rule) for source in filled)
    _externs[rule] = Extern(rule.deps, tuple(filled), call, len(given))
    return [Tensor(output) for output in rule.outputs] if len(filled) > 1 else Tensor(rule.outputs[0])


def behind(stages: Iterable[graph.Stage]) -> list[Extern]:
    """Those that the stages depend on, in an order in which they can run."""

    def extern_of(stage: graph.Stage) -> Extern | None:
        return _externs.get(stage.rule) if stage.rule else None

    def sources(stage: graph.Stage) -> list[graph.Stage]:
        return [tensor.stage for tensor in (extern_of(stage) or stage).inputs]

    return list(dict.fromkeys(filter(None, map(extern_of, walks.walk(stages, sources)))))


def cblas_matmul(lhs: Tensor, rhs: Tensor, transa: bool = False, transb: bool = False, **options: Any) -> Any:
    """By the BLAS that NumPy has."""

    def call(ins: Sequence[Buffer], outs: Sequence[Buffer]) -> PackedCall:
        return call_packed("tvm.contrib.cblas.matmul", *ins, *outs, transa, transb)

    shape = ((lhs.T if transa else lhs) @ (rhs.T if transb else rhs)).shape
    return extern(shape, [lhs, rhs], call, "C", **options)
