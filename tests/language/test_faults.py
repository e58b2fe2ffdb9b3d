"""Kinds of fault that other compilers have shipped, each as a small input with its right value."""

import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.runtime import host


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def gradient_of_sum(function):
    return lambda x: te.gradient(topi.sum(function(x)), [x])[0]


@pytest.fixture
def eager_threads():
    """A machine that shares even the least work among three threads."""
    with host.use_machine(replace(host.current_machine(), threads=3, task_work=1)):
        yield


def test_an_unselected_branch_gives_no_nan(run):
    def root(x):
        return te.compute(x.shape, lambda i: te.if_then_else(x[i] >= 0, x[i], te.sqrt(-x[i])))

    assert_array_equal(run(gradient_of_sum(root), f32(4, -4)), [1, -0.25])


def test_an_unselected_stage_gives_no_nan(run):
    def at_least_one(x):
        norms = topi.sqrt(topi.sum(x * x, axis=1))
        return topi.where(norms > 1, norms, 1)

    assert_allclose(run(gradient_of_sum(at_least_one), f32([6, 8], [0, 0])), [[0.6, 0.8], [0, 0]], rtol=1e-6)


def test_a_guarded_read_does_not_run(run):
    def padded(x):
        return te.compute((5,), lambda i: te.if_then_else(te.all(i >= 1, i <= 3), x[i - 1], 0))

    assert_array_equal(run(padded, f32(nan, 5, 6, 7, nan)[1:4]), [0, 5, 6, 7, 0])


def test_a_guarded_division_does_not_trap(run):
    assert_array_equal(run(lambda b: topi.where(b != 0, 6 // b, 0), i32(3, 0)), [2, 0])


def test_a_recomputed_product_finds_the_stored_maximum(run):
    c = 1 + 2.0**-12
    assert_array_equal(run(gradient_of_sum(lambda x: topi.max(c * x - 1)), f32(c, 0.5)), [c, 0])


def test_a_recomputed_function_finds_the_stored_maximum_in_any_lane(run, rng):
    for place in range(17):
        x = rng.uniform(-1, 1, 17).astype(np.float32)
        x[place] += 2
        dx = run(gradient_of_sum(lambda x: topi.max(topi.exp(x))), x)
        assert_allclose(dx, np.exp(x) * (np.arange(17) == place), rtol=1e-6)


def test_unrolled_state_is_not_overwritten_while_read(run):
    def steps(a, b, h):
        for _ in range(3):
            a, b = b, a + b
        return a, b, te.compute((3,), lambda i: h[(i + 2) % 3])

    a, b, h = run(steps, f32(1), f32(2), f32(1, 2, 3))
    assert (a.item(), b.item(), h.tolist()) == (5, 8, [3, 1, 2])


def test_a_constant_initial_state_does_not_cut_the_gradient(run):
    def steps(a):
        h = topi.zeros_like(a)
        for _ in range(3):
            h = a * h + 1
        return h, te.gradient(h, [a])[0]

    assert run(steps, np.float32(2)) == (7, 5)


def test_zeros_of_either_sign_are_distinct_constants(run):
    one = f32(1)
    assert_array_equal(run(lambda x: (x / 0.0, x / -0.0), one), [[inf], [-inf]])
    assert_array_equal([run(lambda x: x / 0.0, one), run(lambda x: x / -0.0, one)], [[inf], [-inf]])


@pytest.mark.parametrize("static", [(), ["c"]])
def test_arguments_that_compare_equal_are_not_cached_as_one(static, target):
    divide = adjoin.jit(lambda x, c: x / c, target=target, static=static)
    assert [divide(f32(1), 0.0).item(), divide(f32(1), -0.0).item()] == [inf, -inf]
    multiply = adjoin.jit(lambda x, c: x * c, target=target, static=static)
    results = [multiply(i32(3), 1), multiply(i32(3), 1.0)]
    assert [(y.dtype.name, y.item()) for y in results] == [("int32", 3), ("float64", 3)]


def test_inlining_keeps_every_rounding(run):
    def rounded(x, h):
        cast = te.compute((1,), lambda i: x[i].astype("float16").astype("float32") - 2048)
        return cast, x.astype("float16").astype("float32") - 2048, (h * h) / 400

    assert_array_equal(run(rounded, f32(2049), np.float16([400])), [[0], [0], [inf]])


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


def test_tanh_neither_overflows_nor_cancels_nor_clamps_nan(run):
    assert_array_equal(run(topi.tanh, f32(60, -60, 1e-8, nan)), f32(1, -1, 1e-8, nan))


@pytest.mark.parametrize("sigmoid", [topi.sigmoid, lambda x: 1 / (1 + topi.exp(-x))], ids=["built in", "spelled"])
def test_the_gradient_of_a_sigmoid_does_not_overflow(sigmoid, run):
    assert_array_equal(run(gradient_of_sum(sigmoid), f32(-200, 0, 200)), [0, 0.25, 0])


def test_a_polynomial_has_its_gradient_at_zero(run):
    def polynomial(w, x):
        k = te.reduce_axis((0, 3))
        value = te.compute((), lambda: te.sum(w[k] * x**k, axis=k))
        return value, te.gradient(value, [x])[0]

    assert run(polynomial, f32(4, 5, 6), np.float32(0)) == (4, 5)


def test_a_power_of_zero_does_not_depend_on_its_exponent(run):
    assert run(lambda a, b: te.gradient(a**b, [b])[0], np.float32(0), np.float32(3)) == 0


def test_the_gradient_of_a_product_does_not_divide(run):
    assert_array_equal(run(gradient_of_sum(topi.prod), f32(3, 0, 5)), [0, 15, 0])


def test_strided_reads_add_their_gradients(run):
    def adjoint(x, g):
        y = te.compute((2,), lambda i: x[2 * i] + 10 * x[2 * i + 1] + 100 * x[2 * i + 2])
        return te.gradient(y, [x], g)[0]

    assert_array_equal(run(adjoint, np.zeros(6, np.float32), f32(1, 2)), [1, 10, 102, 20, 200, 0])


def test_the_gradient_of_a_diagonal_is_diagonal(run):
    da = run(lambda a, g: te.gradient(te.compute((2,), lambda i: a[i, i]), [a], g)[0], f32([1, 2], [3, 4]), f32(4, 9))
    assert_array_equal(da, [[4, 0], [0, 9]])


@pytest.mark.parametrize("repeats", [1, 50_001])
def test_repeated_indices_add_their_gradients_in_parallel(repeats, run, eager_threads):
    def adjoint(x, p, g):
        return te.gradient(te.compute(p.shape, lambda i: x[p[i]]), [x], g)[0]

    dx = run(adjoint, f32(0, 0, 0), np.tile(i32(2, 0, 2), repeats), np.tile(f32(1, 10, 100), repeats))
    assert_array_equal(dx, np.multiply([10, 0, 101], repeats))


def test_division_of_negatives_floors(run):
    def divide(a, b, x):
        constants = [te.const(-7) // 2, te.const(-7) % 2, te.const(7, "int32") // -2, te.const(7, "int32") % -2]
        return a // b, a % b, topi.stack(constants), te.compute((3,), lambda i: x[(i - 1) % 3])

    results = run(divide, i32(-7, 7), i32(2, -2), f32(4, 5, 6))
    assert [y.tolist() for y in results] == [[-4, -4], [1, -1], [-4, 1, -4, -1], [6, 4, 5]]


@pytest.mark.parametrize("dynamic", [None, True])
def test_offsets_have_64_bits(dynamic, run):
    a = np.zeros((5, 2**30), np.uint8)  # untouched pages take no memory
    a[4, 5] = 7
    column = run(lambda a: te.compute((5,), lambda i: a[i, 5]), a, dynamic=dynamic)
    assert_array_equal(column, [0, 0, 0, 0, 7])


@pytest.mark.parametrize("dynamic", [None, True])
def test_empty_rows_sum_to_zero(dynamic, run):
    assert_array_equal(run(lambda x: topi.sum(x, axis=1), np.ones((2, 0), np.float32), dynamic=dynamic), [0, 0])


def test_a_reversed_input_is_read_in_its_own_order(run):
    assert_array_equal(run(lambda x: 2 * x, f32(1, 2, 3)[::-1]), [6, 4, 2])


def test_a_strided_output_is_written_in_place(target):
    x = te.placeholder((2,))
    y = topi.identity(x)
    matrix = np.ones((2, 2), np.float32)
    adjoin.build(te.create_schedule(y.op), [x, y], target)(f32(7, 8), matrix[:, 0])
    assert_array_equal(matrix, [[7, 1], [8, 1]])


def test_a_broadcast_head_acts_as_a_full_one(run):
    dx = run(lambda x, g: te.gradient(x * x, [x], g)[0], f32(1, 2, 3), np.broadcast_to(np.float32(5), (3,)))
    assert_array_equal(dx, [10, 20, 30])


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_an_output_that_overlaps_an_input_is_refused_untouched(shift, target):
    m, v = te.placeholder((3, 3), name="m"), te.placeholder((3,), name="v")
    y = m @ v
    multiply = adjoin.build(te.create_schedule(y.op), [m, v, y], target)
    memory = f32(1, 2, 3, 4, 5)
    with pytest.raises(adjoin.Error, match="overlaps the one for 'v'"):
        multiply(np.ones((3, 3), np.float32), memory[:3], memory[shift : shift + 3])
    assert_array_equal(memory, [1, 2, 3, 4, 5])


def test_a_parallel_sum_runs_in_a_child_forked_after_the_pool_started(eager_threads):
    total, ones = adjoin.jit(topi.sum), np.ones(2**20, np.float32)
    assert total(ones) == 2**20
    with warnings.catch_warnings(action="ignore"):  # Python warns about forking beside threads
        child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(60)  # a hang becomes a failure
            status = int(total(ones) != 2**20 or total(ones[1:]) != 2**20 - 1)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_parallel_sum_runs_from_two_python_threads_at_once(eager_threads):
    total = adjoin.jit(topi.sum)
    arrays = [np.full(2**20, value, np.float32) for value in (1, 2)]
    total(arrays[0])
    with ThreadPoolExecutor(2) as pool:
        sums = list(pool.map(lambda x: {total(x).item() for _ in range(100)}, arrays))
    assert sums == [{2**20}, {2**21}]


def test_racing_processes_share_a_cache_and_a_damaged_entry_is_rebuilt(tmp_path):
    script = (
        "import adjoin, numpy as np\n"
        "triple = adjoin.jit(lambda x: 3 * x)\n"
        "print([(y.dtype.name, y.tolist()) for y in (triple(np.float32([1, 2])), triple(np.float64([1, 2])))])"
    )

    def check(processes):
        environment = {**os.environ, "ADJOIN_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-W", "error", "-c", script]
        started = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(processes)]
        outputs = {process.communicate(timeout=120)[0].strip() for process in started}
        assert outputs == {b"[('float32', [3.0, 6.0]), ('float64', [3.0, 6.0])]"}

    check(8)
    written = {entry: entry.stat().st_mtime_ns for entry in tmp_path.iterdir()}
    check(1)
    assert {entry: entry.stat().st_mtime_ns for entry in tmp_path.iterdir()} == written
    damaged = min(written, key=lambda entry: entry.stat().st_size)
    contents = damaged.read_bytes()
    damaged.write_bytes(contents[: len(contents) // 2])
    check(1)
    assert damaged.stat().st_size == len(contents)


def test_a_deep_graph_needs_no_recursion(run):
    def chain(x):
        y = x
        for _ in range(5000):
            y = y + 1
        return y, te.gradient(topi.sum(y), [x])[0]

    assert sys.getrecursionlimit() <= 3000
    assert_array_equal(run(chain, f32(0, 0)), [[5000, 5000], [1, 1]])


def test_a_shared_graph_is_not_expanded(run):
    def doubled(x):
        def element(i):
            value = x[i]
            for _ in range(60):
                value = value + value
            return value

        y = x
        for _ in range(60):
            y = y + y
        z = te.compute(x.shape, element)
        return y, z, *(te.gradient(topi.sum(result), [x])[0] for result in (y, z))

    assert_array_equal(run(doubled, f32(1)), 2.0**60)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("how", ["factor", "nparts", "twice", "tile", "vector", "parallel"])
def test_a_split_with_a_remainder_counts_each_point_once(how, symbolic):
    x = te.placeholder((te.var("m"), te.var("n")) if symbolic else (7, 23), "int32")
    k = te.reduce_axis((0, x.shape[1]))
    y = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k, dtype="int32"))
    schedule = te.create_schedule(y.op)
    stage = schedule[y]
    k_outer, k_inner = stage.split(k, nparts=5) if how == "nparts" else stage.split(k, factor=8)
    i_outer, i_inner = stage.split(y.op.axis[0], factor=3)
    if how == "twice":
        stage.split(k_inner, factor=3)
    elif how == "tile":
        stage.reorder(i_outer, k_outer, i_inner, k_inner)
    elif how == "vector":
        stage.vectorize(k_inner)
    elif how == "parallel":
        stage.parallel(i_outer)
    bits = (np.arange(1, 8)[:, None] << np.arange(23)).astype(np.int32)
    out = np.full(9, -1, np.int32)
    adjoin.build(schedule, [x, y])(bits, out[1:8])
    assert_array_equal(out, [-1, *bits.sum(axis=1), -1])
