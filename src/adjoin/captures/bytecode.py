"""The reads in a function's bytecode: a name, and then attributes and constant subscripts.

    return x * cfg.layers[0].gain + self.history.mean()

has the reads `x`, `cfg.layers[0].gain` and `self.history.mean`.
"""

from __future__ import annotations

import dis
import enum
import functools
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple


class Kind(enum.Enum):
    GLOBAL = enum.auto()
    VARIABLE = enum.auto()  # a local, or a cell of the closure
    IMPORT = enum.auto()
    ATTRIBUTE = enum.auto()
    ITEM = enum.auto()
    CONSTANT = enum.auto()
    STORE_ATTRIBUTE = enum.auto()
    STORE_ITEM = enum.auto()
    STORE_NAME = enum.auto()
    COPY = enum.auto()
    UPDATE = enum.auto()  # += and its kin
    OTHER = enum.auto()


class Step(NamedTuple):
    kind: Kind
    key: Any = None

    def __str__(self) -> str:
        return f".{self.key}" if self.kind is Kind.ATTRIBUTE else f"[{self.key!r}]"


@dataclass(frozen=True)
class Read:
    root: Step  # of the kind OTHER where the steps start from a value that was computed
    steps: tuple[Step, ...]
    is_used: bool  # false if the value is only stored into


_KINDS = {
    **dict.fromkeys(["LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"], Kind.GLOBAL),
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"], Kind.VARIABLE),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"], Kind.ATTRIBUTE),
    **dict.fromkeys(["LOAD_CONST", "LOAD_SMALL_INT"], Kind.CONSTANT),
    "STORE_ATTR": Kind.STORE_ATTRIBUTE,
    "STORE_SUBSCR": Kind.STORE_ITEM,
    **dict.fromkeys(["STORE_GLOBAL", "STORE_DEREF"], Kind.STORE_NAME),
    "BINARY_SUBSCR": Kind.ITEM,
    "IMPORT_NAME": Kind.IMPORT,
    "COPY": Kind.COPY,
}
_ROOTS = (Kind.GLOBAL, Kind.VARIABLE, Kind.IMPORT)
_BREAK = Step(Kind.OTHER)
# What follows the value in `n += 1`, `a.n += 1` and `a[0] += 1`. A count that nothing else reads changes no result.
_COUNTS_NAME = [Kind.CONSTANT, Kind.UPDATE, Kind.STORE_NAME]
_COUNTS_INSIDE = (
    [Kind.COPY, Kind.ATTRIBUTE, Kind.CONSTANT, Kind.UPDATE],
    [Kind.CONSTANT, Kind.COPY, Kind.COPY, Kind.ITEM, Kind.CONSTANT, Kind.UPDATE],
)
# What follows it in `a.n = v`, `a[0] = v` and `a[k] = v`.
_STORES = ([Kind.STORE_ATTRIBUTE], [Kind.CONSTANT, Kind.STORE_ITEM], [Kind.VARIABLE, Kind.STORE_ITEM])


@functools.lru_cache(maxsize=1024)
def reads(code: types.CodeType) -> tuple[Read, ...]:
    """Those of `code` and of the functions that are defined inside it."""
    inner = (read for const in code.co_consts if isinstance(const, types.CodeType) for read in reads(const))
    return tuple(dict.fromkeys([*_parse(list(_tokens(code))), *inner]))


def _tokens(code: types.CodeType) -> Iterator[Step]:
    cells = {*code.co_cellvars, *code.co_freevars}
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        if instruction.is_jump_target:
            yield _BREAK  # in (a if c else b).w, the attribute is not only b's
        if "LOAD_FAST" in name:
            # Newer Pythons load two locals at once, or store one and load one. They load a cell to make a closure.
            for local in (value if isinstance(value, tuple) else (value,))[name.startswith("STORE") :]:
                yield _BREAK if local in cells else Step(Kind.VARIABLE, local)
        elif name == "BINARY_OP":
            symbol = instruction.argrepr
            yield Step(Kind.ITEM if symbol == "[]" else Kind.UPDATE if symbol.endswith("=") else Kind.OTHER)
        elif name != "EXTENDED_ARG":
            yield Step(_KINDS.get(name, Kind.OTHER), value)


def _parse(tokens: list[Step]) -> Iterator[Read]:
    kinds = [token.kind for token in tokens]
    at = 0

    def comes(pattern: list[Kind]) -> bool:
        return kinds[at : at + len(pattern)] == pattern

    while at < len(tokens):
        root = tokens[at] if kinds[at] in _ROOTS else _BREAK
        at += kinds[at] is not Kind.ATTRIBUTE
        steps = []
        while True:
            if comes([Kind.ATTRIBUTE]):
                steps.append(tokens[at])
            elif comes([Kind.CONSTANT, Kind.ITEM]) and isinstance(tokens[at].key, int | str):
                steps.append(Step(Kind.ITEM, tokens[at].key))
            else:
                break
            at += 1 + (steps[-1].kind is Kind.ITEM)
        counted = next(filter(comes, _COUNTS_INSIDE), [])
        if steps or (root is not _BREAK and not comes(_COUNTS_NAME)):
            yield Read(root, tuple(steps), is_used=not counted and not any(map(comes, _STORES)))
        at += len(counted)
