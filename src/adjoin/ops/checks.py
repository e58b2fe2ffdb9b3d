"""Checks of the operators' arguments. Each error names the argument, and says what is allowed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from adjoin import te, topi
from adjoin.errors import ArgumentError, DTypeError, ShapeError, TraceError
from adjoin.ir import build, dtypes, graph, printer
from adjoin.language import sizes
from adjoin.language.foreign import Foreign
from adjoin.language.operators import Operators
from adjoin.language.scalar import SCALARS, Expr, scalar
from adjoin.language.tensor import Tensor, as_node

# Numbers alone take the first dtype that is allowed.
WIDE_FLOATS = ("float32", "float64")
FLOATS = (*WIDE_FLOATS, "float16", "bfloat16")
INTEGERS = tuple(name for name, dtype in dtypes.BY_NAME.items() if dtype.is_integer)
ANY_DTYPE = (*FLOATS, *INTEGERS, "bool")


def _alternatives(items: Sequence[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} or {last}" if first else last


def _is_number(value: Any) -> bool:
    return isinstance(value, SCALARS) and scalar(value).weak


def _node(name: str, value: Any) -> graph.Tensor:
    if not isinstance(value, (Operators, np.ndarray, Foreign, *SCALARS)):
        raise TraceError(f"{name!r} is {value!r:.80}. Give a tensor or an array.")
    return as_node(value)


def widened(allowed: Sequence[str] = FLOATS, /, **arguments: Any) -> tuple[str, list[Tensor]]:
    """The one dtype of the arguments, and each of them in the dtype to compute in. A number takes the others' dtype.

    Each result is a new stage with its argument's name. So later checks can name the argument, and a gradient with
    respect to it takes no path through another argument, even one that is the same tensor.
    """
    nodes = {name: _node(name, value) for name, value in arguments.items() if not _is_number(value)}
    for name, node in nodes.items():
        if node.dtype.name not in allowed:
            raise DTypeError(f"{name!r} is {node.dtype}. Give {_alternatives(allowed)}.")
    first = next(iter(nodes), None)
    dtype = nodes[first].dtype if first else dtypes.parse(allowed[0])
    for name, node in nodes.items():
        if node.dtype is not dtype:
            raise DTypeError(f"{name!r} is {node.dtype}, but {first!r} is {dtype}. Give them one dtype.")

    def stage(name: str, value: Any) -> Tensor:
        if name not in nodes and not dtype.is_float and not _holds(dtype, scalar(value)):
            raise DTypeError(f"{name!r} is a number that {dtype} cannot hold. Give an integer in its range.")
        node = nodes.get(name) or as_node(te.const(value, dtype.arithmetic))
        return Tensor(graph.tabulate(name, node.shape, lambda *i: build.cast(node(*i), dtype.arithmetic)))

    return dtype.name, [stage(name, value) for name, value in arguments.items()]


def _holds(dtype: dtypes.DType, number: Expr) -> bool:
    low, high = number.node.interval
    return not number.element.is_float and dtype.lowest <= low and high <= dtype.highest


def alike(allowed: Sequence[str] = FLOATS, /, **arguments: Any) -> tuple[str, list[Tensor]]:
    """As `widened`, for arguments that must have one shape."""
    dtype, tensors = widened(allowed, **arguments)
    for tensor in tensors[1:]:
        shape(tensor, tensors[0].shape, like=tensors[0])
    return dtype, tensors


def broadcast(allowed: Sequence[str] = FLOATS, /, **arguments: Any) -> tuple[str, list[Tensor]]:
    """As `widened`, with the arguments broadcast to one shape."""
    dtype, tensors = widened(allowed, **arguments)
    return dtype, spread(*tensors)


def spread(*tensors: Tensor) -> list[Tensor]:
    """The tensors broadcast to one shape, under their own names."""
    full = sizes.broadcast([tensor.node for tensor in tensors])
    return [Tensor(graph.tabulate(t.name, full, topi.broadcast_to(t, sizes.public(full)).node)) for t in tensors]


def has_shape(tensor: Tensor, wanted: Sequence[Any]) -> bool:
    return sizes.shapes_agree(tensor.node.shape, sizes.shape(wanted, repr(tensor.name)))


def shape(tensor: Tensor, *allowed: Sequence[Any], like: Tensor | None = None) -> None:
    """`like` is the argument that the allowed shapes follow from."""
    if not any(has_shape(tensor, wanted) for wanted in allowed):
        shown = dict.fromkeys(printer.show_shape(sizes.shape(wanted, repr(tensor.name))) for wanted in allowed)
        reason = "" if like is None else f", which does not fit {sizes.describe(like.node)}"
        raise ShapeError(f"{_has(tensor)}{reason}. Give the shape {_alternatives(list(shown))}.")


def _has(tensor: Tensor) -> str:
    return f"{tensor.name!r} has the shape {printer.show_shape(tensor.node.shape)}"


def axes(tensor: Tensor, *forms: str) -> tuple[Any, ...]:
    """The shape, which must fit one of `forms`. In a form such as "n, 4" a name stands for any size."""
    for form in forms:
        parts = form.split(", ")
        if len(parts) == tensor.ndim:
            wanted = [int(part) if part.isdigit() else size for part, size in zip(parts, tensor.shape, strict=True)]
            if has_shape(tensor, wanted):
                return tensor.shape
    raise ShapeError(f"{_has(tensor)}. Give the shape {_alternatives([f'({form})' for form in forms])}.")


def least_rank(tensor: Tensor, rank: int) -> None:
    if tensor.ndim < rank:
        raise ShapeError(f"{_has(tensor)}. Give one of rank {rank} or more.")


def axis(name: str, value: Any, of: Tensor) -> int:
    return sizes.axis(value, of.ndim, f"for {name!r}, {sizes.describe(of.node)}")


def size(name: str, value: Any, least: int = 0) -> Any:
    """A count, which may be a symbolic size."""
    return value if isinstance(value, Expr) and value.is_index else integer(name, value, least)


def _refuse(name: str, value: Any, allowed: str) -> ArgumentError:
    if isinstance(value, Operators):
        return ArgumentError(
            f"{name!r} is not known until the compiled code runs. Give {allowed}; "
            "if it is an argument of a jitted function, name it in static=."
        )
    return ArgumentError(f"{name!r} is {value!r:.80}. Give {allowed}.")


def _is_known(value: Any, kind: Any) -> bool:
    """A float argument of a jitted function passes for a float, but has no value yet."""
    return isinstance(value, kind) and not isinstance(value, bool | Operators)


def choice(name: str, value: Any, allowed: Sequence[str | int]) -> None:
    if not _is_known(value, str | Real) or value not in allowed:
        raise _refuse(name, value, _alternatives([repr(one) for one in allowed]))


def dtype(name: str, value: Any, allowed: Sequence[str]) -> str:
    try:
        parsed = dtypes.parse(value).name
    except DTypeError:
        parsed = None
    if parsed is None or parsed not in allowed:
        raise DTypeError(f"{name!r} is {value!r:.80}. Give {_alternatives(allowed)}.")
    return parsed


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _refuse(name, value, "True or False")
    return bool(value)


def both_or_neither(**pair: Any) -> bool:
    """Whether two optional arguments are given."""
    given = [name for name, value in pair.items() if value is not None]
    if len(given) == 1:
        [missing] = pair.keys() - given
        raise ArgumentError(f"{given[0]!r} is given without {missing!r}. Give both or neither.")
    return bool(given)


def integer(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise _refuse(name, value, f"an integer {limits}")
    return int(value)


def integers(name: str, value: Any, meanings: str) -> tuple[Any, ...]:
    """A size for each name in `meanings`, such as "height, width"."""
    if not isinstance(value, tuple | list) or len(value) != len(meanings.split(", ")):
        raise _refuse(name, value, f"a tuple ({meanings})")
    return tuple(size(f"{name}[{at}]", item) for at, item in enumerate(value))


def divisor(name: str, value: float, of: Tensor) -> float:
    """A positive number that the dtype of `of` holds, as it does the reciprocal."""
    smallest = float(np.finfo(of.dtype).smallest_normal)
    if not smallest <= value <= 1 / smallest:
        raise ArgumentError(f"{name} is {value:g}. In {of.dtype}, keep it from {smallest:.2g} to {1 / smallest:.2g}.")
    return value


def held(name: str, value: float, of: Tensor) -> float:
    """A number that does not overflow in the dtype of `of`."""
    largest = float(np.finfo(of.dtype).max)
    if abs(value) > largest:
        raise ArgumentError(f"{name!r} is {value:g}. In {of.dtype}, keep it from {-largest:.2g} to {largest:.2g}.")
    return value


def number(name: str, value: Any, *, above: float = -math.inf, least: float = -math.inf) -> float:
    real = float(value) if _is_known(value, Real) else math.nan
    if above < real < math.inf and least <= real:
        return real
    limit = f" above {above:g}" if above > -math.inf else f" of {least:g} or more" if least > -math.inf else ""
    raise _refuse(name, value, f"a finite number{limit}")
