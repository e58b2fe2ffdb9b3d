"""The instruction that adds a dot of two vectors of words to a vector of sums."""

from __future__ import annotations

from collections.abc import Sequence

from adjoin.codegen.builder import Value
from adjoin.codegen.instructions import Instructions
from adjoin.ir.contraction import DOT
from adjoin.ir.dtypes import BY_NAME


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
