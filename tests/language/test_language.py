"""The `te` language, its dtypes and its numeric rules."""

import copy
import itertools
import operator

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.ir import graph

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]


def whole(rng, *shape, dtype=np.float32):
    """Small whole numbers, whose sums and products are exact in any order."""
    return rng.integers(-9, 10, shape).astype(dtype)


def assert_all_equal(got, want):
    for at, (mine, theirs) in enumerate(zip(got, want, strict=True)):
        assert mine.shape == np.shape(theirs), f"result {at}"
        assert_array_equal(mine, theirs, err_msg=f"result {at}")


# Stages


def test_a_tensor_describes_itself():
    n = te.var("n")
    x = te.placeholder((n, 3), np.float64, name="x")
    k = te.reduce_axis((0, 3))
    y = te.compute(n, lambda row: te.sum(x[row, k], axis=k), name="y")
    assert (x.name, x.dtype, x.ndim, x.shape) == ("x", "float64", 2, (n, 3))
    assert (y.op.name, repr(y.op.axis), repr(y.op.reduce_axis)) == ("y", "[row]", "[k]")
    assert y.op.input_tensors[0] is x and y.op.output(0) is y
    assert repr(x) == "the float64 tensor 'x' of shape (n, 3)"
    assert te.placeholder(np.array([2, 3])).shape == (2, 3) and te.placeholder(4).dtype == "float32"
    assert copy.deepcopy({"x": x})["x"] is x and {x: 1, y: 2}[y] == 2


def test_an_element_has_several_spellings(run, rng):
    def spellings(x):
        return [
            te.compute((5, 3), lambda i, j: x[j, i]),
            te.compute((5, 3), lambda i, j: x(j, i)),
            te.compute((5, 3), lambda i, j: x[j][i]),
            te.compute((5, 3), lambda *i: x[i[::-1]]),
            te.compute((5, 3), lambda i, j, source=x: source[j, i]),
            te.compute((5, 3), x.T),
        ]

    x = whole(rng, 3, 5)
    assert_all_equal(run(spellings, x), [x.T] * 6)


def test_a_stage_may_have_several_outputs_of_different_dtypes(run, rng):
    x = whole(rng, 19)
    got = run(lambda x: te.compute(x.shape, lambda i: (x[i] * 2, x[i] > 0, i, 1.5)), x)
    assert [y.dtype.name for y in got] == ["float32", "bool", "int64", "float32"]
    assert_all_equal(got, [x * 2, x > 0, np.arange(19), np.full(19, 1.5)])


def test_rank_zero_tensors_and_single_elements_mix_with_anything(run, rng):
    table = whole(rng, 7)

    def mixed(x, s):
        inside = te.compute(x.shape, lambda i: x[i] * s + s[()] + s())
        return inside, x[-1], x[0] * x, x[2] * table, table - x[2], te.compute((), lambda: s + x[1])

    x, s = whole(rng, 7), np.float32(3)
    assert_all_equal(run(mixed, x, s), [x * s + 2 * s, x[-1], x[0] * x, x[2] * table, table - x[2], s + x[1]])


def test_sizes_are_expressions(target, rng):
    n, m = te.var("n"), te.var("m")
    x, y = te.placeholder((2 * n + 1,)), te.placeholder((n, m))
    outputs = [
        te.compute((n,), lambda i: x[2 * i] + x[2 * i + 2]),
        te.compute((n * m,), lambda i: y[i // m, i % m]),
        te.compute((te.min(n, m),), lambda i: y[i, i]),
        te.compute(((m + 1) // 2,), lambda i: i * n),
        topi.sum(y) / m,
    ]
    function = adjoin.compile([x, y], outputs, target)
    for rows, columns in [(0, 2), (1, 1), (5, 4), (3, 32)]:
        a, b = whole(rng, 2 * rows + 1), whole(rng, rows, columns)
        want = [a[:-1:2] + a[2::2], b.ravel(), np.diag(b), np.arange((columns + 1) // 2) * rows, b.sum() / columns]
        assert_all_equal(function(a, b), want)


def test_sizes_axes_and_operations_have_the_attributes_of_tvm():
    n, k = te.var("n"), te.reduce_axis((2, 7))
    x = te.placeholder((n, 7))
    total, peak = te.compute((n,), lambda i: (te.sum(x[i, k], axis=k), te.max(x[i, k], axis=k)))
    assert (
        x.shape[1].value == x.shape[1] == 7 and repr(x.shape) == "(n, 7)" and x.shape[1].astype("int8").dtype == "int8"
    )
    assert (te.const(2.5, "float32").value, k.dom.min.value, k.dom.extent.value) == (2.5, 2, 5)
    assert total.op.axis[0].dom.extent.node is n.node
    assert peak.op.num_outputs == 2 and total.op.output(peak.value_index) is peak
    with pytest.raises(adjoin.Error, match="n has no attribute 'value'"):
        _ = n.value


def test_constants_take_their_dtype(run):
    def constants():
        lists = te.const([1.5, 2]), te.const([[1], [2]]), te.const([0.1], "float64"), te.const([True])
        limits = te.min_value("int8"), te.max_value("uint64"), te.min_value("float16"), te.max_value("bool")
        return te.const(2), te.const(2.5), te.const(True), te.const(7, "uint8"), *lists, *limits

    assert [(y.dtype.name, y.tolist()) for y in run(constants)] == [
        *[("int64", 2), ("float64", 2.5), ("bool", True), ("uint8", 7)],
        *[("float64", [1.5, 2]), ("int64", [[1], [2]]), ("float64", [0.1]), ("bool", [True])],
        *[("int8", -128), ("uint64", 2**64 - 1), ("float16", -inf), ("bool", True)],
    ]


def test_every_function_of_te_works_on_elements_as_on_tensors(run, rng):
    binary = {"atan2": "atan2", "copysign": "copysign", "hypot": "hypot", "power": "power", "fmod": "mod"}
    binary |= {"floordiv": "floor_divide", "floormod": "floor_mod", "max": "maximum", "min": "minimum"}
    unary = sorted(set(te.__all__) & set(topi.__all__) - {*binary, "all", "any", "cast", "clip", "prod", "sum"})

    def both(a, b):
        def element(i):
            return [getattr(te, name)(a[i]) for name in unary] + [getattr(te, name)(a[i], b[i]) for name in binary]

        tensors = [getattr(topi, name)(a) for name in unary] + [getattr(topi, name)(a, b) for name in binary.values()]
        return te.compute(a.shape, element), tensors

    assert len(unary) > 30
    assert_all_equal(*run(both, *rng.uniform(-2, 2, (2, 21)).astype(np.float32)))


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


# Selection, and indices from data


def test_conditions_are_tested_in_order(run):
    def conditions(x, p):
        return [
            te.compute((5,), lambda i: te.all(i < 3, x[i] > 1)),
            te.compute((5,), lambda i: te.any(i >= 3, x[i] > 1)),
            te.compute((5,), lambda i: (i != 0) & (i <= 3) & (x[i - 1] > 1)),
            te.compute((4,), lambda i: te.if_then_else(te.all(p[i] >= 0, p[i] < 3), x[p[i]], -1)),
            te.compute((4,), lambda i: te.if_then_else(te.any(p[i] < 0, p[i] > 2), -1, x[p[i]])),
        ]

    got = run(conditions, np.float32([2, 1, 3]), np.int64([2, -(2**40), 2**40, 0]))
    assert_all_equal(got, [[1, 0, 1, 0, 0], [1, 0, 1, 1, 1], [0, 1, 0, 1, 0], [3, -1, -1, 2], [3, -1, -1, 2]])


def test_a_stage_is_evaluated_only_where_it_is_needed(run):
    def difference(x):
        back = te.compute((4,), lambda i: x[i] - x[i - 1])
        return back[1:], te.compute((4,), lambda i: te.if_then_else(i > 0, back[i], 0))

    assert_all_equal(run(difference, np.float32([1, 2, 4, 8])), [[1, 2, 4], [0, 1, 2, 4]])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_indices_come_from_data_of_any_integer_dtype(dtype, run, rng):
    def gather(x, p):
        return te.compute((37,), lambda i: x[p[i]]), te.compute((37,), lambda i: x[p[p[i] % 37] + 1]), x[p[0]]

    top = min(np.iinfo(dtype).max, 255)
    x, p = whole(rng, 300), rng.integers(0, top, 37).astype(dtype)
    assert_all_equal(run(gather, x, p), [x[p], x[p[p % 37] + 1], x[p[0]]])


def test_arithmetic_on_a_narrow_index_wraps_before_it_indexes(run):
    got = run(lambda x, p: te.compute((2,), lambda i: x[p[i] + 10]), np.arange(300), np.uint8([250, 5]))
    assert_array_equal(got, [4, 15])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_scatter_combines_what_meets_and_leaves_the_rest_zero(dtype, run, rng):
    x, ids = whole(rng, 11, 3, dtype=dtype), rng.choice([0, 2, 5], 11)
    got = run(lambda x, p: [te.scatter((6, 3), x, lambda i, j: (p[i], j), c) for c in ("sum", "max", "min")], x, ids)
    assert [y.dtype for y in got] == [f(x).dtype for f in (np.sum, np.max, np.min)]
    want = [[f(x[ids == row], axis=0) if row in ids else [0] * 3 for row in range(6)] for f in (np.sum, np.max, np.min)]
    assert_all_equal(got, want)


def test_a_scatter_treats_infinities_and_nan_as_data(run):
    x, ids = np.float32([-inf, inf, 1, nan, 2]), np.int32([0, 1, 2, 2, 2])
    got = run(lambda x, p: [te.scatter((4,), x, p, combine) for combine in ("max", "min")], x, ids)
    assert_all_equal(got, [[-inf, inf, nan, 0]] * 2)


def test_a_scatter_takes_computed_indices_and_counts_bools(run, rng):
    def scatters(x):
        return [
            te.scatter((5, 5), x, lambda i: (i, i)),
            te.scatter((3,), x, lambda i: i // 2),
            te.scatter((), x, lambda i: ()),
            te.scatter((2,), x > 0, lambda i: i % 2),
            te.scatter((2,), x[:0], lambda i: i),
        ]

    x = whole(rng, 5)
    want = [np.diag(x), np.add.reduceat(x, [0, 2, 4]), x.sum(), [sum(x[::2] > 0), sum(x[1::2] > 0)], [0, 0]]
    assert_all_equal(run(scatters, x), want)


# Whole tensors


def test_basic_slices_follow_numpy(run, rng):
    s = np.s_
    keys = [s[1], s[-1, 2], s[1:], s[:, ::2], s[..., ::-1], s[None, 1:3, ..., None], s[:, 9:], s[-9:9, -1, 4:0:-3]]
    keys += [s[...], s[2:1], s[np.int64(1), :, np.int8(-2)], s[:, -9::-1], s[:, 9:-9:-2]]
    x = whole(rng, 3, 4, 5)
    assert_all_equal(run(lambda x: [x[key] for key in keys], x), [x[key] for key in keys])


def test_slices_of_a_symbolic_axis_follow_numpy(target):
    def slices(x, y):
        n, m = x.shape[0], y.shape[0]
        return [x[1:] - x[:-1], x[:4], x[-4:], x[::-2], x[1::3], x[n // 2 :], x[n - 3 :], x[:m], x[-m:], x[:-m]]

    function = adjoin.jit(slices, target=target, dynamic={"x": ("n",), "y": ("m",)})
    for n, m in [(1, 1), (2, 1), (3, 3), (7, 2), (40, 9)]:
        x, y = np.arange(n) ** 2, np.zeros(m)
        assert_all_equal(function(x, y), slices(x, y))


def test_a_tensor_unpacks_along_its_first_axis(run, rng):
    x = whole(rng, 3, 4)
    assert_all_equal(run(lambda x: [*x, sum(x) / len(x)], x), [*x, sum(x) / 3])


ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.pow]
BITWISE = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.mark.parametrize("other", [3, np.int32(3), np.int32([[1], [4]])], ids=["int", "scalar", "array"])
def test_operators_work_with_the_tensor_on_either_side(other, run):
    def operations(x):
        pairs = [f(*pair) for f in ARITHMETIC + BITWISE + COMPARISONS for pair in ((x, other), (other, x))]
        return [*pairs, -x, +x, ~x, abs(1 - x), *divmod(x, other)]

    x = np.arange(1, 8, dtype=np.int32)
    got, want = run(operations, x), operations(x)
    assert [y.dtype for y in got] == [y.dtype for y in want]
    assert_all_equal(got, want)


def test_numpy_scalars_meet_axes_as_python_numbers_do(run):
    two, half = np.int64(2), np.float32(0.5)
    got = run(lambda x: te.compute((3,), lambda i: (x[two * i], x[two - i], two > i, half * x[i])), np.arange(5))
    assert_all_equal(got, [[0, 2, 4], [2, 1, 0], [True, True, False], [0, 0.5, 1]])


def newton_steps(m, x, i, count):
    """Towards the t for which the row's exponentials add up to 4. Each step reads the last one three times."""
    t = 0.0
    for _ in range(count):
        total, slope = m.total(lambda k, t=t: m.exp(x[i, k] * t)), m.total(lambda k, t=t: x[i, k] * m.exp(x[i, k] * t))
        t = m.choose(abs(total - 4) < 1e-3, t, t - (total - 4) / slope)
    return t


class InPython:
    exp = staticmethod(np.exp)

    def __init__(self, length):
        self.length = length

    def total(self, term):
        return sum(term(k) for k in range(self.length))

    def choose(self, condition, a, b):
        return a if condition else b


class InStages(InPython):
    exp, choose = staticmethod(te.exp), staticmethod(te.if_then_else)

    def total(self, term):
        k = te.reduce_axis((0, 5))
        return te.sum(term(k), axis=k, where=k < self.length)


@pytest.mark.parametrize("wrap", [operator.pos, te.stop_gradient])
def test_reductions_that_are_nested_many_times_over_are_shared(wrap, run, rng):
    def solved(x, rows, lengths):
        def element(i):
            return te.if_then_else(rows[i] >= 0, wrap(newton_steps(InStages(lengths[i]), x, rows[i], 12)), -1)

        y = te.compute(rows.shape, element)
        assert len(graph.stages([y.node])) < 3 * 12  # a copy for each reader would make over 3**12
        return y

    x, rows, lengths = rng.uniform(0.5, 1, (3, 5)), np.int32([2, -1, 0, 1]), np.int32([3, 2, 5, 2])
    want = [newton_steps(InPython(n), x, row, 12) if row >= 0 else -1 for row, n in zip(rows, lengths, strict=True)]
    assert_allclose(run(solved, x, rows, lengths), want, rtol=1e-12)


def test_reductions_nest_deeper_than_python_recurses():
    x, value = te.placeholder((2,), "int64"), 0
    for _ in range(1100):
        k = te.reduce_axis((0, 2))
        value = te.max(x[k] + value, axis=k)
    y = te.compute((), lambda: value)
    assert adjoin.compile([x], [y], "reference")(np.array([3, -5])) == [3300]


def test_a_condition_excuses_the_reads_of_a_reduction_in_a_later_condition(run, rng):
    def picked(x, rows):
        j, k = te.reduce_axis((0, 5)), te.reduce_axis((0, 5))

        def element(i):
            total, peak = te.sum(x[rows[i], j], axis=j), te.max(x[rows[i], k], axis=k)
            above_mean = te.sum(x[rows[i], k], axis=k, where=5 * x[rows[i], k] > total)
            return [te.if_then_else(rows[i] >= 0, y, 99) for y in (te.if_then_else(total > 0, peak, 77), above_mean)]

        return te.compute(rows.shape, element)

    x, rows = whole(rng, 6, 5), np.int32([4, -1, 0, 1, 2, 3, -7, 5])
    peaks = [99 if r < 0 else x[r].max() if x[r].sum() > 0 else 77 for r in rows]
    assert_all_equal(run(picked, x, rows), [peaks, [99 if r < 0 else x[r][x[r] > x[r].mean()].sum() for r in rows]])


def test_a_reduction_is_not_repeated_along_the_axis_of_one_around_it(run, rng):
    def shifted(x):
        def element(i):
            j, k = te.reduce_axis((0, 5)), te.reduce_axis((0, i))
            return te.sum(x[i, k] - te.max(x[i - 1, j], axis=j), axis=k)  # an empty sum excuses row -1

        y = te.compute((5,), element)
        assert all(len(stage.shape) == 1 for stage in graph.stages([y.node]) if stage.reducer)
        return y

    x = whole(rng, 5, 5)
    assert_array_equal(run(shifted, x), [(x[i, :i] - x[i - 1].max()).sum() for i in range(5)])


@pytest.mark.parametrize("spelling", ["step", "states"])
def test_a_scan_may_nest_a_reduction_in_one_that_its_state_limits(spelling, run, rng):
    def element(h, w, i):
        j, k = te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
        return te.sum(h(k) * te.sum(w[i, j] * h(j), axis=j), axis=k, where=h(k) > 0) - w[i, i]

    def last_and_slope(first, w):
        if spelling == "step":
            last, _ = adjoin.scan(lambda h, _: (te.compute((3,), lambda i: element(h, w, i)), None), first, length=3)
        else:
            state = te.placeholder((4, 3), "float64")
            update = te.compute((4, 3), lambda t, i: element(lambda k: state[t - 1, k], w, i))
            last = te.scan(first[None], update, state)[3]
        return last, te.gradient(last, [first])[0]

    h = first = np.array([0.5, -0.3, 0.2])
    w, jacobian = rng.normal(size=(3, 3)) - np.eye(3), np.eye(3)
    for _ in range(3):
        jacobian = (h[h > 0].sum() * w + np.outer(w @ h, h > 0)) @ jacobian
        h = h[h > 0].sum() * (w @ h) - w.diagonal()
    for got, want in zip(run(last_and_slope, first, w), (h, jacobian), strict=True):
        assert_allclose(got, want, rtol=1e-10)


def test_axes_and_cuts_may_be_numpy_vectors_or_ranges(run, rng):
    x, order = whole(rng, 4, 2, 3), np.argsort([2, 0, 1])
    splits = range(1, 3), np.array(2), np.array([3])

    def moved(x):
        return [topi.transpose(x, order), *(y for cuts in splits for y in topi.split(x, cuts))]

    want = [x.transpose(1, 2, 0), x[:1], x[1:2], x[2:], x[:2], x[2:], x[:3], x[3:]]
    assert_all_equal(run(moved, x), want)


def test_a_list_of_integers_keeps_every_bit(run):
    keys = [[0x9E3779B97F4A7C15, 3], [2**64 - 1, 2**53 + 1]]
    got, none = run(lambda x: [te.const(keys, "uint64"), topi.take(x, [])], np.ones(2))
    assert got.tolist() == keys and none.shape == (0,)


def test_a_range_between_typed_constants_does_not_wrap(run):
    ends = [(5, 3, 1, "uint8"), (5, 1, -2, "uint8"), (-100, 100, 70, "int8")]
    got = run(lambda: [topi.arange(te.const(a, t), te.const(b, t), step, "int32") for a, b, step, t in ends])
    assert [y.tolist() for y in got] == [list(range(a, b, step)) for a, b, step, _ in ends]


def test_divmod_takes_a_tensor_on_either_side(run):
    x = np.int32([-5, 2, 9])
    assert_all_equal(run(lambda x: [*divmod(x, 4), *divmod(7, x)], x), [*divmod(x, 4), *divmod(7, x)])


def test_matmul_follows_numpy(run, rng):
    shapes = [((5,), (5,)), ((3, 5), (5,)), ((5,), (2, 5, 3)), ((7, 5), (5, 19)), ((2, 1, 3, 5), (4, 5, 2))]
    pairs = [(whole(rng, *a), whole(rng, *b)) for a, b in [*shapes, ((3, 0), (0, 2))]]
    captured = whole(rng, 2, 5)
    got = run(lambda pairs: [*(a @ b for a, b in pairs), captured @ pairs[0][0], pairs[0][0] @ captured.T], pairs)
    assert_all_equal(got, [*(a @ b for a, b in pairs), *[captured @ pairs[0][0]] * 2])


# Dtypes

PROMOTIONS = """
    bool uint8 uint8,  bool float16 float16,  int8 int64 int64,  int8 uint8 int16,  uint8 int32 int32,
    int16 uint16 int32,  int8 uint32 int64,  uint8 uint64 uint64,  int64 float16 float16,  uint64 bfloat16 bfloat16,
    int64 float32 float32,  float16 bfloat16 float32,  bfloat16 float32 float32,  float32 float64 float64
"""


@pytest.mark.parametrize("row", PROMOTIONS.split(","), ids=lambda row: "-".join(row.split()))
@pytest.mark.parametrize("shape", [(), (2,)])
def test_tensors_of_any_rank_promote_as_in_pytorch(row, shape):
    first, second, want = row.split()
    a, b = te.placeholder((2,), first), te.placeholder(shape, second)
    joined = topi.concatenate([a, topi.reshape(b, [-1])])
    assert {y.dtype for y in (a + b, b * a, topi.where(a > 0, a, b), topi.maximum(a, b), joined)} == {want}


@pytest.mark.parametrize("dtype", DTYPES)
def test_numbers_sizes_and_axes_are_weak(dtype):
    n = te.var("n")
    x = te.placeholder((n,), dtype)
    with_integer = "int64" if dtype == "bool" else dtype
    with_float = dtype if dtype in FLOATS else "float32"
    by_axis = te.compute((n,), lambda i: x[i] * i)
    assert {y.dtype for y in (x + 1, x * np.int64(2))} == {with_integer}
    assert {y.dtype for y in (x * n, by_axis)} == {dtype if dtype in (*FLOATS, "uint64") else "int64"}
    total = dtype if dtype in FLOATS else np.zeros(1, dtype).sum().dtype.name
    assert {y.dtype for y in (topi.sum(x), topi.prod(x))} == {total}
    assert {y.dtype for y in (x * 0.5, x * np.float64(2), x / 2, x / x, topi.exp(x), topi.mean(x))} == {with_float}
    assert {y.dtype for y in (topi.max(x), topi.abs(x), topi.floor(x))} == {dtype}
    assert ((x > 1).dtype, topi.argmax(x).dtype) == ("bool", "int64")


def test_a_weak_float_keeps_its_precision_until_it_meets_a_dtype(run):
    got = run(lambda x, rate: (x * 0.1, x * (rate / 3), te.compute((2,), lambda i: x[i] * (i / 3))), np.ones(2), 0.1)
    assert_all_equal(got, [[0.1, 0.1], [0.1 / 3, 0.1 / 3], [0, 1 / 3]])


def test_a_comparison_with_an_integer_out_of_range_is_exact(run):
    def compare(small, large):
        return small < 300, small == 300, small > -1, small == -212, large > -1, large == -1, large < 2**64 - 1

    got = run(compare, np.uint8([44]), np.uint64([2**64 - 1]))
    assert [y.item() for y in got] == [True, False, True, False, True, False, False]


def test_bools_add_as_or_and_multiply_as_and(run):
    def operations(a, b):
        return [a + b, a * b, a & b, a | b, a ^ b, ~a, *(f(a, b) for f in COMPARISONS)]

    a, b = np.array(list(itertools.product([False, True], repeat=2))).T
    got = run(operations, a, b)
    assert {y.dtype.name for y in got} == {"bool"}
    assert_all_equal(got, operations(a, b))


@pytest.mark.parametrize("source", DTYPES)
def test_every_dtype_casts_to_every_other(source, run):
    x = np.array([0, 1, 2, 100]).astype(source)
    got = run(lambda x: [x.astype(dtype) for dtype in DTYPES], x)
    assert [y.dtype.name for y in got] == DTYPES
    assert_all_equal(got, [x.astype(np.float64).astype(dtype) for dtype in DTYPES])


# Numeric rules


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
