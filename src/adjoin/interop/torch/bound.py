"""An operator at the sizes of one signature. What a call needs is worked out once, and kept here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from adjoin.calling import arrays
from adjoin.calling.operators import Flags, Operator
from adjoin.driver.shapes import Sizes
from adjoin.interop.torch import cuda, tensors
from adjoin.ir.expr import Var
from adjoin.once import cached_property


class Bound:
    """`sizes` are integers, or PyTorch's symbols while it traces; `kernel` needs integers."""

    def __init__(self, operator: Operator, sizes: Mapping[Var, Any]) -> None:
        self.operator, self.sizes = operator, sizes
        self._derived: dict[Operator, Bound] = {}
        self._passes: dict[Flags, Passes | None] = {}

    def kernel(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The results, on the device of the inputs, unseen by autograd."""
        return self._on_gpu(inputs) if True in [tensor.is_cuda for tensor in inputs] else self._on_host(inputs)

    @cached_property
    def _on_host(self) -> tensors.Kernel:
        return tensors.kernel(self.operator.program.load(self.sizes))

    @cached_property
    def _on_gpu(self) -> tensors.Kernel:
        return cuda.kernel(self.operator.program, self.sizes)

    def derived(self, operator: Operator) -> Bound:
        return self._derived.get(operator) or self._derived.setdefault(operator, Bound(operator, self.sizes))

    def passes(self, wanted: Flags) -> Passes | None:
        """None if no result has a derivative in the `wanted` inputs."""
        if wanted not in self._passes:
            needed = tuple(a and b for a, b in zip(wanted, self.operator.linked, strict=True))
            self._passes.setdefault(wanted, Passes(self, needed) if any(needed) else None)
        return self._passes[wanted]


class Passes:
    """The forward and backward passes for the gradients of the `needed` inputs."""

    def __init__(self, whole: Bound, needed: Flags) -> None:
        self.whole, self.needed = whole, needed
        self.split = whole.operator.split(needed)
        self.forward = whole.derived(self.split.forward)
        self.output_count = len(whole.operator.outputs)
        self.fixed_outputs = tuple(at for at, varies in enumerate(whole.operator.varying(needed)) if not varies)
        # Whether the gradient will be differentiated is not known until the backward pass, and then it starts afresh.
        reread = whole.operator.reread(needed)
        # As positions among the inputs and then forward's outputs.
        self.kept = tuple(dict.fromkeys([*self.split.saved, *reread]))
        self.kept_outputs = tuple(at for at in self.kept if 0 <= at - len(needed) < self.output_count)
        self.reread = tuple(map(self.kept.index, reread))

    @cached_property
    def forward_with_copies(self) -> Bound:
        """`forward`, giving the `kept_outputs` again at the end. Inductor would drop a copy that PyTorch made."""
        forward = self.split.forward
        outputs = [*forward.outputs, *(forward.outputs[at - len(self.needed)] for at in self.kept_outputs)]
        copying = forward.derived(forward.inputs, outputs, len(outputs) - self.output_count)
        return self.whole.derived(copying) if self.kept_outputs else self.forward


def bind(operator: Operator, sizes: Sizes) -> Bound:
    key = Bound, *sizes.values()
    known: Bound | None = operator.bindings.get(key)
    return known or arrays.remember(operator.bindings, key, Bound(operator, sizes))
