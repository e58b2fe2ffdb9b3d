"""Reductions inside conditions, branches and other reductions mean what the same lines of plain Python mean."""

import random

import numpy as np
import pytest

import adjoin
from adjoin import te

LENGTH = 5


class Expression(random.Random):
    """Text that runs both as plain Python and in `te.compute`. Whole numbers keep every sum exact."""

    def value(self, axes, depth):
        kind = self.choice(["read", "add", "choose", "choose", "reduce", "reduce"]) if depth else "read"
        if kind == "add":
            return f"({self.value(axes, depth - 1)} + {self.value(axes, depth - 1)})"
        if kind == "choose":
            branches = (f"lambda: {self.value(axes, depth - 1)}" for _ in range(2))
            return f"choose({self.condition(axes, depth - 1)}, {', '.join(branches)})"
        if kind == "reduce":
            inner = [*axes, f"k{len(axes)}"]
            where = self.condition(inner, depth - 1) if self.random() < 0.5 else "None"
            return f"total(lambda {inner[-1]}: {self.value(inner, depth - 1)}, lambda {inner[-1]}: {where})"
        axis = self.choice(axes)
        return self.choice([f"x[{axis}]"] * 4 + [f"x[ids[{axis}]]"])

    def condition(self, axes, depth):
        axis = self.choice(axes)
        return self.choice([f"ids[{axis}] < {LENGTH}", f"{axis} < 2", f"{self.value(axes, depth)} > 0"])


def in_python(text, x, ids):
    def total(term, where):
        return sum(term(k) for k in range(LENGTH) if where(k) is None or where(k))

    names = {"x": list(x), "ids": list(ids), "total": total, "choose": lambda test, a, b: a() if test else b()}
    return [eval(text, names | {"i": i}) for i in range(LENGTH)]


def in_adjoin(text, x, ids):
    def total(term, where):
        k = te.reduce_axis((0, LENGTH))
        return te.sum(term(k), axis=k, where=where(k))

    def function(x, ids):
        names = {"x": x, "ids": ids, "total": total, "choose": lambda test, a, b: te.if_then_else(test, a(), b())}
        return te.compute((LENGTH,), lambda i: eval(text, names | {"i": i}))

    return adjoin.jit(function)(x, ids)


@pytest.mark.parametrize("seed", range(150))
def test_a_random_nest_gives_what_python_gives(seed):
    draw, rng = Expression(seed), np.random.default_rng(seed)
    text, x = draw.value(["i"], 3), rng.integers(-3, 4, LENGTH).astype(np.float32)
    ids = np.array([*rng.integers(0, LENGTH, LENGTH - 1), LENGTH], np.int32)
    try:
        want = in_python(text, x, ids)
    except IndexError:
        ids[-1] = 0
        want = in_python(text, x, ids)
    np.testing.assert_array_equal(in_adjoin(text, x, ids), want, err_msg=text)
