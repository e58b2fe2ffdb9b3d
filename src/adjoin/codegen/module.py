"""The functions of one LLVM module and the tables that they read, as text: whole, or a piece at a time."""

from __future__ import annotations

import re
from collections.abc import Sequence

from adjoin.codegen.accesses import NOWHERE, NOWHERE_BYTES
from adjoin.ir.expr import Var
from adjoin.loops.tree import LoopProgram
from adjoin.machine import Machine

METADATA = '!0 = !{i32 1}\n!1 = !{!"branch_weights", i32 1, i32 1000}\n!2 = !{!"branch_weights", i32 1000, i32 1}\n'
_GLOBAL = re.compile(r"@\w+")


class Module:
    """The scratch memory is the array after the call's own."""

    def __init__(self, lowered: LoopProgram, sizes: Sequence[Var], array_count: int, machine: Machine) -> None:
        self.lowered, self.sizes, self.array_count, self.machine = lowered, sizes, array_count, machine
        self.functions: list[str] = []  # each after those that it calls
        self.declarations: list[str] = []
        self.tables = {f"[{NOWHERE_BYTES} x i8] zeroinitializer": NOWHERE.name}  # their names, by their contents
        self.slots: set[int] = set()  # of the arrays that the code touches
        self.has_while_loop = False

    def text(self, others: Sequence[str] = ()) -> str:
        return "\n".join([*self.declarations, self.definitions(), *others, METADATA])

    def definitions(self) -> str:
        """Its functions and the tables that they read."""
        return self._with_tables("\n".join(self.functions))

    def piece(self, first: int) -> str:
        """A module of the functions so far, from that one on. It can be compiled apart and loaded with the others."""
        own = "\n".join(text.replace("define internal ", "define ", 1) for text in self.functions[first:])
        named = set(_GLOBAL.findall(own))
        headers = (text[: text.index(" {\n")] for text in self.functions[:first])
        called = [one for one in headers if not named.isdisjoint(_GLOBAL.findall(one))]
        earlier = [one.replace("internal ", "", 1).replace("define", "declare", 1) for one in called]
        return "\n".join([*self.declarations, *earlier, self._with_tables(own), METADATA])

    def _with_tables(self, functions: str) -> str:
        read = ((name, contents) for contents, name in self.tables.items() if name in functions)
        return "\n".join([functions, *(f"{name} = private constant {data}, align 64" for name, data in read), ""])
