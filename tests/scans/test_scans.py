"""Scans and their gradients, against unrolled float64 loops in NumPy and finite differences of those loops."""

import itertools
from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import ArgumentError, DTypeError, GradientError, ScanError, ShapeError, TraceError

STEP = 2.0**-12


def slope(function, point, at, direction):
    """The derivative along `direction` of one argument, by a central difference whose error is of order STEP**4."""

    def moved(steps):
        return function(*point[:at], np.asarray(point[at] + steps * STEP * direction), *point[at + 1 :])

    return (8 * (moved(1) - moved(-1)) - (moved(2) - moved(-2))) / (12 * STEP)


def leaves(value):
    if isinstance(value, dict | tuple | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [] if value is None else [value]


def dot(first, second, total=np.sum):
    return sum(total(a * b) for a, b in zip(first, second, strict=True))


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


def unrolled(step, carry, xs=None, length=None, reverse=False, checkpoint=None):
    """What `adjoin.scan` means, for `xs` and `y` that are arrays, tuples of arrays or None."""
    many = isinstance(xs, tuple)
    count = length if xs is None else len(xs[0] if many else xs)
    ys = [None] * count
    for t in range(count)[:: -1 if reverse else 1]:
        carry, ys[t] = step(carry, None if xs is None else tuple(x[t] for x in xs) if many else xs[t])
    if isinstance(ys[0], tuple):
        return carry, tuple(map(np.stack, zip(*ys, strict=True)))
    return carry, None if ys[0] is None else np.stack(ys)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def scatter_rows(count, rows, ids):
    result = np.zeros((count, rows.shape[1]))
    np.add.at(result, ids, rows)
    return result


class Ours:
    scan, tanh, sigmoid, softmax, where, exp = adjoin.scan, topi.tanh, topi.sigmoid, topi.softmax, topi.where, topi.exp
    sum, mean, max, take, split, join = topi.sum, topi.mean, topi.max, topi.take, topi.split, topi.concatenate
    cumsum = topi.cumsum

    def scatter_rows(count, rows, ids):
        return te.scatter((count, rows.shape[1]), rows, lambda i, j: (ids[i], j))


class Plain:
    scan, tanh, sigmoid, softmax, where, exp = unrolled, np.tanh, sigmoid, softmax, np.where, np.exp
    sum, mean, max, take, split, join = np.sum, np.mean, np.max, np.take, np.split, np.concatenate
    cumsum, scatter_rows = np.cumsum, scatter_rows


def both(model, **options):
    """A model that is written over a library `m`, as a function of tensors and as one of arrays."""
    return [lambda *args, m=m: model(m, *args, **options) for m in (Ours, Plain)]


# adjoin.scan

T, B, D, H = 7, 3, 2, 5
MODELS = {}


def model(*shapes):
    return lambda function: MODELS.setdefault(function.__name__, (function, shapes))[0]


@model((T, B, D), (B, H), (D, H), (H, H))
def rnn(m, xs, h, u, w, **options):
    return m.scan(lambda h, x: (m.tanh(x @ u + h @ w),) * 2, h, xs, **options)


@model((T, B, D), (B, H), (B, H), (H + D, 3 * H), (3 * H,))
def concatenated_gates(m, xs, h, c, w, b, **options):
    def step(state, x):
        h, c = state
        i, o, g = m.split(m.join([h, x], 1) @ w + b, 3, 1)
        c = c + m.tanh(g) * m.sigmoid(i)
        h = m.tanh(c) * m.sigmoid(o)
        return (h, c), h

    return m.scan(step, (h, c), xs, **options)


@model((T, B, H), (B, H), (H, H), (H,))
def layer_norm(m, xs, h, w, gain, **options):
    def step(h, x):
        z = h @ w + x
        z = z - m.mean(z, 1, keepdims=True)
        h = m.tanh(z * gain / (m.mean(z * z, 1, keepdims=True) + 0.1) ** 0.5)
        return h, m.max(h, 1)

    return m.scan(step, h, xs, **options)


@model((T, B, H), (B, H), (11, H))
def attention(m, xs, h, memory, **options):
    def step(h, x):
        weights = m.softmax((h + x) @ memory.T)
        return weights @ memory, weights

    return m.scan(step, h, xs, **options)


@model((T, B, H), (T, B, D), (B, H, D), (H, D))
def state_space(m, xs, cs, h, a, **options):
    def step(h, pair):
        x, c = pair
        h = m.exp(-x[:, :, None] * x[:, :, None] * a * a) * h + x[:, :, None] * c[:, None, :]
        return h, m.sum(h * c[:, None, :], 2)

    return m.scan(step, h, (xs, cs), **options)


@model((T, H), (H,), (), (H,))
def nested_carries(m, xs, a, total, b, **options):
    def step(carry, x):
        a, (total, b) = carry["a"], carry["rest"]
        return {"a": b * x, "rest": [total + m.sum(a * b), m.tanh(a + total)]}, (total, a)

    return m.scan(step, {"a": a, "rest": [total, b]}, xs, **options)


@model((T, H), (H,), (H,), (H,), (H,))
def idle_carries(m, xs, a, b, c, d, **options):
    """One is passed on, one is replaced by the input, one by a captured tensor, and one by another carry."""
    return m.scan(lambda s, x: ((s[0], x, d, s[1]), (s[0] * s[1] + s[2] * s[3], x, d)), (a, b, c, a), xs, **options)


@model((T, H), (H,))
def one_update_for_two_carries(m, xs, h, **options):
    return m.scan(lambda s, x: ((m.tanh(s[0] * x + s[1] * 0.5),) * 2, s[1]), (h, h * h), xs, **options)


@model((H,), (H, H))
def no_sequences(m, h, w, **options):
    return m.scan(lambda h, _: (m.tanh(h @ w), None), h, length=T, **options)


@model((T, H), (H,))
def no_carry(m, xs, w, **options):
    return m.scan(lambda _, x: (None, m.tanh(x * w)), None, xs, **options)


@model((T, H), (H,))
def shifted_carry(m, xs, h, **options):
    return m.scan(lambda h, x: (m.join([x[:1], h[:-1]]) * m.tanh(h[::-1] + x), h[1::2]), h, xs, **options)


@model((T, B, D), (B, H), (D, H), (H, H), (H, H))
def chained(m, xs, h, u, w, v, **options):
    """A second scan starts from the first one's last carry, and reads its history."""
    last, hs = rnn(m, xs, h, u, w, **options)
    return rnn(m, hs, last, v, w, **options)


@model((T, B, D), (B, H), (D, H), (H, H), (H, H))
def stacked(m, xs, h, u, w, v, **options):
    def step(state, x):
        lower = m.tanh(x @ u + state[0] @ w)
        upper = m.tanh(lower @ v + state[1] @ w)
        return (lower, upper), upper

    return m.scan(step, (h, h), xs, **options)


@model((T, B, D), (B, H), (D, H), (H, H))
def bidirectional(m, xs, h, u, w, reverse=False, **options):
    return m.join([rnn(m, xs, h, u, w, reverse=way, **options)[1] for way in (reverse, not reverse)], 2)


@model((T, B, H), (H,))
def inner_scan_of_the_input(m, xs, h, **options):
    def step(outer, x):
        inner, _ = m.scan(lambda s, row: (m.tanh(s * row + row), None), h, x, **options)
        return m.tanh(outer * inner), inner

    return m.scan(step, h, xs, **options)


@model((T, B, H), (H,))
def inner_scan_of_the_carry_into_y(m, xs, h, **options):
    def step(outer, x):
        _, rows = m.scan(lambda s, row: (m.tanh(s * row + outer),) * 2, outer, x, **options)
        return m.tanh(outer + m.sum(x, 0)), m.cumsum(rows, 1)

    return m.scan(step, h, xs, **options)


# Each model runs plainly, and in one of these ways.
VARIANTS = [{"checkpoint": 3}, {"reverse": True, "checkpoint": 3}, {"reverse": True}]


@pytest.mark.parametrize(
    ("name", "options"), [*zip(MODELS, itertools.repeat({})), *zip(MODELS, itertools.cycle(VARIANTS))], ids=str
)
def test_a_scan_matches_its_unrolled_loop(check, normal, name, options):
    function, shapes = MODELS[name]
    check(*both(function, **options), *normal(*shapes))


@pytest.mark.parametrize(
    ("name", "options"),
    [("rnn", {}), ("rnn", {"checkpoint": 3}), ("rnn", {"reverse": True, "checkpoint": 3}), ("concatenated_gates", {}),
     ("layer_norm", {"reverse": True}), ("nested_carries", {"checkpoint": 2})],
    ids=str,
)  # fmt: skip
def test_second_derivatives(check, normal, name, options):
    function, shapes = MODELS[name]
    check(*both(function, **options), *normal(*shapes), second=True)


def test_a_third_derivative(run):
    def derivatives(a):
        power, _ = adjoin.scan(lambda h, _: (h * a, None), te.const(1, "float64"), length=5)
        return list(itertools.accumulate(range(3), lambda y, _: te.gradient(y, [a])[0], initial=power))

    assert run(derivatives, np.array(2.0)) == [32, 80, 160, 240]


def test_a_cell_of_several_register_tiles(check, normal):
    xs, h, c, w, b = normal((5, 7, 19), (7, 50), (7, 50), (69, 150), (150,))
    check(*both(concatenated_gates), xs, h, c, w / 5, b)


def test_an_update_many_stages_deep(check, normal):
    def deep(m, xs, h):
        def step(h, x):
            for _ in range(20):
                h = m.tanh(h[::-1] + x) * 0.3 + h * 0.7
            return h, h

        return m.scan(step, h, xs)

    check(*both(deep), *normal((3, 5), (5,)))


def test_results_are_nested_as_the_step_gives_them(run):
    Pair = namedtuple("Pair", "low high")

    def extremes(xs):
        def step(carry, x):
            assert x["none"] is None
            pair = Pair(topi.minimum(carry["pair"].low, x["x"][0]), topi.maximum(carry["pair"].high, x["x"][0]))
            return {"none": None, "pair": pair}, {"span": [pair.high - pair.low, None], "one": 1}

        return adjoin.scan(step, {"pair": Pair(inf, -inf), "none": None}, {"x": [xs], "none": None})

    carry, ys = run(extremes, np.float32([3, 5, 1]))
    assert carry == {"pair": (1, 5), "none": None} and type(carry["pair"]) is Pair
    assert (ys["span"][0].tolist(), ys["span"][1], ys["one"].tolist()) == ([0, 2, 4], None, [1, 1, 1])


@pytest.mark.parametrize("reverse", [False, True])
def test_gathers_in_a_step(check, normal, rng, reverse):
    def lookups(m, table, h, tokens, order):
        def step(h, pair):
            h = m.tanh(m.take(h, pair[1], 1) + m.take(table, pair[0], 0) * h)
            return h, h

        return m.scan(step, h, (tokens, order), reverse=reverse)

    ids = rng.integers(0, 4, (T, B)), rng.integers(0, H, (T, H), np.int32)
    check(*both(lookups), *normal((4, H), (B, H)), *ids, second=True)


@pytest.mark.parametrize("checkpoint", [None, 2])
def test_scatters_in_a_step(check, normal, rng, checkpoint):
    def messages(m, h, w, senders, receivers):
        def step(h, edges):
            h = m.tanh(m.scatter_rows(H, m.take(h, edges[0], 0) @ w, edges[1]) + h)
            return h, m.scatter_rows(H + 1, h, edges[1][:H])

        return m.scan(step, h, (senders, receivers), checkpoint=checkpoint)

    check(*both(messages), *normal((H, B), (B, B)), *rng.integers(0, H, (2, T, 9)), second=True)


def test_a_carry_that_is_an_index(run):
    def chase(links, values):
        last, seen = adjoin.scan(lambda at, _: (links[at], values[at]), 0, length=5)
        return last, seen, te.gradient(topi.sum(seen * seen), [values])[0]

    last, seen, gradient = run(chase, np.array([2, 0, 1]), np.float32([10, 20, 30]))
    assert (last, seen.tolist(), gradient.tolist()) == (1, [10, 30, 20, 10, 30], [40, 40, 120])
    with pytest.raises(IndexError, match=r"outside '(links|values)'"):
        run(chase, np.array([2, 0, 3]), np.float32([10, 20, 30]))


@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize("how", ["gather", "scatter"])
def test_an_index_out_of_range_at_one_step_is_an_error(target, how, bad):
    def step(h, ids):
        return topi.take(h, ids) if how == "gather" else te.scatter((3,), h, lambda i: ids[i]), None

    function = adjoin.jit(lambda h, ids: adjoin.scan(step, h, ids)[0], target=target)
    h, ids = np.float32([1, 2, 3]), np.tile([2, 1, 0], (5, 1))
    assert_array_equal(function(h, ids), [3, 2, 1])
    ids[3, 1] = bad
    with pytest.raises(IndexError, match="met an index outside"):
        function(h, ids)


def test_padding_that_is_masked_reaches_no_result(run, normal):
    def last_states(xs, h, w, lengths):
        def step(h, pair):
            live = (pair[0] < lengths)[:, None]
            return topi.where(live, topi.tanh(h @ w + topi.where(live, pair[1], 0)), h), None

        last, _ = adjoin.scan(step, h, (topi.arange(T, dtype="int64"), xs))
        return last, *te.gradient(topi.sum(last), [xs, h, w])

    (xs, h, w), lengths = normal((T, B, H), (B, H), (H, H)), np.array([T, 0, 2])
    padded = np.where((np.arange(T)[:, None] < lengths)[..., None], xs, nan)
    results = run(last_states, padded, h, w, lengths)
    for got, want in zip(results, run(last_states, xs, h, w, lengths), strict=True):
        assert_array_equal(got, want)
    assert_allclose(results[0][1:], [h[1], np.tanh(np.tanh(h[2] @ w + xs[0, 2]) @ w + xs[1, 2])], rtol=1e-12)


# Sizes


def rnn_by_hand(xs, h, u, w, head, reverse):
    """The last carry, the history, and the gradients of the history weighted by `head`, plus the last carry's sum."""
    order, hs, entering = range(len(xs))[:: -1 if reverse else 1], np.zeros(head.shape), {}
    for t in order:
        entering[t] = h
        hs[t] = h = np.tanh(xs[t] @ u + h @ w)
    dxs, dh, du, dw = np.zeros(xs.shape), np.ones(h.shape), np.zeros(u.shape), np.zeros(w.shape)
    for t in order[::-1]:
        dz = (dh + head[t]) * (1 - hs[t] ** 2)
        dxs[t], dh, du, dw = dz @ u.T, dz @ w.T, du + xs[t].T @ dz, dw + entering[t].T @ dz
    return h, hs, dxs, dh, du, dw


NAMED = {"xs": ("T", "B", None), "h": ("B", None), "head": ("T", "B", None)}


@pytest.mark.parametrize(
    ("dynamic", "reverse", "checkpoint"),
    [(None, False, None), (None, True, 3), (NAMED, False, None), (NAMED, True, 3), (True, False, 3)],
)
def test_any_length_and_batch(target, normal, dynamic, reverse, checkpoint):
    traces = []

    def with_gradients(xs, h, u, w, head):
        traces.append(xs.shape)
        last, hs = rnn(Ours, xs, h, u, w, reverse=reverse, checkpoint=checkpoint)
        return last, hs, *te.gradient(topi.sum(hs * head) + topi.sum(last), [xs, h, u, w])

    function = adjoin.jit(with_gradients, target=target, dynamic=dynamic)
    for steps, batch in [(0, 2), (1, 2), (2, 0), (4, 1)] + [(6, 3), (7, 17), (20, 4)] * bool(dynamic):
        point = normal((steps, batch, D), (batch, H), (D, H), (H, H), (steps, batch, H))
        for got, want in zip(function(*point), rnn_by_hand(*point, reverse), strict=True):
            assert_allclose(got, want, rtol=1e-10, atol=1e-12, strict=True)
    assert len(traces) == (1 if dynamic is NAMED else 3 if dynamic else 4)


@pytest.mark.parametrize("name", ["concatenated_gates", "state_space", "inner_scan_of_the_input"])
def test_every_size_symbolic(check, normal, name):
    function, shapes = MODELS[name]
    check(*both(function), *normal(*shapes), dynamic=True)


def test_a_symbolic_length_without_sequences(target):
    n = te.var("n")
    x = te.placeholder((n,), name="x")
    function = adjoin.compile([x], list(adjoin.scan(lambda h, _: (h * 2, h), 1, length=2 * n)), target)
    for count in (0, 1, 3):
        last, powers = function(np.zeros(count, np.float32))
        assert (last, powers.tolist()) == (4**count, [2**t for t in range(2 * count)])


# Dtypes


@pytest.mark.parametrize(
    ("init", "given", "wanted"),
    [(0, "float32", "float32"), (0.1, "float64", "float64"), (np.ones((), "float16"), "float32", "float32"),
     (np.ones((), "int8"), "int32", "int32"), (False, "int16", "int16"), (np.array(0.1), "float32", "float64")],
)  # fmt: skip
def test_a_carry_takes_the_wider_dtype(run, init, given, wanted):
    xs = np.array([100, 100, 3000], given)
    last, before = run(lambda xs: adjoin.scan(lambda h, x: (h + x, h), init, xs), xs)
    want = np.cumsum(np.array([init, *xs], wanted), dtype=wanted)
    assert_array_equal(before, want[:-1], strict=True)
    assert_array_equal(last, want[-1], strict=True)


def test_widening_passes_from_one_carry_to_the_next(run):
    def delayed(xs):
        return adjoin.scan(lambda s, x: ((x, s[0], s[1]), None), (0, 0, 0), xs)[0]

    assert run(delayed, np.array([0.1, 0.2, 0.3])) == (0.3, 0.2, 0.1)


def test_a_narrower_update_is_widened(run):
    last, before = run(lambda h, xs: adjoin.scan(lambda h, x: (x, h), h, xs), np.array(0.1), np.float32([1, 2]))
    assert (last.dtype, before.tolist()) == (np.float64, [0.1, 1])


def test_integer_and_bool_carries(run):
    def step(carry, x):
        code, odd, h = carry
        return (code * 31 + x, odd ^ (x % 2 == 1), topi.where(odd, h * 2, h + code)), odd

    def function(code, odd, h, xs):
        carry, odds = adjoin.scan(step, (code, odd, h), xs, checkpoint=2)
        return *carry, odds, te.gradient(carry[2], [h])[0]

    xs, code, odd, h, odds = np.uint8([201, 8, 77, 3, 250]), 7, False, 0.5, []
    for x in xs.tolist():
        odds.append(odd)
        code, odd, h = (code * 31 + x) % 256, odd ^ (x % 2 == 1), h * 2 if odd else h + code
    results = run(function, np.array(7, np.uint8), np.array(False), np.array(0.5), xs)
    assert [y.tolist() for y in results] == [code, odd, h, odds, 2 ** sum(odds)]
    assert [y.dtype for y in results[:2]] == [np.uint8, bool]


@pytest.mark.parametrize("checkpoint", [None, 7])
@pytest.mark.parametrize(("dtype", "stall"), [(np.float16, 2048), (ml_dtypes.bfloat16, 256)])
def test_a_half_carry_is_rounded_at_each_step_but_its_adjoint_is_not(run, dtype, stall, checkpoint):
    """Adding 1 to `stall` changes nothing in half precision."""

    def function(h, a):
        last, hs = adjoin.scan(lambda h, _: (h + a, h), h, length=20, checkpoint=checkpoint)
        return last, te.gradient(topi.sum(hs) + last * stall, [h])[0]

    results = run(function, np.array(stall - 4, dtype), np.ones((), dtype))
    assert [(y.dtype, float(y)) for y in results] == [(dtype, stall), (dtype, stall + 20)]


# Gradients that the user replaces or takes inside a step

CHECKPOINTS = pytest.mark.parametrize("checkpoint", [None, 3])


@CHECKPOINTS
def test_a_custom_gradient_sees_one_step_and_replaces_the_true_one(run, checkpoint):
    def rule(output, inputs, head):
        assert output.shape == head.shape == inputs[0].shape == (2,)
        return [topi.clip(head, -3, 3)]

    clipped = adjoin.custom_gradient(lambda h: h, rule)

    def function(h, xs):
        last, _ = adjoin.scan(lambda h, x: (clipped(h * 2) + x, None), h, xs, checkpoint=checkpoint)
        return last, *te.gradient(last, [h, xs], np.float32([1, -0.25]))

    last, dh, dxs = run(function, np.float32([1, 2]), np.zeros((4, 2), np.float32))
    assert (last.tolist(), dh.tolist()) == ([16, 32], [6, -4])
    assert dxs.T.tolist() == [[6, 4, 2, 1], [-2, -1, -0.5, -0.25]]


@CHECKPOINTS
def test_a_custom_gradient_with_two_outputs_and_a_weight(check, normal, checkpoint):
    def rule(outputs, inputs, heads):
        (y, _), (h, w) = outputs, inputs
        dz = heads[0] * (1 - y * y) + heads[1] * 2 * (h @ w)
        return dz @ w.T, h.T @ dz

    def pair(m, h, w):
        return m.tanh(h @ w), (h @ w) ** 2

    def function(m, xs, h, w):
        cell = adjoin.custom_gradient(lambda h, w: pair(m, h, w), rule) if m is Ours else lambda h, w: pair(m, h, w)

        def step(h, x):
            y, square = cell(h + x, w)
            return y, square + cell(x, w)[0]

        return m.scan(step, h, xs, checkpoint=checkpoint)

    check(*both(function), *normal((T, B, H), (B, H), (H, H)), second=True)


@CHECKPOINTS
@pytest.mark.parametrize("source", ["sequence", "carry", "captured"])
def test_an_argument_that_only_the_rule_uses(run, source, checkpoint):
    scaled = adjoin.custom_gradient(lambda h, scale: h + 1, lambda _, inputs, head: (head * inputs[1], head))

    def function(h, xs):
        def step(carry, x):
            scale = {"sequence": x, "carry": carry[1], "captured": xs[1]}[source]
            return (scaled(carry[0], scale), x), None

        (last, _), _ = adjoin.scan(step, (h, 10.0), xs, checkpoint=checkpoint)
        return last, *te.gradient(last, [h, xs])

    last, dh, dxs = run(function, np.array(0, np.float32), np.float32([2, 3, 5, 7]))
    wanted = {"sequence": (210, [105, 35, 7, 1]), "carry": (300, [15, 5, 1, 0]), "captured": (81, [0, 40, 0, 0])}
    assert (last, dh, dxs.tolist()) == (4, *wanted[source])


@CHECKPOINTS
def test_a_rule_that_captures_a_tensor_of_the_step(run, checkpoint):
    def function(h, xs):
        def step(h, x):
            twice = x * 2
            return adjoin.custom_gradient(lambda h: h + 1, lambda y, inputs, head: [head * twice])(h), None

        return te.gradient(adjoin.scan(step, h, xs, checkpoint=checkpoint)[0], [h])[0]

    assert run(function, np.array(0, np.float32), np.float32([2, 3, 5, 7])) == 16 * 210


def test_a_rule_reaches_a_gather_that_the_value_does_not_read(run):
    through = adjoin.custom_gradient(lambda x, unread: x, lambda y, inputs, head: (None, head))

    def function(x, table, ids):
        return te.gradient(through(x, topi.take(table, ids)), [table], x)[0]

    assert run(function, np.float32([1, 10, 100]), np.float32([0, 0]), np.array([1, 0, 1])).tolist() == [10, 101]


def test_a_custom_gradient_around_a_whole_scan(check, normal):
    def totals(xs, reverse=False):
        return adjoin.scan(lambda h, x: (h + x,) * 2, topi.zeros_like(xs[0]), xs, reverse=reverse)[1]

    summed = adjoin.custom_gradient(totals, lambda y, inputs, head: [totals(head, reverse=True)])
    check(lambda xs: summed(xs * xs), lambda xs: np.cumsum(xs * xs, 0), *normal((T, H)), second=True)


@CHECKPOINTS
def test_stop_gradient_truncates_the_recurrence(run, checkpoint):
    def function(h, xs):
        _, hs = adjoin.scan(lambda h, x: (te.stop_gradient(h) * x,) * 2, h, xs, checkpoint=checkpoint)
        return hs, *te.gradient(topi.sum(hs), [h, xs])

    hs, dh, dxs = run(function, np.array(2, np.float32), np.float32([3, 5, 7, 11]))
    assert (hs.tolist(), dh, dxs.tolist()) == ([6, 30, 210, 2310], 0, [2, 6, 30, 210])


@CHECKPOINTS
def test_a_gradient_through_steps_of_gradient_descent(check, normal, checkpoint):
    def function(m, xs, w, rate):
        def step(w, x):
            y = m.tanh(x @ w)
            gradient = te.gradient(topi.sum(y * y), [w])[0] if m is Ours else x.T @ (2 * y * (1 - y * y))
            return w - rate * rate * 0.2 * gradient, m.sum(y * y)

        return m.scan(step, w, xs, checkpoint=checkpoint)

    check(*both(function), *normal((T, B, H), (H, D), ()), second=True)


@CHECKPOINTS
def test_the_jacobian_of_a_scan(run, normal, checkpoint):
    def jacobians(xs, h, w):
        _, hs = adjoin.scan(lambda h, x: (topi.tanh(w @ h + x),) * 2, h, xs, checkpoint=checkpoint)
        return te.gradient(hs, [xs, h])

    xs, first, w = normal((4, 3), (3,), (3, 3))
    h, by_xs, by_h = first, np.zeros((5, 3, 4, 3)), [np.eye(3)]
    for t in range(4):
        h = np.tanh(w @ h + xs[t])
        local = np.diag(1 - h * h)
        by_xs[t + 1] = np.tensordot(local @ w, by_xs[t], 1)
        by_xs[t + 1, :, t] = local
        by_h.append(local @ w @ by_h[-1])
    for got, want in zip(run(jacobians, xs, first, w), (by_xs[1:], np.array(by_h[1:])), strict=True):
        assert_allclose(got, want, rtol=1e-12, atol=1e-14, strict=True)


@CHECKPOINTS
def test_the_hessian_of_a_scan(run, checkpoint):
    def hessian(xs):
        product, _ = adjoin.scan(lambda h, x: (h * x, None), 1, xs, checkpoint=checkpoint)
        return te.gradient(te.gradient(product, [xs])[0], [xs])[0]

    wanted = [[0, 35, 0, 0], [35, 0, 14, 10], [0, 14, 0, 0], [0, 10, 0, 0]]
    assert run(hessian, np.float32([2, 0, 5, 7])).tolist() == wanted


@pytest.mark.parametrize(
    ("checkpoint", "reverse"), [(1, False), (4, False), (4, True), (5, False), (5, True), (100, True)]
)
def test_checkpoints_change_no_gradient(run, normal, checkpoint, reverse):
    def gradients(checkpoint, heads, *point):
        outputs = leaves(concatenated_gates(Ours, *point, reverse=reverse, checkpoint=checkpoint))
        return outputs + te.gradient(dot(outputs, heads, topi.sum), point)

    point = normal((B, H), (B, H), (12, B, H)), *normal((12, B, D), (B, H), (B, H), (H + D, 3 * H), (3 * H,))
    for got, want in zip(run(gradients, checkpoint, *point), run(gradients, None, *point), strict=True):
        assert_allclose(got, want, rtol=1e-11, atol=1e-13)


# te.scan


def rows(first, update, steps, name="s"):
    """One state, whose row `t` after those of `first` is `update(state, t, ...)`."""
    state = te.placeholder((steps, *first.shape[1:]), first.dtype, name)
    return te.scan(first, te.compute(state.shape, lambda t, *i: update(state, t, *i), name="update"), state)


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("steps", [1, 2, 9])
def test_a_running_sum_as_tvm_writes_it(check, normal, steps, dynamic):
    def function(x):
        first = te.compute((1, x.shape[1]), lambda _, i: x[0, i])
        return rows(first, lambda s, t, i: s[t - 1, i] + x[t, i], x.shape[0])

    check(function, lambda x: np.cumsum(x, 0), *normal((steps, 5)), dynamic=dynamic)


@pytest.mark.parametrize("steps", [3, 4, 11])
def test_reads_several_steps_back(check, normal, steps):
    def function(first, x):
        return rows(first, lambda s, t, i: te.tanh(s[t - 1, i] * s[t - 3, 4 - i]) + s[t - 2, i] * x[t, i], steps)

    def oracle(first, x):
        s = list(first)
        for t in range(3, steps):
            s.append(np.tanh(s[t - 1] * s[t - 3][::-1]) + s[t - 2] * x[t])
        return np.array(s)

    check(function, oracle, *normal((3, 5), (steps, 5)), second=True)


def test_a_guarded_read_further_back_than_the_init(run):
    def function(first):
        return rows(first, lambda s, t: s[t - 1] + te.if_then_else(t >= 3, s[t - 3], 0), 8)

    assert run(function, np.int32([1])).tolist() == [1, 1, 1, 2, 3, 4, 6, 9]


@pytest.mark.parametrize("dynamic", [None, True])
def test_two_states_with_stages_between(check, normal, dynamic):
    def function(x, a0, b0, w):
        steps, k, j = x.shape[0] + 1, te.reduce_axis((0, H)), te.reduce_axis((0, H))
        a, b = te.placeholder((steps, H), "float64", "a"), te.placeholder((steps,), "float64", "b")
        mixed = te.compute(a.shape, lambda t, i: te.sum(a[t - 1, k] * w[k, i], axis=k))
        next_a = te.compute(a.shape, lambda t, i: te.tanh(mixed[t, i] + x[t - 1, i] * b[t - 1]))
        peak = te.compute(b.shape, lambda t: te.max(next_a[t, j], axis=j))
        next_b = te.compute(b.shape, lambda t: peak[t] - b[t - 1] * 0.5)
        return te.scan([a0, b0], [next_a, next_b], [a, b])

    def oracle(x, a0, b0, w):
        a, b = list(a0), list(b0)
        for row in x:
            a.append(np.tanh(a[-1] @ w + row * b[-1]))
            b.append(a[-1].max() - b[-1] * 0.5)
        return np.array(a), np.array(b)

    check(function, oracle, *normal((T, H), (1, H), (1,), (H, H)), second=not dynamic, dynamic=dynamic)


def test_whole_tensor_operators_between_a_state_and_its_update(check, normal):
    def function(first, x, w):
        state = te.placeholder(x.shape, "float64")
        before = te.compute(x.shape, lambda t, b, i: state[t - 1, b, i])
        return te.scan(first, topi.softmax(topi.concatenate([before, x], 2) @ w), state)

    def oracle(first, x, w):
        return np.array(
            list(itertools.accumulate(x[1:], lambda s, x: softmax(np.hstack([s, x]) @ w), initial=first[0]))
        )

    check(function, oracle, *normal((1, B, H), (T, B, H), (2 * H, H)))


def test_a_reshape_that_keeps_time(run):
    def function(first):
        state = te.placeholder((4,))
        column = topi.reshape(te.compute((4,), lambda t: state[t - 1]), (4, 1))
        return te.scan(first, topi.sum(column * np.float32([1, 2]), 1), state)

    assert run(function, np.float32([1])).tolist() == [1, 3, 9, 27]


@pytest.mark.parametrize("poison", [nan, inf, 0])
def test_the_update_never_runs_on_the_initial_rows(run, normal, poison):
    def function(first, x, w, head):
        state, k = te.placeholder(x.shape, "float64"), te.reduce_axis((0, H))
        scaled = te.compute(x.shape, lambda t, i: state[t - 2, i] / x[t, i])
        mixed = te.compute(x.shape, lambda t, i: te.sum(scaled[t, k] * w[k, i], axis=k))
        driven = te.compute(x.shape, lambda t, i: te.sum((state[t - 1, k] + x[t, k]) * w[i, k], axis=k))
        s = te.scan(first, topi.tanh(mixed + driven + topi.log(x * x)), state)
        return s, *te.gradient(s, [first, x, w], head)

    first, x, w, head = normal((2, H), (T, H), (H, H), (T, H))
    clean = run(function, first, x, w, head)
    x[:2] = poison
    for got, want in zip(run(function, first, x, w, head), clean, strict=True):
        assert np.isfinite(got).all()
        assert_array_equal(got, want)


def test_an_index_on_the_initial_row_is_not_checked(run):
    def function(first, table, ids):
        s = rows(first, lambda s, t: s[t - 1] * table[ids[t]], 4)
        return s, te.gradient(s[3], [table])[0]

    s, gradient = run(function, np.float32([1]), np.float32([2, 3]), np.array([99, 0, 1, 0]))
    assert (s.tolist(), gradient.tolist()) == ([1, 2, 6, 12], [12, 4])
    with pytest.raises(IndexError, match="outside 'table'"):
        run(function, np.float32([1]), np.float32([2, 3]), np.array([0, 0, 99, 0]))


def test_lengths_that_are_only_inferred_to_be_equal(check, normal):
    def function(x, y):
        a, b = te.placeholder(x.shape, "float64"), te.placeholder(y.shape, "float64")
        next_a = te.compute(y.shape, lambda t, i: a[t - 1, i] * x[t, i] + b[t - 1, i])
        return te.scan([x[0][None], y[0][None]], [next_a, y * next_a], [a, b])

    def oracle(x, y):
        a, b = x.copy(), y.copy()
        for t in range(1, len(x)):
            a[t] = a[t - 1] * x[t] + b[t - 1]
            b[t] = y[t] * a[t]
        return a, b

    check(function, oracle, *normal((T, H), (T, H)), dynamic=True)


@pytest.mark.parametrize("width", [4, 5])
def test_a_stage_whose_time_is_not_its_first_axis(check, normal, width):
    def function(first, x):
        state = te.placeholder(x.shape, "float64")
        turned = te.compute((width, 4), lambda i, t: state[t - 1, i] * x[t, i] + 1)
        return te.scan(first, turned.T, state)

    def oracle(first, x):
        return np.array(list(itertools.accumulate(x[1:], lambda s, x: s * x + 1, initial=first[0])))

    check(function, oracle, *normal((1, width), (4, width)))


def test_a_te_scan_inside_a_step(check, normal):
    def function(xs, h):
        def step(h, x):
            totals = rows(x[:1], lambda s, t: s[t - 1] + x[t], H)
            return topi.tanh(h * totals), totals

        return adjoin.scan(step, h, xs)

    check(
        function, lambda xs, h: unrolled(lambda h, x: (np.tanh(h * x.cumsum()), x.cumsum()), h, xs), *normal((T, H), H)
    )


# Faults that other compilers shipped


def test_a_state_is_not_overwritten_while_it_is_read(run):
    def fibonacci(a, b):
        return adjoin.scan(lambda s, _: ((s[1], s[0] + s[1]), None), (a, b), length=3)[0]

    def rotate(h):
        return adjoin.scan(lambda h, _: (te.compute((3,), lambda i: h[(i + 2) % 3]), None), h, length=1)[0]

    assert run(fibonacci, np.array(1, np.float32), np.array(2, np.float32)) == (5, 8)
    assert run(rotate, np.float32([1, 2, 3])).tolist() == [3, 1, 2]


@pytest.mark.parametrize("steps", [2, 100])
def test_a_long_carry_is_not_overwritten_while_it_is_rotated(run, steps):
    def rotate(h):
        return adjoin.scan(lambda h, _: (te.compute((67,), lambda i: h[(i - 1) % 67]), None), h, length=steps)[0]

    h = np.arange(67, dtype=np.float32)
    assert_array_equal(run(rotate, h), np.roll(h, steps))


@pytest.mark.parametrize("spelling", ["adjoin.scan", "te.scan"])
def test_a_constant_initial_state_does_not_cut_the_gradient(run, spelling):
    def function(a):
        if spelling == "te.scan":
            last = rows(topi.full((1,), "float32", 0), lambda s, t: a * s[t - 1] + 1, 4)[3]
        else:
            last, _ = adjoin.scan(lambda h, _: (a * h + 1, None), 0.0, length=3)
        return last, te.gradient(last, [a])[0]

    assert run(function, np.array(2, np.float32)) == (7, 5)


@pytest.mark.parametrize(
    "product", [lambda x: adjoin.scan(lambda h, x: (h * x, None), 1.0, x)[0], lambda x: topi.cumprod(x)[2]]
)
def test_the_gradient_of_a_product_does_not_divide(run, product):
    assert run(lambda x: te.gradient(product(x), [x])[0], np.float32([3, 0, 5])).tolist() == [0, 15, 0]


@CHECKPOINTS
@pytest.mark.parametrize("dynamic", [None, True])
def test_a_scan_of_no_steps(run, dynamic, checkpoint):
    def function(h, w, xs):
        last, hs = adjoin.scan(lambda h, x: (h * w + x, h), h, xs, checkpoint=checkpoint)
        return hs, last, *te.gradient(last, [h, w])

    hs, *rest = run(function, np.array(3, np.float32), np.array(nan, np.float32), np.float32([]), dynamic=dynamic)
    assert (hs.shape, rest) == ((0,), [3, 1, 0])


# cumsum and cumprod

RUNNING = pytest.mark.parametrize(("ours", "numpys"), [(topi.cumsum, np.cumsum), (topi.cumprod, np.cumprod)])


@RUNNING
@pytest.mark.parametrize(("axis", "exclusive"), [(None, None), (0, True), (1, False), (-1, True)])
def test_running_totals(check, normal, ours, numpys, axis, exclusive):
    def oracle(x):
        x, at = (x.ravel(), 0) if axis is None else (x, axis)
        if exclusive:
            x = np.delete(np.insert(x, 0, numpys is np.cumprod, at), -1, at)
        return numpys(x, at)

    [x] = normal((3, 2, 5))
    x[1, 1, 2] = 0
    check(lambda x: ours(x, axis, exclusive=exclusive), oracle, x, second=axis == 1, dynamic=axis == -1)


@RUNNING
@pytest.mark.parametrize(
    ("shape", "axis"), [((), None), ((1,), 0), ((0,), None), ((3, 0), 0), ((3, 0), 1), ((33, 70), 0), ((33, 70), 1)]
)
def test_running_totals_take_their_elements_in_order(run, rng, ours, numpys, shape, axis):
    x = np.asarray(rng.uniform(0.5, 1.5, shape), np.float32)
    assert_array_equal(run(lambda x: ours(x, axis), x), numpys(x, axis), strict=True)


@RUNNING
@pytest.mark.parametrize(
    ("given", "dtype"),
    [("int8", None), ("uint8", None), ("int8", "int8"), ("float32", "float64"), ("float32", "int32"),
     ("int8", "int64"), ("bool", "float32"), ("int32", "bool")],
)  # fmt: skip
def test_the_dtype_of_a_running_total(run, ours, numpys, given, dtype):
    x = np.array([100.7, 90.1, 3.3, 0, 1]).astype(given)
    assert_array_equal(run(lambda x: ours(x, dtype=dtype), x), numpys(x, dtype=dtype), strict=True)


def test_bools_sum_and_multiply_to_int64(run):
    sums, products = run(lambda x: (topi.cumsum(x), topi.cumprod(x)), np.array([True, True, False, True]))
    assert_array_equal(sums, np.int64([1, 2, 2, 3]), strict=True)
    assert_array_equal(products, np.int64([1, 1, 0, 0]), strict=True)


@RUNNING
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_running_total_in_half_precision_is_rounded_once(run, rng, ours, numpys, dtype):
    x = rng.uniform(0.97, 1.03, 300).astype(dtype)
    got = run(ours, x)
    assert got.dtype == dtype and got.tobytes() == numpys(x.astype(np.float32)).astype(dtype).tobytes()


def test_the_zeros_of_a_running_sum_have_the_right_sign(run):
    inclusive, exclusive = run(lambda x: (topi.cumsum(x), topi.cumsum(x, exclusive=True)), np.float32([-0.0, 1]))
    assert np.signbit(inclusive[0]) and not np.signbit(exclusive[0])


# topi.nn.lstm


def lstm_by_hand(
    Xs, Wi, Wh, Bi=0, Bh=0, h_init=0, c_init=0, proj=None, p_i=0, p_f=0, p_o=0,
    f_act=sigmoid, g_act=np.tanh, h_act=np.tanh, reverse=False, weight_layout="IFGO",
):  # fmt: skip
    hs, cs = np.zeros((*Xs.shape[:2], Wh.shape[1])), np.zeros((*Xs.shape[:2], len(Wh) // 4))
    h, c = h_init + np.zeros(hs.shape[1:]), c_init
    for t, x in enumerate(Xs[::-1] if reverse else Xs):
        z = dict(zip(weight_layout, np.split(x @ Wi.T + Bi + h @ Wh.T + Bh, 4, 1), strict=True))
        cs[t] = c = f_act(z["F"] + p_f * c) * c + f_act(z["I"] + p_i * c) * g_act(z["G"])
        h = f_act(z["O"] + p_o * c) * h_act(c)
        hs[t] = h = h if proj is None else h @ proj.T
    return hs, cs


OPTIONAL = ["Bi", "Bh", "h_init", "c_init", "proj", "p_i", "p_f", "p_o"]


def lstm_shapes(names, steps=4, batch=B, hidden=H):
    outputs = 6 if "proj" in names else hidden
    shapes = {"Xs": (steps, batch, D), "Wi": (4 * hidden, D), "Wh": (4 * hidden, outputs), "Bi": (4 * hidden,)}
    shapes |= {"Bh": (4 * hidden,), "h_init": (batch, outputs), "proj": (outputs, hidden)}
    return {name: shapes.get(name, (batch, hidden)) for name in ["Xs", "Wi", "Wh", *names]}


def by_position(function, names, **options):
    return lambda *point: function(**dict(zip(names, point, strict=True)), **options)


@pytest.mark.parametrize(
    ("names", "options"),
    [([], {}), (["Bi", "c_init", "p_i"], {}), (["Bh", "h_init", "p_f"], {"reverse": True}), (["proj", "p_o"], {}),
     (OPTIONAL, {"reverse": True, "weight_layout": "GOIF"})],
    ids=str,
)  # fmt: skip
def test_lstm(check, normal, names, options):
    shapes = lstm_shapes(names)
    check(*(by_position(f, shapes, **options) for f in (topi.nn.lstm, lstm_by_hand)), *normal(*shapes.values()))


def test_lstm_with_other_activations_to_second_order(check, normal):
    shapes = lstm_shapes([], steps=3)
    ours = by_position(topi.nn.lstm, shapes, f_act=te.cos, g_act=te.sin, h_act=lambda x: x * 0.5)
    oracle = by_position(lstm_by_hand, shapes, f_act=np.cos, g_act=np.sin, h_act=lambda x: x * 0.5)
    check(ours, oracle, *normal(*shapes.values()), second=True)


@pytest.mark.parametrize(
    ("steps", "batch", "dynamic", "reverse"),
    [(0, 2, None, True), (1, 1, None, True), (3, 0, None, False), (5, 3, True, True)],
)
def test_lstm_of_few_or_inferred_sizes(check, normal, steps, batch, dynamic, reverse):
    shapes = lstm_shapes(["h_init", "c_init"], steps, batch)
    pair = (by_position(f, shapes, reverse=reverse) for f in (topi.nn.lstm, lstm_by_hand))
    check(*pair, *normal(*shapes.values()), dynamic=dynamic)


def test_one_compiled_lstm_serves_every_length_and_batch(target, normal):
    inputs = [te.placeholder(shape, "float64") for shape in lstm_shapes([], te.var("T"), te.var("B")).values()]
    hs, cs = topi.nn.lstm(*inputs)
    function = adjoin.compile(inputs, [hs, cs, *te.gradient(topi.sum(hs), inputs)], target)
    for steps, batch in [(0, 2), (1, 1), (2, 0), (9, 7)]:
        point = normal(*lstm_shapes([], steps, batch).values())
        results = function(*point)
        assert_allclose(results[:2], lstm_by_hand(*point), rtol=1e-11, atol=1e-13)
        for at, along in enumerate(normal(*(x.shape for x in point))):
            want = slope(lambda *moved: lstm_by_hand(*moved)[0].sum(), point, at, along)
            assert_allclose(np.sum(results[2 + at] * along), want, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(("dtype", "rounding"), [(np.float32, 0), (np.float16, 2.0**-11)])
def test_lstm_in_narrower_floats(run, normal, dtype, rounding):
    shapes = lstm_shapes(["Bi", "c_init"], steps=12, batch=7, hidden=50)
    point = [(x / 4).astype(dtype) for x in normal(*shapes.values())]
    wanted = by_position(lstm_by_hand, shapes)(*(x.astype(np.float64) for x in point))
    for got, want in zip(run(by_position(topi.nn.lstm, shapes), *point), wanted, strict=True):
        assert got.dtype == dtype
        assert_allclose(got.astype(np.float64), want, rtol=rounding, atol=1e-6)


# Mistakes


def given(*shape, dtype="float32", name="x"):
    return te.placeholder(shape, dtype, name)


xs, h0, s, other = given(4, 3, name="xs"), given(3, name="h0"), given(4, 3, name="s"), given(4, 3, name="other")
first, ids = given(1, 3, name="first"), given(4, dtype="int32", name="ids")
update = te.compute((4, 3), lambda t, i: s[t - 1, i] + 1, name="update")
longer = given(5, 3, name="longer")


def add(h, x):
    return h + x, None


def forget(h, x):
    return x, x


def reading(step):
    return rows(first, lambda s, t, i: s[step(t), i], 4)


def two_stages(read):
    inner = te.compute((4, 3), lambda t, i: s[t - 1, i], name="inner")
    return te.scan(first, te.compute((4, 3), lambda t, i: read(inner, t, i), name="outer"), s)


def lstm_with(**changes):
    arguments = {name: given(*shape) for name, shape in lstm_shapes([]).items()}
    return topi.nn.lstm(**arguments | changes)


def capturing_step(h, x):
    return adjoin.custom_gradient(lambda h: h * x, lambda y, inputs, head: [head])(h), None


MISTAKES = [
    (TraceError, "the step of adjoin.scan is 3", lambda: adjoin.scan(3, h0, xs)),
    (TraceError, r"takes \(h\).*lambda carry, x", lambda: adjoin.scan(lambda h: h, h0, xs)),
    (TraceError, r"Return a pair \(carry, y\)", lambda: adjoin.scan(lambda h, x: h + x, h0, xs)),
    (TraceError, r"Return a pair \(carry, y\)", lambda: adjoin.scan(lambda h, x: (h, x, x), h0, xs)),
    (TraceError, "but got a str", lambda: adjoin.scan(lambda h, x: (h, "y"), h0, xs)),
    *(
        (ArgumentError, "checkpoint=.* positive number", lambda k=k: adjoin.scan(add, h0, xs, checkpoint=k))
        for k in (0, -1, 2.0, True)
    ),
    (ArgumentError, "Pass length=", lambda: adjoin.scan(add, h0)),
    (ShapeError, "the scan has the size -1", lambda: adjoin.scan(add, h0, length=-1)),
    (ShapeError, "'xs' .* one row for each step", lambda: adjoin.scan(add, h0, xs, length=5)),
    (ShapeError, r"xs\[1\], which is 'longer'", lambda: adjoin.scan(add, h0, (xs, longer))),
    (ShapeError, r"shape \(\), does not have one row", lambda: adjoin.scan(add, h0, given())),
    (ScanError, r"given carry\[0\], carry\[1\], but returns carry\.", lambda: adjoin.scan(forget, (h0, h0), xs)),
    (ScanError, "given no carry, but returns carry", lambda: adjoin.scan(forget, None, xs)),
    (ScanError, "given carry, but returns none", lambda: adjoin.scan(lambda h, x: (None, x), h0, xs)),
    (ShapeError, r"'carry' of shape \(\), but returns .*\(3,\)", lambda: adjoin.scan(add, 0.0, xs)),
    (ScanError, "inside the step of another", lambda: adjoin.scan(lambda h, x: (topi.cumsum(h + x), None), h0, xs)),
    (ScanError, "inside the step of another", lambda: adjoin.scan(lambda h, x: adjoin.scan(add, h, xs), h0, xs)),
    (GradientError, "captures", lambda: te.gradient(adjoin.scan(capturing_step, h0, xs)[0], [xs])),
    (ScanError, "2 inits, 1 updates and 1 distinct", lambda: te.scan([first, first], update, s)),
    (ScanError, "2 updates and 1 distinct", lambda: te.scan([first, first], [update, update], [s, s])),
    (ScanError, "0 inits", lambda: te.scan([], [], [])),
    (ScanError, "'update' .* is not a placeholder", lambda: te.scan(first, update, update)),
    (ShapeError, "does not fit its init 'h0'", lambda: te.scan(h0, update, s)),
    (ShapeError, "its update 'longer'", lambda: te.scan(first, longer, s)),
    (ShapeError, "differ in length", lambda: te.scan([first, first], [update, longer * 2], [s, longer])),
    (ShapeError, "differ in length", lambda: te.scan([first, given(2, 3)], [update, update], [s, other])),
    (ShapeError, "no more than the state has", lambda: te.scan(longer, update, s)),
    (ShapeError, "a fixed number of rows", lambda: te.scan(given(te.var("n"), 3), update, s)),
    (DTypeError, "its init is float64", lambda: te.scan(first.astype("float64"), update, s)),
    (ScanError, "a state's present value", lambda: te.scan(first, s, s)),
    (ScanError, "An init reads no state", lambda: te.scan(s[:1], update, s)),
    *(
        (ScanError, r"'update' .* reads s\[.*not an earlier step", lambda at=at: reading(at))
        for at in (lambda t: t, lambda t: t + 1, lambda t: 0, lambda t: t // 2, lambda t: ids[t])
    ),
    (ScanError, r"inner\[t \+ 1, i\], which is not a state", lambda: two_stages(lambda inner, t, i: inner[t + 1, i])),
    (ScanError, "'outer' .* another step than its own", lambda: two_stages(lambda inner, t, i: inner[3 - t, i])),
    (ScanError, r"inner\[t - 1, i\], which is not a state", lambda: two_stages(lambda inner, t, i: inner[t - 1, i])),
    (ScanError, "inside a scan's step", lambda: te.scan(first, update - topi.mean(update, 0), s)),
    (ScanError, "scan", lambda: te.scan(first, topi.cumsum(update, 1), s)),
    (IndexError, "'s' .* outside 'first'", lambda: adjoin.compile([first], [reading(lambda t: t - 2)], "reference")),
    (ShapeError, "'xs' .* has no axis 2", lambda: topi.cumsum(xs, 2)),
    (ShapeError, r"has no axis \(0, 1\)", lambda: topi.cumprod(xs, (0, 1))),
    (DTypeError, "'complex64' is not supported", lambda: topi.cumsum(xs, dtype="complex64")),
    (ArgumentError, "exclusive='yes'", lambda: topi.cumprod(xs, exclusive="yes")),
    (ArgumentError, "weight_layout='IFGG'", lambda: lstm_with(weight_layout="IFGG")),
    (TraceError, "the g_act of lstm is 'tanh'", lambda: lstm_with(g_act="tanh")),
    (ShapeError, r"Xs of lstm .*\(steps, batch, inputs\)", lambda: lstm_with(Xs=xs)),
    (ShapeError, r"proj of lstm .*\(outputs, hidden\)", lambda: lstm_with(proj=h0)),
    (ShapeError, r"Wi of lstm .* shape \(20, 2\)\.", lambda: lstm_with(Wi=given(2, 20))),
    (ShapeError, r"Wh of lstm .* 6 hidden units.* \(24, 6\)", lambda: lstm_with(Wh=given(20, 6))),
    (ShapeError, r"proj of lstm .* shape \(5, 5\)\.", lambda: lstm_with(proj=given(6, 5))),
    (ShapeError, r"Bh of lstm .* shape \(20,\)\.", lambda: lstm_with(Bh=given(5))),
    (ShapeError, r"p_o of lstm .* shape \(3, 5\)\.", lambda: lstm_with(p_o=given(5))),
    (DTypeError, "lstm are int8", lambda: topi.nn.lstm(*(given(*n, dtype="int8") for n in lstm_shapes([]).values()))),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "message", "mistake"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_a_mistake_is_explained_at_the_users_line(kind, message, mistake):
    with pytest.raises(kind, match=message) as caught:
        mistake()
    assert caught.value.origin.file == __file__


def test_a_symbolic_state_may_have_fewer_rows_than_its_init(target):
    x = given(te.var("n"), 3)
    function = adjoin.compile([first, x], [rows(first, lambda s, t, i: s[t - 1, i] + x[t, i], x.shape[0])], target)
    ones = np.ones((3, 3), np.float32)
    assert function(ones[:1], ones)[0][:, 0].tolist() == [1, 2, 3]
    assert function(ones[:1], ones[:0])[0].shape == (0, 3)


def test_a_custom_gradient_in_a_te_scan_reaches_states_sequences_and_weights(check, normal):
    def rule(y, inputs, head):
        before, _, w = inputs
        inner = head * (1 - y * y)
        return inner * w, inner, topi.sum(inner * before, axis=0)

    cell = adjoin.custom_gradient(lambda before, x, w: topi.tanh(before * w + x), rule)

    def function(first, x, w):
        state = te.placeholder(x.shape, "float64")
        return te.scan(first, cell(te.compute(x.shape, lambda t, i: state[t - 2, i]), x, w), state)

    def oracle(first, x, w):
        rows = list(first)
        for row in x[2:]:
            rows.append(np.tanh(rows[-2] * w + row))
        return np.array(rows)

    check(function, oracle, *normal((2, H), (T, H), (H,)), second=True)
