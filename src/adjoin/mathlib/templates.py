"""Which formula serves which operation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass

from adjoin.ir import operations, threefry
from adjoin.ir.dtypes import INT32, DType
from adjoin.ir.expr import Const, Expr, Op, Var
from adjoin.machine import Machine
from adjoin.mathlib import (
    arithmetic,
    casts,
    error_function,
    exponentials,
    gamma,
    logarithms,
    powers,
    trigonometry,
    words,
)
from adjoin.mathlib.formula import Value, apply

Formula = Callable[..., Value]


@dataclass(frozen=True, slots=True)
class Template:
    """The value of an operation on `params`. `body` may use operations that have templates of their own."""

    params: tuple[Var, ...]
    body: Expr


_FLOAT: dict[str, Formula] = {
    "min": arithmetic.float_min,
    "max": arithmetic.float_max,
    "min_with_number": arithmetic.min_with_number,
    "max_with_number": arithmetic.max_with_number,
    "clip": arithmetic.clip,
    "clip_to_numbers": arithmetic.clip_to_numbers,
    "floordiv": arithmetic.float_floordiv,
    "mod": arithmetic.float_mod,
    "fmod": arithmetic.float_fmod,
    "ordinal": arithmetic.ordinal,
    "tangent_mul": arithmetic.tangent_mul,
    "adjoint_mul": arithmetic.adjoint_mul,
    "adjoint_div": arithmetic.adjoint_div,
    "exp": exponentials.exp,
    "exp_of_negative": exponentials.exp_of_negative,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "sigmoid": exponentials.sigmoid,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "log": logarithms.log,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "log1p": logarithms.log1p,
    "log1p_of_moderate": logarithms.log1p_of_moderate,
    "asinh": logarithms.asinh,
    "acosh": logarithms.acosh,
    "atanh": logarithms.atanh,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "erfinv": error_function.erfinv,
    "ndtr": error_function.ndtr,
    "ndtri": error_function.ndtri,
    "gammaln": gamma.gammaln,
    "digamma": gamma.digamma,
    "pow": powers.power,
    **{f"simple_pow {n}": functools.partial(powers.simple_power, n) for n in operations.SIMPLE_EXPONENTS},
    "rsqrt": powers.rsqrt,
    "hypot": powers.hypot,
    "pair": words.bfloat16_pair,
}

_INTEGER: dict[str, Formula] = {
    "clip": arithmetic.clip,
    "floordiv": arithmetic.integer_floordiv,
    "mod": arithmetic.integer_mod,
    "fmod": arithmetic.integer_fmod,
    "floordiv_by_number": arithmetic.floordiv_by_number,
    "mod_by_number": lambda a, positive: a - arithmetic.floordiv_by_number(a, positive) * positive,
    "fmod_by_number": lambda a, positive: apply("raw_rem", a, positive),
    "shl": arithmetic.shift_left,
    "shr": arithmetic.shift_right,
    "pow": arithmetic.integer_power,
    "pair": words.integer_pair,
    "quad": words.integer_quad,
    "threefry_high": lambda a, b, c, d: threefry.hashed(a, b, c, d)[0],
    "threefry_low": lambda a, b, c, d: threefry.hashed(a, b, c, d)[1],
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), lambda x: x),
}

_BOOL: dict[str, Formula] = {
    **dict.fromkeys(("add", "max", "bitor"), lambda a, b: a | b),
    **dict.fromkeys(("mul", "min", "bitand"), lambda a, b: a & b),
    "bitxor": lambda a, b: a ^ b,
    "lt": lambda a, b: ~a & b,
    "le": lambda a, b: ~a | b,
    "abs": lambda x: x,
    "clip": arithmetic.clip,
}

_FORMULAS = {"float": _FLOAT, "int": _INTEGER, "uint": _INTEGER, "bool": _BOOL}


def narrowest(node: Op) -> str:
    """The name of a shorter formula with the same bits, if the range of the last operand allows one."""
    last = node.operands[-1]
    low, high = last.interval
    # Only a constant is sure to be in its range in the lanes that are not in use.
    match node.name if last.dtype.is_integer and isinstance(last, Const) else "":
        case "floordiv" | "mod" | "fmod" if low > 0:
            return f"{node.name}_by_number"
        case "shl" | "shr" if 0 <= low < last.dtype.bits:
            return f"raw_{node.name}"
    match node.name if last.dtype.is_float else "":
        case "min" | "max" if _is_number(last):
            return f"{node.name}_with_number"
        case "clip" if all(map(_is_number, node.operands[1:])):
            return "clip_to_numbers"
        case "simple_pow":
            return f"simple_pow {float(low)}"
        case "exp" if high <= 0:
            return "exp_of_negative"
        case "log1p" if low >= 0 and high <= INT32.highest:
            return "log1p_of_moderate"
        case "cast" if node.dtype.is_integer and not last.dtype.is_half:
            if max(node.dtype.lowest, INT32.lowest) <= low and high < min(node.dtype.highest + 1, INT32.highest):
                return "cast_in_range"
    return node.name


def _is_number(node: Expr) -> bool:
    return isinstance(node, Const) and node.value == node.value


@functools.cache
def expansion(name: str, operand: DType, result: DType, machine: Machine) -> Template | None:
    """The template for an operation on `operand`s that gives a `result`; None for a primitive."""
    converting: dict[str, Formula] = {
        "cast": lambda x: casts.cast(x, result, machine),
        "cast_in_range": lambda x: casts.cast_in_range(x, result),
    }
    formula = converting.get(name) or _FORMULAS[operand.kind].get(name)
    if formula is None:
        return None
    params = tuple(Var(param, dtype=operand) for param in inspect.signature(formula).parameters)
    body = formula(*map(Value, params)).expr
    assert body.dtype is result, (name, operand, result)
    return Template(params, body)
