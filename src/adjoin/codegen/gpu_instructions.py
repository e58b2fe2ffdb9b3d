"""Where a GPU's instructions and its accesses to memory differ from a CPU's."""

from __future__ import annotations

import math
from collections.abc import Sequence

from adjoin.codegen.builder import Value
from adjoin.codegen.instructions import Instructions
from adjoin.codegen.memory import Address, Lanes, Memory
from adjoin.ir.dtypes import FLOAT64, DType


class GpuInstructions(Instructions):
    spreads_conditions = False

    def _primitive(self, name: str, given: DType, result: DType, operands: Sequence[Value]) -> Value:
        if name != "frem":
            return super()._primitive(name, given, result, operands)
        lanes = max(operand.lanes for operand in operands)
        return self._remainder([self.apply("convert", a, result=FLOAT64) for a in operands], lanes, result)

    def _remainder(self, operands: Sequence[Value], lanes: int, dtype: DType) -> Value:
        builder, whole = self.builder, Value("poison", FLOAT64, lanes)
        for number in range(lanes or 1):
            a, b = (builder.lane(operand, number) for operand in operands)
            one = builder.pure(f"call double @exact_fmod({a}, {b})", FLOAT64, 0, a, b)
            text = f"insertelement {whole}, {one}, i64 {number}"
            whole = builder.pure(text, FLOAT64, lanes, whole, one) if lanes else one
        return self.apply("convert", whole, result=dtype)


class GpuMemory(Memory):
    redirects_reads = False  # a GPU has predicates, and a choice of pointers would hide which of its memories is read

    def _load(self, at: Address, dtype: DType, lanes: Lanes, guard: Value | None) -> Value:
        if guard and not guard.lanes and at.stride == 0:
            return self.builder.lane(self._masked_load(at, at.pointer, dtype, self.builder.broadcast(guard, 1)), 0)
        return super()._load(at, dtype, lanes, guard)

    def _alignment(self, at: Address) -> int:
        """An access is wide only if it is known to be aligned. A GPU's arrays are aligned as its vectors are."""
        size = at.buffer.dtype.bytes
        return max(math.gcd(at.multiple * size, self.machine.vector_bytes), size) if at.stride in (0, 1) else size
