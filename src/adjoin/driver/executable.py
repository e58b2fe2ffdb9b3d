"""What the driver makes: all that a call needs, and no graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from adjoin.bounds.check import Hazard
from adjoin.driver import shapes
from adjoin.driver.shapes import Parameter, Sizes
from adjoin.errors import BoundsError, ShapeError
from adjoin.ir import printer
from adjoin.ir.expr import Expr, Var
from adjoin.ir.limits import MOST_POINTS


@dataclass(frozen=True)
class SizeChecks:
    """Each mapping gives the stage to name in the error."""

    extents: Mapping[Expr, str]  # none may be negative
    domains: Mapping[tuple[Expr, ...], str]  # none may have too many points
    choices: Mapping[Expr, str]  # the items of reductions that need at least one
    hazards: Sequence[Hazard] = ()

    def run(self, sizes: Sizes) -> None:
        for (extent, stage), size in zip(self.extents.items(), shapes.evaluate(self.extents, sizes), strict=True):
            if size < 0:
                raise ShapeError(
                    f"{stage} has an axis of size {printer.show(extent)}, which is {size} when "
                    f"{shapes.describe(sizes)}. Pass larger arrays."
                )
        self.check_points(sizes)
        for count, stage in self.choices.items():
            if not shapes.value(count, sizes):
                raise ShapeError(f"{stage} has no elements to choose from when {shapes.describe(sizes)}. Give it some.")
        for hazard in self.hazards:
            if shapes.value(hazard.condition, sizes):
                raise BoundsError(f"when {shapes.describe(sizes)}, {hazard.message}")

    def check_points(self, sizes: Sizes) -> None:
        """Of the domains that these sizes settle."""
        for extents, stage in self.domains.items():
            is_known = all(extent.free <= sizes.keys() for extent in extents)
            if is_known and (points := math.prod(shapes.evaluate(extents, sizes))) > MOST_POINTS:
                raise ShapeError(
                    f"{stage} runs over {printer.show_shape(extents)}, which is {points:,} points, but the limit is "
                    f"{MOST_POINTS:,}. Make it smaller."
                )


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
    # The outputs that must start with the values of the input at this position, and may be that very array.
    overwritten: Mapping[int, int]
    takes_views: bool = False  # whether it is for arrays of which some are not contiguous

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
    takes_addresses: bool  # whether an input may be the address of its data, as `launch.bind` allows
