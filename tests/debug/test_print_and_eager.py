"""`debug.print` and `debug.eager`. The oracle is the same text, run by plain Python on NumPy's arrays."""

import contextlib
import signal
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
import adjoin.numpy as anp
from adjoin import debug, te
from adjoin.errors import ArgumentError, BoundsError, NaNError, TraceError
from tests.support import plain_loops
from tests.support.sweeps import sweep

XS = np.array([[1.0, -2.0], [3.0, 0.5], [-4.0, 2.0]])


def scans(lib, xs):
    def step(state, x):
        h, fixed = state
        lib.print("outer {} {n}", {"x": x}, n=fixed)
        inner = lib.scan(lambda a, v: (a + v, lib.print("  inner {:.2f}", a)), h, x, reverse=True)[0]
        return (inner, fixed), inner

    lib.print("start")
    (last, _), ys = lib.scan(step, (0.0, xs[0, 0]), xs)
    lib.print("end {} {}", last, ys)
    return last


def branches(lib, xs):
    def one(x):
        def positive(v):
            lib.print("up {}", v)
            return lib.fori_loop(1, 3, lambda i, a: (lib.print("  {} {}", i, a), a * 2)[1], v)

        return lib.cond(x[0] > 0, positive, lambda v: (lib.print("down"), -v)[1], x[1])

    return lib.vmap(one)(xs).sum()


def whiles(lib, xs):
    def test(v):
        lib.print("test {}", v)
        return v < 5

    def body(v):
        lib.print("  body {}", v)
        return lib.while_loop(lambda u: u < v + 2, lambda u: (lib.print("    inner {}", u), u + 1.5)[1], v, 9)

    return lib.vmap(lambda x: lib.while_loop(test, body, 2 * x[0], 3))(xs).sum()


def nested_calls(lib, xs):
    inner = lib.jit(lambda x: (lib.print("inner {}", x), lib.checkpoint(lambda v: (lib.print("{}", v), v)[1])(x))[1])
    lib.print("{} {} {}", xs[0, 0] * 1j, xs > 0, xs.shape[0])
    return inner(xs[0]).sum() + inner(xs[1]).sum()


CASES = [scans, branches, whiles, nested_calls]
PLAIN = types.SimpleNamespace(
    **vars(plain_loops.PLAIN), jit=lambda function: function, print=lambda text, *a, **k: print(text.format(*a, **k))
)
OURS = types.SimpleNamespace(**vars(adjoin), print=debug.print)


def shown(capsys, function, *args):
    result = function(*args)
    return capsys.readouterr().out, result


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("way", sweep(["cpu", "symbolic", "eager", "grad", "reference", "jvp", "eager grad"], 4))
def test_it_prints_what_plain_python_prints(case, way, capsys):
    function = lambda xs: case(OURS, xs)  # noqa: E731
    if "grad" in way:
        function = lambda xs, f=function: adjoin.value_and_grad(f)(xs)[0]  # noqa: E731
    if way == "jvp":
        function = lambda xs, f=function: adjoin.jvp(f, [xs], [xs])[0]  # noqa: E731
    dynamic = {"xs": ("T", None)} if way == "symbolic" else None
    jitted = adjoin.jit(function, target="cpu" if way == "cpu" else "reference", dynamic=dynamic)
    with debug.eager() if "eager" in way else contextlib.nullcontext():
        for xs in XS, -XS[: 2 if dynamic else 3]:
            assert shown(capsys, jitted, xs) == shown(capsys, case, PLAIN, xs)


def test_a_long_while_loop_prints_every_step(capsys):
    count = adjoin.jit(lambda n: adjoin.while_loop(lambda i: i < n, lambda i: (debug.print("{}", i), i + 1)[1], 0))
    for n in 0, 15, 16, 1100:
        assert shown(capsys, count, np.array(n)) == ("".join(f"{i}\n" for i in range(n)), n)


def test_a_loop_that_never_ends_prints_until_it_is_stopped(monkeypatch):
    def endless(x):
        last = adjoin.while_loop(lambda v: v >= 0, lambda v: (debug.print("{:.0f}", v), v + 1)[1], x)
        debug.print("after {}", last)

    def write(text):
        if text == "70":
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(sys, "stdout", types.SimpleNamespace(write=write, flush=lambda: None))
    with pytest.raises(KeyboardInterrupt):
        adjoin.jit(endless, target="reference")(np.zeros(()))


def test_a_branch_that_is_not_taken_reads_nothing_and_a_bad_index_follows_what_came_before(capsys):
    @adjoin.jit(target="reference")
    def look(x, i):
        adjoin.cond(i < 3, lambda: debug.print("guarded {}", x[i]), lambda: None)
        debug.print("i={}", i)
        debug.print("{}", x[i])

    with pytest.raises(BoundsError):
        look(XS[:, 0], np.array(5))
    assert capsys.readouterr().out == "i=5\n"


def test_a_float_keeps_its_digits_and_an_update_in_place_its_order(capsys):
    @adjoin.jit(inplace="x")
    def scale(x, rate):
        debug.print("{} {}", x, rate)
        x *= 2
        debug.print("{}", x)

    assert shown(capsys, scale, np.float32([1, 2]), 0.1234567891234)[0] == "[1. 2.] 0.1234567891234\n[2. 4.]\n"


def test_at_a_prompt_it_prints_at_once(capsys):
    debug.print("{} {}", anp.arange(2), XS[0])
    adjoin.scan(lambda h, x: (h + x, debug.print("{}", h)), 0, np.arange(3))
    assert capsys.readouterr().out == "[0 1] [ 1. -2.]\n0\n0\n1\n"


spy = adjoin.custom_gradient(lambda x: x, lambda _, __, head: (debug.print("{}", head), [head])[1])


@pytest.mark.parametrize("mode", [contextlib.nullcontext, debug.eager])
def test_a_gradient_rule_prints_its_heads_from_the_last_step_back(mode, capsys):
    def product(h, xs):
        return adjoin.scan(lambda h, x: (adjoin.cond(x > 0, spy, lambda v: v, h) * x, None), h, xs)[0]

    xs = np.array([2.0, -3.0, 5.0, 7.0])
    with mode():
        assert shown(capsys, adjoin.grad(product), np.ones(()), xs) == ("7.0\n35.0\n-210.0\n", -210)
        assert shown(capsys, adjoin.jacrev(spy), xs[:2])[0] == "[1. 0.]\n[0. 1.]\n"
        assert shown(capsys, adjoin.vjp(spy, xs[:2])[1], xs[2:])[0] == "[5. 7.]\n"
        assert shown(capsys, adjoin.jacfwd(spy), xs[:2])[0] == ""


@pytest.mark.parametrize(
    "error, complaint, function",
    [
        (ArgumentError, "for its format", lambda x: debug.print(x)),
        (ArgumentError, "cannot fill '{} {}'", lambda x: debug.print("{} {}", x)),
        (ArgumentError, "only to a single number", lambda x: debug.print("{:.2f}", x)),
        (TraceError, "a whole tensor", lambda x: te.compute((3,), lambda i: debug.print("{}", x[i]))),
        (TraceError, "associative_scan", lambda x: adjoin.associative_scan(lambda a, b: debug.print("") or a, x)),
        (TraceError, "on a placeholder", lambda x: debug.print("{}", te.placeholder((2,)))),
    ],
)
def test_what_cannot_be_printed_is_refused(error, complaint, function):
    with pytest.raises(error, match=complaint):
        adjoin.jit(function)(XS[:, 0])


# debug.eager


def test_python_sees_numbers_at_each_step_of_a_function_that_was_compiled_before():
    seen = []

    @adjoin.jit(target="reference")
    def total(xs, rate):
        def step(h, x):
            seen.append(f"{rate} {h} {x[0]}")
            return h * rate + x, h

        return adjoin.scan(step, anp.zeros(2), xs)

    want = total(XS, 0.5)
    with debug.eager():
        got = total(XS, 0.5)
    total(XS, 0.5)
    assert len(seen) == 4 and seen[-1] == "0.5 Tensor([ 3.5, -0.5], dtype=float64) -4.0"
    for ours, theirs in zip(got, want, strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("case", sweep(CASES, 2))
def test_an_eager_gradient_is_the_compiled_one(case):
    slopes = adjoin.jit(adjoin.grad(lambda xs, rate: anp.sin(rate) * case(OURS, xs), (0, 1)), target="reference")
    want = slopes(XS, 0.5)
    with debug.eager():
        for ours, theirs in zip(slopes(XS, 0.5), want, strict=True):
            assert_allclose(ours, theirs, strict=True)


def test_an_eager_call_keeps_dtypes_complex_numbers_and_updates_in_place():
    @adjoin.jit(inplace="x", dynamic=True)
    def update(x, z):
        x[1:] *= 2
        return adjoin.vmap(lambda v: (v * z, anp.zeros(2)), out_axes=(1, None))(x), anp.cumsum(x).argmax()

    x, z = np.arange(11, dtype="float32"), np.complex64([1j, 2])
    with debug.eager():
        (table, zeros), place = update(x, z)
    assert_array_equal(table, z[:, None] * np.arange(0, 22, 2, "float32"), strict=True)
    assert x[-1] == 20 and zeros.dtype == "float32" and isinstance(place, np.int64) and not update.signatures()


# debug.check_nan


def test_the_check_reaches_functions_that_are_compiled_already_and_ends_with_its_block():
    x = te.placeholder((2,), "float64")
    for root in adjoin.jit(anp.sqrt), adjoin.compile([x], [te.sqrt(x)]), adjoin.grad(lambda x: anp.sqrt(x).sum()):
        assert np.isnan(root(XS[0])).any()
        with debug.check_nan(), pytest.raises(NaNError, match=r"'sqrt' .* made a NaN"):
            root(XS[0])
        assert np.isnan(root(XS[0])).any()


def test_the_check_names_the_argument_that_a_nan_came_from(target):
    data = {"clean": XS, "gaps": np.where(XS > 1, np.nan, XS)}
    with debug.check_nan():
        with pytest.raises(NaNError, match=r"made none: \"d\['gaps'\]\" is NaN at \[1, 0\] and 1 more\."):
            adjoin.jit(lambda d: d["clean"] + d["gaps"], target=target)(data)
        assert adjoin.jit(lambda d: anp.nansum(d["gaps"]), target=target)(data) == -4.5


def test_under_both_a_nan_can_be_seen_and_is_then_reported():
    seen = []
    with debug.eager(), debug.check_nan(), pytest.raises(NaNError, match="'log'"):
        adjoin.jit(lambda x: seen.append(float((y := anp.log(x))[1])) or y)(XS[0])
    assert np.isnan(seen).all() and len(seen) == 1


# Names


def test_a_function_has_its_name_and_lists_its_signatures():
    def loss(params, x, rate, axis=None):
        return (params["w"] * x).sum(axis) * rate

    jitted = adjoin.jit(loss, target="reference", dynamic={"x": ("B", None)})
    for x in XS, XS[:2]:
        jitted({"w": XS[0]}, x, 0.5)
    jitted({"w": np.float32(2)}, XS, 1j, axis=0)
    assert [repr(jitted), repr(adjoin.grad(jitted))] == ["<jitted function loss>", "<jitted function grad(loss)>"]
    assert jitted.signatures() == [
        "loss(params['w']: float64[2], x: float64[B, 2], rate: float)",
        "loss(params['w']: float32[], x: float64[B, 2], rate: complex, axis=0)",
    ]
