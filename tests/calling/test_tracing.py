"""Python's branches see in a trace what they would see of arrays, or the trace is refused."""

import numbers

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import ShapeError, TraceError

X = np.float32([1, 2, 3, 4])


# Python's branches


def test_a_dtype_equals_its_name_and_numpy_s_type(run):
    def tests(x):
        same = ("float32", np.float32, np.dtype("float32"))
        others = ("float64", np.float64, float, np.floating, None, ml_dtypes.bfloat16, np.dtype("int32"))
        for dtype in (x.dtype, x[0].dtype):
            assert all(dtype == one and one == dtype and not dtype != one for one in same)  # noqa: SIM202
            assert not any(dtype == other for other in others)
        return x if x.dtype in (np.float16, np.float32) and {"float32": 1}[x.dtype] else -x

    assert_array_equal(run(tests, X), X)


def test_a_float_argument_is_a_float(run):
    def tests(x, rate):
        assert isinstance(rate, float) and isinstance(2 * rate, numbers.Real) and np.isscalar(rate)
        assert not isinstance(rate, int) and not isinstance(x[0], float)
        return x * rate

    assert_array_equal(run(tests, X, 0.5), X / 2)


@pytest.mark.parametrize("key", [lambda x, rate: rate, lambda x, rate: x.shape[0], lambda x, rate: x[0]])
def test_a_symbolic_key_is_refused(key):
    with pytest.raises(TraceError, match="cannot be looked up"):
        adjoin.jit(lambda x, rate: x * {0.5: 2, 4: 2, 1: 2}.get(key(x, rate), 1), dynamic=True)(X, 0.5)


# Refusals


def test_a_graph_past_its_limit_is_refused_as_it_grows(monkeypatch):
    monkeypatch.setattr("adjoin.ir.graph.MOST_STAGES", 1000)
    monkeypatch.setattr("adjoin.ir.graph.MOST_OPERATIONS", 1000)
    turns = []

    def grown(value):
        for _ in range(1_000_000):
            turns.append(1)
            value = value * 0.5 + 1
        return value

    for f in (grown, lambda x: [(turns.append(1), x + n) for n in range(1_000_000)], lambda x: grown(x[0])):
        turns.clear()
        with pytest.raises(ShapeError, match=r"the limit is 1,000.*adjoin\.scan"):
            adjoin.jit(f)(X)
        assert len(turns) < 20_000


@pytest.mark.parametrize("given", [[1.0, 2.0], [[1.0], [2.0]], [1, 2.0]])
def test_the_advice_for_a_list_argument_works(given, run):
    for f in (topi.sum, te.const):
        with pytest.raises(TraceError, match=r"with topi\.stack"):
            run(f, given)
    assert run(lambda x: topi.sum(topi.stack(x)), given) == 3
