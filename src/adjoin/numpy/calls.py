"""What all the public functions do before their formulas run.

The modules of this package hold plain formulas, which call one another and serve `topi` too.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from adjoin.errors import ArgumentError, TraceError
from adjoin.language import nesting, tracing
from adjoin.language.methods import Array
from adjoin.language.tensor import at_a_prompt

# Options that many of NumPy's functions have, with the values that ask for nothing.
_IDLE = {"out": (None,), "order": (None, "C", "K", "A"), "subok": (False, True), "like": (None,), "dtype": (None,)}


def publish(names: dict[str, Any]) -> None:
    """Replace each formula among a module's public names by its public form."""
    for name in names["__all__"]:
        if inspect.isfunction(names[name]):
            names[name] = public(names[name], name, names["__name__"])


def public(formula: Callable[..., Any], name: str, module: str = "adjoin.numpy") -> Callable[..., Any]:
    @functools.wraps(formula)
    def function(*args: Any, **options: Any) -> Any:
        if options.get("device") not in (None, Array.device):
            raise ArgumentError(f"{name} has device={options['device']!r}. Leave it out: code runs where its data is.")
        options = {key: value for key, value in options.items() if not _is_idle(formula, key, value)}
        leaves = () if tracing.current().is_jitted else nesting.leaves((args, options), "").values()
        try:
            with at_a_prompt(leaves, is_numpy=True):
                return formula(*args, **options)
        except TypeError:
            _check_binding(formula, name, args, options)
            raise

    function.__name__, function.__qualname__, function.__module__ = name, name, module
    return function


def _is_idle(formula: Callable[..., Any], key: str, value: Any) -> bool:
    is_plain = key in _IDLE and isinstance(value, str | bool | None) and value in _IDLE[key]
    return is_plain and (key == "order" or key not in inspect.signature(formula).parameters)


def _check_binding(formula: Callable[..., Any], name: str, args: Any, options: dict[str, Any]) -> None:
    signature = inspect.signature(formula)
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        usage = f"Call it as {name}{inspect.Signature(bare)}."
        advice = "Assign its result, as in `y[...] = result`." if "out" in options else usage
        raise TraceError(f"{name} cannot take these arguments: {error}. {advice}") from None
