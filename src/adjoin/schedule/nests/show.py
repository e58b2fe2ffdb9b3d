"""Nests and groups as text for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from adjoin.ir.printer import Printer
from adjoin.loops.show import show_block
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import ChunkLoop, Compound, Contraction, Nest, StepLoop, TiledContraction


def show_nests(nests: Sequence[Nest]) -> str:
    return "\n".join(_lines(Printer(), nests, ""))


def show_groups(groups: Sequence[Group]) -> str:
    printer, lines = Printer(), []
    for group in groups:
        with printer.scope(axis for nest in group.nests for axis in nest.axes):
            cuts = [f"tiles of {', '.join(map(printer.name, group.axes))}"] * bool(group.axes)
            cuts += [f"chunks of {printer.name(group.time)}"] if group.timing else []
            lines += ["group" + f", in {' and '.join(cuts)}" * bool(cuts), *_lines(printer, group.members, "    ")]
    return "\n".join(lines)


def _lines(printer: Printer, nests: Iterable[Nest], indent: str) -> Iterator[str]:
    for nest in nests:
        with printer.scope(nest.axes):
            yield indent + _header(printer, nest)
            if isinstance(nest, Compound):
                yield from _lines(printer, nest.members, indent + "    ")
            else:
                yield from (f"{indent}    {line}" for block in nest.blocks for line in show_block(printer, block))


def _header(printer: Printer, nest: Nest) -> str:
    if isinstance(nest, StepLoop):
        return f"{'backward' if nest.backward else 'forward'} steps {printer.name(nest.time)}"
    if isinstance(nest, Compound):
        return "chunks of time" if isinstance(nest, ChunkLoop) else type(nest).__name__.lower()
    axes = ", ".join(f"{printer.name(axis)}: {printer.show(axis.size)}" for axis in nest.axes)
    tile = f", in register tiles of {nest.height} × {nest.panel}" if isinstance(nest, TiledContraction) else ""
    return f"{'contraction' if isinstance(nest, Contraction) else 'nest'} {axes}{tile}".rstrip()
