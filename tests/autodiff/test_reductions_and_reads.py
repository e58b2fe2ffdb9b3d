"""The gradients of reductions, reads and scatters, against finite differences and formulas worked by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.ir import graph
from tests.support.arrays import f32, i32
from tests.support.gradients import apart, gradient_of_sum


def has_scatter(tensor):
    return any(isinstance(stage, graph.Scatter) for stage in graph.stages([tensor.node]))


either_shapes = pytest.mark.parametrize("dynamic", [None, True], ids=["static", "dynamic"])


@either_shapes
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod", "logsumexp"])
def test_reductions(name, dynamic, check, rng):
    def reduced(x):
        f = getattr(topi, name)
        return f(x, 1) * f(topi.sin(x), (0, 1)) + f(x, -1, keepdims=True)[:, 0]

    check(reduced, apart(rng, 2, 5, 3, low=-1.4, high=1.4), dynamic=dynamic)


@either_shapes
def test_softmax(dynamic, check, rng):
    check(lambda x: topi.softmax(x, 0) * topi.log_softmax(x), apart(rng, 3, 7), dynamic=dynamic)


@either_shapes
@pytest.mark.parametrize("n", [2, 9, 67])
def test_a_product_has_its_gradient_at_any_number_of_zeros(n, dynamic, run, rng):
    x = rng.choice([-1.0, 0.5, 2.0], (3, n))
    x[1, 0] = x[2, 0] = x[2, -1] = 0
    [dx] = run(gradient_of_sum(lambda x: topi.prod(x, 1)), x, dynamic=dynamic)
    assert_array_equal(dx, [[np.delete(row, at).prod() for at in range(n)] for row in x])


def test_a_product_has_its_hessian_at_zeros(run):
    hessian = run(lambda x: te.gradient(te.gradient(topi.prod(x), [x])[0], [x])[0], np.float32([0, 0, 5]))
    assert_array_equal(hessian, [[0, 5, 0], [5, 0, 0], [0, 0, 0]])


def test_limited_and_nested_reductions(check, rng):
    def reduced(x):
        def element(i):
            upto, k = te.reduce_axis((0, i + 1)), te.reduce_axis((0, 5))
            return (
                te.sum(x[i, upto] * te.max(x[k, upto], axis=k), axis=upto)
                + te.prod(x[k, i], axis=k, where=k != i)
                + te.min(x[i, k], axis=k, where=k % 2 == 0)
                + te.if_then_else(i > 0, te.sum(x[i - 1, k] ** 2, axis=k), 0)
            )

        return te.compute((5,), element)

    check(reduced, apart(rng, 5, 5))


@either_shapes
def test_matrix_products(dynamic, check, rng):
    check(lambda a, b, v: (a @ b) @ v, apart(rng, 2, 3, 5), apart(rng, 5, 7), apart(rng, 7), dynamic=dynamic)


def windows(x, step, width, dilation=1):
    k = te.reduce_axis((0, width))
    count = (x.shape[0] - dilation * (width - 1) - 1) // step + 1
    return te.compute((count, x.shape[1]), lambda i, j: te.sum(x[step * i + dilation * k, j] * (k + 1), axis=k))


def read(index_fn, shape=lambda m, n: (m, n)):
    return lambda x: te.compute(shape(*x.shape), lambda *i: x[index_fn(*x.shape, *i)])


# Each of these can be inverted.
MOVES = {
    "shift": lambda x: x[1:] - x[:-1],
    "stride": lambda x: x[1::3, ::2],
    "reverse": lambda x: x[::-2, ::-1],
    "element": lambda x: x[2, -1] * x[0],
    "transpose": lambda x: x.T,
    "reshape": lambda x: topi.reshape(x, x.shape[::-1]),
    "flatten": lambda x: topi.reshape(x.T, [-1]),
    "broadcast": lambda x: topi.broadcast_to(x[:, None], (2, x.shape[0], 3, x.shape[1])),
    "concatenate": lambda x: topi.concatenate([x[2:], x * x, x[:1]]),
    "stack": lambda x: topi.stack([x, topi.flip(x)], 1),
    "split": lambda x: topi.split(x, 3, 1)[0] * topi.split(x, 3, 1)[2],
    "window": lambda x: windows(x, 1, 3),
    "strided window": lambda x: windows(x, 2, 5),
    "sparse window": lambda x: windows(x, 3, 2),
    "dilated window": lambda x: windows(x, 2, 3, dilation=3),
    "diagonal": read(lambda m, n, i: (i, i), lambda m, n: (n,)),
    "skew": read(lambda m, n, i, j: (i + j, j), lambda m, n: (m - n + 1, n)),
    "toeplitz": read(lambda m, n, i, j: (i - j + n - 1, 0), lambda m, n: (n, n)),
    "repeat": read(lambda m, n, i, j: (i // 3, j), lambda m, n: (3 * m - 1, n)),
    "tile": read(lambda m, n, i, j: (i, j % n), lambda m, n: (m, 2 * n)),
    "pad": lambda x: te.compute(
        (x.shape[0] + 3,), lambda i: te.if_then_else(te.all(i >= 1, i <= x.shape[0]), x[i - 1, 0], 0)
    ),
}
OTHER_READS = {
    "roll": read(lambda m, n, i, j: ((i + 4) % m, j)),
    "clamp": read(lambda m, n, i, j: (te.min(te.max(i - 2, 0), 5), j)),
    "reflect": read(lambda m, n, i, j: (abs(i - 3), j)),
    "square": read(lambda m, n, i, j: (i * i % m, i * j % n)),
    "select": read(lambda m, n, i, j: (te.if_then_else(j < 2, i, 0), j)),
    "take": lambda x: topi.take(x, [[3, 3], [0, 10]], axis=0),
    "take clipped": lambda x: topi.take(x, [-4, 3, 900], mode="clip"),
    "argmax": lambda x: topi.take(x, topi.argmax(x, 0), axis=0),
    "partly needed": lambda x: read(lambda m, n, i, j: (i - 1, j))(x)[1:],
}


@either_shapes
@pytest.mark.parametrize("name", MOVES | OTHER_READS)
def test_reads(name, dynamic, check, rng):
    check(lambda x: topi.sin((MOVES | OTHER_READS)[name](x)), apart(rng, 11, 6), dynamic=dynamic)


@pytest.mark.parametrize("name", MOVES)
def test_an_index_that_can_be_inverted_gives_a_gather(name):
    x = te.placeholder((11, 6))
    y = MOVES[name](x)
    assert not has_scatter(te.gradient(y, [x], te.placeholder(y.shape))[0])


def test_an_index_from_data_gives_a_scatter_whose_gradient_is_a_gather():
    x, ids, head = te.placeholder((9,)), te.placeholder((5,), "int32"), te.placeholder((5,))
    [dx] = te.gradient(topi.take(x, ids), [x], head)
    assert has_scatter(dx)
    assert not has_scatter(te.gradient(dx, [head], x)[0])


@either_shapes
def test_a_padded_strided_convolution(dynamic, check, rng):
    def convolve(x, w):
        _, height, width = x.shape
        c, p, q = (te.reduce_axis((0, size)) for size in w.shape[1:])

        def padded(c, i, j):
            return te.if_then_else(te.all(i >= 0, i < height, j >= 0, j < width), x[c, i, j], 0)

        return te.compute(
            (w.shape[0], (height + 1) // 2, width),
            lambda o, i, j: te.sum(padded(c, 2 * i + p - 1, j + q - 1) * w[o, c, p, q], axis=[c, p, q]),
        )

    check(convolve, apart(rng, 2, 7, 5), apart(rng, 4, 2, 3, 3), dynamic=dynamic)


@either_shapes
@pytest.mark.parametrize("combine", ["sum", "max", "min"])
def test_scatters(combine, dynamic, check, rng):
    ids = te.const([4, 0, 4, 1, 0, 4, 4])
    check(
        lambda x: te.scatter((6, x.shape[1]), x * x * x, lambda i, j: (ids[i], j), combine) ** 2,
        apart(rng, 7, 3),
        dynamic=dynamic,
    )


def test_one_graph_gives_gradients_for_every_size(target, rng):
    n, m = te.var("n"), te.var("m")
    x, w, head = (
        te.placeholder((n + m - 1,), "float64"),
        te.placeholder((m,), "float64"),
        te.placeholder((n,), "float64"),
    )
    k = te.reduce_axis((0, m))
    y = te.compute((n,), lambda i: te.sum(x[i + k] * w[k], axis=k))
    function = adjoin.compile([x, w, head], te.gradient(y, [x, w], head), target)
    for count, width in [(1, 1), (2, 7), (33, 3)]:
        signal, taps, g = (rng.integers(-9, 9, size) * 1.0 for size in (count + width - 1, width, count))
        dx, dw = function(signal, taps, g)
        assert_array_equal(dx, np.convolve(g, taps))
        assert_array_equal(dw, np.correlate(signal, g))


def test_a_stage_with_several_outputs(check, rng):
    def several(x):
        a, count, b, _ = te.compute(x.shape, lambda i: (te.exp(x[i]), i + 1, te.exp(x[i]) * x[i], te.sqrt(x[i])))
        return a * count + b

    check(several, apart(rng, 7))


def test_empty_tensors_have_empty_or_zero_gradients(run):
    dx, dw = run(gradient_of_sum(lambda x, w: topi.exp(x @ w)), np.ones((0, 3)), np.ones((3, 2)))
    assert dx.shape == (0, 3)
    assert_array_equal(dw, np.zeros((3, 2)))


@pytest.mark.parametrize("dynamic", [None, True])
def test_the_gradient_of_a_product_is_right_on_either_side_of_each_level_of_its_tree(dynamic, rng):
    gradient = adjoin.jit(lambda x: te.gradient(topi.prod(x), [x])[0], dynamic=dynamic)
    for n in (8, 9, 256, 257, 2**18, 2**18 + 1):
        x = rng.uniform(0.99, 1.01, n)
        assert_allclose(gradient(x), np.prod(x) / x, rtol=1e-9)


def test_strided_reads_add_their_gradients(run):
    def adjoint(x, g):
        y = te.compute((2,), lambda i: x[2 * i] + 10 * x[2 * i + 1] + 100 * x[2 * i + 2])
        return te.gradient(y, [x], g)[0]

    assert_array_equal(run(adjoint, np.zeros(6, np.float32), f32(1, 2)), [1, 10, 102, 20, 200, 0])


def test_the_gradient_of_a_diagonal_is_diagonal(run):
    da = run(lambda a, g: te.gradient(te.compute((2,), lambda i: a[i, i]), [a], g)[0], f32([1, 2], [3, 4]), f32(4, 9))
    assert_array_equal(da, [[4, 0], [0, 9]])


@pytest.mark.parametrize("repeats", [1, 50_001])
def test_repeated_indices_add_their_gradients_in_parallel(repeats, run, eager_threads):
    def adjoint(x, p, g):
        return te.gradient(te.compute(p.shape, lambda i: x[p[i]]), [x], g)[0]

    dx = run(adjoint, f32(0, 0, 0), np.tile(i32(2, 0, 2), repeats), np.tile(f32(1, 10, 100), repeats))
    assert_array_equal(dx, np.multiply([10, 0, 101], repeats))
