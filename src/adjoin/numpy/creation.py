"""Tensors made from numbers. With no `dtype`, floats have the default float dtype and integers int64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adjoin import te
from adjoin.errors import ArgumentError
from adjoin.ir import dtypes, graph, index
from adjoin.ir.expr import Const
from adjoin.language import foreign, nesting, sizes, stages
from adjoin.language.methods import Array
from adjoin.language.scalar import SCALARS, Expr, of_index, scalar
from adjoin.language.tensor import Tensor, as_tensor, is_complex
from adjoin.numpy import joining, layout, operands
from adjoin.numpy.operands import converted, or_default, own


def asarray(a: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor for a number, an array, or nested lists of those. A tensor is itself, unless `copy`."""
    if isinstance(a, list | tuple | range):
        made = _from_lists(a, dtype)
    elif isinstance(a, Tensor):
        made = a if dtype is None else a.astype(dtype, copy=False)
    else:
        given = a if isinstance(a, Array | np.ndarray) or type(a) in (bool, int, float, complex) else _as_numpy(a)
        made = as_tensor(given) if dtype is None else converted(given, dtype)
    if copy is False and made is not a:
        raise ArgumentError(f"asarray cannot make {made} without a copy. Leave out copy=False.")
    return made.copy() if copy else made


def _as_numpy(value: Any) -> Any:
    """NumPy's scalars keep their dtypes."""
    return np.asarray(value) if isinstance(value, np.generic | memoryview) else foreign.captured([value])[0]


def _from_lists(items: Any, dtype: Any) -> Tensor:
    if nesting.holds(items, foreign.Foreign):
        items = nesting.map_leaves(lambda leaf, _: foreign.captured([leaf])[0], items)
    if nesting.holds(items, Array):
        return joining.stack(items if dtype is None else [asarray(item, dtype) for item in items])
    wanted = None if dtype is None else operands.real_dtype(dtype)
    leaves = nesting.leaves(items, "").values()
    if any(map(is_complex, leaves)):
        parts = (nesting.map_leaves(lambda z, _, part=part: part(z), items) for part in (np.real, np.imag))  # type: ignore[misc]
        made = Tensor(*(stages.converted(stages.literal(part), dtypes.FLOAT64) for part in parts))
    else:
        made = Tensor(stages.literal(items, wanted))
    if dtype is None and made.dtype.kind in "fc":
        typed = [np.asarray(leaf) for leaf in leaves if isinstance(leaf, np.ndarray | np.generic)]
        dtype = operands.common([*{array.dtype: array for array in typed}.values(), 1j if is_complex(made) else 0.0])
    return made if dtype is None else made.astype(dtype)


def array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Tensor:
    """As `asarray`, but a copy by default, and with at least `ndmin` axes."""
    made = asarray(object, dtype, copy=copy)
    missing = operands.integer("ndmin", ndmin) - made.ndim
    return layout.expand_dims(made, range(missing)) if missing > 0 else made


def copy(a: Any) -> Tensor:
    """The same values, which an update of `a` in place leaves alone."""
    return asarray(a, copy=True)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor with the values of an array in the CPU's memory."""
    return asarray(x, copy=copy)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    """`x` in another dtype. From a float to an integer it truncates and saturates, and NaN gives 0."""
    return (x if isinstance(x, Expr) else asarray(x)).astype(dtype, copy=copy)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor with every element `fill_value`, which may be a tensor that broadcasts to the shape."""
    extents = sizes.shape(shape, "'full'")
    if dtype is None:
        dtype = asarray(fill_value).dtype
    if len(dtypes.parse_parts(dtype)) == 1 and isinstance(fill_value, SCALARS):
        return Tensor(stages.define("full", graph.axes_for(extents), [te.const(fill_value, dtype)]).outputs[0])
    return own(layout.broadcast_to(asarray(fill_value, dtype), sizes.public(extents)))


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0, or_default(dtype))


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1, or_default(dtype))


def full_like(a: Any, /, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """As `full`, with the shape and the dtype of `a` by default."""
    like = a if isinstance(a, Array) else asarray(a)
    return full(like.shape if shape is None else shape, fill_value, like.dtype if dtype is None else dtype)


def zeros_like(a: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """Zeros, with the shape and the dtype of `a` by default."""
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    """Ones, with the shape and the dtype of `a` by default."""
    return full_like(a, 1, dtype, shape=shape)


def _exact(value: Any) -> Expr:
    """A typed integer constant becomes an index, since the distance between two could wrap."""
    number = scalar(operands.constant(value) if isinstance(value, Array) and not isinstance(value, float) else value)
    return scalar(number.value) if isinstance(number.node, Const) and number.element.is_integer else number


def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Tensor:
    """`start`, `start + step`, … up to but not including `stop`. With one argument, from 0 up to it."""
    first, last, stride = map(_exact, (0, start, step) if stop is None else (start, stop, step))
    if dtype is None:
        dtype = or_default(None) if any(v.element.is_float for v in (first, last, stride)) else dtypes.INT64
    distance = (last - first).node
    if not isinstance(stride.node, Const) or not 0 < abs(stride.node.value) < math.inf:
        raise ArgumentError(f"arange has the step {stride}. Give a finite constant that is not 0.")
    if all(isinstance(v.node, Const) and v.element.is_integer for v in (first, last, stride)):
        count: Any = max(-((first.value - last.value) // stride.value), 0)
    elif first.is_index and last.is_index and stride.is_index:
        sign = 1 if stride.node.value > 0 else -1
        length = index.ceildiv(index.mul(distance, sign), stride.node.value * sign)
        count = of_index(length if length.free else index.maximum(length, 0))
    elif isinstance(distance, Const) and math.isfinite(distance.value / stride.node.value):
        count = max(math.ceil(distance.value / stride.node.value), 0)
    else:
        raise ArgumentError(f"arange from {first} to {last} has no known length. Give constants or integer sizes.")
    part = operands.real_dtype(dtype)
    return own(te.compute((count,), lambda i: (first + i * stride).astype(part), name="arange")).astype(dtype)


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A matrix with ones on its `k`-th diagonal, and zeros elsewhere."""
    k = operands.offset("k of eye", k)
    return own(te.compute((N, N if M is None else M), lambda i, j: j == i + k, name="eye")).astype(or_default(dtype))


def identity(n: Any, dtype: Any = None) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype)
