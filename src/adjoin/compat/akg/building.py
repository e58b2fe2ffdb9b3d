"""`akg.build`, and the two calls with which AKG's own tests build and launch an operator."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compat import kernels
from adjoin.compat.akg import buffers
from adjoin.compat.checks import require
from adjoin.compat.tvm import building
from adjoin.compat.tvm.devices import Target
from adjoin.compat.tvm.language import distinct, placeholder
from adjoin.compat.tvm.runtime import Module
from adjoin.compat.tvm.schedules import create_schedule
from adjoin.language.tensor import Tensor, listed

BINDS = "binds"


def build(
    inputs: Any,
    args: Any = None,
    target: Any = "cce",
    shape_params: Sequence[Any] | None = None,
    name: str = "default_function",
    binds: Any = None,
    attrs: Any = None,
    polyhedral: bool = True,
) -> Module:
    """`attrs` and `polyhedral` steer AKG's own scheduler. Here the stages left alone are always planned."""
    arguments = [*listed(args), *shape_params] if shape_params else args
    if not (updates := buffers.updates(binds, listed(arguments))):
        return building.build(inputs, arguments, target, name=name)
    built = building.build(inputs, [*listed(arguments), *updates], target, name=name)
    module = buffers.UpdatingModule(built, list(updates.values()))
    if Target(target or "llvm").kind.name == "cce":
        kernels.register(name, module.call_flat)
    return module


def lower(sch: Any, args: Any, shape_params: Any = None, name: str = "default_function", **options: Any) -> Any:
    return building.lower(sch, [*listed(args), *(shape_params or ())], name, options.get("binds"))


def op_build(
    op_func: Callable[..., Any],
    input_shapes: Sequence[Any],
    input_types: Sequence[str],
    op_attrs: Sequence[Any] | None = None,
    kernel_name: str = "",
    attrs: Any = None,
    *logging: Any,
    **options: Any,
) -> Module:
    """The module of `op_func(*placeholders, *op_attrs)`. A list of shapes stands for a list of tensors."""
    require(len(input_shapes) <= len(input_types), "input_shapes and input_types differ in length. Give one for each.")
    require(not options.get("tuning"), "Adjoin has no tuning spaces: it plans by rules. Leave out tuning=.")
    inputs: list[Tensor] = []

    def argument(shape: Any, dtype: str) -> Any:
        if isinstance(shape, Tensor):
            inputs.append(shape)
            return shape
        if isinstance(shape, list | tuple) and shape and isinstance(shape[0], list | tuple):
            return [argument(one, dtype) for one in shape]
        inputs.append(placeholder(shape, dtype, f"input_{len(inputs) + 1}"))
        return inputs[-1]

    target = (attrs or {}).get("target", "cce")
    arguments = [*map(argument, input_shapes, input_types), *(op_attrs or ())]
    takes_target = "target" in list(inspect.signature(op_func).parameters)[len(arguments) :]
    # Beside its tensors an operator may return a dict of attributes, and a function that schedules them.
    results = listed(op_func(*arguments, **({"target": target} if takes_target else {})))
    outputs = distinct([t for result in results for t in listed(result) if isinstance(t, Tensor)])
    schedule = create_schedule(outputs)
    for result in filter(inspect.isfunction, results):
        result(schedule)
    binds = next(filter(None, (one.get(BINDS) for one in (attrs, *results) if isinstance(one, dict))), None)
    passed = [tensor for tensor in outputs if "create_sch_only" not in tensor.op.attrs]
    return build(schedule, inputs + passed, target, name=kernel_name or op_func.__name__, binds=binds)


def gen_kernel_name(input_shapes: Any, input_types: Any, op_attrs: Any = None, kernel_name: str = "") -> str:
    """A name that tells the shapes, dtypes and settings."""
    parts = [(dtype, getattr(shape, "shape", shape)) for shape, dtype in zip(input_shapes, input_types, strict=False)]
    settings = [getattr(one, "shape", one) for one in op_attrs or () if one is not None]
    return "_".join(re.findall("[0-9a-zA-Z]+", f"{kernel_name} {parts} {settings}"))[:250]


def mod_launch(mod: Module, args: Sequence[Any], outputs: Sequence[int] = (-1,), **options: Any) -> Any:
    """Run on copies of `args`, and give those at the positions `outputs`: one alone, or several as a tuple."""
    arrays = [np.array(a) if isinstance(a, np.ndarray) else a for a in args]
    # An operator that updates in place is often given a spare array for its result, which a device would ignore.
    is_spare = isinstance(mod, buffers.UpdatingModule) and all(0 <= at < len(mod._parameters) for at in outputs)
    mod.call_flat(*(arrays[: len(mod._parameters)] if is_spare else arrays))
    return arrays[outputs[0]] if len(outputs) == 1 else tuple(arrays[at] for at in outputs)
