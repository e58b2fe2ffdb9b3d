"""Where numbers, sizes and loop indices meet tensors of narrow dtypes."""

import operator

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import DTypeError

HALVES = [np.float16, ml_dtypes.bfloat16]
NARROW = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]

# Comparisons


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("number", [0.1, 0.3, 2049])
def test_a_number_is_rounded_before_half_precision_is_compared_with_it(number, dtype, run):
    rounded = np.array(number, dtype)
    x = (rounded.view(np.uint16) + np.arange(3, dtype=np.uint16) - 1).view(dtype)

    def compared(x, passed):
        return [test(a, b) for test in COMPARISONS for a, b in ((x, number), (passed, x))]

    want = [test(a, b) for test in COMPARISONS for a, b in ((x, rounded), (rounded, x))]
    assert_array_equal(run(compared, x, float(number)), want)


def test_half_precision_equals_the_loop_index_that_it_was_made_from(run, symbolic):
    x = np.arange(2055).astype(np.float16)
    assert run(lambda x: te.compute(x.shape, lambda i: x[i] == i), x, dynamic=symbolic).all()


def test_a_number_is_rounded_for_a_comparison_in_a_scan(run):
    def count(xs):
        return adjoin.scan(lambda n, x: (n + (x == 0.1), None), topi.full((), "int32", 0), xs)[0]

    assert run(count, np.float16([0.1, 0.2, 0.1])) == 2


def test_an_unrounded_expression_equals_the_number_that_it_chose(run):
    x = np.float16([0, 0.3, 1])
    assert run(lambda x: te.compute((3,), lambda i: te.max(x[i], 0.3) == 0.3), x).tolist() == [True, True, False]


def test_arithmetic_on_half_precision_does_not_round_a_number(run):
    got = run(
        lambda x: te.compute((2,), lambda i: x[i] * 1e-10 * 1e10 + x[i] / te.max(x[i], 1e-10)), np.float16([0, 3])
    )
    assert got.tolist() == [0, 4]


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (lambda x: topi.clip(x, 0.1, 0.3), [1, 1]),
        (lambda x: topi.clip(x, 0.1, None), [1, 1]),
        (lambda x: topi.maximum(x, 0.1), [0.5, 1]),
        (lambda x: topi.minimum(0.3, x), [1, 0.5]),
    ],
)
def test_half_precision_ties_with_a_number_at_a_kink(function, want, run):
    assert run(lambda x: te.gradient(topi.sum(function(x)), [x])[0], np.float16([0.1, 0.3])).tolist() == want


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_large_integers_are_told_apart_by_a_float(dtype, run):
    t = np.array([1700000000, 1700000001], dtype)
    got = run(lambda t, limit: (t > limit, t == 1700000001.0, topi.min(t) * 0 + t < 1700000000.5), t, 1700000000.5)
    assert_array_equal(got, [[False, True], [False, True], [True, False]])


# Indices

OFFSETS = {
    "row": lambda s, b, n: b * 300 + s,
    "column": lambda s, b, n: s * 50 + b,
    "stride": lambda s, b, n: s * 300 + b + 1,
    "from the end": lambda s, b, n: n - 1 - s,
    "quotient": lambda s, b, n: (s * n) // 9,
    "remainder": lambda s, b, n: (s - b * 9) % n,
    "mirror": lambda s, b, n: (n // 2 - 1 - s) % n,
    "bits": lambda s, b, n: (b << 9) | s,
    "offset": lambda s, b, n: s + 300,
}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", OFFSETS)
def test_index_arithmetic_on_a_narrow_integer_does_not_wrap(name, dtype, run, symbolic):
    t, s, offset = np.arange(2407, dtype=np.float32), np.array([3, 7, 5], dtype), OFFSETS[name]

    def read(t, s):
        y = te.compute(s.shape, lambda b: t[offset(s[b], b, t.shape[0])])
        return y, te.gradient(topi.sum(y), [t])[0]

    want = [offset(int(s[b]), b, len(t)) for b in range(3)]
    y, dt = run(read, t, s, dynamic=symbolic)
    assert y.tolist() == want
    assert_array_equal(dt, np.bincount(want, minlength=len(t)))


@pytest.mark.parametrize("dtype", NARROW)
def test_a_narrow_integer_that_meets_an_index_or_a_size_becomes_int64(dtype, run, symbolic):
    top = np.iinfo(dtype).max

    def met(s, t):
        n = t.shape[0]
        chosen = te.compute(s.shape, lambda i: te.if_then_else(s[i] > 5, s[i], i + 2**40))
        return te.compute(s.shape, lambda i: s[i] + i), s * n, topi.minimum(s, n), chosen

    got = run(met, np.array([5, top], dtype), np.zeros(300), dynamic=symbolic)
    assert {y.dtype.name for y in got} == {"int64"}
    assert [y.tolist() for y in got] == [[5, top + 1], [1500, top * 300], [5, min(top, 300)], [2**40, top]]


def test_a_scatter_takes_a_narrow_integer_beside_a_loop_index(run):
    got = run(lambda x, s: te.scatter((600,), x, lambda b: b * 300 + s[b]), np.float32([1, 2]), np.uint8([3, 7]))
    assert np.flatnonzero(got).tolist() == [3, 307]


def test_numbers_that_a_condition_chooses_leave_the_dtype_alone(run):
    got = run(lambda s: te.compute((2,), lambda i: s[i] + te.if_then_else(i > 0, 1, 0)), np.uint8([255, 255]))
    assert (got.dtype, got.tolist()) == (np.uint8, [255, 0])


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_a_loop_index_has_32_bits_in_tvm(dtype, dialect):
    tvm_te = dialect("tvm.te")
    s = tvm_te.placeholder((2,), dtype)
    [got] = adjoin.compile([s], [tvm_te.compute((2,), lambda b: b * 300 + s[b])])(np.array([3, 7], dtype))
    assert (got.dtype, got.tolist()) == (np.int32, [3, 307])


# Integer powers


def test_a_number_to_a_negative_index_is_a_float(run, symbolic):
    def slopes(x):
        return te.compute(x.shape, lambda h: (x[h] * 2 ** -(h + 1), (h + 1) ** -2, x[h] * 10 ** (1 - h)))

    got = run(slopes, np.ones(3, np.float32), dynamic=symbolic)
    assert_allclose(got, [[0.5, 0.25, 0.125], [1, 1 / 4, 1 / 9], [10, 1, 0.1]], rtol=1e-7)


def test_an_integer_power_that_fits_stays_an_exact_integer(run, symbolic):
    def powers(k):
        [n] = k.shape
        return *te.compute((n,), lambda i: (3**i, 2 ** (n - 1 - i), i**4, (-1) ** (i - 7), i ** (i % 9))), 3**k

    want = [(3**i, 2 ** (39 - i), i**4, (-1) ** abs(i - 7), i ** (i % 9), 3**i) for i in range(40)]
    got = run(powers, np.arange(40), dynamic=symbolic)
    assert {y.dtype.name for y in got} == {"int64"}
    assert_array_equal(np.transpose(got), want)


def test_a_power_of_a_loop_index_can_index(run, symbolic):
    got = run(lambda t, s: te.compute(s.shape, lambda k: t[2**k]), np.arange(20), np.zeros(5), dynamic=symbolic)
    assert got.tolist() == [1, 2, 4, 8, 16]


@pytest.mark.parametrize(
    ("power", "k"),
    [
        (lambda k: te.compute(k.shape, lambda i: 1 / 2**i), np.zeros(64)),
        (lambda k: te.compute(k.shape, lambda i: i**4), np.zeros(55110)),
        (lambda k: te.compute(k.shape, lambda i: k[i] ** (1 - i)), np.int32([2, 2, 2])),
        (lambda k: 2**k, np.int32([1, -1])),
        (lambda k: 2**k, np.uint8([1, 8])),
        (lambda k: 10**k, np.int64([19])),
    ],
)
def test_an_integer_power_that_would_be_wrong_is_refused(power, k, run, symbolic):
    with pytest.raises(adjoin.Error, match=r"integer power .* Make the base a float"):
        run(power, k, dynamic=symbolic)


def test_an_integer_power_is_checked_only_where_it_is_needed(run):
    got = run(lambda k: te.compute((3,), lambda i: te.if_then_else(k[i] >= 0, 2 ** k[i], 0)), np.int8([-1, 0, 6]))
    assert got.tolist() == [0, 1, 64]


@pytest.mark.parametrize("exponent", [-1, -2, te.const(-1, "int32")])
def test_an_integer_tensor_to_a_negative_constant_is_refused(exponent):
    with pytest.raises(DTypeError, match="negative exponent"):
        te.placeholder((3,), "int32") ** exponent


def test_a_high_power_of_a_symbolic_size_is_right_as_a_float(target):
    def powers(x):
        [n] = x.shape
        return x[0] / n**4, x[0] * (n * n * n * n - 1), n**4, topi.sum(te.compute(((n % 7) ** 3,), lambda i: 1))

    function = adjoin.jit(powers, dynamic=True, target=target)
    for n in (10, 100_000):
        assert_allclose(function(np.ones(n)), [n**-4, float(n**4 - 1), float(n**4), (n % 7) ** 3], rtol=1e-15)


def test_a_power_of_a_static_size_that_no_integer_holds_is_refused():
    x = te.placeholder((100_000,))
    with pytest.raises(DTypeError, match="Write it as a float"):
        x / x.shape[0] ** 4


@pytest.mark.parametrize("count", [65_535, 65_536, 65_537])
def test_a_total_is_exact_on_either_side_of_what_32_bits_hold(count, run):
    x, ids = np.full(count, -(2**15), np.int16), np.zeros(count, np.int8)
    got = run(lambda x, ids: (topi.sum(x), te.scatter((1,), x, lambda i: ids[i])[0], topi.sum(ids == 0)), x, ids)
    assert [(y.dtype.name, y.item()) for y in got] == [("int64", -count * 2**15)] * 2 + [("int64", count)]
