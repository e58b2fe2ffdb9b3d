"""A graph as text for people."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from adjoin.ir import graph
from adjoin.ir.expr import Load
from adjoin.ir.graph import Input, Stage, State, Tensor
from adjoin.ir.printer import Printer


def show_graph(outputs: Sequence[Tensor]) -> str:
    printer = Printer()
    lines = [line for stage in graph.stages(outputs) for line in _stage(printer, stage)]
    return "\n".join([*lines, f"return {', '.join(map(printer.name, outputs))}"])


def _stage(printer: Printer, stage: Stage) -> Iterable[str]:
    declared = ", ".join(map(printer.declaration, stage.outputs))
    if isinstance(stage, Input):
        yield f"{'input' if stage.value is None else 'constant'} {declared}"
    elif isinstance(stage, State):
        yield f"state {declared} = {', '.join(map(printer.name, stage.inputs))}, with time on axis {stage.time}"
    else:
        yield f"{type(stage).__name__.lower()} {declared}"
        for update in stage.updates:
            targets = [Load(tensor, update.indices) for tensor in stage.outputs]
            over = [axis for axis in update.axes if axis in stage.reducing]
            with printer.scope(update.axes):
                yield from (
                    f"    {line}" for line in printer.store(targets, update.values, update.guard, stage.reducer, over)
                )
