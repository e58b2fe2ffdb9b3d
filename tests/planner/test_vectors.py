"""Vector loads and stores of every form give the right elements, and touch no others."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.runtime import host, native
from tests.support.fences import fenced, guarded
from tests.support.plans import plan, planned, rules_of
from tests.support.processors import as_processor, can_run

# Each works on an axis and on an array of positions alike.
PATTERNS = {
    "repeat": lambda i: i // 2,
    "late repeat": lambda i: (i + 3) // 4 - 1,
    "swap": lambda i: i // 2 * 4 + 1 - i,
    "skip": lambda i: i + i // 2,
    "stride": lambda i: 3 * i - 2,
    "backward": lambda i: 20 - i // 2,
}


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize(("length", "count"), [(7, 13), (50, 99), (120, 70)])
def test_a_read_in_a_pattern_stays_inside_its_array(name, length, count, dtype, symbolic):
    def picked(x, like):
        def element(i):
            at = PATTERNS[name](i)
            return te.if_then_else(te.all(at >= 0, at < x.shape[0]), x[at], 0)

        return te.compute(like.shape, element)

    x, at = np.arange(1, length + 1).astype(dtype), PATTERNS[name](np.arange(count))
    want = np.where((at >= 0) & (at < length), x[at.clip(0, length - 1)], 0)
    function = adjoin.jit(picked, dynamic=symbolic or None)
    for at_end in (False, True):
        np.testing.assert_array_equal(function(fenced(x, at_end), np.zeros(count)), want)


@pytest.mark.parametrize("dtype", ["int8", "float16", "bool"])
@pytest.mark.parametrize("shape", [(16, 64), (37, 53)])
def test_narrow_elements_are_transposed(shape, dtype, symbolic, rng):
    x = fenced(rng.integers(0, 3 if dtype == "bool" else 100, shape).astype(dtype), at_end=True)
    np.testing.assert_array_equal(adjoin.jit(topi.transpose, dynamic=symbolic or None)(x), x.T)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "length"), [(33, 5), (1000, 10), (4099, 21)])
def test_turned_rows_come_back_in_their_places(rows, length, dtype, rng):
    def both(x, scale, head):
        y = topi.softmax(x * scale)
        return y, *te.gradient(y, [x, scale], head)

    x, scale, head = (rng.standard_normal(s).astype(dtype) for s in ((rows, length), (length,), (rows, length)))
    y = np.exp(x.astype(np.float64) * scale)
    y /= y.sum(1, keepdims=True)
    inner = y * (head - (head * y).sum(1, keepdims=True))
    function = adjoin.jit(both)
    for at_end in (False, True):
        results = function(*(fenced(array, at_end) for array in (x, scale, head)))
        for got, want in zip(results, (y, inner * scale, (inner * x).sum(0)), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=30 * np.finfo(dtype).eps * abs(want).max())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("length", [136, 144, 152, 153])
def test_streamed_rows_are_written_to_their_ends(length, dtype, symbolic, rng):
    x, row = (rng.integers(0, 100, shape).astype(dtype) for shape in [(5, length), length])
    with host.use_machine(replace(host.current_machine(), streaming_bytes=1)):
        np.testing.assert_array_equal(adjoin.jit(lambda x, row: x + row, dynamic=symbolic or None)(x, row), x + row)


@pytest.mark.parametrize(("dtype", "processor"), [("float16", "host"), ("float32", "host"), ("float64", "avx2")])
def test_rows_that_start_anywhere_in_a_line_are_streamed_whole(dtype, processor, symbolic, rng):
    if not can_run("avx2"):
        pytest.skip("only AVX2 and later can rotate a vector")

    def results(np, x, row):
        y = x + row
        return y, np.concatenate([y, x * row], 1), np.stack([x - row, x], -1), x - np.max(x, 0)[None]

    machine = replace(host.current_machine(), streaming_bytes=1, task_work=1, threads=3, l2_bytes=2048)
    with host.use_machine(machine if processor == "host" else as_processor(processor, machine)):
        function = adjoin.jit(lambda x, row: results(adjoin.numpy, x, row), dynamic=symbolic or None)
        for length in range(2, 100) if symbolic else [45, 333]:
            x, row = (rng.integers(0, 10, shape).astype(dtype) for shape in [(19, length), length])
            for got, want in zip(function(x, row), results(np, x, row), strict=True):
                assert_array_equal(got, want)
        assert x.itemsize < 4 or "perm" in function.source(x, row)


@pytest.mark.parametrize("ids", ["random", "one", "sorted"])
def test_a_worker_adds_the_rows_that_it_owns_in_their_order(ids, rng):
    x, choices = rng.standard_normal((777, 37), np.float32), rng.integers(0, 2111, 777)
    at = {"random": choices, "one": choices * 0 + 2110, "sorted": np.sort(choices)}[ids]
    want = np.zeros((2111, 37), np.float32)
    np.add.at(want, at, x)
    with host.use_machine(replace(host.current_machine(), task_work=1, threads=3)):
        function = adjoin.jit(lambda y, x, at: y.at[at].add(x))
        assert_array_equal(function(np.zeros_like(want), x, at), want)
        assert "owned ranges" in function.explain(want, x, at) and "llvm.prefetch" in function.source(want, x, at)


def test_a_zero_adjoint_stays_zero_in_a_fused_sum(rng):
    x, head = rng.integers(1, 9, (2, 70, 40)).astype(np.float32)
    want = np.delete(x * head, [3, 5], axis=0).sum(0)
    x[3], x[5], head[3], head[5] = np.inf, np.nan, 0, 0
    gradient = adjoin.jit(lambda x, w, head: te.gradient(x * w, [w], head)[0])
    np.testing.assert_array_equal(gradient(x, x[0], head), want)


@pytest.mark.parametrize("kind", ["sum", "max", "argmax"])
@pytest.mark.parametrize("shape", [(1300, 7, 10), (9, 3, 37), (2**21, 2, 9)])
def test_a_reduction_over_short_runs_on_either_side_of_its_results(shape, kind, rng):
    x = rng.integers(0, 2 if shape[0] > 10_000 else 1000, shape, np.int16).astype(np.float32)
    want = getattr(np, kind)(x.transpose(1, 0, 2).reshape(shape[1], -1).astype(np.float64), 1)
    got = adjoin.jit(lambda x: getattr(topi, kind)(x, (0, 2)))(fenced(x, at_end=True))
    np.testing.assert_array_equal(got, want)


def test_an_accumulator_across_a_tile_of_symbolic_length_has_room_for_a_whole_vector(rng):
    x, y = (rng.integers(0, 9, shape, np.uint32) for shape in [(100, 70), (64, 70)])
    machine = replace(host.current_machine(), vector_bytes=64, threads=2, l1_bytes=256, l2_bytes=8192)
    with host.use_machine(machine), guarded():
        least = adjoin.jit(lambda x, y: topi.min(topi.einsum("nb,ab->an", x, y), 0), dynamic=True)(x, y)
    assert_array_equal(least, (y @ x.T).min(0))


def test_a_masked_load_under_a_masked_sum_stays_masked(rng):
    x, w, k = te.placeholder((48, 65), "float64"), te.placeholder((4,), "float64"), te.reduce_axis((0, 4))
    y = te.compute((48, 64), lambda i, j: te.sum(x[i, j + k - 1] * w[k], axis=k, where=te.all(j + k > 0, j + k < 66)))
    image, taps = rng.standard_normal((48, 65)), rng.standard_normal(4)
    with host.use_machine(replace(host.current_machine(), vector_bytes=16, threads=3, task_work=1)), guarded():
        [got] = adjoin.compile([x, w], [y])(image, taps)
    assert_allclose(got, [np.correlate(np.pad(row, 1), taps) for row in image], atol=1e-12)


@pytest.mark.skipif(not can_run("avx2"), reason="needs a processor with AVX2")
@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_a_mask_that_is_partly_constant_keeps_its_loads_masked_under_avx2(dtype):
    x = te.placeholder((3, 9), dtype)
    y = te.compute(x.shape, lambda i, j: x[i, j])
    schedule = te.create_schedule(y.op)
    outer, inner = schedule[y].split(y.op.axis[0], factor=2)
    schedule[y].parallel(outer)
    schedule[y].vectorize(schedule[y].fuse(inner, y.op.axis[1]))
    with host.use_machine(as_processor("avx2", host.current_machine())):
        function = adjoin.build(schedule, [x, y])
    data, got = fenced(np.arange(27, dtype=dtype).reshape(3, 9), at_end=True), np.zeros((3, 9), dtype)
    function(data, got)
    np.testing.assert_array_equal(got, data)


def test_indices_are_checked_once_however_many_stages_meet_them(rng):
    def loss(table, other, at):
        return te.compute((len(at), 5), lambda i, j: table[at[i], j] * other[at[i], j]).sum()

    function, table = adjoin.jit(adjoin.grad(loss, (0, 1))), rng.standard_normal((9, 5))
    kernels, _ = planned(function, table, table, np.arange(7))
    assert sum(".check" in name for kernel in kernels for name in kernel.stored) == 1
    for other, at in (table, [0, 9]), (table[:8], [0, 8]):
        with pytest.raises(adjoin.errors.BoundsError):
            function(table, other, np.array(at))


@pytest.mark.parametrize(("run", "dtype"), [(3, "float64"), (10, "float32"), (7, "float16")])
def test_short_runs_of_a_contiguous_axis_are_reduced_in_whole_vectors(run, dtype, symbolic, rng):
    def centred(x):
        runs = x.reshape(2, -1, 9, run)
        return (runs - runs.max((1, 3), keepdims=True)).reshape(x.shape) * x, runs.sum((1, 3)), runs.argmax(1)

    x = rng.integers(-3, 4, (2, 71, 9 * run)).astype(dtype)
    with host.use_machine(replace(host.current_machine(), task_work=1, threads=3)), guarded():
        function = adjoin.jit(centred, dynamic={"x": (None, "n", None)} if symbolic else None)
        for got, want in zip(function(x), centred(x), strict=True):
            assert_array_equal(got, want)
        assert {"sum.runs", "max.runs"} <= {name for kernel in planned(function, x)[0] for name in kernel.stored}


@pytest.mark.parametrize(("count", "dtype"), [(2, "float32"), (3, "float64"), (4, "int16")])
def test_formulas_that_take_turns_along_a_row_are_stored_together(count, dtype, symbolic, rng):
    def rotated(np, x, w):
        parts = [x[:, (at + 1) % count :: count] * w + at for at in range(count)]
        return np.stack(parts, -1).reshape(x.shape)

    x, w = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(5, 37 * count), 37])
    function = adjoin.jit(lambda x, w: rotated(adjoin.numpy, x, w), dynamic={"x": ("n", None)} if symbolic else None)
    with guarded():
        assert_array_equal(function(x, w), rotated(np, x, w))
    assert "compute pieces together" in function.explain(x, w)


def test_the_gradient_of_pairwise_distances_has_no_vector_over_the_coordinates(rng):
    x, y = rng.standard_normal((150, 3), np.float32), rng.standard_normal((211, 3), np.float32)
    weights = rng.standard_normal((150, 211), np.float32)
    function = adjoin.jit(adjoin.grad(lambda x, y, w: (topi.exp(-((x[:, None] - y) ** 2).sum(2)) * w).sum(), (0, 1)))
    apart = (x[:, None] - y).astype(float)
    slopes = -2 * apart * (np.exp(-(apart**2).sum(2)) * weights)[..., None]
    for got, want in zip(function(x, y, weights), (slopes.sum(1), -slopes.sum(0)), strict=True):
        assert_allclose(got, want, atol=1e-5)
    sums = [kernel for kernel in planned(function, x, y, weights)[0] if "sum" in kernel.stored]
    assert sums and all(3 not in kernel.vectors(name).values() for kernel in sums for name in kernel.stored)


@pytest.mark.parametrize("processor", [name for name in ("avx2", "baseline") if can_run(name)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32", "int64"])
def test_every_second_third_or_fourth_element_is_read_in_windows_that_end_with_the_array(dtype, processor, rng):
    def picks(np, x):
        return [x[start::step] for step in (2, 3, 4) for start in (0, step - 1)] + [np.repeat(x, 2)[::3]]

    with host.use_machine(as_processor(processor, host.current_machine())), guarded():
        for length in (12, 96, 157):
            x = rng.integers(0, 2 if dtype == "bool" else 200, length).astype(dtype)
            for got, want in zip(adjoin.jit(lambda x: picks(adjoin.numpy, x))(x), picks(np, x), strict=True):
                assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(("length", "dtype"), [(2, "float32"), (3, "float32"), (3, "float64"), (5, "float32")])
def test_a_small_matrix_and_a_function_on_each_short_row_give_each_lane_a_row(length, dtype, rng):
    def both(x, matrix, head):
        y, back = adjoin.vjp(lambda x, matrix: topi.tanh(topi.exp(x @ matrix)), x, matrix)
        return y, *back(head)

    x, matrix, head = (rng.uniform(-1, 1, (rows, length)).astype(dtype) for rows in (1003, length, 1003))
    e = np.exp(x.astype(float) @ matrix)
    inner, function = head * e / np.cosh(e) ** 2, adjoin.jit(both)
    with guarded():
        for got, want in zip(function(x, matrix, head), (np.tanh(e), inner @ matrix.T, x.T @ inner), strict=True):
            assert_allclose(got, want, rtol=0, atol=100 * np.finfo(dtype).eps * abs(want).max())
    if (length, dtype) == (3, "float32"):
        assert "transpose short rows" in rules_of(plan(both, x, matrix, head)[0])


@pytest.mark.parametrize("factor", [2, 3])
def test_a_pixel_shuffle_gathers_nothing(factor, rng):
    def shuffled(x):
        return x.reshape(2, factor, factor, 5, 37).transpose(0, 3, 1, 4, 2).reshape(2, 5 * factor, 37 * factor)

    x, function = rng.standard_normal((2 * factor**2, 5, 37), np.float32), adjoin.jit(shuffled)
    with guarded():
        assert_array_equal(function(x), shuffled(x))
    assert "gather" not in function.source(x)


@pytest.mark.skipif(not can_run("avx2"), reason="needs a processor with AVX2")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_under_avx2_conditions_are_combined_in_whole_lanes_and_choose_no_masked_store(dtype, rng):
    x = rng.integers(0, 9, (40, 256)).astype(dtype)
    x[rng.random(x.shape) < 0.02] = np.nan
    machine, function = as_processor("avx2", host.current_machine()), adjoin.jit(lambda x: x.argmin(0))
    with host.use_machine(machine):
        assert_array_equal(function(x), x.argmin(0), strict=True)
        text = native.assembly(function.source(x), machine)
    assert "vpacksswb" not in text and "maskmov" not in text


@pytest.mark.parametrize("processor", ["host", *(name for name in ("avx2", "baseline") if can_run(name))])
@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "float64"])
def test_a_gather_reads_only_the_lanes_that_are_wanted(dtype, processor, symbolic, rng):
    def picks(x, ids):
        def unless_outside(i):
            return te.if_then_else(te.all(ids[i] >= 0, ids[i] < x.shape[0]), x[ids[i], 3], x[0, 0])

        return te.compute(ids.shape, unless_outside), x[:, 6], x[ids % x.shape[0], 0]

    x, ids = rng.integers(0, 2 if dtype == "bool" else 999, (43, 7)).astype(dtype), rng.integers(-20, 60, 75, np.int32)
    wanted = np.where((ids >= 0) & (ids < 43), x[ids % 43, 3], x[0, 0]), x[:, 6], x[ids % 43, 0]
    machine = host.current_machine()
    with host.use_machine(machine if processor == "host" else as_processor(processor, machine)), guarded():
        for got, want in zip(adjoin.jit(picks, dynamic=symbolic or None)(x, ids), wanted, strict=True):
            assert_array_equal(got, want, strict=True)


def test_the_gradient_of_many_taps_in_a_python_loop_is_added_in_blocks():
    x, count = np.full((1 << 21) + 20, 0.1, np.float32), 1 << 21
    slopes = adjoin.grad(lambda k, x: sum(x[at : at + count] * k[at] for at in range(20)).sum())(np.ones(20, "f"), x)
    assert_allclose(slopes, count * float(x[0]), rtol=1e-5)


@pytest.mark.parametrize("shape", [(3, 130, 67), (2, 70, 333)])
def test_a_large_transpose_is_cut_into_tiles_on_both_its_axes(shape, rng):
    x = rng.standard_normal(shape, np.float32)
    with host.use_machine(replace(host.current_machine(), l2_bytes=1 << 15, task_work=1)), guarded():
        assert_array_equal(adjoin.jit(lambda x: (2 * x).transpose(0, 2, 1))(x), 2 * x.transpose(0, 2, 1))
    [kernel], _ = plan(lambda x: x + x.T, (2000, 2000))
    assert len(kernel.part.tiles) == 2


def test_with_symbolic_sizes_workers_own_the_rows_of_a_large_scatter():
    def bags(table, weights, ids):
        out, back = adjoin.vjp(lambda table, weights: (table[ids] * weights[..., None]).sum(1), table, weights)
        return out, *back(out)

    kernels, scratch = plan(bags, (30_000, 96), (4099, 27), np.zeros((4099, 27), np.int32), dynamic=True)
    assert "worker" in {kernel.parallel for kernel in kernels} and scratch < 30_000 * 96 * 4
