"""TBE's checks of an entry point's arguments, and its arithmetic on shapes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from adjoin.compat import checks
from adjoin.compat.checks import require, the
from adjoin.compat.errors import CheckError

SHAPE_SIZE_LIMIT = 2**31
MOST_AXES = 8
DTYPES = ("float16", "float32", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool")
_LONGEST_NAME = 200


def check_shape(
    shape: Any,
    min_dim: int = 0,
    max_dim: int = SHAPE_SIZE_LIMIT,
    min_rank: int = 0,
    max_rank: int = MOST_AXES,
    min_size: int = 0,
    max_size: int = SHAPE_SIZE_LIMIT,
    param_name: str = "",
) -> None:
    sizes = checks.positive_extents(shape, param_name)
    what = f"{the('shape', param_name)} is {tuple(sizes)}"
    require(all(isinstance(size, int) for size in sizes), f"{what}. Give static sizes.")
    require(min_rank <= len(sizes) <= max_rank, f"{what}. Give from {min_rank} to {max_rank} axes.")
    require(all(min_dim <= size <= max_dim for size in sizes), f"{what}. Give sizes from {min_dim} to {max_dim}.")
    require(min_size <= math.prod(sizes) <= max_size, f"{what}. Give from {min_size} to {max_size} elements.")


def check_shape_size(shape: Any, limit: int = SHAPE_SIZE_LIMIT) -> int:
    """Gives the number of elements."""
    count: int = math.prod(checks.extents(shape))
    require(count <= limit, f"the shape {tuple(shape)} has {count} elements. Give at most {limit}.")
    return count


def check_shape_rule(shape: Any, min_dim: int = 1, max_dim: int = MOST_AXES, max_shape_num: int | None = None) -> None:
    """Here a "dim" is a rank."""
    sizes = checks.positive_extents(shape)
    require(min_dim <= len(sizes) <= max_dim, f"the shape is {tuple(sizes)}. Give from {min_dim} to {max_dim} axes.")
    if max_shape_num is not None:
        check_shape_size(sizes, max_shape_num)


def check_dtype(dtype: Any, check_list: Sequence[str] = DTYPES, param_name: str = "") -> None:
    checks.one_of(dtype, [check_list] if isinstance(check_list, str) else check_list, the("dtype", param_name))


def check_format(data_format: Any, check_list: Sequence[str], param_name: str = "") -> None:
    checks.one_of(data_format, check_list, the("format", param_name))


def check_kernel_name(kernel_name: Any) -> None:
    is_name = isinstance(kernel_name, str) and kernel_name.isascii() and kernel_name.isidentifier()
    require(
        is_name and len(kernel_name) <= _LONGEST_NAME,
        f"the kernel name is {kernel_name!r:.80}. Give up to {_LONGEST_NAME} letters, digits and underscores, "
        "with no digit first.",
    )


def check_descriptor(name: str, value: Any, keys: Sequence[str] = ("shape", "dtype")) -> None:
    is_complete = isinstance(value, Mapping) and all(key in value for key in keys)
    require(is_complete, f"{name!r} is {value!r:.80}. Give a dict with the keys {', '.join(keys)}.")


def check_input(name: str, value: Any) -> None:
    check_descriptor(name, value)
    check_shape(value["shape"], param_name=name)
    check_dtype(value["dtype"], param_name=name)


def compare_tensor_dict_key(dict1: Any, dict2: Any, dict_key: str) -> None:
    def plain(descriptor: Any) -> Any:
        check_descriptor("a descriptor", descriptor, [dict_key])
        value = descriptor[dict_key]
        return value.lower() if isinstance(value, str) else tuple(value) if isinstance(value, list) else value

    a, b = plain(dict1), plain(dict2)
    require(a == b, f"two descriptors differ in {dict_key!r}: {a!r} and {b!r}. Give them the same.")


def _optional(check: Callable[[str, Any], None]) -> Callable[[str, Any], None]:
    return lambda name, value: None if value is None else check(name, value)


def _of_type(kind: Any) -> Callable[[str, Any], None]:
    return functools.partial(checks.check_type, kind)


_LISTS = (list, tuple)
_ATTRIBUTES = {"INT": int, "FLOAT": (float, int), "STR": str, "BOOL": bool}
_ATTRIBUTES |= {f"LIST_{name}": (_LISTS, kind) for name, kind in _ATTRIBUTES.items()}
_REQUIRED = {"INPUT": check_input, "OUTPUT": _of_type(dict)}
_REQUIRED |= {f"ATTR_{name}": _of_type(kind) for name, kind in _ATTRIBUTES.items()}

# What `check_op_params` takes: each constant is its own check.
KINDS = {
    **{f"REQUIRED_{name}": check for name, check in _REQUIRED.items()},
    **{f"OPTION_{name}": _optional(check) for name, check in _REQUIRED.items()},
    **dict.fromkeys(("DYNAMIC_INPUT", "DYNAMIC_OUTPUT"), _of_type((_LISTS, dict))),
    "KERNEL_NAME": lambda name, value: check_kernel_name(value),
}


def check_op_params(*kinds: Callable[[str, Any], None]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return checks.checking(kinds)


def refuse(op_name: str, *details: Any) -> NoReturn:
    """Stands for each of the error manager's `raise_err_…` functions."""
    raise CheckError(f"{op_name} refuses its arguments: {'; '.join(map(str, details))}")


def refine_shapes_for_broadcast(shape1: Any, shape2: Any) -> tuple[list[int], list[int]]:
    """The two shapes with the fewest axes that broadcast as these do."""
    a, b, _ = checks.broadcast_shapes(shape1, shape2)
    pairs = [pair for pair in zip(a, b, strict=True) if pair != (1, 1)] or [(1, 1)]
    runs = [list(run) for _, run in itertools.groupby(pairs, lambda pair: (pair[0] == 1, pair[1] == 1))]
    return [math.prod(x for x, _ in run) for run in runs], [math.prod(y for _, y in run) for run in runs]


def shape_refine(shape: Any) -> list[int]:
    return [size for size in checks.extents(shape) if size != 1] or [1]


def scalar2tensor_one(shape: Any) -> Any:
    return shape if checks.extents(shape) else [1]


def is_scalar(shape: Any) -> bool:
    return checks.extents(shape) == [1]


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
