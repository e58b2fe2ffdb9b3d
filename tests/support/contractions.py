"""Oracles for products, convolution and pooling, in NumPy and float64.

Most operands are small integers. Their sums are exact in any order, so results must be equal, not merely close,
and a half-precision result shows whether it was rounded more than once.
"""

import itertools

import ml_dtypes
import numpy as np
from numpy import inf
from numpy.testing import assert_array_equal

from adjoin import te

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype("float16"), BFLOAT16]
FLOATS = [np.dtype("float32"), np.dtype("float64"), *HALVES]
DTYPES = [*FLOATS, np.dtype("int8"), np.dtype("int32")]


def integers(rng, shape, dtype="float32", most=7):
    return np.asarray(rng.integers(-most, most + 1, shape)).astype(dtype)


def wide(array):
    return np.asarray(array).astype(np.float64)


def rounded(exact, dtype):
    """An exact result as `dtype` holds it: integers wrap."""
    return (np.asarray(exact) if dtype in FLOATS else np.asarray(exact).astype(np.int64)).astype(dtype)


def assert_same(got, exact, dtype, what=""):
    assert (got.shape, got.dtype) == (np.shape(exact), dtype), what
    assert_array_equal(wide(got), wide(rounded(exact, got.dtype)), err_msg=what)


def with_gradients(function):
    def both(head, *operands):
        y = function(*operands)
        return [y, *te.gradient(y, operands, head)]

    return both


def check_linear(run, rng, function, oracle, shapes, dtype="float32", **options):
    """Check a function that is affine in each operand, and its gradients.

    For such a function, a difference of the oracle is the exact slope. Up to 24 elements of each gradient are checked
    that way, and all of them together along a random direction where no rounding is in the way.
    """
    dtype = np.dtype(dtype)
    operands = [integers(rng, shape, dtype) for shape in shapes]
    exact = [wide(operand) for operand in operands]
    want = oracle(*exact)
    if dtype not in FLOATS:
        return assert_same(run(function, *operands, **options), want, dtype)
    head = integers(rng, np.shape(want), dtype)
    got, *gradients = run(with_gradients(function), head, *operands, **options)
    assert_same(got, want, dtype)

    def slope(at, direction):
        return ((oracle(*exact[:at], exact[at] + direction, *exact[at + 1 :]) - want) * wide(head)).sum()

    for at, (gradient, shape) in enumerate(zip(gradients, shapes, strict=True)):
        assert (gradient.shape, gradient.dtype) == (shape, dtype)
        for offset in rng.permutation(gradient.size)[:24]:
            unit = (np.arange(gradient.size) == offset).reshape(shape)
            assert_same(gradient.ravel()[offset], slope(at, unit), dtype, f"operand {at}, element {offset}")
        if dtype not in HALVES:
            direction = rng.integers(1, 1000, shape)
            assert (wide(gradient) * direction).sum() == slope(at, direction), f"operand {at}"


def dense_oracle(x, w, b=0):
    return x @ w.T + b


def conv_oracle(x, w, strides=(1, 1), margins=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    """NCHW by OIHW, one output position at a time."""
    top, left, bottom, right = margins
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[2:], dilation, strict=True)]
    rows, columns = (range(0, x.shape[2 + at] - spans[at] + 1, strides[at]) for at in (0, 1))
    patches = np.zeros((len(rows), len(columns), *x.shape[:2], *w.shape[2:]))
    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        patches[i, j] = x[:, :, row : row + spans[0] : dilation[0], column : column + spans[1] : dilation[1]]
    runs = zip(np.split(patches, groups, 3), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ijncpq,ocpq->noij", *one) for one in runs], 1)


def relaid(array, old, new):
    return array.transpose([old.index(letter) for letter in new])


def window_taps(size, taps, stride, gap, before, after, ceil_mode):
    """For each window along one axis, the positions of its taps that lie within the padding."""
    room = before + size + after - (taps - 1) * gap - 1
    starts = list(range(-before, room - before + 1, stride))
    following = starts[-1] + stride if starts else -before
    if ceil_mode and room % stride and following < size:
        starts.append(following)
    return [[at for at in range(start, start + taps * gap, gap) if at < size + after] for start in starts]


def pool_oracle(x, kernel, stride, dilation, padding, pool_type, ceil_mode, count_include_pad):
    """The result for NCHW, and a function from a head to the gradient."""
    rows, columns = (
        window_taps(x.shape[2 + at], kernel[at], stride[at], dilation[at], padding[at], padding[at + 2], ceil_mode)
        for at in (0, 1)
    )
    y = np.zeros((*x.shape[:2], len(rows), len(columns)))
    jacobian = np.zeros(y.shape + x.shape[2:])
    for n, c, i, j in np.ndindex(y.shape):
        taps = list(itertools.product(rows[i], columns[j]))
        real = [(p, q) for p, q in taps if 0 <= p < x.shape[2] and 0 <= q < x.shape[3]]
        if pool_type == "max":
            y[n, c, i, j] = max((x[n, c, p, q] for p, q in real), default=-inf)
            real = taps = [(p, q) for p, q in real if x[n, c, p, q] == y[n, c, i, j]]
        for p, q in real:
            jacobian[n, c, i, j, p, q] = 1 / len(taps if count_include_pad else real)
        if pool_type == "avg":
            y[n, c, i, j] = sum(x[n, c, p, q] for p, q in real) / max(len(taps if count_include_pad else real), 1)
    return y, lambda head: np.einsum("ncij,ncijpq->ncpq", head, jacobian)
