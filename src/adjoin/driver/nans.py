"""ADJOIN_CHECK_NAN: after each call, a second program looks for the first NaN that was made."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adjoin import debugging, reference
from adjoin.driver import cpu
from adjoin.driver.shapes import Sizes
from adjoin.errors import ArgumentError, NaNError
from adjoin.ir.blame import Blame, Culprit
from adjoin.once import cached_property
from adjoin.schedule.request import Request


class Check:
    """The last `residuals` outputs do not count: they hold the unselected branches too."""

    def __init__(self, request: Request, residuals: int, target: str) -> None:
        self._blame = Blame(request.outputs[: len(request.outputs) - residuals])
        self._request = replace(request, outputs=(self._blame.first,), directives={})
        self._target = target

    def after(self, run: Callable[..., int], sizes: Sizes, constants: Sequence[Any]) -> Callable[..., int]:
        """A bound program that does what `run` does, and then raises NaNError if that made a NaN."""
        search, count = self._bind(sizes, constants), len(self._request.inputs) - len(constants)

        def checked(*arrays: Any) -> int:
            found = np.zeros(())
            code = run(*arrays) or search(*arrays[:count], found)
            if not code and found > 0:
                raise _error(self._blame.culprit(float(found)))
            return code

        return checked

    @cached_property
    def _code(self) -> cpu.Code:
        return cpu.Code(self._request)

    def _bind(self, sizes: Sizes, constants: Sequence[Any]) -> Callable[..., int]:
        request = self._request
        if self._target != "reference":
            return self._code.bind([sizes[var] for var in request.sizes], constants)
        return functools.partial(reference.fill, request.inputs, request.outputs, sizes, constants)


def refuse(framework: str) -> None:
    """For a framework that calls machine code itself, where the check would be skipped unseen."""
    if debugging.checks_nan():
        raise ArgumentError(
            f"ADJOIN_CHECK_NAN is set, but {framework} runs compiled code without Python, so no NaN can be reported. "
            "Call the function on NumPy arrays, with te.gradient for its backward pass, or unset ADJOIN_CHECK_NAN."
        )


def _error(culprit: Culprit) -> NaNError:
    direction = "backward" if culprit.stage.is_backward else "forward"
    step = "" if culprit.step is None else f", at time step {culprit.step}"
    return NaNError(
        f"{culprit.stage} made a NaN in the {direction} pass{step}. Look there for 0/0, inf - inf, 0 * inf, or an "
        "argument outside a function's domain, and clip it or select it away with te.if_then_else."
    )
