"""A built function that raises leaves every array of its caller as it was."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import BoundsError, NaNError


@pytest.mark.parametrize("n", [37, 70_001])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_an_index_out_of_bounds_leaves_every_output(n, is_symbolic, target, rng):
    size = te.var("n") if is_symbolic else n
    x, ids = te.placeholder((size,), name="x"), te.placeholder((size,), "int32", name="ids")
    outputs = [2 * x, topi.take(x, ids), te.scatter((size,), x, lambda i: ids[i])]
    function = adjoin.build(te.create_schedule(outputs), [x, ids, *outputs], target)
    values, order = rng.standard_normal(n, np.float32), rng.permutation(n).astype(np.int32)
    results = np.full((3, n), 7, np.float32)
    with pytest.raises(BoundsError):
        function(values, np.append(order[1:], np.int32(n)), *results)
    assert_array_equal(results, 7)
    function(values, order, *results)
    assert_array_equal(results, [2 * values, values[order], values[np.argsort(order)]])


def test_a_nan_that_is_reported_leaves_the_output(target, monkeypatch):
    monkeypatch.setenv("ADJOIN_CHECK_NAN", "1")
    x = te.placeholder((3,), name="x")
    y, out = topi.sqrt(x), np.full(3, 7, np.float32)
    with pytest.raises(NaNError):
        adjoin.build(te.create_schedule(y.op), [x, y], target)(np.float32([4, -1, 9]), out)
    assert_array_equal(out, 7)
