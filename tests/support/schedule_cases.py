"""Small graphs and checks that the tests of schedules share."""

import re
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_array_equal

from adjoin import te

SHAPES = [(11, 70), (1, 1), (4, 16), (3, 0), (0, 5)]


def extents(symbolic):
    return (te.var("m"), te.var("n")) if symbolic else SHAPES[0]


def shapes(symbolic):
    return SHAPES if symbolic else SHAPES[:1]


def assert_fills(function, inputs, *wanted):
    """Each output starts as NaN, and lies between two margins that must stay NaN."""
    memories = [np.full(want.size + 128, np.nan, np.float32) for want in wanted]
    function(*inputs, *(memory[64:-64].reshape(want.shape) for memory, want in zip(memories, wanted, strict=True)))
    for memory, want in zip(memories, wanted, strict=True):
        assert_array_equal(memory, np.pad(want.ravel().astype(np.float32), 64, constant_values=np.nan))


def pipeline(shape=(10, 20)):
    """`t` is elementwise, `y` sums its rows, and `s` schedules both."""
    x = te.placeholder(shape, name="x")
    t = te.compute(shape, lambda i, j: x[i, j] * x[i, j] + 1, name="t")
    k = te.reduce_axis((0, shape[1]), name="k")
    y = te.compute(shape[:1], lambda r: te.sum(t[r, k], axis=k), name="y")
    [i, j], [r] = t.op.axis, y.op.axis
    return SimpleNamespace(x=x, t=t, y=y, i=i, j=j, k=k, r=r, s=te.create_schedule([t.op, y.op]))


def only(p, tensor):
    p.s = te.create_schedule(tensor.op)
    return p.s[tensor]


def loops_around(text, statement):
    """The heads of the loops around the first line that matches `statement`, outermost first."""
    enclosing = []
    for line in text.splitlines():
        enclosing = enclosing[: (len(line) - len(line.lstrip())) // 4]
        if re.match(statement, line.strip()):
            return enclosing
        enclosing.append(line.strip().removesuffix(":"))
    raise AssertionError(f"no line matches {statement!r} in\n{text}")


def horner():
    """`y[r]` is the number whose binary digits are the row `x[r]`."""
    fold = te.comm_reducer(lambda state, digit: 2 * state + digit, lambda dtype: te.const(0, dtype), name="horner")
    x, k = te.placeholder((9, 10), name="x"), te.reduce_axis((0, 10), name="k")
    y = te.compute((9,), lambda r: fold(x[r, k], axis=k), name="y")
    return x, y, te.create_schedule(y.op), y.op.axis[0], k
