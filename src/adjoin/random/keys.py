"""Keys, and the hash of a key and a position, from which every draw is made.

Outside a jitted function, a key that has a value gives NumPy arrays. So a new one is an argument like any other, and a
loop that splits a key again and again leaves no graph behind.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adjoin import te
from adjoin.errors import DTypeError, ShapeError
from adjoin.ir import dtypes, graph, index, operations
from adjoin.ir import expr as ir
from adjoin.ir.dtypes import UINT32
from adjoin.language import foreign, sizes, stages, tracing
from adjoin.language.methods import Array
from adjoin.language.scalar import Expr, apply, check_integer, is_integer, of_index
from adjoin.language.tensor import Tensor, as_node, as_tensor, is_array

_WORDS = "threefry_high", "threefry_low"


def checked(key: Any) -> Any:
    """The key, as a NumPy array or a tensor."""
    advice = "Make one with adjoin.random.key(seed)"
    if isinstance(key, int | float | np.generic | None):
        raise DTypeError(f"{key!r} is not a key. {advice}.")
    [key] = foreign.captured([key])
    key = key if is_array(key) else as_tensor(key)
    if key.dtype != "uint32":
        raise DTypeError(f"a key is a uint32 array of 2, but this one is {key.dtype}. {advice}.")
    if key.ndim != 1 or not sizes.agree(sizes.size(key.shape[0], "the key"), index.of(2)):
        raise ShapeError(
            f"a key is a uint32 array of 2, but this one has the shape {key.shape}. Of several keys take one, or map "
            "over them with adjoin.vmap."
        )
    return key


def words(key: graph.Tensor, position: ir.Expr) -> list[Expr]:
    """The two uint32 that a key gives at a position."""
    counter = (of_index(part).astype(UINT32) for part in (index.floordiv(position, 2**32), position))
    return _hashed(key, *counter)


def _hashed(key: graph.Tensor, high: Expr, low: Expr) -> list[Expr]:
    return [apply(name, Expr(key(index.ZERO)), Expr(key(index.ONE)), high, low) for name in _WORDS]


def _hashed_now(key: Any, counters: Any) -> Any:
    given = *np.asarray(key), (counters >> 32).astype(np.uint32), counters.astype(np.uint32)
    return np.stack([operations.evaluate(name, UINT32, *given) for name in _WORDS], axis=-1)


def _are_values(*operands: Any) -> bool:
    return not tracing.current().is_jitted and all(a.is_known for a in operands if isinstance(a, Array))


def _keys(axes: tuple[ir.Var, ...], high: Expr, low: Expr) -> Tensor:
    word = ir.Var("word", index.of(2))
    return Tensor(stages.define("key", (*axes, word), [apply("select", of_index(word) < 1, high, low)]).outputs[0])


def _integer(value: Any, what: str) -> Any:
    """One integer: Python's, or an expression."""
    if is_integer(value):
        check_integer(value, dtypes.INT64 if value < 0 else dtypes.UINT64)
        return value
    tensor = as_tensor(value)
    if tensor.dtype.kind not in "iu":
        raise DTypeError(f"{what} must be an integer, but it is {tensor.dtype}. Convert it, or give another.")
    if tensor.ndim:
        raise ShapeError(f"{what} must be one integer, but it has the shape {tensor.shape}. Use adjoin.vmap for many.")
    return np.asarray(tensor)[()] if _are_values(tensor) else tensor()


def key(seed: Any) -> Any:
    """The key for an integer, which may be a tensor."""
    seed = _integer(seed, "the seed")
    is_wide = isinstance(seed, int) or seed.itemsize == 8
    if isinstance(seed, Expr):
        return _keys((), (seed >> 32).astype(UINT32) if is_wide else te.const(0, UINT32), seed.astype(UINT32))
    return np.array([(int(seed) >> 32) % 2**32 if is_wide else 0, int(seed) % 2**32], np.uint32)


def split(key: Any, num: Any = 2) -> Any:
    """`num` new keys, along the first axis. `num` may be a shape."""
    key, shape = checked(key), sizes.shape(num, "num= of split")
    if _are_values(key) and not any(extent.free for extent in shape):
        counts = sizes.public(shape)
        return _hashed_now(key, np.arange(math.prod(counts), dtype=np.uint64).reshape(counts))
    axes = graph.axes_for(shape)
    return _keys(axes, *words(as_node(key), index.flatten(axes, shape)))


def fold_in(key: Any, data: Any) -> Any:
    """A new key for each value of the integer `data`, of which the last 32 bits count."""
    key, data = checked(key), _integer(data, "data= of fold_in")
    if not isinstance(data, Expr):
        check_integer(data, UINT32)  # or two numbers would silently give one key
    if _are_values(key, data):
        return _hashed_now(key, np.uint64(data))
    return _keys((), *_hashed(as_node(key), te.const(0, UINT32), te.const(data).astype(UINT32)))
