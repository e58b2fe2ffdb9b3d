"""Draws against JAX's, and the plans that make them."""

import itertools
from fractions import Fraction

import jax
import jax.extend
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import random, te, topi
from adjoin.errors import ArgumentError, DTypeError, ShapeError, TraceError
from adjoin.ir import dtypes, operations
from tests.library.oracles import quick_jit
from tests.support.plans import plan

KEY = np.uint32([0x9E3779B9, 0xF00DFACE])
SHAPE = (3, 37)
FLOATS = ["bfloat16", "float16", "float32", "float64"]
LOGITS = np.random.default_rng(0).normal(size=(3, 5, 4))
LIMITS = np.int32([[-7], [5], [90]])

# Each takes the module and a key, and gives a list of draws.
EXACT = {
    "key": lambda r, k: [getattr(r, "PRNGKey", r.key)(k[0].astype(dtype)) for dtype in ("int8", "int32", "uint64")],
    "split": lambda r, k: [r.split(k), r.split(k, 19), r.split(k, (2, 3)), r.split(r.split(k)[1], 1)],
    "fold_in": lambda r, k: [r.fold_in(k, 0), r.fold_in(k, 2**32 - 1), r.fold_in(k, k[1])],
    "bits": lambda r, k: [r.bits(k), r.bits(k, (0, 2)), *(r.bits(k, SHAPE, f"uint{n}") for n in (8, 16, 32, 64))],
    "uniform": lambda r, k: [
        r.uniform(k),
        *(r.uniform(k, SHAPE, dtype, *ends) for dtype in FLOATS for ends in [(), (-1.3, 2.9)]),
        r.uniform(k, SHAPE, minval=LIMITS, maxval=50.1),
    ],
    "bernoulli": lambda r, k: [
        r.bernoulli(k, 0.3, SHAPE),
        r.bernoulli(k, np.abs(LOGITS).astype("float32")),
        r.bernoulli(k, 0.6, SHAPE, mode="high"),
    ],
    "randint": lambda r, k: [
        r.randint(k, SHAPE, -3, 10**12),
        r.randint(k, SHAPE, LIMITS, 11, "int32"),
        r.randint(k, SHAPE, -1000, 1000, "int8"),
        r.randint(k, SHAPE, 0, 2**32, "uint32"),
        r.randint(k, SHAPE, 2, 1000, "uint64"),
    ],
    "permutation": lambda r, k: [
        *(r.permutation(k, count) for count in (0, 1, 37, 1625, 1626)),
        r.permutation(k, LOGITS, 1),
        r.permutation(k, LOGITS, -1, independent=True),
    ],
    "choice": lambda r, k: [
        r.choice(k, 7),
        *(r.choice(k, LOGITS, (2, 2), replace, axis=1) for replace in (True, False)),
        *(r.choice(k, 60, (3, 2), replace, np.exp(LOGITS).ravel()) for replace in (True, False)),
    ],
    "categorical": lambda r, k: [
        r.categorical(k, LOGITS),
        r.categorical(k, LOGITS[:1].astype("float32"), 1, (2, 7, 4)),
    ],
}
ROUNDED = {
    "normal": lambda r, k: [r.normal(k, SHAPE, dtype) for dtype in [*FLOATS, "complex64", None]],
    "exponential": lambda r, k: [r.exponential(k, SHAPE, dtype) for dtype in FLOATS],
    "gumbel": lambda r, k: [r.gumbel(k, SHAPE, dtype, mode) for dtype in FLOATS[1:] for mode in (None, "high")],
}
TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 4e-6, "complex64": 4e-6, "float64": 1e-13}


def test_every_name_has_a_row():
    assert sorted([*EXACT, *ROUNDED]) == sorted(random.__all__)


@pytest.mark.parametrize("name", [*EXACT, *ROUNDED])
def test_the_stream_is_that_of_jax(name):
    def draws(module):
        # A complex draw is compared by its parts.
        made = lambda key: (EXACT | ROUNDED)[name](module, key)  # noqa: E731
        return lambda key: [part for y in made(key) for part in ([y.real, y.imag] if y.dtype.kind == "c" else [y])]

    # Only optimised code has the fused multiply-add that users of JAX get.
    wanted = (jax.jit if name == "uniform" else quick_jit)(draws(jax.random))(KEY)
    for target in ("cpu", "reference"):
        for got, want in zip(adjoin.jit(draws(random), target=target)(KEY), wanted, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if name in EXACT:
                assert got.tobytes() == np.asarray(want).tobytes()
            else:
                tolerance = TOLERANCES[got.dtype.name]
                assert_allclose(got.astype(float), np.asarray(want, float), rtol=tolerance, atol=tolerance)


def test_symbolic_sizes_give_the_same_stream():
    draw = adjoin.jit(lambda key, x: [random.uniform(key, x.shape), random.split(key, x.shape[1])], dynamic=True)
    for shape in [(3, 37), (5, 2)]:
        uniform, keys = draw(KEY, np.zeros(shape, np.float32))
        assert_array_equal(uniform, jax.random.uniform(KEY, shape, "float32"), strict=True)
        assert_array_equal(keys, jax.random.split(KEY, shape[1]))


def test_a_position_past_32_bits_has_its_own_number():
    got = adjoin.jit(lambda key: random.bits(key, (3, 2**32), "uint32")[:, 5])(KEY)
    high, low = jax.extend.random.threefry_2x32(KEY, np.uint32([0, 1, 2, 5, 5, 5])).reshape(2, 3)
    assert_array_equal(got, high ^ low)


def test_the_gpu_draws_the_same(gpu):
    def draws(key):
        return random.uniform(key, SHAPE, minval=-1.3), random.normal(key, SHAPE, "float32")

    for got, want in zip(adjoin.jit(draws, target="cuda")(KEY), adjoin.jit(draws)(KEY), strict=True):
        assert_array_equal(got, want)


def test_keys_at_a_prompt_are_arrays_and_compile_nothing():
    traces = []
    draw = adjoin.jit(lambda key: traces.append(0) or random.uniform(key, (3,)))
    for seed in (0, 3, -1, 2**40 + 7, np.int32(-5)):
        ours, theirs = random.key(seed), jax.random.PRNGKey(seed)
        ours, theirs = (r.fold_in(r.split(k, 3)[2], 9) for r, k in [(random, ours), (jax.random, theirs)])
        assert type(ours) is np.ndarray
        assert_array_equal(draw(ours), jax.random.uniform(theirs, (3,)), strict=True)
        assert_array_equal(np.asarray(random.uniform(ours, (3,))), draw(ours), strict=True)
    assert len(traces) == 1


def test_a_seed_may_be_a_tensor_of_pytorch():
    x = torch.ones(50, requires_grad=True)
    y = adjoin.jit(lambda x, seed: x * random.normal(random.key(seed), x.shape))(x, torch.tensor(7))
    y.sum().backward()
    assert_allclose(x.grad, jax.random.normal(jax.random.PRNGKey(7), (50,), "float32"), rtol=1e-5)


def test_gradients_reach_the_limits_and_the_scale(run):
    def total(r, key, p):
        return r.uniform(key, SHAPE, minval=p[0], maxval=p[1]) ** 2 + (p[2] + p[3] * r.normal(key, SHAPE)) ** 2

    p = np.array([-1.0, 2, 0.5, 3])
    want = quick_jit(jax.grad(lambda p: total(jax.random, KEY, p).sum()))(p)
    for mode in (adjoin.grad, adjoin.jacfwd):
        assert_allclose(run(mode(lambda p, key: total(random, key, p).sum()), p, KEY), want, rtol=1e-12)


def test_draws_map_over_seeds_and_keys():
    def draws(r, seed):
        key = r.fold_in(getattr(r, "PRNGKey", r.key)(seed), seed)
        return r.uniform(r.split(key)[1], (2, 5)), r.randint(key, (3,), 0, seed)

    seeds = np.array([3, 40, 2**31])
    wanted = quick_jit(jax.vmap(lambda seed: draws(jax.random, seed)))(seeds)
    for got, want in zip(adjoin.vmap(lambda seed: draws(random, seed))(seeds), wanted, strict=True):
        assert_array_equal(got, want, strict=True)


def dropped(x, key):
    return adjoin.nn.dropout(x, 0.1, key=key)


def test_dropout_and_its_gradient_are_one_loop_that_stores_no_mask():
    def both(x, head, key):
        y = dropped(x, key)
        return y, te.gradient(y, [x], head)[0]

    [kernel], scratch = plan(both, (300, 70), (300, 70), KEY)
    assert len(kernel.sweeps) == 1 and not kernel.stored_by_scalars and not scratch


@pytest.mark.parametrize("is_carried", [False, True], ids=["keys in xs", "key in the carry"])
def test_a_mask_in_a_step_has_no_history(is_carried):
    def gradient(drop):
        def function(xs, w, key):
            def step(carry, row):
                (h, key), (x, own) = carry, row
                key, own = random.split(key) if is_carried else (key, own)
                return (topi.tanh(drop(h * w, own) + x), key), None

            last = adjoin.scan(step, (xs[0], key), (xs, random.split(key, len(xs))))[0][0]
            return te.gradient(topi.sum(last), [w])[0]

        return plan(function, (200, 64, 128), (128,), KEY)[1]

    assert gradient(dropped) - gradient(lambda h, key: h) < 200 * 64 * 128 // 4


def test_a_scan_draws_as_that_of_jax(run):
    def walk(r, scan, key, scale):
        def step(carry, _):
            key, own = r.split(carry[1])
            return (carry[0] * scale + r.normal(own, (5,)), key), None

        return scan(step, (np.zeros(5), key), None, length=7)[0][0]

    def ours(key, scale):
        return te.gradient(topi.sum(walk(random, adjoin.scan, key, scale)), [scale])[0]

    want = quick_jit(jax.grad(lambda scale: walk(jax.random, jax.lax.scan, KEY, scale).sum()))(0.8)
    assert_allclose(run(ours, KEY, np.array(0.8)), want, rtol=1e-12)


@pytest.mark.parametrize("dtype", [dtypes.FLOAT32, dtypes.FLOAT64], ids=str)
def test_the_meaning_of_fma_rounds_once(dtype, rng):
    info = np.finfo(dtype.numpy)
    sizes = [0, info.smallest_subnormal, info.tiny, 1 + info.eps, 1 - info.epsneg, info.eps**2, 3, info.max, np.inf]
    a, b, c = np.array(list(itertools.product([*sizes, *np.negative(sizes)], repeat=3)), dtype.numpy).T
    x, y = rng.normal(size=(2, 500)).astype(dtype.numpy)
    operands = [np.concatenate(parts) for parts in [(a, x, x), (b, y, y), (c, -x * y, x)]]
    compiled = adjoin.jit(lambda *tensors: adjoin.language.tensor.operate("fma", *tensors))(*operands)
    assert_array_equal(operations.evaluate("fma", dtype, *operands), compiled, strict=True)
    p, q, lost = (Fraction(float(values[-501])) for values in (*operands[:2], compiled))
    assert lost == p * q + Fraction(float(operands[2][-501])) != 0


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (DTypeError, "3 is not a key", lambda: random.normal(3)),
        (DTypeError, "this one is int64", lambda: random.split(np.array([1, 2]))),
        (ShapeError, r"shape \(2, 2\)", lambda: random.uniform(random.split(KEY))),
        (TraceError, "cannot become a NumPy array", lambda: random.split(jax.random.key(0))),
        (DTypeError, "seed must be an integer", lambda: random.key(1.5)),
        (ShapeError, "seed must be one integer", lambda: random.key(KEY)),
        (DTypeError, "does not fit", lambda: random.key(2**64)),
        (DTypeError, "does not fit", lambda: random.fold_in(KEY, 2**32)),
        (ShapeError, "has the size -1", lambda: random.split(KEY, -1)),
        (DTypeError, "Give a float dtype", lambda: random.normal(KEY, (), "int32")),
        (DTypeError, "Give an unsigned dtype", lambda: random.bits(KEY, (), "int32")),
        (ShapeError, "maxval= of uniform", lambda: random.uniform(KEY, (3,), maxval=np.ones(4))),
        (DTypeError, "p= of bernoulli", lambda: random.bernoulli(KEY, 1)),
        (ArgumentError, "mode='top'", lambda: random.gumbel(KEY, mode="top")),
        (ArgumentError, "replace=False", lambda: random.categorical(KEY, LOGITS, replace=False)),
        (ShapeError, "does not fit the logits", lambda: random.categorical(KEY, LOGITS, shape=(4,))),
    ],
)
def test_bad_arguments_are_refused(error, words, call):
    with pytest.raises(error, match=words):
        call()
