"""ADJOIN_PERF_MAP: tells Linux's `perf` which function each stretch of generated code belongs to."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from adjoin.errors import ArgumentError
from adjoin.runtime.native import Library

_FILE = "/tmp/perf-{pid}.map"  # perf looks nowhere else
_SECTION, _SYMBOL = struct.Struct("<4xI16xQQI20x"), struct.Struct("<IBxHQQ")
_SYMBOL_TABLE, _FUNCTION = 2, 2

# A map cannot withdraw a line, so no later code may get these addresses.
_named: list[Library] = []


class _Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    offset: int
    size: int


def add(name: str, library: Library, objects: Sequence[bytes]) -> None:
    """`library` was loaded from `objects`."""
    label = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)  # a line each, whatever the name
    lines = []
    for code in objects:
        functions = list(_functions(code))
        starts = {one.section: library.address(one.name) - one.offset for one in functions if one.is_global}
        lines += [
            f"{starts[one.section] + one.offset:x} {one.size:x} adjoin::{label} {one.name}\n" for one in functions
        ]
    _named.append(library)
    _append("".join(lines))


def _functions(code: bytes) -> Iterator[_Symbol]:
    if not code.startswith(b"\x7fELF"):
        raise ArgumentError("ADJOIN_PERF_MAP is set, but perf runs only on Linux. Unset it.")
    start, count = struct.unpack_from("<Q12xH", code, 40)
    sections = list(_SECTION.iter_unpack(code[start : start + count * _SECTION.size]))
    [(offset, size, names)] = [
        (at, size, sections[link][1]) for kind, at, size, link in sections if kind == _SYMBOL_TABLE
    ]
    for name, info, section, value, length in _SYMBOL.iter_unpack(code[offset : offset + size]):
        if info & 15 == _FUNCTION and section:
            text = code[names + name : code.index(0, names + name)].decode()
            yield _Symbol(text, info >> 4 != 0, section, value, length)


def _append(text: str) -> None:
    """Anyone can guess the path, and put a link or a file of their own there."""
    path = _FILE.format(pid=os.getpid())
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        with open(descriptor, "w", encoding="utf-8") as file:
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode) or found.st_uid != os.geteuid() or found.st_nlink != 1:
                raise PermissionError("it is not a plain file of this user's")
            file.write(text)
    except OSError as error:
        raise ArgumentError(
            f"ADJOIN_PERF_MAP is set, but {path} cannot be written: {error}. Remove it, or unset that."
        ) from None
