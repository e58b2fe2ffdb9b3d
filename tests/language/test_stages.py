"""Stages: their sizes, their conditions, their indices from data, and scatters."""

import copy

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from tests.support.arrays import INTEGERS, assert_all_equal, f32, i32, whole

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


def test_a_guarded_read_does_not_run(run):
    def padded(x):
        return te.compute((5,), lambda i: te.if_then_else(te.all(i >= 1, i <= 3), x[i - 1], 0))

    assert_array_equal(run(padded, f32(nan, 5, 6, 7, nan)[1:4]), [0, 5, 6, 7, 0])


def test_a_guarded_division_does_not_trap(run):
    assert_array_equal(run(lambda b: topi.where(b != 0, 6 // b, 0), i32(3, 0)), [2, 0])


def test_unrolled_state_is_not_overwritten_while_read(run):
    def steps(a, b, h):
        for _ in range(3):
            a, b = b, a + b
        return a, b, te.compute((3,), lambda i: h[(i + 2) % 3])

    a, b, h = run(steps, f32(1), f32(2), f32(1, 2, 3))
    assert (a.item(), b.item(), h.tolist()) == (5, 8, [3, 1, 2])
