"""TBE's checks of an entry point's arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from adjoin.compat import checks
from adjoin.compat.checks import require, the
from adjoin.compat.errors import CheckError

SHAPE_SIZE_LIMIT = 2**31
MOST_AXES = 8
DTYPES = ("float16", "float32", "float64", *(f"{u}int{bits}" for bits in (8, 16, 32, 64) for u in ("", "u")), "bool")
FORMATS = (
    *("ND", "NCHW", "NHWC", "NDHWC", "NCDHW", "NC1HWC0", "NC1HWC0_C04", "NDC1HWC0", "HWCN", "DHWCN", "C1HWNCoC0"),
    *("FRACTAL_NZ", "FRACTAL_Z", "FRACTAL_Z_C04", "FRACTAL_Z_3D"),
)
_MOST_REDUCED = 200_000_000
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
    """Operators check lists of axes with it too, so the least size may be negative."""
    sizes = checks.extents(shape, param_name)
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


def check_format(data_format: Any, check_list: Sequence[str] = FORMATS, param_name: str = "") -> None:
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
    check_shape(value["shape"], min_dim=1, param_name=name)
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


def _attribute(check: Callable[[str, Any], None]) -> Callable[[str, Any], None]:
    """TBE lets 0, "" and [] stand for an attribute of any type."""
    return lambda name, value: check(name, value) if value or value is None else None


_LISTS = (list, tuple)
_TYPES: dict[str, Any] = {"INT": int, "FLOAT": (float, int), "STR": str, "BOOL": bool, "LIST_INT": (_LISTS, int)}
_TYPES |= {f"LIST_{name}": (_LISTS, kind) for name, kind in _TYPES.items()}
_REQUIRED = {
    "INPUT": check_input,
    "OUTPUT": _of_type(dict),
    "ATTR_TYPE": _attribute(lambda name, value: check_dtype(value, param_name=name)),
    **{f"ATTR_{name}": _attribute(_of_type(kind)) for name, kind in _TYPES.items()},
}
_CHECKS = {
    **{f"REQUIRED_{name}": check for name, check in _REQUIRED.items()},
    **{f"OPTION_{name}": _optional(check) for name, check in _REQUIRED.items()},
    **dict.fromkeys(("DYNAMIC_INPUT", "DYNAMIC_OUTPUT"), _of_type((_LISTS, dict))),
    "KERNEL_NAME": _optional(lambda name, value: check_kernel_name(value)),
}

# The constants that `check_op_params` takes, and the checks that they stand for.
KINDS = {name: name if "_ATTR_" in name else name.lower() for name in _CHECKS}
_BY_KIND = {KINDS[name]: check for name, check in _CHECKS.items()}


def check_op_params(*kinds: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Operators also give Python's types and tuples of the constants. As in TBE, those check nothing."""
    return checks.checking([_BY_KIND.get(str(kind), lambda name, value: None) for kind in kinds])


def check_reduce_shape_rule(shape: Any) -> None:
    check_shape_size(shape, _MOST_REDUCED)


def check_and_init_5hdc_reduce_support(input_tensor: Any, axis: Sequence[int], kernel_name: str = "") -> bool:
    """Whether Ascend would reduce the channels by a schedule of its own, which leaves out their padding."""
    check_descriptor("the tensor", input_tensor, ["dtype"])
    is_blocked = input_tensor.get("format") == "NC1HWC0" and input_tensor["dtype"] == "float16"
    require(
        not (is_blocked and 1 in axis and 4 in axis),
        "Adjoin cannot reduce the channels of a float16 NC1HWC0 tensor: TBE leaves out their padding by a schedule, "
        "and not in the formula. Give the tensor in its original format.",
    )
    return False


def refuse(op_name: str, *details: Any) -> NoReturn:
    """Stands for each of the error manager's `raise_err_…` functions."""
    raise CheckError(f"{op_name} refuses its arguments: {'; '.join(map(str, details))}")
