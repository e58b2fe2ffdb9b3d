"""`te.recurrence` and scans inside scans, beside plain Python that computes each element when it is asked for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te
from adjoin.errors import BoundsError, ScanError, ScheduleError
from tests.support.plain_loops import OURS, PLAIN
from tests.support.plans import plan


def warping(L, cost):
    def cell(d, i, j):
        up, left = L.when(i > 0, lambda: d[i - 1, j], lambda: 9.0), L.when(j > 0, lambda: d[i, j - 1], lambda: 9.0)
        corner = L.when(
            (i > 0) & (j > 0), lambda: d[i - 1, j - 1], lambda: L.when(i + j == 0, lambda: 0.0, lambda: 9.0)
        )
        return cost[i, j] - L.np.log(L.np.exp(-up) + L.np.exp(-left) + L.np.exp(-corner))

    return L.recurrence(cost.shape, cell)


def substitution(L, a):
    return L.recurrence(
        a.shape[:1], lambda x, i: (a[i, -1] - L.total(0, i, lambda k: a[i, k] * x[k])) / (2 + a[i, i] ** 2)
    )


def first_row_apart(L, a):
    def cell(d, i, j):
        return a[i, j] + L.when(
            i == 0, lambda: L.when(j == 0, lambda: 1.0, lambda: d[0, j - 1]), lambda: d[i - 1, j] * a[0, j]
        )

    return L.recurrence(a.shape, cell)


def by_columns(L, a):
    """Only the second axis can be outermost."""

    def cell(d, i, j):
        below = L.when((i < a.shape[0] - 1) & (j > 0), lambda: d[i + 1, j - 1], lambda: 0.5)
        return L.np.sin(a[i, j] + below * L.when(i > 0, lambda: d[i - 1, j], lambda: 2.0))

    return L.recurrence(a.shape, cell)


def intervals(L, a):
    """As the cheapest order of a chain of products is found."""

    def cell(d, i, j):
        return L.when(i < j, lambda: L.least(i, j, lambda k: d[i, k] + d[k + 1, j] + a[i, k] * a[k, j]), lambda: 0.0)

    return L.recurrence((a.shape[0],) * 2, cell)


def rows_of_cells(L, cost):
    def row(above, here):
        step = lambda left, known: (known[0] + L.np.tanh(left * known[1] - known[2]),) * 2  # noqa: E731
        cells = L.scan(step, above[0] * 0.5, (here, above[1:], above[:-1]))[1]
        return L.updated(above, slice(1, None), cells), cells.max()

    return L.scan(row, L.np.concatenate([cost[0], cost[1, :1]]), cost)


@pytest.mark.parametrize("table", [warping, substitution, first_row_apart, by_columns, intervals, rows_of_cells])
def test_a_table_and_its_first_two_gradients(table, check, normal):
    check(lambda a: table(OURS, a), lambda a: table(PLAIN, a), *normal((5, 7)), second=table is not intervals)


@pytest.mark.parametrize("table", [warping, by_columns, rows_of_cells])
@pytest.mark.parametrize("shape", [(2, 1), (37, 70)])
def test_a_table_of_symbolic_size(table, shape, check, normal):
    check(lambda a: table(OURS, a), lambda a: table(PLAIN, a), *normal(shape), dynamic=True)


def test_an_index_from_data_is_checked_to_be_an_earlier_one(run):
    def fewest(coins):
        def amount(d, v):
            k = te.reduce_axis((0, len(coins)))
            return te.if_then_else(v == 0, 0, te.min(d[v - coins[k]], k, where=coins[k] <= v) + 1)

        return te.recurrence((12,), amount, "int32")

    assert_array_equal(run(fewest, np.array([1, 4, 5])), [0, 1, 2, 3, 1, 1, 2, 3, 2, 2, 2, 3])
    with pytest.raises(BoundsError, match="not below its own"):
        run(fewest, np.array([1, 0, 5]))


def test_a_knapsack_reads_anywhere_in_the_row_above(run):
    def best(L, weights, values):
        def cell(d, i, w):
            def chosen():
                taken = L.when(weights[i - 1] <= w, lambda: d[i - 1, w - weights[i - 1]] + values[i - 1], lambda: 0.0)
                return L.np.maximum(d[i - 1, w], taken)

            return L.when(i == 0, lambda: 0.0, chosen)

        return L.recurrence((len(weights) + 1, 30), cell)[-1, -1]

    weights, values = np.array([12, 7, 11, 8, 9]), np.array([24.0, 13, 23, 15, 16])
    value, taken = run(adjoin.value_and_grad(lambda v, w: best(OURS, w, v)), values, weights)
    assert value == best(PLAIN, weights, values) == taken @ values and taken @ weights < 30


def test_an_inner_scan_keeps_only_its_rows():
    _, scratch = plan(lambda cost: rows_of_cells(OURS, cost)[0], (3000, 3000))
    assert scratch < 40 * 3000 * 4  # forty rows of the three thousand


@pytest.mark.parametrize("cell", [lambda d, i: d[i], lambda d, i: d[(i + 1) % 4], lambda d, i: d[3 - i]])
def test_a_table_that_has_no_order_is_refused(cell):
    with pytest.raises(ScanError, match="in no order of its axes") as caught:
        te.recurrence((4,), cell)
    assert caught.value.origin.file == __file__


def test_nested_scans_cannot_be_scheduled_by_hand():
    cost = te.placeholder((3, 4, 6))
    table = te.recurrence(
        cost.shape,
        lambda d, b, i, j: te.if_then_else((i > 0) & (j > 0), d[b, i - 1, j] * d[b, i, j - 1], cost[b, i, j]),
    )
    schedule = te.create_schedule(table.op)
    schedule[table].unroll(table.op.axis[0])
    with pytest.raises(ScheduleError, match="nested scans"):
        adjoin.lower(schedule, [cost, table])


def csr_product(starts, columns, values, x):
    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[k] * x[columns[k]], axis=k)

    return te.compute((starts.shape[0] - 1,), row)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_ends_of_a_sum_may_come_from_data(dtype, run, rng, symbolic):
    dense = rng.standard_normal((23, 1200)) * (rng.random((23, 1200)) < rng.random((23, 1)) ** 3)
    dense[[0, 7]] = 0
    rows, columns = np.nonzero(dense)
    starts, x, head = (
        np.searchsorted(rows, np.arange(24)).astype(dtype),
        rng.standard_normal(1200),
        rng.standard_normal(23),
    )

    def with_gradients(starts, columns, values, x, head):
        y, pullback = adjoin.vjp(lambda values, x: csr_product(starts, columns, values, x), values, x)
        return y, *pullback(head)

    found = run(with_gradients, starts, columns.astype(dtype), dense[rows, columns], x, head, dynamic=symbolic)
    for got, want in zip(found, (dense @ x, head[rows] * x[columns], head @ dense), strict=True):
        assert_allclose(got, want, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("starts", [[0, 2, 5], [-1, 2, 4], [0, 0, 99], [-5, 2**63 - 1, 4], [0, 2**40, 2**40 + 1]])
def test_ends_from_data_are_checked_like_any_index(starts, run):
    with pytest.raises(BoundsError):
        run(csr_product, np.array(starts), np.arange(4), np.ones(4), np.ones(4))


def test_a_sparse_product_costs_its_terms_and_not_rows_times_terms():
    """Otherwise this would take hours."""
    count = 2_000_000
    y = adjoin.jit(csr_product)(np.arange(count + 1), np.arange(count) % 5, np.ones(count), np.arange(5.0))
    assert_array_equal(y, np.arange(count) % 5)
