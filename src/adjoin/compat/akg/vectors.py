"""`akg.lang.cce`: TBE's vector functions, but for those to which AKG's source gives another meaning."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from adjoin import te, topi
from adjoin.compat.checks import require
from adjoin.compat.tbe import casts, vectors
from adjoin.compat.tbe.vectors import elementwise
from adjoin.compat.tvm import language
from adjoin.language import sizes
from adjoin.language.reduction import Axis
from adjoin.language.tensor import Tensor, as_node, listed
from adjoin.ops.reductions import to_every_tie


def _reduction(name: str, reducer: Callable[..., Any]) -> Callable[..., Tensor]:
    def function(raw_tensor: Any, axis: Any, keepdims: bool = False, priority_flag: Any = None) -> Tensor:
        """One stage, in which the last axis stays, with the size 1, even if it is reduced."""
        x = Tensor(as_node(raw_tensor))
        if x.dtype in casts.CONVERTIBLE and x.dtype not in casts.FLOATS:
            x = x.astype("float16")
        over = {at: te.reduce_axis((0, x.shape[at]), f"k{at}") for at in sorted(sizes.axes(axis, x.ndim, str(x)))}
        if not over:
            return x
        kept = [at for at in range(x.ndim) if keepdims or at not in over or at == x.ndim - 1]

        def element(*i: Any) -> Any:
            indices = dict(zip(kept, i, strict=True)) | over
            return reducer(x(*(indices[at] for at in range(x.ndim))), axis=list(over.values()))

        result: Tensor = te.compute([1 if at in over else x.shape[at] for at in kept], element, name=name)
        return to_every_tie(result, x, axis) if reducer is te.max else result

    return function


def cast_to(data: Any, dtype: str, f1628_int_flag: bool = False) -> Tensor:
    return vectors.cast_to(data, dtype, f1628_int_flag)


def _choice(name: str, test: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda lhs, rhs: elementwise(name, lambda a, b: te.if_then_else(test(a > 0, b > 0), a, b), [lhs, rhs])


def _instruction(name: str, formula: Callable[..., Any]) -> Callable[..., Any]:
    """Of elements, or of whole tensors."""
    return lambda x, y, z: elementwise(name, formula, [x, y, z]) if isinstance(x, Tensor) else formula(x, y, z)


def _search(name: str, beats: Callable[[Any, Any], Any], worst: Callable[[str], Any]) -> Callable[..., NoReturn]:
    """The position of the first extreme. It is int32, where AKG passes it through the dtype of the items."""

    def combine(best: Any, item: Any) -> Any:
        return [te.if_then_else(beats(item[1], best[1]), new, old) for new, old in zip(item, best, strict=True)]

    def reduce(expr: Any, axis: Any, where: Any) -> Any:
        axes = listed(axis)
        require(len(axes) == 1 and isinstance(axes[0], Axis), f"{name} got axis={axis!r}. Give one reduction axis.")
        reducer = te.comm_reducer(combine, lambda _, dtype: (0, worst(dtype)), name)
        return reducer((Axis(axes[0].variable).astype("int32"), expr), axis, where)[0]

    def instruction(x: Any, y: Any) -> NoReturn:
        raise language.ReducingInstruction(name, reduce)

    return instruction


FUNCTIONS: dict[str, Any] = {
    **vectors.FUNCTIONS,
    **{name: _reduction(name, language.sum) for name in ("sum", "reduce_sum")},
    "reduce_max": _reduction("reduce_max", te.max),
    "reduce_min": _reduction("reduce_min", te.min),
    "cast_to": cast_to,
    "vmadd": _instruction("vmadd", lambda x, y, z: x * y + z),
    "vmla": _instruction("vmla", lambda x, y, z: x + y * z),
    "vmaddrelu": lambda x, y, z: elementwise("vmaddrelu", lambda x, y, z: topi.nn.relu(x * y + z), [x, y, z]),
    "cast": lambda raw_tensor, dst_dtype: topi.cast(raw_tensor, dst_dtype.lower()),
    # Instructions, which take elements.
    **{name: getattr(te, name) for name in ("sin", "cos", "sinh", "cosh")},
    "fnot": topi.bitwise_not,
    "divide_var": lambda data, divisor: data / divisor,
    "fargmax": _search("fargmax", operator.gt, te.min_value),
    "fargmin": _search("fargmin", operator.lt, te.max_value),
    "mmad": language.sum,
    # These three do not work on bits.
    "vnot": lambda raw_tensor: elementwise("vnot", topi.negative, [raw_tensor]),
    "vand": _choice("vand", te.all),
    "vor": _choice("vor", te.any),
}
