"""Loads whose lanes are not side by side: shuffles of whole vectors if they are close together, and else gathers."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from adjoin.codegen.accesses import NOWHERE, Accesses, Address, Lanes
from adjoin.codegen.builder import Value, constant, constants, type_of
from adjoin.ir.dtypes import BOOL, INT64, DType


def picked(memory: Accesses, at: Address, pointer: Value, dtype: DType, picks: Sequence[int], count: int) -> Value:
    """The first `count` lanes are inside the buffer, and so is all that lies between them."""
    low, high = min(picks[:count]), max(picks[:count])
    if high - low >= len(picks) and memory.machine.lacks_mask_registers:
        return _from_windows(memory, at, pointer, dtype, [*picks[:count], *[high] * (len(picks) - count)])
    first = memory.advanced(pointer, dtype, constant(low))
    run = memory.first_of(at, first, dtype, high - low + 1, max(1 << (high - low).bit_length(), len(picks)))
    return memory.builder.shuffle(run, [max(pick - low, 0) for pick in picks])


def _from_windows(memory: Accesses, at: Address, pointer: Value, dtype: DType, picks: Sequence[int]) -> Value:
    """Whole vectors that overlap by one element. LLVM would load a ragged run in crumbs.

    Of every second element in 0 to 14, those from 0 have the even lanes and those from 7 the odd: so they blend.
    """
    width, low, high = len(picks), min(picks), max(picks)
    starts = {pick: min(low + max(pick - low - 1, 0) // (width - 1) * (width - 1), high + 1 - width) for pick in picks}
    places = {pick: pick - start for pick, start in starts.items()}
    blends = len(set(places.values())) == len(places)
    waiting = places if blends else {pick: picks.index(pick) for pick in starts}  # the lane of each, meanwhile
    value = None
    for start in dict.fromkeys(starts.values()):
        window = memory.plain_load(at, memory.advanced(pointer, dtype, constant(start)), dtype, width)
        taken = {waiting[pick]: width + places[pick] for pick in starts if starts[pick] == start}
        value = memory.builder.mixed(value or window, window, [taken.get(lane, lane) for lane in range(width)])
    assert value is not None
    return memory.builder.shuffle(value, [waiting[pick] for pick in picks])


def picked_where(
    memory: Accesses, at: Address, pointer: Value, dtype: DType, picks: Sequence[int], mask: Value
) -> Value:
    """An element is read if any lane that picks it is in `mask`."""
    low = min(picks)
    wanted: list[list[int]] = [[] for _ in range(1 << max(max(picks) - low, 1).bit_length())]
    for lane, pick in enumerate(picks):
        wanted[pick - low].append(lane)
    masks = [
        memory.builder.shuffle(mask, [lanes[round_] if round_ < len(lanes) else mask.lanes for lanes in wanted])
        for round_ in range(max(map(len, wanted)))
    ]
    needed = functools.reduce(functools.partial(memory.ops.apply, "or"), masks)
    run = memory.masked_load(at, memory.advanced(pointer, dtype, constant(low)), dtype, needed)
    value = memory.builder.shuffle(run, [pick - low for pick in picks])
    return value if len(masks) == 1 else memory.ops.apply("select", mask, value, constant(0, dtype))


def gathered(memory: Accesses, at: Address, pointer: Value, dtype: DType, lanes: Lanes, mask: Value | None) -> Value:
    """Of lanes that may be anywhere. With no `mask`, it reads those that are in use."""
    builder, machine, width = memory.builder, memory.machine, lanes.width
    is_slow = machine.has_slow_gathers or (machine.is_x86 and dtype.bits < 32)
    # Lanes that pass through memory could not leave the loop, so LLVM keeps a gather that the loop does not change.
    if is_slow and any(one and one.depth == builder.depth for one in (pointer, at.offsets, mask)):
        what = f"{pointer} {at.offsets} {at.stride} {mask} {lanes}"
        return builder.load_by(lambda: _one_by_one(memory, at, pointer, dtype, lanes, mask), what, at.sources)
    each, kind = _each(memory, at, pointer, dtype, width), type_of(dtype, width)
    mask = mask or lanes.mask or builder.broadcast(constant(True, BOOL), width)
    text = (
        f"call {kind} @llvm.masked.gather({each.type} align {dtype.bytes} {each.name}, {mask}, {kind} zeroinitializer)"
    )
    return builder.load(text, at.sources, dtype, width, each, mask)


def _each(memory: Accesses, at: Address, pointer: Value, dtype: DType, width: int) -> Value:
    """A pointer for each lane."""
    return memory.advanced(pointer, dtype, at.offsets or constants([(at.stride or 0) * n for n in range(width)], INT64))


def _one_by_one(memory: Accesses, at: Address, pointer: Value, dtype: DType, lanes: Lanes, mask: Value | None) -> Value:
    """LLVM would pick each address out of a register, and branch on each lane of the mask."""
    builder, numbers = memory.builder, range(lanes.count or lanes.width)
    pointers: Iterable[Value]
    if mask:
        each, nowhere = _each(memory, at, pointer, dtype, lanes.width), builder.broadcast(NOWHERE, lanes.width)
        chosen = builder.pure(f"select {mask}, {each}, {nowhere}", None, lanes.width, mask, each)
        pointers = map(memory.lanes_of(chosen), numbers)
    else:
        offset = memory.lanes_of(at.offsets) if at.offsets else lambda number: constant(number * (at.stride or 0))
        pointers = (memory.advanced(pointer, dtype, offset(number)) for number in numbers)
    value = Value("zeroinitializer", dtype, lanes.width)
    for number, one in enumerate(pointers):
        element = memory.plain_load(at, one, dtype, 0)
        value = builder.pure(f"insertelement {value}, {element}, i64 {number}", dtype, lanes.width, value, element)
    return value
