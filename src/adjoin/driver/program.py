"""A graph with its arguments: checked, compiled for a target, and bound to the sizes of a call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from adjoin import debugging, reference
from adjoin.bounds.check import check
from adjoin.driver import cpu, cuda, nans, oversize, plans, shapes
from adjoin.driver.shapes import Sizes
from adjoin.errors import ArgumentError, BoundsError, ShapeError
from adjoin.ir import graph, index, memo, printer
from adjoin.ir.expr import Expr
from adjoin.ir.graph import Compute, Input, Stage, Tensor
from adjoin.once import cached_property
from adjoin.runtime import host, launch, threads
from adjoin.schedule.directives import Directives
from adjoin.schedule.request import Request

TARGETS = ("cpu", "llvm", "cuda", "reference")
BY_ARRAYS = "by arrays"  # the target of a function that names none: it runs where its arrays are


def checked_target(target: Any) -> str:
    if target is not None and (not isinstance(target, str) or target not in TARGETS):
        raise ArgumentError(f"the target {target!r} is not known. Use one of {', '.join(map(repr, TARGETS))}.")
    return target or BY_ARRAYS


class Program:
    """`given` are the tensors whose arrays the caller passes, which settle the sizes.

    The last `residuals` outputs are only kept for a backward pass.
    """

    @memo.forgetting()
    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        given: Sequence[Tensor],
        target: str,
        directives: Mapping[Stage, Directives] | None = None,
        residuals: int = 0,
    ) -> None:
        self.inputs, self.outputs, self.target = inputs, outputs, target
        self.solver = shapes.Solver(given)
        stages = graph.stages([*outputs, *inputs])
        self.domains = oversize.check_graph(stages)
        captured = _captured(stages, inputs)
        self.constants = [stage.value for stage in captured]
        self.extents = self._symbolic_extents(stages)
        self.choices = _choices(stages)
        self.checked = check(outputs)
        copies = self.checked.copies
        request = Request(
            inputs=(*inputs, *(stage.outputs[0] for stage in captured)),
            outputs=tuple(outputs),
            sizes=tuple(self.solver.sources),
            directives={stage: made for stage, made in (directives or {}).items() if stage.outputs[0] in copies},
            machine=host.current_machine(),
        )
        self.request = request.redirected(copies)
        self.nan_check = nans.Check(self.request, residuals, target) if debugging.checks_nan() else None

    def _symbolic_extents(self, stages: Sequence[Stage]) -> dict[Expr, Stage]:
        extents: dict[Expr, Stage] = {}
        for stage in stages:
            axes = [axis.size for update in stage.updates for axis in update.axes]
            extents |= {extent: stage for extent in (*stage.shape, *axes) if extent.free and extent not in extents}
            for root in (*stage.shape, *axes, *(root for update in stage.updates for root in update.exprs)):
                for var in root.free:
                    if var.extent is None and var not in self.solver.sources:
                        raise ShapeError(
                            f"{stage} uses the size {var.name!r}, which the shape of no argument gives. "
                            f"Make {var.name!r} the size of an argument's axis, or use a number."
                        )
        return extents

    @cached_property
    def code(self) -> cpu.Code:
        return cpu.Code(self.request)

    @cached_property
    def cuda_code(self) -> cuda.Code:
        return cuda.Code(self.request, self.constants)

    def prepare(self) -> None:
        """Compile now, so that the first call does not."""
        if self.target == "cuda":
            self.cuda_code.source()
        elif self.target != "reference":
            _ = self.code

    def check_sizes(self, sizes: Sizes) -> None:
        """The code is safe only for sizes that pass this."""
        for (extent, stage), size in zip(self.extents.items(), shapes.evaluate(self.extents, sizes), strict=True):
            if size < 0:
                raise ShapeError(
                    f"{stage} has an axis of size {printer.show(extent)}, which is {size} when "
                    f"{shapes.describe(sizes)}. Pass larger arrays."
                )
        oversize.check_points(self.domains, sizes)
        for count, stage in self.choices.items():
            if not shapes.evaluate([count], sizes)[0]:
                raise ShapeError(f"{stage} has no elements to choose from when {shapes.describe(sizes)}. Give it some.")
        for hazard in self.checked.hazards:
            if shapes.evaluate([hazard.condition], sizes)[0]:
                raise BoundsError(f"when {shapes.describe(sizes)}, {hazard.message}")

    def bind(self, sizes: Sizes) -> Callable[..., int]:
        """A function of the input arrays and then the output arrays. Pass what it returns, unless 0, to `fail`."""
        self.check_sizes(sizes)
        if self.target == "reference":
            run: Callable[..., int] = functools.partial(
                reference.fill, self.request.inputs, self.request.outputs, sizes, self.constants
            )
        elif self.target == "cuda":
            run = cuda.Bound(self.cuda_code, sizes).copying
        else:
            threads.adopt_pytorch()
            run = self.code.bind([sizes[var] for var in self.request.sizes], self.constants)
        return self.nan_check.after(run, sizes, self.constants) if self.nan_check else run

    @property
    def may_fail_midway(self) -> bool:
        """Whether a call can raise once its code has begun to write the outputs."""
        return bool(self.checked.failures or self.nan_check)

    def fail(self, code: int) -> BoundsError:
        assert code != launch.NOT_PLAIN
        return BoundsError(self.checked.failures[code - 1])

    def explain(self, sizes: Sizes | None = None, gpu: int | None = None) -> str:
        """`gpu` is the one that the arrays are on, if any."""
        if self.target == "reference":
            return "The reference target has no plan: it evaluates every stage in full with NumPy."
        is_on_gpu = self.target == "cuda" or gpu is not None
        return plans.explain(cuda.planned_for(self.request, gpu or 0) if is_on_gpu else self.request, sizes or {})

    def source(self, gpu: int | None = None) -> str:
        if self.target == "reference":
            raise ArgumentError('the "reference" target generates no code. Use target="cpu".')
        if self.target == "cuda" or gpu is not None:
            return self.cuda_code.source(gpu or 0)
        return cpu.source(self.request)


def _choices(stages: Sequence[Stage]) -> dict[Expr, Stage]:
    """How many items each argmax and argmin picks from. Unlike the other reductions, they have no result for none."""
    return {
        index.mul(*graph.extents(stage.reduce_axes)): stage
        for stage in stages
        if isinstance(stage, Compute) and stage.reducer and stage.reducer.reorderable and not stage.reducer.kind
    }


def _captured(stages: Sequence[Stage], inputs: Sequence[Tensor]) -> list[Input]:
    bound = {tensor.stage for tensor in inputs}
    others = [stage for stage in stages if isinstance(stage, Input) and stage not in bound]
    for stage in others:
        if stage.value is None:
            raise ArgumentError(
                f"the outputs depend on the placeholder {stage}, which is not among the arguments. "
                "List it as one; in a jitted function, use only the tensors that this call of it was given."
            )
    return others
