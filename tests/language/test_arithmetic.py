"""The numeric rules: each rounding, overflow and special value is kept, wherever an element is computed."""

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from adjoin import te, topi
from tests.support.arrays import assert_all_equal, f32, i32

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arithmetic_rounds_as_numpy_does_and_is_never_contracted(dtype, run, rng):
    def formula(a, b, c, sqrt=topi.sqrt):
        return a * b + c, a * b - c * a, (a + b) + c, a / b, a / 3, a / 4, sqrt(abs(a)), a * 0.1 + 0.7

    operands = rng.standard_normal((3, 1001)).astype(dtype)
    assert_all_equal(run(formula, *operands), formula(*operands, sqrt=np.sqrt))


def test_simplification_keeps_nan_infinities_and_signed_zeros(run):
    def identities(x):
        return x + 0, 0 - x, x * 0, x - x, x / x, x * 1, -(x * -1), x**0, x**1

    x = np.float32([-0.0, 0.0, inf, -inf, nan, 1e-45])
    with np.errstate(all="ignore"):
        for got, want in zip(run(identities, x), identities(x), strict=True):
            assert list(map(repr, got)) == list(map(repr, want))


def test_an_element_has_the_same_bits_wherever_it_is_computed(run, rng):
    def three_ways(x):
        y = topi.tanh(topi.exp(x) * x + 1)
        return y, topi.max(y, axis=1), te.compute((37,), lambda i: te.tanh(te.exp(x[i, 3]) * x[i, 3] + 1))

    x = np.repeat(rng.standard_normal((37, 1), np.float32), 37, axis=1)
    y, reduced, strided = run(three_ways, x)
    assert_all_equal([*y.T, reduced], [strided] * 38)


@pytest.mark.parametrize(("dtype", "big"), [(np.float16, 2048), (BFLOAT16, 256)])
def test_half_precision_rounds_once_for_each_stage(dtype, big, run):
    def sums(x):
        one_stage = te.compute((1,), lambda i: x[i] + 1 + 1)
        cast = te.compute((1,), lambda i: (x[i] + 1).astype(dtype) + 1)
        return one_stage, x + 1 + 1, cast

    got = run(sums, np.array([big], dtype))
    assert [(y.dtype, float(y[0])) for y in got] == [(dtype, big + 2), (dtype, big), (dtype, big)]


def test_half_precision_reductions_widen_first(run):
    x = np.full(1000, 60000, np.float16)
    got = run(lambda x: (topi.mean(x), topi.softmax(x)[0], topi.logsumexp(x), (x / 60000) @ (x / 60000)), x)
    assert [(y.dtype.name, y.item()) for y in got] == [("float16", np.float16(v)) for v in (60000, 0.001, 60007, 1000)]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_long_integer_is_rounded_once(dtype, run):
    values = [2**62 + 2**54 + 1, 2**62 + 2**54, 2**62 + 3 * 2**54 - 1, 2**62 + 2**38 + 1]

    def narrowed(x):
        folded = topi.stack([te.const(value, dtype).astype("bfloat16") for value in values])
        return x.astype("bfloat16"), folded, topi.zeros_like(x.astype("float32")) + values[3]

    stored, folded, single = ([int(float(v)) for v in y] for y in run(narrowed, np.array(values, dtype)))
    assert stored == folded == [2**62 + 2**55, 2**62, 2**62 + 2**55, 2**62]
    assert single == [2**62 + 2**39] * 4


def test_integers_wrap_and_division_never_traps(run):
    low, high = -(2**31), 2**31 - 1
    got = run(
        lambda a, b: (a + a, -a, a // b, a % b, topi.sum(a * 0 + high, dtype="int32")),
        np.int32([low, high]),
        np.int32([-1, 0]),
    )
    assert_all_equal(got, [[0, -2], [low, -high], [low, 0], [0, 0], -2])


def test_a_hash_of_an_axis_wraps_like_any_integer(run):
    factor = 6364136223846793005
    got = run(lambda: te.compute((5,), lambda i: ((i * factor + 1) >> 40, (i * factor) % 7)))
    wrapped = np.arange(5) * factor
    assert_all_equal(got, [(wrapped + 1) >> 40, wrapped % 7])


def test_a_float_saturates_as_an_integer(run):
    x = np.float32([1.9, -1.9, 300, -300, inf, -inf, nan])
    got = run(lambda x: (x.astype("int8"), x.astype("uint8"), x.astype("bool")), x)
    assert_all_equal(got, [[1, -1, 127, -128, 127, -128, 0], [1, 0, 255, 0, 255, 0, 0], [True] * 7])


def test_round_ties_to_even_and_leaves_integers_alone(run):
    got = run(lambda x, n: (topi.round(x), topi.round(n)), np.float32([0.5, 1.5, 2.5, -0.5]), np.int64([2**62 + 1]))
    assert_all_equal(got, [[0, 2, 2, 0], [2**62 + 1]])


def test_powers_take_any_exponent(run):
    exponents = [0, 1, 2, 3, 4, 5, -1, -2, 0.5, 2.0]
    x = np.float64([0.3, 1, 7])
    assert_allclose(run(lambda x: [x**p for p in exponents], x), [x**p for p in exponents], rtol=2e-15)
    assert_all_equal(run(lambda n: (n**5, n ** (n * 0 - 1)), np.int32([-1, 1, 3])), [[-1, 1, 243], [-1, 1, 0]])


def test_zeros_of_either_sign_are_distinct_constants(run):
    one = f32(1)
    assert_array_equal(run(lambda x: (x / 0.0, x / -0.0), one), [[inf], [-inf]])
    assert_array_equal([run(lambda x: x / 0.0, one), run(lambda x: x / -0.0, one)], [[inf], [-inf]])


def test_inlining_keeps_every_rounding(run):
    def rounded(x, h):
        cast = te.compute((1,), lambda i: x[i].astype("float16").astype("float32") - 2048)
        return cast, x.astype("float16").astype("float32") - 2048, (h * h) / 400

    assert_array_equal(run(rounded, f32(2049), np.float16([400])), [[0], [0], [inf]])


def test_tanh_neither_overflows_nor_cancels_nor_clamps_nan(run):
    assert_array_equal(run(topi.tanh, f32(60, -60, 1e-8, nan)), f32(1, -1, 1e-8, nan))


def test_division_of_negatives_floors(run):
    def divide(a, b, x):
        constants = [te.const(-7) // 2, te.const(-7) % 2, te.const(7, "int32") // -2, te.const(7, "int32") % -2]
        return a // b, a % b, topi.stack(constants), te.compute((3,), lambda i: x[(i - 1) % 3])

    results = run(divide, i32(-7, 7), i32(2, -2), f32(4, 5, 6))
    assert [y.tolist() for y in results] == [[-4, -4], [1, -1], [-4, 1, -4, -1], [6, 4, 5]]
