"""A mistake in a scan is explained at the user's line."""

import numpy as np
import pytest

import adjoin
from adjoin import te, topi
from adjoin.errors import ArgumentError, DTypeError, GradientError, ScanError, ShapeError, TraceError
from tests.support import scans
from tests.support.scans import lstm_shapes, rows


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
    assert caught.value.origin.file in (__file__, scans.__file__)


def test_a_symbolic_state_may_have_fewer_rows_than_its_init(target):
    x = given(te.var("n"), 3)
    function = adjoin.compile([first, x], [rows(first, lambda s, t, i: s[t - 1, i] + x[t, i], x.shape[0])], target)
    ones = np.ones((3, 3), np.float32)
    assert function(ones[:1], ones)[0][:, 0].tolist() == [1, 2, 3]
    assert function(ones[:1], ones[:0])[0].shape == (0, 3)
