"""What the code for a CPU and for a GPU have in common: loops, and the places of buffers."""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from adjoin.codegen import transpose
from adjoin.codegen.accesses import SCALAR, Lanes, in_memory
from adjoin.codegen.blocks import Blocks
from adjoin.codegen.builder import Builder, Value, constant, constants, type_of
from adjoin.codegen.expressions import Expressions
from adjoin.codegen.instructions import Instructions
from adjoin.codegen.memory import Memory
from adjoin.codegen.module import Module
from adjoin.ir import index
from adjoin.ir.dtypes import BOOL, UINT8
from adjoin.ir.expr import Expr, Var
from adjoin.loops import shuffles, tree
from adjoin.loops.tree import Block, Buffer, If, Kind, Loop, Node

_WRITTEN_OUT = Kind.VECTOR, Kind.UNROLLED, Kind.TRANSPOSED


class Function(abc.ABC):
    blocks: Blocks
    reduces_strength = False  # whether an innermost loop adds its way to each multiple of its variable

    def __init__(self, module: Module, ops: type[Instructions] = Instructions, memory: type[Memory] = Memory) -> None:
        self.module, self.builder = module, Builder()
        self.ops = ops(self.builder, module.machine, module.tables)
        self.memory = memory(self.ops)
        self.located = functools.cache(self._located)
        self.exprs = Expressions(self.memory, self.located, self._size)

    @abc.abstractmethod
    def _array(self, slot: int) -> Value: ...

    @abc.abstractmethod
    def _given(self, size: Var) -> Value: ...

    def _size(self, var: Var) -> Value:
        derived = self.module.lowered.derived.get(var)
        return self.exprs.variables.setdefault(var, self.exprs.value(derived) if derived else self._given(var))

    def _in_scratch(self, offset: Expr) -> Value:
        return self.exprs.value(offset)

    def _located(self, buffer: Buffer) -> Value:
        if buffer.slot is not None:
            self.module.slots.add(buffer.slot)
            return self._array(buffer.slot)
        if offset := self.module.lowered.placement.offsets.get(buffer):
            return self.memory.advanced(self._array(self.module.array_count), UINT8, self._in_scratch(offset))
        count, dtype = int(index.mul(*buffer.shape).interval[1]), in_memory(buffer.dtype)
        is_vector = buffer.is_register and len(buffer.shape) == 1
        return self.builder.alloca(type_of(dtype, _width(count)) if is_vector else f"[{count} x {type_of(dtype)}]")

    def emit(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if isinstance(node, Block):
                self._block(node)
            elif isinstance(node, If):
                with self.builder.when(self.exprs.value(node.condition)):
                    self.emit(node.body)
            else:
                self._loop(node)

    def _block(self, block: Block) -> None:
        self.blocks.emit(block)

    def bind_digits(self, loops: Sequence[Loop], counts: Sequence[Value], number: Value) -> None:
        """Give the loops' variables the values of their iteration `number`, of all that they run together."""
        for loop, count in reversed(list(zip(loops, counts, strict=True))[1:]):
            self.exprs.variables[loop.var] = self.ops.apply("raw_rem", number, count)
            number = self.ops.apply("raw_div", number, count)
        self.exprs.variables[loops[0].var] = number

    def _loop(self, loop: Loop) -> None:
        start, stop = self.bounds(loop)
        is_entered = loop.never_empty or (not loop.starts and _least_stop(loop) >= 1)
        with nullcontext() if is_entered else self.builder.when(self.ops.apply("lt", start, stop)):
            match loop:
                case Loop(kind=Kind.VECTOR):
                    with self._in_lanes(loop, stop):
                        for run in shuffles.interleaved(loop.body):  # type: ignore[arg-type]
                            self.blocks.emit_interleaved(run)
                case Loop(kind=Kind.TRANSPOSED, body=(Loop(kind=Kind.VECTOR) as vector,)):
                    self._transposed(loop, vector, stop)
                case Loop(kind=Kind.UNROLLED):
                    for number in range(int(loop.most)):
                        with self.exprs.fixing(loop.var, number):
                            self.emit(loop.body)
                case _:
                    self._serial(loop, start, stop)

    def bounds(self, loop: Loop) -> tuple[Value, Value]:
        start, end = loop.static_range
        if start is not None and end is not None:
            return constant(start), constant(end)

        def extreme(name: str, bounds: Sequence[Expr]) -> Value:
            return functools.reduce(functools.partial(self.ops.apply, name), self.exprs.values(bounds))

        return extreme("max", [index.ZERO, *loop.starts]), extreme("min", [loop.var.size, *loop.limits])

    def _serial(self, loop: Loop, start: Value, stop: Value) -> None:
        blocks = list(tree.blocks(loop.body))
        written = {target for block, _ in blocks for target in block.targets}
        *body, last = loop.body
        exits = list[Value]() if isinstance(last, Block) and last.is_exit else None
        # Around other loops, a counter would hold a register for little gain.
        steps = self.reduces_strength and all(inner.kind in _WRITTEN_OUT for _, path in blocks for inner in path)
        with self.builder.loop(start, stop, written, exits=exits, is_hot=loop.is_hot, has_counters=steps) as count:
            if loop.kind is Kind.BACKWARD:
                top = self.ops.apply("add", stop, self.ops.apply("sub", start, constant(1)))
                count = self.ops.apply("sub", top, count)
            self.exprs.variables[loop.var] = count
            self.emit(loop.body if exits is None else body)
            if exits is not None and isinstance(last, Block):
                exits.append(self._leaves(last.values[0]))
        del self.exprs.variables[loop.var]

    def _leaves(self, is_done: Expr) -> Value:
        """Whether a while loop ends."""
        flag = self.builder.pure("load ptr, ptr @stop_flag", None, 0)  # the runtime sets it at Ctrl-C
        is_stopped = self.builder.result(f"load volatile i1, {flag}", BOOL)
        return self.ops.apply("or", self.exprs.value(is_done), is_stopped)

    def _lanes(self, loop: Loop, stop: Value, least_width: int = 0) -> Lanes:
        _, count = loop.static_range
        width = max(_width(int(loop.most) if count is None else count), least_width)
        if count is None:
            return Lanes(width, None, self.exprs.first_lanes(stop, width), stop)
        return Lanes(width, count, None if count == width else constants([n < count for n in range(width)], BOOL))

    @contextmanager
    def _in_lanes(self, loop: Loop, stop: Value, least_width: int = 0) -> Iterator[None]:
        self.exprs.lane, self.exprs.lanes = loop.var, self._lanes(loop, stop, least_width)
        yield
        self.exprs.lane, self.exprs.lanes = None, SCALAR

    def _transposed(self, loop: Loop, vector: Loop, stop: Value) -> None:
        run, last = self._lanes(loop, stop, _width(int(vector.most))), self.bounds(vector)[1]
        with self.builder.when(self.ops.apply("lt", constant(0), last)), self._in_lanes(vector, last, run.width):
            with self.exprs.fixing(loop.var, 0):
                fetched = transpose.columns(self.exprs, (block for block, _ in tree.blocks([vector])), loop.var, run)
            for number in range(run.count or int(loop.most)):
                self.exprs.fetched = {read: values[number] for read, values in fetched.items()}
                is_run = nullcontext() if run.count else self.builder.when(self.ops.apply("lt", constant(number), stop))
                with is_run, self.exprs.fixing(loop.var, number):
                    self.emit(vector.body)
        self.exprs.fetched = {}


def perfectly_nested(outer: Loop) -> list[Loop]:
    """A parallel loop and those directly inside it, as far as their lengths do not depend on one another."""
    loops = [outer]
    while len(body := loops[-1].body) == 1 and isinstance(inner := body[0], Loop) and inner.kind is Kind.PARALLEL:
        if any(loop.var in limit.free for limit in inner.limits for loop in loops):
            break
        loops.append(inner)
    return loops


def _least_stop(loop: Loop) -> float:
    return min(bound.interval[0] for bound in (loop.var.size, *loop.limits))


def _width(count: int) -> int:
    return 1 << (max(count, 2) - 1).bit_length()
