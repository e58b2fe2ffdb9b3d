"""AKG's maximum, whose gradient gives each tie the whole of the incoming one, and its three `reduce_max_ad` forms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from adjoin import te, topi
from adjoin.compat.akg.autodiff import differentiate
from adjoin.compat.akg.building import build
from adjoin.compat.checks import require
from adjoin.compat.tvm.runtime import Module
from adjoin.ir import graph
from adjoin.language import sizes
from adjoin.language.tensor import Tensor, as_node
from adjoin.ops.reductions import to_every_tie

_SCRATCH = "local.UB"


def reduce_max(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """One stage that reads `data`, as scripts that schedule it expect. `ops.reduce_max` is several."""
    x = Tensor(as_node(data))
    return to_every_tie(topi.max(x, axis, keepdims), x, axis)


def get_reduced_indices(*indices: Any, axis: Any, keepdims: bool) -> tuple[Any, ...]:
    """The indices, into a reduction over `axis`, of the element that `indices` go into."""
    reduced = sizes.axes(axis, len(indices), f"a tensor of rank {len(indices)}")
    return tuple(0 if at in reduced else i for at, i in enumerate(indices) if keepdims or at not in reduced)


def reduce_max_ad_optimized(head: Any, data: Any, axis: Any, keepdims: bool) -> Tensor:
    return differentiate(reduce_max(data, axis, keepdims), [data], head)[0]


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
