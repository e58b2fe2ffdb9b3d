import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
from adjoin import te, topi
from tests.support.gradients import dot, slope


@pytest.fixture
def check(target, rng):
    """Compare each element of the first and second derivatives of `function` with finite differences.

    The second is that of the gradient, weighted at random, with respect to both the inputs and the head.
    """

    def compare(function, *point, dynamic=None):
        def derivatives(point, weights):
            *inputs, head = point
            output = function(*inputs)
            first = te.gradient(output, inputs, head)
            weighted = sum(topi.sum(a * b) for a, b in zip(first, weights, strict=True))
            return output, first, te.gradient(weighted, point)

        shape = adjoin.jit(function, target="reference")(*point).shape
        point, weights = [*point, rng.standard_normal(shape)], [rng.standard_normal(x.shape) for x in point]
        compiled = adjoin.jit(derivatives, target=target, dynamic=dynamic)

        def scalars(point):
            output, first, _ = compiled(point, weights)
            return np.array([(output * point[-1]).sum(), dot(first, weights)])

        _, first, second = compiled(point, weights)
        for at, x in enumerate(point):
            assert second[at].shape == x.shape
            for direction in directions(x.shape):
                moved = [direction if other == at else 0 for other in range(len(point))]
                want = slope(scalars, point, moved)
                if at < len(first):
                    assert_allclose((first[at] * direction).sum(), want[0], rtol=1e-7, atol=1e-8)
                assert_allclose((second[at] * direction).sum(), want[1], rtol=1e-7, atol=1e-8)

    def directions(shape):
        """Every element counts in each, so a wrong one cannot hide."""
        return [rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape) for _ in range(2)]

    return compare
