"""Where temporaries live: how little of each must exist at once, and in which memory.

    allocate e: float32[4096, 1000]             ->      parallel for i:
    parallel for i:                                         allocate e: float32[1, 1000]
        for k: e[i, k] = …                                  for k: e[0, k] = …
        for k: y[i, k] = e[i, k] / s[i]                     for k: y[i, k] = e[0, k] / s[i]

A small one then goes on the stack, or in a GPU's shared memory. The rest go in the one scratch array, where a later
temporary reuses the room of one that is dead.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from adjoin.ir import estimate, index
from adjoin.ir.dtypes import INT64
from adjoin.ir.expr import Expr, Op, Var, postorder
from adjoin.ir.graph import FOREVER
from adjoin.ir.records import replace
from adjoin.loops import tree
from adjoin.loops.tree import Access, Block, Buffer, If, Kind, Loop, LoopProgram, Node, Path, Placement
from adjoin.machine import ALIASED_BYTES, LINE_BYTES, PAGE_BYTES, Cpu, Gpu, Machine

WORKER = Var("worker")  # the number of the running thread within a parallel loop, or of a GPU's running block

_LARGEST_ON_STACK = 4 << 10
_STACK_BYTES = 64 << 10
_LARGEST_FIXED = 64 << 10  # a smaller temporary gains more from constant strides than it could waste


@dataclass
class _Uses:
    path: Path  # the loops around all of them
    first: int  # positions among the outermost nodes
    last: int
    accesses: list[tuple[Access, Path]] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)  # for each access, the position of its block among all

    def end_before(self, later: _Uses) -> bool:
        """Whether both belong to one loop, in whose body these end a statement before the others begin."""
        depth, (_, last), (_, first) = len(self.path), self.accesses[-1], later.accesses[0]
        is_apart = not last[depth:] or last[depth : depth + 1] != first[depth : depth + 1]
        return self.path == later.path and self.blocks[-1] < later.blocks[0] and is_apart


def _temporaries(nodes: Sequence[Node]) -> dict[Buffer, _Uses]:
    placed = [(position, *pair) for position, node in enumerate(nodes) for pair in tree.blocks([node])]
    # The outputs of one block have one list of indices, so they must shrink alike.
    leaders = {target: block.targets[0] for _, block, _ in placed for target in block.targets}
    found: dict[Buffer, _Uses] = {}
    for number, (position, block, path) in enumerate(placed):
        bounds = tuple(bound for loop in path for bound in (*loop.starts, *loop.limits) if bound.reads)
        for access in (*block.accesses, *Block((), (), bounds).accesses) if bounds else block.accesses:
            buffer = access.buffer
            uses = found[buffer] = found.setdefault(leaders.get(buffer, buffer), _Uses(path, position, position))
            pairs = enumerate(zip(uses.path, path, strict=False))
            common = next((depth for depth, (a, b) in pairs if a is not b or _is_spanned(a, buffer)), len(path))
            uses.path, uses.last = uses.path[:common], position
            uses.accesses.append((access, path))
            uses.blocks.append(number)
    return {buffer: uses for buffer, uses in found.items() if buffer.slot is None}


def _is_spanned(loop: Loop, buffer: Buffer) -> bool:
    """Whether the buffer must outlive an iteration of the loop, though the loop holds all its uses."""
    is_carried = loop.kind.is_time and bool(buffer.rings) and buffer.clock in (None, loop.var)
    return buffer.slot is not None or loop.kind is Kind.VECTOR or is_carried


def shrink_temporaries_and_pad_rows(program: LoopProgram, machine: Machine) -> LoopProgram:
    return shrink_temporaries(program, machine, pads=True)


def shrink_temporaries(program: LoopProgram, machine: Machine, pads: bool = False) -> LoopProgram:
    """Shrink each temporary to what one iteration of the innermost loop around all its uses writes."""
    windows: dict[Buffer, tuple[Buffer, list[Expr]]] = {}
    owned: dict[Loop, list[Buffer]] = defaultdict(list)
    for buffer, uses in _temporaries(program.nodes).items():
        axes = [_window(buffer, at, uses) for at in range(len(buffer.shape))]
        shape = tuple(size for _, size in axes)
        if estimate.size(index.mul(*shape, buffer.dtype.bytes)) > _LARGEST_FIXED:
            shape = tuple(_clipped(*axis, extent) for axis, extent in zip(axes, buffer.shape, strict=True))
        shape = padded(buffer, shape) if pads else shape
        if shape != buffer.shape or any(start is not index.ZERO for start, _ in axes):
            windows[buffer] = replace(buffer, shape=shape), [start for start, _ in axes]
        if uses.path:
            owned[uses.path[-1]].append(windows[buffer][0] if buffer in windows else buffer)

    def move(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        if buffer not in windows:
            return buffer, indices
        window, starts = windows[buffer]
        return window, tuple(map(index.sub, indices, starts))

    moved = functools.partial(tree.relocated_tests, move=move)

    def rebuilt(node: Node) -> Node:
        if isinstance(node, If):
            return If(node.condition, tuple(map(rebuilt, node.body)))
        if isinstance(node, Loop):
            body, own = tuple(map(rebuilt, node.body)), tuple(owned[node])
            return replace(node, body=body, locals=own, starts=moved(node.starts), limits=moved(node.limits))
        return node.relocated(move) if any(access.buffer in windows for access in node.accesses) else node

    return replace(program, nodes=tuple(map(rebuilt, program.nodes)))


def _clipped(start: Expr, size: Expr, extent: Expr) -> Expr:
    """A tile or a chunk may be longer than its whole axis is in this call."""
    return index.minimum(size, extent) if start.interval[0] >= 0 and FOREVER not in extent.free else size


def padded(buffer: Buffer, shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """Rows a large power of two apart would compete for a few sets of the cache, so those get a line between them."""
    row = index.static(shape[-1]) if len(shape) > 1 else None
    if row and row * buffer.dtype.bytes % ALIASED_BYTES == 0:
        return *shape[:-1], index.of(row + LINE_BYTES // buffer.dtype.bytes)
    return tuple(shape)


def _window(buffer: Buffer, at: int, uses: _Uses) -> tuple[Expr, Expr]:
    """The start and the size along one axis."""
    whole = index.ZERO, buffer.shape[at]
    if at in buffer.rings or buffer.is_tile or not uses.path:
        return whole
    spans, positions = [], []
    for access, path in uses.accesses:
        if access.is_write:
            positions.append(position := access.indices[at])
            spans.append(
                None if position.reads else index.span(position, [loop.var for loop in path[len(uses.path) :]])
            )
    starts = {span and span[0] for span in spans}
    if None in spans or len(starts) != 1:
        return whole
    size = functools.reduce(index.maximum, (index.add(index.sub(high, low), 1) for low, high in filter(None, spans)))
    if any(var.extent is not None for var in size.free) or starts == {index.ZERO}:
        return whole
    # The span of a remainder, such as a part of a fused loop, can be far wider than the axis.
    divides = any(isinstance(node, Op) and node.name == "quotient" for node in postorder(positions))
    if divides and (size.free or index.proves_le(buffer.shape[at], size)):
        return whole
    return next(filter(None, starts)), size


@dataclass(eq=False)
class _Slot:
    lines: Expr  # unlike its bytes, these cannot overflow, which a maximum would hide
    typical: int  # an estimate of them
    user: tuple[_Uses, Expr]  # the latest, and the lines that each of its workers has


def place_on_cpu(program: LoopProgram, machine: Cpu) -> LoopProgram:
    def owner(buffer: Buffer, uses: _Uses, kernel: Loop | None) -> Expr | None:
        return index.ZERO if kernel or not any(_has_threads(path) for _, path in uses.accesses) else None

    return _place(program, _busy_workers, 0, owner)


def _busy_workers(path: Path) -> Expr:
    """The runtime numbers its workers from 0, and wakes no more of them than there are tasks."""
    loops = [loop for loop in path if loop.kind is Kind.PARALLEL]
    tasks = index.mul(*(loop.var.size for loop in loops))
    is_known = all(var.extent is None for var in tasks.free)
    return index.minimum(index.maximum(tasks, 0), loops[0].workers) if is_known else loops[0].workers


def place_on_gpu(program: LoopProgram, machine: Gpu) -> LoopProgram:
    def owner(buffer: Buffer, uses: _Uses, kernel: Loop | None) -> Expr | None:
        is_own = (
            kernel
            and buffer.scope != "shared"
            and (kernel.workers is index.ONE or _has_threads(uses.path, Kind.THREAD))
        )
        return tree.thread_number(int(kernel.workers.interval[1])) if kernel and is_own else None

    return _place(program, lambda _: index.of(machine.workers), machine.tile_bytes, owner)


def _place(
    program: LoopProgram,
    workers: Callable[[Path], Expr],
    shared_bytes: int,
    owner: Callable[[Buffer, _Uses, Loop | None], Expr | None],
) -> LoopProgram:
    """`owner` gives the number, within a worker, of the one thread that uses a buffer; or None if several do."""
    places: dict[Buffer, tuple[_Slot, Expr]] = {}
    taken: dict[Buffer, Expr] = {}
    slots: list[_Slot] = []
    shared: set[Buffer] = set()
    on_chip = Counter[Loop | None]()
    temporaries = _temporaries(program.nodes)
    for buffer, uses in temporaries.items():
        exact = index.mul(*buffer.shape, buffer.dtype.bytes)
        kernel = next((loop for loop in uses.path if loop.kind is Kind.PARALLEL), None)
        lines = index.ceildiv(exact, LINE_BYTES)
        is_of_scan = any(loop.kind.is_time for _, path in uses.accesses for loop in path)
        if kernel and exact.free and not shared_bytes and not is_of_scan:
            lines = index.add(lines, _gap_after(lines))
        size = index.mul(lines, LINE_BYTES)
        copies, own = (workers(uses.path), WORKER) if kernel else (index.ONE, index.ZERO)
        is_private = (thread := owner(buffer, uses, kernel)) is not None
        if isinstance(thread, Var):
            copies, own = index.mul(copies, thread.size), index.flatten([own, thread], [1, thread.size])
        # Outside the scratch memory it is as large as its interval, which may be far wider than what was proved.
        if (fixed := index.static(size)) is not None and exact.interval[1] <= fixed:
            if is_private and (buffer.is_register or fixed <= min(_LARGEST_ON_STACK, _STACK_BYTES - on_chip[None])):
                on_chip[None] += 0 if buffer.is_register else fixed
                continue
            if kernel and not is_private and on_chip[kernel] + fixed <= shared_bytes:
                on_chip[kernel] += fixed
                shared.add(buffer)
                continue
        assert fixed is not None or not buffer.is_register, "a whole vector would overrun it"
        places[buffer] = _take_slot(slots, lines, copies, uses, not shared_bytes), index.mul(size, own)
        taken[buffer] = index.mul(size, copies)
    sizes = (index.mul(slot.lines, LINE_BYTES) for slot in slots)
    *starts, total = itertools.accumulate(sizes, index.add, initial=index.ZERO)
    start_of = dict(zip(slots, starts, strict=True))
    offsets = {buffer: index.add(start_of[slot], inside) for buffer, (slot, inside) in places.items()}
    outermost = tuple(buffer for buffer, uses in temporaries.items() if not uses.path)
    return replace(program, placement=Placement(offsets, frozenset(shared), total, outermost, taken))


def _gap_after(lines: Expr) -> Expr:
    """A worker's prefetcher runs past the end of a temporary of several lines, and would keep taking the next one's.

    That matters where each tile is little work, and so not in a scan.
    """
    return index.minimum(index.mul(index.floordiv(lines, 2), 4), PAGE_BYTES // LINE_BYTES)


def _has_threads(path: Iterable[Loop], kind: Kind = Kind.PARALLEL) -> bool:
    return any(loop.kind is kind for loop in path)


def _take_slot(slots: list[_Slot], lines: Expr, copies: Expr, uses: _Uses, reuses_in_loops: bool) -> _Slot:
    """A free one that is large enough; else the free one that is nearest in size, which grows; else a new one."""
    needed, free = index.mul(lines, copies), [slot for slot in slots if slot.user[0].last < uses.first]
    # Inside a kernel the workers are at different places, so each must get just the lines that it had.
    cached = [one for one in slots if reuses_in_loops and one.user[1] is lines and one.user[0].end_before(uses)]
    fitting = (one for one in free if needed is one.lines or needed.interval[1] <= one.lines.interval[0])
    slot = next(itertools.chain(cached, fitting), None)
    if slot is None and free:
        slot = min(free, key=lambda one: abs(one.typical - estimate.size(needed)))
        # The prover's time would grow fast with a chain of maxima, and it is seldom able to drop one.
        slot.lines = needed if slot.lines.interval[1] <= needed.interval[0] else Op("max", (slot.lines, needed), INT64)
        slot.typical = max(slot.typical, estimate.size(needed))
    elif slot is None:
        slots.append(slot := _Slot(needed, estimate.size(needed), (uses, lines)))
    slot.user = uses, lines
    return slot
