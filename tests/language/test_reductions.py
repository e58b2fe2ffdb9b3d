"""Reductions: their ranges, their reducers, their dtypes and their accuracy."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from tests.support.arrays import assert_all_equal, whole

# Reductions


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_reductions_run_over_one_axis_or_several(dtype, run, rng):
    def reductions(x):
        j, k = te.reduce_axis((0, 3)), te.reduce_axis((0, 2))
        return [
            te.compute((19,), lambda i, f=f, axis=axis, at=at: f(x[i, at, k], axis=axis))
            for f in (te.sum, te.prod, te.max, te.min)
            for axis, at in ((k, 1), ([j, k], j))
        ]

    x = whole(rng, 19, 3, 2, dtype=dtype)
    got = run(reductions, x)
    want = [y for f in (np.sum, np.prod, np.max, np.min) for y in (f(x[:, 1], 1), f(x, (1, 2)))]
    assert [y.dtype for y in got] == [y.dtype for y in want]
    assert_all_equal(got, want)


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_range_may_start_anywhere_and_depend_on_other_axes(dynamic, run, rng):
    def ranges(x, starts):
        n = x.shape[0]

        def total(start, stop):
            k = te.reduce_axis((start, stop))
            return te.sum(x[k], axis=k)

        around = te.reduce_axis((-1, 2))
        return [
            total(2, n - 1),
            total(5, 2),
            te.compute((n,), lambda i: total(0, i + 1)),
            te.compute((n,), lambda i: total(i, n)),
            te.compute((n,), lambda i: total(te.max(i - 2, 0), i)),
            te.compute((n - 2,), lambda i: te.sum(x[i + 1 + around] * around, axis=around)),
            te.compute(starts.shape, lambda i: te.sum(x[starts[i] + around + 1], axis=around)),
        ]

    x = whole(rng, 21)
    windows = [x[start : start + 3].sum() for start in (18, 0, 4)]
    before = [x[max(i - 2, 0) : i].sum() for i in range(21)]
    want = [x[2:-1].sum(), 0, x.cumsum(), x[::-1].cumsum()[::-1], before, x[2:] - x[:-2], windows]
    assert_all_equal(run(ranges, x, np.int32([18, 0, 4]), dynamic=dynamic), want)


def test_where_limits_a_reduction_and_excuses_its_reads(run, rng):
    def limited(x, lengths):
        k = te.reduce_axis((0, 5))
        return [
            te.compute((3,), lambda i: te.sum(x[i, k], axis=k, where=k < lengths[i])),
            te.compute((3,), lambda i: te.max(x[i, k], axis=k, where=k < lengths[i])),
            te.compute((3,), lambda i: te.sum(x[i, i + k], axis=k, where=i + k < 5)),
        ]

    x, lengths = whole(rng, 3, 5), np.int32([5, 0, 2])
    want = [[x[0].sum(), 0, x[2, :2].sum()], [x[0].max(), -inf, x[2, :2].max()], np.triu(x).sum(1)]
    assert_all_equal(run(limited, x, lengths), want)


def test_reductions_nest_inside_expressions(run, rng):
    def nested(x):
        j, k = te.reduce_axis((0, 4)), te.reduce_axis((0, 9))
        return [
            te.compute((4,), lambda i: te.sum(x[i, k], axis=k) * 2 - te.max(x[i, k], k) + x[i, 0]),
            te.compute((), lambda: te.max(te.sum(x[j, k], axis=k), axis=j)),
            te.compute((4,), lambda i: te.sum(x[i, k] * te.sum(x[i, k], axis=k), axis=k)),
            te.compute((5,), lambda i: te.if_then_else(i > 0, te.sum(x[i - 1, k], axis=k), -1)),
            te.compute((4, 2), lambda i, _: te.sum(x[i, 0], axis=k)),
            te.compute((4,), lambda i: te.sum(x[i, te.max(8 - k, k)], axis=k)),
        ]

    x = whole(rng, 4, 9)
    sums, far = x.sum(1), np.maximum(8 - np.arange(9), np.arange(9))
    want = [2 * sums - x.max(1) + x[:, 0], sums.max(), sums**2, [-1, *sums], 9 * x[:, [0, 0]], x[:, far].sum(1)]
    assert_all_equal(run(nested, x), want)


def test_an_empty_reduction_gives_its_identity(run):
    got = run(
        lambda x, n: [f(t) for t in (x, n) for f in (topi.sum, topi.prod, topi.max, topi.min)],
        np.float32([]),
        np.int8([]),
    )
    assert [y.item() for y in got] == [0, 1, -inf, inf, 0, 1, -128, 127]


def test_a_custom_reducer_combines_in_order(run, rng):
    digits = te.comm_reducer(lambda state, item: state * 3 + item, lambda dtype: te.const(0, dtype), name="digits")

    def number(x):
        j, k = te.reduce_axis((0, 3)), te.reduce_axis((0, 11))
        every = te.compute((5,), lambda i: digits(x[i, j, k], axis=[j, k]))
        return every, te.compute((5,), lambda i: digits(x[i, j, k], axis=[j, k], where=k % 2 == 0))

    x = rng.integers(0, 3, (5, 3, 11))
    want = [[int("".join(map(str, row.ravel())), 3) for row in rows] for rows in (x, x[..., ::2])]
    assert_all_equal(run(number, x), want)


def test_a_custom_reducer_of_tuples_finds_an_argmax(run, rng):
    def combine(a, b):
        return te.if_then_else(a[1] >= b[1], a[0], b[0]), te.max(a[1], b[1])

    argmax = te.comm_reducer(combine, lambda at, value: (te.const(-1, at), te.min_value(value)))

    def best(x):
        k = te.reduce_axis((0, 37))
        return te.compute((5,), lambda i: argmax((k, x[i, k]), axis=k))

    x = whole(rng, 5, 37)
    assert_all_equal(run(best, x), [x.argmax(1), x.max(1)])


# Whole tensors


def test_a_range_between_typed_constants_does_not_wrap(run):
    ends = [(5, 3, 1, "uint8"), (5, 1, -2, "uint8"), (-100, 100, 70, "int8")]
    got = run(lambda: [topi.arange(te.const(a, t), te.const(b, t), step, "int32") for a, b, step, t in ends])
    assert [y.tolist() for y in got] == [list(range(a, b, step)) for a, b, step, _ in ends]


@pytest.mark.parametrize("count", [65_535, 65_536, 65_537])
def test_a_total_is_exact_on_either_side_of_what_32_bits_hold(count, run):
    x, ids = np.full(count, -(2**15), np.int16), np.zeros(count, np.int8)
    got = run(lambda x, ids: (topi.sum(x), te.scatter((1,), x, lambda i: ids[i])[0], topi.sum(ids == 0)), x, ids)
    assert [(y.dtype.name, y.item()) for y in got] == [("int64", -count * 2**15)] * 2 + [("int64", count)]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_integer_totals_widen_as_numpy_s_do(dtype, run):
    x = np.array([1, 1, 1], dtype) if dtype == "bool" else np.array([np.iinfo(dtype).max, 100, 3], dtype)

    def totals(x):
        k = te.reduce_axis((0, 3))
        by_hand = te.compute((), lambda: te.sum(x[k], axis=k)), te.scatter((1,), x, lambda i: 0)[0]
        return topi.sum(x), topi.prod(x), topi.cumsum(x), topi.cumprod(x), *by_hand, topi.sum(x, dtype=dtype)

    want = x.sum(), x.prod(), x.cumsum(), x.cumprod(), x.sum(), x.sum(), x.sum(dtype=dtype)
    for got, one in zip(run(totals, x), want, strict=True):
        assert_array_equal(got, one, strict=True)


def test_products_keep_their_dtype_as_numpy_s_do(run):
    x = np.int8([100, 3])
    for got in run(lambda x: (x @ x, topi.einsum("i,i", x, x)), x):
        assert_array_equal(got, x @ x, strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((1, 2**25), 1), ((2**25, 2), 0)])
def test_long_sums_do_not_stall(shape, axis, run):
    assert_array_equal(run(lambda x: topi.sum(x, axis), np.ones(shape, np.float32)), 33554432)


def test_half_precision_sums_do_not_stall(run):
    total = run(topi.sum, np.ones(4096, np.float16))
    assert (total.dtype, total) == (np.float16, 4096)


@pytest.mark.parametrize("n", [3, 37])
def test_nan_is_not_lost_wherever_it_is(n, target):
    extremes = adjoin.jit(
        lambda x: (topi.max(x), topi.min(x), topi.argmax(x), topi.argmin(x), topi.nn.relu(x)), target=target
    )
    for place in range(n):
        x = np.linspace(2, 5, n, dtype=np.float32)
        x[place] = nan
        *reduced, rectified = extremes(x)
        assert_array_equal(reduced, [nan, nan, place, place])
        assert_array_equal(rectified, x)


@pytest.mark.parametrize("dynamic", [None, True])
def test_empty_rows_sum_to_zero(dynamic, run):
    assert_array_equal(run(lambda x: topi.sum(x, axis=1), np.ones((2, 0), np.float32), dynamic=dynamic), [0, 0])
