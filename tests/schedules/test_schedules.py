"""Schedules by hand: the results that they give, the loops that they make, and what they refuse."""

import itertools
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import ArgumentError, BoundsError, ScheduleError
from tests.support.arrays import whole
from tests.support.plans import planned
from tests.support.schedule_cases import SHAPES, assert_fills, extents, horner, loops_around, only, pipeline, shapes

pytestmark = pytest.mark.usefixtures("three_threads")


# Results


def tiled(stage, rows, columns):
    (i_outer, i_inner), (j_outer, j_inner) = stage.split(rows, 4), stage.split(columns, 24)
    stage.reorder(i_outer, j_outer, i_inner, j_inner)
    stage.parallel(i_outer)
    stage.vectorize(j_inner)


def split_twice(stage, rows, columns):
    outer, inner = stage.split(columns, factor=16)
    stage.reorder(*stage.split(inner, factor=5)[::-1], rows, *stage.split(outer, nparts=2))


def nested_threads(stage, rows, columns):
    for axis in stage.split(rows, 3):
        stage.parallel(axis)


# Each takes a stage, its axis over the rows, and its axis along a row, which may be a reduction.
STEPS = {
    "split rows": lambda stage, rows, columns: stage.split(rows, factor=4),
    "split columns": lambda stage, rows, columns: stage.split(columns, factor=8),
    "split by one": lambda stage, rows, columns: stage.split(columns, factor=1),
    "split by more than all": lambda stage, rows, columns: stage.split(columns, factor=1000),
    "parts": lambda stage, rows, columns: stage.split(columns, nparts=3),
    "more parts than rows": lambda stage, rows, columns: stage.parallel(stage.split(rows, nparts=20)[0]),
    "split twice": split_twice,
    "reorder": lambda stage, rows, columns: stage.reorder(columns, rows),
    "inner outside outer": lambda stage, rows, columns: stage.reorder(*stage.split(columns, 8)[::-1]),
    "vector along rows": lambda stage, rows, columns: stage.vectorize(columns),
    "vector across rows": lambda stage, rows, columns: stage.vectorize(rows),
    "vector of five": lambda stage, rows, columns: stage.vectorize(stage.split(columns, 5)[1]),
    "strided vector": lambda stage, rows, columns: stage.vectorize(stage.split(columns, 3)[0]),
    "parallel": lambda stage, rows, columns: stage.parallel(rows),
    "parallel inside serial": lambda stage, rows, columns: (stage.reorder(columns, rows), stage.parallel(rows)),
    "parallel inside parallel": nested_threads,
    "tiled": tiled,
}


@pytest.mark.parametrize("name", STEPS)
def test_an_elementwise_stage_keeps_its_values(name, symbolic, rng):
    p = pipeline(extents(symbolic))
    STEPS[name](only(p, p.t), p.i, p.j)
    function = adjoin.build(p.s, [p.x, p.t])
    for x in (whole(rng, *shape) for shape in shapes(symbolic)):
        assert_fills(function, [x], x * x + 1)


@pytest.mark.parametrize("name", STEPS)
def test_a_sum_counts_each_term_once(name, symbolic, rng):
    p = pipeline(extents(symbolic))
    STEPS[name](only(p, p.y), p.r, p.k)
    function = adjoin.build(p.s, [p.x, p.y])
    for x in (whole(rng, *shape) for shape in shapes(symbolic)):
        assert_fills(function, [x], (x * x + 1).sum(1))


@pytest.mark.parametrize("order", ["".join(order) for order in itertools.permutations("ijk")])
def test_a_tiled_matrix_product_is_right_in_every_order(order, symbolic, rng):
    m, n, depth = (te.var(name) for name in "mnd") if symbolic else (13, 37, 10)
    a, b, k = te.placeholder((m, depth)), te.placeholder((depth, n)), te.reduce_axis((0, depth))
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    s = te.create_schedule(c.op)
    pairs = {name: s[c].split(axis, by) for name, axis, by in zip("ijk", (*c.op.axis, k), (4, 16, 3), strict=True)}
    s[c].reorder(*(pairs[name][part] for part in (0, 1) for name in order))
    s[c].parallel(pairs["i"][0])
    s[c].vectorize(pairs["j"][1])
    left, right = whole(rng, 13, 10), whole(rng, 10, 37)
    assert_fills(adjoin.build(s, [a, b, c]), [left, right], left @ right)


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("both_scheduled", [False, True])
def test_a_producer_may_be_computed_at_any_loop_of_a_sum(place, both_scheduled, symbolic, rng):
    p = pipeline(extents(symbolic))
    loops = [*only(p, p.y).split(p.r, 4), *p.s[p.y].split(p.k, 16)]
    p.s[p.y].parallel(loops[0])
    p.s[p.t].compute_at(p.s[p.y], loops[place])
    if both_scheduled:
        p.s[p.t].vectorize(p.s[p.t].split(p.j, 6)[1])
    function = adjoin.build(p.s, [p.x, p.y])
    for x in (whole(rng, *shape) for shape in shapes(symbolic)):
        assert_fills(function, [x], (x * x + 1).sum(1))


def blur(m, n):
    """Sums over windows of 3 × 3, along the rows and then across them, with the second pass in strips of 4 rows."""
    x = te.placeholder((m + 2, n + 2), name="x")
    rows = te.compute((m + 2, n), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2], name="rows")
    y = te.compute((m, n), lambda r, c: rows[r, c] + rows[r + 1, c] + rows[r + 2, c], name="y")
    s = te.create_schedule(y.op)
    return x, rows, y, s, [*s[y].split(y.op.axis[0], 4), y.op.axis[1]]


@pytest.mark.parametrize("place", range(3))
def test_overlapping_regions_are_private_to_each_thread(place, symbolic, rng):
    x, rows, y, s, loops = blur(*extents(symbolic))
    s[y].parallel(loops[0])
    s[rows].compute_at(s[y], loops[place])
    function = adjoin.build(s, [x, y])
    for m, n in shapes(symbolic)[:3]:
        image = whole(rng, m + 2, n + 2)
        assert_fills(function, [image], sliding_window_view(image, (3, 3)).sum((2, 3)))


READS = {
    "reversed": (lambda t, ids, i: t[t.shape[0] - 1 - i], lambda t, ids: t[::-1]),
    "padded": (lambda t, ids, i: te.if_then_else(i > 1, t[i - 2], 0), lambda t, ids: np.pad(t, (2, 0))[:-2]),
    "halved": (lambda t, ids, i: t[i // 2], lambda t, ids: np.repeat(t, 2)[: len(t)]),
    "rotated": (lambda t, ids, i: t[(i + 5) % t.shape[0]], lambda t, ids: np.roll(t, -5)),
    "far apart": (lambda t, ids, i: t[i] - t[0], lambda t, ids: t - t[0]),
    "from data": (lambda t, ids, i: t[ids[i]], lambda t, ids: t[ids]),
}


@pytest.mark.parametrize("name", READS)
def test_a_region_covers_whatever_is_read(name, symbolic, rng):
    element, oracle = READS[name]
    n = te.var("n") if symbolic else 23
    x, ids = te.placeholder((n,)), te.placeholder((n,), "int32")
    t = x * 3
    y = te.compute((n,), lambda i: element(t, ids, i))
    s = te.create_schedule(y.op)
    s[t].compute_at(s[y], s[y].split(y.op.axis[0], 4)[0])
    values, positions = whole(rng, 23), rng.integers(0, 23, 23, np.int32)
    assert_fills(adjoin.build(s, [x, ids, y]), [values, positions], oracle(values * 3, positions))


@pytest.mark.parametrize("middle", ["inlined", "host", "beside"])
def test_a_producer_may_be_two_stages_away(middle, symbolic, rng):
    p = pipeline(extents(symbolic))
    between = p.t * 2
    z = topi.sum(between, axis=1)
    s = te.create_schedule(z.op)
    outer, inner = s[z].split(z.op.axis[0], 4)
    if middle != "inlined":
        s[between].compute_at(s[z], inner if middle == "beside" else outer)
    s[p.t].compute_at(*((s[between], between.op.axis[0]) if middle == "host" else (s[z], outer)))
    x = whole(rng, *SHAPES[0])
    assert_fills(adjoin.build(s, [p.x, z]), [x], 2 * (x * x + 1).sum(1))


def test_stages_that_are_left_alone_are_planned_around_one_that_is_not(symbolic, rng):
    p = pipeline(extents(symbolic))
    z = topi.sum(p.y * 2)
    [dx] = te.gradient(z, [p.x])
    s = te.create_schedule([z.op, dx.op])
    s[p.y].reorder(p.k, p.r)
    function, x = adjoin.build(s, [p.x, z, dx]), whole(rng, *SHAPES[0])
    assert_fills(function, [x], np.asarray(2 * (x * x + 1).sum()), 4 * x)
    kernels, _ = planned(function)
    assert any("y" in kernel.stored_by_scalars for kernel in kernels)
    assert any(kernel.vectors(dx.name) for kernel in kernels)


def test_a_stage_with_several_outputs_is_scheduled_as_one(rng):
    x = te.placeholder((23,))
    low, high = te.compute((23,), lambda i: (x[i] - 1, x[i] + 1))
    y = te.compute((23,), lambda i: low[i] * high[22 - i])
    s = te.create_schedule(y.op)
    s[high].vectorize(low.op.axis[0])
    s[low].compute_at(s[y], s[y].split(y.op.axis[0], 4)[0])
    values = whole(rng, 23)
    assert_fills(adjoin.build(s, [x, y]), [values], (values - 1) * (values[::-1] + 1))


def test_a_range_that_depends_on_another_axis_can_be_split(rng):
    x = te.placeholder((23,))

    def prefix(i):
        k = te.reduce_axis((2, i + 1))
        return te.sum(x[k], axis=k)

    y = te.compute((23,), prefix)
    s = te.create_schedule(y.op)
    s[y].vectorize(s[y].split(y.op.reduce_axis[0], 8)[1])
    values = whole(rng, 23)
    assert_fills(adjoin.build(s, [x, y]), [values], np.pad(np.cumsum(values[2:]), (2, 0)))


def test_functions_have_the_same_bits_under_every_schedule(rng):
    values, results = rng.standard_normal(SHAPES[0], np.float32), set()
    for name in ("reorder", "vector of five", "tiled"):
        x = te.placeholder(SHAPES[0])
        y = topi.tanh(x) * x + x
        s, out = te.create_schedule(y.op), np.empty_like(values)
        STEPS[name](s[y], *y.op.axis)
        adjoin.build(s, [x, y])(values, out)
        assert_allclose(out, np.tanh(values) * values + values, atol=1e-6)
        results.add(out.tobytes())
    assert len(results) == 1


def test_a_sum_adds_in_the_order_of_its_loops():
    def total(schedule):
        x = te.placeholder((4,))
        y = topi.sum(x)
        s, out = te.create_schedule(y.op), np.empty((), np.float32)
        s[y].reorder(*schedule(*s[y].split(y.op.reduce_axis[0], 2)))
        adjoin.build(s, [x, y])(np.float32([2**24, 1, -(2**24), 0]), out)
        return out

    # One graph under two schedules, which the cache must also tell apart.
    assert [total(lambda outer, inner: (outer, inner)), total(lambda outer, inner: (inner, outer))] == [0, 1]


def test_a_custom_reducer_keeps_its_order_when_split_and_vectorised_across_rows(rng):
    x, y, s, r, k = horner()
    outer, inner = s[y].split(k, 4)
    s[y].reorder(outer, r, inner)
    s[y].vectorize(r)
    digits = whole(rng, 9, 10)
    assert_fills(adjoin.build(s, [x, y]), [digits], digits @ 2 ** np.arange(10)[::-1])


def test_an_index_from_data_is_still_checked():
    x, ids = te.placeholder((5,), name="x"), te.placeholder((9,), "int32")
    y = te.compute((9,), lambda i: x[ids[i]])
    s = te.create_schedule(y.op)
    outer, inner = s[y].split(y.op.axis[0], 4)
    s[y].parallel(outer)
    s[y].vectorize(inner)
    with pytest.raises(BoundsError, match="'x'"):
        adjoin.build(s, [x, ids, y])(np.ones(5, np.float32), np.int32([0] * 8 + [5]), np.empty(9, np.float32))


# Loops


def test_each_primitive_shows_in_the_loops():
    p = pipeline((12, 32))
    stage = only(p, p.t)

    def loops():
        return loops_around(adjoin.lower(p.s, [p.x, p.t]), r"t\[")

    outer, inner = stage.split(p.j, factor=8)
    assert loops() == ["for i in range(12)", "for j.outer in range(4)", "for j.inner in range(8)"]
    stage.reorder(outer, p.i)
    assert loops() == ["for j.outer in range(4)", "for i in range(12)", "for j.inner in range(8)"]
    stage.vectorize(inner)
    assert loops() == ["for j.outer in range(4)", "for i in range(12)", "vector for j.inner in range(8)"]
    stage.parallel(outer)
    assert loops() == ["parallel for j.outer in range(4)", "for i in range(12)", "vector for j.inner in range(8)"]


def test_nparts_fixes_the_outer_loop():
    p = pipeline((12, 32))
    only(p, p.t).split(p.i, nparts=2)
    loops = loops_around(adjoin.lower(p.s, [p.x, p.t]), r"t\[")
    assert loops == ["for i.outer in range(2)", "for i.inner in range(6)", "for j in range(32)"]


def test_a_remainder_shortens_the_inner_loop(symbolic):
    p = pipeline(extents(symbolic))
    only(p, p.t).split(p.i, factor=4)
    outer, inner, _ = loops_around(adjoin.lower(p.s, [p.x, p.t]), r"t\[")
    assert outer == f"for i.outer in range({'(m + 3) // 4' if symbolic else 3})"
    assert inner.startswith("for i.inner in range(min(4, ")


def test_a_vector_with_a_remainder_gets_a_shorter_last_one():
    p = pipeline((10, 20))
    stage = only(p, p.t)
    stage.vectorize(stage.split(p.j, 8)[1])
    assert re.findall(r"vector for .* in range\((.*)\)", adjoin.lower(p.s, [p.x, p.t])) == ["8", "4"]


def test_the_lanes_of_an_outer_axis_go_innermost():
    p = pipeline((8, 20))
    only(p, p.y).vectorize(p.r)
    assert loops_around(adjoin.lower(p.s, [p.x, p.y]), r".* \+= ") == ["for k in range(20)", "vector for r in range(8)"]


@pytest.mark.parametrize(("place", "region"), [(0, "6, 20"), (1, "3, 20"), (2, "3, 1")])
def test_a_producer_is_stored_in_its_loop_and_only_as_far_as_it_is_read(place, region):
    x, rows, y, s, loops = blur(12, 20)
    assert "allocate rows" not in adjoin.lower(s, [x, y])
    s[rows].compute_at(s[y], loops[place])
    heads = ["for r.outer in range(3)", "for r.inner in range(4)", "for c in range(20)"]
    assert loops_around(adjoin.lower(s, [x, y]), rf"allocate rows: float32\[{region}\]") == heads[: place + 1]


def test_a_scheduled_producer_is_stored_whole_and_not_inlined():
    p = pipeline()
    only(p, p.y)
    p.s[p.t].reorder(p.j, p.i)
    text = adjoin.lower(p.s, [p.x, p.y])
    assert loops_around(text, r"allocate t: float32\[10, 20\]") == []
    assert loops_around(text, r"t\[") == ["for j in range(20)", "for i in range(10)"]


def test_schedules_of_one_graph_and_functions_already_built_are_independent():
    p = pipeline()
    other = te.create_schedule(p.y.op)
    before, function = adjoin.lower(other, [p.x, p.y]), adjoin.build(p.s, [p.x, p.t, p.y])
    plan = function.explain()
    p.s[p.y].parallel(p.r)
    assert (adjoin.lower(other, [p.x, p.y]), function.explain()) == (before, plan)
    assert "parallel over r" in adjoin.build(p.s, [p.x, p.t, p.y]).explain()


# Refusals


def after(first, then):
    return lambda p: (first(p), then(p))


REFUSALS = {
    "no factor": (lambda p: p.s[p.t].split(p.i), "Give one of them"),
    "factor and parts": (lambda p: p.s[p.t].split(p.i, factor=2, nparts=2), "Give one of them"),
    "zero factor": (lambda p: p.s[p.t].split(p.i, 0), "positive integer"),
    "negative parts": (lambda p: p.s[p.t].split(p.i, nparts=-2), "positive integer"),
    "float factor": (lambda p: p.s[p.t].split(p.i, 2.0), "positive integer"),
    "symbolic factor": (lambda p: p.s[p.t].split(p.i, te.var("n")), "positive integer"),
    "huge factor": (lambda p: p.s[p.t].split(p.i, 2**70), "positive integer"),
    "axis number": (lambda p: p.s[p.t].split(0, 2), "0 is not a loop of 't'.*The loops are i, j"),
    "axis of another stage": (lambda p: p.s[p.t].parallel(p.r), "is not a loop of 't'"),
    "axis that was split": (
        after(lambda p: p.s[p.t].split(p.i, 2), lambda p: p.s[p.t].vectorize(p.i)),
        "The loops are i.outer, i.inner, j",
    ),
    "split a parallel loop": (
        after(lambda p: p.s[p.t].parallel(p.i), lambda p: p.s[p.t].split(p.i, 2)),
        "cannot split 'i' of 't'.*Split it first",
    ),
    "split the vector": (
        after(lambda p: p.s[p.t].vectorize(p.j), lambda p: p.s[p.t].split(p.j, 2)),
        "cannot split 'j' of 't'.*Split it first",
    ),
    "split a loop that holds a stage": (
        after(lambda p: p.s[p.t].compute_at(p.s[p.y], p.r), lambda p: p.s[p.y].split(p.r, 2)),
        "cannot split 'r' of 'y'.*Split it first",
    ),
    "reorder one axis twice": (lambda p: p.s[p.t].reorder(p.j, p.i, p.j), "names one axis twice"),
    "reorder a foreign axis": (lambda p: p.s[p.t].reorder(p.j, p.k), "is not a loop of 't'"),
    "two vectors": (after(lambda p: p.s[p.t].vectorize(p.i), lambda p: p.s[p.t].vectorize(p.j)), "one vector axis"),
    "vectorize a parallel loop": (
        after(lambda p: p.s[p.t].parallel(p.i), lambda p: p.s[p.t].vectorize(p.i)),
        "cannot vectorize 'i' of 't'.*it is parallel",
    ),
    "parallel vector": (after(lambda p: p.s[p.t].vectorize(p.i), lambda p: p.s[p.t].parallel(p.i)), "it is the vector"),
    "parallel reduction": (lambda p: p.s[p.y].parallel(p.k), "cannot run 'k' of 'y'.*reduction axis"),
    "parallel part of a reduction": (lambda p: p.s[p.y].parallel(p.s[p.y].split(p.k, 4)[0]), "reduction axis"),
    "compute at a tensor": (lambda p: p.s[p.t].compute_at(p.y, p.r), r"as in s\[y\]"),
    "compute in another schedule": (
        lambda p: p.s[p.t].compute_at(te.create_schedule(p.y.op)[p.y], p.r),
        "a stage of this schedule",
    ),
    "compute at a foreign axis": (lambda p: p.s[p.t].compute_at(p.s[p.y], p.i), "is not a loop of 'y'"),
    "compute inside a producer": (lambda p: p.s[p.y].compute_at(p.s[p.t], p.i), "does not depend on it"),
    "compute inside itself": (lambda p: p.s[p.t].compute_at(p.s[p.t], p.i), "does not depend on it"),
    "placeholder": (lambda p: p.s[p.x].compute_at(p.s[p.t], p.i), "'x'.*is a placeholder"),
    "stage outside the schedule": (lambda p: p.s[p.y + 1], "not part of this schedule"),
    "name for a stage": (lambda p: p.s["y"], "expected a tensor or its .op"),
    "schedule of an array": (lambda p: te.create_schedule(np.ones(3)), "expected a tensor or its .op"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_an_illegal_primitive_is_refused_at_its_call(name):
    mistake, pattern = REFUSALS[name]
    with pytest.raises(ScheduleError, match=pattern) as refusal:
        mistake(pipeline())
    assert refusal.value.origin.file == __file__


@pytest.mark.parametrize("name", ["zero factor", "parallel reduction", "compute inside a producer", "placeholder"])
def test_a_refused_primitive_changes_nothing(name):
    p = pipeline()
    before = adjoin.lower(p.s, [p.x, p.t, p.y])
    with pytest.raises(ScheduleError):
        REFUSALS[name][0](p)
    assert adjoin.lower(p.s, [p.x, p.t, p.y]) == before


def test_the_items_of_a_custom_reducer_cannot_be_vectorised_or_reordered():
    _, y, s, _, k = horner()
    outer, inner = s[y].split(k, 4)
    with pytest.raises(ScheduleError, match="'horner' combines its items in order"):
        s[y].vectorize(inner)
    with pytest.raises(ScheduleError, match="'horner' combines its items in order"):
        s[y].reorder(inner, outer)


@pytest.mark.parametrize("make", [adjoin.build, adjoin.lower])
class TestRefusedWhenBuilt:
    def test_a_result_computed_inside_a_loop(self, make):
        p = pipeline()
        p.s[p.t].compute_at(p.s[p.y], p.r)
        with pytest.raises(ScheduleError, match="the function must give all of it"):
            make(p.s, [p.x, p.t, p.y])

    def test_a_producer_that_is_also_read_outside_the_loop(self, make):
        p = pipeline()
        other = topi.max(p.t)
        s = te.create_schedule([p.y.op, other.op])
        s[p.t].compute_at(s[p.y], p.r)
        with pytest.raises(ScheduleError, match=r"'max'.*reads it too"):
            make(s, [p.x, p.y, other])

    @pytest.mark.parametrize("place", ["r", "k"])
    def test_a_producer_at_or_inside_the_vector_axis(self, place, make):
        p = pipeline()
        only(p, p.y).vectorize(p.r)
        p.s[p.t].compute_at(p.s[p.y], getattr(p, place))
        with pytest.raises(ScheduleError, match="the vector axis, or inside it"):
            make(p.s, [p.x, p.y])

    def test_a_scheduled_result_that_is_not_an_argument(self, make):
        p = pipeline()
        with pytest.raises(ArgumentError, match=r"'y'.*not among the arguments"):
            make(p.s, [p.x, p.t])

    def test_a_tensor_in_place_of_the_schedule(self, make):
        p = pipeline()
        with pytest.raises(ArgumentError, match="expected a schedule"):
            make(p.y, [p.x, p.y])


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
