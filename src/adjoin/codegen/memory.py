"""Loads and stores of one vector's worth of elements, in the cheapest form that touches nothing else."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adjoin.codegen.builder import Value, constant, constants, type_of
from adjoin.codegen.instructions import Instructions
from adjoin.ir import index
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


class Memory:
    redirects_reads = True  # whether a read that is not needed goes to a spare address, which takes no branch

    def __init__(self, instructions: Instructions) -> None:
        self.ops, self.builder, self.machine = instructions, instructions.builder, instructions.machine

    def advanced(self, pointer: Value, dtype: DType, offset: Value) -> Value:
        if offset.name == "0":
            return pointer
        text = f"getelementptr {type_of(in_memory(dtype))}, {pointer}, {offset}"
        return self.builder.pure(text, None, max(pointer.lanes, offset.lanes), pointer, offset)

    def both(self, a: Value | None, b: Value | None) -> Value | None:
        return self.ops.apply("and", a, b) if a and b else a or b

    def load(self, at: Address, lanes: Lanes, guard: Value | None = None) -> Value:
        value = self._load(at, in_memory(at.buffer.dtype), lanes, guard)
        return self.ops.apply("ne", value, constant(0, UINT8)) if at.buffer.dtype is BOOL else value

    def masks_slowly(self, at: Address, lanes: Lanes, guard: Value | None) -> bool:
        """Before AVX-512, narrow elements under a mask are loaded one by one."""
        is_masked = bool(guard and guard.lanes) or lanes.count is None
        return is_masked and at.stride == 1 and at.buffer.dtype.bytes < 4 and self.machine.lacks_mask_registers

    def load_whole_unless(self, strays: Value, at: Address, lanes: Lanes, guard: Value | None) -> Value:
        """A mask is needed only where the vector `strays` outside its array. The other lanes may hold anything."""
        key, known = self.builder.reading(f"{at.pointer} {guard} {lanes}", at.sources), self.builder.known_here
        if key not in known:
            whole = self.load(at, Lanes(lanes.width, lanes.width), self.ops.apply("not", strays))
            with self.builder.seldom(strays, whole, self.builder.depth) as result:
                result.append(self.load(at, lanes, guard))
            [known[key]] = result
        return known[key]

    def load_runs(self, at: Address, dtype: DType, lanes: Lanes) -> Value:
        """Runs of narrow elements, each as one `dtype`. They are the same run, or follow one another."""
        return self._load(at._replace(stride=1 if at.stride else 0), dtype, lanes, None)

    def _load(self, at: Address, dtype: DType, lanes: Lanes, guard: Value | None) -> Value:
        builder, pointer, stride, width = self.builder, at.pointer, at.stride, lanes.width
        is_short = stride is not None and 0 <= stride <= LONGEST_SHUFFLED_STRIDE
        if guard and not guard.lanes and is_short and self.redirects_reads:
            pointer, guard = builder.pure(f"select {guard}, {pointer}, {NOWHERE}", None, 0, guard, pointer), None
        if stride == 0 and not guard:
            return self._plain_load(at, pointer, dtype, 0)
        if stride == 1 and (at.buffer.is_register or at.buffer.has_spare_lanes):
            return self._plain_load(at, pointer, dtype, width)
        picks = range(0, width * stride, stride) if stride and abs(stride) <= LONGEST_SHUFFLED_STRIDE else at.picks
        if picks and lanes.count and not guard:
            return self._picked(at, pointer, dtype, picks, lanes.count)
        mask = self.both(lanes.mask, guard)
        mask = mask and builder.broadcast(mask, width)
        if stride == 1 and mask:
            return self._masked_load(at, pointer, dtype, mask)
        has_masked_loads = self.machine.has_cheap_masks or (self.machine.has("avx2") and dtype.bits >= 32)
        if picks and mask and has_masked_loads and stride != -1:
            return self._picked_where(at, pointer, dtype, picks, mask)
        if stride == -1:
            last = self.advanced(pointer, dtype, constant(1 - width))
            if mask is None:
                return self._reversed(self._plain_load(at, last, dtype, width))
            return self._reversed(self._masked_load(at, last, dtype, self._reversed(mask)))
        if self.machine.has_slow_gathers or (self.machine.is_x86 and dtype.bits < 32):
            mask, known = mask if guard or not lanes.count else None, builder.known_here
            key = builder.reading(f"{pointer} {at.offsets} {stride} {mask} {lanes.count} {width}", at.sources)
            return known.get(key) or known.setdefault(key, self._one_by_one(at, pointer, dtype, lanes, mask))
        pointer = self._each(at, pointer, dtype, width)
        kind, mask = type_of(dtype, width), mask or builder.broadcast(constant(True, BOOL), width)
        pointers = f"{pointer.type} align {dtype.bytes} {pointer.name}"
        text = f"call {kind} @llvm.masked.gather({pointers}, {mask}, {kind} zeroinitializer)"
        return builder.load(text, at.sources, dtype, width, pointer, mask)

    def _each(self, at: Address, pointer: Value, dtype: DType, width: int) -> Value:
        """A pointer for each lane."""
        return self.advanced(
            pointer, dtype, at.offsets or constants([(at.stride or 0) * n for n in range(width)], INT64)
        )

    def _one_by_one(self, at: Address, pointer: Value, dtype: DType, lanes: Lanes, mask: Value | None) -> Value:
        """A gather. LLVM would pick each address out of a register, and branch on each lane of the mask."""
        builder, numbers = self.builder, range(lanes.count or lanes.width)
        pointers: Iterable[Value]
        if mask:
            each, nowhere = self._each(at, pointer, dtype, lanes.width), builder.broadcast(NOWHERE, lanes.width)
            pointers = map(
                self.lanes_of(builder.pure(f"select {mask}, {each}, {nowhere}", None, lanes.width, mask, each)), numbers
            )
        else:
            offset = self.lanes_of(at.offsets) if at.offsets else lambda number: constant(number * (at.stride or 0))
            pointers = (self.advanced(pointer, dtype, offset(number)) for number in numbers)
        value = Value("zeroinitializer", dtype, lanes.width)
        for number, one in enumerate(pointers):
            element = self._plain_load(at, one, dtype, 0)
            value = builder.pure(f"insertelement {value}, {element}, i64 {number}", dtype, lanes.width, value, element)
        return value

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

    def _picked(self, at: Address, pointer: Value, dtype: DType, picks: Sequence[int], count: int) -> Value:
        """The first `count` lanes are inside the buffer, and so is all that lies between them."""
        low, high = min(picks[:count]), max(picks[:count])
        if high - low >= len(picks) and self.machine.lacks_mask_registers:
            return self._from_windows(at, pointer, dtype, [*picks[:count], *[high] * (len(picks) - count)])
        first = self.advanced(pointer, dtype, constant(low))
        run = self._first_of(at, first, dtype, high - low + 1, max(1 << (high - low).bit_length(), len(picks)))
        return self.builder.shuffle(run, [max(pick - low, 0) for pick in picks])

    def _from_windows(self, at: Address, pointer: Value, dtype: DType, picks: Sequence[int]) -> Value:
        """Whole vectors that overlap by one element. LLVM would load a ragged run in crumbs.

        Of every second element in 0 to 14, those from 0 have the even lanes and those from 7 the odd: so they blend.
        """
        width, low, high = len(picks), min(picks), max(picks)
        starts = {
            pick: min(low + max(pick - low - 1, 0) // (width - 1) * (width - 1), high + 1 - width) for pick in picks
        }
        places = {pick: pick - start for pick, start in starts.items()}
        blends = len(set(places.values())) == len(places)
        waiting = places if blends else {pick: picks.index(pick) for pick in starts}  # the lane of each, meanwhile
        value = None
        for start in dict.fromkeys(starts.values()):
            window = self._plain_load(at, self.advanced(pointer, dtype, constant(start)), dtype, width)
            taken = {waiting[pick]: width + places[pick] for pick in starts if starts[pick] == start}
            value = self.builder.mixed(value or window, window, [taken.get(lane, lane) for lane in range(width)])
        assert value is not None
        return self.builder.shuffle(value, [waiting[pick] for pick in picks])

    def _picked_where(self, at: Address, pointer: Value, dtype: DType, picks: Sequence[int], mask: Value) -> Value:
        """An element is read if any lane that picks it is in `mask`."""
        low = min(picks)
        wanted: list[list[int]] = [[] for _ in range(1 << max(max(picks) - low, 1).bit_length())]
        for lane, pick in enumerate(picks):
            wanted[pick - low].append(lane)
        masks = [
            self.builder.shuffle(mask, [lanes[round_] if round_ < len(lanes) else mask.lanes for lanes in wanted])
            for round_ in range(max(map(len, wanted)))
        ]
        needed = functools.reduce(functools.partial(self.ops.apply, "or"), masks)
        run = self._masked_load(at, self.advanced(pointer, dtype, constant(low)), dtype, needed)
        value = self.builder.shuffle(run, [pick - low for pick in picks])
        return value if len(masks) == 1 else self.ops.apply("select", mask, value, constant(0, dtype))

    def _reversed(self, value: Value) -> Value:
        return self.builder.shuffle(value, range(value.lanes)[::-1])

    def _plain_load(self, at: Address, pointer: Value, dtype: DType, width: int) -> Value:
        text = f"load {type_of(dtype, width)}, {pointer}, align {self._alignment(at)}"
        return self.builder.load(text, at.sources, dtype, width, pointer)

    def _masked_load(self, at: Address, pointer: Value, dtype: DType, mask: Value) -> Value:
        if self.machine.lacks_mask_registers and dtype.bits >= 32:
            # AVX2 heeds only sign bits, but LLVM drops a mask whose lanes it knows to have any bit set.
            whole = BY_NAME[f"int{dtype.bits}"]
            mask = self.ops.apply("lt", self.ops.mask(mask, whole), constant(0, whole))
        kind = type_of(dtype, mask.lanes)
        aligned = f"ptr align {at.buffer.dtype.bytes} {pointer.name}"
        text = f"call {kind} @llvm.masked.load({aligned}, {mask}, {kind} zeroinitializer)"
        return self.builder.load(text, at.sources, dtype, mask.lanes, pointer, mask)

    def _first_of(self, at: Address, pointer: Value, dtype: DType, count: int, width: int) -> Value:
        if count == width or not self.machine.has_cheap_masks:
            return self._plain_load(at, pointer, dtype, count)
        return self._masked_load(at, pointer, dtype, constants([n < count for n in range(width)], BOOL))

    def store(self, at: Address, value: Value, lanes: Lanes, guard: Value | None = None) -> None:
        """For a scalar, or a stride of 1 or -1."""
        builder, pointer, dtype = self.builder, at.pointer, in_memory(at.buffer.dtype)
        width, mask = (lanes.width, self.both(lanes.mask, guard)) if at.stride else (0, None)
        if mask and (at.buffer.is_register or at.buffer.has_spare_lanes):
            # A whole store lets the accumulator stay in a register, or reach the next load without a wait.
            # Lanes past its end are not kept, or each row would wait for the last through them.
            is_whole = not guard and at.buffer.is_register and at.buffer.shape == (index.of(lanes.count or 0),)
            value, mask = value if is_whole else self.ops.apply("select", mask, value, self.load(at, lanes)), None
        if value.dtype is BOOL:
            value = self.ops.apply("convert", value, result=UINT8)
        value = builder.broadcast(value, width)
        is_chosen = width and value.name in self.ops.selections and not at.buffer.is_register
        if is_chosen and self.machine.lacks_mask_registers and dtype.bits >= 32:
            value = self.ops.hidden(value)  # LLVM would make a masked store of it, which is many times as slow on AMD
        if at.stride == -1:
            pointer, value = self.advanced(pointer, dtype, constant(1 - width)), self._reversed(value)
            mask = mask and self._reversed(mask)
        elif mask and lanes.count and not guard and not self.machine.has_cheap_masks:
            value, mask = builder.shuffle(value, range(lanes.count)), None
        if mask:
            builder.effect(masked_store(value, pointer, mask), at.buffer)
        else:
            builder.effect(f"store {value}, {pointer}, align {self._alignment(at)}", at.buffer)

    def interleaved(self, values: Sequence[Value], lanes: Lanes) -> tuple[Value, Lanes]:
        """One vector that takes a lane from each of `values` in turn, and its lanes that are in use."""
        builder, count, width = self.builder, len(values), lanes.width
        parts = [builder.broadcast(value, width) for value in values]
        parts += parts[-1:] * ((1 << (count - 1).bit_length()) - count)
        while len(parts) > 1:
            parts = [builder.concatenate(a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        value = builder.shuffle(parts[0], [n % count * width + n // count for n in range(count * width)])
        mask = lanes.mask and builder.shuffle(lanes.mask, [n // count for n in range(count * width)])
        stop = lanes.stop and self.ops.apply("mul", lanes.stop, constant(count))
        return value, Lanes(count * width, lanes.count and count * lanes.count, mask, stop)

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
