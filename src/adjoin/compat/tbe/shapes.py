"""TBE's arithmetic on shapes and axes. Entry points use it to give their placeholders as few axes as they can."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from adjoin.compat import checks
from adjoin.compat.checks import require


def scalar2tensor_one(shape: Any) -> Any:
    return shape if checks.extents(shape) else [1]


def is_scalar(shape: Any) -> bool:
    return checks.extents(shape) == [1]


def squeeze_shape(shape: Any) -> list[int]:
    return [size for size in checks.positive_extents(shape) if size != 1] or [1]


def axis_check(shape_len: int, axis: Any) -> Any:
    """The axis counted from 0; for several, a sorted list of the distinct ones. As in TBE, a list is rewritten too."""
    if isinstance(axis, list | tuple):
        counted = [axis_check(shape_len, one) for one in axis]
        if isinstance(axis, list):
            axis[:] = counted
        return sorted(set(counted))
    is_axis = isinstance(axis, int) and -shape_len <= axis < shape_len
    require(is_axis, f"the axis is {axis!r:.80}. Give an integer from {-shape_len} to {shape_len - 1}.")
    return axis % shape_len


def wrap_axes_to_positive(axes: Any, rank: int) -> list[int]:
    return [axis_check(rank, axis) for axis in (axes if isinstance(axes, list | tuple) else [axes])]


def axis_transform_5d(axis: int, data_format: str) -> int:
    """Where an axis of an image lies in NC1HWC0. As in TBE, NHWC's axes -2 and -3 need no change."""
    if data_format == "NHWC":
        return {1: 2, 2: 3, 3: 1, -1: -4, -4: -5}.get(axis, axis)
    return axis - 1 if data_format == "NCHW" and axis < 0 else axis


def shape_refine(shape: Any, reduce_axis: Any = None, keep_dims: bool = True) -> Any:
    """The shape without its 1s, and where the reduced axes then lie.

    Nothing changes if a reduced axis has the size 1; or, without `keep_dims`, if all of them have.
    """
    if reduce_axis is None:
        return squeeze_shape(shape)
    sizes = checks.positive_extents(shape)
    axes = wrap_axes_to_positive(reduce_axis, len(sizes))
    if (any if keep_dims else all)(sizes[axis] == 1 for axis in axes):
        return shape, reduce_axis if isinstance(reduce_axis, list | tuple) else [reduce_axis]
    return squeeze_shape(sizes), [axis - sizes[:axis].count(1) for axis in sorted(axes) if sizes[axis] != 1]


def _runs(positions: Sequence[int], axes: Sequence[int]) -> list[list[int]]:
    """The positions, cut wherever a reduced axis meets one that is kept."""
    return [list(run) for _, run in itertools.groupby(positions, lambda at: at in axes)]


def simplify_axis_shape(shape: Any, axis: Any) -> tuple[list[int], list[int]]:
    """The shape with neighbours merged if both are reduced or both kept, and where the reduced axes then lie."""
    sizes = checks.positive_extents(shape)
    is_plain = isinstance(axis, list | tuple | range) and list(axis) == axis_check(len(sizes), tuple(axis))
    require(is_plain, f"the axes are {axis!r:.80}. Give a rising list, counted from 0, as axis_check makes.")
    require(bool(sizes), "the shape is (). Give one axis or more, as scalar2tensor_one does.")
    if not axis:  # TBE then keeps the first axis alone, and reduces it
        return sizes[:1], [0]
    runs = _runs(range(len(sizes)), axis)
    return [math.prod(sizes[at] for at in run) for run in runs], [n for n, run in enumerate(runs) if run[0] in axis]


def refine_shape_axes(shape: Any, axes: Any) -> tuple[Any, Any]:
    """As `simplify_axis_shape`, without the 1s. But as in TBE, each axis keeps the number that it had in `shape`."""
    sizes = checks.positive_extents(shape)
    if len(sizes) == 1:
        return shape, axes
    reduced = wrap_axes_to_positive(axes, len(sizes))
    runs = _runs([at for at, size in enumerate(sizes) if size != 1], reduced)
    return [math.prod(sizes[at] for at in run) for run in runs] or [1], [run[0] for run in runs if run[0] in reduced]


def refine_shapes_for_broadcast(shape1: Any, shape2: Any) -> tuple[list[int], list[int]]:
    """The two shapes with the fewest axes that broadcast as these do."""
    a, b, _ = checks.broadcast_shapes(shape1, shape2)
    pairs = [pair for pair in zip(a, b, strict=True) if pair != (1, 1)] or [(1, 1)]
    runs = [list(run) for _, run in itertools.groupby(pairs, lambda pair: (pair[0] == 1, pair[1] == 1))]
    return [math.prod(x for x, _ in run) for run in runs], [math.prod(y for _, y in run) for run in runs]
