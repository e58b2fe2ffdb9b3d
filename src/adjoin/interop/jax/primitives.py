"""Two primitives, and their rules for JAX's transformations.

`adjoin` runs an operator. Its derivative is `adjoin_tangent`, a linear map whose transpose is the backward pass. Every
rule ends in `adjoin` on another operator of the family, so transformations nest to any depth.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from adjoin.calling.arrays import MOST_REMEMBERED
from adjoin.interop.jax import lowering
from adjoin.interop.jax.bound import Bound
from adjoin.interop.jax.passes import Passes, divide
from adjoin.ir import index

_call_p: Any = Primitive("adjoin")
_tangent_p: Any = Primitive("adjoin_tangent")  # of the saved values, and then a tangent for each needed input


@functools.lru_cache(maxsize=MOST_REMEMBERED)
def jitted(bound: Bound) -> Callable[..., Sequence[Any]]:
    """Through `jax.jit`, which remembers the executable and what each transformation makes of the call."""

    def adjoin(*arrays: Any) -> Any:
        return _call_p.bind(*arrays, bound=bound)

    return jax.jit(adjoin, inline=True)


def _batch(_: Any, arrays: Sequence[Any], axes: Sequence[int | None], *, bound: Bound) -> tuple[Any, list[int | None]]:
    mapped = tuple(axis is not None for axis in axes)
    if not any(mapped):
        return _call_p.bind(*arrays, bound=bound), [None] * len(bound.operator.outputs)
    arrays = [array if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in zip(arrays, axes, strict=True)]
    size = len(arrays[mapped.index(True)])
    results = _call_p.bind(*arrays, bound=bound.to(bound.operator.batched(mapped, index.of(size))))
    return results, [0] * len(results)


def _differentiate(arrays: Sequence[Any], tangents: Sequence[Any], *, bound: Bound) -> tuple[list[Any], list[Any]]:
    needed = bound.needed(tuple(not isinstance(tangent, ad.Zero) for tangent in tangents))
    varying = bound.varying(needed)
    if not any(needed):
        results = _call_p.bind(*arrays, bound=bound)
        return results, [_zero(result) for result in results]
    passes = divide(bound.operator, needed, bound.has_x64)
    results = _call_p.bind(*arrays, bound=bound.to(passes.forward))
    values, outputs = [*arrays, *results], results[: len(varying)]
    saved = [values[at] for at in passes.saved]
    found = iter(_tangent_p.bind(*saved, *compress(tangents, needed), bound=bound, passes=passes))
    return outputs, [next(found) if varies else _zero(out) for out, varies in zip(outputs, varying, strict=True)]


def _zero(array: Any) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _tangent_types(*_: Any, bound: Bound, passes: Passes) -> list[Any]:
    return list(compress(bound.result_types(), bound.varying(passes.needed)))


def _pull_back(heads: Sequence[Any], *operands: Any, bound: Bound, passes: Passes) -> list[Any]:
    saved = operands[: len(passes.saved)]
    is_given = [not isinstance(head, ad.Zero) for head in heads]
    flags = iter(is_given)
    headed = tuple(varies and next(flags) for varies in bound.varying(passes.needed))
    reached = bound.operator.reached(passes.needed, headed)
    if not any(reached):
        return [None] * len(operands)
    gradients = iter(_call_p.bind(*saved, *compress(heads, is_given), bound=bound.to(passes.backward(headed))))
    return [*(None for _ in saved), *(next(gradients) if has else None for has in compress(reached, passes.needed))]


def _push_forward(*operands: Any, bound: Bound, passes: Passes) -> Any:
    found = _call_p.bind(*operands, bound=bound.to(passes.tangent()))
    return list(compress(found, compress(bound.varying(passes.needed), bound.operator.varying(passes.needed))))


def _batch_tangent(_: Any, operands: Sequence[Any], axes: Sequence[int | None], **params: Any) -> tuple[Any, list[Any]]:
    if all(axis is None for axis in axes):
        results = _tangent_p.bind(*operands, **params)
        return results, [None] * len(results)
    results = jax.vmap(functools.partial(_push_forward, **params), tuple(axes))(*operands)
    return results, [0] * len(results)


def _differentiate_tangent(operands: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    filled = [ad.instantiate_zeros(tangent) for tangent in tangents]  # type: ignore[no-untyped-call, unused-ignore]
    return jax.jvp(functools.partial(_push_forward, **params), list(operands), filled)


_call_p.multiple_results = True
_call_p.def_impl(functools.partial(xla.apply_primitive, _call_p))
_call_p.def_abstract_eval(lambda *_, bound: bound.result_types())
mlir.register_lowering(_call_p, lowering.custom_call)
batching.fancy_primitive_batchers[_call_p] = _batch
ad.primitive_jvps[_call_p] = _differentiate

_tangent_p.multiple_results = True
_tangent_p.def_impl(_push_forward)
_tangent_p.def_abstract_eval(_tangent_types)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_push_forward))
batching.fancy_primitive_batchers[_tangent_p] = _batch_tangent
ad.primitive_jvps[_tangent_p] = _differentiate_tangent
ad.primitive_transposes[_tangent_p] = _pull_back
