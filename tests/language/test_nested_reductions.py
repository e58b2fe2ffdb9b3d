"""Reductions inside conditions, branches and other reductions mean what the same lines of plain Python mean."""

import operator
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te
from adjoin.ir import graph
from tests.support.arrays import assert_all_equal, whole
from tests.support.sweeps import sweep


def newton_steps(m, x, i, count):
    """Towards the t for which the row's exponentials add up to 4. Each step reads the last one three times."""
    t = 0.0
    for _ in range(count):
        total, slope = m.total(lambda k, t=t: m.exp(x[i, k] * t)), m.total(lambda k, t=t: x[i, k] * m.exp(x[i, k] * t))
        t = m.choose(abs(total - 4) < 1e-3, t, t - (total - 4) / slope)
    return t


class InPython:
    exp = staticmethod(np.exp)

    def __init__(self, length):
        self.length = length

    def total(self, term):
        return sum(term(k) for k in range(self.length))

    def choose(self, condition, a, b):
        return a if condition else b


class InStages(InPython):
    exp, choose = staticmethod(te.exp), staticmethod(te.if_then_else)

    def total(self, term):
        k = te.reduce_axis((0, 5))
        return te.sum(term(k), axis=k, where=k < self.length)


@pytest.mark.parametrize("wrap", [operator.pos, te.stop_gradient])
def test_reductions_that_are_nested_many_times_over_are_shared(wrap, run, rng):
    def solved(x, rows, lengths):
        def element(i):
            return te.if_then_else(rows[i] >= 0, wrap(newton_steps(InStages(lengths[i]), x, rows[i], 12)), -1)

        y = te.compute(rows.shape, element)
        assert len(graph.stages([y.node])) < 3 * 12  # a copy for each reader would make over 3**12
        return y

    x, rows, lengths = rng.uniform(0.5, 1, (3, 5)), np.int32([2, -1, 0, 1]), np.int32([3, 2, 5, 2])
    want = [newton_steps(InPython(n), x, row, 12) if row >= 0 else -1 for row, n in zip(rows, lengths, strict=True)]
    assert_allclose(run(solved, x, rows, lengths), want, rtol=1e-12)


def test_reductions_nest_deeper_than_python_recurses():
    x, value = te.placeholder((2,), "int64"), 0
    for _ in range(1100):
        k = te.reduce_axis((0, 2))
        value = te.max(x[k] + value, axis=k)
    y = te.compute((), lambda: value)
    assert adjoin.compile([x], [y], "reference")(np.array([3, -5])) == [3300]


def test_a_condition_excuses_the_reads_of_a_reduction_in_a_later_condition(run, rng):
    def picked(x, rows):
        j, k = te.reduce_axis((0, 5)), te.reduce_axis((0, 5))

        def element(i):
            total, peak = te.sum(x[rows[i], j], axis=j), te.max(x[rows[i], k], axis=k)
            above_mean = te.sum(x[rows[i], k], axis=k, where=5 * x[rows[i], k] > total)
            return [te.if_then_else(rows[i] >= 0, y, 99) for y in (te.if_then_else(total > 0, peak, 77), above_mean)]

        return te.compute(rows.shape, element)

    x, rows = whole(rng, 6, 5), np.int32([4, -1, 0, 1, 2, 3, -7, 5])
    peaks = [99 if r < 0 else x[r].max() if x[r].sum() > 0 else 77 for r in rows]
    assert_all_equal(run(picked, x, rows), [peaks, [99 if r < 0 else x[r][x[r] > x[r].mean()].sum() for r in rows]])


def test_a_reduction_is_not_repeated_along_the_axis_of_one_around_it(run, rng):
    def shifted(x):
        def element(i):
            j, k = te.reduce_axis((0, 5)), te.reduce_axis((0, i))
            return te.sum(x[i, k] - te.max(x[i - 1, j], axis=j), axis=k)  # an empty sum excuses row -1

        y = te.compute((5,), element)
        assert all(len(stage.shape) == 1 for stage in graph.stages([y.node]) if stage.reducer)
        return y

    x = whole(rng, 5, 5)
    assert_array_equal(run(shifted, x), [(x[i, :i] - x[i - 1].max()).sum() for i in range(5)])


@pytest.mark.parametrize("spelling", ["step", "states"])
def test_a_scan_may_nest_a_reduction_in_one_that_its_state_limits(spelling, run, rng):
    def element(h, w, i):
        j, k = te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
        return te.sum(h(k) * te.sum(w[i, j] * h(j), axis=j), axis=k, where=h(k) > 0) - w[i, i]

    def last_and_slope(first, w):
        if spelling == "step":
            last, _ = adjoin.scan(lambda h, _: (te.compute((3,), lambda i: element(h, w, i)), None), first, length=3)
        else:
            state = te.placeholder((4, 3), "float64")
            update = te.compute((4, 3), lambda t, i: element(lambda k: state[t - 1, k], w, i))
            last = te.scan(first[None], update, state)[3]
        return last, te.gradient(last, [first])[0]

    h = first = np.array([0.5, -0.3, 0.2])
    w, jacobian = rng.normal(size=(3, 3)) - np.eye(3), np.eye(3)
    for _ in range(3):
        jacobian = (h[h > 0].sum() * w + np.outer(w @ h, h > 0)) @ jacobian
        h = h[h > 0].sum() * (w @ h) - w.diagonal()
    for got, want in zip(run(last_and_slope, first, w), (h, jacobian), strict=True):
        assert_allclose(got, want, rtol=1e-10)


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


@pytest.mark.parametrize("seed", sweep(range(150), 75))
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
