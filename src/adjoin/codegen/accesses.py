"""Where the lanes of a vector are in memory, and the single instructions that reach them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from adjoin.codegen.builder import Value, constant, constants, type_of
from adjoin.codegen.instructions import Instructions
from adjoin.ir.dtypes import BOOL, BY_NAME, INT64, UINT8, DType
from adjoin.loops.shuffles import LONGEST_SHUFFLED_STRIDE
from adjoin.loops.tree import Buffer
from adjoin.machine import LINE_BYTES

_BATCH = 8  # lanes, for each of which there is a register
NOWHERE = Value("@nowhere", None)  # zeros, read in place of an element that must not be
NOWHERE_BYTES = 8 * 256 * LONGEST_SHUFFLED_STRIDE


@dataclass(frozen=True)
class Lanes:
    """The lanes of the running vector loop. In use are the first `count`, if that is known, else those of `mask`."""

    width: int = 0
    count: int | None = 0
    mask: Value | None = None  # None if all are in use
    stop: Value | None = None  # the number in use, if `count` does not know it


SCALAR = Lanes()


class Address(NamedTuple):
    """Lane `n` is at `pointer + n * stride` elements. With no stride, it is at `pointer + offsets[n]`."""

    buffer: Buffer
    pointer: Value
    stride: int | None
    offsets: Value | None = None
    multiple: int = 1  # of elements, at which the first lane is known to be
    picks: tuple[int, ...] | None = None  # the offsets, if they are constants that lie close together
    rival: Buffer | None = None  # another buffer that the pointer may be in

    @property
    def sources(self) -> tuple[Buffer, ...]:
        return (self.buffer, self.rival) if self.rival else (self.buffer,)


def in_memory(dtype: DType) -> DType:
    return UINT8 if dtype is BOOL else dtype


class Accesses:
    def __init__(self, instructions: Instructions) -> None:
        self.ops, self.builder, self.machine = instructions, instructions.builder, instructions.machine

    def advanced(self, pointer: Value, dtype: DType, offset: Value) -> Value:
        if offset.name == "0":
            return pointer
        text = f"getelementptr {type_of(in_memory(dtype))}, {pointer}, {offset}"
        return self.builder.pure(text, None, max(pointer.lanes, offset.lanes), pointer, offset)

    def both(self, a: Value | None, b: Value | None) -> Value | None:
        return self.ops.apply("and", a, b) if a and b else a or b

    def plain_load(self, at: Address, pointer: Value, dtype: DType, width: int) -> Value:
        text = f"load {type_of(dtype, width)}, {pointer}, align {self._alignment(at)}"
        return self.builder.load(text, at.sources, dtype, width, pointer)

    def masked_load(self, at: Address, pointer: Value, dtype: DType, mask: Value) -> Value:
        if self.machine.lacks_mask_registers and dtype.bits >= 32:
            # AVX2 heeds only sign bits, but LLVM drops a mask whose lanes it knows to have any bit set.
            whole = BY_NAME[f"int{dtype.bits}"]
            mask = self.ops.apply("lt", self.ops.mask(mask, whole), constant(0, whole))
        kind = type_of(dtype, mask.lanes)
        aligned = f"ptr align {at.buffer.dtype.bytes} {pointer.name}"
        text = f"call {kind} @llvm.masked.load({aligned}, {mask}, {kind} zeroinitializer)"
        return self.builder.load(text, at.sources, dtype, mask.lanes, pointer, mask)

    def first_of(self, at: Address, pointer: Value, dtype: DType, count: int, width: int) -> Value:
        if count == width or not self.machine.has_cheap_masks:
            return self.plain_load(at, pointer, dtype, count)
        return self.masked_load(at, pointer, dtype, constants([n < count for n in range(width)], BOOL))

    def lanes_of(self, value: Value) -> Callable[[int], Value]:
        """On x86 a load takes a third of the work of picking a lane out of a register, so they pass through memory."""
        builder, dtype = self.builder, value.dtype
        if not self.machine.is_x86 or value.lanes % _BATCH or dtype is BOOL or not value.lanes:
            return functools.partial(builder.lane, value)
        place = builder.alloca(value.type)
        builder.effect(f"store volatile {value}, {place}")  # or LLVM would pick them out after all

        @functools.cache
        def batch(first: int) -> list[Value]:
            """Loaded together, since a load may have to wait for the address of each store before it."""
            places = (self.advanced(place, dtype or INT64, constant(n)) for n in range(first, first + _BATCH))
            return [builder.result(f"load volatile {type_of(dtype)}, {one}", dtype) for one in places]

        return lambda number: batch(number - number % _BATCH)[number % _BATCH]

    def prefetch(self, at: Address, lanes: Lanes, is_soon: bool) -> None:
        """The lines of one vector, into the first cache or the second. Any address will do: a prefetch never faults."""
        for offset in range(0, max(lanes.count or lanes.width, 1) * at.buffer.dtype.bytes, LINE_BYTES):
            pointer = self.advanced(at.pointer, UINT8, constant(offset))
            self.builder.effect(f"call void @llvm.prefetch({pointer}, i32 0, i32 {3 if is_soon else 2}, i32 1)")

    def _alignment(self, at: Address) -> int:
        return at.buffer.dtype.bytes


def masked_store(value: Value, pointer: Value, mask: Value) -> str:
    assert value.dtype is not None
    return f"call void @llvm.masked.store({value}, ptr align {value.dtype.bytes} {pointer.name}, {mask})"
