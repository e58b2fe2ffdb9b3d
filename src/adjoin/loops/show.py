"""Loops as text for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import attrgetter

from adjoin.ir import index
from adjoin.ir.printer import Printer, plain
from adjoin.loops.tree import BARRIER, Block, Buffer, Call, If, Kind, LoopProgram, Node, uses


def show_loops(program: LoopProgram) -> str:
    printer = Printer()
    lines = [f"{printer.name(var)} = {printer.show(value)}" for var, value in program.derived.items()]
    calls: dict[int, Call] = {}
    for node in program.nodes:
        if isinstance(node, Call) and calls.setdefault(id(node.routine), node) is node:
            arrays = sorted((one for one in uses(node.routine.nodes) if one.slot is not None), key=attrgetter("slot"))
            lines.append(f"routine {len(calls)}({', '.join(map(printer.name, arrays))}):")
            lines += ("    " + _allocation(printer, buffer) for buffer in node.routine.placement.outermost)
            lines += _lines(printer, node.routine.nodes, "    ")
    lines += (_allocation(printer, buffer) for buffer in program.placement.outermost)
    for node in program.nodes:
        if isinstance(node, Call):
            number = list(calls).index(id(node.routine)) + 1
            lines.append(f"call routine {number}({', '.join(map(printer.name, node.arrays))})")
        else:
            lines += _lines(printer, [node], "")
    return "\n".join(lines)


def _allocation(printer: Printer, buffer: Buffer) -> str:
    return f"allocate {printer.declaration(buffer)}" + f" in {plain(buffer.scope)}" * (buffer.scope != "global")


def _lines(printer: Printer, nodes: Iterable[Node], indent: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, Block):
            yield from (indent + line for line in show_block(printer, node))
            continue
        if isinstance(node, If):
            yield f"{indent}if {printer.show(node.condition)}:"
            yield from _lines(printer, node.body, indent + "    ")
            continue
        with printer.scope([node.var]):
            bounds = [node.stop] if node.start is index.ZERO else [node.start, node.stop]
            kind = "for" if node.kind is Kind.SERIAL else f"{node.kind.value} for"
            yield f"{indent}{kind} {printer.name(node.var)} in range({', '.join(map(printer.show, bounds))}):"
            yield from (f"{indent}    {_allocation(printer, buffer)}" for buffer in node.locals)
            yield from _lines(printer, node.body, indent + "    ")


def show_block(printer: Printer, block: Block) -> list[str]:
    if block is BARRIER:
        return ["barrier"]
    if block.is_exit:
        return [f"break if {printer.show(block.values[0])}"]
    if block.is_prefetch:
        return [f"prefetch {', '.join(map(printer.show, block.values))}"]
    targets = [target(*block.indices) for target in block.targets]
    *lets, last = printer.store(targets, block.values, block.guard, block.reducer, block.over)
    return [*lets, last + ", atomically" * block.is_atomic]
