"""The decorator `hybrid.script`."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from adjoin import te
from adjoin.compat.hybrid import staging
from adjoin.compat.hybrid.expressions import Array
from adjoin.compat.hybrid.reader import Reader
from adjoin.compat.hybrid.scratch import without_scratch
from adjoin.compat.hybrid.statements import Loop
from adjoin.compat.tvm.language import as_in_tvm, distinct
from adjoin.errors import TraceError
from adjoin.ir import graph
from adjoin.language import indexing
from adjoin.language.tensor import Tensor, listed


def script(pyfunc: Callable[..., Any] | None = None, capture: Mapping[str, Any] | None = None) -> Any:
    """A function of loops and stores, as one from tensors to tensors. Given NumPy arrays, it gives arrays."""
    if pyfunc is None:
        return functools.partial(script, capture=capture)

    @functools.wraps(pyfunc)
    def traced(*args: Any, **named: Any) -> Any:
        bound = inspect.signature(pyfunc).bind(*args, **named)
        bound.apply_defaults()
        given = {name: te.const(a) if isinstance(a, np.ndarray) else a for name, a in bound.arguments.items()}
        results = _results(pyfunc, given, {**pyfunc.__globals__, **(capture or {}), **_enclosing(pyfunc)})
        if any(isinstance(a, np.ndarray) for a in bound.arguments.values()) and all(r.is_known for r in results):
            results = list(map(np.array, results))
        return results[0] if len(results) == 1 else results

    return traced


def _enclosing(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not set, which matters only if the script gets to it
            found[name] = cell.cell_contents
    return found


def _parsed(function: Callable[..., Any]) -> ast.FunctionDef:
    with contextlib.suppress(OSError, SyntaxError):
        lines, first = inspect.getsourcelines(function)
        [definition] = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body
        if isinstance(definition, ast.FunctionDef):
            return definition
    raise TraceError(
        f"cannot read the source of the hybrid script {function.__name__!r}. Write it with def, in a file."
    )


def _results(function: Callable[..., Any], arguments: dict[str, Any], outside: Mapping[str, Any]) -> list[Any]:
    definition, given = _parsed(function), list(arguments.values())
    reader = Reader(definition, function.__code__.co_filename, arguments, outside)
    with indexing.in_formula():
        returned = listed(as_in_tvm(reader.block)(definition.body))
    if not all(isinstance(one, Array | Tensor) for one in returned):
        raise TraceError(f"the hybrid script {function.__name__!r} returns {returned!r:.80}. Return tensors.")
    kept = [one.node for one in returned if isinstance(one, Array)]
    for array in Loop.around(reader.body).arrays:
        if array not in kept and isinstance(reader.initial[array].stage, graph.Input):
            raise TraceError(
                f"the hybrid script {function.__name__!r} writes its argument {array.name!r}, but the caller's array "
                "would not change. Return it too, or write a copy from allocate."
            )
    contents = staging.run(without_scratch(reader.body, kept), reader.initial)
    return distinct([Tensor(contents[one.node]) if isinstance(one, Array) else one for one in returned], *given)
