"""The derivatives of factorisations and solves, against JAX's and against differences of NumPy's."""

import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import adjoin
import adjoin.numpy as anp
from adjoin.numpy import linalg
from tests.arrays.table import leaves
from tests.arrays.test_linalg import compare, definite, each_kind, normal
from tests.library.oracles import quick_jit
from tests.support.gradients import slope

SCIPYS = {name: getattr(jax.scipy.linalg, name) for name in ("solve_triangular", "cho_solve")}
OF_JAX = SimpleNamespace(**vars(jnp.linalg), **SCIPYS)
FUNCTIONS = {
    "cholesky": lambda la, a, b: [la.cholesky(p := a @ a.conj().mT), la.cholesky(p, upper=True)],
    "triangular": lambda la, a, b: [
        la.solve_triangular(a, b, "C"),
        la.solve_triangular(a, b[:, 0], lower=True, unit_diagonal=True),
        la.cho_solve((a, True), b),
    ],
    "elimination": lambda la, a, b: [la.solve(a, b), la.det(a), *la.slogdet(a)],
    "qr": lambda la, a, b: [*la.qr(b), la.qr(a, "r")],
}


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def like(rng, arrays):
    return [np.asarray(normal(rng, *x.shape, kind=complex if x.dtype.kind == "c" else float)) for x in arrays]


def both_modes(library, function):
    return lambda x, tangents, heads: (library.jvp(function, x, tangents)[1], library.vjp(function, *x)[1](heads))


@pytest.mark.parametrize(("name", "kind"), [("triangular", float), *((name, complex) for name in FUNCTIONS)])
def test_both_modes_agree_with_jax(name, kind, rng):
    """The table of all functions has the other real cases."""
    ours, theirs = (lambda *x, la=la: FUNCTIONS[name](la, *x) for la in (linalg, OF_JAX))
    point = normal(rng, 4, 4, kind=kind), normal(rng, 4, 2, kind=kind)
    given = point, tuple(like(rng, point)), like(rng, jax.eval_shape(theirs, *point))
    got = adjoin.jit(both_modes(adjoin, ours), target="cpu" if kind is float else "reference")(*given)
    compare(got, quick_jit(both_modes(jax, theirs))(*given), 1e-9)


@each_kind
def test_the_gradient_of_cholesky_is_symmetric_as_in_jax(kind, rng):
    p = definite(normal(rng, 3, 3, kind=kind))
    given = (p,), tuple(like(rng, [p])), *like(rng, [p])
    got = adjoin.jit(both_modes(adjoin, linalg.cholesky), target="reference")(*given)
    compare(got, quick_jit(both_modes(jax, jnp.linalg.cholesky))(*given))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_derivatives_in_every_order_of_the_modes(name, rng):
    point = normal(rng, 4, 4) + 3 * np.eye(4)[::-1] + 3 * np.eye(4), normal(rng, 4, 2)
    along = tuple(like(rng, point))

    def loss(x):
        return sum(anp.sin(y / 9).sum() for y in FUNCTIONS[name](linalg, *x))

    def seconds(x):
        gradient = adjoin.grad(loss)
        return [
            adjoin.jvp(gradient, (x,), (along,))[1],
            adjoin.vjp(gradient, x)[1](along)[0],
            adjoin.grad(lambda x: adjoin.jvp(loss, (x,), (along,))[1])(x),
        ]

    gradient = adjoin.jit(adjoin.grad(loss), target="reference")
    want = slope(lambda x: np.hstack(gradient(tuple(x))), point, [x / 30 for x in along]) * 30
    for got in adjoin.jit(seconds, target="reference")(point):
        assert_allclose(np.hstack(got), want, 1e-6, 1e-7)


@pytest.mark.parametrize(("shape", "kind"), [((5, 2), complex), ((2, 5), float)])
def test_a_complete_or_wide_qr(shape, kind, rng):
    a = normal(rng, *shape, kind=kind)
    along, heads = like(rng, [a]), like(rng, np.linalg.qr(a, "complete"))
    function = both_modes(adjoin, lambda a: [*linalg.qr(a, "complete")])
    forward, [backward] = adjoin.jit(function, target="reference", dynamic=True)((a,), tuple(along), heads)
    want = [slope(lambda x, at=at: np.linalg.qr(*x, "complete")[at], [a], along) for at in range(2)]
    compare(forward, want, 1e-8)
    assert_allclose((backward * along[0]).sum().real, sum((h * w).sum().real for h, w in zip(heads, want, strict=True)))


def test_the_gradient_of_det_is_the_cofactors_at_every_rank(run):
    stack = np.array(list(itertools.product([0.0, 2.0], repeat=9))).reshape(-1, 3, 3) * [[1], [-3], [0.5]]
    cofactors = np.cross(np.roll(stack, -1, 1), np.roll(stack, -2, 1))
    compare(run(adjoin.vmap(adjoin.grad(linalg.det)), stack), cofactors, 1e-14)


def test_the_second_derivative_of_det_is_nan_at_a_singular_matrix():
    stack = np.array([np.arange(1.0, 10).reshape(3, 3), np.diag([1.0, 0, 0]), np.zeros((3, 3))])
    for outer in adjoin.jacfwd, adjoin.jacrev:
        assert np.isnan(adjoin.jit(adjoin.vmap(outer(adjoin.grad(linalg.det))), target="reference")(stack)).all()


def test_nan_in_the_other_triangle_reaches_no_gradient(run, rng):
    def loss(p):
        return linalg.cholesky(p).sum() + linalg.solve_triangular(p, p[:, 0], lower=True).sum()

    p = definite(normal(rng, 4, 4))
    clean, holed = run(adjoin.vmap(adjoin.grad(loss)), np.stack([p, np.where(np.tri(4), p, np.nan)]))
    compare(holed, clean, 0)


def filtered(library, la, f, ys):
    """A Kalman filter that uses every factorisation in its step."""

    def step(state, y):
        mean, cov = state
        total = cov + np.eye(len(f))
        gain, low = la.solve(total, cov), la.cholesky(total)
        z, root = la.solve_triangular(low, y - mean, lower=True), la.qr(f, "r")
        cov = f @ (cov - cov @ gain) @ f.T + root.T @ root
        return (f @ (mean + (y - mean) @ gain), cov), z @ z + la.slogdet(la.qr(total, "r"))[1]

    return library.scan(step, (ys[0], f @ f.T), ys)[1].sum()


@pytest.fixture(scope="module")
def tracks():
    """A batch of problems for `filtered`, and JAX's values and gradients."""
    rng = np.random.default_rng(3)
    point = normal(rng, 3, 3) / 2, normal(rng, 2, 5, 3)
    with jax.enable_x64(True):
        return point, quick_jit(jax.value_and_grad(lambda *x: total(jax, jax.lax, OF_JAX, *x), (0, 1)))(*point)


def total(transforms, loops, la, f, ys):
    return transforms.vmap(lambda ys: filtered(loops, la, f, ys))(ys).sum()


def ours(f, ys):
    return total(adjoin, adjoin, linalg, f, ys)


def test_in_the_step_of_a_scan(tracks, run):
    compare(run(adjoin.value_and_grad(ours, (0, 1)), *tracks[0]), tracks[1])


def test_in_a_step_on_a_gpu(tracks, gpu):
    compare(adjoin.jit(adjoin.value_and_grad(ours, (0, 1)), target="cuda")(*tracks[0]), tracks[1])


def test_under_pytorch(tracks):
    point = [torch.tensor(x, requires_grad=True) for x in tracks[0]]
    value = adjoin.jit(ours)(*point)
    compare([value.detach().numpy(), [x.numpy() for x in torch.autograd.grad(value, point)]], tracks[1])


def test_under_jax(rng):
    def loss(la, a):
        return sum(y.sum() for y in leaves([la.inv(a), la.cholesky(a @ a.T)]))

    a, compiled = normal(rng, 3, 3), adjoin.jit(lambda a: loss(linalg, a))
    compare(quick_jit(jax.hessian(compiled))(a), quick_jit(jax.hessian(lambda a: loss(jnp.linalg, a)))(a), 1e-8)
