"""One text, run by Adjoin and by JAX. In each case `t` has the transforms, and `np` the array functions."""

import functools
from collections import namedtuple
from dataclasses import dataclass, field
from types import SimpleNamespace

import jax
import numpy
import pytest

import adjoin

NAMES = ["grad", "value_and_grad", "vjp", "jvp", "jacfwd", "jacrev", "hessian", "vmap"]
JAX = SimpleNamespace(
    **{name: getattr(jax, name) for name in NAMES},
    stop_gradient=jax.lax.stop_gradient,
    scan=lambda *args, checkpoint=None, **options: jax.lax.scan(*args, **options),
)
Pair = namedtuple("Pair", "first second")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layer:
    w: object
    b: object
    power: int = field(default=2, metadata={"static": True})


class Scaled:
    def __init__(self, value, scale):
        self.value, self.scale = value, scale


for register in adjoin.register_container, jax.tree_util.register_pytree_node:
    register(Scaled, lambda s: ([s.value], s.scale), lambda scale, children: Scaled(*children, scale))

CASES = {}


def case(fn):
    """It takes x of shape (3,), w of (3, 3) and xs of (5, 3)."""
    return CASES.setdefault(fn.__name__, fn)


def rnn(t, np, w, h, xs, **options):
    last, ys = t.scan(lambda h, x: (np.tanh(h @ w + x), (h * x).max()), h, xs, **options)
    return last * ys.sum()


@case
def arguments_and_aux(t, np, x, w, xs):
    def f(a, b, c, *, by):
        return np.sin(a @ b).sum() * by * c, {"kept": a * 2}

    both = t.value_and_grad(f, (2, 0), has_aux=True)(x, w, 1.5, by=x[0])
    return both, t.grad(f, -2, True)(x, w, 0.5, by=2.0), t.jacfwd(f, [1], True)(x, w, 1.0, by=3.0)


@case
def containers(t, np, x, w, xs):
    def f(p):
        layer, scaled = p["pair"]
        return ((scaled.value @ layer.w + layer.b) ** layer.power).sum() * scaled.scale + p["rest"][1]

    p = {"pair": Pair(Layer(w, x, 3), Scaled(xs, 7)), "rest": [None, 2.0, x]}
    return t.grad(f)(p), t.jvp(f, (p,), (p,)), t.vjp(lambda p: p["pair"], p)[1](p["pair"])


@case
def the_same_tensor_twice_or_captured(t, np, x, w, xs):
    def f(a, b):
        return (a * b * b * x).sum()

    inner = t.grad(lambda a: a * t.grad(lambda b: a + b)(a))(x[0])
    forward = t.jvp(lambda a: a * t.jvp(lambda b: a * b, (a,), (a,))[1], (x,), (x,))
    return t.grad(f, (0, 1))(x, x), inner, forward, t.grad(lambda a: f(a, a))(x), t.grad(lambda a: (a * x).sum())(2.0)


@case
def jacobians_of_containers(t, np, x, w, xs):
    def f(p, s):
        return {"v": np.tanh(p["w"] @ p["x"]) * s, "m": (p["x"][:2, None] * p["w"][0], s * s), "c": x}

    return [jacobian(f, (0, 1))({"w": w, "x": x}, 0.7) for jacobian in (t.jacfwd, t.jacrev)]


@case
def second_derivatives_in_every_mode(t, np, x, w, xs):
    def f(x):
        return np.log(np.exp(w @ x).sum()) * x.prod() / (1 + x @ x)

    modes = [outer(inner(f))(x) for outer in (t.jacfwd, t.jacrev) for inner in (t.jacfwd, t.jacrev)]
    return modes, t.hessian(lambda a, b: (f(a) * b**3, b), (0, 1), has_aux=True)(x, 2.0)


@case
def second_derivatives_where_a_slope_or_a_tangent_is_zero(t, np, x, w, xs):
    def f(x):
        return x[0] * x[1] * np.cos(x[2]) + x.prod()

    return [outer(t.jacfwd(f))(x * np.asarray([0, 1, 0])) for outer in (t.jacfwd, t.jacrev)]


@case
def axes_of_vmap(t, np, x, w, xs):
    def f(p, s, *, k):
        return {"y": p["a"] @ p["b"][0] * s + k, "same": p["b"][1], "one": 1.0}

    axes = ({"a": 1, "b": (-1, None)}, None)
    return (
        t.vmap(f, axes, {"y": -1, "same": None, "one": 0})({"a": xs.T, "b": (w[..., None] * xs[:, 0], x)}, 2, k=xs),
        t.vmap(lambda: x, axis_size=2)(),
        t.vmap(t.vmap(lambda a, b: a @ b, (None, 0)), (0, None), 1)(xs, w),
        t.vmap(lambda layer: Scaled(layer.w * layer.b, 1), (Layer(0, None),))(Layer(xs, x)),
        t.vmap(lambda row, at: row[at] + x[at])(xs, np.argmax(xs, axis=1)),
    )


@case
def gradients_in_and_around_vmap(t, np, x, w, xs):
    def loss(w, row):
        return np.tanh(row @ w).max()

    each = t.vmap(t.grad(loss), (None, 0))
    return each(w, xs), t.grad(lambda w: (each(w, xs) ** 2).sum())(w), t.jvp(each, (w, xs), (w.T, xs * xs))


@case
def around_a_scan(t, np, x, w, xs):
    f = functools.partial(rnn, t, np)
    return t.jacfwd(f, (0, 1))(w, x, xs), t.jacrev(f, 2)(w, x, xs), t.vmap(f, (None, 0, None))(w, xs, xs)


@case
def twice_around_a_checkpointed_scan(t, np, x, w, xs):
    def f(h):
        return rnn(t, np, w * h, h, xs, reverse=True, checkpoint=2).sum()

    return t.jvp(t.grad(f), (x,), (w[0],)), t.grad(lambda h: t.jvp(f, (h,), (w[0],))[1])(x)


@case
def inside_a_scan(t, np, x, w, xs):
    def descend(w):
        def step(h, row):
            slope = t.grad(lambda h: np.sin(h @ w @ row))(h)
            return h - 0.1 * slope, t.jacfwd(lambda a: t.vmap(np.dot, (0, None))(w, a * h))(h)

        return t.scan(step, x, xs)

    return t.jvp(descend, (w,), (w.T,))


@case
def carries_with_no_tangent(t, np, x, w, xs):
    def f(x):
        def step(carry, row):
            count, cut, late, fixed = carry
            return (count + 1, np.floor(cut) + row * x, cut, fixed * 0.5), late * fixed

        return t.scan(step, (0, x, w[0], w[1]), xs)[1]

    return t.jacfwd(f)(x)


@case
def stopped_gradients(t, np, x, w, xs):
    def f(x):
        held = t.stop_gradient({"a": x, "b": (x[0], 2)})
        return x * held["a"] * held["b"][0] + x[np.argmax(x)]

    return t.jacfwd(f)(x), t.jacrev(f)(x), t.hessian(f)(x)


@case
def scatters_and_gathers(t, np, x, w, xs):
    at = np.asarray([2, 0, 2])

    def f(x):
        return w.at[at, at].add(x * x), w[0].at[at].max(x), x[at], w.at[1].set(x), np.cumsum(x * w, axis=1)

    return t.jacfwd(f)(x)


@case
def complex_numbers(t, np, x, w, xs):
    z, v = x + 1j * w[0], w[1] - 1j * w[2]
    return (
        t.grad(lambda z: (z * z * v).imag.sum())(z),
        t.grad(lambda z: (z * z * v).sum(), holomorphic=True)(z),
        t.vjp(lambda z, x: z * z.real * x, z, x)[1](v),
        t.jvp(lambda z, x: z * z.real * x, (z, x), (v, x)),
        t.jacfwd(lambda x: x * x * v)(x),
        t.jacrev(lambda z: (z * z).imag)(z),
        t.hessian(lambda z: (z * z * z) @ v, holomorphic=True)(z),
        t.vmap(lambda a, b: a * b, (0, None))(z, v),
    )


def arguments(rng):
    return rng.standard_normal(3), rng.standard_normal((3, 3)), rng.standard_normal((5, 3))


def in_parts(result):
    return jax.tree.map(lambda y: (y.real, y.imag) if "complex" in str(getattr(y, "dtype", "")) else y, result)


@functools.cache
def expected(name):
    return jax.jit(lambda *args: in_parts(CASES[name](JAX, jax.numpy, *args)))(*arguments(numpy.random.default_rng(1)))


def check(name, **options):
    ours = adjoin.jit(lambda x, w, xs: in_parts(CASES[name](adjoin, adjoin.numpy, x, w, xs)), **options)
    (got, nesting), (want, wanted_nesting) = map(
        jax.tree.flatten, (ours(*arguments(numpy.random.default_rng(1))), expected(name))
    )
    assert nesting == wanted_nesting
    for mine, theirs in zip(got, want, strict=True):
        numpy.testing.assert_allclose(mine, theirs, rtol=1e-10, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_transform_gives_what_jax_does(name, target):
    check(name, target=target)


@pytest.mark.parametrize("name", ["axes_of_vmap", "gradients_in_and_around_vmap", "around_a_scan", "inside_a_scan"])
def test_the_batch_and_the_number_of_steps_may_be_symbolic(name):
    check(name, dynamic={"xs": ("n", None)})


@pytest.mark.parametrize("name", ["jacobians_of_containers", "around_a_scan"])
def test_transforms_run_on_a_gpu(name, gpu):
    check(name, target="cuda")
