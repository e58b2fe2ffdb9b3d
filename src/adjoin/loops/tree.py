"""A tree of loops and conditions over blocks. The automatic rules and hand schedules both produce only this."""

from __future__ import annotations

import enum
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from adjoin.ir import build, contraction, graph, index, logic, reducers
from adjoin.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from adjoin.ir.expr import TRUE, Const, Expr, Load, Op, Source, Var, loads, postorder
from adjoin.ir.graph import Role
from adjoin.ir.records import replace
from adjoin.ir.reducers import Reducer
from adjoin.ir.rewrite import replace_loads, substitute_all
from adjoin.loops.notes import Kept, Note
from adjoin.once import cached_property, interned

STATUS = -1  # the slot of the code that a call returns
REGISTERS = "registers"  # a scope on a GPU
SUM_BLOCK = 512  # the most terms that one accumulator of a planned sum takes in its own precision
_EXACT_COUNT = 2**24  # past this, float32 cannot hold a count of ones


@dataclass(frozen=True, eq=False, repr=False)
class Buffer(Source):
    """The call's array in `slot`, or a temporary. Only the first may have `strides`, and is otherwise row-major."""

    slot: int | None = None
    is_register: bool = False  # scalars or whole vectors at constant indices, of which every lane may be touched
    has_spare_lanes: bool = False  # whether its rows are whole vectors in memory, so every lane may be touched too
    rings: tuple[int, ...] = ()  # the axes along which it holds earlier steps of a scan: all, until it is folded
    clock: Var | None = None  # the outermost time whose steps it must outlive, if that is not the outermost of all
    updated: int | None = None  # the axis of its steps, if they all are one row that each step changes in place
    period: Expr | None = None  # elements that are this many steps apart in its history are never both in use
    is_tile: bool = False  # whether its plan has sized it, as it does a task's copy of one tile of a stencil
    role: Role | None = None
    is_constant: bool = False  # whether it is the same in every call
    is_twin: bool = False  # whether it is computed again, for readers that come late
    scope: str = "global"  # the memory that the user asked for
    strides: tuple[Expr, ...] | None = None
    is_transposed: bool = False  # whether its axes are in another order than its tensor's, since an argument's are

    def __call__(self, *indices: Expr) -> Load:
        return Load(self, indices)

    @property
    def is_held(self) -> bool:
        """Whether each thread of a GPU has its own in registers, though it outlives the loops over threads."""
        return self.is_register and self.scope == REGISTERS

    @property
    def first(self) -> Load:
        return Load(self, (index.ZERO,) * len(self.shape))


Move = Callable[[Buffer, tuple[Expr, ...]], tuple[Buffer, tuple[Expr, ...]]]  # from one element to another


@dataclass(frozen=True, eq=False)
class Access:
    buffer: Buffer
    indices: tuple[Expr, ...]
    is_write: bool
    guard: Expr = TRUE

    @cached_property
    def offset(self) -> Expr:
        return index.offset_in(self.buffer, self.indices)


@dataclass(frozen=True, eq=False)
class Block:
    """Where `guard` holds, `values` go to the element at `indices` of `targets`.

    With a reducer and axes to reduce `over`, the element becomes the reduction of the values.
    With a reducer alone, each value is combined into what the element already holds.
    Every read is safe wherever the axes in it are in range, so it may run ahead of need.
    With no targets, the values are reads that are only prefetched, and may be anywhere; or the block `is_exit`.
    """

    targets: tuple[Buffer, ...]
    indices: tuple[Expr, ...]
    values: tuple[Expr, ...]
    guard: Expr = TRUE
    reducer: Reducer | None = None
    over: frozenset[Var] = frozenset()
    stages: tuple[graph.Stage, ...] = ()  # those that it computes, with the stored one last. Only a label
    notes: frozenset[Note] = frozenset()
    by_hand: bool = False  # whether the user chose its loops, and so the order of its sum
    exists: Expr = TRUE  # where this fails nothing need be stored, not even the identity of a reduction
    is_atomic: bool = False  # whether other threads scatter into the same elements
    is_exit: bool = False  # the last of a while loop's step, which runs again until this one value holds

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.indices, *self.values, self.guard, self.exists)

    @property
    def is_scatter(self) -> bool:
        return self.reducer is not None and not self.over

    @property
    def is_prefetch(self) -> bool:
        return bool(self.values) and not self.targets and not self.is_exit

    @property
    def is_ordered(self) -> bool:
        return self.reducer is not None and not self.reducer.reorderable

    @property
    def is_float_sum(self) -> bool:
        return self.reducer is not None and self.reducer.kind == "sum" and self.values[0].dtype.is_float

    @property
    def factors(self) -> tuple[Expr, ...]:
        """The two factors of a contraction of numbers, and otherwise none."""
        return (
            contraction.factors(self.values[0], self.reducer) if self.over and self.values[0].dtype is not BOOL else ()
        )

    @property
    def ragged(self) -> list[Expr]:
        """The parts of its guard that bound an axis by data, and so may end a loop early."""
        parts = (
            one for one in logic.conjuncts(self.guard) if one.reads and isinstance(one, Op) and one.name == "nonneg"
        )
        return [one for one in parts if any(index.stride(one.operands[0], axis) for axis in one.free if axis.extent)]

    @cached_property
    def accesses(self) -> list[Access]:
        reads = [Access(read.source, read.indices, False, read.guard) for read in loads(self.exprs)]  # type: ignore[arg-type]
        return [*(Access(target, self.indices, True) for target in self.targets), *reads]

    @cached_property
    def tests(self) -> list[Op]:
        """The conditions on indices, anywhere in it: comparisons, and the minima and maxima of clamps."""
        found = (node for node in postorder(self.exprs) if isinstance(node, Op))
        return [
            node for node in found if node.name == "nonneg" or (node.name in ("min", "max") and node.dtype is INT64)
        ]

    def with_exprs(self, exprs: Sequence[Expr]) -> Block:
        if tuple(exprs) == self.exprs:
            return self
        rank, (*places, guard, exists) = len(self.indices), exprs
        return replace(self, indices=tuple(places[:rank]), values=tuple(places[rank:]), guard=guard, exists=exists)

    def substituted(self, values: Mapping[Var, Expr]) -> Block:
        block = self.with_exprs(substitute_all(self.exprs, values))
        over = {var for axis in self.over for var in values.get(axis, axis).free if var.extent is not None}
        return block if over == self.over else replace(block, over=frozenset(over))

    def relocated(self, move: Move) -> Block:
        """The block with another buffer and other indices for each access."""
        exprs = replace_loads(self.exprs, lambda read: Load(*move(read.source, read.indices), read.guard))  # type: ignore[arg-type]
        block = self.with_exprs(exprs)
        if not block.targets:
            return block
        places = [move(target, block.indices) for target in block.targets]
        assert all(indices == places[0][1] for _, indices in places)
        return replace(block, targets=tuple(target for target, _ in places), indices=places[0][1])

    def with_one_term(self) -> Block:
        """A reduction that has no axes left to reduce over, as a plain store."""
        assert self.reducer is not None
        identity = self.reducer.identity
        results = zip(self.reducer.combine(identity, self.values), identity, self.targets, strict=True)
        values = tuple(build.cast(logic.select(self.guard, r, first), target.dtype) for r, first, target in results)
        return replace(self, values=values, guard=self.exists, reducer=None)

    def widened(self) -> Block:
        """The reduction with the dtypes in which its partial results meet: float32 cannot hold a long count."""
        is_long = index.mul(*graph.extents(self.over)).interval[1] > _EXACT_COUNT
        if not (is_long and self.is_float_sum and self.values[0].dtype is FLOAT32):
            return self
        return replace(self, values=(build.cast(self.values[0], FLOAT64),), reducer=reducers.builtin("sum", FLOAT64))

    def noting(self, *notes: Note) -> Block:
        return replace(self, notes=self.notes.union(notes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Call(Block):
    """Runs a routine, which has been lowered by itself. It is outside all loops, and may touch any element.

    Its values are a read of each array that the routine reads, so that no pass takes one for unused.
    """

    routine: LoopProgram
    arrays: tuple[Buffer, ...]  # the routine's own, and then its scratch memory if it needs any
    written: tuple[int, ...]  # their positions

    @property
    def has_scratch(self) -> bool:
        return bool(self.routine.placement.offsets)

    @property
    def is_prefetch(self) -> bool:
        return False

    @cached_property
    def accesses(self) -> list[Access]:
        writes = (Access(self.arrays[at], self.arrays[at].first.indices, True) for at in self.written)
        return [*writes, *Block((), (), self.values).accesses]

    def relocated(self, move: Move) -> Block:
        moved = replace(self, arrays=tuple(move(one, one.first.indices)[0] for one in self.arrays))
        return Block.relocated(moved, move)


BARRIER = Block((), (), ())  # where the threads of a GPU's block wait for one another


class Kind(enum.Enum):
    SERIAL = "for"
    UNROLLED = "unrolled"
    VECTOR = "vector"  # all its iterations at once; its body is blocks alone
    TRANSPOSED = "transposed"  # unrolled around a vector loop as long as itself, whose reads it fetches by rows
    PARALLEL = "parallel"  # on a GPU, over the blocks of a kernel, each of which has `workers` threads
    THREAD = "thread"  # each thread of a GPU's block runs the iteration `digit`, if there is one
    LIBRARY = "cuBLAS"  # one call runs all such loops around a block
    # Over the steps of a scan. An iteration may read what earlier ones wrote.
    FORWARD = "forward"
    BACKWARD = "backward"

    @property
    def is_time(self) -> bool:
        return self in (Kind.FORWARD, Kind.BACKWARD)


@dataclass(frozen=True, eq=False)
class Loop:
    """`var` runs from the greatest of 0 and `starts` to below the least of its extent and `limits`."""

    var: Var
    kind: Kind = Kind.SERIAL
    body: tuple[Node, ...] = ()
    limits: tuple[Expr, ...] = ()
    starts: tuple[Expr, ...] = ()
    never_empty: bool = False
    is_hot: bool = False  # whether its values need the registers more than those of the loops beside it
    workers: Expr = index.ONE
    digit: Expr = index.ZERO
    step: Expr = index.ZERO  # for a loop over time, the number of the step, of which it may run just a chunk
    is_border: bool = False  # whether it has so little of the work that no loop in it is worth a second copy
    locals: tuple[Buffer, ...] = ()  # the temporaries that live for one iteration

    @property
    def most(self) -> float:
        """A bound on the number of iterations."""
        return self.var.size.interval[1]

    @property
    def start(self) -> Expr:
        return functools.reduce(index.maximum, self.starts, index.ZERO)

    @property
    def stop(self) -> Expr:
        return functools.reduce(index.minimum, self.limits, self.var.size)

    @cached_property
    def static_range(self) -> tuple[int | None, int | None]:
        if not self.starts and not self.limits and isinstance(self.var.size, Const):
            return 0, self.var.size.value
        if any(bound.free or bound.reads for bound in (*self.starts, *self.limits, self.var.size)):
            return None, None
        return index.static(self.start), index.static(self.stop)


@dataclass(frozen=True, eq=False)
class If:
    condition: Expr
    body: tuple[Node, ...]


Node = Loop | If | Block
Path = tuple[Loop, ...]
Tests = tuple[Expr, ...]


@dataclass(frozen=True)
class Placement:
    """A temporary is at an offset into the scratch memory, in a GPU's shared memory, or else on the stack."""

    offsets: Mapping[Buffer, Expr] = field(default_factory=dict)
    shared: frozenset[Buffer] = frozenset()
    scratch_bytes: Expr = index.ZERO
    outermost: tuple[Buffer, ...] = ()  # the temporaries that belong to no loop
    taken: Mapping[Buffer, Expr] = field(default_factory=dict)  # the bytes of scratch of each, for all workers


@dataclass(frozen=True)
class LoopProgram:
    nodes: tuple[Node, ...]
    derived: Mapping[Var, Expr]  # sizes, such as those of tiles, that follow from the call's
    placement: Placement = field(default_factory=Placement)
    read_later: frozenset[Buffer] = frozenset()  # the arrays of a routine that its caller's other kernels read
    kept: Mapping[Var, tuple[Kept, ...]] = field(default_factory=dict)  # for the outermost loop of a GPU's kernel


@interned
def thread_number(threads: int) -> Var:
    """Of the running thread, in a GPU's block of this many."""
    return Var("thread", index.of(threads))


def prepared_slot(number: int) -> int:
    """Of a packed copy of a captured array, which the code is linked with and the call does not pass."""
    return STATUS - 1 - number


def guarded(roots: Iterable[Expr]) -> tuple[Expr, ...]:
    """The same expressions with each read testing its own bounds, for axes that now reach further than they did."""
    return replace_loads(
        roots, lambda read: Load(read.source, read.indices, logic.both(read.guard, logic.in_bounds(read)))
    )


def gates(condition: Expr) -> list[Expr]:
    """The parts of a condition that say whether a branch is taken, or a loop's step."""
    roles = Role.GATE, Role.TEST, Role.CHECK
    return [one for one in logic.conjuncts(condition) if any(read.source.role in roles for read in loads([one]))]  # type: ignore[attr-defined]


def nested(loops: Sequence[Loop], body: Iterable[Node]) -> tuple[Node, ...]:
    """`loops`, outermost first, around `body`."""
    nodes = tuple(body)
    for loop in reversed(loops):
        nodes = (replace(loop, body=nodes),)
    return nodes


def blocks(nodes: Iterable[Node], path: Path = ()) -> Iterator[tuple[Block, Path]]:
    """Each block, with the loops around it."""
    pending = [(iter(nodes), path)]
    while pending:
        siblings, path = pending[-1]
        for node in siblings:
            if not isinstance(node, Block):
                pending.append((iter(node.body), (*path, node) if isinstance(node, Loop) else path))
                break
            yield node, path
        else:
            pending.pop()


def map_loops(
    change: Callable[[Loop, Path], Sequence[Node]], nodes: Iterable[Node], path: Path = ()
) -> tuple[Node, ...]:
    """Innermost first, each with the loops that were around it. One in which nothing changes is not copied."""
    made: list[Node] = []
    for node in nodes:
        if not isinstance(node, Block):
            body = map_loops(change, node.body, (*path, node) if isinstance(node, Loop) else path)
            node = node if body == node.body else replace(node, body=body)
        made += change(node, path) if isinstance(node, Loop) else [node]
    return tuple(made)


def map_blocks(
    change: Callable[[Block], Block], nodes: Iterable[Node], change_tests: Callable[[Tests], Tests] = tuple
) -> tuple[Node, ...]:
    """`change_tests` is for the bounds of loops and for conditions."""

    def changed(node: Node) -> Node:
        if isinstance(node, Block):
            return change(node)
        body = tuple(map(changed, node.body))
        if isinstance(node, If):
            return If(change_tests((node.condition,))[0], body)
        starts, limits = node.starts and change_tests(node.starts), node.limits and change_tests(node.limits)
        return replace(node, body=body, starts=starts, limits=limits)

    return tuple(map(changed, nodes))


def substituted(nodes: Iterable[Node], values: Mapping[Var, Expr]) -> tuple[Node, ...]:
    return map_blocks(lambda block: block.substituted(values), nodes, lambda tests: substitute_all(tests, values))


def relocated(nodes: Iterable[Node], move: Move) -> tuple[Node, ...]:
    return map_blocks(lambda block: block.relocated(move), nodes, lambda tests: relocated_tests(tests, move))


def relocated_tests(tests: Tests, move: Move) -> Tests:
    """For the bounds of a loop or a condition, which may read buffers too."""
    return Block((), (), tests).relocated(move).values if any(test.reads for test in tests) else tests


def _readers(nodes: Iterable[Node]) -> list[Block]:
    """The blocks, and one for each condition or set of bounds that reads."""
    found = []
    for node in nodes:
        if isinstance(node, Block):
            found.append(node)
        else:
            tests = (node.condition,) if isinstance(node, If) else node.starts + node.limits
            found += [Block((), (), tests)] if tests and any(test.reads for test in tests) else []
            found += _readers(node.body)
    return found


def uses(nodes: Iterable[Node]) -> Counter[Buffer]:
    return Counter([access.buffer for block in _readers(nodes) for access in block.accesses])


def written_in(nodes: Iterable[Node]) -> set[Buffer]:
    return {target for block, _ in blocks(nodes) for target in block.targets}


def read_in(nodes: Iterable[Node]) -> set[Buffer]:
    """A reduction reads its targets."""
    return {a.buffer for block in _readers(nodes) for a in block.accesses if block.reducer or not a.is_write}
