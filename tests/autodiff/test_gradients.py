"""Gradients, against finite differences in float64 and formulas worked by hand."""

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.autodiff.rules import PARTIALS
from adjoin.ir import graph, operations

STEP = 2.0**-11


def slope(function, point, direction):
    """The derivative along `direction`, by a central difference whose error is of order STEP**4."""

    def at(steps):
        return function([np.asarray(x + steps * STEP * d) for x, d in zip(point, direction, strict=True)])

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * STEP)


def dot(first, second):
    return sum((a * b).sum() for a, b in zip(first, second, strict=True))


@pytest.fixture
def check(target, rng):
    """Compare each element of the first and second derivatives of `function` with finite differences.

    The second is that of the gradient, weighted at random, with respect to both the inputs and the head.
    """

    def compare(function, *point, dynamic=None):
        def derivatives(point, weights):
            *inputs, head = point
            output = function(*inputs)
            first = te.gradient(output, inputs, head)
            weighted = sum(topi.sum(a * b) for a, b in zip(first, weights, strict=True))
            return output, first, te.gradient(weighted, point)

        shape = adjoin.jit(function, target="reference")(*point).shape
        point, weights = [*point, rng.standard_normal(shape)], [rng.standard_normal(x.shape) for x in point]
        compiled = adjoin.jit(derivatives, target=target, dynamic=dynamic)

        def scalars(point):
            output, first, _ = compiled(point, weights)
            return np.array([(output * point[-1]).sum(), dot(first, weights)])

        _, first, second = compiled(point, weights)
        for at, x in enumerate(point):
            assert second[at].shape == x.shape
            for direction in directions(x.shape):
                moved = [direction if other == at else 0 for other in range(len(point))]
                want = slope(scalars, point, moved)
                if at < len(first):
                    assert_allclose((first[at] * direction).sum(), want[0], rtol=1e-7, atol=1e-8)
                assert_allclose((second[at] * direction).sum(), want[1], rtol=1e-7, atol=1e-8)

    def directions(shape):
        """Every element counts in each, so a wrong one cannot hide."""
        return [rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape) for _ in range(2)]

    return compare


def apart(rng, *shape, low=-2.0, high=2.0):
    """Values that are further from each other, and from the middle of their range, than a finite difference steps."""
    count = int(np.prod(shape))
    return rng.permutation(np.linspace(low, high, count + count % 2 + 2)[1 : count + 1]).reshape(shape)


def gradient_of_sum(function):
    return lambda *inputs: te.gradient(topi.sum(function(*inputs)), inputs)


def has_scatter(tensor):
    return any(isinstance(stage, graph.Scatter) for stage in graph.stages([tensor.node]))


# The rule of each operation

ANY, POSITIVE, UNIT = (-2.1, 2.1), (0.3, 3.0), (-0.8, 0.8)
DOMAINS = {
    **dict.fromkeys(["exp", "exp2", "expm1", "sigmoid", "tanh", "erf", "erfc", "sin", "cos", "sinh", "cosh"], ANY),
    **dict.fromkeys(["atan", "asinh", "abs", "negative", "softplus", "log_sigmoid", "sign"], ANY),
    **dict.fromkeys(["floor", "ceil", "round", "trunc"], ANY),
    **dict.fromkeys(["log", "log2", "log10", "log1p", "sqrt", "rsqrt"], POSITIVE),
    **dict.fromkeys(["tan", "asin", "acos", "atanh"], UNIT),
    "acosh": (1.3, 4.0),
}
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "hypot", "atan2", "copysign", "logaddexp"]


def test_every_operation_on_floats_has_a_rule():
    others = {*operations.COMPARISONS, "and", "or", "not", "select", "quotient", "bitand", "bitor", "bitxor"}
    assert {*operations.EXACT, *operations.FUNCTIONS} - others - {"shl", "shr"} == set(PARTIALS)


@pytest.mark.parametrize("name", DOMAINS)
def test_functions_of_one_argument(name, check, rng):
    low, high = DOMAINS[name]
    check(getattr(topi, name), apart(rng, 17, low=low, high=high))


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_arguments_with_broadcasting(name, check):
    check(getattr(topi, name), np.array([[-1.7], [0.4], [2.2]]), np.array([-2.1, -0.6, 0.9, 1.3, 3.0]))


@pytest.mark.parametrize("name", ["mod", "floor_mod", "floor_divide"])
def test_remainders(name, check):
    check(getattr(topi, name), np.array([[-7.3], [0.4], [5.2]]), np.array([-2.1, 0.9, 3.0]))


def test_powers(check, rng):
    check(lambda a, b: a**b + 2**b + a**-1.5 + b**2 + b**3 + b**4 + b**7, rng.uniform(0.5, 2, 7), apart(rng, 7))


def test_clips_and_selections(check, rng):
    def selected(x, low, high):
        clipped = topi.clip(x, low, high) + topi.clip(x, low, None) * topi.clip(x, None, high)
        return clipped + topi.where(x > low, x * high, topi.exp(low)) + topi.nn.relu(x) ** 2

    check(selected, *apart(rng, 3, 19))


def test_the_third_and_fourth_derivatives(run):
    def derivatives(x):
        found = [topi.sin(x) * topi.exp(x) + 1 / x]
        for _ in range(4):
            found += te.gradient(topi.sum(found[-1]), [x])
        return found[3:]

    x = np.array([0.5, 1, 2])
    want = [2 * np.exp(x) * (np.cos(x) - np.sin(x)) - 6 / x**4, -4 * np.exp(x) * np.sin(x) + 24 / x**5]
    assert_allclose(run(derivatives, x), want, rtol=1e-13)


def test_a_zero_first_derivative_does_not_erase_the_second(run):
    def second(x):
        ys = [topi.sin(x) ** 2, x * x * x * x, topi.softplus(x), (topi.exp(x) - 1) ** 2, (x / (1 + x)) ** 2]
        return [te.gradient(te.gradient(y, [x])[0], [x])[0] for y in ys]

    assert run(second, np.zeros(())) == [2, 0, 0.25, 2, 2]


# Reductions and moves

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


# What is differentiated, and with what head


@either_shapes
def test_no_head_gives_the_jacobian(dynamic, run, rng):
    x, w = rng.standard_normal(3), rng.standard_normal((5, 3))
    dx, dw = run(lambda x, w: te.gradient(topi.tanh(w @ x), [x, w]), x, w, dynamic=dynamic)
    scale = 1 - np.tanh(w @ x) ** 2
    assert_allclose(dx, scale[:, None] * w, rtol=1e-12)
    assert_allclose(dw, np.diag(scale)[:, :, None] * x, rtol=1e-12)


def test_the_jacobian_of_a_gradient_is_the_hessian(run, rng):
    x = rng.standard_normal(5)
    p = np.exp(x) / np.exp(x).sum()
    hessian = run(lambda x: te.gradient(te.gradient(topi.logsumexp(x), [x])[0], [x])[0], x)
    assert_allclose(hessian, np.diag(p) - np.outer(p, p), rtol=1e-12)


def test_a_head_with_leading_axes_gives_a_gradient_for_each_slice(run, rng):
    x, heads, ids = rng.standard_normal(4), rng.standard_normal((2, 3, 5)), np.array([3, 0, 3, 1, 1])
    dx, unused = run(lambda x, z, g: te.gradient(topi.take(x * x, ids), [x, z], g), x, x[:2], heads)
    assert_allclose(dx, heads @ np.eye(4)[ids] * 2 * x, rtol=1e-12)
    assert_array_equal(unused, np.zeros((2, 3, 2)))


def test_inputs_may_be_stages_repeated_or_unrelated(run):
    def gradients(x, other):
        hidden = x * x
        y = topi.sum(hidden * hidden + x)
        return te.gradient(y, [hidden, x, x, other, y]) + te.gradient(y, {"x": x}.values(), head=2) + te.gradient(y, x)

    got = run(gradients, np.float32([1, 2]), np.float32([5]))
    assert [y.tolist() for y in got] == [[2, 8], [5, 33], [5, 33], [0], 1, [10, 66], [5, 33]]


def test_a_float_argument_and_a_captured_array_have_gradients(run):
    def gradients(x, rate):
        w = te.const(np.float32([3, 4]))
        return te.gradient(topi.sum(w * x * rate**2), [rate, w])

    assert [y.tolist() for y in run(gradients, np.float32([1, 2]), 3.0)] == [66, [9, 18]]


def test_a_number_as_the_head_keeps_its_precision(run):
    assert run(lambda x, g: te.gradient(x, [x], 0.1) + te.gradient(x, [x], g), np.ones(()), 0.3) == [0.1, 0.3]


def test_a_gradient_has_the_dtype_of_its_input(run):
    dtypes = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
    got = run(gradient_of_sum(lambda a, b, c, d: a * b * c * d), *(np.full(3, 2, dtype) for dtype in dtypes))
    assert [(y.dtype, y.tolist()) for y in got] == [(dtype, [8, 8, 8]) for dtype in dtypes]


def test_adjoints_stay_in_float32_between_half_precision_stages(run):
    # The adjoint of the first product is 2**-28, which float16 would flush to 0.
    [dx] = run(gradient_of_sum(lambda x: x * 2.0**14 * 2.0**-14 * 2.0**-14), np.float16([1]))
    assert dx == 2.0**-14


def test_half_precision_extremes_find_their_unrounded_source(run):
    def extremes(x):
        k = te.reduce_axis((0, 3))
        return te.compute((), lambda: te.max(x[k] / 3, axis=k)) + te.scatter((1,), x, lambda i: 0, "min")

    assert_array_equal(run(gradient_of_sum(extremes), np.float16([2, 7, 1]))[0], np.float16([0, 1 / 3, 1]))


def test_no_gradient_passes_through_integers_or_bools(run):
    [dx] = run(gradient_of_sum(lambda x: x.astype("int32") * x + (x > 0)), np.float32([2.5, -1.5]))
    assert_array_equal(dx, [2, -1])


# Kinks and zeros


def test_kinks_follow_pytorch(run):
    kinks = [
        (topi.abs, [-1, 0, 1, 1]),
        (topi.nn.relu, [0, 0, 1, 1]),
        (lambda x: topi.maximum(x, 0), [0, 0.5, 1, 1]),
        (lambda x: topi.minimum(1, x), [1, 1, 0.5, 0]),
        (lambda x: topi.maximum(x, x), [1, 1, 1, 1]),
        (lambda x: topi.clip(x, 0, 1), [0, 1, 1, 0]),
        (lambda x: topi.clip(x, 0, None), [0, 1, 1, 1]),
        (lambda x: topi.clip(x, None, 1), [1, 1, 1, 0]),
        (lambda x: topi.floor(x) + topi.round(x) + topi.sign(x), [0, 0, 0, 0]),
    ]
    got = run(lambda x: [gradient_of_sum(f)(x)[0] for f, _ in kinks], np.float32([-1, 0, 1, 2]))
    assert_array_equal(got, [want for _, want in kinks])


def test_smooth_functions_have_no_kink_where_their_formula_switches(run):
    def gradients(x, y):
        return [gradient_of_sum(f)(x)[0] for f in (topi.softplus, topi.log_sigmoid, lambda x: topi.logaddexp(x, y))]

    assert_array_equal(
        run(gradients, np.float32([0, 1e4, -1e4]), np.float32(0)), [[0.5, 1, 0], [0.5, 0, 1], [0.5, 1, 0]]
    )


def test_ties_share_the_gradient_equally(run):
    def gradients(x):
        scattered = lambda x: te.scatter((2,), x, lambda i, j: i, "max")  # noqa: E731
        return [gradient_of_sum(f)(x)[0] for f in (lambda x: topi.max(x, 1), lambda x: -topi.min(-x, 1), scattered)]

    x = np.float32([[3, 1, 3, 0], [-inf] * 4])
    assert_array_equal(run(gradients, x), [[[0.5, 0, 0.5, 0], [0.25] * 4]] * 3)


def test_a_row_of_minus_infinity_has_no_gradient_in_logsumexp(run):
    def gradients(x):
        return gradient_of_sum(lambda x: topi.logsumexp(x, 1))(x) + gradient_of_sum(lambda x: topi.logaddexp(*x.T))(x)

    assert_array_equal(run(gradients, np.float32([[-inf, -inf], [-inf, 3]])), [[[0, 0], [0, 1]]] * 2)


def test_a_zero_adjoint_stays_zero_whatever_the_partial(run):
    functions = [getattr(topi, name) for name in DOMAINS]
    functions += [lambda x, name=name: getattr(topi, name)(x, x * 2) for name in [*BINARY, "power", "mod", "floor_mod"]]
    functions += [lambda x: topi.softmax(x), lambda x: x * topi.max(x), lambda x: x * topi.prod(x)]
    x = np.float32([0, -1, 1, -3, 200, inf, -inf, nan])
    got = run(lambda x, g: [te.gradient(f(x), [x], g)[0] for f in functions], x, np.zeros(8, np.float32))
    assert_array_equal(got, 0)


def test_masked_rows_give_no_nan_to_a_shared_parameter_at_any_order(run):
    def gradients(x, scale):
        [first] = te.gradient(topi.sum(topi.where(x > 0, topi.log(x * scale) * scale, 0)), [scale])
        return first, te.gradient(first, [scale])[0]

    assert run(gradients, np.float32([1, 0, -1, nan, -inf]), np.float32(1)) == (1, 1)


def test_nan_reaches_the_gradient_where_it_reaches_the_value(run):
    got = run(lambda x: [gradient_of_sum(f)(x)[0][1] for f in (topi.max, topi.abs, topi.exp)], np.float32([1, nan]))
    assert_array_equal(got, [nan] * 3)


# Replacing a gradient


def test_stop_gradient_keeps_the_value_and_cuts_the_gradient(run):
    def cut(x, p):
        k = te.reduce_axis((0, 3))
        ys = [
            x * te.stop_gradient(x),
            te.compute((3,), lambda i: x[i] * te.stop_gradient(x[i] * x[i])),
            te.compute((3,), lambda i: x[i] * te.if_then_else(p[i] < 3, te.stop_gradient(x[p[i]]), 0)),
            te.compute((3,), lambda i: x[i] * te.if_then_else(i > 0, te.stop_gradient(te.sum(x[i - 1], axis=k)), 0)),
        ]
        return ys, [te.gradient(topi.sum(y), [x])[0] for y in ys]

    x = np.float32([1, 2, 3])
    values, gradients = run(cut, x, np.int32([2, 99, 0]))
    assert_array_equal(gradients, [[1, 2, 3], [1, 4, 9], [3, 0, 1], [0, 3, 6]])
    assert_array_equal(values, x * gradients)


def test_an_override_replaces_the_gradient_between_a_tensor_and_its_deps(run):
    def gradients(x, w):
        scaled = x * w
        rounded = topi.round(scaled * 2) / 2
        y = topi.sum(rounded * rounded + scaled)
        through = {rounded: ([scaled], lambda t, deps, head: [head])}
        partial = {rounded: ([x, w], lambda t, deps, head: [t * head * deps[1], None])}
        return [te.gradient(y, [x, w], override=rules) for rules in (None, through, partial)]

    got = run(gradients, np.float32([1.125]), np.float32([3]))
    assert_array_equal(np.squeeze(got), [[3, 1.125], [8 * 3, 8 * 1.125], [3 + 3.5 * 7 * 3, 1.125]])


def test_an_override_gives_a_custom_reducer_its_gradient(check, rng):
    norm = te.comm_reducer(te.hypot, lambda dtype: 0)

    def gradient(x):
        k = te.reduce_axis((0, 5))
        y = te.compute((), lambda: norm(x[k], axis=k))
        return te.gradient(y, [x], override={y: ([x], lambda y, deps, head: [head * deps[0] / y])})[0]

    x = apart(rng, 5)
    assert_allclose(adjoin.jit(gradient, target="reference")(x), x / np.linalg.norm(x), rtol=1e-14)
    hypot = adjoin.custom_gradient(
        lambda x: norm(x[k := te.reduce_axis((0, 5))], axis=k), lambda y, inputs, head: [head * inputs[0] / y]
    )
    check(hypot, x)


def test_a_custom_gradient_is_used_and_differentiated_again(run):
    square = adjoin.custom_gradient(lambda x: x * x, lambda y, inputs, head: [head * y * inputs[0]])

    def derivatives(x):
        [first] = gradient_of_sum(square)(x)
        return square(x), first, te.gradient(topi.sum(first), [x])[0]

    assert_array_equal(run(derivatives, np.float32([2, 3])), [[4, 9], [8, 27], [16 + 4, 81 + 9]])


def test_a_custom_rule_sees_the_shapes_of_its_function_under_a_jacobian(run):
    seen = []

    def rule(output, inputs, head):
        seen.append((output.shape, inputs[0].shape, head.shape))
        return topi.flip(head) * 5

    reverse = adjoin.custom_gradient(topi.flip, rule)

    def derivatives(x):
        [jacobian] = te.gradient(reverse(x * x), [x])
        return jacobian, te.gradient(topi.sum(jacobian), [x])[0]

    jacobian, second = run(derivatives, np.float32([1, 2, 3]))
    assert_array_equal(jacobian, np.diag([10, 20, 30])[::-1])
    assert_array_equal(second, 10)
    assert seen == [((3,), (3,), (3,))]


def test_a_custom_function_in_a_rule_keeps_its_own_rule_under_a_jacobian(run):
    inner = adjoin.custom_gradient(lambda a, b: a * b, lambda y, inputs, head: [7 * head, 11 * head])
    outer = adjoin.custom_gradient(lambda x: x, lambda y, inputs, head: [inner(head, inputs[0])])
    second = run(lambda x: te.gradient(topi.sum(te.gradient(outer(x), [x])[0]), [x])[0], np.float32([1, 2, 3]))
    assert_array_equal(second, 33)


def test_a_custom_function_takes_any_arguments_and_gives_several_results(run):
    table = np.float32([10, 20])

    def rule(outputs, inputs, heads):
        return [heads[0] * inputs[2] + heads[1], None, None, topi.sum(heads[0])]

    pair = adjoin.custom_gradient(lambda x, ids, n, s, *, c: (topi.take(x, ids) * n + s * c, x + table), rule)

    def gradients(x):
        first, second = pair(x, np.array([1, 0]), 3, x[1], c=2.0)
        return first, [te.gradient(topi.sum(y), [x])[0] for y in (first, second, first * second)]

    first, got = run(gradients, np.float32([1, 2]))
    assert_array_equal(first, [10, 7])
    assert_array_equal(got, [[3, 5], [1, 1], [33 + 10, 66 + 7 + 33]])


def test_a_custom_function_may_capture_a_tensor_that_needs_no_gradient(run):
    def gradient(x, w):
        scale = adjoin.custom_gradient(lambda x: x * w, lambda y, inputs, head: [-head * w])
        return gradient_of_sum(scale)(x)[0]

    assert_array_equal(run(gradient, np.float32([1, 2]), np.float32([3, 4])), [-3, -4])
