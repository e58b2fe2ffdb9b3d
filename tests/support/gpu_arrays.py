"""What the tests of a framework's arrays on a GPU share."""

import numpy as np

from adjoin import te


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def scaled():
    x, rate = te.placeholder((te.var("n"),), name="x"), te.placeholder((), name="rate")
    return x, rate, te.compute(x.shape, lambda i: x[i] * rate(), name="y")
