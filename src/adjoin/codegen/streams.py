"""Stores that bypass the caches. A large result then reads no line that it overwrites, and evicts no input.

Such a store must be aligned, and a line that takes both kinds of store is very slow. So where rows start anywhere in a
line, each vector is rotated onto the lines, and what does not fill a line waits in a register for the next vector:

    lines       |. . . . . . . .|. . . . . . . .|. . . . . . . .|
    vectors           [a a a a a a a a|b b b b|c c c c c]
    stores            [a a a a a|a a a b b b b c|c c c c]
                       plain     streamed        plain, once the next vector goes elsewhere
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from adjoin.codegen.accesses import Address, Lanes, masked_store
from adjoin.codegen.blocks import Blocks
from adjoin.codegen.builder import Value, constant, constants, type_of
from adjoin.codegen.expressions import Expressions
from adjoin.ir import index, logic, poly
from adjoin.ir.dtypes import BOOL, INT32, INT64, DType
from adjoin.ir.expr import FALSE, TRUE, Expr
from adjoin.loops import shuffles, tree
from adjoin.loops.tree import Block, Buffer, Kind, Loop, LoopProgram, Path
from adjoin.machine import LINE_BYTES, Cpu
from adjoin.tuning import TUNING

_HALF_LINE = LINE_BYTES // 2
_WORD = INT32.bytes  # the unit of a rotation
_WORDS = LINE_BYTES // _WORD


@dataclass(frozen=True)
class _Store:
    """Of one vector. Blocks that store neighbouring elements make one, which starts with the first."""

    block: Block
    path: Path
    start: Expr  # the offset of its first lane
    most: int  # elements
    stream: int  # how many stores to the same buffer come before it in its loop


@dataclass(frozen=True)
class Streamed:
    is_large: Expr
    alignment: int  # in bytes, of where its vectors start
    rotated: dict[Block, _Store]


def streamed_results(program: LoopProgram, machine: Cpu) -> dict[Buffer, Streamed]:
    """The results that are written once and not read, and may be too large to cache."""
    placed = list(tree.blocks(program.nodes)) if machine.is_x86 else []
    read = tree.read_in(program.nodes) | program.read_later
    loops: dict[Buffer, dict[Path, None]] = defaultdict(dict)
    for block, path in placed:
        for target in block.targets if path and path[-1].kind is Kind.VECTOR else ():
            if target.slot is not None and target not in read and target.dtype is not BOOL and not target.strides:
                loops[target][path] = None
    found = {}
    for buffer, paths in loops.items():
        size, row = (index.mul(*shape, buffer.dtype.bytes) for shape in (buffer.shape, buffer.shape[-1:]))
        if index.le(machine.streaming_bytes, size) is FALSE:
            continue
        stores = [store for path in paths for store in _stores(buffer, path)]
        steps = (step * buffer.dtype.bytes for store in stores for step in poly.terms(store.start).values())
        alignment = math.gcd(LINE_BYTES, *steps)
        # Rotating costs more than it saves for less than a line at a time.
        is_wide = any(store.most * buffer.dtype.bytes >= LINE_BYTES for store in stores)
        rotates = alignment < _HALF_LINE and is_wide and machine.has("avx2")
        least = machine.streaming_bytes * (TUNING.dear_rotation if rotates and not machine.has("avx512f") else 1)
        is_large = logic.both(index.le(least, size), index.le(LINE_BYTES, row) if rotates and row.free else TRUE)
        rotated = {store.block: store for store in stores if rotates and _follows_the_last(store, buffer)}
        if is_large is not FALSE:
            found[buffer] = Streamed(is_large, alignment, rotated)
    return found


def _stores(buffer: Buffer, path: Path) -> Iterator[_Store]:
    lanes = path[-1]
    runs = (run for run in shuffles.interleaved(lanes.body) if buffer in run[0].targets)  # type: ignore[arg-type]
    for stream, run in enumerate(runs):
        terms = poly.terms(index.flatten(run[0].indices, buffer.shape))
        start = poly.node({atoms: step for atoms, step in terms.items() if atoms != (lanes.var,)})
        yield _Store(run[0], path[:-1], start, len(run) * (lanes.static_range[1] or int(lanes.most)), stream)


def _follows_the_last(store: _Store, buffer: Buffer) -> bool:
    """Whether its loops go along a row, or from one whole row to the next."""
    loop: Loop | None = next((loop for loop in reversed(store.path) if loop.var in store.start.free), None)
    if loop is None or loop.kind not in (Kind.SERIAL, Kind.UNROLLED):
        return False
    return index.stride(store.start, loop.var) in (index.of(store.most), buffer.shape[-1])


@dataclass(frozen=True)
class _Stream:
    """The places of its state."""

    end: Value  # the address after the last store
    waiting: Value  # the words of that line so far
    foreign: Value  # how many of the first of those are not this stream's


class StreamingBlocks(Blocks):
    def __init__(self, exprs: Expressions, streamed: dict[Buffer, Streamed], base: Callable[[Buffer], Value]) -> None:
        super().__init__(exprs)
        self._streamed, self._base = streamed, base
        self._streams: dict[tuple[Buffer, int], _Stream] = {}
        self._begun: set[Buffer] = set()  # those that have had a streamed store

    def flush(self, buffers: Container[Buffer] | None = None) -> None:
        """Store the words that wait in this function's registers, for these buffers or for all."""
        for (buffer, _), stream in self._streams.items():
            if buffers is None or buffer in buffers:
                self._restart(stream, constant(0), constant(0, INT32))

    def leave_fence_to(self, caller: StreamingBlocks) -> None:
        """For a function that is called too often to wait for its stores. It need only `flush`."""
        self._begun = caller._begun

    def fence(self) -> None:
        """Streamed stores are not ordered with others, so they must land before anyone is told that they have."""
        self.flush()
        if self._begun:
            self.builder.effect("call void @llvm.x86.sse.sfence()")

    def _store(self, block: Block, at: Address, value: Value, lanes: Lanes, guard: Value | None) -> None:
        found = self._streamed.get(at.buffer) if at.stride == 1 and not guard else None
        if found and block in found.rotated:
            self._rotated(found.rotated[block], at, value, lanes)
        elif found and (piece := self._piece(at.buffer, lanes)):
            self._in_pieces(at, value, lanes, piece)
        else:
            super()._store(block, at, value, lanes, guard)

    def _piece(self, buffer: Buffer, lanes: Lanes) -> int | None:
        """The bytes of each streamed store. Half lines will do if the other halves are sure to be streamed too."""
        size, alignment = (lanes.count or lanes.width) * buffer.dtype.bytes, self._streamed[buffer].alignment
        if alignment != _HALF_LINE and size % LINE_BYTES == 0:
            return LINE_BYTES
        is_in_long_row = size >= LINE_BYTES or buffer in self._begun
        return _HALF_LINE if alignment >= _HALF_LINE and is_in_long_row and size % _HALF_LINE == 0 else None

    def _in_pieces(self, at: Address, value: Value, lanes: Lanes, piece: int) -> None:
        builder, dtype = self.builder, at.buffer.dtype
        value, step = builder.broadcast(value, lanes.width), piece // dtype.bytes
        with self._if_aligned(at, self._number(at.pointer), value, lanes, piece):
            for first in range(0, lanes.count or lanes.width, step):
                with self._if_in_use(first, lanes):
                    pointer = self.memory.advanced(at.pointer, dtype, constant(first))
                    builder.effect(_streamed_store(builder.shuffle(value, range(first, first + step)), pointer, piece))

    def _if_aligned(
        self, at: Address, start: Value, value: Value, lanes: Lanes, alignment: int
    ) -> AbstractContextManager[None]:
        """Around the code for a large buffer and a vector with both ends aligned. Any other gets a plain store."""
        ops, size = self.ops, at.buffer.dtype.bytes
        self._begun.add(at.buffer)
        if lanes.mask and (lanes.stop or ops.machine.has_cheap_masks):
            plain = masked_store(value, at.pointer, lanes.mask)
        else:
            value = self.builder.shuffle(value, range(lanes.count)) if lanes.mask and lanes.count else value
            plain = f"store {value}, {at.pointer}, align {size}"
        if size < alignment and (lanes.stop or (lanes.count or 0) * size % alignment):
            start = ops.apply("bitor", start, ops.apply("mul", lanes.stop or constant(lanes.count), constant(size)))
        is_aligned = ops.apply("eq", ops.apply("bitand", start, constant(alignment - 1)), constant(0))
        is_large = self.exprs.value(self._streamed[at.buffer].is_large)
        return self.builder.when(ops.apply("and", is_aligned, is_large), otherwise=plain)

    def _if_in_use(self, lane: int, lanes: Lanes) -> AbstractContextManager[None]:
        return (
            self.builder.when(self.ops.apply("lt", constant(lane), lanes.stop))
            if lane and lanes.stop
            else nullcontext()
        )

    def _number(self, pointer: Value) -> Value:
        return self.builder.pure(f"ptrtoint {pointer} to i64", INT64, 0, pointer)

    def _skew(self, address: Value) -> Value:
        """The words by which it is past the start of a line."""
        within = self.ops.apply("bitand", self.ops.apply("convert", address, result=INT32), _word(LINE_BYTES - 1))
        return self.ops.apply("raw_shr", within, _word(_WORD.bit_length() - 1))

    def _rotated(self, store: _Store, at: Address, value: Value, lanes: Lanes) -> None:
        builder, ops, size = self.builder, self.ops, at.buffer.dtype.bytes
        stream, value = self._stream(at.buffer, store.stream), builder.broadcast(value, lanes.width)
        # Without the steps of whole lines, the rotation is worked out once for a row.
        odd = {atoms: size * step for atoms, step in poly.terms(store.start).items() if size * step % LINE_BYTES}
        place = ops.apply("add", self._number(self._base(at.buffer)), self.exprs.value(poly.node(odd)))
        start, skew, count = self._number(at.pointer), self._skew(place), lanes.stop or constant(lanes.count)
        with self._if_aligned(at, place, value, lanes, _WORD):
            with builder.when(ops.apply("ne", self._get(stream.end, INT64), start)):
                self._restart(stream, start, skew)
            length = ops.apply("mul", count, constant(size))
            self._set(stream.end, ops.apply("add", start, length))
            reach = ops.apply("add", length, ops.apply("bitand", place, constant(LINE_BYTES - 1)))
            lines, step = self.memory.advanced(at.pointer, INT32, ops.apply("neg", skew)), LINE_BYTES // size
            for first in range(0, lanes.count or lanes.width, step):
                with self._if_in_use(first, lanes):
                    turned = self._turned(builder.shuffle(value, range(first, first + step)), skew)
                    waiting = self._get(stream.waiting, INT32, _WORDS)
                    words = ops.apply("select", ops.apply("lt", constants(range(_WORDS)), skew), waiting, turned)
                    self._set(stream.waiting, words)
                    is_sure = first + step <= (lanes.count or 0)
                    is_full = None if is_sure else ops.apply("le", constant((first + step) * size), reach)
                    with builder.when(is_full) if is_full else nullcontext():
                        line = self.memory.advanced(lines, at.buffer.dtype, constant(first))
                        self._finish_line(None if first else stream, words, line)
                        self._set(stream.waiting, turned)

    def _finish_line(self, stream: _Stream | None, words: Value, line: Value) -> None:
        """With a `stream`, the line may be that one's first."""
        builder, store = self.builder, _streamed_store(words, line, LINE_BYTES)
        if stream is None:
            return builder.effect(store)
        with builder.when(self.ops.apply("ne", self._get(stream.foreign, INT32), _word(0)), otherwise=store):
            # It is read again, so that the mask is made only in this branch.
            builder.effect(masked_store(words, line, self._from(self._get(stream.foreign, INT32))))
            self._set(stream.foreign, _word(0))

    def _restart(self, stream: _Stream, start: Value, skew: Value) -> None:
        """Store the words that wait, and begin again at `start`."""
        builder, ops = self.builder, self.ops
        end, foreign = self._get(stream.end, INT64), self._get(stream.foreign, INT32)
        with builder.when(ops.apply("lt", foreign, filled := self._skew(end))):
            number = ops.apply("bitand", end, constant(-LINE_BYTES))
            line = builder.result(f"inttoptr {number} to ptr", None)
            is_own = ops.apply("and", self._from(foreign), ops.apply("not", self._from(filled)))
            builder.effect(masked_store(self._get(stream.waiting, INT32, _WORDS), line, is_own))
        self._set(stream.end, start)
        self._set(stream.foreign, skew)

    def _from(self, word: Value) -> Value:
        """The mask of the words from that one on."""
        return self.ops.apply("le", word, constants(range(_WORDS)))

    def _turned(self, value: Value, skew: Value) -> Value:
        """A line's worth, as words, each `skew` places further on. The last ones come round to the front."""
        builder, ops, half = self.builder, self.ops, _WORDS // 2
        words = builder.pure(f"bitcast {value} to {type_of(INT32, _WORDS)}", INT32, _WORDS, value)

        def picked(name: str, source: Value, picks: Value) -> Value:
            return builder.pure(
                f"call {source.type} @llvm.x86.{name}({source}, {picks})", INT32, picks.lanes, source, picks
            )

        # Both instructions heed only the low bits of each index.
        if ops.machine.has("avx512f"):
            return picked("avx512.permvar.si.512", words, ops.apply("sub", constants(range(_WORDS)), skew))
        picks = ops.apply("sub", constants(range(half)), skew)
        low, high = (picked("avx2.permd", builder.shuffle(words, range(at, at + half)), picks) for at in (0, half))
        crosses = ops.apply("ne", ops.apply("bitand", picks, _word(half)), _word(0))
        return builder.concatenate(ops.apply("select", crosses, high, low), ops.apply("select", crosses, low, high))

    def _stream(self, buffer: Buffer, number: int) -> _Stream:
        if (buffer, number) not in self._streams:
            kinds = type_of(INT64), type_of(INT32, _WORDS), type_of(INT32)
            self._streams[buffer, number] = _Stream(*(self.builder.alloca(kind, is_cleared=True) for kind in kinds))
        return self._streams[buffer, number]

    def _get(self, place: Value, dtype: DType, lanes: int = 0) -> Value:
        return self.builder.result(f"load {type_of(dtype, lanes)}, {place}", dtype, lanes)

    def _set(self, place: Value, value: Value) -> None:
        self.builder.effect(f"store {value}, {place}")


def _word(number: int) -> Value:
    return constant(number, INT32)


def _streamed_store(value: Value, pointer: Value, alignment: int) -> str:
    return f"store {value}, {pointer}, align {alignment}, !nontemporal !0"
