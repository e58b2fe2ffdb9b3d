"""Mixed precision: contractions read their operands in half precision, and everything else stays as written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from adjoin.ir import build, contraction
from adjoin.ir.dtypes import FLOAT32, DType
from adjoin.ir.graph import Compute, Stage, Tensor
from adjoin.ir.transform import Substitution


class Narrowing(Substitution):
    def __init__(self, replaced: Mapping[Tensor, Tensor], dtype: DType) -> None:
        super().__init__(replaced)
        self._dtype = dtype

    def adapted(self, stage: Stage) -> Stage:
        return narrowed(self._dtype, stage)


def narrowed(dtype: DType, stage: Stage) -> Stage:
    """The stage with its factors rounded to `dtype`, if it is a float32 sum of products that reuses a factor."""
    match contraction.factors(stage.values[0], stage.reducer) if isinstance(stage, Compute) else ():
        case (a, b) if a.dtype is FLOAT32 and a.reads and b.reads and a.free != b.free:
            a, b = (build.cast(build.cast(factor, dtype), FLOAT32) for factor in (a, b))
            return replace(stage, values=(build.op("mul", a, b),))  # type: ignore[call-arg]
    return stage
