"""AKG's maximum, whose gradient gives each tie the whole of the incoming one, and its three `reduce_max_ad` forms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from adjoin import ops, te, topi
from adjoin.compat.akg.autodiff import differentiate
from adjoin.compat.akg.building import build
from adjoin.compat.checks import require
from adjoin.compat.tvm.runtime import Module
from adjoin.ir import graph
from adjoin.language import sizes
from adjoin.language.tensor import Tensor, as_node

_SCRATCH = "local.UB"


def reduce_max(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """One stage that reads `data`, as scripts that schedule it expect. `ops.reduce_max` is several."""
    x = Tensor(as_node(data))
    return to_every_tie(topi.max(x, axis, keepdims), x, axis)


def to_every_tie(peak: Tensor, x: Tensor, axis: Any) -> Tensor:
    """`peak`, which is the maximum of `x` with any of the reduced axes kept, with AKG's gradient."""
    kept = topi.max(x, axis, keepdims=True).shape

    def adjoints(heads: Sequence[graph.Tensor | None]) -> list[graph.Tensor]:
        [head] = heads
        assert head is not None
        return [ops.reduce_max_ad(topi.reshape(Tensor(head), kept), x.astype(head.dtype), axis, True).node]

    rule = graph.GradientRule("reduce_max", (x.node,), adjoints)
    rule.outputs = replace(peak.node.stage, rule=rule).outputs
    return Tensor(rule.outputs[0])


def get_reduced_indices(*indices: Any, axis: Any, keepdims: bool) -> tuple[Any, ...]:
    """The indices, into a reduction over `axis`, of the element that `indices` go into."""
    reduced = sizes.axes(axis, len(indices), f"a tensor of rank {len(indices)}")
    return tuple(0 if at in reduced else i for at, i in enumerate(indices) if keepdims or at not in reduced)


def reduce_max_ad_optimized(head: Any, data: Any, axis: Any, keepdims: bool) -> Tensor:
    def rule(out: Tensor, inputs: list[Tensor], g: Tensor, ad_attrs: Any, new_pld_array: Any) -> list[Tensor]:
        return [ops.reduce_max_ad(g, inputs[0], axis, keepdims)]

    peak = topi.max(data, axis, keepdims)
    return differentiate(peak, [data], head, override={peak: ([data], rule)})[0]


def reduce_max_ad_optimized_manual_schedule(
    input_shape: Any, dtype: str, axis: Any, keepdims: bool, polyhedral: bool = True, attrs: Any = None
) -> Module:
    """A module of (head, data, out). Each tile of the first axis is copied to scratch, computed and copied back."""
    data = te.placeholder(input_shape, dtype, "data")
    tile = attrs.get("tile") if isinstance(attrs, Mapping) else None
    require(
        isinstance(tile, list | tuple) and 0 < len(tile) == data.ndim,
        f'attrs is {attrs!r:.80}. Give a dict whose "tile" has a factor for each axis of {data}.',
    )
    head = te.placeholder(topi.max(data, axis, keepdims).shape, dtype, "head")
    out = reduce_max_ad_optimized(head, data, axis, keepdims)

    s = te.create_schedule(out.op)
    stages = [Tensor(stage.outputs[0]) for stage in graph.stages([out.node])]
    tiled = [tensor for tensor in stages if tensor.op.reduce_axis]
    for source in (head, data):
        tiled.append(s.cache_read(source, _SCRATCH, [t for t in stages if source.node in t.node.stage.inputs]))
    tiled.append(s.cache_write(out, _SCRATCH))
    loops = [s[out].split(loop, factor) for loop, factor in zip(out.op.axis, attrs["tile"], strict=True)]
    for tensor in tiled:
        s[tensor].compute_at(s[out], loops[0][0])
        s[tensor].set_scope(_SCRATCH)
    return build(s, [head, data, out], "cce", name="reduce_max_ad_manual_schedule")
