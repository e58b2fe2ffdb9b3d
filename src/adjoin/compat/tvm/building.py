"""`lower` and `build`, as TVM has spelled them before and after it dropped schedules."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from adjoin import te, topi
from adjoin.calling import functions
from adjoin.compat import kernels
from adjoin.compat.ascend import lower_on_request
from adjoin.compat.errors import Partial
from adjoin.compat.tvm import devices, externs, schedules
from adjoin.compat.tvm.devices import Target
from adjoin.compat.tvm.runtime import Module, Parameter
from adjoin.driver.program import Program, target_named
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
        # Scripts print schedules with few of their arguments, or none, or with some that are no longer stored whole.
        moved = {stage for stage, made in self.schedule.decisions.directives.items() if made.is_inline or made.at}
        given = [parameter.tensor for parameter in self.parameters if parameter.tensor.node.stage not in moved]
        results = [output for stage in self.schedule.decisions.roots for output in stage.outputs]
        inputs = [stage.outputs[0] for stage in graph.stages(results) if isinstance(stage, graph.Input)]
        rest = [Tensor(node) for node in dict.fromkeys([*inputs, *results])]
        listed_nodes = {tensor.node for tensor in given}
        return functions.lower(self.schedule, [*given, *(tensor for tensor in rest if tensor.node not in listed_nodes)])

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
    return PrimFunc(schedules.create_schedule([parameter.tensor for parameter in parameters]), parameters)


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


class _Staged:
    """A function with externs. Before each, compiled code computes its inputs, and its results are then arguments."""

    def __init__(self, schedule: te.Schedule, tensors: list[Tensor], target: str, name: str) -> None:
        self.name, self._steps, self._device = name, [], devices.device(target)
        self._inputs = [at for at, tensor in enumerate(tensors) if isinstance(tensor.node.stage, graph.Input)]
        known = [tensors[at].node for at in self._inputs]
        filled: list[graph.Tensor] = []
        for extern in externs.behind(tensor.node.stage for tensor in tensors):
            # Compiled code also makes the arrays to fill, since it knows the symbolic sizes.
            blanks = [topi.zeros_like(Tensor(output)).node for output in extern.outputs]
            wanted, directives = schedule.decisions.applied([*extern.inputs, *blanks])
            given = [*known, *filled]
            program = functools.partial(Program, given, wanted, given, target_named(target), directives)
            self._steps.append((extern, functions.Function(name, program, fills=False)))
            filled += extern.outputs
        rest = copy.copy(schedule)
        rest.decisions = copy.copy(schedule.decisions)
        rest.decisions.roots = getattr(schedule, "results", schedule.decisions.roots)
        self._last = functions.build(rest, [*tensors, *map(Tensor, filled)], target, name)

    def __call__(self, *arrays: Any) -> None:
        filled: list[Any] = []
        for extern, before in self._steps:
            made = before(*(arrays[at] for at in self._inputs), *filled)
            extern.run(made[: len(extern.inputs)], made[len(extern.inputs) :], self._device)
            filled += made[len(extern.inputs) :]
        self._last(*arrays, *filled)

    def source(self) -> str:
        return "\n".join(function.source() for function in (*(before for _, before in self._steps), self._last))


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
    is_staged = externs.behind(tensor.node.stage for tensor in tensors)
    make = _Staged if is_staged else functions.build
    function = make(lowered.schedule, tensors, devices.core_target(chosen), lowered.name)
    module = Module(function, lowered.parameters)
    if chosen.kind.name == "cce":
        lower_on_request(lowered.schedule, tensors, lowered.name)
        kernels.register(lowered.name, module.call_flat)
    return module
