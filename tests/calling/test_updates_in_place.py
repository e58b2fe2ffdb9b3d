"""An update in place means what it does on NumPy's arrays, or it is refused."""

import copy
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import TraceError

M = np.arange(12, dtype=np.float32).reshape(3, 4)

X = np.float32([1, 2, 3, 4])


def made(text):
    names = {"topi": topi, "te": te, "adjoin": adjoin, "copy": copy}
    exec("def f(x):\n" + textwrap.indent(text.replace("; ", "\n"), "    "), names)
    return names["f"]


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
        "y = x * 2; z = y; y += 1; return z",
        "ps = [x * 1]; for p in ps: p -= 1; return ps",
        "y = x * 1; for row in y: row += 1; return y",
        "y = x > 2; z = y; y &= x < 5; return z",
        "y = x * 1; y += 1; z = y; y += 1; return z[:, 0]",
    ],
)
def test_an_update_in_place_gives_numpy_s_result(text, run):
    given = M.copy()
    assert_allclose(run(made(text), given), made(text)(M.copy()))
    assert_array_equal(given, M)


@pytest.mark.parametrize(
    "text",
    [
        "y = x * 1; v = y[1:]; y *= 2; return v",
        "y = x * 1; v = y.T; v *= 2; return y",
        "y = x * 1; a, b = y[:2], y[1:]; a += 1; return b",
        "y = x * 1; v = topi.reshape(y, [-1])[2:]; w = y[1]; v += 1; return w",
    ],
)
def test_a_view_of_what_was_updated_is_refused(text):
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


@pytest.mark.parametrize("view", [lambda y: y, lambda y: y[1:], lambda y: y.T])
@pytest.mark.parametrize(
    "control",
    [
        lambda body, x: adjoin.scan(lambda c, row: (body(c), None), 0.0, x),
        lambda body, x: adjoin.cond(x.sum() > 0, body, lambda c: c, 0.0),
        lambda body, x: adjoin.while_loop(lambda c: body(c) < 1, lambda c: c + 1, 0.0),
    ],
)
def test_a_step_or_a_branch_cannot_update_what_it_captures(control, view):
    def counts(x):
        y = x * 0

        def body(c):
            view(y)[0] += 1
            return c

        control(body, x)
        return y

    with pytest.raises(TraceError, match="in place, but that comes from outside it"):
        adjoin.jit(counts)(M)
