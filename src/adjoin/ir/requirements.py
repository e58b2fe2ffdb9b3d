"""Conditions on values that only the running code can test.

One is a read that falls outside its tensor where the condition fails. So every target checks it as it checks an index
from data, and only where the value is needed.
"""

from __future__ import annotations

import numpy as np

from adjoin.ir import build, graph, index, logic
from adjoin.ir.expr import TRUE, Expr


def required(condition: Expr, value: Expr, complaint: str) -> Expr:
    """The integer `value`. A call that needs it where `condition` fails raises `complaint`."""
    if condition is TRUE:
        return value
    zero = np.zeros(1, value.dtype.numpy)
    stage = graph.Input(name="check", shape=(index.ONE,), dtypes=(value.dtype,), value=zero, complaint=complaint)
    return build.op("add", value, stage.outputs[0](logic.select(condition, index.ZERO, index.ONE)))
