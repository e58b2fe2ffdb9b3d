"""The check for NaNs: after each call, a second program looks for the first NaN that was made."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adjoin.driver.cpu import CPU
from adjoin.driver.cuda import CUDA
from adjoin.driver.executable import Executable, Run
from adjoin.driver.shapes import Parameter, Sizes
from adjoin.driver.target import REFERENCE, Target
from adjoin.errors import ArgumentError, NaNError
from adjoin.ir.blame import Blame, Culprit
from adjoin.ir.graph import FOREVER
from adjoin.machine import Cpu
from adjoin.modes import NaNs
from adjoin.once import cached_property
from adjoin.schedule.request import Request


class Check:
    """The last `residuals` outputs do not count: they hold the unselected branches too."""

    def __init__(self, request: Request, host: Cpu, residuals: int, target: Target[Any], reported: NaNs) -> None:
        self._blame = Blame(request.outputs[: len(request.outputs) - residuals], notes_any=reported is NaNs.ALL)
        self._request = replace(request, outputs=(self._blame.first,), directives={})
        self._target, self._host = CPU if target is CUDA else target, host

    def after(self, run: Run, executable: Executable, sizes: Sizes) -> Run:
        """A function that does what `run` does, and then raises NaNError if the executable made a NaN."""
        signature = replace(executable.signature, outputs=(Parameter.of(self._blame.first),))
        constants = executable.constants
        no_room = functools.partial(CPU.no_room, self._request, self._host, sizes)
        search = self._target.load(replace(executable, code=self._code, signature=signature), sizes, no_room)

        def checked(*arrays: Any) -> int:
            found = np.zeros(())
            code = run(*arrays) or search(*arrays[: len(signature.inputs)], found)
            if not code and found > 0:
                culprit = self._blame.culprit(float(found))
                # The reference runs a while loop on two rows, so it does not know which step it is at.
                is_uncounted = self._target is REFERENCE and FOREVER in culprit.stage.shape
                raise _error(replace(culprit, step=None) if is_uncounted else culprit)
            if not code and found < 0:
                names = [*(repr(tensor.name) for tensor in signature.inputs), *["a captured array"] * len(constants)]
                _refuse_given(names, [*arrays[: len(signature.inputs)], *constants])
            return code

        return checked

    @cached_property
    def _code(self) -> Any:
        return self._target.compile(self._request, self._host)


def _refuse_given(names: Sequence[str], arrays: Sequence[Any]) -> None:
    places = ((name, np.argwhere(array != array)) for name, array in zip(names, arrays, strict=True))
    held = [
        f"{name} is NaN" + f" at {at[0].tolist()}" * bool(at.size) + f" and {len(at) - 1:,} more" * (len(at) > 1)
        for name, at in places
        if len(at)
    ]
    if held:
        raise NaNError(
            f"a result is NaN, though the function made none: {'; '.join(held)}. "
            "Drop or fill the missing values, or select them away with np.where(np.isnan(x), 0, x)."
        )


def refuse(check: Check | None, framework: str) -> None:
    """For a framework that calls machine code itself, where the check would be skipped unseen."""
    if check:
        raise ArgumentError(
            f"debug.check_nan or ADJOIN_CHECK_NAN is on, but {framework} runs compiled code without Python, so no NaN "
            "can be reported. Call the function on NumPy arrays, with adjoin.grad for its backward pass."
        )


def _error(culprit: Culprit) -> NaNError:
    direction = "backward" if culprit.stage.is_backward else "forward"
    step = "" if culprit.step is None else f", at time step {culprit.step}"
    return NaNError(
        f"{culprit.stage} made a NaN in the {direction} pass{step}. Look there for 0/0, inf - inf, 0 * inf, or an "
        "argument outside a function's domain, and clip it or select it away with te.if_then_else."
    )
