"""What to say of a name that NumPy has and this namespace lacks."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from adjoin.errors import MissingAttributeError
from adjoin.language.methods import function_named, nearest

_FROM_DATA = "The shape of its result would depend on data."
_ADVICE = {
    "compress extract trim_zeros": (f"{_FROM_DATA} Use where(mask, x, 0), or the where= of a reduction."),
    "unique unique_all unique_counts unique_inverse unique_values": (
        f"{_FROM_DATA} Count small integers with bincount(x, minlength=n)."
    ),
    "union1d intersect1d setdiff1d setxor1d": f"{_FROM_DATA} Use the mask that isin gives.",
    "put putmask place copyto": "Assign the elements, as in x[indices] = values or x[mask] = value.",
    "random": "Use adjoin.random, whose functions take a key, or NumPy's own outside the jitted function.",
    "vectorize apply_along_axis apply_over_axes frompyfunc": "Use adjoin.vmap.",
    "lib": "Its sliding_window_view is adjoin.numpy.sliding_window_view.",
    "lstsq": "It needs singular values to find the rank. If that is full, use solve_triangular(r, q.T @ b) after qr.",
    "trapz": "Use trapezoid.",
    "ma": "Use the where= of a reduction.",
    "eig eigh eigvals eigvalsh svd svdvals pinv matrix_rank cond": (
        "Adjoin computes no eigenvalues or singular values. Use NumPy's, outside the jitted function."
    ),
}
_BY_NAME = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def explainer(module: str, names: Sequence[str]) -> Callable[[str], Any]:
    """A module's `__getattr__`."""

    def explain(name: str) -> Any:
        # Python and other libraries probe for private names.
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        if name == "special":  # where SciPy looks for a namespace's own special functions
            return importlib.import_module("adjoin.special")
        advice = _BY_NAME.get(name) or function_named(name) or nearest(name, names)
        raise MissingAttributeError(
            f"{module} has no {name!r}. {advice or 'Call NumPy outside the jitted function, or use te.compute.'}"
        )

    return explain
