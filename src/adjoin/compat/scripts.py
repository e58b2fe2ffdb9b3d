"""`adjoin run`: a script runs as Python would run it, with the dialects installed."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from adjoin.compat.finder import install
from adjoin.errors import Error


def run(argv: Sequence[str], sources: Sequence[str] = (), ascend: str | None = None) -> int:
    """Hand this process over to the script `argv[0]`. Gives its exit status, unless it exits by itself."""
    path = os.path.abspath(argv[0])
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        print(f"adjoin: cannot open {argv[0]!r}: {error.strerror}", file=sys.stderr)
        return 2
    try:
        install(sources, ascend)
    except Error as error:
        print(f"adjoin: {error.args[0]}", file=sys.stderr)
        return 2
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    # Not runpy, which takes `__main__` away again before the script's threads and exit handlers have run.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=path, __loader__=SourceFileLoader("__main__", path), __builtins__=builtins)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        below_here = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(below_here), below_here)
        return 1
    return 0
