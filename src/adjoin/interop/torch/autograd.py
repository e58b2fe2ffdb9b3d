"""An operator under autograd and the transforms of `torch.func`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import torch
from torch.autograd import forward_ad

from adjoin.calling.operators import Flags
from adjoin.interop.torch import library
from adjoin.interop.torch.bound import Bound, Passes
from adjoin.ir import index

Tensors = Sequence[torch.Tensor]
Heads = Sequence[torch.Tensor | None]
Gradients = tuple[torch.Tensor | None, ...]


def apply(bound: Bound, tensors: Tensors) -> list[torch.Tensor]:
    """The results, differentiable to any order."""
    if torch._C._are_functorch_transforms_active():
        return _transformable(bound, tensors)
    return _recorded(bound, tensors) if library.is_eager(tensors) else library.dispatch(bound, tensors)


def _transformable(bound: Bound, tensors: Tensors) -> list[torch.Tensor]:
    linked = compress(tensors, bound.operator.linked)
    return list(_Transformable.apply(bound, tuple(tensors), *linked))  # type: ignore[no-untyped-call]


def _recorded(bound: Bound, tensors: Tensors) -> list[torch.Tensor]:
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(t).tangent is not None for t in tensors):  # type: ignore[no-untyped-call]
        return _transformable(bound, tensors)
    if torch.is_grad_enabled():
        wanted = tuple([tensor.requires_grad for tensor in tensors])
        if True in wanted and (passes := bound.passes(wanted)):
            return list(_Jitted.apply(passes, tensors, *compress(tensors, passes.needed)))  # type: ignore[no-untyped-call]
    return library.run(bound, tensors)


class _Jitted(torch.autograd.Function):
    """The forward pass leaves residuals for the backward pass.

    Autograd does not look inside `inputs`, so its graph leads only to the tensors that are passed again after them.
    """

    @staticmethod
    def forward(ctx: Any, passes: Passes, inputs: Tensors, *needed: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # The caller may change a result in place. Eager code watches for that, and traced code saves a copy.
        is_eager, ctx.watched = library.is_eager(inputs), []
        results = library.run(passes.forward if is_eager else passes.forward_with_copies, inputs)
        values = [*inputs, *results]
        for copy, at in enumerate(passes.kept_outputs, -len(passes.kept_outputs)):
            values[at] = _set_aside(values[at], ctx.watched) if is_eager else results[copy]
        ctx.save_for_backward(*[values[at] for at in passes.kept])
        ctx.set_materialize_grads(False)
        if passes.fixed_outputs:
            ctx.mark_non_differentiable(*[results[at] for at in passes.fixed_outputs])
        ctx.passes = passes
        return tuple(results[: passes.output_count])

    @staticmethod
    def backward(ctx: Any, *heads: torch.Tensor | None) -> Gradients:
        passes: Passes = ctx.passes
        whole, needed = passes.whole, passes.needed
        headed, given = _given(heads)
        reached, gradients = whole.operator.reached(needed, headed), []
        if True in reached:
            kept = ctx.saved_tensors
            if torch.is_grad_enabled() or True in [watcher._version != version for watcher, version in ctx.watched]:
                # From the inputs alone. So autograd sees all that they depend on, and a result may have been changed.
                backward, read = whole.operator.lean_gradient(needed, headed), [kept[at] for at in passes.reread]
            else:
                backward, read = passes.split.backward(headed), kept[: len(passes.split.saved)]
            gradients = apply(whole.derived(backward), [*read, *given])
        return _spread(gradients, compress(reached, needed))


class _Transformable(torch.autograd.Function):
    """The form for `torch.func` and forward mode. It cannot know who wants a gradient, so it has no residuals."""

    @staticmethod
    def forward(bound: Bound, inputs: Tensors, *linked: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(library.run(bound, inputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.bound, tensors = inputs[:2]
        operator, wanted = ctx.bound.operator, iter(ctx.needs_input_grad[2:])
        ctx.needed = tuple([is_linked and next(wanted) for is_linked in operator.linked])
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        # Which inputs have a tangent is not told until `jvp` is called.
        may_be_forward = forward_ad._current_level >= 0 or True not in ctx.needed
        ctx.varying = operator.varying(operator.linked if may_be_forward else ctx.needed)
        ctx.mark_non_differentiable(*[t for t, varies in zip(output, ctx.varying, strict=True) if not varies])
        ctx.kinds = [(t.shape, t.dtype, t.device) for t in output]

    @staticmethod
    def backward(ctx: Any, *heads: torch.Tensor | None) -> Gradients:
        operator, needed = ctx.bound.operator, ctx.needed
        headed, given = _given(heads)
        reached, gradients = operator.reached(needed, headed), []
        if True in reached:
            inputs = ctx.saved_tensors
            read = [inputs[at] for at in operator.reread(needed)]
            gradients = apply(ctx.bound.derived(operator.lean_gradient(needed, headed)), [*read, *given])
        return _spread(gradients, compress(reached, operator.linked))

    @staticmethod
    def vmap(
        info: Any, in_dims: Sequence[Any], bound: Bound, inputs: Tensors, *linked: torch.Tensor
    ) -> tuple[Any, int]:
        axes = in_dims[1]
        batched = bound.operator.batched(tuple(axis is not None for axis in axes), index.of(int(info.batch_size)))
        stacks = [t if axis is None else t.movedim(axis, 0) for t, axis in zip(inputs, axes, strict=True)]
        return tuple(apply(bound.derived(batched), stacks)), 0

    @staticmethod
    def jvp(ctx: Any, _bound: None, _inputs: Any, *tangents: torch.Tensor | None) -> Gradients:
        operator, (has, given) = ctx.bound.operator, _given(tangents)
        flags = iter(has)
        needed = tuple([is_linked and next(flags) for is_linked in operator.linked])
        moves = operator.varying(needed)
        found = iter(apply(ctx.bound.derived(operator.tangent(needed)), [*ctx.saved_tensors, *given]))
        return tuple(
            next(found) if has_tangent else torch.zeros(shape, dtype=dtype, device=device) if varies else None
            for has_tangent, varies, (shape, dtype, device) in zip(moves, ctx.varying, ctx.kinds, strict=True)
        )


def _set_aside(result: torch.Tensor, watched: list[tuple[torch.Tensor, int]]) -> torch.Tensor:
    """What to save in place of a result, so that the caller may still change that in place."""
    # The watcher shares the result's count of changes but no memory, and `data` the memory but not the count.
    watcher = result.detach().set_()  # type: ignore[call-overload, unused-ignore]
    watched.append((watcher, watcher._version))
    return result.data


def _given(heads: Heads) -> tuple[Flags, list[torch.Tensor]]:
    return tuple([head is not None for head in heads]), [head for head in heads if head is not None]


def _spread(gradients: Tensors, reached: Iterable[bool]) -> Gradients:
    """One for each argument of `forward`, of which the first two are not tensors."""
    remaining = iter(gradients)
    return None, None, *[next(remaining) if is_reached else None for is_reached in reached]


def _autograd_kernel(key: str, sizes: Sequence[Any], inputs: Tensors) -> list[torch.Tensor]:
    return _recorded(library.look_up(key, sizes), inputs)


for _name in library.TAGS:
    torch.library.impl(f"adjoin::{_name}", "Autograd", _autograd_kernel, lib=library.LIBRARY)
