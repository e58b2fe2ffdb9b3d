"""The code for dots, and for words that lie in memory."""

from __future__ import annotations

from collections.abc import Sequence

from adjoin.codegen.accesses import Address, Lanes
from adjoin.codegen.builder import Value, type_of
from adjoin.codegen.instructions import Instructions
from adjoin.codegen.memory import Memory
from adjoin.ir.contraction import DOT
from adjoin.ir.dtypes import BY_NAME, INT16
from adjoin.ir.expr import Expr


def load_words(memory: Memory, at: Address, word: Expr, lanes: Lanes) -> Value:
    """With one load from `at`, where the first term is."""
    narrow, count = at.buffer.dtype, len(word.operands)
    if count * narrow.bytes == word.dtype.bytes:
        return memory.load_runs(at, word.dtype, lanes)
    builder, runs = memory.builder, memory.load_runs(at, INT16, lanes)
    terms = count * max(runs.lanes, 1)
    parts = builder.pure(f"bitcast {runs} to {type_of(narrow, terms)}", narrow, terms, runs)
    wide = memory.ops.apply("convert", parts, result=INT16)
    return builder.pure(f"bitcast {wide} to {type_of(word.dtype, runs.lanes)}", word.dtype, runs.lanes, wide)


def add_dot(ops: Instructions, name: str, words: Sequence[Value], sums: Value) -> Value:
    builder, lanes = ops.builder, sums.lanes
    [unit] = [unit for unit in ops.machine.dot_units if DOT + unit.name == name]
    assert 4 * lanes == ops.machine.vector_bytes, "the machine may lack the instruction at any other width"
    dtype = BY_NAME[unit.operands[0]]
    kind = f"<{lanes * unit.terms} x {'bfloat' if dtype.is_float else f'i{dtype.bits}'}>"
    spread = [builder.broadcast(word, lanes) for word in words]
    terms = [builder.pure(f"bitcast {word} to {kind}", dtype, lanes * unit.terms, word) for word in spread]
    arguments = [str(sums)] * unit.adds + [f"{kind} {value.name}" for value in terms]
    text = f"call {sums.type} @llvm.x86.{unit.intrinsic}({', '.join(arguments)})"
    if unit.adds:
        return builder.pure(text, sums.dtype, lanes, sums, *terms)
    return ops.apply("add", builder.pure(text, sums.dtype, lanes, *terms), sums)
