"""Elementwise functions that are formulas of the operations which `language/functions.py` has."""

from __future__ import annotations

import math
from typing import Any

from adjoin import te
from adjoin.language.scalar import Expr, as_float
from adjoin.language.tensor import broadcast


def logaddexp(lhs: Any, rhs: Any) -> Any:
    """`log(exp(lhs) + exp(rhs))`. Where both are minus infinity, so is the result, and the gradient is 0."""

    def formula(a: Expr, b: Expr) -> Any:
        high, low = te.if_then_else(a > b, a, b), te.if_then_else(a > b, b, a)
        high, low = as_float(high), as_float(low)
        total = high + te.log1p(te.exp(te.if_then_else(low == math.inf, 0, low - high)))
        return te.if_then_else((high == -math.inf) & (low == -math.inf), -math.inf, total)

    return broadcast("logaddexp", formula, [lhs, rhs])
