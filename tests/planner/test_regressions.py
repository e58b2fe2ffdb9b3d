"""Faults that Adjoin has had, each cut down to a small case."""

import mmap
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.ir import index
from adjoin.ir.dtypes import FLOAT32, FLOAT64
from adjoin.ir.expr import Var
from adjoin.loops.tree import Block, Buffer
from adjoin.runtime import host, memory, native
from adjoin.schedule.nests.cluster import cluster_nests
from adjoin.schedule.nests.nest import Nest
from tests.support.fences import fenced, guarded
from tests.support.processors import as_processor, can_run


def test_a_cluster_that_has_joined_another_is_not_joined_again():
    four, i = index.of(4), Var("i", index.of(4))
    wide, narrow = Buffer("wide", (four,), FLOAT64, 0), Buffer("narrow", (four,), FLOAT32, 1)

    def copying(*sources):
        return Nest((i,), tuple(Block((Buffer("copy", (four,), x.dtype),), (i,), (x(i),)) for x in sources))

    # In the second round `c` takes `b` along to `a`, with which it shares more. Its next candidate is that of `b`.
    a, b, c = nests = [copying(wide), copying(narrow), copying(wide, narrow)]
    assert cluster_nests(nests, lambda earlier, own: earlier == [b], lambda earlier, own: True) == [[a, b, c]]


STRIDED_LOOP = """
define void @fill(ptr %out, i64 %stride, i64 %n) nounwind {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %offset = mul i64 %i, %stride
  %at = getelementptr i32, ptr %out, i64 %offset
  store i32 1, ptr %at
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


def test_only_a_module_with_very_many_symbolic_products_skips_strength_reduction():
    def loop_multiplies(products):
        unused = "".join(f"  %p{at} = mul i64 %n, %n\n" for at in range(products))
        text = native.assembly(STRIDED_LOOP.replace("entry:\n", f"entry:\n{unused}"), host.processor())
        return "mul" in text or "madd" in text

    assert [loop_multiplies(products) for products in (100, 2000, 100)] == [False, True, False]


@pytest.mark.parametrize("dynamic", [None, True])
def test_the_gradient_of_a_product_is_right_on_either_side_of_each_level_of_its_tree(dynamic, rng):
    gradient = adjoin.jit(lambda x: te.gradient(topi.prod(x), [x])[0], dynamic=dynamic)
    for n in (8, 9, 256, 257, 2**18, 2**18 + 1):
        x = rng.uniform(0.99, 1.01, n)
        assert_allclose(gradient(x), np.prod(x) / x, rtol=1e-9)


@pytest.mark.parametrize("columns", [40, 4000], ids=["on the stack", "in scratch"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_parallel_loop_of_one_iteration_keeps_its_temporaries(nested, columns, rng):
    x = te.placeholder((1, columns))
    t = te.compute(x.shape, lambda i, j: x[i, j] * 2)
    y = te.compute(x.shape, lambda i, j: t[i, columns - 1 - j])
    s = te.create_schedule(y.op)
    for axis in y.op.axis[: 1 + nested]:
        s[y].parallel(axis)
    s[t].compute_at(s[y], y.op.axis[0])
    values, out = rng.standard_normal((1, columns), np.float32), np.empty((1, columns), np.float32)
    with host.use_machine(replace(host.current_machine(), threads=3)):
        adjoin.build(s, [x, y])(values, out)
    assert_array_equal(out, 2 * values[:, ::-1])


def test_a_reducer_with_no_gradient_names_the_function_that_gives_one():
    x, k = te.placeholder((3,)), te.reduce_axis((0, 3))
    y = te.compute((), lambda: te.comm_reducer(te.hypot, lambda dtype: 0)(x[k], axis=k))
    with pytest.raises(adjoin.Error, match=r"with adjoin\.custom_gradient"):
        te.gradient(y, [x])


def test_ml_dtypes_is_imported_only_once_bfloat16_is_used():
    script = (
        "import sys, adjoin, numpy as np\n"
        "adjoin.jit(lambda x: x * 0.5 + np.float32(1))(np.float16([2]))\n"
        "print('ml_dtypes' in sys.modules)\n"
        "[y] = adjoin.jit(lambda x: x.astype('bfloat16'))(np.float32([257]))\n"
        "print(y.dtype, adjoin.jit(lambda x: x * y)(np.float32(2)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    assert output.split() == ["False", "bfloat16", "512.0"]


def test_a_jitted_function_serves_wherever_a_function_does():
    double, step = adjoin.jit(lambda x: 2 * x), adjoin.jit(lambda total, x: (total + x, total))
    halved = adjoin.custom_gradient(double, lambda output, inputs, head: [head / 2])
    x = np.float32([1, 2, 3])
    assert adjoin.jit(double, dynamic=True)(x).tolist() == [2, 4, 6]
    assert adjoin.jit(lambda x: adjoin.scan(step, 0.0, x)[1])(x).tolist() == [0, 1, 3]
    assert adjoin.jit(lambda x: te.gradient(halved(x), [x], x)[0])(x).tolist() == [0.5, 1, 1.5]


def test_an_accumulator_across_a_tile_of_symbolic_length_has_room_for_a_whole_vector(rng):
    x, y = (rng.integers(0, 9, shape, np.uint32) for shape in [(100, 70), (64, 70)])
    machine = replace(host.current_machine(), vector_bytes=64, threads=2, l1_bytes=256, l2_bytes=8192)
    with host.use_machine(machine), guarded():
        least = adjoin.jit(lambda x, y: topi.min(topi.einsum("nb,ab->an", x, y), 0), dynamic=True)(x, y)
    assert_array_equal(least, (y @ x.T).min(0))


def test_a_large_block_is_reused_by_a_python_that_has_no_name_for_madv_free(monkeypatch):
    monkeypatch.delattr(mmap, "MADV_FREE", raising=False)
    monkeypatch.setattr(memory, "_pool", memory._Pool())
    allocate = memory.aligned_allocator(2 * memory.MAX_IDLE_BYTES)
    allocate()
    monkeypatch.delattr(memory, "_map_block")
    assert allocate().nbytes == 2 * memory.MAX_IDLE_BYTES


def test_a_stage_with_fused_loops_needs_no_more_room_inside_another_than_it_has_elements(symbolic, rng):
    shape = (2, 1000, 3, 3)
    x = te.placeholder([te.var(f"n{axis}") for axis in range(4)] if symbolic else shape)
    t = te.compute(x.shape, lambda *at: x[at] * 2)
    y = te.compute(x.shape, lambda *at: t[at] + 1)
    s = te.create_schedule(y.op)
    s[t].fuse(*t.op.axis[1:])
    s[t].compute_at(s[y], y.op.axis[0])
    values, out = rng.standard_normal(shape, np.float32), np.empty(shape, np.float32)
    with mock.patch.object(memory, "aligned_allocator", wraps=memory.aligned_allocator) as allocator, guarded():
        adjoin.build(s, [x, y])(values, out)
    assert_array_equal(out, 2 * values + 1)
    assert allocator.call_args.args[0] < values.nbytes


def test_a_masked_load_under_a_masked_sum_stays_masked(rng):
    x, w, k = te.placeholder((48, 65), "float64"), te.placeholder((4,), "float64"), te.reduce_axis((0, 4))
    y = te.compute((48, 64), lambda i, j: te.sum(x[i, j + k - 1] * w[k], axis=k, where=te.all(j + k > 0, j + k < 66)))
    image, taps = rng.standard_normal((48, 65)), rng.standard_normal(4)
    with host.use_machine(replace(host.current_machine(), vector_bytes=16, threads=3, task_work=1)), guarded():
        [got] = adjoin.compile([x, w], [y])(image, taps)
    assert_allclose(got, [np.correlate(np.pad(row, 1), taps) for row in image], atol=1e-12)


def test_equal_pieces_of_a_reshape_keep_their_places(rng):
    x = rng.standard_normal((3, 65, 48, 2))
    doubled = adjoin.jit(lambda x: topi.concatenate([topi.reshape(x, (3, 3120, 2))] * 2, 1))
    assert_array_equal(doubled(x), np.concatenate([x.reshape(3, 3120, 2)] * 2, 1))


def test_a_scheduled_step_reads_one_output_of_a_pair_that_the_rules_plan(rng):
    xs = te.placeholder((6, 3, 7), "int64")
    state = te.placeholder((6, 3), "int64")
    first = te.compute((1, 3), lambda _, i: xs[0, i, 0])
    k = te.reduce_axis((0, 7))
    both = te.comm_reducer(
        lambda a, b: (a[0] + b[0], te.max(a[1], b[1])), lambda *dtypes: (te.const(0, "int64"), te.const(0, "int64"))
    )
    _, largest = te.compute((6, 3), lambda t, i: both((xs[t, i, k], xs[t, i, k] ^ state[t - 1, i]), axis=k))
    update = te.compute((6, 3), lambda t, i: largest[t, i] + 1)
    result = te.scan(first, update, state)
    schedule = te.create_schedule(result.op)
    schedule[update].unroll(update.op.axis[1])

    data = rng.integers(0, 50, (6, 3, 7))
    want, got = [data[0, :, 0]], np.zeros((6, 3), np.int64)
    for row in data[1:]:
        want.append((row ^ want[-1][:, None]).max(1) + 1)
    adjoin.build(schedule, [xs, result])(data, got)
    np.testing.assert_array_equal(got, want)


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


@pytest.mark.parametrize("length", [1, 3, 50])
def test_a_symbolic_temporary_that_only_a_proof_bounds_is_not_put_on_the_stack(length, rng):
    x, start = te.placeholder((te.var("n"),)), te.placeholder((17,))
    joined = topi.concatenate([start, x[-3:], x[-3:]], 0)
    y = joined * 2
    schedule = te.create_schedule(y.op)
    schedule[joined].compute_root()
    schedule[y].split(y.op.axis[0], factor=4)

    data, first = (rng.standard_normal(size, np.float32) for size in (length, 17))
    want = np.concatenate([first, data[-3:], data[-3:]]) * 2
    got = np.zeros_like(want)
    adjoin.build(schedule, [x, start, y])(data, first, got)
    assert_array_equal(got, want)
