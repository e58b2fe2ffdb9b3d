"""`inplace=`: a call that changes the caller's arrays.

The new value of each is one more output of the program. Where the plan allows, the code writes it straight into the
argument's memory. Any other is copied there once the call has succeeded.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adjoin.calling import ndarrays, regions
from adjoin.calling.frameworks import Arrays
from adjoin.calling.pairs import Run
from adjoin.errors import ArgumentError


def writing(
    run: Run, arrays: Arrays, names: Sequence[str], overwritten: Mapping[int, int], captured: Mapping[str, Any]
) -> Run:
    """`run`, which then stores each output that is `overwritten` in the input at that position."""
    written = set(overwritten.values())
    labels, fixed = [*names, *captured], list(map(ndarrays.region, captured.values()))

    def checked(passed: Sequence[Any]) -> list[Any]:
        for at in written:
            if reason := arrays.why_unwritable(passed[at]):
                raise ArgumentError(f"{names[at]!r} is updated in place, but it {reason}.")
        # A number is one of NumPy's arrays under every framework.
        places = [(ndarrays if type(array) is np.ndarray else arrays).region(array) for array in passed]
        _check_apart([*places, *fixed], labels, written)
        results = run(passed)
        for output, at in overwritten.items():
            arrays.store(passed[at], results[output])
        return results

    return checked if overwritten else run


def _check_apart(places: Sequence[regions.Region], names: Sequence[str], written: set[int]) -> None:
    """The trace took the arrays to be distinct, so it would miss what a write to one does to another."""
    for at in written:
        if places[at].overlaps_itself:
            raise ArgumentError(
                f"{names[at]!r} is updated in place, but several of its elements share memory. Pass a copy."
            )
    for pair in regions.neighbours(places):
        if not written.isdisjoint(pair) and regions.overlap(*(places[at].as_array() for at in pair)):
            target, other = sorted(pair, key=lambda at: (at not in written, at))
            raise ArgumentError(
                f"{names[target]!r} is updated in place, but it shares memory with {names[other]!r}. Nothing was "
                "written. Pass a copy of one of them."
            )
