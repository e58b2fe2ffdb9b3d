"""`topi.nn.lstm` and its gradients, against a loop in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
from adjoin import te, topi
from tests.support.scans import lstm_shapes, sigmoid, slope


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
