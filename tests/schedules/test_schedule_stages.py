"""The primitives that fuse loops, move stages and add them; and schedules of gradients, scatters and scans."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import BoundsError, ScheduleError
from adjoin.runtime import host, memory
from tests.support.arrays import whole
from tests.support.fences import guarded
from tests.support.plans import planned, rules
from tests.support.schedule_cases import assert_fills, extents, horner, loops_around, only, pipeline, shapes

pytestmark = pytest.mark.usefixtures("three_threads")


def fuse_ragged_parts(stage, i, j):
    (_, i_inner), (j_outer, _) = stage.split(i, 4), stage.split(j, 8)
    stage.parallel(stage.fuse(i_inner, j_outer))


def lanes_across_ragged_parts(stage, i, j):
    _, _, i_inner, j_inner = stage.tile(i, j, 3, 4)
    stage.vectorize(stage.split(stage.fuse(i_inner, j_inner), 8)[1])


FUSIONS = {
    "whole": lambda stage, i, j: stage.parallel(stage.fuse(i, j)),
    "then split": lambda stage, i, j: stage.vectorize(stage.split(stage.fuse(i, j), 16)[1]),
    "tiles": lambda stage, i, j: stage.parallel(stage.fuse(*stage.tile(i, j, 4, 16)[:2])),
    "ragged parts": fuse_ragged_parts,
    "lanes across ragged parts": lanes_across_ragged_parts,
    "nothing": lambda stage, i, j: stage.parallel(stage.fuse()),
    "unrolled": lambda stage, i, j: stage.unroll(stage.split(j, 4)[1]),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_fused_loops_visit_each_element_once(name, symbolic, rng):
    m, n = extents(symbolic)
    x, k = te.placeholder((m, n, 3)), te.reduce_axis((0, 3))
    y = te.compute((m, n), lambda i, j: te.sum(x[i, j, k], axis=k))
    s = te.create_schedule(y.op)
    FUSIONS[name](s[y], *y.op.axis)
    function = adjoin.build(s, [x, y])
    for values in (whole(rng, *shape, 3) for shape in shapes(symbolic)):
        assert_fills(function, [values], values.sum(2))


@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.parametrize("factor_axis", [0, 1])
def test_rfactor_lets_threads_share_a_sum(part, factor_axis, symbolic, rng):
    p = pipeline(extents(symbolic))
    loops = only(p, p.y).split(p.k, 16)
    partial = p.s.rfactor(p.y, loops[part], factor_axis)
    p.s[partial].parallel(partial.op.axis[factor_axis])
    assert re.search(r"parallel for k\.(outer|inner)", adjoin.lower(p.s, [p.x, p.y]))
    function = adjoin.build(p.s, [p.x, p.y])
    for x in (whole(rng, *shape) for shape in shapes(symbolic)):
        assert_fills(function, [x], (x * x + 1).sum(1))


def test_rfactor_keeps_half_precision_partials_wide():
    x, k = te.placeholder((4100,), "float16"), te.reduce_axis((0, 4100))
    y = te.compute((), lambda: te.sum(x[k], axis=k))
    s, out = te.create_schedule(y.op), np.empty((), np.float16)
    assert s.rfactor(y, s[y].split(k, factor=2049)[0]).dtype == "float32"
    adjoin.build(s, [x, y])(np.ones(4100, np.float16), out)
    assert out == 4100


def test_rfactor_of_an_argmax_still_finds_the_first_maximum():
    x = te.placeholder((23,))
    y = topi.argmax(x)
    search = y if y.op.reduce_axis else y.op.input_tensors[0]
    s, out = te.create_schedule(y.op), np.empty((), y.dtype)
    s.rfactor(search, s[search].split(search.op.reduce_axis[0], 4)[1])
    adjoin.build(s, [x, y])(np.float32([0] * 7 + [1] * 16), out)
    assert out == 7


def test_a_textbook_matrix_product(symbolic, rng):
    m, n, depth = (te.var(name) for name in "mnd") if symbolic else (13, 37, 10)
    a, b, k = te.placeholder((m, depth), name="a"), te.placeholder((depth, n), name="b"), te.reduce_axis((0, depth))
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")
    s = te.create_schedule(c.op)
    panel = s.cache_read(b, "local.UB", [c])
    total = s.cache_write(c, "local")
    rows, columns, _, _ = s[c].tile(*c.op.axis, 4, 16)
    s[c].parallel(rows)
    s[total].compute_at(s[c], columns)
    outer, inner = s[total].split(k, 4)
    s[total].reorder(outer, total.op.axis[0], inner, total.op.axis[1])
    s[total].unroll(inner)
    s[total].vectorize(total.op.axis[1])
    s[panel].compute_at(s[total], outer)
    text = adjoin.lower(s, [a, b, c])
    assert re.search(r"allocate b\.local\.UB: float32\[4, 16\] in local\.UB", text)
    assert re.search(r"allocate c\.local: float32\[4, 16\] in local", text)
    assert "unrolled for k.inner in range(4)" in text
    assert s[c].op.input_tensors == [total] and c.op.input_tensors == [a, b]
    left, right = whole(rng, 13, 10), whole(rng, 10, 37)
    assert_fills(adjoin.build(s, [a, b, c]), [left, right], left @ right)


def test_a_stage_with_fused_loops_takes_no_more_than_its_region(rng):
    x = te.placeholder((40, 48, 64), name="x")
    y = x * 2
    s = te.create_schedule(y.op)
    staged = s.cache_read(x, "local", [y])
    outer, inner = zip(*(s[y].split(axis, by) for axis, by in zip(y.op.axis, (2, 3, 8), strict=True)), strict=True)
    s[y].reorder(*outer, *inner)
    s[staged].compute_at(s[y], outer[-1])
    s[staged].split(s[staged].fuse(*staged.op.axis), 16)
    assert "allocate x.local: float32[2, 3, 8]" in adjoin.lower(s, [x, y])
    values = whole(rng, 40, 48, 64)
    assert_fills(adjoin.build(s, [x, y]), [values], values * 2)


def test_a_stage_is_stored_or_inlined_as_asked(rng):
    x = te.placeholder((23,), name="x")
    cheap = te.compute((23,), lambda i: x[i] + 1, name="cheap")
    costly = te.compute((23,), lambda i: te.floor(te.exp(te.tanh(cheap[i]))), name="costly")
    y = te.compute((21,), lambda i: costly[i] + costly[i + 2], name="y")
    s = te.create_schedule(y.op)
    assert re.findall(r"allocate (\w+)", adjoin.lower(s, [x, y])) == ["costly"]
    s[cheap].compute_root()
    s[costly].compute_inline()
    assert re.findall(r"allocate (\w+)", adjoin.lower(s, [x, y])) == ["cheap"]
    function, values = adjoin.build(s, [x, y]), whole(rng, 23)
    assert any(kernel.vectors("cheap") for kernel in planned(function)[0])
    steps = np.floor(np.exp(np.tanh(values + 1)))
    assert_fills(function, [values], steps[:21] + steps[2:])


def test_cached_indices_are_still_checked():
    x, ids = te.placeholder((5,), name="x"), te.placeholder((9,), "int32")
    y = te.compute((9,), lambda i: x[ids[i]])
    s = te.create_schedule(y.op)
    s[s.cache_read(ids, "local", [y])].compute_at(s[y], s[y].split(y.op.axis[0], 4)[0])
    function, values = adjoin.build(s, [x, ids, y]), np.arange(5, dtype=np.float32)
    assert_fills(function, [values, np.int32([4, 3, 2] * 3)], np.float32([4, 3, 2] * 3))
    with pytest.raises(BoundsError, match="'x'"):
        function(values, np.int32([0] * 8 + [5]), np.empty(9, np.float32))


def test_the_scatter_of_a_gradient_is_shared_only_along_the_axes_that_it_keeps(rng):
    x, ids, head = te.placeholder((5, 37)), te.placeholder((9,), "int32"), te.placeholder((9, 37))
    [dx] = te.gradient(te.compute((9, 37), lambda i, j: x[ids[i], j]), [x], head)
    s, [column], [row] = te.create_schedule(dx.op), dx.op.axis, dx.op.reduce_axis
    with pytest.raises(ScheduleError, match="threads would write the same element"):
        s[dx].parallel(row)
    outer, inner = s[dx].split(column, 8)
    s[dx].reorder(outer, row, inner)
    s[dx].parallel(outer)
    s[dx].vectorize(inner)
    assert loops_around(adjoin.lower(s, [ids, head, dx]), r".* \+= ")[0].startswith("parallel for")
    rows, g, want = rng.integers(0, 5, 9, np.int32), whole(rng, 9, 37), np.zeros((5, 37))
    np.add.at(want, rows, g)
    assert_fills(adjoin.build(s, [ids, head, dx]), [rows, g], want)


def test_a_scheduled_maximum_scatter_leaves_zero_where_nothing_reaches():
    x = te.placeholder((7,))
    y = te.scatter((4,), x, lambda i: i % 3, combine="max")
    s = te.create_schedule(y.op)
    s[y].unroll(y.op.reduce_axis[0])
    assert_fills(adjoin.build(s, [x, y]), [-np.arange(1, 8, dtype=np.float32)], np.float32([-1, -2, -3, 0]))


class Recurrence:
    """`h[t] = tanh(h[t - 1] @ w + x[t])`."""

    def __init__(self, steps=6):
        self.x, self.w = te.placeholder((steps, 5, 19), name="x"), te.placeholder((19, 19), name="w")
        self.state, self.k = te.placeholder((steps, 5, 19), name="state"), te.reduce_axis((0, 19), name="k")
        x, w, state, k = self.x, self.w, self.state, self.k
        self.init = te.compute((1, 5, 19), lambda _, b, j: x[0, b, j], name="init")
        self.mixed = te.compute(x.shape, lambda t, b, j: te.sum(state[t - 1, b, k] * w[k, j], axis=k), name="mixed")
        self.update = te.compute(x.shape, lambda t, b, j: te.tanh(self.mixed[t, b, j] + x[t, b, j]), name="update")
        self.h = te.scan(self.init, self.update, state)
        self.s = te.create_schedule(self.h.op)

    def check(self, rng):
        x, w = rng.standard_normal((6, 5, 19), np.float32), rng.standard_normal((19, 19), np.float32) / 4
        want, out = [x[0].astype(np.float64)], np.empty_like(x)
        for row in x[1:]:
            want.append(np.tanh(want[-1] @ w + row))
        adjoin.build(self.s, [self.x, self.w, self.h])(x, w, out)
        assert_allclose(out, want, atol=1e-5)
        return adjoin.lower(self.s, [self.x, self.w, self.h])


def test_the_stages_of_a_step_run_inside_the_time_loop(symbolic, rng):
    r = Recurrence(te.var("steps") if symbolic else 6)
    _, batch, column = r.update.op.axis
    r.s[r.update].parallel(batch)
    r.s[r.update].vectorize(r.s[r.update].split(column, 8)[1])
    r.s[r.mixed].compute_at(r.s[r.update], batch)
    r.s[r.s.cache_read(r.state, "local", [r.mixed])].compute_at(r.s[r.mixed], r.mixed.op.axis[1])
    r.s[r.init].parallel(r.init.op.axis[1])
    loops = loops_around(r.check(rng), r"allocate mixed: float32\[1, 1, 19\]")
    assert re.fullmatch(r"forward for t in .*, parallel for b\w* in range\(5\)", ", ".join(loops))


def test_the_other_stages_of_a_scheduled_step_are_planned(rng):
    r = Recurrence()
    r.s[r.update].parallel(r.update.op.axis[1])
    r.check(rng)
    assert "register tiles" in rules(adjoin.build(r.s, [r.x, r.w, r.h]))


def test_a_step_takes_rfactor_and_cache_write(rng):
    r = Recurrence()
    r.s.rfactor(r.mixed, r.s[r.mixed].split(r.k, 4)[1])
    r.s[r.s.cache_write(r.update, "local")].compute_at(r.s[r.update], r.update.op.axis[0])
    assert "mixed.rf" in r.check(rng)


def test_the_step_of_adjoin_scan_is_scheduled_beside_its_gradient(rng):
    xs, steps = te.placeholder((7, 21), name="xs"), []

    def step(h, x):
        steps.append(te.compute((21,), lambda j: h[j] * 2 + x[j], name="next"))
        return steps[-1], None

    last, _ = adjoin.scan(step, topi.full((21,), "float32", 0), xs)
    [dxs] = te.gradient(topi.sum(last), [xs])
    s = te.create_schedule([last.op, dxs.op])
    s[steps[-1]].parallel(s[steps[-1]].split(steps[-1].op.axis[0], 8)[0])
    assert loops_around(adjoin.lower(s, [xs, last, dxs]), r"next\[")[1] == "parallel for j.outer in range(3)"
    values, weights = whole(rng, 7, 21), 2.0 ** np.arange(7)[::-1]
    assert_fills(adjoin.build(s, [xs, last, dxs]), [values], weights @ values, np.outer(weights, np.ones(21)))


SCAN_REFUSALS = {
    "split time": (lambda r, t, b: r.s[r.update].split(t, 2), "time of a scan"),
    "share time": (lambda r, t, b: r.s[r.update].parallel(t), "time of a scan"),
    "vectorize time": (lambda r, t, b: r.s[r.update].vectorize(t), "time of a scan"),
    "fuse time": (lambda r, t, b: r.s[r.update].fuse(t, b), "time of a scan"),
    "move time in": (lambda r, t, b: r.s[r.update].reorder(b, t), "time of a scan"),
    "inline a state": (lambda r, t, b: r.s[r.update].compute_inline(), "a later step of its scan needs it"),
    "leave the step": (lambda r, t, b: r.s[r.mixed].compute_at(r.s[r.h], r.h.op.axis[0]), "at every step"),
    "go back a step": (lambda r, t, b: r.s[r.update].compute_at(r.s[r.mixed], r.k), "does not depend on it"),
}


@pytest.mark.parametrize("name", SCAN_REFUSALS)
def test_a_schedule_cannot_break_the_order_of_the_steps(name):
    r, (mistake, pattern) = Recurrence(), SCAN_REFUSALS[name]
    with pytest.raises(ScheduleError, match=pattern):
        mistake(r, *r.update.op.axis[:2])
        adjoin.lower(r.s, [r.x, r.w, r.h])


REFUSALS = {
    "fuse out of order": (lambda p: p.s[p.t].fuse(p.j, p.i), "directly inside"),
    "fuse two kinds": (lambda p: p.s[p.y].fuse(p.r, p.k), "some are reduction axes"),
    "fuse a parallel loop": (lambda p: (p.s[p.t].parallel(p.i), p.s[p.t].fuse(p.i, p.j)), "Fuse it first"),
    "tile one axis": (lambda p: p.s[p.t].tile(p.i, p.i, 2, 2), "one axis twice"),
    "unroll the vector": (lambda p: (p.s[p.t].vectorize(p.j), p.s[p.t].unroll(p.j)), "it is the vector"),
    "unroll too far": (lambda p: [p.s[p.t].unroll(axis) for axis in (p.i, p.j)], "at most 1024 copies"),
    "inline a sum": (lambda p: p.s[p.y].compute_inline(), "it is a reduction"),
    "loops of an inlined stage": (lambda p: (p.s[p.t].compute_inline(), p.s[p.t].split(p.i, 2)), "is inlined"),
    "local result": (lambda p: p.s[p.y].set_scope("local"), "must give all of it"),
    "unknown scope": (lambda p: p.s[p.t].set_scope("texture"), "'texture' is not known"),
    "cache what is not read": (lambda p: p.s.cache_read(p.x, "local", [p.y]), "does not read it. It reads 't'"),
    "cache for nobody": (lambda p: p.s.cache_read(p.x, "local", []), "there are none"),
    "cache_write a placeholder": (lambda p: p.s.cache_write(p.x, "local"), "neither a placeholder"),
    "cache_write too late": (lambda p: (p.s[p.y].split(p.k, 2), p.s.cache_write(p.y, "local")), "cache_write first"),
    "rfactor a kept axis": (lambda p: p.s.rfactor(p.y, p.r), "not a reduction axis"),
    "rfactor to no axis": (lambda p: p.s.rfactor(p.y, p.k, 2), "factor_axis=2"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_an_illegal_schedule_says_why(name):
    p, (mistake, pattern) = pipeline((30, 40)), REFUSALS[name]
    only(p, p.y)
    with pytest.raises(ScheduleError, match=pattern) as refusal:
        mistake(p)
        adjoin.lower(p.s, [p.x, p.y])
    assert refusal.value.origin.file == __file__


def test_a_symbolic_loop_is_not_unrolled():
    p = pipeline(extents(True))
    only(p, p.t).unroll(p.j)
    with pytest.raises(ScheduleError, match=r"cannot unroll 'j' of 't'.*which has n iterations"):
        adjoin.build(p.s, [p.x, p.t])


def test_a_custom_reducer_is_not_factored():
    _, y, s, _, k = horner()
    with pytest.raises(ScheduleError, match="combines its items in order"):
        s.rfactor(y, k)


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


def test_a_custom_reducer_made_of_the_built_in_ones_can_be_factored(rng):
    x, k = te.placeholder((3, 37), "int64"), te.reduce_axis((0, 37))

    def factored(first):
        both = te.comm_reducer(lambda a, b: (b[0] + a[0], te.max(a[1], b[1])), lambda *_: (first, 5))
        total, largest = te.compute((3,), lambda i: both((x[i, k], x[i, k]), axis=k))
        s = te.create_schedule(total.op)
        parts, _ = s.rfactor(total, s[total].split(k, factor=8)[1])
        s[parts].parallel(parts.op.axis[0])
        return adjoin.build(s, [x, total, largest])

    data, got = rng.integers(-50, 50, (3, 37)), np.zeros((2, 3), np.int64)
    factored(0)(data, *got)
    np.testing.assert_array_equal(got, [data.sum(1), data.max(1, initial=5)])
    with pytest.raises(ScheduleError, match="combines its items in order"):
        factored(1)  # each part would add it
