"""The files that a user takes to a machine with CANN."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from adjoin.ascend import compiler
from adjoin.ascend.mlir import SEPARATOR
from adjoin.errors import ArgumentError


def write(source: str, to: str | os.PathLike[str]) -> str:
    """Lower the `.source()` of a function for the target "ascend" with Huawei's compiler, and write the files.

    With `to="out/name"` they are the source as `name.mlir`, the compiler's output as `name.hivm.mlir`, and as
    `name.sh` the command that makes `name.o` in that folder where CANN is installed. That command is also returned.
    Several kernels are compiled apart, as `name.0.mlir`, `name.1.mlir` and so on.
    """
    if not isinstance(source, str) or SEPARATOR not in source:
        raise ArgumentError(f'expected the .source() of a function for target="ascend", but got {source!r:.80}.')
    folder, name = os.path.split(to) if isinstance(to, str | os.PathLike) else ("", "")
    if name in ("", ".", "..") or not name.isprintable():
        raise ArgumentError(f'to={to!r:.80} names no file. Give a path without a suffix, such as "out/softmax".')
    _, *kernels = source.split(SEPARATOR)
    texts: dict[str, str] = {}
    steps = []
    for number, kernel in enumerate(kernels):
        stem, lowered = f"{name}.{number}" if len(kernels) > 1 else name, compiler.lower(kernel)
        texts |= {f"{stem}.mlir": kernel, f"{stem}.hivm.mlir": lowered.module}
        # With "./" no name can pass for an option.
        steps.append(shlex.join(["bishengir-compile", f"./{stem}.mlir", *lowered.options, "-o", f"./{stem}.o"]))
    command = " && ".join(steps)
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file, text in (texts | {f"{name}.mlir": source, f"{name}.sh": f"{command}\n"}).items():
            Path(folder, file).write_text(text, encoding="utf-8")
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot write the files for {os.fspath(to)!r}: {error}. Give another path.") from None
    return command
