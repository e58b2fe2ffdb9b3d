"""Whole tensors are sliced and combined as arrays of NumPy are."""

import operator

import numpy as np
import pytest

import adjoin
from adjoin import te, topi
from tests.support.arrays import COMPARISONS, assert_all_equal, whole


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


def test_divmod_takes_a_tensor_on_either_side(run):
    x = np.int32([-5, 2, 9])
    assert_all_equal(run(lambda x: [*divmod(x, 4), *divmod(7, x)], x), [*divmod(x, 4), *divmod(7, x)])


def test_matmul_follows_numpy(run, rng):
    shapes = [((5,), (5,)), ((3, 5), (5,)), ((5,), (2, 5, 3)), ((7, 5), (5, 19)), ((2, 1, 3, 5), (4, 5, 2))]
    pairs = [(whole(rng, *a), whole(rng, *b)) for a, b in [*shapes, ((3, 0), (0, 2))]]
    captured = whole(rng, 2, 5)
    got = run(lambda pairs: [*(a @ b for a, b in pairs), captured @ pairs[0][0], pairs[0][0] @ captured.T], pairs)
    assert_all_equal(got, [*(a @ b for a, b in pairs), *[captured @ pairs[0][0]] * 2])
