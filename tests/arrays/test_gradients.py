"""The gradient of every row of the table, in both modes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
import adjoin.numpy as anp
from tests.arrays.table import GROUPS, arguments, evaluate
from tests.library.oracles import quick_jit
from tests.support.gradients import dot, slope

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
FLOATS = [name for name, value in arguments().items() if value.dtype.kind == "f" and name != "h"]
POINT = [arguments()[name] for name in FLOATS]
OTHERS = {name: value for name, value in arguments().items() if name not in FLOATS}


def floats_of(rows, namespace, others):
    """The function from the float arguments to the float results, each under its row's text."""

    def function(*floats):
        values = others | dict(zip(FLOATS, floats, strict=True))
        results = ((row, evaluate(row.oracle if namespace is np else row.text, namespace, values)) for row in rows)
        arrays = {f"{at} of {row.text}": namespace.asarray(y) for row, ys in results for at, y in enumerate(ys)}
        return {name: y for name, y in arrays.items() if y.dtype == "float64"}

    return function


def both_modes(library, namespace, rows):
    def program(point, others, tangents, heads):
        function = floats_of(rows, namespace, others)
        return library.jvp(function, tuple(point), tuple(tangents))[1], library.vjp(function, *point)[1](heads)

    return program


def directions(rows, rng):
    results = floats_of(rows, np, OTHERS)(*POINT)
    # Only the finite results are compared, and their gradients must not suffer from the others.
    heads = {name: np.where(np.isfinite(y), rng.uniform(-1, 1, y.shape), 0) for name, y in results.items()}
    return [np.asarray(rng.uniform(-1, 1, x.shape)) for x in POINT], heads


def compare_tangents(ours, theirs, heads, tolerance):
    for name, head in heads.items():
        assert_allclose(ours[name][head != 0], np.asarray(theirs[name])[head != 0], tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("group", GROUPS)
def test_both_modes_agree_with_jax(group, rng):
    rows = [row for row in GROUPS[group] if not {"own", "kink"} & {*row.tags}]
    tangents, heads = directions(rows, rng)
    ours = adjoin.jit(both_modes(adjoin, anp, rows), target="reference")(POINT, OTHERS, tangents, heads)
    with jax.enable_x64(True):
        theirs = quick_jit(both_modes(jax, jnp, rows))(POINT, OTHERS, tangents, heads)
    compare_tangents(ours[0], theirs[0], heads, 1e-9)
    for name, got, want in zip(FLOATS, ours[1], theirs[1], strict=True):
        assert_allclose(got, want, 1e-9, 1e-9, equal_nan=False, err_msg=name)


def test_what_jax_cannot_run_agrees_with_differences_of_numpy(rng):
    rows = [row for rows in GROUPS.values() for row in rows if "own" in row.tags and "kink" not in row.tags]
    tangents, heads = directions(rows, rng)
    forward, backward = adjoin.jit(both_modes(adjoin, anp, rows))(POINT, OTHERS, tangents, heads)
    function = floats_of(rows, np, OTHERS)
    flat = slope(lambda point: np.concatenate([y.ravel() for y in function(*point).values()]), POINT, tangents)
    parts = np.split(flat, np.cumsum([head.size for head in heads.values()]))
    slopes = {name: part.reshape(head.shape) for (name, head), part in zip(heads.items(), parts, strict=False)}
    compare_tangents(forward, slopes, heads, 1e-6)
    assert_allclose(dot(backward, tangents), dot(map(np.nan_to_num, slopes.values()), heads.values()), 1e-6)


def test_a_norm_or_a_spread_of_zero_has_the_gradient_zero():
    slopes = adjoin.grad(lambda x: anp.linalg.norm(x) + anp.linalg.norm(x, 3) + anp.std(x))(np.zeros(3))
    assert slopes.tolist() == [0, 0, 0]


def test_the_second_derivative_of_sinc_is_right_at_zero():
    assert_allclose(adjoin.grad(adjoin.grad(anp.sinc))(np.array(0.0)), -(np.pi**2) / 3)
