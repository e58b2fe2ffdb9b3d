"""A jitted function means what its Python does on NumPy's arrays, or it is refused."""

import copy
import math
import numbers
import pickle
import subprocess
import sys
import textwrap
import warnings

import ml_dtypes
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import ArgumentError, GradientError, RecompileWarning, ShapeError, TraceError

X = np.float32([1, 2, 3, 4])
M = np.arange(12, dtype=np.float32).reshape(3, 4)


def made(text):
    names = {"topi": topi, "te": te, "adjoin": adjoin, "copy": copy}
    exec("def f(x):\n" + textwrap.indent(text.replace("; ", "\n"), "    "), names)
    return names["f"]


# Updates in place


@pytest.mark.parametrize(
    "text",
    [
        "x += 1; return x",
        "x += 1; x *= x; return x - 1",
        "y = x * 2; y -= x; y /= 4; y **= 2; return y + x",
        "y = x.astype(x.dtype); y += 1; return x * y",
        "y = +x; z = copy.copy(x); w = x.copy(); y += 1; z += 2; w += 3; return x + y * z * w",
        "z = x * 1; a, b = z[:, :2], z[:, 2:]; a += 1; b *= 2; return a * b",
        "rows = list(x * 1); rows[0] += 5; return rows[0] * rows[1]",
        "s = x[0, 1]; t = s; s += 1; return x * t * s",
        "ys = [x * 1, x * 2]; ys[0] += 1; return ys[0] * ys[1]",
    ],
)
def test_an_update_in_place_gives_numpy_s_result(text, run):
    given = M.copy()
    assert_allclose(run(made(text), given), made(text)(M.copy()))
    assert_array_equal(given, M)


@pytest.mark.parametrize(
    "text",
    [
        "y = x * 2; z = y; y += 1; return z",
        "ps = [x * 1]; for p in ps: p -= 1; return ps",
        "y = x * 1; for row in y: row += 1; return y",
        "y = x * 1; v = y[1:]; y *= 2; return v",
        "y = x * 1; v = y.T; v *= 2; return y",
        "y = x * 1; a, b = y[:2], y[1:]; a += 1; return b",
        "y = x * 1; v = topi.reshape(y, [-1])[2:]; w = y[1]; v += 1; return w",
        "y = x > 2; z = y; y &= x < 5; return z",
        "y = x * 1; y += 1; z = y; y += 1; return te.compute((3,), lambda i: z[i, 0])",
        "return adjoin.scan(lambda h, r: (h, h.__iadd__(r)), x[0], x)[0]",
    ],
)
def test_another_name_for_what_was_updated_is_refused(text):
    with pytest.raises(TraceError, match=r"used after the update in place at <string>:\d"):
        adjoin.jit(made(text))(M)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_an_update_of_an_argument_that_nothing_returns_is_refused(shape):
    def step(ps, gs):
        for p, g in zip(ps, gs, strict=True):
            p -= g
        return gs

    with pytest.raises(TraceError, match=r"argument 'ps\[0\]'.*would be lost"):
        adjoin.jit(step)([np.ones(shape)], [np.ones(shape)])


@pytest.mark.parametrize("change", ["x['n'] = x['n'] + 1", "x['m'] = 1", "x['l'].append(1)", "del x['l']"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_change_to_a_container_that_was_passed_is_refused(change, is_nested):
    f, state = adjoin.jit(made(f"{change}; return x['n']")), {"n": X, "l": []}
    with pytest.raises(TraceError, match="changes its argument"):
        (adjoin.jit(lambda x: f(x)) if is_nested else f)(state)
    assert state == {"n": X, "l": []}


# Python's branches


def test_a_dtype_equals_its_name_and_numpy_s_type(run):
    def tests(x):
        same = ("float32", np.float32, np.dtype("float32"))
        others = ("float64", np.float64, float, np.floating, None, ml_dtypes.bfloat16, np.dtype("int32"))
        for dtype in (x.dtype, x[0].dtype):
            assert all(dtype == one and one == dtype and not dtype != one for one in same)  # noqa: SIM202
            assert not any(dtype == other for other in others)
        return x if x.dtype in (np.float16, np.float32) and {"float32": 1}[x.dtype] else -x

    assert_array_equal(run(tests, X), X)


def test_a_float_argument_is_a_float(run):
    def tests(x, rate):
        assert isinstance(rate, float) and isinstance(2 * rate, numbers.Real) and np.isscalar(rate)
        assert not isinstance(rate, int) and not isinstance(x[0], float)
        return x * rate

    assert_array_equal(run(tests, X, 0.5), X / 2)


@pytest.mark.parametrize("key", [lambda x, rate: rate, lambda x, rate: x.shape[0], lambda x, rate: x[0]])
def test_a_symbolic_key_is_refused(key):
    with pytest.raises(TraceError, match="cannot be looked up"):
        adjoin.jit(lambda x, rate: x * {0.5: 2, 4: 2, 1: 2}.get(key(x, rate), 1), dynamic=True)(X, 0.5)


# Nested calls


@adjoin.jit
def slope(a, b):
    return te.gradient(topi.sum(a * b), [a])[0]


def test_a_nested_call_has_arguments_of_its_own(run, symbolic):
    middle = adjoin.jit(lambda a, b: slope(a, b) + slope(a, 3 * a))
    closed = adjoin.jit(lambda a, b: adjoin.jit(lambda c: te.gradient(topi.sum(c * b), [a])[0])(a * 1))
    got = run(lambda x: (slope(x, x), slope(x, x * x), middle(x, x), closed(x, x), slope(X, x)), X, dynamic=False)
    assert_array_equal(got, [X, X * X, 4 * X, X, X])
    outer = run(lambda x: te.gradient(topi.sum(slope(x, x * x)), [x])[0], X, dynamic=symbolic)
    assert_array_equal(outer, 2 * X)


def test_a_nested_call_in_a_step_has_arguments_of_its_own(run):
    assert_array_equal(run(lambda xs: adjoin.scan(lambda h, x: (h + slope(x, x), None), 0 * xs[0], xs)[0], M), M.sum(0))


def test_a_nested_call_has_a_gradient_for_a_float(run):
    by_rate = adjoin.jit(lambda x, rate, other: te.gradient(topi.sum(x * rate * other), [rate])[0])
    assert run(lambda x, rate: [by_rate(x, 0.5, 3.0), by_rate(x, rate, rate), by_rate(x, 2 * rate, rate)], X, 2.0) == [
        *(30, 20, 20)
    ]


def test_a_nested_call_leaves_its_caller_s_tensors_and_default_float_alone(run):
    @adjoin.jit
    def bumped(x):
        x += 1
        return x

    minutes, t = adjoin.jit(lambda t: t / 60), np.int64([1700000001])
    got = run(lambda x, t: (bumped(x) * x, minutes(t), t / 60), X, t)
    assert_array_equal(got[0], (X + 1) * X)
    assert_array_equal(got[1], minutes(t), strict=True)
    assert got[2].dtype == np.float32


def test_a_gradient_rule_tells_one_tensor_from_itself(run):
    product = adjoin.custom_gradient(lambda a, b: a * b, lambda y, ab, head: te.gradient(ab[0] * ab[1], ab, head))
    assert_array_equal(run(lambda x: te.gradient(topi.sum(product(x, x)), [x])[0], X), 2 * X)


# The default float


def test_float64_code_never_passes_through_float32(run):
    def f(x, t, angle):
        turned = topi.stack([te.cos(angle), te.sin(angle)]) * x
        carried = adjoin.scan(lambda h, _: (h + 0.1, None), 0.0, length=3)[0]
        made = te.const([0.1, 0.2]) + topi.arange(0.1, 0.25, 0.1)
        return turned, t / 60 * x, carried, made, topi.mean(t), topi.softmax(t % 7), topi.softplus(t % 7)

    t = np.int64([1700000001, 1700000061])
    weights = np.exp(t % 7)
    want = [np.cos(0.1), np.sin(0.1)], t / 60, 0.3, [0.2, 0.4], t.mean(), weights / weights.sum(), np.log1p(weights)
    for got, one in zip(run(f, np.ones(2), t, 0.1), want, strict=True):
        assert got.dtype == np.float64
        assert_allclose(got, one, rtol=1e-15)
    assert {y.dtype.name for y in run(f, np.ones(2, np.float32), t, 0.1)} == {"float32"}


def test_the_gradient_for_a_float_has_the_default_float(run):
    assert run(lambda x, rate: te.gradient(topi.sum(x * rate), [rate])[0], np.float64([1e60]), 0.5) == 1e60


def test_scipy_finds_the_minimum_of_a_function_of_integers():
    counts = np.tile([3, 5, 4], 1000)
    loss = adjoin.jit(lambda rate, y: topi.sum(rate - y * te.log(rate)))
    assert scipy.optimize.minimize(lambda p: loss(p[0], counts), [2.0]).x == pytest.approx(4, abs=1e-3)


# Integer totals


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_integer_totals_widen_as_numpy_s_do(dtype, run):
    x = np.array([1, 1, 1], dtype) if dtype == "bool" else np.array([np.iinfo(dtype).max, 100, 3], dtype)

    def totals(x):
        k = te.reduce_axis((0, 3))
        by_hand = te.compute((), lambda: te.sum(x[k], axis=k)), te.scatter((1,), x, lambda i: 0)[0]
        return topi.sum(x), topi.prod(x), topi.cumsum(x), topi.cumprod(x), *by_hand, topi.sum(x, dtype=dtype)

    want = x.sum(), x.prod(), x.cumsum(), x.cumprod(), x.sum(), x.sum(), x.sum(dtype=dtype)
    for got, one in zip(run(totals, x), want, strict=True):
        assert_array_equal(got, one, strict=True)


def test_products_keep_their_dtype_as_numpy_s_do(run):
    x = np.int8([100, 3])
    for got in run(lambda x: (x @ x, topi.einsum("i,i", x, x)), x):
        assert_array_equal(got, x @ x, strict=True)


# Gradients for tensors that only look the same


@pytest.mark.parametrize("make", [lambda w: w[:2], lambda w: w * 2, lambda w: w.T, lambda w: te.const(X)])
def test_a_gradient_for_a_tensor_that_only_looks_the_same_is_refused(make):
    with pytest.raises(GradientError, match="is not computed from"):
        adjoin.jit(lambda w: te.gradient(topi.sum(make(w) ** 2), [make(w)]))(X)


def test_a_gradient_that_is_truly_zero_is_given(run):
    def f(w, unused):
        h = w * 2
        [dh] = te.gradient(topi.sum(h), [h])
        stopped = te.gradient(topi.sum(te.stop_gradient(h)), [h])
        return te.gradient(topi.sum(w), [unused]) + te.gradient(topi.sum(dh), [h]) + stopped

    assert_array_equal(run(f, X, X), np.zeros((3, 4)))
    assert_array_equal(run(lambda w: adjoin.jit(f)(w, w), X), np.zeros((3, 4)))


# Symbolic sizes

NAMED = {"x": ("T",), "y": ("U",)}
TABLE = np.arange(10, dtype=np.float32)


def checked(x, y):
    assert x.shape == y.shape
    return x + y


@pytest.mark.parametrize("dynamic", [True, NAMED], ids=["inferred", "named"])
@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x, y: te.const(TABLE)[: x.shape[0]] + x, lambda x, y: TABLE[: len(x)] + x),
        (lambda x, y: topi.reshape(x, (x.shape[0] // 4, 4)), lambda x, y: x.reshape(len(x) // 4, 4)),
        (lambda x, y: topi.reshape(x, (-1, 2)), lambda x, y: x.reshape(-1, 2)),
        (lambda x, y: topi.split(x, 2)[1], lambda x, y: np.split(x, 2)[1]),
        (lambda x, y: x[1:] * y[: x.shape[0] - 1], lambda x, y: x[1:] * y[: len(x) - 1]),
        (lambda x, y: x[: min(x.shape[0], 5)], lambda x, y: x[:5]),
        (lambda x, y: -x if x.shape[0] % 3 else x, lambda x, y: -x if len(x) % 3 else x),
        (lambda x, y: topi.squeeze(x[3:, None]), lambda x, y: np.squeeze(x[3:, None])),
        (checked, checked),
    ],
)
def test_what_a_trace_assumes_of_sizes_is_checked_at_each_call(ours, numpys, dynamic, target):
    f = adjoin.jit(ours, dynamic=dynamic, target=target)
    for t, u in [(8, 8), (4, 4), (6, 6), (12, 12), (7, 7), (8, 9)]:
        x, y = np.arange(t, dtype=np.float32), np.ones(u, np.float32)
        try:
            want = numpys(x, y)
        except (ValueError, AssertionError):
            with pytest.raises((ShapeError, AssertionError)):
                f(x, y)
        else:
            assert_array_equal(f(x, y), want, strict=True)


def test_sizes_that_keep_an_assumption_share_a_trace_and_its_gradient(target):
    traces = []

    @adjoin.jit(dynamic={"x": ("T",)}, target=target)
    def f(x):
        traces.append(1)
        a, b = topi.split(te.const(TABLE)[: x.shape[0]] * x, 2)
        return te.gradient(topi.sum(a * b), [x])[0]

    for t in (4, 8, 10, 2):
        assert_array_equal(f(np.ones(t, np.float32)), TABLE[:t] * np.roll(TABLE[:t], t // 2))
    assert len(traces) == 1


def test_a_symbolic_axis_of_one_is_squeezed(target):
    f = adjoin.jit(topi.squeeze, dynamic={"a": ("B", None)}, target=target)
    assert [f(np.ones((rows, 2))).shape for rows in (1, 3, 1)] == [(2,), (3, 2), (2,)]


def test_the_spelling_that_is_advised_for_a_size_works(run):
    with pytest.raises(TraceError, match=r"te\.sqrt\(n\) for math\.sqrt\(n\)"):
        run(lambda x: x / math.sqrt(x.shape[0]), X, dynamic=True)
    assert_array_equal(run(lambda x: x / te.sqrt(x.shape[0]), X, dynamic=True), X / 2)


def test_a_decision_on_every_size_is_warned_of():
    f = adjoin.jit(lambda x: x * next(n for n in range(99) if n == x.shape[0]), dynamic=True, target="reference")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [f(np.ones(n))[0] for n in range(2, 12)] == list(range(2, 12))
    assert [w.category for w in caught] == [RecompileWarning]


# Refusals


@pytest.mark.parametrize(
    ("names", "shown"),
    [({"token": ("T",)}, r"p\['token'\]"), ({"pair": [None, None, ("T",)]}, r"p\['pair'\]\[2\]")],
)
def test_axis_names_that_reach_no_array_are_refused(names, shown):
    with pytest.raises(ArgumentError, match=shown):
        adjoin.jit(lambda p: p["tokens"], dynamic={"p": names})({"tokens": X, "pair": (X, X)})


def test_a_graph_past_its_limit_is_refused_as_it_grows(monkeypatch):
    monkeypatch.setattr("adjoin.ir.graph.MOST_STAGES", 1000)
    monkeypatch.setattr("adjoin.ir.graph.MOST_OPERATIONS", 1000)
    turns = []

    def grown(value):
        for _ in range(1_000_000):
            turns.append(1)
            value = value * 0.5 + 1
        return value

    for f in (grown, lambda x: [(turns.append(1), x + n) for n in range(1_000_000)], lambda x: grown(x[0])):
        turns.clear()
        with pytest.raises(ShapeError, match=r"the limit is 1,000.*adjoin\.scan"):
            adjoin.jit(f)(X)
        assert len(turns) < 20_000


@pytest.mark.parametrize("given", [[1.0, 2.0], [[1.0], [2.0]], [1, 2.0]])
def test_the_advice_for_a_list_argument_works(given, run):
    for f in (topi.sum, te.const):
        with pytest.raises(TraceError, match=r"with topi\.stack"):
            run(f, given)
    assert run(lambda x: topi.sum(topi.stack(x)), given) == 3


# Workers

SCRIPT = """
import pickle, sys
import cloudpickle
import adjoin

GAIN = 3

@adjoin.jit
def helper(x):
    return x * GAIN

@adjoin.jit(static="shift")
def f(x, shift):
    return helper(x) + shift

g = adjoin.jit(lambda x: -x)
assert pickle.loads(pickle.dumps(f)) is f and pickle.loads(pickle.dumps(g)) is g
sys.stdout.buffer.write(cloudpickle.dumps((f, g)))
"""


def test_a_script_s_function_runs_in_a_worker_that_lacks_the_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    f, g = pickle.loads(subprocess.check_output([sys.executable, tmp_path / "script.py"]))
    assert_array_equal(g(f(X, 0.5)), -(3 * X + 0.5))
