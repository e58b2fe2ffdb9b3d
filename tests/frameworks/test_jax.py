"""Jitted functions on JAX's arrays. The oracles are JAX's own functions, and finite differences."""

import functools
import gc
import os
import runpy
import subprocess
import sys
import textwrap
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.test_util import check_grads

import adjoin
from adjoin import te, topi
from adjoin.errors import ArgumentError, BoundsError, DTypeError, ShapeError, TraceError
from adjoin.interop import jax as adapter
from adjoin.interop.jax import primitives

ROOT = Path(__file__).parents[2]
PICKS = np.int32([4, 0, 4, 2])


@pytest.fixture(autouse=True, scope="module")
def quick_compiles():
    """XLA would spend most of these tests' time optimising the oracles."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def normal(rng):
    """Arrays of JAX's default float."""
    return lambda *shape: jnp.asarray(rng.standard_normal(shape))


def assert_close(got, want):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert isinstance(a, jax.Array)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        tolerance = 1e-11 if a.dtype == np.float64 else 1e-5
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def calls(fn, *args):
    """The equations of `fn` that run our kernels."""

    def within(jaxpr):
        for eqn in jaxpr.eqns:
            yield from within(eqn.params["jaxpr"]) if eqn.primitive.name == "jit" else [eqn]

    return [eqn for eqn in within(jax.make_jaxpr(fn)(*args)) if eqn.primitive.name == "adjoin"]


def python(*args, **variables):
    environment = os.environ | variables
    done = subprocess.run([sys.executable, *args], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


# Each function takes its vocabulary, so that it can be written once for topi and for jax.numpy.
def elementwise(m, x, y):
    return m.tanh(x * y) * m.exp(x) + y / (2 + x * x)


def reducing(m, x, y):
    e = m.exp(x * y - m.max(x * y, axis=1, keepdims=True))
    return e / m.sum(e, axis=1, keepdims=True) + m.max(x * x, axis=0)


def gathering(m, x, y):
    return m.take(x * x, PICKS, axis=0) * m.take(m.sin(y), PICKS[::-1], axis=0)


def contracting(m, x, w):
    return m.tanh(x @ w) @ m.transpose(w)


def recurrent(m, xs, w, **options):
    def step(state, x):
        h, c = state
        c = 0.5 * c + m.tanh(h @ w + x)
        return (m.sin(c), c), h * c

    (h, _), ys = (functools.partial(adjoin.scan, **options) if m is topi else lax.scan)(step, (xs[0], xs[1]), xs)
    return ys + h


class Case(NamedTuple):
    fn: Callable
    shapes: tuple

    @property
    def twin(self):
        return functools.partial(self.fn, jnp)


CASES = {
    "elementwise": Case(elementwise, ((3, 7), (7,))),
    "reducing": Case(reducing, ((3, 7), (7,))),
    "gathering": Case(gathering, ((5, 3), (5, 3))),
    "contracting": Case(contracting, ((3, 5), (5, 4))),
    "recurrent": Case(recurrent, ((5, 2, 3), (3, 3))),
    "checkpointed": Case(functools.partial(recurrent, checkpoint=2), ((5, 2, 3), (3, 3))),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@functools.cache
def ours(fn, dynamic=None):
    return adjoin.jit(lambda a, b: fn(topi, a, b), dynamic=dynamic)


def loss_of(fn):
    return lambda *args: jnp.sum(jnp.sin(fn(*args)))


def gradients_of(fn):
    return jax.grad(loss_of(fn), (0, 1))


layer, layer_twin = ours(contracting), CASES["contracting"].twin
take = adjoin.jit(lambda table, at: topi.take(table, at))


@every_case
def test_values_and_gradients_are_those_of_jax(case, normal, x64):
    args, fn = [normal(*shape) for shape in case.shapes], ours(case.fn)
    value, gradients = jax.jit(lambda *args: (case.twin(*args), gradients_of(case.twin)(*args)))(*args)
    assert_close(fn(*args), value)
    assert_close(gradients_of(fn)(*args), gradients)
    assert_close(jax.jit(gradients_of(fn))(*args), gradients)


@every_case
def test_second_derivatives_match_finite_differences(case, normal, x64):
    args = [normal(*shape) for shape in case.shapes]
    check_grads(jax.jit(ours(case.fn)), args, order=2, modes=["rev"], eps=1e-6)


@every_case
def test_forward_mode_is_that_of_jax(case, normal, x64):
    args, tangents = ([normal(*shape) for shape in case.shapes] for _ in range(2))
    want = jax.jit(functools.partial(jax.jvp, case.twin))(args, tangents)
    assert_close(jax.jvp(ours(case.fn), args, tangents), want)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_the_modes_nest_in_any_order(outer, inner, normal, x64):
    args = normal(2, 3), normal(3, 2)
    got, want = (jax.jit(outer(inner(loss_of(fn), 1), 1))(*args) for fn in (layer, layer_twin))
    assert_close(got, want)


@every_case
def test_vmap_goes_inside_and_around_grad(case, normal, x64):
    first, second = case.shapes

    def both(fn, *args):
        return jax.vmap(gradients_of(fn), (0, None))(*args), gradients_of(jax.vmap(fn, (0, None)))(*args)

    args = normal(3, *first), normal(*second)
    assert_close(*(jax.jit(both, static_argnums=0)(fn, *args) for fn in (ours(case.fn), case.twin)))


def test_nested_vmaps_over_any_axes_are_one_call(normal):
    def nested(fn):
        return jax.vmap(jax.vmap(fn, (1, None), 2), (None, 2))

    args = normal(3, 6, 5), normal(5, 4, 2)
    assert_close(nested(layer)(*args), nested(layer_twin)(*args))
    assert len(calls(nested(layer), *args)) == 1


@pytest.mark.parametrize("wrap", [lambda step: step, jax.checkpoint], ids=["plain", "checkpoint"])
def test_a_function_is_the_step_of_lax_scan(wrap, normal, x64):
    def scanned(fn):
        return lambda xs, w: lax.scan(wrap(lambda h, x: (fn(h + x, w), h)), xs[0], xs)[1]

    args = normal(4, 3, 5), normal(5, 4)
    assert_close(scanned(layer)(*args), scanned(layer_twin)(*args))
    assert_close(*(jax.jit(gradients_of(scanned(fn)))(*args) for fn in (layer, layer_twin)))


def test_a_function_runs_with_jit_disabled(normal):
    args = normal(3, 5), normal(5, 4)
    with jax.disable_jit():
        got = gradients_of(layer)(*args)
    assert_close(got, gradients_of(layer_twin)(*args))


def test_debug_nans_names_the_primitive():
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="encountered in adjoin"):
        adjoin.jit(lambda x: topi.log(x))(jnp.float32([1, -1]))


def test_the_lowered_text_has_custom_calls_and_no_callback_or_copy(normal):
    lowered = jax.jit(gradients_of(layer)).lower(normal(3, 5), normal(5, 4))
    assert lowered.as_text().count("stablehlo.custom_call @adjoin(") == 2
    assert "callback" not in lowered.as_text()
    assert " copy(" not in lowered.compile().as_text()


def test_only_the_gradients_that_are_needed_are_computed(normal):
    _, backward = calls(jax.grad(loss_of(layer), 1), normal(3, 5), normal(5, 4))
    assert [var.aval.shape for var in backward.outvars] == [(5, 4)]


def test_the_forward_pass_saves_only_what_the_backward_reads(normal):
    fn = adjoin.jit(lambda x, w, b: topi.exp(topi.tanh(x @ w)) * 2 + b)
    x, w, b = normal(3, 5), normal(5, 4), normal(4)
    _, pull_back = jax.vjp(lambda w: fn(x, w, b), w)
    assert sorted(saved.shape for saved in jax.tree.leaves(pull_back)) == [(3, 4), (3, 5)]  # the product, and x


def test_scratch_memory_is_a_result_that_xla_allocates(normal):
    args = normal(64, 96), normal(96, 128)
    scratch = int(layer.explain(*args).rpartition("scratch: ")[2].split()[0].replace(",", ""))
    assert scratch > 0
    assert f"tensor<{scratch}xui8>)" in jax.jit(layer).lower(*args).as_text()


def test_integer_and_unused_outputs_have_no_head(normal):
    fn = adjoin.jit(lambda x: {"at": topi.argmax(x), "root": topi.sqrt(x), "square": x * x, "positive": x > 0})
    x = jnp.float32([-1, 3, 0, 2])
    assert_close((fn(x)["at"], fn(x)["positive"]), (jnp.argmax(x), x > 0))

    def loss(x):
        results = fn(x)
        return results["square"][results["at"]]

    assert jax.grad(loss)(x).tolist() == [0, 6, 0, 0]
    backward = calls(jax.grad(loss), x)[-1].params["bound"].operator
    assert sum(tensor.name.startswith("d_") for tensor in backward.inputs) == 1
    assert jax.grad(lambda x: fn(x)["at"] * 1.0)(x).tolist() == [0] * 4


@pytest.mark.parametrize("dynamic", [None, True])
def test_no_zero_stands_for_a_missing_derivative_and_meets_an_infinity(dynamic):
    fn = adjoin.jit(lambda a, b: (a * te.stop_gradient(b), b * b, te.stop_gradient(a)), dynamic=dynamic)
    x = jnp.float32([0, 4, 9])
    for wrap in jax.jit, jax.vmap, jax.checkpoint:
        assert jax.grad(lambda x, f=wrap(fn): f(x, jnp.sqrt(x))[0].sum())(x).tolist() == [0, 2, 3]  # noqa: B008
    assert jax.jvp(lambda x: jnp.sqrt(fn(x, x)[2]), [x], [x])[1].tolist() == [0, 0, 0]


def test_a_result_with_no_gradient_may_go_where_reverse_mode_cannot():
    fn = adjoin.jit(lambda x: (topi.sum(x * x), te.stop_gradient(topi.max(x))))

    def loss(x):
        total, top = fn(x)
        return total * lax.while_loop(lambda top: top > 1, lambda top: top / 2, top)

    assert jax.grad(loss)(jnp.float32([1, 3])).tolist() == [1.5, 4.5]


def test_a_function_may_return_its_argument_twice_or_nothing(normal):
    x, twice = normal(3), adjoin.jit(lambda x: (x, x))
    assert_close(twice(x), (x, x))
    assert_close(jax.grad(lambda x: jnp.vdot(*twice(x)))(x), 2 * x)
    assert adjoin.jit(lambda x: None)(x) is None


def test_integer_inputs_have_no_gradient():
    gradient = jax.grad(lambda table, at: take(table, at) @ jnp.float32([1, 10, 100]), (0, 1), allow_int=True)
    of_table, of_at = gradient(jnp.zeros(3), jnp.int32([2, 0, 2]))
    assert of_table.tolist() == [10, 0, 101]
    assert of_at.dtype == jax.dtypes.float0


def test_custom_and_stopped_gradients_hold_under_every_transformation(normal, x64):
    rounded = adjoin.custom_gradient(lambda z: topi.round(z), lambda out, inputs, head: [head * topi.cos(inputs[0])])
    fn = adjoin.jit(lambda x, w: rounded(x @ w) ** 2 * te.stop_gradient(topi.sum(x * x)))
    rounded_twin = jax.custom_jvp(lambda z: jnp.round(z))
    rounded_twin.defjvp(lambda zs, dzs: (rounded_twin(*zs), dzs[0] * jnp.cos(*zs)))

    def twin(x, w):
        return rounded_twin(x @ w) ** 2 * lax.stop_gradient(jnp.sum(x * x))

    def derivatives(fn, xs, w):
        first = jax.grad(lambda x, w: jnp.sum(fn(x, w)))
        return jax.vmap(first, (0, None))(xs, w), gradients_of(first)(xs[0], w), jax.jvp(fn, (xs[0], w), (xs[1], w))

    args = normal(2, 3, 5), normal(5, 4)
    assert_close(*(jax.jit(derivatives, static_argnums=0)(f, *args) for f in (fn, twin)))


NOT_LINEAR = {
    "sign": lambda x, head: topi.sign(head),
    "clipped": lambda x, head: topi.clip(head, -0.5, 0.5),
    "normalised": lambda x, head: head / topi.sqrt(1 + topi.sum(head * head)),
    "shifted": lambda x, head: head + x,
    "headless": lambda x, head: x,
    "guided": lambda x, head: topi.where(head > 0, head, 0),
    "largest": lambda x, head: x * topi.max(head),
    "stopped": lambda x, head: te.stop_gradient(head * x),
    "in a scan": lambda x, head: adjoin.scan(lambda c, h: (c * h + h, c), head[0] * 0, head)[1],
}
LINEAR = {
    "masked": lambda x, head: topi.where(x > 0, head, np.zeros(5)) / (1 + x * x),
    "centred": lambda x, head: head - topi.sum(head * x) * te.stop_gradient(x),
    "moved": lambda x, head: topi.concatenate(
        [topi.take(head, topi.argmax(x))[None], -head[2:], topi.zeros_like(x[:1])]
    ),
    "derived": lambda x, head: te.gradient(topi.softmax(x), [x], head)[0],
    "in a scan": lambda x, head: adjoin.scan(lambda c, hx: (c * hx[1] + hx[0], c), head[0] * 0, (head, x))[1],
}


def with_rule(rule):
    return adjoin.custom_gradient(lambda x: x * 2, lambda out, inputs, head: [rule(*inputs, head)])


@pytest.mark.parametrize("name", NOT_LINEAR)
def test_forward_mode_is_refused_through_a_rule_that_is_not_linear(name, normal):
    with pytest.raises(adjoin.Error, match=r"test_jax\.py:\d+\) is not linear in its head"):
        jax.jacfwd(adjoin.jit(with_rule(NOT_LINEAR[name])))(normal(5))


@pytest.mark.parametrize("name", LINEAR)
def test_forward_mode_is_the_transpose_of_a_linear_rule(name, normal, x64):
    fn, x = adjoin.jit(with_rule(LINEAR[name])), normal(5)
    assert_close(jax.jacfwd(fn)(x), jax.jacrev(fn)(x))


@pytest.mark.parametrize("checkpoint", [None, 2])
def test_a_rule_that_is_not_linear_stops_only_forward_mode_through_itself(checkpoint):
    signed = with_rule(NOT_LINEAR["sign"])

    @adjoin.jit(dynamic=True)
    def fn(xs, scale):
        return topi.sum(adjoin.scan(lambda c, x: (c + signed(x), c), xs[0] * 0, xs, checkpoint=checkpoint)[0]) * scale

    xs, scale = jnp.ones((3, 2)), jnp.float32(-4)
    for forward in jax.hessian(fn), jax.jit(jax.jacfwd(fn)), lambda *args: jax.linearize(fn, *args)[1](*args):
        with pytest.raises(adjoin.Error, match="not linear in its head"):
            forward(xs, scale)
    assert jax.jacfwd(fn, 1)(xs, scale) == 12
    assert jax.vmap(jax.grad(jax.checkpoint(fn)), (0, None))(xs[None], scale).tolist() == [[[-1, -1]] * 3]
    assert jax.jacrev(jax.grad(fn, 1))(xs, scale).tolist() == [[1, 1]] * 3


def test_a_second_derivative_follows_a_rule_to_arguments_that_the_first_does_not_read(normal, x64):
    def counted(z):
        return topi.sum(topi.round(z), axis=1)

    count = adjoin.custom_gradient(counted, lambda out, inputs, head: [topi.broadcast_to(head[:, None], (3, 4))])
    fn = adjoin.jit(lambda x, y: topi.sin(count(x + y)))

    def twin(x, y):
        return jnp.sin(jnp.sum(x + y + lax.stop_gradient(jnp.round(x + y) - x - y), axis=1))

    args = normal(3, 4), normal(3, 4)
    assert_close(*(jax.jit(gradients_of(jax.grad(loss_of(f))))(*args) for f in (fn, twin)))


def test_a_surrogate_gradient_in_a_recurrence_is_differentiated_again(normal, x64):
    spike = adjoin.custom_gradient(lambda v: (v > 0).astype(v.dtype), lambda out, vs, head: [head / (1 + vs[0] ** 2)])

    def spike_twin(v):
        return jnp.arctan(v) + lax.stop_gradient((v > 0) - jnp.arctan(v))

    def spiking(scan, spike, xs, w):
        return scan(lambda v, x: (0.9 * v * (1 - spike(v)) + spike(v) @ w + x, v), xs[0], xs)[1]

    fn = adjoin.jit(lambda xs, w: spiking(adjoin.scan, spike, xs, w))
    twin, args = functools.partial(spiking, lax.scan, spike_twin), (normal(4, 2, 3), normal(3, 3))
    assert_close(*(jax.jit(gradients_of(jax.grad(loss_of(f))))(*args) for f in (fn, twin)))


@pytest.mark.parametrize("has_x64", [False, True])
def test_a_python_float_keeps_all_its_bits(has_x64):
    fn = adjoin.jit(lambda x, rate: ((x.astype("float64") * rate - 1) * 2.0**40).astype("float32") * x)
    with jax.enable_x64(has_x64):
        x = jnp.ones((2, 3), jnp.float32)
        assert fn(x, 1 + 2.0**-40).tolist() == [[1] * 3] * 2
        assert jax.jit(jax.vmap(lambda row: fn(row, 1 + 3 * 2.0**-40)))(x).tolist() == [[3] * 3] * 2
        assert jax.grad(lambda x: fn(x, 1 + 2.0**-40)[0, 0])(x)[0, 0] == 2.0**40


def test_one_function_follows_the_x64_setting():
    fn = adjoin.jit(lambda x, scale: (topi.argmax(x), x.astype("float64") * scale, x * scale))
    x = jnp.float32([1, 3, 2])
    for has_x64, bits in [(False, 32), (True, 64), (False, 32)]:
        with jax.enable_x64(has_x64):
            at, wide, narrow = fn(x, np.float32(0.5))
            assert (at.dtype, wide.dtype, narrow.dtype) == (f"int{bits}", f"float{bits}", "float32")
            assert (at.tolist(), wide.tolist()) == (1, [0.5, 1.5, 1])


@pytest.mark.parametrize(("dtype", "sign"), [("int64", 1), ("int64", -1), ("uint64", 2)])
def test_an_integer_result_that_32_bits_cannot_hold_is_an_error_without_x64(dtype, sign):
    fn = adjoin.jit(lambda x: x.astype(dtype) * (sign * 2**20), dynamic=True)
    fitting = np.arange(2048 - 37, 2048, dtype=np.int32)
    assert fn(jnp.asarray(fitting)).tolist() == [int(n) * sign * 2**20 for n in fitting]
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_jax\.py.* does not fit in u?int32"):
        jax.vmap(fn)(jnp.asarray(fitting[None] + 2)).block_until_ready()


def test_saved_64_bit_values_survive_without_x64(normal):
    def picking(m, x, y):
        return m.take(m.sin(x * y), m.argmax(y, axis=1))

    def widening(m, x, y):
        total = m.sum((x * y).astype("float64" if m is topi else "float32"), axis=1)
        return m.sin(total)

    def derivatives(fn, xs, y):
        scanned = gradients_of(lambda xs, y: lax.map(lambda x: fn(x, y), xs))
        return scanned(xs, y), gradients_of(jax.grad(loss_of(fn)))(xs[0], y)

    args = normal(2, 3, 4), normal(3, 4)
    for fn in picking, widening:
        got, want = (jax.jit(derivatives, static_argnums=0)(f, *args) for f in (ours(fn), functools.partial(fn, jnp)))
        assert_close(got, want)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_keeps_its_dtype_and_sums_in_float32(dtype):
    fn = adjoin.jit(lambda x, w: topi.sum(x * w))
    value, gradient = jax.value_and_grad(fn, 1)(jnp.ones(4096, dtype), jnp.full(1, 0.5, dtype))
    assert (value.dtype, gradient.dtype) == (dtype, dtype)
    assert (float(value), float(gradient[0])) == (2048, 4096)


def test_subnormals_are_not_flushed_on_the_threads_of_xla():
    x = np.full(1 << 16, 2.0**-126, np.float32)
    np.testing.assert_array_equal(np.asarray(adjoin.jit(lambda x: x * 0.25)(jnp.asarray(x))), x / 4)


def test_arrays_may_be_empty(normal):
    args = normal(0, 5), normal(5, 4)
    assert_close(gradients_of(layer)(*args), (jnp.zeros((0, 5)), jnp.zeros((5, 4))))
    assert jax.vmap(layer, (0, None))(normal(0, 3, 5), args[1]).shape == (0, 3, 5)


@pytest.mark.parametrize("dynamic", [True, {"xs": ("T", "B", None)}], ids=["all", "named"])
def test_dynamic_sizes_share_one_trace(dynamic, normal, x64):
    traces = []

    @adjoin.jit(dynamic=dynamic)
    def fn(xs, w):
        traces.append(xs)
        return recurrent(topi, xs, w)

    for steps, batch in [(4, 2), (7, 5)]:
        args = normal(2, steps, batch, 3), normal(3, 3)
        mapped = (jax.jit(jax.vmap(gradients_of(f), (0, None))) for f in (fn, CASES["recurrent"].twin))
        assert_close(*(f(*args) for f in mapped))
    assert len(traces) == 1


def test_each_range_of_sizes_gets_its_own_code(normal, eager_threads):
    fn = jax.jit(jax.grad(adjoin.jit(lambda x: (x.sum(0) ** 2).sum(), dynamic=True)))
    for shape in (3, 7), (7, 3), (200, 2):
        x = normal(*shape)
        assert_close(fn(x), jnp.broadcast_to(2 * x.sum(0), shape))


def test_sizes_that_would_read_out_of_bounds_are_refused_when_tracing():
    third = adjoin.jit(lambda x: te.compute((), lambda: x[2]), dynamic=True)
    assert third(jnp.arange(3.0)) == 2
    with pytest.raises(BoundsError, match=r"test_jax\.py:\d+: when x.shape\[0\] = 2"):
        jax.eval_shape(third, jnp.arange(2.0))


@pytest.mark.parametrize(
    "call",
    [
        take,
        jax.jit(lambda table, at: take(table, at) + 1),
        jax.grad(loss_of(take)),
        jax.vmap(take, (None, 0)),
        lambda table, at: lax.map(lambda i: take(table, i), at),
    ],
    ids=["eager", "jit", "grad", "vmap", "scan"],
)
def test_an_index_error_from_data_reaches_the_user(call):
    table = jnp.arange(4.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_jax\.py.* an index outside 'table' of shape \(4,\)"):
        call(table, jnp.int32([1, 4])).block_until_ready()
    assert jnp.isfinite(call(table, jnp.int32([1, 3]))).all()


def test_functions_that_differ_only_in_a_constant_are_different_kernels():
    def scaler(values):
        return adjoin.jit(lambda x: x * np.float32(values))

    assert [scaler(values)(jnp.ones(2)).tolist() for values in ([1, 2], [3, 4])] == [[1, 2], [3, 4]]


def test_an_executable_outlives_its_function():
    x = jnp.arange(1000.0)
    fn = adjoin.jit(lambda x: x * np.full(1000, 3, np.float32) + 17)
    executable = jax.jit(fn).lower(x).compile()
    program = weakref.ref(calls(fn, x)[0].params["bound"].operator.program)
    del fn
    jax.clear_caches()
    for remembered in primitives.jitted, adapter._narrowed:
        remembered.cache_clear()
    gc.collect()
    assert program() is None
    assert_close(executable(x), 3 * x + 17)


def test_several_threads_call_at_once():
    fn, x = adjoin.jit(lambda x: topi.sum(x * x, axis=1)), jnp.ones((512, 1024))
    with ThreadPoolExecutor(4) as executor:
        totals = executor.map(lambda n: np.unique(fn(n * x)).tolist(), range(16))
    assert list(totals) == [[1024 * n * n] for n in range(16)]


def test_arrays_that_cannot_be_used_are_refused_by_name():
    with jax.enable_x64(True):
        wide = jnp.zeros(3, jnp.float64)
    at = jnp.int32([0])
    with pytest.raises(DTypeError, match="'table' is float64, but jax_enable_x64 is off"):
        take(wide, at)
    with pytest.raises(DTypeError, match="'table' is float8_e5m2"):
        take(jnp.zeros(3, jnp.float8_e5m2), at)
    with pytest.raises(DTypeError, match="'table' is key"):
        take(jax.random.key(0), at)
    with pytest.raises(TraceError, match="different kinds"):
        take(np.zeros(3), at)
    with pytest.raises(ShapeError, match=r"'table' has the symbolic shape \(n,\)"):
        jax.export.export(jax.jit(take))(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32), at)


def test_the_reference_target_is_refused():
    with pytest.raises(ArgumentError, match='"reference" target runs in Python'):
        adjoin.jit(lambda x: x + 1, target="reference")(jnp.zeros(3))


def test_other_platforms_are_refused():
    with pytest.raises(ArgumentError, match=r"test_jax\.py:\d+: this computation is for the platform 'cuda'"):
        jax.jit(take).trace(jnp.zeros(3), jnp.int32([0])).lower(lowering_platforms=("cuda",))


def test_arrays_on_several_devices_are_refused():
    script = """
        import jax, numpy as np, pytest, adjoin

        double, x = adjoin.jit(lambda x: 2 * x), np.arange(4, dtype=np.float32)
        second = double(jax.device_put(x, jax.devices()[1]))
        assert second.tolist() == [0, 2, 4, 6] and second.device == jax.devices()[1]

        mesh = jax.sharding.Mesh(jax.devices(), ("i",))
        spread = jax.NamedSharding(mesh, jax.P("i"))
        for fn, argument in [
            (double, jax.device_put(x, spread)),
            (jax.jit(double), jax.device_put(x, spread)),
            (jax.jit(double, out_shardings=spread), x),
            (jax.shard_map(double, mesh=mesh, in_specs=spread.spec, out_specs=spread.spec), x),
            (jax.pmap(double), x.reshape(2, 2)),
        ]:
            with pytest.raises(adjoin.Error, match="2 devices, but Adjoin runs on one CPU device"):
                fn(argument)
    """
    python("-c", textwrap.dedent(script), JAX_NUM_CPU_DEVICES="2")


def test_a_saved_executable_calls_its_own_kernel_or_none(tmp_path):
    start = f"""
        import pathlib, jax, jax.numpy as jnp, numpy as np, pytest, adjoin

        def scaler(factor):
            return jax.jit(adjoin.jit(lambda x: x * np.full(2, factor, np.float32)))

        file, x, hits = pathlib.Path({str(tmp_path / "exported")!r}), jnp.asarray(np.float32([1, 2])), []
        jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("/cache_hits")))
    """
    saving = """
        assert scaler(3)(x).tolist() == [3, 6] and not any(hits)
        unchecked = [jax.export.DisabledSafetyCheck.custom_call("adjoin")]
        file.write_bytes(jax.export.export(scaler(3), disabled_checks=unchecked)(x).serialize())
    """
    loading = """
        assert scaler(5)(x).tolist() == [5, 10] and not any(hits)
        loaded = jax.export.deserialize(bytearray(file.read_bytes()))
        with pytest.raises(jax.errors.JaxRuntimeError, match="kernel that this process has not compiled"):
            loaded.call(x).block_until_ready()
        hits.clear()
        assert scaler(3)(x).tolist() == [3, 6] and any(hits)
        assert loaded.call(x).tolist() == [3, 6]
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "xla"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for rest in saving, loading:
        python("-c", textwrap.dedent(start + rest), **cache)


def test_a_process_may_end_while_xla_runs_a_kernel():
    script = """
        import jax, jax.numpy as jnp, adjoin

        square = adjoin.jit(lambda x: x @ x)
        jax.jit(lambda x: jax.lax.fori_loop(0, 50, lambda _, x: square(x), x))(jnp.eye(384))
        print("dispatched")
    """
    assert python("-c", textwrap.dedent(script)) == "dispatched\n"


def test_the_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "jax_training.py"), run_name="__main__")
    first, *_, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert last < first / 10


def test_the_nan_check_is_refused_and_not_skipped(monkeypatch):
    monkeypatch.setenv("ADJOIN_CHECK_NAN", "1")
    with pytest.raises(adjoin.Error, match="ADJOIN_CHECK_NAN is on, but JAX"):
        adjoin.jit(lambda x: topi.log(x))(jnp.float32([-1]))
