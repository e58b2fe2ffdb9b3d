"""An operator under autograd and the transforms of `torch.func`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from adjoin.calling.operators import Flags
from adjoin.errors import GradientError
from adjoin.interop.torch import library
from adjoin.interop.torch.bound import Bound, Passes
from adjoin.ir import index

Tensors = Sequence[torch.Tensor]
Heads = Sequence[torch.Tensor | None]

_NO_FORWARD_MODE = (
    "a jitted function has no forward-mode derivative, which jvp, jacfwd and torch.func.hessian need. "
    "Use reverse mode, as in jacrev(jacrev(f))."
)


def apply(bound: Bound, tensors: Tensors) -> list[torch.Tensor]:
    """The results, differentiable to any order."""
    if torch._C._are_functorch_transforms_active():
        return list(_Transformable.apply(bound, *tensors))  # type: ignore[no-untyped-call]
    return _recorded(bound, tensors) if library.is_eager(tensors) else library.dispatch(bound, tensors)


def _recorded(bound: Bound, tensors: Tensors) -> list[torch.Tensor]:
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(t).tangent is not None for t in tensors):  # type: ignore[no-untyped-call]
        raise GradientError(_NO_FORWARD_MODE)
    if torch.is_grad_enabled() and bound.has_float_output:
        needed = tuple([tensor.requires_grad for tensor in tensors])
        if True in needed:
            return list(_Jitted.apply(bound.passes(needed), *tensors))  # type: ignore[no-untyped-call]
    return library.run(bound, tensors)


class _Jitted(torch.autograd.Function):
    """The forward pass leaves residuals for the backward pass."""

    @staticmethod
    def forward(ctx: Any, passes: Passes, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = library.run(passes.forward, inputs)
        values = [*inputs, *results]
        ctx.save_for_backward(*[values[at] for at in passes.kept])
        ctx.set_materialize_grads(False)
        ctx.passes = passes
        return tuple(results[: passes.output_count])

    @staticmethod
    def backward(ctx: Any, *heads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        passes: Passes = ctx.passes
        kept = ctx.saved_tensors
        if torch.is_grad_enabled():
            return _recomputed(passes.whole, passes.needed, [kept[at] for at in passes.reread], heads)
        headed, given = _given(heads)
        if not given:
            return (None,) * (1 + len(passes.needed))
        backward = passes.whole.derived(passes.split.backward(headed))
        return _spread(apply(backward, [*kept[: len(passes.split.saved)], *given]), passes.needed)


class _Transformable(torch.autograd.Function):
    """The form that `torch.func` asks for. Its forward pass cannot know who wants a gradient, so has no residuals."""

    @staticmethod
    def forward(bound: Bound, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(library.run(bound, inputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.bound = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *heads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        needed, inputs = ctx.needs_input_grad[1:], ctx.saved_tensors
        return _recomputed(ctx.bound, needed, [inputs[at] for at in ctx.bound.operator.reread(needed)], heads)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], bound: Bound, *inputs: torch.Tensor) -> tuple[Any, int]:
        axes = in_dims[1:]
        batched = bound.operator.batched(tuple(axis is not None for axis in axes), index.of(int(info.batch_size)))
        stacks = [t if axis is None else t.movedim(axis, 0) for t, axis in zip(inputs, axes, strict=True)]
        return tuple(apply(bound.derived(batched), stacks)), 0

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise GradientError(_NO_FORWARD_MODE)


def _given(heads: Heads) -> tuple[Flags, list[torch.Tensor]]:
    return tuple([head is not None for head in heads]), [head for head in heads if head is not None]


def _recomputed(whole: Bound, needed: Flags, reread: Tensors, heads: Heads) -> tuple[torch.Tensor | None, ...]:
    """The gradients from the inputs alone, which lets autograd see all that they depend on."""
    headed, given = _given(heads)
    if not given:
        return (None,) * (1 + len(needed))
    return _spread(apply(whole.derived(whole.operator.lean_gradient(needed, headed)), [*reread, *given]), needed)


def _spread(gradients: Tensors, needed: Flags) -> tuple[torch.Tensor | None, ...]:
    """One for each argument of `forward`, of which the first is not a tensor."""
    remaining = iter(gradients)
    return None, *[next(remaining) if is_needed else None for is_needed in needed]


def _autograd_kernel(key: str, sizes: Sequence[Any], inputs: Tensors) -> list[torch.Tensor]:
    return _recorded(library.look_up(key, sizes), inputs)


for _name in library.TAGS:
    torch.library.impl(f"adjoin::{_name}", "Autograd", _autograd_kernel, lib=library.LIBRARY)
