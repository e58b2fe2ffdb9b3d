"""Reading elements at positions that tensors give."""

from __future__ import annotations

from typing import Any

from adjoin.errors import DTypeError
from adjoin.ir import build, dtypes, graph, index
from adjoin.ir.expr import Expr
from adjoin.language import sizes
from adjoin.language.tensor import Tensor, by_parts
from adjoin.numpy import creation, layout, operands
from adjoin.numpy.operands import along, axis_of, node, own, replaced


def _integers(indices: Any) -> Tensor:
    ids = creation.asarray(indices, "int64" if isinstance(indices, list | tuple) and not indices else None)
    if ids.dtype.kind not in "iu":
        raise DTypeError(f"the indices {ids.name!r} are {ids.dtype}. Cast them to an integer dtype with astype.")
    return ids


def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """The slices of `a` at `indices` along an axis; with no axis, the elements of the flattened `a`.

    A negative index counts from the end, and one out of range is an IndexError, unless `mode` is "clip" or "wrap".
    """
    if mode != "raise":
        return gathered(a, indices, axis, mode)
    x = own(a) if axis is not None else layout.ravel(own(a))
    return along(x, axis_of(x, axis or 0), _integers(indices))


@by_parts
def gathered(a: Any, indices: Any, axis: int | None, mode: str) -> Tensor:
    """As `take`, but no index counts from the end."""
    operands.choice("mode", mode, ("raise", "clip", "wrap"))
    x, ids = node(a), _integers(indices).node
    if axis is None and len(x.shape) != 1:
        flat = layout.ravel(Tensor(x)).node
        x = graph.tabulate(x.name, flat.shape, flat)
    at = sizes.axis(axis or 0, len(x.shape), sizes.describe(x))
    end = at + len(ids.shape)

    def element(*i: Expr) -> Expr:
        key = ids(*i[at:end])
        working = dtypes.UINT64 if key.dtype is dtypes.UINT64 else dtypes.INT64
        position, extent = build.cast(key, working), build.cast(x.shape[at], working)
        if mode == "clip":
            last = build.cast(index.sub(x.shape[at], 1), working)
            position = build.op("max", build.op("min", position, last), build.const(0, working))
        elif mode == "wrap":
            position = build.op("mod", position, extent)
        return x(*i[:at], build.cast(position, dtypes.INT64), *i[end:])

    return Tensor(graph.tabulate("take", replaced(x.shape, at, *ids.shape), element))
