"""`te.lang.cce`: functions of whole tensors. As in TBE they never broadcast, and cast what they do not take."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from adjoin import te, topi
from adjoin.compat import checks
from adjoin.compat.checks import require
from adjoin.compat.tbe import casts
from adjoin.compat.tvm.language import divide
from adjoin.compat.tvm.operators import total
from adjoin.ir import dtypes
from adjoin.language import sizes
from adjoin.language import tensor as tensors
from adjoin.language.scalar import SCALARS, Expr, scalar
from adjoin.language.tensor import Tensor

_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_LOGIC: dict[str, Callable[..., Any]] = {
    "logic_and": topi.logical_and,
    "logic_or": topi.logical_or,
    "logic_not": lambda x, _: topi.logical_not(x),
}


def _tensor(function: str, value: Any) -> Tensor:
    require(isinstance(value, Tensor), f"{function} got {value!r:.80}. Give a tensor; broadcast makes one of a number.")
    assert isinstance(value, Tensor)
    return value


def _number(function: str, value: Any) -> Any:
    require(isinstance(value, SCALARS), f"{function} got {value!r:.80}. Give a number, or a tvm.const.")
    return value


def _alike(function: str, first: Any, *others: Any) -> None:
    """`first` is a tensor, and the tensors among `others` have its shape and dtype."""
    like = _tensor(function, first)
    for other in others:
        if not isinstance(other, SCALARS):
            _same_shape(function, like, _tensor(function, other))
            require(other.dtype == like.dtype, f"{function} got {like} and {other}. Give one dtype, with cast_to.")


def _same_shape(function: str, a: Tensor, b: Tensor) -> None:
    agree = sizes.shapes_agree(a.node.shape, b.node.shape)
    require(agree, f"{function} got {a} and {b}. Give one shape, with broadcast.")


def _taken(function: str, *operands: Any) -> list[Any]:
    return casts.operands(casts.TAKES.get(function, ()), *operands)


def _stage(function: str, formula: Callable[..., Any], dtype: str, *operands: Any) -> Tensor:
    made: Tensor = tensors.broadcast(function, lambda *items: formula(*items).astype(dtype), operands)
    return made


def _unary(name: str, formula: Callable[..., Any], dtype: str | None = None) -> Callable[..., Tensor]:
    # The options choose between Ascend's fast and its precise instructions.
    def function(raw_tensor: Any, priority_flag: Any = None, impl_mode: Any = None) -> Tensor:
        [x] = _taken(name, _tensor(name, raw_tensor))
        return _stage(name, formula, dtype or x.dtype, x)

    return function


def elementwise(name: str, formula: Callable[..., Any], operands: Sequence[Any], *numbers: Any) -> Tensor:
    """`formula` takes an element of each tensor, and then the numbers."""
    taken = _taken(name, *(_tensor(name, operand) for operand in operands))
    _alike(name, *taken)
    constants = [casts.like(_number(name, number), taken[0]) for number in numbers]
    return _stage(name, formula, taken[0].dtype, *taken, *constants)


def _binary(name: str, formula: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda lhs, rhs: elementwise(name, formula, [lhs, rhs])


def _ternary(name: str, formula: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda tensor_0, tensor_1, tensor_2: elementwise(name, formula, [tensor_0, tensor_1, tensor_2])


def _with_number(name: str, formula: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda raw_tensor, scalar: elementwise(name, formula, [raw_tensor], scalar)


def _reduction(name: str, reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(
        raw_tensor: Any, axis: Any, keepdims: bool = False, priority_flag: Any = None, impl_mode: Any = None
    ) -> Tensor:
        x = _tensor(name, raw_tensor)
        # Along other axes than the last, a reduction is made of vadd, vmax or vmin.
        is_along_last = x.ndim - 1 in sizes.axes(axis, x.ndim, str(x))
        [x] = casts.operands(casts.FLOATS if is_along_last else casts.TAKES.get(name, casts.WITH_INT32), x)
        return at_least_1d(reduce(x, axis, keepdims))

    return function


def at_least_1d(tensor: Tensor) -> Tensor:
    """TBE has no tensor of rank 0."""
    return tensor if tensor.ndim else topi.reshape(tensor, (1,))


def _table(make: Callable[..., Callable[..., Tensor]], **formulas: Callable[..., Any]) -> dict[str, Any]:
    return {name: make(name, formula) for name, formula in formulas.items()}


def vaxpy(lhs: Any, rhs: Any, scalar: Any) -> Tensor:
    return elementwise("vaxpy", lambda x, y, factor: factor * x + y, [lhs, rhs], scalar)


def vlrelu(raw_tensor: Any, alpha: Any = 0) -> Tensor:
    slope = _number("vlrelu", alpha)
    return elementwise("vlrelu", lambda x: te.if_then_else(x <= 0, slope * x, x), [raw_tensor])


def round_to(data: Any, max_value: Any, min_value: Any) -> Tensor:
    return elementwise("round_to", te.clip, [data], min_value, max_value)


def vcmp(lhs: Any, rhs: Any, operation: str = "lt", mode: str = "bool") -> Any:
    """Bools; or, in the mode "bit", a uint8 for each eight of them along the last axis, the first in its lowest bit."""
    _alike("vcmp", lhs, rhs)
    checks.one_of(operation, list(_COMPARISONS), "the operation of vcmp")
    checks.one_of(mode, ("bool", "bit"), "the mode of vcmp")
    lhs, rhs = _taken("vcmp", lhs, rhs)
    holds = _COMPARISONS[operation.lower()](lhs, casts.like(rhs, lhs) if lhs.node.dtype.is_float else rhs)
    if mode.lower() == "bool":
        return holds
    *rows, length = lhs.shape or (1,)
    require(isinstance(length, int) and length % 8 == 0, f"vcmp cannot pack {lhs} into bits. Pad its last axis to 8s.")

    def byte(*i: Expr) -> Any:
        return te.cast(sum(holds(*i[:-1], 8 * i[-1] + bit).astype("int32") << bit for bit in range(8)), "uint8")

    return te.compute((*rows, length // 8), byte, name="vcmp")


def vsel(condition: Any, lhs: Any, rhs: Any) -> Tensor:
    """`condition` comes from `vcmp`, in either mode. Two Python numbers give float16."""
    mask = _tensor("vsel", condition)
    checks.one_of(mask.dtype, ("bool", "uint8"), "the dtype of vsel's condition")
    holds = mask if mask.dtype == "bool" else _unpacked(at_least_1d(mask))
    branches = [branch for branch in (lhs, rhs) if not isinstance(branch, SCALARS)]
    if branches:
        _alike("vsel", *branches)
        _same_shape("vsel", holds, branches[0])
    typed = branches + [branch for branch in (lhs, rhs) if isinstance(branch, Expr) and not branch.weak]
    dtype = typed[0].dtype if typed else "float16"
    # Bytes go through float16 and come back unchanged, but TBE leaves int32 as a float.
    return _stage("vsel", te.if_then_else, "float32" if branches and dtype == "int32" else dtype, holds, lhs, rhs)


def _unpacked(mask: Tensor) -> Any:
    def bit(*i: Expr) -> Any:
        return (mask(*i[:-1], i[-1] // 8).astype("int32") >> (i[-1] % 8)) & 1 == 1

    return te.compute((*mask.shape[:-1], 8 * mask.shape[-1]), bit, name=mask.name)


def vcmpsel(lhs: Any, rhs: Any = None, operation: str = "lt", slhs: Any = None, srhs: Any = None) -> Tensor:
    """`slhs` where `lhs` compares so with `rhs`, else `srhs`. The defaults are TBE's."""
    rhs, slhs = 2.0 if rhs is None else rhs, lhs if slhs is None else slhs
    if srhs is None:
        srhs = rhs if isinstance(rhs, Tensor) else 0.0
    _alike("vcmpsel", lhs, rhs, slhs, srhs)
    lhs, rhs, slhs, srhs = _taken("vcmpsel", lhs, rhs, slhs, srhs)
    return _stage("vcmpsel", te.if_then_else, lhs.dtype, vcmp(lhs, rhs, operation), slhs, srhs)


def vlogic(lhs: Any, rhs: Any = None, operation: str = "logic_and") -> Tensor:
    checks.one_of(operation, list(_LOGIC), "the operation of vlogic")
    checks.one_of(_tensor("vlogic", lhs).dtype, ["bool"], "the dtype of vlogic's operands")
    return elementwise("vlogic", _LOGIC[operation.lower()], [lhs, lhs if operation.lower() == "logic_not" else rhs])


def cast_to(data: Any, dtype: str, f1628IntegerFlag: bool = True) -> Tensor:
    """A float is truncated. The flag says that float16 values are whole; if not, a half is taken off before a byte."""
    x, wanted = _tensor("cast_to", data), dtypes.parse(dtype.lower() if isinstance(dtype, str) else dtype).name
    if x.dtype == "float16" and wanted in ("int8", "uint8") and not f1628IntegerFlag:
        x = x - 0.5
    return x if x.dtype == wanted else _stage(casts.ON_REQUEST, lambda x: x, wanted, x)


def cast_to_round(data: Any, dtype: str) -> Any:
    checks.one_of(dtype, ["int32"], "the dtype of cast_to_round")
    return FUNCTIONS["round_d"](data)


def calculate_one_or_zero(input_tensor: Any, shape: Any, dtype: str) -> Tensor:
    """1 from a tiny number on, and 0 from 0 down. Only float32 has numbers between."""
    checks.one_of(dtype, casts.WITH_INT32, "the dtype of calculate_one_or_zero")
    tiny = broadcast({"float32": 2.0**-126, "float16": 2.0**-24, "int32": 1}[dtype.lower()], shape, dtype.lower())
    return elementwise("vmin", lambda x, top: divide(te.clip(x, 0, top), top), [input_tensor, tiny])


def broadcast(var: Any, shape: Any, output_dtype: str | None = None) -> Tensor:
    """One stage, in the shape `shape`. `output_dtype` is for a number: by default float16 or int32, or a constant's."""
    if isinstance(var, Tensor):
        wanted = checks.extents(shape)
        fits = sizes.broadcasts_to(var.node.shape, sizes.shape(wanted, "broadcast"))
        require(fits, f"cannot broadcast {var} to {tuple(wanted)}. From the last axis, its sizes must be 1 or those.")
        return topi.broadcast_to(var, wanted)
    value = scalar(_number("broadcast", var))
    default = "int32" if not value.element.is_float else "float32" if isinstance(var, Expr) else "float16"
    own = default if value.weak else value.dtype
    return topi.full(checks.extents(shape), output_dtype or own, value)


def tuple_sum(input_tensor_list: Sequence[Any], axis: Any, keepdims: bool = False) -> list[Tensor]:
    return [FUNCTIONS["sum"](tensor, axis, keepdims) for tensor in input_tensor_list]


def concat(raw_tensors: Sequence[Any], axis: int) -> Tensor:
    return topi.concatenate(raw_tensors, axis)


def _round_half_up(x: Expr) -> Any:
    """Away from zero. Adding a half would round wrongly just below one."""
    return te.if_then_else(abs(x - te.trunc(x)) == 0.5, te.trunc(x) + te.sign(x), te.round(x))


FUNCTIONS: dict[str, Any] = {
    **_table(_binary, vadd=topi.add, vsub=topi.subtract, vmul=topi.multiply, vdiv=divide, vmod=topi.floor_mod),
    **_table(_binary, vmax=topi.maximum, vmin=topi.minimum, vand=topi.bitwise_and, vor=topi.bitwise_or),
    **_table(_binary, vaddrelu=lambda a, b: topi.nn.relu(a + b), vsubrelu=lambda a, b: topi.nn.relu(a - b)),
    **_table(_with_number, vadds=topi.add, vmuls=topi.multiply, vmaxs=topi.maximum, vmins=topi.minimum),
    **_table(_unary, vexp=te.exp, vlog=te.log, vsqrt=te.sqrt, vrsqrt=te.rsqrt, vrec=lambda x: 1 / x),
    **_table(_unary, vabs=te.abs, vrelu=topi.nn.relu, vnot=topi.bitwise_not),
    **_table(_ternary, vmla=lambda a, b, c: a * b + c, vmadd=lambda a, b, c: a * c + b),
    **_table(_ternary, vmaddrelu=lambda a, b, c: topi.nn.relu(a * c + b)),
    **_table(_reduction, sum=total(topi.sum), reduce_sum=total(topi.sum), reduce_prod=total(topi.prod)),
    **_table(_reduction, reduce_max=topi.max, reduce_min=topi.min),
    **{name: _unary(name, getattr(te, name), "int32") for name in ("floor", "ceil", "round", "trunc")},
    **{name: _unary(name, _round_half_up, "int32") for name in ("round_half_up", "round_d")},
    **{f.__name__: f for f in (vaxpy, vlrelu, round_to, vcmp, vsel, vcmpsel, vlogic)},
    **{f.__name__: f for f in (cast_to, cast_to_round, calculate_one_or_zero, broadcast, tuple_sum, concat)},
    "clip": round_to,
}
