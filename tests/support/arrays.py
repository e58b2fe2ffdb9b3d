"""Small arrays, and lists that several subjects go through."""

import operator

import numpy as np
from numpy.testing import assert_array_equal

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def whole(rng, *shape, dtype=np.float32):
    """Small whole numbers, whose sums and products are exact in any order."""
    return rng.integers(-9, 10, shape).astype(dtype)


def assert_all_equal(got, want):
    for at, (mine, theirs) in enumerate(zip(got, want, strict=True)):
        assert mine.shape == np.shape(theirs), f"result {at}"
        assert_array_equal(mine, theirs, err_msg=f"result {at}")


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def numbers(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)
