"""What the driver makes: all that a call needs, and no graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from adjoin.driver.checks import SizeChecks
from adjoin.driver.shapes import Parameter, Sizes
from adjoin.errors import BoundsError
from adjoin.ir.expr import Var

# A function of the input arrays and then the output arrays. It gives the code of a check that failed, or 0.
Run = Callable[..., int]


@dataclass(frozen=True, eq=False)
class Signature:
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    sizes: tuple[Var, ...]  # in the order in which the code takes them


@dataclass(frozen=True, eq=False)
class Executable:
    code: Any  # in the form that its target loads
    signature: Signature
    checks: SizeChecks  # the code is safe only for sizes that pass these
    constants: tuple[NDArray[Any], ...]  # the captured arrays, which the code takes between the inputs and the outputs
    messages: tuple[str, ...]  # for the codes of the checks that are made as it runs, counting from 1

    def error(self, code: int) -> BoundsError:
        assert code > 0
        return BoundsError(self.messages[code - 1])


@dataclass(frozen=True, eq=False)
class Loaded:
    """An executable that is ready to run on NumPy arrays of these sizes."""

    executable: Executable
    sizes: Sizes
    run: Run
    may_fail_midway: bool  # whether a call can raise once it has begun to write the outputs
