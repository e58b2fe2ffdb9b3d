"""The LLVM module of a plan for a CPU: the entry, its routines, tasks and long parts, and the size of the scratch.

    i32 adjoin_run(ptr arrays, ptr sizes, ptr parallel_for)    the scratch memory is the last array
    i64 adjoin_scratch(ptr sizes)                              only if the size of that memory is not fixed
    i32 adjoin_prepare(…)                                      as adjoin_run, with no sizes. It packs captured arrays

What follows from symbolic sizes, such as the sizes of tiles and the places of temporaries, is worked out once. The
entry gives the other functions a longer table: the sizes, where the caller has them, and then those values.

A task's closure starts with `arrays` and the caller's own `sizes`, beside which an export keeps its options.
No name of the user's appears in the module.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from adjoin.codegen import outline
from adjoin.codegen.builder import Value, constant, type_of
from adjoin.codegen.function import Function, perfectly_nested
from adjoin.codegen.module import Module
from adjoin.codegen.streams import StreamingBlocks, streamed_results
from adjoin.ir import index, poly
from adjoin.ir.dtypes import INT64
from adjoin.ir.expr import Const, Expr, Var
from adjoin.loops import tree
from adjoin.loops.tree import STATUS, Block, Buffer, Call, Kind, Loop, LoopProgram, Node
from adjoin.lowering.storage import WORKER
from adjoin.machine import Cpu
from adjoin.once import cached_property

_PARAMETERS = "ptr %arrays, ptr %sizes, ptr %parallel_for"
# Code with a while loop needs these three of the runtime.
_WATCHING = """@adjoin_interrupted = external global i1
@stop_flag = private constant ptr @adjoin_interrupted
declare void @adjoin_watch()
declare void @adjoin_unwatch()
"""


def llvm_ir(
    lowered: LoopProgram,
    preparation: LoopProgram | None,
    sizes: Sequence[Var],
    array_count: int,
    machine: Cpu,
    has_grown: Callable[[Module], object] = id,
) -> Module:
    """`has_grown` is called whenever another function is finished, which may then be compiled at once."""
    module = _Module(lowered, sizes, array_count, machine, has_grown)
    module.declarations += [f"@{symbol(slot)} = external global i8" for slot in _prepared_slots(preparation or lowered)]
    if not isinstance(lowered.placement.scratch_bytes, Const):
        measure = _Function(module, derives=True)
        size = measure.exprs.value(lowered.placement.scratch_bytes)
        module.functions.append(measure.builder.text("i64 @adjoin_scratch(ptr %sizes)", f"ret {size}"))

    entry = _Function(module)
    entry.builder.effect(f"store i32 0, {entry.status}")
    module.has_while_loop = any(block.is_exit for block, _ in tree.blocks(lowered.nodes))
    if module.has_while_loop:
        module.declarations.append(_WATCHING)
        entry.builder.effect("call void @adjoin_watch()")
    entry.emit(lowered.nodes)
    entry.blocks.fence()
    if module.has_while_loop:
        entry.builder.effect("call void @adjoin_unwatch()")
    header = f"{'internal i32 @kernels' if sizes else 'i32 @adjoin_run'}({_PARAMETERS})"
    module.functions.append(entry.builder.text(header, f"%code = load i32, {entry.status}\n  ret i32 %code"))
    if sizes:
        outer = _Function(module, derives=True)
        table = outer.table([*outer.exprs.values(sizes), Value("%sizes", None), *outer.exprs.values(module.derived)])
        ending = f"%code = call i32 @kernels(ptr %arrays, {table}, ptr %parallel_for)\n  ret i32 %code"
        module.functions.append(outer.builder.text(f"i32 @adjoin_run({_PARAMETERS})", ending))
    if preparation:
        assert not preparation.placement.offsets, "a packing needs no scratch memory"
        module.define("i32 @adjoin_prepare", preparation, (), array_count, "ret i32 0")
    return module


def symbol(slot: int) -> str:
    """The name by which a prepared array is linked."""
    return f"adjoin_prepared{STATUS - slot}"


def _prepared_slots(program: LoopProgram) -> list[int]:
    return sorted(one.slot for one in tree.uses(program.nodes) if one.slot is not None and one.slot < STATUS)


class _Module(Module):
    machine: Cpu

    def __init__(
        self,
        lowered: LoopProgram,
        sizes: Sequence[Var],
        array_count: int,
        machine: Cpu,
        has_grown: Callable[[Module], object],
    ) -> None:
        super().__init__(lowered, sizes, array_count, machine)
        self._has_grown = has_grown
        self._routines: dict[int, str] = {}
        self.derived: dict[Expr, int] = {}  # the position of each in the table of sizes
        self.streamed = streamed_results(lowered, machine)

    @cached_property
    def uses(self) -> Counter[Buffer]:
        return tree.uses(self.lowered.nodes)

    def add(self, function: str) -> None:
        self.functions.append(function)
        self._has_grown(self)

    def routine(self, call: Call) -> str:
        """The name of its function."""
        if id(call.routine) not in self._routines:
            name = self._routines[id(call.routine)] = f"@routine{len(self._routines)}"
            count = len(call.arrays) - call.has_scratch
            self.define(f"internal void {name}", call.routine, self.sizes, count, "ret void")
        return self._routines[id(call.routine)]

    def define(self, header: str, program: LoopProgram, sizes: Sequence[Var], array_count: int, ending: str) -> None:
        """A function for another program, with the parameters of the entry."""
        inner = _Module(program, sizes, array_count, self.machine, self._has_grown)
        inner.functions, inner.tables = self.functions, self.tables
        inner.declarations, inner._routines, inner.derived = self.declarations, self._routines, self.derived
        function = _Function(inner)
        function.emit(program.nodes)
        function.blocks.fence()
        self.add(function.builder.text(f"{header}({_PARAMETERS})", ending))


class _Function(Function):
    blocks: StreamingBlocks
    reduces_strength = True

    def __init__(self, module: _Module, is_task: bool = False, derives: bool = False) -> None:
        """If it `derives`, it has only the call's own sizes."""
        super().__init__(module)
        self.cpu, self.is_task, self._derives = module, is_task, derives or not module.sizes
        self.blocks = StreamingBlocks(self.exprs, module.streamed, self.located)
        self.passed: dict[Buffer, Value] = {}  # those on the stack of the function that calls this one

    @cached_property
    def status(self) -> Value:
        return self.builder.alloca("i32")

    def _word(self, array: str, position: int, is_pointer: bool) -> Value:
        dtype = None if is_pointer else INT64
        at = self.memory.advanced(Value(array, None), INT64, constant(position))
        return self.builder.pure(f"load {type_of(dtype)}, {at}", dtype, 0)

    def _array(self, slot: int) -> Value:
        if slot < STATUS:
            return Value(f"@{symbol(slot)}", None)
        return self.status if slot == STATUS else self._word("%arrays", slot, True)

    def _located(self, buffer: Buffer) -> Value:
        return self.passed.get(buffer) or super()._located(buffer)

    def _given(self, size: Var) -> Value:
        return self._word("%sizes", self.module.sizes.index(size), False)

    def _size(self, var: Var) -> Value:
        return super()._size(var) if self._derives or var in self.module.sizes else self._looked_up(var)

    def _in_scratch(self, offset: Expr) -> Value:
        each, start = map(poly.node, poly.split(poly.terms(offset), WORKER))
        if each is index.ZERO:
            return self._looked_up(start)
        own = self.ops.apply("mul", self.exprs.value(WORKER), self._looked_up(each))
        return self.ops.apply("add", self._looked_up(start), own)

    def _looked_up(self, size: Expr) -> Value:
        if self._derives or not size.free:
            return self.exprs.value(size)
        derived = self.cpu.derived
        return self._word("%sizes", derived.setdefault(size, len(self.module.sizes) + 1 + len(derived)), False)

    def emit(self, nodes: Iterable[Node]) -> None:
        nodes = list(nodes)
        runs_once = not self.is_task and all(var.extent is None for var in self.exprs.variables)
        if not self.exprs.is_scalar_and_rolled or len(parts := outline.parts(nodes, runs_once)) == 1:
            return super().emit(nodes)
        is_huge = outline.is_huge(nodes)
        for part in parts:
            if is_huge or (part is not parts[-1] and outline.repays_a_function(part, self.cpu.uses)):
                self._call_part(part)
            else:
                super().emit(part)

    def _block(self, block: Block) -> None:
        if not isinstance(block, Call):
            return super()._block(block)
        arrays = self.table([*map(self.located, block.arrays)])
        self.blocks.fence()
        self.builder.effect(f"call void {self.cpu.routine(block)}({arrays}, ptr %sizes, ptr %parallel_for)")
        self._forget_targets([block])

    def table(self, words: Sequence[Value]) -> Value:
        table = self.builder.alloca(f"[{len(words)} x i64]")
        for position, word in enumerate(words):
            self.builder.effect(f"store {word}, {self.memory.advanced(table, INT64, constant(position))}")
        return table

    def _call_part(self, nodes: Sequence[Node]) -> None:
        part, scratch = _Function(self.cpu, self.is_task), self.module.lowered.placement.offsets
        words = [Value(name, None) for name in ("%arrays", "%sizes", "%parallel_for")[: 2 if self.is_task else 3]]
        parameters = list(words)

        def passed(value: Value) -> Value:
            words.append(value)
            parameters.append(Value(f"%given{len(words)}", value.dtype))
            return parameters[-1]

        for var, value in self.exprs.variables.items():
            if var.extent is not None or var is WORKER:
                part.exprs.variables[var] = passed(value)
        part.status = passed(self.status)
        for buffer in outline.outliving(nodes, self.cpu.uses):
            if buffer.slot is None and buffer not in scratch:
                part.passed[buffer] = passed(self.located(buffer))
        part.blocks.leave_fence_to(self.blocks)
        Function.emit(part, nodes)
        part.blocks.flush()
        name = f"@part{len(self.module.functions)}"
        header = f"internal void {name}({', '.join(map(str, parameters))})"
        self.cpu.add(part.builder.text(header, "ret void"))
        self.blocks.flush(tree.uses(nodes))
        self.builder.effect(f"call void {name}({', '.join(map(str, words))})")
        self._forget_targets(nodes)

    def _forget_targets(self, nodes: Iterable[Node]) -> None:
        for block, _ in tree.blocks(nodes):
            for access in (access for access in block.accesses if access.is_write):
                self.builder.forget(access.buffer)

    def _loop(self, outer: Loop) -> None:
        """A task for each point of a parallel loop and of those directly inside it."""
        if outer.kind is not Kind.PARALLEL or self.is_task:
            return super()._loop(outer)
        loops = perfectly_nested(outer)
        counts = [self.ops.apply("max", self.bounds(loop)[1], constant(0)) for loop in loops]
        captured = {var: value for var, value in self.exprs.variables.items() if var.extent is not None}
        sizes = Value("%sizes", None)
        given = self._word("%sizes", len(self.module.sizes), True) if self.module.sizes else sizes
        closure = self.table([Value("%arrays", None), given, sizes, *counts, *captured.values()])

        task = _Function(self.cpu, is_task=True)
        task._as_task(loops, list(captured))
        name = f"@task{len(self.module.functions)}"
        self.cpu.add(task.builder.text(f"internal void {name}(ptr %closure, i64 %task, i64 %worker)", "ret void"))
        total = functools.reduce(functools.partial(self.ops.apply, "mul"), counts)
        self.blocks.fence()
        self.builder.effect(
            f"call void %parallel_for(ptr {name}, {closure}, {total}, {self.exprs.value(outer.workers)})"
        )
        self._forget_targets([outer])

    def _as_task(self, loops: Sequence[Loop], captured: Sequence[Var]) -> None:
        for position, name in (0, "%arrays"), (2, "%sizes"):
            self.builder.effect(
                f"{name} = load ptr, {self.memory.advanced(Value('%closure', None), INT64, constant(position))}"
            )
        variables, number = self.exprs.variables, Value("%task", INT64)
        variables[WORKER] = Value("%worker", INT64)
        for position, var in enumerate(captured, 3 + len(loops)):
            variables[var] = self._word("%closure", position, False)
        self.bind_digits(loops, [self._word("%closure", 3 + at, False) for at in range(len(loops))], number)
        self.emit(loops[-1].body)
        self.blocks.fence()
