"""Special functions against mpmath and SciPy, and their derivatives against mpmath and JAX.

`python -m tests.library.test_special` prints each function's worst error on a larger sample.
"""

import jax
import mpmath
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import special, te
from tests.language.test_functions import random_bits, special_floats, ulp_errors, widen
from tests.library.oracles import quick_jit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
mp = mpmath.mp


def exact_ndtri(p):
    y = mp.mpf(float(scipy.special.ndtri(float(p))))
    for _ in range(2):
        y -= (mp.ncdf(y) - p) / mp.npdf(y)
    return y


def exact_erfinv(x):
    y = mp.mpf(float(scipy.special.erfinv(float(x))))
    for _ in range(2):
        y -= (mp.erf(y) - x) * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y


# The function, the range on which its relative error is bounded, and that bound in ULPs.
EXACT = {
    "erfinv": (exact_erfinv, (-1, 1), 4),
    "ndtri": (exact_ndtri, (0, 1), 5),
    "logit": (lambda p: mp.log(p / (1 - p)), (0, 1), 4),
    "ndtr": (mp.ncdf, (-40, 40), 4),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), (-1e15, 40), 5),
    "gammaln": (lambda x: mp.loggamma(x).real, (0, np.inf), 4),
    "digamma": (mp.digamma, (0, np.inf), 4),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), (-1e30, 1e30), 8),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), (-1e30, 1e30), 8),
}
ALIASES = {"psi": special.digamma.__wrapped__, "erf": te.erf, "erfc": te.erfc, "expit": te.sigmoid}
WEIGHTS = np.array([2, 0, -0.1, 1, 0.5])
SUMS = {
    "softmax": lambda m, x: [m.softmax(x), m.softmax(x, 0)],
    "log_softmax": lambda m, x: [m.log_softmax(x), m.log_softmax(x, axis=1)],
    "logsumexp": lambda m, x: [
        m.logsumexp(x),
        m.logsumexp(x, 0, keepdims=True),
        m.logsumexp(x, 1, WEIGHTS),
        *m.logsumexp(x, 1, WEIGHTS, return_sign=True),
    ],
}
INSIDE = {"erfinv": [-0.9995, -0.4, 0, 0.8], "ndtri": [1e-20, 1e-5, 0.3, 0.5, 0.9], "logit": [1e-5, 0.25, 0.5, 0.9]}
INSIDE |= dict.fromkeys(["gammaln", "digamma"], (-7.3, -0.4, 0.01, 1, 2.5, 40, 1e6))
INSIDE |= dict.fromkeys(["ndtr", "log_ndtr"], (-300, -11, -4, 0, 0.7, 6))
INSIDE |= dict.fromkeys(["i0e", "i1e"], (-30, -0.5, 0.001, 3, 21, 1e4))


def test_every_name_has_a_row():
    assert {*EXACT, *ALIASES, *SUMS, "xlogy"} == set(special.__all__)
    assert all(getattr(special, name).__wrapped__ is function for name, function in ALIASES.items())


def worst_error(name, dtype, count, target="cpu"):
    function, (low, high), _ = EXACT[name]
    rng, digits = np.random.default_rng(5), np.finfo(dtype).nmant
    ranges = [rng.uniform(max(low, -limit), min(high, limit), count) for limit in (1, 4, 12, 40)]
    near = rng.choice([0, 0.5, 1, 1, 1.4616321449683622, 2], 2 * count)
    near += rng.normal(size=2 * count) * 2 ** rng.uniform(-digits, 0, 2 * count)
    x = np.concatenate([*ranges, near, random_bits(rng, np.dtype(dtype), 2 * count)]).astype(dtype)
    x = x[(low < x) & (x < high)]
    wide = widen(x).dtype.type
    with mp.workdps(40):
        exact = np.array([wide(mp.nstr(function(mp.mpf(float(value))), 25)) for value in x])
    errors = ulp_errors(adjoin.jit(getattr(special, name), target=target)(x) + 0, exact + 0)
    # A result that has underflowed keeps its sign.
    errors[abs(exact) < np.finfo(dtype).smallest_subnormal] = 0
    return errors.max(), x[errors.argmax()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_the_error_in_ulps(name, dtype):
    error, x = worst_error(name, dtype, 25)
    assert error <= EXACT[name][2], x


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_edges_and_negative_arguments_are_those_of_scipy(name, dtype, run, rng):
    x = np.concatenate([special_floats(np.dtype(dtype)), rng.uniform(-30, 3, 99), rng.random(9), [-1e4 - 0.5]])
    x = x.astype(dtype)
    want = getattr(scipy.special, name)(x.astype(float))
    if name == "gammaln":  # SciPy overflows at subnormals, and gives minus infinity for that
        want = np.where(abs(x) < 1e-300, -np.log(abs(x.astype(float))), np.where(x == -np.inf, np.inf, want))
    if name == "digamma":  # SciPy loses the distance from -1
        want[x.astype(float) == -1 + 2.0**-53] = -(2.0**53)
    got, tolerance = run(getattr(special, name), x), 2e-6 if dtype == "float32" else 3e-13
    # Below 0, these two have zeros at which only the absolute error is small.
    floor = tolerance if name in ("gammaln", "digamma") else np.finfo(dtype).tiny
    assert_allclose(got, want.astype(dtype), rtol=tolerance, atol=floor, strict=True)


@pytest.mark.parametrize("name", EXACT)
def test_higher_derivatives_are_those_of_mpmath(name):
    orders = (1, 2) if name in ("i0e", "i1e") else (1, 2, 3)  # their long series are slow to trace

    def derivatives(x):
        found = [getattr(special, name)(x)]
        for _ in orders:
            found += te.gradient(found[-1], [x], x * 0 + 1)
        return found[1:]

    x = np.array(INSIDE[name], float)
    with mp.workdps(60):
        steps = [mp.mpf(min(abs(value), 1) or 1) / 10**9 for value in x]
        want = [[mp.diff(EXACT[name][0], mp.mpf(v), n, h=h) for v, h in zip(x, steps, strict=True)] for n in orders]
    assert_allclose(adjoin.jit(derivatives, target="reference")(x), np.array(want, float), rtol=1e-10, atol=1e-30)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradients_in_both_modes_are_those_of_jax(dtype):
    # JAX's slope of digamma has only seven digits at -7.3, which the test against mpmath covers.
    points = {name: np.array([x for x in INSIDE[name] if x != -7.3], dtype) for name in EXACT}
    points |= {name: np.array([0.3, 1.5], dtype) for name in [*ALIASES, "xlogy"] if name != "psi"}

    def slopes(library, module, xs):
        def of(name, x):
            def function(x):
                return getattr(module, name)(x, *[x + 1] * (name == "xlogy"))

            return [library.vjp(function, x)[1](x * 0 + 1)[0], library.jvp(function, (x,), (x * 0 + 1,))[1]]

        return {name: of(name, x) for name, x in xs.items()}

    wanted = quick_jit(lambda xs: slopes(jax, jax.scipy.special, xs))({n: x.astype(float) for n, x in points.items()})
    for name, got in adjoin.jit(lambda xs: slopes(adjoin, special, xs))(points).items():
        assert_allclose(got, wanted[name], rtol=3e-5 if dtype == "float32" else 1e-9, atol=1e-38, err_msg=name)


def test_slopes_at_the_ends_are_their_limits():
    ends = {"logit": [0, 1], "ndtri": [0, 1], "erfinv": [-1, 1], "digamma": [-2, 0], "log_ndtr": [-np.inf, np.inf]}
    ends |= {name: [-np.inf, np.inf] for name in ("ndtr", "i0e", "i1e")}
    slopes = adjoin.jit(
        lambda xs: [te.gradient(getattr(special, n)(x), [x], np.ones(2))[0] for n, x in xs.items()], target="reference"
    )
    got = slopes({name: np.float64(x) for name, x in ends.items()})
    assert_array_equal(got, [[np.inf, np.inf]] * 4 + [[np.inf, 0]] + [[0, 0]] * 3)


def test_xlogy(run):
    x, y = np.float64([0, -0.0, 2, -3, np.inf, np.nan])[:, None], np.float64([0, 0.5, 1, 7, -1, np.inf, np.nan])
    assert_allclose(run(special.xlogy, x, y), scipy.special.xlogy(x, y), rtol=1e-15)
    x, y = np.float64([0, 0, 2]), np.float64([0, 3, 4])
    slopes = run(lambda x, y: te.gradient(special.xlogy(x, y), [x, y], np.ones(3)), x, y)
    assert_allclose(slopes, [[0, np.log(3), np.log(4)], [0, 0, 0.5]], rtol=1e-15)


@pytest.mark.parametrize("name", ["digamma", "erf", "expit", "i0e", "log_ndtr", "ndtri"])
def test_the_ufuncs_of_scipy_reach_ours(name):
    x = np.float32([0.1, 0.7])
    theirs, ours = adjoin.jit(lambda x: [getattr(m, name)(x) for m in (scipy.special, special)], target="reference")(x)
    assert_array_equal(theirs, ours, strict=True)


def test_integers_halves_and_numbers():
    mixed = adjoin.jit(
        lambda n, h, rate: [special.gammaln(n), special.i0e(h), special.xlogy(n, h) * special.ndtr(rate)]
    )
    n, h = np.int32([1, 5]), np.float16([0.5, 30])
    got = mixed(n, h, 0.3)
    assert [y.dtype.name for y in got] == ["float32", "float16", "float16"]
    want = [np.log([1, 24]), scipy.special.i0e([0.5, 30]), n * np.log([0.5, 30]) * scipy.special.ndtr(0.3)]
    assert_allclose(np.array(got, float), want, rtol=2e-3)
    assert_allclose(np.asarray(special.gammaln([5, 0.5])), scipy.special.gammaln([5, 0.5]), rtol=1e-15)
    assert_allclose(float(special.i1e(2)), scipy.special.i1e(2), rtol=1e-15)


def test_the_gpu_computes_the_same(gpu):
    def every(x):
        return [getattr(special, name)(x) for name in EXACT]

    x = np.float32([-3.5, -0.9999, 0, 1e-30, 0.3, 1, 2.5, 50, np.inf])
    assert_array_equal(adjoin.jit(every, target="cuda")(x), adjoin.jit(every)(x))


if __name__ == "__main__":
    for name in EXACT:
        print(
            name,
            *(f"{error:.2f} at {x!r}" for error, x in (worst_error(name, f, 1000) for f in ("float32", "float64"))),
        )
