"""A gradient does work in proportion to its function's, for strided windows and for Python loops over rows."""

import functools
import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
import adjoin.numpy as anp
from adjoin import nn, te
from adjoin.ir import estimate, graph
from tests.support.plans import plan, rules_of

# Windows


def window(x, w, stride, dilation):
    count = (x.shape[1] - 1 - dilation * (w.shape[1] - 1)) // stride + 1
    k = te.reduce_axis((0, w.shape[1]))
    return te.compute((w.shape[0], count), lambda o, i: te.sum(x[0, stride * i + dilation * k] * w[o, k], axis=k))


def check_windows(run, rng, cases, length, **options):
    def gradients(x, w):
        outputs = [window(x, w[:, :taps], stride, dilation) for stride, dilation, taps in cases]
        return [te.gradient(y, [x], y)[0] for y in outputs]

    x, w = rng.integers(-3, 4, (1, length)).astype(float), rng.integers(-3, 4, (9, 7)).astype(float)
    for (stride, dilation, taps), got in zip(cases, run(gradients, x, w, **options), strict=True):
        want = np.zeros(length)
        for start in range(0, length - dilation * (taps - 1), stride):
            reached = start + dilation * np.arange(taps)
            want[reached] += w[:, :taps].T @ (w[:, :taps] @ x[0, reached])
        assert_array_equal(got[0], want, f"stride {stride}, dilation {dilation}, {taps} taps")


def test_every_stride_and_dilation_has_the_right_gradient(rng):
    cases = [*itertools.product(range(1, 7), range(1, 7), (2, 3, 7))]
    check_windows(lambda f, *args: adjoin.jit(f, target="reference")(*args), rng, cases, 53)


@pytest.mark.parametrize("dynamic", [None, {"x": (None, "N")}], ids=["static", "dynamic"])
def test_dilated_windows_have_the_right_gradient_on_each_target(dynamic, run, rng):
    check_windows(run, rng, [(3, 2, 3), (2, 3, 3), (3, 3, 3), (4, 2, 7), (11, 3, 7), (5, 2, 7)], 71, dynamic=dynamic)


@pytest.mark.parametrize(
    ("stride", "dilation", "taps"), [(3, 2, 3), (2, 3, 3), (3, 2, 5), (4, 3, 5), (3, 3, 3), (4, 4, 3)]
)
def test_the_gradient_of_a_dilated_convolution_multiplies_few_zeros(stride, dilation, taps):
    def gradient(x, w, head):
        return te.gradient(nn.conv2d(x, w, stride=stride, dilation=dilation), [x], head)[0]

    side = (96 - 1 - dilation * (taps - 1)) // stride + 1
    shapes = (2, 32, 96, 96), (32, 32, taps, taps), (2, 32, side, side)
    stages = graph.stages([gradient(*map(te.placeholder, shapes)).node])
    terms = sum(estimate.points(update.axes) for stage in stages if stage.reducer for update in stage.updates)
    assert terms <= 1.5 * math.prod(shapes[1]) * 2 * side**2
    assert "register tiles" in rules_of(plan(gradient, *shapes)[0])


# Python loops

LOOPS = {
    "rows": lambda xp, x: sum(xp.tanh(row) for row in x),
    "columns": lambda xp, x: sum(xp.tanh(column) for column in x.reshape(-1, len(x)).T),
    "overlapping": lambda xp, x: sum(xp.tanh(x[at : at + 2]) for at in range(len(x) - 1)),
    "recurrent": lambda xp, x: functools.reduce(lambda h, row: xp.tanh(h + row), x),
    "stacked": lambda xp, x: xp.stack([xp.tanh(row) for row in x]),
}


def squares(name, xp, x):
    return (LOOPS[name](xp, x) ** 2).sum()


@pytest.mark.parametrize("name", LOOPS)
def test_the_gradient_of_a_loop_over_rows_is_linear_in_them(name):
    def operations(rows):
        kernels, _ = plan(adjoin.grad(functools.partial(squares, name, anp)), (rows, 64), threads=1)
        sweeps = (path for kernel in kernels for path in kernel.sweeps)
        return sum(
            estimate.points(var for part in path for var in part.order) * (1 + estimate.cost(block.exprs))
            for path in sweeps
            for block in path[-1].blocks
        )

    assert operations(66) <= 2.3 * operations(33)


@pytest.mark.parametrize(("name", "rows"), [("columns", 17), ("overlapping", 33), ("stacked", 19)])
def test_a_loop_over_many_rows_has_the_right_gradient(name, rows, run, rng):
    x, direction = rng.standard_normal((2, rows, 9))
    # A complex step has no error of cancellation.
    want = squares(name, np, x + 1e-30j * direction).imag * 1e30
    got = run(adjoin.grad(functools.partial(squares, name, anp)), x)
    assert_allclose((got * direction).sum(), want, rtol=1e-11)


def test_a_scans_step_may_loop_over_many_rows_of_its_carry(run, rng):
    def last(xp, scan, h, xs):
        return scan(lambda h, x: (xp.tanh(h * x + sum(xp.sin(row) for row in h) / 9), None), h, xs)[0].sum()

    def loop(step, h, xs):
        return functools.reduce(lambda h, x: step(h, x)[0], xs, h), None

    (h, direction), xs = rng.standard_normal((2, 18, 3)), rng.standard_normal((4, 18, 3))
    got = run(adjoin.grad(functools.partial(last, anp, adjoin.scan)), h, xs)
    assert_allclose((got * direction).sum(), last(np, loop, h + 1e-30j * direction, xs).imag * 1e30, rtol=1e-11)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bool"])
def test_many_pieces_are_joined_bit_for_bit(dtype, run):
    def joined(xp, x):
        return xp.concatenate([x[:, at % 5 : at % 7 + 3] for at in range(23)] + [x], axis=1)

    x = np.resize([-0.0, 3, 0, -7] + ([np.nan, 1e-40, -np.inf] if "float" in dtype else []), (11, 13)).astype(dtype)
    assert run(lambda x: joined(anp, x), x, dynamic={"x": ("B", None)}).tobytes() == joined(np, x).tobytes()
