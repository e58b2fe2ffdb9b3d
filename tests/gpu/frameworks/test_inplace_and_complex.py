"""Arrays that are on a GPU, updated in place and complex. The oracle is NumPy."""

import numpy as np
import pytest

import adjoin
from adjoin.errors import ArgumentError, BoundsError
from tests.support.gpu_arrays import ramp


def update(x, y, ids, rate):
    x -= rate * y[ids]
    y[...] = y[::-1] * 2
    return x * y


step = adjoin.jit(update, inplace=["x", "y"])


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("part", [slice(None), slice(1, 6), slice(0, 9, 2)], ids=["whole", "unaligned", "strided"])
def test_the_arrays_change_unless_the_call_fails(framework, dtype, part):
    x, y = ((ramp(9) * scale).astype(dtype) for scale in ((1 + 2j, 3j) if dtype == "complex64" else (1, 3)))
    there = [framework.put(a) for a in (x, y)]
    ids = np.arange(len(x[part])) // 2
    with pytest.raises(BoundsError):
        step(*(a[part] for a in there), framework.put(ids + 8), 0.5)
    result = step(*(a[part] for a in there), framework.put(ids), 0.5)
    want = update(x[part], y[part], ids, 0.5), x, y
    np.testing.assert_equal([np.asarray(framework.get(a)) for a in (result, *there)], list(want))


def test_arrays_that_overlap_are_refused(framework):
    x = framework.put(ramp(9))
    with pytest.raises(ArgumentError, match="shares memory"):
        step(x[:5], x[4:], framework.put(np.zeros(5, int)), 0.5)
