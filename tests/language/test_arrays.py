"""Tensors as arrays: indexing, updates and values. The oracle is the same text on NumPy's arrays."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
import adjoin.numpy as anp
from adjoin import te, topi
from adjoin.errors import BoundsError, DTypeError, TraceError

SHAPE = (4, 3, 5)


def random_keys(seed):
    """A key for an array of SHAPE, with a placeholder for each array in it; and those arrays."""
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    keys, arrays, common = [], [], draw.choice([(2,), (3, 2), (6,)])
    for size in SHAPE[: draw.randint(1, 3)]:
        keys += [None] * (draw.random() < 0.2)
        kind = draw.choice(["slice", "slice", "number", "array", "array", "scalar"])
        if kind == "slice":
            keys.append(
                slice(*(draw.choice([None, draw.randint(-6, 6)]) for _ in range(2)), draw.choice([1, 2, -1, -3]))
            )
        elif kind == "number":
            keys.append(draw.randrange(-size, size))
        else:
            shape = () if kind == "scalar" else draw.choice([common, common[-1:]])
            arrays.append(rng.integers(-size, size, shape).astype(draw.choice(["int8", "int32", "int64"])))
            keys.append("array")
    return keys + [...] * (draw.random() < 0.2), [np.asarray(a) for a in arrays]


def filled(keys, arrays):
    given = iter(arrays)
    return tuple(next(given) if isinstance(key, str) else key for key in keys)


@pytest.mark.parametrize("seed", range(40))
def test_indexing_and_its_updates_match_numpy(seed, run, rng):
    keys, arrays = random_keys(seed)
    x, key = rng.standard_normal(SHAPE), filled(keys, arrays)
    v, head = rng.standard_normal(x[key].shape[seed % 2 :]), rng.standard_normal(SHAPE)

    def everything(x, v, arrays):
        at = x.at[filled(keys, arrays)]
        assigned = x.copy()
        assigned[filled(keys, arrays)] = v
        slopes = te.gradient(at.set(v), [x], head) + te.gradient(at.add(v), [v], head)
        return x[filled(keys, arrays)], assigned, at.add(v), at.max(v), at.min(v), *slopes

    want = [
        x[key],
        *(x.copy() for _ in range(4)),
        head.copy(),
        head[key].sum(axis=0) if v.ndim < x[key].ndim else head[key],
    ]
    want[1][key], want[5][key] = v, 0
    for ufunc, target in zip((np.add, np.maximum, np.minimum), want[2:], strict=False):
        ufunc.at(target.reshape(-1), np.arange(x.size).reshape(SHAPE)[key], np.broadcast_to(v, x[key].shape).copy())
    for got, one in zip(run(everything, x, np.asarray(v), arrays), want, strict=True):
        assert_allclose(got, one, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("use", [lambda x, i: x[i], lambda x, i: x.at[i].set(1), lambda x, i: x.at[i].add(1)])
@pytest.mark.parametrize("bad", [np.array([0, 4]), np.array([-5, 0]), np.array(4), np.uint64([2**64 - 1])])
def test_an_index_out_of_range_raises(use, bad, run):
    with pytest.raises(BoundsError):
        run(use, np.ones((4, 2)), bad)


def test_a_mask_selects_what_is_assigned_and_a_constant_one_what_is_read(run, symbolic):
    def clipped(x):
        y = x.copy()
        y[y < 0] = 0
        y[x[:, 0] > 2] = x[0]
        return y

    x = np.arange(-3.0, 9).reshape(4, 3)
    assert_array_equal(run(clipped, x, dynamic=symbolic), clipped(x))
    assert_array_equal(run(lambda t: t[x > 2], x), x[x > 2])
    with pytest.raises(TraceError, match="would depend on data"):
        run(lambda t: t[t > 2], x)


@pytest.mark.parametrize("combine", ["set", "max"])
def test_a_range_beside_another_array_picks_one_element_of_each_row(combine, run):
    def marked(x, labels):
        rows = anp.arange(len(x))
        return [getattr(x.at[rows, columns], combine)(1) for columns in (labels, rows)]

    labels = np.array([2, 0, 2])
    assert_array_equal(run(marked, np.zeros((3, 3)), labels), [np.eye(3)[labels], np.eye(3)])


def test_a_step_writes_a_row_that_data_chooses(run):
    def table(xs, rows):
        return adjoin.scan(lambda t, row: (t.at[row[1]].set(row[0]), None), topi.zeros_like(xs), (xs, rows))[0]

    xs = np.arange(6.0).reshape(3, 2)
    assert_array_equal(run(table, xs, np.array([2, 0, -2])), xs[[1, 2, 0]])


@pytest.mark.parametrize(
    "text",
    [
        "y = x * 2; z = y; y += 1; return z",
        "ps = [x * 1]\n for p in ps: p -= 1\n return ps[0]",
        "y = x * 1\n for row in y: row += 1\n return y",
        "y = x * 1; y[1:, ::2] += 5; y[0, 1] *= 3; return y",
        "y = x * 1; y[1:] = y[:-1] * 2; return y",
        "y = x * 1; v = y[1:]; w = v[:, 2]; w -= 7; return y * v[0]",
        "y = x * 1; top = y[:1]; y[1:] = 0; return y + top",
        "y = x * 1; y[[0, 0, 2]] += 1; return y",
        "y = x.astype('float32'); y += x / 3; return y",
        "y = x.astype('int32'); y[0] = 2.7; return y",
    ],
)
def test_an_update_in_place_is_seen_through_other_names_and_slices(text, run):
    names = {}
    exec(f"def f(x):\n {text}", names)
    x = np.arange(12.0).reshape(3, 4)
    assert_array_equal(run(names["f"], x), names["f"](x.copy()), strict=True)


def test_the_real_part_is_not_used_after_an_update_of_the_whole():
    def stale(x):
        z = (x * 1j)[2:].copy()
        part = z.real
        z[:1] = 5
        return part

    with pytest.raises(TraceError, match="used after the update in place"):
        adjoin.jit(stale)(np.ones(5))


def test_an_update_that_numpy_refuses_is_refused():
    def halved(n):
        n *= 0.5
        return n

    with pytest.raises(DTypeError, match="cannot be updated in place"):
        adjoin.jit(halved)(np.arange(3))


def test_a_tensor_that_reads_no_input_has_a_value():
    t = anp.asarray([1, 2, 4]) / 3
    t[0] = 7
    t += 1
    assert_array_equal(np.asarray(t), np.array([7, 2 / 3, 4 / 3]) + 1, strict=True)
    assert float(t[0]) == 8 and bool(t[0] > 7) and t.tolist()[0] == 8 and f"{t[1]:.2f}" == "1.67"
    assert repr(anp.asarray([1, 2]) * 2) == "Tensor([2, 4], dtype=int64)"
    assert_array_equal(adjoin.jit(lambda x: x * 2)(t), 2 * np.asarray(t), strict=True)


def test_a_captured_tensor_that_is_updated_is_seen():
    w = anp.asarray([1.0, 2.0])
    f = adjoin.jit(lambda x: x * w)
    assert f(np.ones(2)).tolist() == [1, 2]
    w[0] = 5
    assert f(np.ones(2)).tolist() == [5, 2]
