"""Pooling, against NumPy in float64."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from adjoin import topi
from tests.support.contractions import DTYPES, FLOATS, assert_same, integers, pool_oracle, relaid, wide, with_gradients

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
# The shape in NCHW, the kernel, stride, dilation, padding and ceil_mode.
POOLS = {
    "tiles": ((2, 3, 7, 33), (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), False),
    "overlapping": ((1, 7, 7, 8), (3, 3), (2, 1), (1, 1), (1, 1, 1, 1), False),
    "dilated": ((2, 1, 9, 8), (2, 3), (1, 3), (3, 2), (2, 1, 0, 3), True),
    "overhanging": ((1, 2, 6, 5), (3, 2), (2, 2), (1, 1), (1, 1, 1, 1), True),
    "larger than the image": ((1, 2, 2, 1), (3, 1), (2, 1), (1, 1), (0, 0, 0, 0), True),
    "only padding": ((1, 2, 1, 3), (1, 2), (1, 2), (1, 1), (2, 0, 1, 4), True),
    "empty": ((0, 2, 4, 4), (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), False),
}


def check_pooling(run, rng, name, layout, pool_type, include, **options):
    shape, *window, ceil_mode = POOLS[name]
    x = integers(rng, shape, "float64", most=3)  # few values, so that maxima tie
    want, gradient = pool_oracle(x, *window, pool_type, ceil_mode, include)
    head = rng.standard_normal(want.shape)
    pool = with_gradients(lambda x: topi.nn.pool2d(x, *window, pool_type, ceil_mode, layout, include))
    y, dx = run(pool, relaid(head, "NCHW", layout), relaid(x, "NCHW", layout), **options)
    assert_allclose(relaid(y, layout, "NCHW"), want, rtol=1e-15, strict=True)
    assert_allclose(relaid(dx, layout, "NCHW"), gradient(head), atol=1e-14, strict=True)


every_pool = pytest.mark.parametrize("pool_type, include", [("max", True), ("avg", True), ("avg", False)])


@every_pool
@pytest.mark.parametrize("name", POOLS)
def test_pool2d(name, pool_type, include, run, rng):
    check_pooling(run, rng, name, "NCHW", pool_type, include)


@every_pool
@pytest.mark.parametrize("name, layout, dynamic", [("overhanging", "NHWC", None), ("dilated", "NHWC", True)])
def test_pool2d_with_channels_last(name, layout, dynamic, pool_type, include, run, rng):
    check_pooling(run, rng, name, layout, pool_type, include, dynamic=dynamic)


@every_dtype
def test_pool2d_in_each_dtype(dtype, run, rng):
    x = rng.integers(-120, -60, (1, 2, 7, 8)).astype(dtype)  # below a padding of zeros, and sums that overflow int8
    largest, mean = run(lambda x: [topi.nn.pool2d(x, 3, padding=1, pool_type=kind) for kind in ("max", "avg")], x)
    window = (3, 3), (3, 3), (1, 1), (1, 1, 1, 1)
    assert_same(largest, pool_oracle(wide(x), *window, "max", False, True)[0], dtype)
    assert_same(mean, pool_oracle(wide(x), *window, "avg", False, True)[0], dtype if dtype in FLOATS else "float64")


def test_max_pooling_keeps_nan_and_gives_padding_no_gradient(run):
    x = np.float32([-inf, 1, nan, 2, 3]).reshape(1, 1, 1, 5)
    pool = with_gradients(lambda x: topi.nn.pool2d(x, (1, 2), padding=(0, 1, 0, 0)))
    y, dx = run(pool, np.float32([5, 0, 7]).reshape(1, 1, 1, 3), x)
    assert_array_equal(y.ravel(), [-inf, nan, 3])
    assert_array_equal(dx.ravel(), [5, 0, 0, 0, 7])
