"""Which formula serves which operation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass

from adjoin.ir import threefry
from adjoin.ir.dtypes import DType
from adjoin.ir.expr import Expr, Var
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
from adjoin.mathlib.formula import Value

Formula = Callable[..., Value]


@dataclass(frozen=True, slots=True)
class Template:
    """The value of an operation on `params`. `body` may use operations that have templates of their own."""

    params: tuple[Var, ...]
    body: Expr


_FLOAT: dict[str, Formula] = {
    "min": arithmetic.float_min,
    "max": arithmetic.float_max,
    "clip": arithmetic.clip,
    "floordiv": arithmetic.float_floordiv,
    "mod": arithmetic.float_mod,
    "fmod": arithmetic.float_fmod,
    "tangent_mul": arithmetic.tangent_mul,
    "adjoint_mul": arithmetic.adjoint_mul,
    "adjoint_div": arithmetic.adjoint_div,
    "exp": exponentials.exp,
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
    "rsqrt": powers.rsqrt,
    "hypot": powers.hypot,
    "pair": words.bfloat16_pair,
}

_INTEGER: dict[str, Formula] = {
    "clip": arithmetic.clip,
    "floordiv": arithmetic.integer_floordiv,
    "mod": arithmetic.integer_mod,
    "fmod": arithmetic.integer_fmod,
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


@functools.cache
def expansion(name: str, operand: DType, result: DType, machine: Machine) -> Template | None:
    """The template for an operation on `operand`s that gives a `result`; None for a primitive."""
    formula = (lambda x: casts.cast(x, result, machine)) if name == "cast" else _FORMULAS[operand.kind].get(name)
    if formula is None:
        return None
    params = tuple(Var(param, dtype=operand) for param in inspect.signature(formula).parameters)
    body = formula(*map(Value, params)).expr
    assert body.dtype is result, (name, operand, result)
    return Template(params, body)
