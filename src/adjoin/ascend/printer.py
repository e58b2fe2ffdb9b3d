"""A graph as MLIR on tensors. Comments at its head list the arrays, and the launches in their order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from adjoin.ascend.elements import BYTES, FLOATS, StagePrinter
from adjoin.ascend.kernels import Kernel, divide
from adjoin.ascend.mlir import SEPARATOR, Function, Value
from adjoin.ascend.stages import Layout, layout, refusal, without_ones
from adjoin.errors import ArgumentError
from adjoin.ir import build, graph, printer
from adjoin.ir.dtypes import BOOL, FLOAT16
from adjoin.ir.expr import Const, Source
from adjoin.ir.graph import Compute, Input, Scatter, State, Tensor
from adjoin.ir.walks import walk


def print_graph(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> str:
    if not outputs:
        raise ArgumentError(
            'the function has no results, so the target "ascend" has nothing to print. Return a tensor.'
        )
    _check(inputs, outputs)
    # Each output gets a stage of its own, so that none is also an input, a temporary or another output.
    floats = [one if one.dtype.name in FLOATS else _halves(one) for one in outputs]
    results = [graph.tabulate(one.name, one.shape, one) for one in floats]
    layouts: dict[Source, Layout] = {s.outputs[0]: layout(s) for s in graph.stages(results) if isinstance(s, Compute)}
    # Huawei's compiler stores bytes only from a kernel that has no broadcast.
    kernels = divide(results, layouts, {*floats} - {*outputs})
    temporaries = [kernel.result for kernel in kernels[: -len(results)]]
    as_bytes = {result for result, output in zip(results, outputs, strict=True) if result.dtype is not output.dtype}

    labels = {**_labelled("in", inputs), **_labelled("out", results), **_labelled("tmp", temporaries)}
    head = [*map(_note, labels.values(), [*inputs, *outputs, *temporaries])]
    bodies = []
    for number, kernel in enumerate(kernels):
        function = Function()
        arguments, value = _print_kernel(function, kernel, inputs, layouts)
        head.append(f"// launch kernel {number} on ({', '.join(labels[one] for one in (*arguments, kernel.result))})")
        bodies.append(function.text(value.convert("fptosi", "i8") if kernel.result in as_bytes else value))
    return SEPARATOR.join(["\n".join(head), *bodies]) + "\n"


def _labelled(role: str, tensors: Sequence[Source]) -> dict[Source, str]:
    return {tensor: f"{role}{at}" for at, tensor in enumerate(tensors)}


def _note(label: str, tensor: Source) -> str:
    """The only place for the user's names, which are escaped so that none can end the comment."""
    return f"// {label} is {tensor.dtype} of shape {printer.show_shape(tensor.shape)}: {tensor.name!a}"


def _check(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    stages = graph.stages([*inputs, *outputs])
    for stage in stages:  # first, since these say more than what their neighbours would be refused for
        if isinstance(stage, State | Scatter):
            raise refusal(stage, "is part of a loop" if isinstance(stage, State) else "is a scatter")
    for tensor in outputs:
        if tensor.dtype.name not in (*FLOATS, *BYTES, "bool"):
            raise refusal(tensor.stage, f"is {tensor.dtype}")
    for tensor in inputs:
        if tensor.dtype.name not in FLOATS and tensor.dtype is not BOOL:
            raise refusal(tensor.stage, f"is {tensor.dtype}", "Pass an array of those, or for a number use static=.")
    for stage in stages:
        if stage.complaint:
            raise refusal(stage, "checks values as the code runs")
        if isinstance(stage, Input) and stage.value is not None:
            raise refusal(stage, "is a captured array", "Pass it as an argument.")
        for size in (*stage.shape, *graph.extents(stage.loops)):
            if not isinstance(size, Const):
                raise refusal(stage, f"has the symbolic size {printer.show(size)}", "Give it a number.")
            if not size.value:
                raise refusal(stage, "is empty", "Give it some elements.")


def _halves(output: Tensor) -> Tensor:
    """The ones and zeros of a condition, as float16."""
    origin = output.stage.origin
    return graph.tabulate(output.name, output.shape, lambda *at: build.cast(output(*at), FLOAT16), origin=origin)


def _print_kernel(
    function: Function, kernel: Kernel, inputs: Sequence[Tensor], layouts: Mapping[Source, Layout]
) -> tuple[list[Source], Value]:
    """Gives its arguments, and its result."""

    def is_computed(tensor: Source) -> bool:
        return tensor in layouts and tensor not in kernel.temporaries

    def reads(tensor: Source) -> list[Source]:
        return [read.source for read in layouts[tensor].reads] if is_computed(tensor) else []

    used = list(walk([kernel.result], reads))
    arguments = [*(one for one in inputs if one in used), *(one for one in used if one in kernel.temporaries)]
    values = {one: _argument(function, one) for one in arguments}
    for tensor in filter(is_computed, used):
        values[tensor] = StagePrinter(function, layouts[tensor], values).result()
    return arguments, values[kernel.result]


def _argument(function: Function, tensor: Source) -> Value:
    if tensor.dtype is BOOL:
        return function.argument(without_ones(tensor.shape), "i8").convert("sitofp", "f16").compare("une", 0)
    return function.argument(without_ones(tensor.shape), FLOATS[tensor.dtype.name])
