"""Where a GPU's statements differ from a CPU's: barriers, atomic scatters, shuffles, predicates and wide accesses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext

from adjoin.codegen.accesses import SCALAR, Address, Lanes, in_memory
from adjoin.codegen.blocks import Blocks
from adjoin.codegen.builder import Value, constant
from adjoin.codegen.expressions import Expressions
from adjoin.codegen.instructions import Instructions
from adjoin.codegen.memory import Memory
from adjoin.ir import graph, index
from adjoin.ir.dtypes import BOOL, BY_NAME, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from adjoin.loops.tree import BARRIER, Block
from adjoin.machine import WARP

_TINY = 2.0**-100  # a larger term never makes a subnormal sum
_ATOMICS = {
    "float": {"sum": "fadd", "max": "fmaximum", "min": "fminimum"},
    "int": {"sum": "add", "max": "max", "min": "min"},
    "uint": {"sum": "add", "max": "umax", "min": "umin"},
    "bool": {"sum": "or", "max": "or", "min": "and"},
}


class GpuBlocks(Blocks):
    def __init__(self, expressions: Expressions, thread: Value) -> None:
        super().__init__(expressions)
        self._thread = thread

    def emit(self, block: Block) -> None:
        if block is BARRIER:
            self.builder.effect("call void @llvm.nvvm.barrier0()")
            self.builder.forget_all()
        elif block.over:
            self._across_threads(block)
        else:
            super().emit(block)

    def _side_by_side(self, block: Block, places: Sequence[Address], guard: Value | None) -> None:
        if not block.is_atomic:
            return super()._side_by_side(block, places, guard)
        assert block.reducer and block.reducer.kind and not self.exprs.lanes.width
        [at], dtype = places, places[0].buffer.dtype
        value = self.exprs.value(block.values[0])
        value = self.ops.apply("convert", value, result=in_memory(dtype)) if dtype is BOOL else value
        operation = _ATOMICS[dtype.kind][block.reducer.kind]
        is_plain = constant(True, BOOL)
        if operation == "fadd" and dtype is FLOAT32:
            is_plain = self.ops.apply("not", self.ops.apply("lt", self.ops.apply("abs", value), constant(_TINY, dtype)))
        slow = f"call void @add_tiny({at.pointer}, {value})"
        with nullcontext() if is_plain.name == "true" else self.builder.when(is_plain, otherwise=slow):
            self.builder.effect(f'atomicrmw {operation} {at.pointer}, {value} syncscope("device") monotonic', at.buffer)

    def _across_threads(self, block: Block) -> None:
        """The threads of `over` are aligned neighbours in a warp, and may have left the rest of it behind."""
        ops, count = self.ops, int(index.mul(*graph.extents(block.over)).interval[1])
        first = ops.apply("convert", ops.apply("bitand", self._thread, constant(WARP - count)), result=UINT32)
        members = constant(2**count - 1, UINT32)
        members = members if count == WARP else ops.apply("raw_shl", members, first)
        values = self.exprs.values(block.values)
        while count := count // 2:
            values = self._combined(block.reducer, values, [self._exchanged(v, count, members) for v in values])
        for target, value in zip(block.targets, values, strict=True):
            self.memory.store(self.exprs.address(target, block.indices), value, SCALAR)

    def _exchanged(self, value: Value, distance: int, members: Value) -> Value:
        """The value in the lane whose number differs in this bit. A shuffle moves 32 bits."""
        ops, dtype = self.ops, value.dtype
        assert dtype is not None
        bits = value if dtype is BOOL else ops.apply("bitcast", value, result=BY_NAME[f"uint{dtype.bits}"])
        whole, words = ops.apply("convert", bits, result=UINT64), []
        for shift in (constant(at, UINT64) for at in range(0, max(dtype.bits, 1), INT32.bits)):
            word = ops.apply("convert", ops.apply("raw_shr", whole, shift), result=UINT32)
            call = f"call i32 @llvm.nvvm.shfl.sync.bfly.i32({members}, {word}, i32 {distance}, i32 {WARP - 1})"
            words.append(
                ops.apply("raw_shl", ops.apply("convert", self.builder.result(call, UINT32), result=UINT64), shift)
            )
        whole = ops.apply("bitor", *words) if dtype.bits == INT64.bits else words[0]
        if dtype is BOOL:
            return ops.apply("ne", whole, constant(0, UINT64))
        return ops.apply("bitcast", ops.apply("convert", whole, result=bits.dtype), result=dtype)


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
            return self.builder.lane(self.masked_load(at, at.pointer, dtype, self.builder.broadcast(guard, 1)), 0)
        return super()._load(at, dtype, lanes, guard)

    def _alignment(self, at: Address) -> int:
        """An access is wide only if it is known to be aligned. A GPU's arrays are aligned as its vectors are."""
        size = at.buffer.dtype.bytes
        return max(math.gcd(at.multiple * size, self.machine.vector_bytes), size) if at.stride in (0, 1) else size
