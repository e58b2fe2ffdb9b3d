"""`lower` and `build`, as TVM has spelled them before and after it dropped schedules."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from adjoin import te
from adjoin.calling import functions
from adjoin.compat import kernels
from adjoin.compat.errors import Partial
from adjoin.compat.tvm import devices
from adjoin.compat.tvm.devices import Target
from adjoin.compat.tvm.runtime import Module, Parameter
from adjoin.errors import ArgumentError
from adjoin.ir import graph
from adjoin.language.tensor import Tensor, listed
from adjoin.once import cached_property


@dataclass(frozen=True, eq=False, repr=False)
class PrimFunc(Partial):
    """A schedule with its arguments. It also stands for an IRModule, since `build` takes those of one function."""

    _stands_for = "tvm.tir.PrimFunc"

    schedule: te.Schedule
    parameters: tuple[Parameter, ...]
    name: str = "main"

    def with_attr(self, key: Any, value: Any = None) -> PrimFunc:
        """Only "global_symbol", the name, has an effect."""
        attributes = key if isinstance(key, Mapping) else {key: value}
        return replace(self, name=attributes.get("global_symbol", self.name))

    def __getitem__(self, name: str) -> PrimFunc:
        if name != self.name:
            raise ArgumentError(f"this module has no function {name!r}. Its one function is {self.name!r}.")
        return self

    @cached_property
    def loops(self) -> str:
        given = [parameter.tensor for parameter in self.parameters]
        # Scripts print schedules with few of their arguments, or none.
        results = [output for stage in self.schedule.decisions.roots for output in stage.outputs]
        inputs = [stage.outputs[0] for stage in graph.stages(results) if isinstance(stage, graph.Input)]
        rest = [Tensor(node) for node in dict.fromkeys([*inputs, *results])]
        return functions.lower(self.schedule, [*given, *(tensor for tensor in rest if tensor not in set(given))])

    def script(self) -> str:
        """The loops, in Adjoin's notation."""
        return self.loops

    __repr__ = script

    def show(self) -> None:
        print(self.script())


class IRModule:
    """A module of one function, which is that function."""

    def __new__(cls, functions: Mapping[str, PrimFunc]) -> PrimFunc:  # type: ignore[misc]
        match list(functions.items()):
            case [(name, PrimFunc() as function)]:
                return replace(function, name=name)
        raise ArgumentError(f"an IRModule got {list(functions)}. Give one function from te.create_prim_func.")

    @staticmethod
    def from_expr(expr: PrimFunc) -> PrimFunc:
        return expr


def create_prim_func(ops: Any, index_dtype_override: Any = None) -> PrimFunc:
    parameters = tuple(map(Parameter.of, listed(ops)))
    return PrimFunc(te.create_schedule([parameter.tensor for parameter in parameters]), parameters)


def lower(inp: Any, args: Any = None, name: str = "main", binds: Any = None, simple_mode: bool = False) -> PrimFunc:
    lowered = _function(inp, args, name, binds)
    _ = lowered.loops  # now, since the schedule may change before they are printed
    return lowered


def _function(inp: Any, args: Any, name: str, binds: Any) -> PrimFunc:
    if binds:
        raise ArgumentError("Adjoin has no buffers to bind. Leave out binds=: a function takes arrays of any strides.")
    if isinstance(inp, PrimFunc):
        return inp
    if not isinstance(inp, te.Schedule) or args is None:
        raise ArgumentError(
            f"expected a schedule and its arguments, but got {inp!r:.80} and {args!r:.80}. "
            "Give te.create_schedule(y.op) and a list of tensors, or the result of lower or te.create_prim_func."
        )
    return PrimFunc(inp, tuple(map(Parameter.of, listed(args))), name)


def build(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    name: str = "default_function",
    binds: Any = None,
) -> Module:
    if isinstance(inputs, PrimFunc) and isinstance(args, str | Target):  # build(function, target)
        target = args
    lowered = _function(inputs, args, name, binds)
    chosen = Target(target or Target.current() or "llvm")
    tensors = [parameter.tensor for parameter in lowered.parameters]
    function = functions.build(lowered.schedule, tensors, devices.core_target(chosen), lowered.name)
    module = Module(function, lowered.parameters)
    if chosen.kind.name == "cce":
        kernels.register(lowered.name, module.call_flat)
    return module
