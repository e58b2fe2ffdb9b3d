"""Loads and stores of one vector's worth of elements, in the cheapest form that touches nothing else."""

from __future__ import annotations

from collections.abc import Sequence

from adjoin.codegen import gathers
from adjoin.codegen.accesses import NOWHERE, Accesses, Address, Lanes, in_memory, masked_store
from adjoin.codegen.builder import Value, constant
from adjoin.ir import index
from adjoin.ir.dtypes import BOOL, UINT8, DType
from adjoin.loops.shuffles import LONGEST_SHUFFLED_STRIDE


class Memory(Accesses):
    redirects_reads = True  # whether a read that is not needed goes to a spare address, which takes no branch

    def load(self, at: Address, lanes: Lanes, guard: Value | None = None) -> Value:
        value = self._load(at, in_memory(at.buffer.dtype), lanes, guard)
        return self.ops.apply("ne", value, constant(0, UINT8)) if at.buffer.dtype is BOOL else value

    def masks_slowly(self, at: Address, lanes: Lanes, guard: Value | None) -> bool:
        """Before AVX-512, narrow elements under a mask are loaded one by one."""
        is_masked = bool(guard and guard.lanes) or lanes.count is None
        return is_masked and at.stride == 1 and at.buffer.dtype.bytes < 4 and self.machine.lacks_mask_registers

    def load_whole_unless(self, strays: Value, at: Address, lanes: Lanes, guard: Value | None) -> Value:
        """A mask is needed only where the vector `strays` outside its array. The other lanes may hold anything."""

        def read() -> Value:
            whole = self.load(at, Lanes(lanes.width, lanes.width), self.ops.apply("not", strays))
            with self.builder.seldom(strays, whole, self.builder.depth) as result:
                result.append(self.load(at, lanes, guard))
            [value] = result
            return value

        return self.builder.load_by(read, f"{at.pointer} {guard} {lanes}", at.sources)

    def load_runs(self, at: Address, dtype: DType, lanes: Lanes) -> Value:
        """Runs of narrow elements, each as one `dtype`. They are the same run, or follow one another."""
        return self._load(at._replace(stride=1 if at.stride else 0), dtype, lanes, None)

    def _load(self, at: Address, dtype: DType, lanes: Lanes, guard: Value | None) -> Value:
        builder, pointer, stride, width = self.builder, at.pointer, at.stride, lanes.width
        is_short = stride is not None and 0 <= stride <= LONGEST_SHUFFLED_STRIDE
        if guard and not guard.lanes and is_short and self.redirects_reads:
            pointer, guard = builder.pure(f"select {guard}, {pointer}, {NOWHERE}", None, 0, guard, pointer), None
        if stride == 0 and not guard:
            return self.plain_load(at, pointer, dtype, 0)
        if stride == 1 and (at.buffer.is_register or at.buffer.has_spare_lanes):
            return self.plain_load(at, pointer, dtype, width)
        picks = range(0, width * stride, stride) if stride and abs(stride) <= LONGEST_SHUFFLED_STRIDE else at.picks
        if picks and lanes.count and not guard:
            return gathers.picked(self, at, pointer, dtype, picks, lanes.count)
        mask = self.both(lanes.mask, guard)
        mask = mask and builder.broadcast(mask, width)
        if stride == 1 and mask:
            return self.masked_load(at, pointer, dtype, mask)
        has_masked_loads = self.machine.has_cheap_masks or (self.machine.has("avx2") and dtype.bits >= 32)
        if picks and mask and has_masked_loads and stride != -1:
            return gathers.picked_where(self, at, pointer, dtype, picks, mask)
        if stride == -1:
            last = self.advanced(pointer, dtype, constant(1 - width))
            if mask is None:
                return self._reversed(self.plain_load(at, last, dtype, width))
            return self._reversed(self.masked_load(at, last, dtype, self._reversed(mask)))
        return gathers.gathered(self, at, pointer, dtype, lanes, mask if guard or not lanes.count else None)

    def _reversed(self, value: Value) -> Value:
        return self.builder.shuffle(value, range(value.lanes)[::-1])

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
