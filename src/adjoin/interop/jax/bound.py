"""An operator at the sizes of one call, and the types that JAX sees for its tensors.

While jax_enable_x64 is off, JAX rounds 64-bit arrays to 32 bits. So a Python float, or a saved index, travels as its
bits: an array of uint32 with a last axis of 2. The kernel reads the same memory as what it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from adjoin.calling.arrays import Array
from adjoin.calling.operators import Flags, Operator
from adjoin.driver import shapes
from adjoin.ir.expr import Source, Var
from adjoin.ir.graph import Tensor


@dataclass(frozen=True, repr=False)
class Bound:
    operator: Operator
    sizes: tuple[tuple[Var, int], ...]
    has_x64: bool

    def to(self, operator: Operator) -> Bound:
        """Another operator of the same family."""
        return replace(self, operator=operator)

    def needed(self, moving: Flags) -> Flags:
        """Of the `moving` inputs, those whose tangent can reach an output."""
        inputs, outputs = self.operator.inputs, self.operator.outputs
        return self.operator.reached(self._with_tangents(inputs, moving), tuple(map(self._has_tangent, outputs)))

    def varying(self, needed: Flags) -> Flags:
        """The outputs that get a tangent. A zero that JAX does not know for one would turn an infinity into NaN."""
        return self._with_tangents(self.operator.outputs, self.operator.varying(needed))

    def result_types(self) -> list[Any]:
        program, sizes = self.operator.program, dict(self.sizes)
        program.checks.run(sizes)
        return [self._type(tensor, shapes.evaluate(tensor.shape, sizes)) for tensor in program.signature.outputs]

    def _is_carried(self, tensor: Source) -> bool:
        return tensor.dtype.bits == 64 and not self.has_x64

    def _has_tangent(self, tensor: Tensor) -> bool:
        return tensor.dtype.is_float and not self._is_carried(tensor)

    def _with_tangents(self, tensors: Sequence[Tensor], among: Flags) -> Flags:
        return tuple(flag and self._has_tangent(tensor) for tensor, flag in zip(tensors, among, strict=True))

    def _type(self, tensor: Source, shape: tuple[int, ...]) -> Any:
        shape, dtype = ((*shape, 2), np.dtype(np.uint32)) if self._is_carried(tensor) else (shape, tensor.dtype.numpy)
        return jax.core.ShapedArray(shape, dtype)

    def __repr__(self) -> str:
        """As it is shown in a jaxpr."""
        inputs, outputs = (", ".join(t.name for t in ts) for ts in (self.operator.inputs, self.operator.outputs))
        return f"{self.operator.name}({inputs}) -> ({outputs})"


def carried(scalar: Array) -> Array:
    return scalar.reshape(1).view(np.uint32) if scalar.itemsize == 8 else scalar
