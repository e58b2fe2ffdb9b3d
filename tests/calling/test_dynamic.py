"""`dynamic=`: one trace serves many sizes, and what it assumes of them is checked."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import ArgumentError, RecompileWarning, ShapeError, TraceError
from tests.support.arrays import numbers

X = np.float32([1, 2, 3, 4])


# Symbolic sizes

NAMED = {"x": ("T",), "y": ("U",)}
TABLE = np.arange(10, dtype=np.float32)


def checked(x, y):
    assert x.shape == y.shape
    return x + y


@pytest.mark.parametrize("dynamic", [True, NAMED], ids=["inferred", "named"])
@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x, y: te.const(TABLE)[: x.shape[0]] + x, lambda x, y: TABLE[: len(x)] + x),
        (lambda x, y: topi.reshape(x, (x.shape[0] // 4, 4)), lambda x, y: x.reshape(len(x) // 4, 4)),
        (lambda x, y: topi.reshape(x, (-1, 2)), lambda x, y: x.reshape(-1, 2)),
        (lambda x, y: topi.split(x, 2)[1], lambda x, y: np.split(x, 2)[1]),
        (lambda x, y: x[1:] * y[: x.shape[0] - 1], lambda x, y: x[1:] * y[: len(x) - 1]),
        (lambda x, y: x[: min(x.shape[0], 5)], lambda x, y: x[:5]),
        (lambda x, y: -x if x.shape[0] % 3 else x, lambda x, y: -x if len(x) % 3 else x),
        (lambda x, y: topi.squeeze(x[3:, None]), lambda x, y: np.squeeze(x[3:, None])),
        (checked, checked),
    ],
)
def test_what_a_trace_assumes_of_sizes_is_checked_at_each_call(ours, numpys, dynamic, target):
    f = adjoin.jit(ours, dynamic=dynamic, target=target)
    for t, u in [(8, 8), (4, 4), (6, 6), (12, 12), (7, 7), (8, 9)]:
        x, y = np.arange(t, dtype=np.float32), np.ones(u, np.float32)
        try:
            want = numpys(x, y)
        except (ValueError, AssertionError):
            with pytest.raises((ShapeError, AssertionError)):
                f(x, y)
        else:
            assert_array_equal(f(x, y), want, strict=True)


def test_sizes_that_keep_an_assumption_share_a_trace_and_its_gradient(target):
    traces = []

    @adjoin.jit(dynamic={"x": ("T",)}, target=target)
    def f(x):
        traces.append(1)
        a, b = topi.split(te.const(TABLE)[: x.shape[0]] * x, 2)
        return te.gradient(topi.sum(a * b), [x])[0]

    for t in (4, 8, 10, 2):
        assert_array_equal(f(np.ones(t, np.float32)), TABLE[:t] * np.roll(TABLE[:t], t // 2))
    assert len(traces) == 1


def test_a_symbolic_axis_of_one_is_squeezed(target):
    f = adjoin.jit(topi.squeeze, dynamic={"a": ("B", None)}, target=target)
    assert [f(np.ones((rows, 2))).shape for rows in (1, 3, 1)] == [(2,), (3, 2), (2,)]


def test_the_spelling_that_is_advised_for_a_size_works(run):
    with pytest.raises(TraceError, match=r"te\.sqrt\(n\) for math\.sqrt\(n\)"):
        run(lambda x: x / math.sqrt(x.shape[0]), X, dynamic=True)
    assert_array_equal(run(lambda x: x / te.sqrt(x.shape[0]), X, dynamic=True), X / 2)


def test_a_decision_on_every_size_is_warned_of():
    f = adjoin.jit(lambda x: x * next(n for n in range(99) if n == x.shape[0]), dynamic=True, target="reference")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [f(np.ones(n))[0] for n in range(2, 12)] == list(range(2, 12))
    assert [w.category for w in caught] == [RecompileWarning]


# Refusals


@pytest.mark.parametrize(
    ("names", "shown"),
    [({"token": ("T",)}, r"p\['token'\]"), ({"pair": [None, None, ("T",)]}, r"p\['pair'\]\[2\]")],
)
def test_axis_names_that_reach_no_array_are_refused(names, shown):
    with pytest.raises(ArgumentError, match=shown):
        adjoin.jit(lambda p: p["tokens"], dynamic={"p": names})({"tokens": X, "pair": (X, X)})


def test_named_axes_are_traced_once_for_all_sizes(counted):
    function = counted(lambda x, w: topi.mean(x * w[:, None], axis=0), dynamic={"x": ("B", None), "w": ("B",)})
    for batch in (2, 1, 32):
        x, w = numbers(batch, 3), numbers(batch)
        assert_array_equal(function(x, w), (x * w[:, None]).mean(0))
    assert function(numbers(0, 3), numbers(0)).shape == (3,)
    assert function.traces == 1
    assert function(numbers(2, 4), numbers(2)).shape == (4,)
    assert function.traces == 2


def test_named_axes_reach_into_nested_arguments(counted):
    names = {"pair": ("n",), "batch": {"x": [("n",), None]}}
    function = counted(
        lambda pair, batch: pair[0] + pair[1] + batch["x"][0] * batch["x"][1] + batch["c"], dynamic=names
    )
    for n in (2, 5):
        assert_array_equal(function((numbers(n),) * 2, {"x": [numbers(n), numbers(1)], "c": 0.0}), 3 * numbers(n))
    assert function.traces == 1


def test_named_axes_leave_floats_among_the_arrays_alone(counted):
    function = counted(lambda state: state["x"] * state["rate"], dynamic={"state": ("n",)})
    assert [function({"x": numbers(n), "rate": 2.0})[-1] for n in (2, 3)] == [4, 6]
    assert function.traces == 1


def test_a_symbolic_size_can_be_a_result(counted):
    function = counted(lambda x: x.shape, dynamic={"x": ("n", None)})
    assert [function(numbers(n, 2)) for n in (3, 4)] == [(3, 2), (4, 2)]


def test_inferred_axes_are_traced_once_for_all_sizes(counted):
    function = counted(lambda x, w, b: te.gradient(topi.sum((x @ w + b) ** 2), [b])[0], dynamic=True)
    for m, k, n in [(2, 2, 2), (3, 5, 4), (7, 2, 19)]:
        x, w, b = numbers(m, k), numbers(k, n), numbers(n)
        assert_array_equal(function(x, w, b), 2 * (x @ w + b).sum(0))
    assert function.traces == 1


def test_an_inferred_axis_of_one_broadcasts(counted):
    add = counted(lambda a, b: a + b, dynamic=True)
    for a, b in [((3, 4), (3, 4)), ((3, 1), (4,)), ((5, 1), (2,)), ((2, 6), (2, 6))]:
        assert_array_equal(add(numbers(*a), numbers(*b)), numbers(*a) + numbers(*b))
    assert add.traces == 2


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: a[1:] + b, [(4, 3), (2, 5), (2, 1), (9, 8)]),
        (lambda a, b: a[:2] * b[-2:], [(2, 2), (5, 3), (1, 1)]),
        (lambda a, b: a[::2] + b, [(6, 3), (5, 3), (2, 4), (8, 4)]),
        (lambda a, b: a + np.float32([1, 2, 3]) + b[0], [(3, 3), (3, 4)]),
    ],
)
def test_sizes_that_agreed_by_chance_are_inferred_again(function, shapes, target):
    jitted = adjoin.jit(function, target=target, dynamic=True)
    for a, b in shapes:
        assert_array_equal(jitted(numbers(a), numbers(b)), function(numbers(a), numbers(b)))


def test_inference_sees_the_reads_of_a_compute(counted):
    function = counted(lambda a, b: te.compute(a.shape, lambda i: a[i] * b[i]), dynamic=True)
    for a, b in [(3, 3), (5, 5), (2, 4)]:
        assert_array_equal(function(numbers(a), numbers(b)), numbers(a) ** 2)
    with pytest.raises(IndexError, match="outside 'b'"):
        function(numbers(4), numbers(2))
