"""Cuts a long list of statements into parts, each for a function: LLVM's time grows faster than a function's size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from adjoin.loops.tree import Block, Buffer, Call, Kind, Loop, Node, uses

_MOST_UNCUT = 768
_MOST_BLOCKS = 192


def parts(nodes: Sequence[Node]) -> list[list[Node]]:
    """No cut comes between two uses of a register, which would then have to be in memory."""
    sizes = list(map(_copies, nodes))
    if sum(sizes) <= _MOST_UNCUT:
        return [list(nodes)]
    registers = [[buffer for buffer in uses([node]) if buffer.is_register] for node in nodes]
    last_use = {buffer: at for at, used in enumerate(registers) for buffer in used}
    found: list[list[Node]] = [[]]
    filled, tied_until = 0.0, 0
    for at, (node, size, used) in enumerate(zip(nodes, sizes, registers, strict=True)):
        if at > tied_until and filled + size > _MOST_BLOCKS:
            found.append([])
            filled = 0
        found[-1].append(node)
        filled, tied_until = filled + size, max([tied_until, *(last_use[buffer] for buffer in used)])
    return found


def _copies(node: Node) -> float:
    """How many blocks are emitted for it. Each array of a call takes about as much code as a block."""
    if isinstance(node, Call):
        return len(node.arrays)
    repeats = node.most if isinstance(node, Loop) and node.kind in (Kind.UNROLLED, Kind.TRANSPOSED) else 1
    return 1 if isinstance(node, Block) else repeats * sum(map(_copies, node.body))


def outliving(part: Sequence[Node], everywhere: Counter[Buffer]) -> list[Buffer]:
    """The buffers whose contents are needed before or after one execution of `part`."""
    own = set(_locals(part))
    return [b for b, count in uses(part).items() if b not in own and (count < everywhere[b] or b.rings)]


def _locals(nodes: Iterable[Node]) -> Iterator[Buffer]:
    for node in nodes:
        if not isinstance(node, Block):
            yield from node.locals if isinstance(node, Loop) else ()
            yield from _locals(node.body)
