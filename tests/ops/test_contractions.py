"""What products, convolution and pooling share: dtypes, symbolic sizes, second derivatives and errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
from adjoin import te, topi
from tests.support.contractions import (
    BFLOAT16,
    DTYPES,
    assert_same,
    check_linear,
    conv_oracle,
    dense_oracle,
    integers,
    pool_oracle,
    wide,
)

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
