"""Every function of `topi`, against NumPy."""

import math
import re

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import topi
from tests.support import ROOT


def named_alike(names):
    return {name: getattr(np, name) for name in names.split()}


EXACT_UNARY = named_alike("abs ceil floor trunc round negative sign isnan isinf isfinite logical_not")
EXACT_UNARY["identity"] = np.copy
REAL_UNARY = {
    **named_alike("sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan"),
    **named_alike("asinh acosh atanh"),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
}
EXACT_BINARY = {
    **named_alike("add subtract multiply floor_divide maximum minimum logical_and logical_or logical_xor"),
    **named_alike("equal not_equal less less_equal greater greater_equal"),
    "floor_mod": np.mod,
    "mod": np.fmod,
}
REAL_BINARY = named_alike("divide power atan2 hypot copysign logaddexp")
BITWISE = named_alike("bitwise_and bitwise_or bitwise_xor left_shift right_shift")
REDUCTIONS = named_alike("sum prod max min all any mean")
TOLERANCE = {"float16": 1e-3, "float32": 1e-6, "float64": 2e-15}  # 8 ULP, or one of half precision

either_shapes = pytest.mark.parametrize("dynamic", [None, True], ids=["static", "dynamic"])


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def samples(rng, dtype):
    if np.dtype(dtype).kind != "f":
        return rng.integers(-9, 10, 23).astype(dtype)
    return np.concatenate([rng.uniform(-3, 3, 15), [0, 1, -1, 0.5, 2.5, inf, -inf, nan]]).astype(dtype)


def assert_matches(got, want, rtol=0):
    """Both are dicts of arrays, or both are lists."""
    assert len(got) == len(want)
    for key in want if isinstance(want, dict) else range(len(want)):
        assert (key, got[key].shape, got[key].dtype) == (key, want[key].shape, want[key].dtype)
        if rtol:
            assert_allclose(got[key], want[key], rtol=rtol, err_msg=str(key))
        else:
            assert_array_equal(got[key], want[key], err_msg=str(key))


def each(names):
    return lambda *operands: {name: getattr(topi, name)(*operands) for name in names}


def test_every_function_is_tested_here_or_with_the_contractions_or_scans():
    tables = {*EXACT_UNARY, *REAL_UNARY, *EXACT_BINARY, *REAL_BINARY, *BITWISE, *REDUCTIONS}
    files = [ROOT / "tests" / "ops" / f"test_{name}.py" for name in ("topi", "products", "convolution", "pooling")]
    files += [ROOT / "tests" / "scans" / f"test_{name}.py" for name in ("running_totals", "lstm")]
    text = "".join(file.read_text() for file in files)
    assert set(topi.__all__) <= tables.union(re.findall(r"topi\.(\w+)", text))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "uint8"])
def test_exact_functions_of_one_tensor(dtype, run, rng):
    x = samples(rng, dtype)
    want = {name: f(x) for name, f in EXACT_UNARY.items()}
    want |= {name: want[name].astype(dtype) for name in ("ceil", "floor", "trunc")}  # floats in older NumPy
    assert_matches(run(each(EXACT_UNARY), x), want)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_real_functions_of_one_tensor(dtype, run, rng):
    x, real = samples(rng, dtype), dtype if dtype in TOLERANCE else "float64"
    want = {name: f(x.astype(np.float64)).astype(real) for name, f in REAL_UNARY.items()}
    assert_matches(run(each(REAL_UNARY), x), want, TOLERANCE[real])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8"])
def test_exact_functions_of_two_tensors_broadcast(dtype, run, rng):
    a, b = samples(rng, dtype)[:, None], samples(rng, dtype)
    assert_matches(run(each(EXACT_BINARY), a, b), {name: f(a, b) for name, f in EXACT_BINARY.items()})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_real_functions_of_two_tensors_broadcast(dtype, run, rng):
    a, b = samples(rng, dtype)[:, None], samples(rng, dtype)
    want = {name: f(a.astype(np.float64), b.astype(np.float64)).astype(dtype) for name, f in REAL_BINARY.items()}
    got = run(each(REAL_BINARY), a, b)
    # A sum of probabilities near 1 has a logarithm near 0, where only the absolute error means anything.
    assert_allclose(np.exp(got.pop("logaddexp")), np.exp(want.pop("logaddexp")), rtol=TOLERANCE[dtype])
    assert_matches(got, want, TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_bitwise_functions(dtype, run, rng):
    a, b = samples(rng, dtype)[:, None], np.array([0, 1, 5, 7, 70], dtype)
    got = run(lambda a, b: {**each(BITWISE)(a, b), "not": topi.bitwise_not(a)}, a, b)
    assert_matches(got, {**{name: f(a, b) for name, f in BITWISE.items()}, "not": ~a})


def test_where_clip_cast_and_relu(run, rng):
    def select(x, y):
        clips = [topi.clip(x, -1, 1), topi.clip(x, y, None), topi.clip(x, None, y), topi.clip(x, y, 0.5)]
        return [*clips, topi.where(x > y, x, y), topi.where(y, 1.0, x), topi.cast(x, "float16"), topi.nn.relu(x)]

    x, y = samples(rng, "float32"), samples(rng, "float32")[:, None]
    clips = [np.clip(x, -1, 1), np.clip(x, y, None), np.clip(x, None, y), np.clip(x, y, 0.5)]
    want = [*clips, np.where(x > y, x, y), np.where(y, 1.0, x), x.astype(np.float16), np.maximum(x, 0)]
    assert_matches(run(select, x, y), want)


@either_shapes
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), [2, 1], ()], ids=str)
def test_reductions(axis, dynamic, run, rng):
    cases = [(name, keep) for name in REDUCTIONS for keep in (False, True)]
    x = rng.choice([-1, 0.5, 1, 2, 0], (3, 5, 19), p=[0.25, 0.25, 0.25, 0.24, 0.01])
    got = run(lambda x: [getattr(topi, name)(x, axis, keepdims=keep) for name, keep in cases], x, dynamic=dynamic)
    axis = tuple(axis) if isinstance(axis, list) else axis
    assert_matches(got, [REDUCTIONS[name](x, axis, keepdims=keep) for name, keep in cases])


def test_reductions_of_bools_integers_and_scalars(run):
    got = run(
        lambda b, n, s: [
            topi.sum(b),
            topi.max(b),
            topi.mean(b),
            topi.sum(n),
            topi.mean(n),
            topi.sum(s),
            topi.argmax(s),
        ],
        np.array([True, False, True, True]),
        np.int8([100, 100]),
        np.float32(2),
    )
    want = [np.int64(3), np.True_, np.float32(0.75), np.int64(200), np.float32(100), np.float32(2), np.int64(0)]
    assert_matches(got, want)


@either_shapes
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bool"])
def test_argmax_and_argmin_take_the_first_of_ties(dtype, dynamic, run, rng):
    def positions(x):
        first = [f(x, axis) for f in (topi.argmax, topi.argmin) for axis in (None, 0, 1)]
        return [*first, topi.argmax(x, 1, keepdims=True), topi.argmin(x, 1, select_last_index=True)]

    x = rng.integers(-3, 4, (7, 67)).astype(dtype)
    first = [f(x, axis) for f in (np.argmax, np.argmin) for axis in (None, 0, 1)]
    want = [*first, x.argmax(1, keepdims=True), 66 - x[:, ::-1].argmin(1)]
    assert_matches(run(positions, x, dynamic=dynamic), want)


def test_argmax_of_nothing_but_the_lowest_value_is_the_first(run):
    x = np.float32([[-inf] * 3, [inf] * 3, [1, nan, nan]])
    assert_array_equal(run(lambda x: (topi.argmax(x, 1), topi.argmin(x, 1)), x), [[0, 0, 1], [0, 0, 1]])


@either_shapes
@pytest.mark.parametrize("axis", [0, -1, (0, 1)], ids=str)
def test_softmax_and_its_logarithms_do_not_overflow(axis, dynamic, run, rng):
    def functions(x):
        sums = [topi.logsumexp(x, axis), topi.logsumexp(x, axis, keepdims=True)]
        return [*sums, topi.softmax(x, axis), topi.log_softmax(x, axis), topi.nn.softmax(x, axis)]

    small = rng.integers(-64, 64, (5, 19)) / 32
    total = np.log(np.exp(small).sum(axis, keepdims=True))
    want = [total.squeeze(axis) + 1e4, total + 1e4, np.exp(small - total), small - total, np.exp(small - total)]
    assert_matches(run(functions, small + 1e4, dynamic=dynamic), want, rtol=1e-14)


def test_logarithmic_functions_at_the_extremes(run):
    rows, x = np.float32([[-inf, -inf], [-inf, 3], [inf, 3], [nan, 3]]), np.float32([-1e4, -80, 1e4])
    got = run(lambda rows, x: [topi.logsumexp(rows, 1), topi.softmax(rows)[1], topi.softplus(x)], rows, x)
    assert_matches(got, [np.float32(y) for y in ([-inf, 3, inf, nan], [0, 1], [0, math.exp(-80), 1e4])], rtol=1e-6)


@either_shapes
def test_elements_move_as_in_numpy(dynamic, run):
    x = np.arange(3 * 4 * 10, dtype=np.int16).reshape(3, 4, 10)
    cases = [
        (lambda x: topi.reshape(x, (-1,)), x.ravel()),
        (lambda x: topi.reshape(x, (x.shape[0], -1)), x.reshape(3, -1)),
        (lambda x: topi.reshape(x, (8, 1, -1, 5)), x.reshape(8, 1, -1, 5)),
        (lambda x: topi.reshape(x.T, x.shape), x.T.reshape(x.shape)),
        (lambda x: topi.reshape(x[0, 0, :1], ()), x[0, 0, 0]),
        (lambda x: topi.transpose(x), x.T),
        (lambda x: topi.transpose(x, (1, -1, 0)), x.transpose(1, 2, 0)),
        (lambda x: topi.expand_dims(x, -1), x[..., None]),
        (lambda x: topi.expand_dims(x, 1, num_newaxis=2), x[:, None, None]),
        (lambda x: topi.squeeze(x[None, :, :1]), x[:, 0]),
        (lambda x: topi.squeeze(x[None, :, :1], axis=2), x[None, :, 0]),
        (lambda x: topi.broadcast_to(x[:, :1], (2, *x.shape)), np.broadcast_to(x[:, :1], (2, *x.shape))),
        (lambda x: topi.flip(x), x[::-1]),
        (lambda x: topi.flip(x, (1, -1)), x[:, ::-1, ::-1]),
        (lambda x: topi.concatenate([x]), x),
        (lambda x: topi.concatenate([x, x[:0], -x[1:]]), np.concatenate([x, -x[1:]])),
        (lambda x: topi.concatenate((x[..., :3], -x, x), axis=-1), np.concatenate([x[..., :3], -x, x], -1)),
        (lambda x: topi.stack([x, -x, x]), np.stack([x, -x, x])),
        (lambda x: topi.stack([x, -x], axis=-1), np.stack([x, -x], -1)),
    ]
    assert_matches(run(lambda x: [f(x) for f, _ in cases], x, dynamic=dynamic), [want for _, want in cases])


@either_shapes
def test_split_by_count_and_by_positions(dynamic, run):
    def parts(x, split=topi.split):
        return [*split(x, 2), *split(x, 3, axis=-1), *split(x, [1, 1, 7], axis=1), *split(x, np.array([-1]))]

    x = np.arange(36.0).reshape(4, 9)
    assert_matches(run(parts, x, dynamic=dynamic), parts(x, np.split))


def test_empty_tensors_keep_their_shapes(run):
    def moved(x, module=topi):
        joined = module.concatenate([x, x], 1), module.stack([x, x])
        return [
            module.reshape(x, (0, 7)),
            module.reshape(x, (-1, 3)),
            module.flip(x, 1),
            x.T,
            *joined,
            module.sum(x, 1),
        ]

    x = np.ones((3, 0), np.float32)
    assert_matches(run(moved, x), moved(x, np))


@either_shapes
@pytest.mark.parametrize("mode", ["raise", "clip", "wrap"])
def test_take(mode, dynamic, run, rng):
    def taken(x, ids, take=topi.take):
        literal = take(x, [2, 0], axis=1, mode=mode), take(x, 1, axis=0, mode=mode)
        return [*(take(x, ids, axis=axis, mode=mode) for axis in (None, 0, -1)), *literal]

    x = rng.standard_normal((5, 7))
    ids = rng.integers(*((0, 5) if mode == "raise" else (-50, 50)), (2, 9)).astype(np.int8)
    assert_matches(run(taken, x, ids, dynamic=dynamic), taken(x, ids, np.take))


def test_arange(run):
    ranges = [(5,), (2, 9, 3), (9, 2, -3), (3, 3), (5, 2), (0, 1, 0.1), (0.5, 4)]
    got = run(lambda: [topi.arange(*given, dtype="float64") for given in ranges] + [topi.arange(3)])
    assert_matches(got, [np.arange(*given, dtype=np.float64) for given in ranges] + [np.float64([0, 1, 2])])


def test_tensors_are_made_for_symbolic_shapes_and_run_time_values(target):
    def made(x, value):
        n = x.shape[0]
        ranges = [topi.arange(n, dtype="int32"), topi.arange(n, 0, -2, dtype="int32")]
        return [
            topi.full((n, 2), "float64", value),
            topi.full_like(x, 7),
            topi.zeros_like(x),
            topi.ones_like(x),
            *ranges,
        ]

    function = adjoin.jit(made, target=target, dynamic={"x": ("n",)})
    for n, value in [(0, 1.0), (19, 0.1)]:
        x = np.full(n, nan, np.float16)
        ranges = [np.arange(n, dtype=np.int32), np.arange(n, 0, -2, dtype=np.int32)]
        want = [np.full((n, 2), value), np.full_like(x, 7), np.zeros_like(x), np.ones_like(x), *ranges]
        assert_matches(function(x, value), want)


def test_equal_pieces_of_a_reshape_keep_their_places(rng):
    x = rng.standard_normal((3, 65, 48, 2))
    doubled = adjoin.jit(lambda x: topi.concatenate([topi.reshape(x, (3, 3120, 2))] * 2, 1))
    assert_array_equal(doubled(x), np.concatenate([x.reshape(3, 3120, 2)] * 2, 1))
