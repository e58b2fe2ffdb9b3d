"""Reductions

`axis` is an axis, a tuple of them, or None for all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from adjoin import te, topi
from adjoin.ir import graph
from adjoin.language.tensor import Data, Tensor
from adjoin.numpy.operands import provided
from adjoin.ops import checks
from adjoin.ops.define import operator

Axes = int | tuple[int, ...] | None


@operator
def tensor_max(x: Data, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """The maximum, or NaN if there is one. Ties share its gradient equally."""
    dtype, [x] = checks.widened(x=x)
    return topi.max(x, axis, checks.flag("keep_dims", keep_dims)).astype(dtype)


def to_every_tie(peak: Tensor, x: Tensor, axis: Any) -> Tensor:
    """`peak`, the maximum of `x` with any of the reduced axes kept, with a gradient that gives each tie all of it.

    It stays one stage that reads `x`, as scripts that schedule it expect.
    """
    kept = topi.max(x, axis, keepdims=True).shape

    def adjoints(heads: Sequence[graph.Tensor | None]) -> list[graph.Tensor]:
        best, head = (topi.reshape(Tensor(t), kept) for t in (*rule.outputs, *heads) if t)
        return [topi.where(x == best, head, 0).node]

    rule = graph.GradientRule("reduce_max", (x.node,), adjoints)
    rule.outputs = replace(peak.node.stage, rule=rule).outputs
    return Tensor(rule.outputs[0])


@operator
def reduce_max(data: Data, axis: Axes = None, keepdims: bool = False) -> Any:
    """The maximum, with AKG's gradient: each tie gets the whole of the incoming one, so their sum is more than it."""
    dtype, [x] = checks.widened(data=data)
    peak = to_every_tie(topi.max(x, axis, keepdims=True), x, axis)
    return (peak if checks.flag("keepdims", keepdims) else topi.squeeze(peak, axis)).astype(dtype)


@operator
def reduce_max_ad(head: Data, data: Data, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The gradient of `reduce_max`: `head`, which has the maximum's shape, wherever `data` equals its maximum."""
    dtype, [x, g] = checks.widened(data=data, head=head)
    peak = reduce_max(x, axis, keepdims)
    checks.shape(g, peak.shape, like=x)
    return te.gradient(peak, [x], g)[0].astype(dtype)


@operator
def segment_max(data: Data, segment_ids: Data, num_segments: int) -> Tensor:
    """The maximum of each segment's rows, in the shape (num_segments, …). An empty segment gives 0.

    `segment_ids` has an integer for each row of `data`, in any order. One that is out of range raises `BoundsError`.
    Ties share the gradient equally.
    """
    dtype, [x] = checks.widened(data=data)
    _, [ids] = checks.widened(checks.INTEGERS, segment_ids=segment_ids)
    checks.least_rank(x, 1)
    checks.shape(ids, x.shape[:1], like=x)
    shape = checks.size("num_segments", num_segments), *x.shape[1:]
    return te.scatter(shape, x, lambda row, *rest: (ids[row], *rest), "max", name="segment_max").astype(dtype)


@operator
def histogram_fixed_width_d(x: Data, range: Data, nbins: int, dtype: str = "int32") -> Tensor:
    """How many elements fall in each of `nbins` equal bins. Also int32.

    `range` is a tensor (lo, hi), finite and with lo below hi; any other raises `BoundsError`. The bin is
    `floor(nbins * (x - lo) / (hi - lo))`; outliers count in the end bins, and NaN in none. The counts are "int32" or
    "int64", as `dtype` says.
    """
    nbins = checks.integer("nbins", nbins, 1, 2**31 - 1)
    dtype = checks.dtype("dtype", dtype, ("int32", "int64"))
    given, [x, ends] = checks.widened((*checks.FLOATS, "int32"), x=x, range=range)
    checks.shape(ends, (2,))
    is_range = (ends[:1] < ends[1:]) & topi.isfinite(ends[:1]) & topi.isfinite(ends[1:])
    ends = provided(ends, is_range, "the 'range' of a histogram is not usable. Give finite ends, the lower first.")
    lo, hi = ends[0], ends[1]
    if given == "int32":  # exactly, which no float could
        bins = nbins * (x.astype("int64") - lo) // (hi.astype("int64") - lo)
    else:
        # A power of two changes no bin, and keeps the widest ranges from overflowing.
        scale = te.if_then_else(te.max(abs(lo), abs(hi)) > 2.0**90, 2.0**-34, 1).astype(x.dtype)
        bins = (nbins * (x * scale - lo * scale) / (hi * scale - lo * scale)).astype("int32")
    bins = topi.clip(bins, 0, nbins - 1)
    return te.scatter((nbins,), (x == x).astype(dtype), lambda *i: bins[i], name="histogram", dtype=dtype)
