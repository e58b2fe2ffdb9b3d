import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
from adjoin import te, topi
from tests.support.scans import dot, leaves, slope


@pytest.fixture
def normal(rng):
    return lambda *shapes: [np.asarray(0.6 * rng.standard_normal(shape)) for shape in shapes]


@pytest.fixture
def check(target, rng):
    """Compare the results of `function` with those of `oracle`, and their gradients with its finite differences.

    With `second`, the gradient, which is then known to be right, is itself compared with finite differences.
    """

    def direction(x):
        """Every element counts, so a wrong one cannot hide."""
        return rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)

    def compare(function, oracle, *point, second=False, dynamic=None):
        wanted = leaves(oracle(*point))
        heads = [np.asarray(rng.standard_normal(np.shape(y))) for y in wanted]
        floats = [at for at, x in enumerate(point) if x.dtype.kind == "f"]
        weights = [np.asarray(direction(point[at])) for at in floats] * second

        def derivatives(point, heads, weights):
            outputs, inputs = leaves(function(*point)), [point[at] for at in floats]
            first = te.gradient(dot(outputs, heads, topi.sum), inputs)
            return outputs, first, second and te.gradient(dot(first, weights, topi.sum), inputs)

        compiled = adjoin.jit(derivatives, target=target, dynamic=dynamic)
        outputs, firsts, seconds = compiled(point, heads, weights)
        for got, want in zip(outputs, wanted, strict=True):
            assert_allclose(got, np.asarray(want), rtol=1e-11, atol=1e-12, strict=True)
        for number, at in enumerate(floats):
            assert firsts[number].shape == point[at].shape
            along = direction(point[at])
            want = slope(lambda *moved: dot(leaves(oracle(*moved)), heads), point, at, along)
            assert_allclose(np.sum(firsts[number] * along), want, rtol=1e-7, atol=1e-8)
            if second:
                want = slope(lambda *moved: dot(compiled(moved, heads, weights)[1], weights), point, at, along)
                assert_allclose(np.sum(seconds[number] * along), want, rtol=1e-7, atol=1e-8)

    return compare
