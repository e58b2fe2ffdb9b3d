"""Factorisations and solves, against NumPy and SciPy."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
import adjoin.numpy as anp
from adjoin.errors import ArgumentError, MissingAttributeError, ShapeError
from adjoin.numpy import linalg
from tests.arrays.table import leaves
from tests.support.plans import plan

each_kind = pytest.mark.parametrize("kind", [float, complex])


def normal(rng, *shape, kind=float):
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if kind is complex else 0)


def definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-1])


def compare(got, want, tolerance=1e-10):
    for at, (ours, theirs) in enumerate(zip(leaves(got), leaves(want), strict=True)):
        assert_allclose(ours, theirs, tolerance, tolerance, equal_nan=False, err_msg=f"result {at}", strict=True)


def everything(la, a, b, p):
    return la.cholesky(p), la.solve(a, b), la.det(a), la.slogdet(a), la.qr(b, "complete")


def problem(rng, n, *batch, kind=float):
    a = normal(rng, *batch, n, n, kind=kind)
    return a, normal(rng, *batch, n, 3, kind=kind), definite(a)


@pytest.mark.parametrize(("n", "batch"), [(0, ()), (1, (2,)), (2, ()), (3, (0,)), (5, (19,)), (37, ())])
def test_each_factorisation_is_numpys(n, batch, run, rng):
    given = problem(rng, n, *batch)
    compare(run(lambda *x: everything(linalg, *x), *given), everything(np.linalg, *given))


def test_complex_matrices(rng):
    given = problem(rng, 5, 2, kind=complex)
    compare(adjoin.jit(lambda *x: everything(linalg, *x))(*given), everything(np.linalg, *given))


def test_symbolic_sizes_share_one_trace(rng):
    traces = []

    def function(a, b, p):
        traces.append(None)
        return everything(linalg, a, b, p)

    compiled = adjoin.jit(function, dynamic={"a": ("B", "n", "n"), "b": ("B", "n", "k"), "p": ("B", "n", "n")})
    for n, batch in (7, 2), (18, 3), (2, 5), (1, 1), (0, 2):
        given = problem(rng, n, batch)
        compare(compiled(*given), everything(np.linalg, *given))
    assert len(traces) == 1


def test_on_a_gpu(gpu, rng):
    given = problem(rng, 3, 2)
    compare(adjoin.jit(lambda *x: everything(linalg, *x), target="cuda")(*given), everything(np.linalg, *given))


def test_the_code_does_not_grow_with_the_matrix():
    def length(n):
        kernels, _ = plan(lambda a: everything(linalg, a, a, a), (n, n))
        return sum(len(kernel.sweeps) for kernel in kernels)

    assert length(640) < 1.5 * length(64)


def test_elimination_keeps_no_history_even_for_a_gradient():
    _, scratch = plan(adjoin.grad(lambda a: linalg.inv(a).sum() + linalg.qr(a).R.sum()), (200, 200))
    assert scratch < 30 * 200 * 200 * 4


@each_kind
def test_a_triangular_solve_reads_only_its_triangle(kind, rng):
    a, b = normal(rng, 5, 5, kind=kind) + 3 * np.eye(5), normal(rng, 5, 2)
    for trans, lower, unit in zip([0, "N", 1, "T", 2, "C"], [False, True] * 3, [False, True, True] * 2, strict=True):
        is_read = np.tri(5, k=-unit, dtype=bool)
        holes = np.where(is_read if lower else is_read.T, a, np.nan)
        got = linalg.solve_triangular(holes, b, trans, lower, unit)
        compare(np.asarray(got), scipy.linalg.solve_triangular(a, b, trans, lower, unit))


@each_kind
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_and_its_solve_read_only_their_triangle(upper, kind, run, rng):
    p, b = definite(normal(rng, 6, 6, kind=kind)), normal(rng, 6, kind=complex)
    is_read = np.tri(6, dtype=bool).T if upper else np.tri(6, dtype=bool)

    def function(p, b):
        factor = linalg.cholesky(p, upper=upper)
        return factor, linalg.cho_solve((anp.where(is_read, factor, np.nan), not upper), b)

    compare(run(function, np.where(is_read, p, np.nan), b), (np.linalg.cholesky(p, upper=upper), np.linalg.solve(p, b)))


@pytest.mark.parametrize(
    "shapes", [((3, 3), (2, 3, 4)), ((2, 1, 3, 3), (4, 3, 1)), ((3, 3, 3), (3,)), ((1, 3, 3), (3, 3))]
)
def test_solves_broadcast_and_only_one_axis_makes_a_vector(shapes, rng):
    a, b = (normal(rng, *shape) for shape in shapes)
    got = adjoin.jit(lambda a, b: (np.linalg.solve(a, b), linalg.solve_triangular(a, b)), target="reference")(a, b)
    compare(got, (np.linalg.solve(a, b), np.linalg.solve(np.triu(a), b)))


def test_pivots_are_chosen(run):
    stack = np.array([np.eye(4)[list(order)] for order in itertools.permutations(range(4))])
    stack = stack * [1, -2, 3, 4] + 1e-20
    compare(run(lambda a: (linalg.inv(a), linalg.det(a)), stack), (np.linalg.inv(stack), np.linalg.det(stack)), 1e-15)


def test_an_ill_conditioned_matrix_leaves_small_residuals(run, rng):
    a, b = scipy.linalg.hilbert(11), normal(rng, 11)
    x, low, (q, r) = run(lambda a, b: (linalg.solve(a, b), linalg.cholesky(a), linalg.qr(a)), a, b)
    assert abs(a @ x - b).max() < 1e-15 * abs(x).max()
    compare((low @ low.T, q @ r, q.T @ q), (a, a, np.eye(11)), 2e-15)


def test_scales_near_the_ends_of_the_range(run, rng):
    a, scales = normal(rng, 4, 3), np.array([1e-200, 1e200])[:, None, None]
    q, r = run(linalg.qr, a * scales)
    compare((q, r / scales), np.linalg.qr(np.stack([a, a])))
    diagonals = np.array([[1e-200, 1e-200, 1e200, -3e200], [1e200, 1e200, 1e-200, 2e-200], [1, 2, 3, 7]])
    determinants = run(linalg.det, diagonals[:, None] * np.eye(4))
    assert_allclose(determinants, [-3, 2, 42], 1e-12)
    assert determinants[2] == 42


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (1, 1), (0, 3), (3, 0)])
def test_qr_has_numpys_shapes_and_signs(shape, rng):
    a = normal(rng, *shape, kind=complex if shape in [(3, 5), (1, 1)] else float)
    stack = np.stack([a, np.triu(a), 0 * a.real**2, a * (np.arange(shape[1]) != 1)])
    modes = "reduced", "complete", "r"
    got = adjoin.jit(lambda a: [linalg.qr(a, mode) for mode in modes], target="reference")(stack)
    compare(got, [np.linalg.qr(stack, mode) for mode in modes])


def test_a_matrix_that_is_not_definite_has_a_factor_of_nans(run):
    stack = np.array([np.diag(d) for d in ([1, 1, -1], [0, 1, 1], [1, 1, 0], [1, np.nan, 1], [4, 9, 1])])
    got = run(linalg.cholesky, stack)
    assert_array_equal(got, [np.where(np.tri(3), np.nan, 0)] * 4 + [np.diag([2, 3, 1])])


def test_a_singular_matrix_has_no_finite_inverse(run):
    stack = np.array([[[1.0, 2], [2, 4]], [[0, 1], [0, 2]], [[0, 0], [0, 0]], [[1, 0], [np.nan, 1]]])
    inverse, det, (sign, log) = run(lambda a: (linalg.inv(a), linalg.det(a), linalg.slogdet(a)), stack)
    assert not np.isfinite(inverse).all(axis=1).any()
    assert_array_equal([det, sign, log], [[0, 0, 0, np.nan]] * 2 + [[-np.inf] * 3 + [np.nan]])


@pytest.mark.parametrize(
    ("dtype", "result", "tolerance"),
    [("int32", "float64", 1e-12), ("float16", "float16", 1e-3), ("float32", "float32", 1e-5)],
)
def test_integers_become_floats_and_half_precision_is_rounded_once(dtype, result, tolerance, rng):
    a = rng.integers(-2, 3, (4, 4)) + 4 * np.eye(4)
    given = a, a[:, :2], a @ a.T
    got = adjoin.jit(lambda *x: everything(linalg, *x), target="reference")(*(x.astype(dtype) for x in given))
    compare(got, [np.asarray(x, result) for x in leaves(everything(np.linalg, *given))], tolerance)


def test_tensor_equations(rng):
    a, b = normal(rng, 6, 2, 3), normal(rng, 2, 3)
    compare(np.asarray(linalg.tensorsolve(a, b, axes=(0,))), np.linalg.tensorsolve(a, b, axes=(0,)))
    compare(np.asarray(linalg.tensorinv(a, 1)), np.linalg.tensorinv(a, 1))


def test_a_result_can_be_updated_in_place(rng):
    def function(a):
        q, r = linalg.qr(a)
        q[0], x = 0, linalg.solve(a, a[0])
        x += 1
        return q, r, x

    q, r = np.linalg.qr(a := normal(rng, 3, 3))
    compare(adjoin.jit(function, target="reference")(a), (q * [[0], [1], [1]], r, np.linalg.solve(a, a[0]) + 1))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("cholesky(x)", ShapeError, "cholesky got 'x' of shape .* Give square"),
        ("det(x[0])", ShapeError, "number of axes is 2 or more"),
        ("solve(x[:, :2], x.T)", ShapeError, "a row for each row"),
        ("solve(anp.ones((2, 3, 3)), anp.ones((4, 3, 1)))", ShapeError, "cannot broadcast"),
        ("solve_triangular(x[:, :2], x, trans='H')", ArgumentError, "trans='H'"),
        ("cho_solve(x, x)", ArgumentError, "Give a pair"),
        ("qr(x, 'raw')", ArgumentError, "mode='raw'"),
        ("tensorinv(x, 1)", ShapeError, "as many elements"),
        ("eigh(x)", MissingAttributeError, "no eigenvalues"),
        ("lstsq(x, x)", MissingAttributeError, "qr"),
    ],
)
def test_mistakes_are_named(text, error, message):
    with pytest.raises(error, match=message):
        adjoin.jit(lambda x: eval(f"linalg.{text}"))(np.ones((2, 3)))
