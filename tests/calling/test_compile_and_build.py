"""`compile` and `build`. A built function that raises leaves its caller's arrays as they were."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import BoundsError, NaNError
from tests.support.arrays import f32, numbers

# compile and build


def test_compile_gives_a_list_and_takes_numbers_for_rank_zero_inputs(target):
    x, scale, count = te.placeholder((2,)), te.placeholder(()), te.placeholder((), "int32")
    function = adjoin.compile([x, scale, count], x * scale + count, target)
    for given in [(0.5, 1), (np.float32(0.5), np.int32(1)), (np.array(0.5, np.float32), 1)]:
        [y] = function(numbers(2), *given)
        assert y.tolist() == [1.5, 2]


def test_one_array_may_be_passed_for_several_inputs(target):
    a, b, x = te.placeholder((3,)), te.placeholder((3,)), numbers(3)
    y, out = a * b, np.empty(3, np.float32)
    adjoin.build(te.create_schedule(y.op), [a, b, y], target)(x, x, out)
    assert_array_equal(out, [1, 4, 9])


def test_build_fills_outputs_in_any_place_including_intermediate_stages(target):
    x = te.placeholder((te.var("n"),))
    squares = x * x
    total = topi.sum(squares)
    function = adjoin.build(te.create_schedule(total.op), [total, x, squares], target, name="norm")
    for n in (0, 3, 40):
        out, middle = np.full((), np.nan, np.float32), np.full(n, np.nan, np.float32)
        function(out, numbers(n), middle)
        assert_array_equal(middle, numbers(n) ** 2)
        assert out == middle.sum()


def test_an_output_can_give_a_size(target):
    y = te.compute((te.var("n"),), lambda i: i * i)
    out = np.empty(4, np.int64)
    adjoin.build(te.create_schedule(y.op), [y], target)(out)
    assert_array_equal(out, [0, 1, 4, 9])


def test_views_that_interleave_do_not_overlap(target):
    x = te.placeholder((3,))
    y, memory = -x, numbers(6)
    adjoin.build(te.create_schedule(y.op), [x, y], target)(memory[::2], memory[1::2])
    assert_array_equal(memory, [1, -1, 3, -3, 5, -5])


# Processes


@pytest.mark.parametrize("has_placeholder_head", [False, True])
def test_gradients_that_equal_the_head_can_be_outputs(has_placeholder_head, target):
    a, b, given = (te.placeholder((3,)) for _ in range(3))
    head = given if has_placeholder_head else topi.identity(given)
    gradients = te.gradient(a + b, [a, b, a], head)
    outputs = np.zeros((3, 3), np.float32)
    adjoin.build(te.create_schedule([g.op for g in gradients]), [given, *gradients], target)(numbers(3), *outputs)
    assert_array_equal(outputs, [numbers(3)] * 3)


@pytest.mark.parametrize("n", [37, 70_001])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_an_index_out_of_bounds_leaves_every_output(n, is_symbolic, target, rng):
    size = te.var("n") if is_symbolic else n
    x, ids = te.placeholder((size,), name="x"), te.placeholder((size,), "int32", name="ids")
    outputs = [2 * x, topi.take(x, ids), te.scatter((size,), x, lambda i: ids[i])]
    function = adjoin.build(te.create_schedule(outputs), [x, ids, *outputs], target)
    values, order = rng.standard_normal(n, np.float32), rng.permutation(n).astype(np.int32)
    results = np.full((3, n), 7, np.float32)
    with pytest.raises(BoundsError):
        function(values, np.append(order[1:], np.int32(n)), *results)
    assert_array_equal(results, 7)
    function(values, order, *results)
    assert_array_equal(results, [2 * values, values[order], values[np.argsort(order)]])


def test_a_nan_that_is_reported_leaves_the_output(target, monkeypatch):
    monkeypatch.setenv("ADJOIN_CHECK_NAN", "1")
    x = te.placeholder((3,), name="x")
    y, out = topi.sqrt(x), np.full(3, 7, np.float32)
    with pytest.raises(NaNError):
        adjoin.build(te.create_schedule(y.op), [x, y], target)(np.float32([4, -1, 9]), out)
    assert_array_equal(out, 7)


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_an_output_that_overlaps_an_input_is_refused_untouched(shift, target):
    m, v = te.placeholder((3, 3), name="m"), te.placeholder((3,), name="v")
    y = m @ v
    multiply = adjoin.build(te.create_schedule(y.op), [m, v, y], target)
    memory = f32(1, 2, 3, 4, 5)
    with pytest.raises(adjoin.Error, match="overlaps the one for 'v'"):
        multiply(np.ones((3, 3), np.float32), memory[:3], memory[shift : shift + 3])
    assert_array_equal(memory, [1, 2, 3, 4, 5])
