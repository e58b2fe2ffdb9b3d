"""The functions of an export that depend on its interface. entry.ll has the others.

    i32 measure(ptr sizes, ptr measures)                    the code of what is wrong with the sizes, or 0
    i32 invoke(ptr arrays, ptr sizes, ptr parallel_for)     runs a variant. The scratch memory is the last array

The measures are the bytes of each array, the bytes of scratch memory, and then the extents of each array. They are
written even if the sizes are wrong.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NoReturn

from numpy.typing import NDArray

from adjoin.codegen.accesses import in_memory
from adjoin.codegen.builder import Builder, Value, constant, type_of
from adjoin.codegen.expressions import Expressions
from adjoin.codegen.instructions import Instructions
from adjoin.codegen.memory import Memory
from adjoin.exports.failures import Failures
from adjoin.exports.interface import Interface, Role
from adjoin.exports.variants import Variant
from adjoin.ir import index, logic
from adjoin.ir.dtypes import INT32, INT64, UINT8
from adjoin.ir.expr import FALSE, TRUE, Expr, Var
from adjoin.machine import LINE_BYTES, Cpu

_NULL = Value("null", None)


def _bytes(interface: Interface, position: int) -> Expr:
    return index.mul(*interface.arrays[position].shape, interface.arrays[position].item_bytes)


def _staged(interface: Interface, variant: Variant) -> tuple[dict[int, Expr], Expr]:
    """The offset of each output that is made in the scratch memory, and where those end.

    It is copied to its array once the call has succeeded.
    """
    offsets: dict[int, Expr] = {}
    end = index.ZERO
    for output, position in enumerate(interface.outputs):
        role = interface.arrays[position].role
        is_read_meanwhile = role is Role.UPDATED and output not in variant.overwritten
        if is_read_meanwhile or (role is Role.FILLED and interface.program.messages):
            offsets[output] = end
            end = index.add(end, index.mul(index.ceildiv(_bytes(interface, position), LINE_BYTES), LINE_BYTES))
    return offsets, end


def measures_of(interface: Interface, variants: Sequence[Variant]) -> list[Expr]:
    scratch = index.ZERO
    for variant in reversed(variants):
        used = index.add(_staged(interface, variant)[1], variant.scratch_bytes)
        # A line more, so that the caller need not align it.
        scratch = logic.select(variant.applies, used if used is index.ZERO else index.add(used, LINE_BYTES), scratch)
    sizes = (_bytes(interface, position) for position in range(len(interface.arrays)))
    return [*sizes, scratch, *(extent for array in interface.arrays for extent in array.shape)]


def array_table(interface: Interface) -> list[tuple[int, int, int, int]]:
    """The rows of entry.ll's `@arrays`."""
    arrays = interface.arrays
    firsts = itertools.accumulate((len(array.shape) for array in arrays), initial=len(arrays) + 1)
    rows = zip(arrays, firsts, strict=False)
    return [
        *((one.element.bytes, int(one.role.is_written), first, len(one.shape)) for one, first in rows),
        (1, 1, 0, 0),
    ]


class _Function:
    """Of the sizes in `%sizes`. Each is clamped to its range, on which the simplified formulas rely."""

    def __init__(self, sizes: Sequence[Var], machine: Cpu) -> None:
        self.sizes, self.builder = sizes, Builder()
        self.ops = Instructions(self.builder, machine, {})
        self.memory = Memory(self.ops)
        self.value = Expressions(self.memory, self._no_buffer, self._clamped).value

    def _no_buffer(self, buffer: Any) -> NoReturn:
        raise AssertionError("a size reads no array")

    def given(self, size: Var) -> Value:
        return self.builder.pure(f"load i64, {self.word(Value('%sizes', None), self.sizes.index(size))}", INT64, 0)

    def _clamped(self, size: Var) -> Value:
        low, high = (constant(int(end)) for end in size.interval)
        return self.ops.apply("min", self.ops.apply("max", self.given(size), low), high)

    def word(self, table: Value, position: int) -> Value:
        return self.memory.advanced(table, INT64, constant(position))

    def fill(self, table: Value, words: Sequence[Value]) -> Value:
        for position, word in enumerate(words):
            self.builder.effect(f"store {word}, {self.word(table, position)}")
        return table

    def table(self, words: Sequence[Value]) -> Value:
        return self.fill(self.builder.alloca(f"[{len(words)} x i64]"), words)


def measure(interface: Interface, measures: Sequence[Expr], failures: Failures, machine: Cpu) -> str:
    made = _Function(interface.program.signature.sizes, machine)
    made.fill(Value("%measures", None), [*map(made.value, measures)])
    tests = [(made.ops.apply("ne", made.given(size), made.value(size)), failures.bad_size) for size in made.sizes]
    tests += [(made.value(one.condition), at) for at, one in enumerate(failures.all, 1) if one.condition is not FALSE]
    code = constant(0, INT32)
    for fails, own in reversed(tests):
        code = made.ops.apply("select", fails, constant(own, INT32), code)
    return made.builder.text("internal i32 @measure(ptr %sizes, ptr %measures)", f"ret {code}")


def invoke(
    interface: Interface,
    variants: Sequence[Variant],
    failures: Failures,
    address: Callable[[NDArray[Any]], str],
    machine: Cpu,
) -> str:
    """The kernel of variant 0 is `@v0.adjoin_run`. `address` says where a captured array is."""
    made, count = _Function(interface.program.signature.sizes, machine), len(interface.arrays)
    builder, apply = made.builder, made.ops.apply
    arrays = [builder.pure(f"load ptr, {made.word(Value('%arrays', None), at)}", None, 0) for at in range(count + 1)]
    gap = apply(
        "bitand", apply("neg", builder.pure(f"ptrtoint {arrays[-1]} to i64", INT64, 0)), constant(LINE_BYTES - 1)
    )
    in_scratch = functools.partial(made.memory.advanced, made.memory.advanced(arrays[-1], UINT8, gap), UINT8)
    status = builder.alloca("i32")
    is_left: Expr = TRUE  # that no earlier variant applies
    for number, variant in enumerate(variants):
        applies, is_left = logic.both(is_left, variant.applies), logic.both(is_left, logic.negate(variant.applies))
        offsets, end = _staged(interface, variant)
        slots = range(len(interface.inputs), len(interface.program.request.inputs))
        captured = [Value(address(variant.constants[at]), None) if at in variant.constants else _NULL for at in slots]
        with nullcontext() if applies is TRUE else builder.when(made.value(applies)):
            staged = {output: in_scratch(made.value(offset)) for output, offset in offsets.items()}
            outputs = [staged.get(output, arrays[at]) for output, at in enumerate(interface.outputs)]
            table = made.table(
                [*(arrays[at] for at in interface.inputs), *captured, *outputs, in_scratch(made.value(end))]
            )
            code = builder.result(f"call i32 @v{number}.adjoin_run({table}, ptr %sizes, ptr %parallel_for)", INT32)
            passed = apply("eq", code, constant(0, INT32))
            renumbered = apply("select", passed, code, apply("add", code, constant(failures.before_kernel, INT32)))
            builder.effect(f"store {renumbered}, {status}")
            with builder.when(passed):
                for output, source in staged.items():
                    at = interface.outputs[output]
                    size = made.value(_bytes(interface, at))
                    builder.effect(f"call void @llvm.memcpy.p0.p0.i64({arrays[at]}, {source}, {size}, i1 false)")
    header = "internal i32 @invoke(ptr %arrays, ptr %sizes, ptr %parallel_for)"
    return builder.text(header, f"%code = load i32, {status}\n  ret i32 %code")


def public(interface: Interface, prefix: str, machine: Cpu) -> list[str]:
    """The functions of the header, and the two that `adjoin.load` calls."""
    sizes = [Value(f"%size{at}", INT64) for at in range(len(interface.program.signature.sizes))]

    def passing_on(kind: str, name: str, before: Sequence[Value], after: Sequence[Value], call: str) -> str:
        """`call` may use the sizes as a table, which has a spare word before it, and the arrays as another."""
        made = _Function((), machine)
        table, pointers = made.word(made.table([_NULL, *sizes]), 1), []
        for value in before if name == "run" else ():
            pointers.append(made.table([value]) if value.dtype else value)
        result = f"%result = call {kind} {call.format(sizes=table, arrays=made.table([*pointers, _NULL]))}"
        header = f"{kind} @{prefix}_{name}({', '.join(map(str, [*before, *sizes, *after]))})"
        return made.builder.text(header, f"{result}\n  ret {kind} %result")

    def alias(kind: str, name: str, parameters: str) -> str:
        call = f"call {kind} @{name}({parameters})\n  ret {kind}"
        return Builder().text(f"{kind} @{prefix}_{name}({parameters})", call if kind == "void" else f"%r = {call} %r")

    arrays = [
        Value(f"%array{at}", in_memory(array.element) if array.role is Role.NUMBER else None)
        for at, array in enumerate(interface.arrays)
    ]
    where = [Value("%array", INT32), Value("%axis", INT32)]
    return [
        passing_on("i32", "run", arrays, [Value("%options", None)], "@run({arrays}, {sizes}, ptr %options)"),
        passing_on("i64", "scratch_bytes", [], [], f"@measured({{sizes}}, {type_of(INT64)} {len(arrays)})"),
        passing_on("i64", "extent", where, [], "@extent({sizes}, i32 %array, i32 %axis)"),
        alias("ptr", "message", "i32 %code"),
        alias("void", "release", ""),
        alias("i32", "measure", "ptr %sizes, ptr %measures"),
        alias("i32", "invoke", "ptr %arrays, ptr %sizes, ptr %parallel_for"),
    ]
