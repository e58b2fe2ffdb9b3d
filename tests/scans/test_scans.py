"""`adjoin.scan` and its gradients, against unrolled float64 loops in NumPy and finite differences of those loops."""

import itertools
from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from tests.support.scans import CHECKPOINTS, B, D, H, Ours, T, both, dot, leaves, rows

# adjoin.scan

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
