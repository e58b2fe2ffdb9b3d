"""Finds the known ways in which Huawei's compiler reports success for a kernel that would give wrong values."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

# Affine maps are read as Python, in which `@` is free to stand for a quotient that rounds up.
_SPELLINGS = {"floordiv": "//", "ceildiv": "@", "mod": "%"}
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.MatMult: lambda a, b: -(-a // b),
    ast.Mod: operator.mod,
}


def faults(module: str) -> Iterator[str]:
    if "arg_type<workspace>" in module:
        yield "it would pass a tensor between cores that do not wait for each other"
    for name, parameters in re.findall(r"func\.func private @(\w+)(.*)", module):
        if "<gm>" in parameters and not name.startswith(("load_gm_", "store_ubuf_to_gm_")):
            yield f"it would call {name} on global memory, which the vector unit cannot reach"
    yield from _overflows(module)


def _overflows(module: str) -> Iterator[str]:
    """It may pad a tile's rows after it has sized their buffer. The first core's first tile is the largest."""
    maps = {name: text for name, text in re.findall(r"^(#\w+) = affine_map<(.*)>", module, re.MULTILINE)}
    known: dict[str, int | None] = {}
    for line in module.splitlines():
        if loop := re.search(r"scf\.for (%\w+) = (%\w+)", line):
            known[loop[1]] = known.get(loop[2])
        if not (found := re.match(r"\s*(%[\w-]+) = ([\w.]+)(.*)", line)):
            continue
        result, name, rest = found.groups()
        operands = [known.get(one) for one in re.findall(r"%[\w-]+", rest)]
        known[result] = _first_value(name, rest, operands, maps)
        if name == "memref.view":
            buffer, tile = re.findall(r"memref<([\w?]+)", rest)
            _, offset, *sizes = operands
            if offset is None or None in sizes:
                yield "a tile's size cannot be checked against its buffer"
            elif (needed := offset + _bytes(tile, sizes)) > _bytes(buffer, []):
                yield f"it would put a tile of {needed} bytes in a buffer of {_bytes(buffer, [])}"


def _first_value(name: str, rest: str, operands: list[int | None], maps: Mapping[str, str]) -> int | None:
    if name == "hivm.hir.get_block_idx":
        return 0
    if name == "arith.constant" and (number := re.fullmatch(r" (-?\d+) : (index|i64)", rest)):
        return int(number[1])
    if name == "arith.index_cast":
        return operands[0]
    if name in ("affine.apply", "affine.min", "affine.max") and None not in operands:
        parameters, results = maps[re.findall(r"#\w+", rest)[0]].split(" -> ")
        values = dict(zip(re.findall(r"\w+", parameters), operands, strict=True))
        text = re.sub("|".join(_SPELLINGS), lambda word: _SPELLINGS[word[0]], results[1:-1])
        terms = [_evaluate(ast.parse(term.strip(), mode="eval").body, values) for term in text.split(",")]
        return max(terms) if name == "affine.max" else min(terms)
    return None


def _evaluate(node: ast.expr, values: Mapping[str, Any]) -> int:
    match node:
        case ast.BinOp(left, symbol, right):
            return int(_OPERATORS[type(symbol)](_evaluate(left, values), _evaluate(right, values)))
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, values)
        case ast.Name(name):
            return int(values[name])
    return int(ast.literal_eval(node))


def _bytes(memref: str, dynamic: list[Any]) -> int:
    *sizes, element = memref.split("x")
    given = iter(dynamic)
    return -(-math.prod(next(given) if size == "?" else int(size) for size in sizes) * int(element[1:]) // 8)
