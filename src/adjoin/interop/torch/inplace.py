"""`inplace=` on PyTorch's tensors, with the rules of PyTorch's own operations in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from adjoin.calling.operators import Operator
from adjoin.interop.torch import library
from adjoin.interop.torch.tensors import PLAIN_TYPES


def why_unwritable(tensor: torch.Tensor) -> str | None:
    if type(tensor) not in PLAIN_TYPES or torch._C._are_functorch_transforms_active():
        return "is of a subclass, or is under torch.func or torch.export. Leave it out of inplace=, and return it"
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        return "was made in inference mode. Make this call in that mode too, or pass a clone"
    if tensor.requires_grad and torch.is_grad_enabled():
        if tensor.is_leaf or (tensor._base is not None and tensor._base.is_leaf):
            return "is a leaf that requires a gradient, or a view of one. Make the call under torch.no_grad()"
        if tensor._is_view() and torch._C._autograd._get_creation_meta(tensor).name != "DEFAULT":
            return "is a view whose changes autograd cannot follow, such as one from unbind. Pass a clone"
    return None


def is_watched(arrays: Sequence[Any]) -> bool:
    """Whether autograd or a tracer must see the writes."""
    tensors = [array for array in arrays if isinstance(array, torch.Tensor)]
    is_recorded = torch.is_grad_enabled() and True in [tensor.requires_grad for tensor in tensors]
    return is_recorded or forward_ad._current_level >= 0 or not library.is_eager(tensors)


def on_copies(operator: Operator, arrays: Sequence[Any]) -> tuple[Operator, list[Any]]:
    """An operator that only returns the new values. It gets clones, since its backward pass needs the old ones."""
    written = set((operator.overwritten or {}).values())
    plain = operator.bindings.setdefault(on_copies, operator.derived(operator.inputs, operator.outputs))
    return plain, [array.clone() if at in written else array for at, array in enumerate(arrays)]


def store(tensor: torch.Tensor, result: torch.Tensor) -> None:
    if result.data_ptr() == tensor.data_ptr():
        torch.autograd.graph.increment_version(tensor)  # so that autograd notices, if it had saved the old values
    else:
        tensor.copy_(result)
