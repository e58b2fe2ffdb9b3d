"""Products, convolution and pooling, and contractions written by hand, against NumPy in float64.

Most operands are small integers. Their sums are exact in any order, so results must be equal, not merely close,
and a half-precision result shows whether it was rounded more than once.
"""

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.ir import graph
from adjoin.runtime import host
from tests.support.fences import fenced
from tests.support.random_checks import machine_for

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype("float16"), BFLOAT16]
FLOATS = [np.dtype("float32"), np.dtype("float64"), *HALVES]
DTYPES = [*FLOATS, np.dtype("int8"), np.dtype("int32")]

either_shapes = pytest.mark.parametrize("dynamic", [None, True], ids=["static", "dynamic"])
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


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


# Products


@pytest.mark.parametrize(
    "left, right",
    [
        ((7, 33), (33, 5)),
        ((1, 1), (1, 1)),
        ((33,), (33, 7)),
        ((2, 7, 33), (33,)),
        ((33,), (33,)),
        ((3, 1, 7, 5), (2, 5, 33)),
        ((0, 7), (7, 3)),
        ((7, 0), (0, 3)),
        ((0, 2, 3), (1, 3, 4)),
    ],
    ids=str,
)
def test_matmul_follows_numpy(left, right, run, rng):
    check_linear(run, rng, topi.matmul, np.matmul, [left, right])


@either_shapes
@pytest.mark.parametrize("transp_a, transp_b", [(True, False), (False, True), (True, True)])
def test_matmul_transposes_the_last_two_axes(transp_a, transp_b, dynamic, run, rng):
    def oracle(a, b):
        return (a.mT if transp_a else a) @ (b.mT if transp_b else b)

    shapes = [(2, 33, 7) if transp_a else (2, 7, 33), (5, 33) if transp_b else (33, 5)]
    check_linear(run, rng, lambda a, b: topi.matmul(a, b, transp_a, transp_b), oracle, shapes, dynamic=dynamic)


@pytest.mark.parametrize(
    "left, right, axes",
    [
        ((3, 7, 5), (7, 5, 33), 2),
        ((7,), (3, 1), 0),
        ((), (7,), 0),
        ((7, 33), (7, 33), (1, -1)),
        ((3, 7, 5), (5, 2, 3), ([2, 0], [0, 2])),
        ((7, 3), (3, 7), ([0, 1], [1, 0])),
        ((3, 0), (0, 2), 1),
    ],
    ids=str,
)
def test_tensordot_follows_numpy(left, right, axes, run, rng):
    check_linear(
        run, rng, lambda a, b: topi.tensordot(a, b, axes), lambda a, b: np.tensordot(a, b, axes), [left, right]
    )


EINSUMS = [
    ("bij,bjk->bki", (2, 7, 33), (2, 33, 5)),
    ("ja, aB", (7, 3), (3, 5)),
    ("ji", (7, 33)),
    ("ii", (7, 7)),
    ("iji->ji", (3, 7, 3)),
    ("iij,jkk->ik", (3, 3, 7), (7, 2, 2)),
    ("i,j", (7,), (33,)),
    (",i->", (), (7,)),
    ("...ij,...jk", (3, 1, 2, 7), (5, 7, 4)),
    ("i...j,j...->...i", (2, 3, 1, 7), (7, 5)),
    ("...i,i->", (7,), (7,)),
    ("ij,jk->ik", (7, 1), (3, 5)),
    ("ijx,jky->ki", (3, 7, 2), (7, 5, 4)),
    ("i,j,ij", (7,), (33,), (7, 33)),
    ("ab,cd,bc,da->", (2, 3), (5, 7), (3, 5), (7, 2)),
    ("bi,bj,bk,b->ijk", (7, 2), (7, 3), (7, 1), (7,)),
    ("ij,jk,kl->il", (3, 0), (0, 2), (2, 7)),
    ("ij,j->ij", (7, 1), (0,)),
]


@pytest.mark.parametrize("case", EINSUMS, ids=lambda case: case[0])
def test_einsum_follows_numpy(case, run, rng):
    subscripts, *shapes = case
    check_linear(run, rng, lambda *x: topi.einsum(subscripts, *x), lambda *x: np.einsum(subscripts, *x), shapes)


def work(tensor):
    """The points that each stage behind `tensor` visits."""
    computed = [stage for stage in graph.stages([tensor.node]) if isinstance(stage, graph.Compute)]
    return sorted(math.prod(axis.size.value for axis in stage.axes + stage.reduce_axes) for stage in computed)


def test_einsum_takes_a_cheap_order():
    matrix, vector = te.placeholder((100, 100)), te.placeholder((100,))
    assert work(topi.einsum("ij,jk,k", matrix, matrix, vector)) == [100**2] * 2
    assert work(topi.einsum("i,j,ij", vector, vector, matrix)) == [100, 100**2]
    assert work(topi.einsum("ij,jk->", matrix, matrix)) == [100, 100**2, 100**2]


def dense_oracle(x, w, b=0):
    return x @ w.T + b


@pytest.mark.parametrize(
    "shapes",
    [[(7, 33), (5, 33)], [(1,), (1, 1), (1,)], [(2, 3, 7), (33, 7), (33,)], [(7, 0), (3, 0), (3,)], [(0, 7), (3, 7)]],
    ids=str,
)
def test_dense_multiplies_by_the_transposed_weight(shapes, run, rng):
    check_linear(run, rng, topi.nn.dense, dense_oracle, shapes)


# Padding and convolution


@either_shapes
def test_pad_follows_numpy(dynamic, run, rng):
    def oracle(x, value):
        return np.pad(x, [(0, 2), (3, 0), (1, 33)], constant_values=value)

    def padded(x, value):
        return topi.nn.pad(x, (0, 3, 1), [2, 0, 33], value)

    check_linear(run, rng, padded, oracle, [(1, 7, 5), ()], dynamic=dynamic)


def test_pad_keeps_the_dtype_and_takes_symbolic_widths(run):
    def padded(x, empty, value):
        both = topi.nn.pad(x, [2])
        return both, topi.nn.pad(x, x.shape, [0], -1), topi.nn.pad(empty, (1, 0), pad_value=value)

    x = np.int8([1, 2, 3])
    both, ahead, filled = run(padded, x, np.ones((0, 3), np.float16), -inf, dynamic=True)
    assert_same(both, [0, 0, 1, 2, 3, 0, 0], "int8")
    assert_same(ahead, [-1, -1, -1, 1, 2, 3], "int8")
    assert_same(filled, np.full((2, 3), -inf), "float16")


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


# The shapes in NCHW and OIHW, our options, and the oracle's.
CONVOLUTIONS = {
    "plain": ((2, 3, 7, 9), (5, 3, 3, 2), {}, {}),
    "one point": ((1, 1, 1, 1), (1, 1, 1, 1), {"padding": "VALID"}, {}),
    "padded": ((1, 2, 2, 33), (7, 2, 3, 3), {"padding": 1}, {"margins": (1, 1, 1, 1)}),
    "strided": (
        (2, 3, 8, 7),
        (2, 3, 3, 1),
        {"strides": (2, 3), "padding": (1, 2)},
        {"strides": (2, 3), "margins": (1, 2, 1, 2)},
    ),
    "dilated": (
        (1, 2, 7, 9),
        (3, 2, 2, 3),
        {"strides": 2, "padding": [0, 1, 2, 3], "dilation": (3, 2)},
        {"strides": (2, 2), "margins": (0, 1, 2, 3), "dilation": (3, 2)},
    ),
    "phases": ((2, 3, 9, 20), (4, 3, 3, 3), {"strides": 2, "padding": 1}, {"strides": (2, 2), "margins": (1, 1, 1, 1)}),
    "three phases": ((2, 3, 11, 12), (4, 3, 4, 4), {"strides": 3}, {"strides": (3, 3)}),
    "same": (
        (1, 2, 7, 5),
        (3, 2, 2, 3),
        {"padding": "SAME", "dilation": 3},
        {"margins": (2, 3, 1, 3), "dilation": (3, 3)},
    ),
    "grouped": ((2, 6, 5, 7), (9, 2, 2, 3), {"groups": 3, "padding": 1}, {"groups": 3, "margins": (1, 1, 1, 1)}),
    "depthwise": ((2, 7, 5, 5), (7, 1, 3, 3), {"groups": 7, "strides": 2}, {"groups": 7, "strides": (2, 2)}),
    "no images": ((0, 3, 5, 5), (2, 3, 3, 3), {}, {}),
    "no channels": ((2, 0, 5, 5), (2, 0, 3, 3), {}, {}),
    "no filters": ((2, 4, 5, 5), (0, 2, 3, 3), {"groups": 2}, {"groups": 2}),
    "no rows": ((2, 3, 0, 5), (2, 3, 3, 3), {"padding": "SAME"}, {"margins": (1, 1, 1, 1)}),
}


def check_convolution(run, rng, name, data, kernel, given_kernel="", **options):
    image, bank, ours, theirs = CONVOLUTIONS[name]

    def convolve(x, w):
        return topi.nn.conv2d(x, w, data_layout=data, kernel_layout=given_kernel, **ours)

    def oracle(x, w):
        return relaid(conv_oracle(relaid(x, data, "NCHW"), relaid(w, kernel, "OIHW"), **theirs), "NCHW", data)

    shapes = [relaid(np.empty(image), "NCHW", data).shape, relaid(np.empty(bank), "OIHW", kernel).shape]
    check_linear(run, rng, convolve, oracle, shapes, **options)


@pytest.mark.parametrize("layouts", [("NCHW", "OIHW"), ("NHWC", "HWIO")], ids="-".join)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_conv2d(name, layouts, run, rng):
    check_convolution(run, rng, name, *layouts)


@pytest.mark.parametrize("data, kernel", [("NHWC", "OHWI"), ("NCHW", "HWIO")])
def test_conv2d_takes_any_kernel_layout(data, kernel, run, rng):
    check_convolution(run, rng, "grouped", data, kernel, kernel)


@pytest.mark.parametrize("name", ["dilated", "same", "grouped", "depthwise"])
def test_conv2d_infers_symbolic_sizes(name, run, rng):
    check_convolution(run, rng, name, "NCHW", "OIHW", dynamic=True)


# Pooling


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
    assert_same(mean, pool_oracle(wide(x), *window, "avg", False, True)[0], dtype if dtype in FLOATS else "float32")


def test_max_pooling_keeps_nan_and_gives_padding_no_gradient(run):
    x = np.float32([-inf, 1, nan, 2, 3]).reshape(1, 1, 1, 5)
    pool = with_gradients(lambda x: topi.nn.pool2d(x, (1, 2), padding=(0, 1, 0, 0)))
    y, dx = run(pool, np.float32([5, 0, 7]).reshape(1, 1, 1, 3), x)
    assert_array_equal(y.ravel(), [-inf, nan, 3])
    assert_array_equal(dx.ravel(), [5, 0, 0, 0, 7])


# What all the operators share

OPERATORS = {
    "matmul": (topi.matmul, np.matmul, [(7, 133), (133, 5)]),
    "tensordot": (topi.tensordot, np.tensordot, [(3, 7, 33), (7, 33, 5)]),
    "einsum": (
        lambda *x: topi.einsum("ijx,jk,kl->il", *x),
        lambda *x: np.einsum("ijx,jk,kl->il", *x),
        [(3, 33, 2), (33, 7), (7, 5)],
    ),
    "dense": (topi.nn.dense, dense_oracle, [(7, 333), (33, 333), (33,)]),
    "conv2d": (
        lambda x, w: topi.nn.conv2d(x, w, padding=1),
        lambda x, w: conv_oracle(x, w, margins=(1, 1, 1, 1)),
        [(1, 33, 4, 5), (7, 33, 3, 3)],
    ),
}
every_operator = pytest.mark.parametrize("name", OPERATORS)


@every_operator
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_each_dtype_is_kept_and_rounded_once(name, dtype, run, rng):
    check_linear(run, rng, *OPERATORS[name], dtype)


@every_operator
def test_sizes_are_inferred(name, run, rng):
    check_linear(run, rng, *OPERATORS[name], dynamic=True)


@every_operator
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_real_operands_lose_no_precision(name, dtype, run, rng):
    function, oracle, shapes = OPERATORS[name]
    operands = [rng.uniform(0.5, 1, shape).astype(dtype) for shape in shapes]
    assert_allclose(run(function, *operands), oracle(*map(wide, operands)), rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "left, right, out_dtype, result",
    [
        ("int8", "int8", "int32", "int32"),
        ("uint8", "int8", None, "int16"),
        ("float16", "float16", "float32", "float32"),
        ("float32", "float32", "float16", "float16"),
        ("float32", "float32", "int32", "int32"),
        ("int32", "float16", None, "float16"),
        ("float16", BFLOAT16, None, "float32"),
    ],
    ids=str,
)
def test_operands_are_promoted_and_only_the_result_is_narrowed(left, right, out_dtype, result, run, rng):
    def both(x, w):
        image = topi.nn.conv2d(x[:, :, None, None], w[:, :, None, None], out_dtype=out_dtype)
        return topi.nn.dense(x, w, out_dtype=out_dtype), image[:, :, 0, 0]

    # Only float32 holds the fraction.
    x, w = (rng.integers(0, 100, (7, 33)) + 1 / 64).astype(left), integers(rng, (5, 33), right)
    for got in run(both, x, w):
        assert_same(got, wide(x) @ wide(w).T, result)


def test_a_sum_of_bools_is_a_count(run, rng):
    a, b = rng.random((2, 7, 7)) < 0.5
    got = run(lambda a, b: [topi.matmul(a, b), topi.einsum("ij,jk,kl", a, b, a), topi.einsum("ij,ji->ij", a, b)], a, b)
    assert_same(got[0], wide(a) @ b, "int64")
    assert_same(got[1], wide(a) @ b @ a, "int64")
    assert_same(got[2], a & b.T, "bool")


def test_one_compiled_network_serves_every_size(target, rng):
    n, height, width = te.var("n"), te.var("height"), te.var("width")
    x, w, v = te.placeholder((n, 4, height, width)), te.placeholder((6, 2, 3, 3)), te.placeholder((5, 6))
    features = topi.nn.pool2d(topi.nn.conv2d(x, w, 2, "SAME", groups=2), 2, ceil_mode=True)
    function = adjoin.compile([x, w, v], [topi.nn.dense(topi.einsum("nchw->nc", features), v)], target)
    for sizes in [(2, 4, 7, 33), (1, 4, 1, 1), (0, 4, 8, 5)]:
        arrays = [integers(rng, shape) for shape in (sizes, w.shape, v.shape)]
        image = conv_oracle(*map(wide, arrays[:2]), (2, 2), (1, 1, 1, 1), groups=2)
        pooled, _ = pool_oracle(image, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max", True, True)
        assert_same(*function(*arrays), pooled.sum((2, 3)) @ arrays[2].T, "float32")


def test_a_symbolic_image_far_smaller_than_the_window_is_refused(target):
    convolve = adjoin.jit(topi.nn.conv2d, target=target, dynamic={"input": (None, None, "H", "W")})
    with pytest.raises(adjoin.Error, match="H = 1"):
        convolve(np.ones((1, 1, 1, 9), np.float32), np.ones((1, 1, 5, 5), np.float32))


@pytest.mark.parametrize("name", ["matmul", "conv2d"])
def test_second_derivatives(name, run, rng):
    """With y = f(x, w), the slope of |y|²/2 along u in x is y · f(u, w). That is quadratic in w."""
    function, oracle, shapes = OPERATORS[name]

    def mixed(x, w, u):
        y = function(x, w)
        return te.gradient(te.gradient(y, [x], y)[0], [w], u)[0]

    x, w, u, v = (integers(rng, shape, "float64") for shape in shapes * 2)
    want = (oracle(x, v) * oracle(u, w) + oracle(x, w) * oracle(u, v)).sum()
    assert (run(mixed, x, w, u) * v).sum() == want


def mistakes():
    x, y = te.placeholder((3, 4), name="x"), te.placeholder((5, 6), name="y")
    image, bank = te.placeholder((1, 4, 5, 5), name="image"), te.placeholder((3, 4, 3, 3), name="bank")
    a, b = te.placeholder((te.var("n"),), name="a"), te.placeholder((te.var("m"),), name="b")
    return [
        (r"'x' of shape \(3, 4\) by 'y'.*transp_a", lambda: topi.matmul(x, y)),
        ("axis 0 of the first and axis 1 of the second", lambda: topi.matmul(x, x, True, True)),
        ("'a'.*'b'", lambda: topi.matmul(a, b)),
        (r"Use \* for a scalar", lambda: topi.matmul(x, 2.0)),
        ("cannot broadcast", lambda: topi.matmul(bank, te.placeholder((2, 3, 3)))),
        ("axis 1 of 'x'.*axis 0 of 'y'", lambda: topi.tensordot(x, y, 1)),
        ("a count from 0 to 2", lambda: topi.tensordot(x, y, 3)),
        ("of one length", lambda: topi.tensordot(x, x, ([0, 1], [0]))),
        ("twice", lambda: topi.tensordot(x, x, ([0, 0], [0, 1]))),
        ("'x'.* has no axis 2", lambda: topi.tensordot(x, x, (2, 0))),
        ("cannot read the subscripts", lambda: topi.einsum("i1", x)),
        ("cannot read the subscripts", lambda: topi.einsum("...i...", x)),
        ("cannot read the subscripts", lambda: topi.einsum(x, [0, 1])),
        ("for 2 operands, but einsum got 1", lambda: topi.einsum("ij,jk", x)),
        ("'ijk'.*does not fit 'x'", lambda: topi.einsum("ijk", x)),
        ("'i'.*does not fit 'x'", lambda: topi.einsum("i", x)),
        ("the label 'k'", lambda: topi.einsum("ij->k", x)),
        ("the label 'i'", lambda: topi.einsum("ij->ii", x)),
        ("no place for them", lambda: topi.einsum("...j->j", x)),
        ("repeats 'i' on axes of 'x'", lambda: topi.einsum("ii", x)),
        ("'j' has the size 4 in 'x'.*5 in 'y'", lambda: topi.einsum("ij,jk", x, y)),
        ("an axis under.*n in 'a'.*m in 'b'", lambda: topi.einsum("...,...", a, b)),
        ("the weight 'y'.* to 'x'", lambda: topi.nn.dense(x, y)),
        (r"the bias 'y'.*Give one of shape \(3,\)", lambda: topi.nn.dense(x, x, y)),
        ("'float8' is not supported", lambda: topi.nn.dense(x, x, out_dtype="float8")),
        ("pad_before.*does not fit 'x'", lambda: topi.nn.pad(x, [1])),
        ("pad_after of 'x' has the size -1", lambda: topi.nn.pad(x, [1, 1], [0, -1])),
        ("300 does not fit in int8", lambda: topi.nn.pad(x.astype("int8"), [1, 1], pad_value=300)),
        ("'y'.* where one element is needed", lambda: topi.nn.pad(x, [1, 1], pad_value=y)),
        ("'x'.*does not fit data_layout", lambda: topi.nn.conv2d(x, bank)),
        ("kernel_layout='NCHW' is not a layout", lambda: topi.nn.conv2d(image, bank, kernel_layout="NCHW")),
        ("'image'.* has 5 channels.*'bank'.* takes 3", lambda: topi.nn.conv2d(image, bank, data_layout="NHWC")),
        ("groups=2", lambda: topi.nn.conv2d(image, bank, groups=2)),
        ("groups=0", lambda: topi.nn.conv2d(image, bank, groups=0)),
        ("3 output channels.*among 2", lambda: topi.nn.conv2d(image, bank[:, :2], groups=2)),
        ("empty window", lambda: topi.nn.conv2d(image, bank[:, :, :0])),
        ("strides=0", lambda: topi.nn.conv2d(image, bank, 0)),
        (r"dilation=\(1, 1, 1\)", lambda: topi.nn.conv2d(image, bank, dilation=(1, 1, 1))),
        ("padding='full'", lambda: topi.nn.conv2d(image, bank, padding="full")),
        (r"padding=\(1, 2, 3\)", lambda: topi.nn.conv2d(image, bank, padding=(1, 2, 3))),
        ("the padding has the size -1", lambda: topi.nn.conv2d(image, bank, padding=-1)),
        ("spans 7 elements.*width of 'image'", lambda: topi.nn.conv2d(image, bank, dilation=(1, 3))),
        ("pool_type='min'", lambda: topi.nn.pool2d(image, 2, pool_type="min")),
        ("kernel=2.0", lambda: topi.nn.pool2d(image, 2.0)),
        ("spans 6 elements.*height of 'image'", lambda: topi.nn.pool2d(image, 6)),
    ]


@pytest.mark.parametrize("pattern, mistake", mistakes(), ids=lambda value: value if isinstance(value, str) else "")
def test_a_mistake_is_explained_at_its_line(pattern, mistake):
    with pytest.raises(adjoin.Error, match=pattern) as caught:
        mistake()
    assert caught.value.origin == (__file__, mistake.__code__.co_firstlineno)


# Contractions written by hand, at sizes that need register tiles, cache blocks and threads


@dataclass
class Dimension:
    """One axis of an operand. Its functions take a dict by letter, of arrays or of expressions alike."""

    letters: str
    index: Callable
    padded_size: Callable
    before: int = 0
    after: int = 0

    def size(self, sizes):
        return self.padded_size(sizes) - self.before - self.after


def plain(letter):
    return Dimension(letter, lambda at: at[letter], lambda sizes: sizes[letter])


def sliding(draw, step, tap):
    stride, gap, spare = draw.choice([1, 1, 2, 3]), draw.choice([1, 1, 2]), draw.choice([0, 0, 1])
    return Dimension(
        step + tap,
        lambda at: at[step] * stride + at[tap] * gap,
        lambda sizes: (sizes[step] - 1) * stride + (sizes[tap] - 1) * gap + 1 + spare,
        *draw.choice([(0, 0), (1, 1), (2, 1), (0, 2)]),
    )


def product_of(draw, left, right, output, **ranges):
    sizes = {letter: draw.randint(*ends) for letter, ends in ranges.items()}
    return sizes, [[*map(plain, left)], [*map(plain, right)]], output, ""


def convolution(draw, channel=None, fixed="", extra="", **given):
    ranges = {"n": (1, 3), "o": (9, 50), "c": (3, 24), "y": (5, 20), "x": (9, 37), "p": (1, 3), "q": (2, 5)} | given
    sizes = {letter: draw.randint(*ends) for letter, ends in ranges.items()}
    image = [plain("n"), channel or plain("c"), sliding(draw, "y", "p"), sliding(draw, "x", "q")]
    return sizes, [image, [*map(plain, extra + "ocpq")]], f"n{extra}oyx", fixed


def grouped_by_division(draw):
    groups, filters = draw.randint(2, 4), draw.choice([1, 5, 16, 19])
    channel = Dimension("oc", lambda at: at["o"] // filters * at["C"] + at["c"], lambda sizes: groups * sizes["c"])
    return convolution(draw, channel, fixed="o", o=(groups * filters,) * 2, c=(1, 12))


def grouped_by_axis(draw):
    channel = Dimension("gc", lambda at: at["g"] * at["C"] + at["c"], lambda sizes: sizes["g"] * sizes["c"])
    return convolution(draw, channel, extra="g", g=(2, 4), o=(1, 19), c=(1, 12))


def depthwise(draw):
    sizes, (image, _), _, _ = convolution(draw, c=(17, 70))
    del sizes["o"]
    return sizes, [image, [*map(plain, "cpq")]], "ncyx", ""


THIN = [(1, 4), (100, 400), (100, 400)]
FAMILIES = {
    "matrices": lambda draw: product_of(draw, "ik", "kj", "ij", i=(30, 200), j=(30, 200), k=(30, 300)),
    "deep": lambda draw: product_of(draw, "ik", "kj", "ij", i=(10, 50), j=(10, 70), k=(500, 1500)),
    "batched": lambda draw: product_of(draw, "bik", "bkj", "bij", b=(2, 9), i=(10, 70), j=(10, 70), k=(10, 90)),
    "many axes": lambda draw: product_of(
        draw, "bhikl", "hkljm", "bhijm", b=(2, 3), h=(2, 3), i=(5, 30), j=(5, 35), m=(2, 5), k=(5, 20), l=(2, 9)
    ),
    "vector": lambda draw: product_of(draw, "ik", "k", "i", i=(100, 500), k=(100, 500)),
    "thin": lambda draw: product_of(draw, "ik", "kj", "ij", **dict(zip(draw.sample("ijk", 3), THIN, strict=True))),
    "windows": convolution,
    "grouped by division": grouped_by_division,
    "grouped by axis": grouped_by_axis,
    "depthwise": depthwise,
}

# Each has its derivative, and keeps integers exact and infinities or NaN from turning finite.
ELEMENTWISE = {
    "none": (None, lambda x: 1),
    "affine": (lambda x, select: 2 * x - 1, lambda x: 2),
    "kinked": (lambda x, select: select(x < 0, 2 * x, x), lambda x: np.where(x < 0, 2, 1)),
    "square": (lambda x, select: x * x, lambda x: 2 * x),
}


def on_tensors(name, x):
    return x if name == "none" else ELEMENTWISE[name][0](x, topi.where)


def on_arrays(name, x):
    return x if name == "none" else ELEMENTWISE[name][0](x, np.where)


class Contraction:
    """`epilogue(sum(producer(a) * producer(b), where=...) + bias)`, drawn at random, in `te` and in NumPy."""

    def __init__(self, family, seed):
        draw = random.Random(f"{family} {seed}")
        self.sizes, self.operands, output, fixed = FAMILIES[family](draw)
        summed = [letter for letter in self.sizes if letter not in output]
        self.output, self.summed = list(output), draw.sample(summed, len(summed))
        for items in (self.operands, *self.operands, self.output):
            if draw.random() < 0.6:
                draw.shuffle(items)
        self.dtype = np.dtype(draw.choice(["float32"] * 5 + ["float64"] * 2 + [*HALVES, "int32"]))
        self.producers = [draw.choice(["none", "none", *ELEMENTWISE]) for _ in self.operands]
        self.epilogue = draw.choice(["none", "affine", "kinked"])
        self.biased = draw.choice([None, draw.choice(output)])
        self.condition = draw.choice([None, None, None, "triangle", "comb", "lengths"])
        self.compared = draw.choice(output), draw.choice(summed)
        chance = draw.choice([0, 0, 0.5, 1])
        self.symbolic = [letter for letter in self.sizes if letter not in fixed and draw.random() < chance]

    def __str__(self):
        return str(vars(self) | {"operands": [[(d.letters, d.before, d.after) for d in x] for x in self.operands]})

    def shapes(self, sizes):
        """Those of the two operands, the bias, the lengths and the head."""
        operands = [tuple(dimension.size(sizes) for dimension in operand) for operand in self.operands]
        head = tuple(sizes[letter] for letter in self.output)
        return [*operands, (sizes.get(self.biased, 1),), (sizes[self.compared[0]],), head]

    def holds(self, i, k, lengths):
        return {"triangle": k <= i, "comb": (i + k) % 3 != 1, "lengths": k < lengths[i]}[self.condition]

    def compiled(self):
        sizes = self.sizes | {letter: te.var(letter) for letter in self.symbolic}
        dtypes = [self.dtype] * 3 + ["int32", self.dtype]
        a, b, bias, lengths, head = inputs = list(map(te.placeholder, self.shapes(sizes), dtypes))
        sources = []
        for x, producer, operand in zip((a, b), self.producers, self.operands, strict=True):
            x, before, after = on_tensors(producer, x), [d.before for d in operand], [d.after for d in operand]
            sources.append(topi.nn.pad(x, before, after) if any(before + after) else x)
        axes = {letter: te.reduce_axis((0, sizes[letter]), letter) for letter in self.summed}

        def element(*indices):
            at = dict(zip(self.output, indices, strict=True)) | axes | {"C": sizes.get("c")}
            left, right = (x(*(d.index(at) for d in dims)) for x, dims in zip(sources, self.operands, strict=True))
            where = self.condition and self.holds(*(at[letter] for letter in self.compared), lengths)
            return te.sum(left * right, axis=list(axes.values()), where=where)

        y = total = te.compute(head.shape, element)
        if self.biased:
            y = te.compute(head.shape, lambda *i: total[i] + bias[i[self.output.index(self.biased)]])
        y = on_tensors(self.epilogue, y)
        return adjoin.compile(inputs, [y, *(te.gradient(y, [a, b], head) if self.dtype in FLOATS else [])])

    def arrays(self, rng, sizes):
        most = {2: 3, 4: 5, 8: 1000}[self.dtype.itemsize]  # as large as keeps every sum exact
        arrays = [integers(rng, shape, self.dtype, most) for shape in self.shapes(sizes)]
        arrays[3] = rng.integers(0, sizes[self.compared[1]] + 1, arrays[3].shape, np.int32)
        return arrays

    def offsets(self, operand, sizes):
        """An operand's letters, and where each of their points is in its flattened array; -1 in the padding."""
        letters = "".join(dict.fromkeys("".join(dimension.letters for dimension in operand)))
        at = dict(zip(letters, np.indices([sizes[letter] for letter in letters], sparse=True), strict=True))
        shape = [dimension.size(sizes) for dimension in operand]
        numbered = np.arange(math.prod(shape)).reshape(shape)
        numbered = np.pad(numbered, [(d.before, d.after) for d in operand], constant_values=-1)
        return letters, numbered[tuple(dimension.index(at | {"C": sizes.get("c")}) for dimension in operand)]

    def summed_over(self, sizes, lengths, result, *terms):
        """The sum, where the condition holds, of the product of `terms`, each a pair of letters and an array."""
        if self.condition:
            grid = np.indices([sizes[letter] for letter in self.compared])
            terms = *terms, ("".join(self.compared), wide(self.holds(*grid, lengths)))
        letters, arrays = zip(*terms, strict=True)
        return np.einsum(f"{','.join(letters)}->{''.join(result)}", *arrays, optimize=("greedy", 2**24))

    def expected(self, sizes, a, b, bias, lengths, head):
        operands, places = [wide(a), wide(b)], [self.offsets(operand, sizes) for operand in self.operands]
        terms = [
            (letters, np.append(on_arrays(producer, x), 0)[offsets])
            for x, producer, (letters, offsets) in zip(operands, self.producers, places, strict=True)
        ]
        y = wide(rounded(self.summed_over(sizes, lengths, self.output, *terms), self.dtype))
        if self.biased:
            along = wide(bias).reshape([-1 if letter == self.biased else 1 for letter in self.output])
            y = wide(rounded(y + along, self.dtype))
        results = [on_arrays(self.epilogue, y)]
        adjoint = "".join(self.output), wide(head) * ELEMENTWISE[self.epilogue][1](y)
        for x, producer, (letters, offsets), other in zip(operands, self.producers, places, terms[::-1], strict=True):
            shares = self.summed_over(sizes, lengths, letters, adjoint, other)
            totals = np.bincount(offsets.ravel() + 1, shares.ravel(), x.size + 1)[1:]
            results.append(totals.reshape(x.shape) * ELEMENTWISE[producer][1](x))
        return results if self.dtype in FLOATS else results[:1]

    def reached(self, sizes, lengths, which, spoiled):
        """Which outputs have a term with one of the `spoiled` offsets of an operand."""
        terms = [self.offsets(operand, sizes) for operand in self.operands]
        terms = [(letters, wide(np.isin(at, spoiled) | (n != which))) for n, (letters, at) in enumerate(terms)]
        return self.summed_over(sizes, lengths, self.output, *terms) > 0


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("family", FAMILIES)
def test_a_random_contraction_and_its_gradients(family, seed, rng):
    case = Contraction(family, seed)
    # Half the cases keep the host's own model, since that is the plan that users get.
    with host.use_machine(machine_for(f"{family} {seed}") if seed % 2 else host.current_machine()):
        function = case.compiled()
        resized = case.sizes | {letter: case.sizes[letter] * 2 // 3 + 1 for letter in case.symbolic}
        for sizes in [case.sizes, resized][: 1 + bool(case.symbolic)]:
            arrays = case.arrays(rng, sizes)
            results = function(*(fenced(array, at_end=seed % 4 < 3) for array in arrays))
            for number, (got, want) in enumerate(zip(results, case.expected(sizes, *arrays), strict=True)):
                assert_same(got, want, case.dtype, f"result {number} at {sizes} of {case}")

        # A tile that fills its ragged edge with zeros, or masks by multiplying, would spread these.
        for which, poison in enumerate([nan, inf] if case.dtype in FLOATS else []):
            given = [array.copy() for array in arrays]
            spoiled = [rng.integers(given[which].size), given[which].size - 1]
            given[which].flat[spoiled] = poison
            got, reached = wide(function(*given)[0]), case.reached(sizes, arrays[3], which, spoiled)
            assert not np.isfinite(got[reached]).any(), str(case)
            assert_array_equal(got[~reached], wide(results[0])[~reached], err_msg=str(case))
