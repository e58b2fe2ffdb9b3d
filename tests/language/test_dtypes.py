"""The dtype that results where tensors, numbers, sizes and loop indices meet."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from tests.support.arrays import COMPARISONS, INTEGERS, assert_all_equal

FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
PROMOTIONS = """
    bool uint8 uint8,  bool float16 float16,  int8 int64 int64,  int8 uint8 int16,  uint8 int32 int32,
    int16 uint16 int32,  int8 uint32 int64,  uint8 uint64 uint64,  int64 float16 float16,  uint64 bfloat16 bfloat16,
    int64 float32 float32,  float16 bfloat16 float32,  bfloat16 float32 float32,  float32 float64 float64
"""


@pytest.mark.parametrize("row", PROMOTIONS.split(","), ids=lambda row: "-".join(row.split()))
@pytest.mark.parametrize("shape", [(), (2,)])
def test_tensors_of_any_rank_promote_as_in_pytorch(row, shape):
    first, second, want = row.split()
    a, b = te.placeholder((2,), first), te.placeholder(shape, second)
    joined = topi.concatenate([a, topi.reshape(b, [-1])])
    assert {y.dtype for y in (a + b, b * a, topi.where(a > 0, a, b), topi.maximum(a, b), joined)} == {want}


@pytest.mark.parametrize("dtype", DTYPES)
def test_numbers_sizes_and_axes_are_weak(dtype):
    n = te.var("n")
    x = te.placeholder((n,), dtype)
    with_integer = "int64" if dtype == "bool" else dtype
    with_float = dtype if dtype in FLOATS else "float32"
    by_axis = te.compute((n,), lambda i: x[i] * i)
    assert {y.dtype for y in (x + 1, x * np.int64(2))} == {with_integer}
    assert {y.dtype for y in (x * n, by_axis)} == {dtype if dtype in (*FLOATS, "uint64") else "int64"}
    total = dtype if dtype in FLOATS else np.zeros(1, dtype).sum().dtype.name
    assert {y.dtype for y in (topi.sum(x), topi.prod(x))} == {total}
    assert {y.dtype for y in (x * 0.5, x * np.float64(2), x / 2, x / x, topi.exp(x), topi.mean(x))} == {with_float}
    assert {y.dtype for y in (topi.max(x), topi.abs(x), topi.floor(x))} == {dtype}
    assert ((x > 1).dtype, topi.argmax(x).dtype) == ("bool", "int64")


def test_a_weak_float_keeps_its_precision_until_it_meets_a_dtype(run):
    got = run(lambda x, rate: (x * 0.1, x * (rate / 3), te.compute((2,), lambda i: x[i] * (i / 3))), np.ones(2), 0.1)
    assert_all_equal(got, [[0.1, 0.1], [0.1 / 3, 0.1 / 3], [0, 1 / 3]])


def test_a_comparison_with_an_integer_out_of_range_is_exact(run):
    def compare(small, large):
        return small < 300, small == 300, small > -1, small == -212, large > -1, large == -1, large < 2**64 - 1

    got = run(compare, np.uint8([44]), np.uint64([2**64 - 1]))
    assert [y.item() for y in got] == [True, False, True, False, True, False, False]


def test_bools_add_as_or_and_multiply_as_and(run):
    def operations(a, b):
        return [a + b, a * b, a & b, a | b, a ^ b, ~a, *(f(a, b) for f in COMPARISONS)]

    a, b = np.array(list(itertools.product([False, True], repeat=2))).T
    got = run(operations, a, b)
    assert {y.dtype.name for y in got} == {"bool"}
    assert_all_equal(got, operations(a, b))


@pytest.mark.parametrize("source", DTYPES)
def test_every_dtype_casts_to_every_other(source, run):
    x = np.array([0, 1, 2, 100]).astype(source)
    got = run(lambda x: [x.astype(dtype) for dtype in DTYPES], x)
    assert [y.dtype.name for y in got] == DTYPES
    assert_all_equal(got, [x.astype(np.float64).astype(dtype) for dtype in DTYPES])


NARROW = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
OFFSETS = {
    "row": lambda s, b, n: b * 300 + s,
    "column": lambda s, b, n: s * 50 + b,
    "stride": lambda s, b, n: s * 300 + b + 1,
    "from the end": lambda s, b, n: n - 1 - s,
    "quotient": lambda s, b, n: (s * n) // 9,
    "remainder": lambda s, b, n: (s - b * 9) % n,
    "mirror": lambda s, b, n: (n // 2 - 1 - s) % n,
    "bits": lambda s, b, n: (b << 9) | s,
    "offset": lambda s, b, n: s + 300,
}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", OFFSETS)
def test_index_arithmetic_on_a_narrow_integer_does_not_wrap(name, dtype, run, symbolic):
    t, s, offset = np.arange(2407, dtype=np.float32), np.array([3, 7, 5], dtype), OFFSETS[name]

    def read(t, s):
        y = te.compute(s.shape, lambda b: t[offset(s[b], b, t.shape[0])])
        return y, te.gradient(topi.sum(y), [t])[0]

    want = [offset(int(s[b]), b, len(t)) for b in range(3)]
    y, dt = run(read, t, s, dynamic=symbolic)
    assert y.tolist() == want
    assert_array_equal(dt, np.bincount(want, minlength=len(t)))


@pytest.mark.parametrize("dtype", NARROW)
def test_a_narrow_integer_that_meets_an_index_or_a_size_becomes_int64(dtype, run, symbolic):
    top = np.iinfo(dtype).max

    def met(s, t):
        n = t.shape[0]
        chosen = te.compute(s.shape, lambda i: te.if_then_else(s[i] > 5, s[i], i + 2**40))
        return te.compute(s.shape, lambda i: s[i] + i), s * n, topi.minimum(s, n), chosen

    got = run(met, np.array([5, top], dtype), np.zeros(300), dynamic=symbolic)
    assert {y.dtype.name for y in got} == {"int64"}
    assert [y.tolist() for y in got] == [[5, top + 1], [1500, top * 300], [5, min(top, 300)], [2**40, top]]


def test_a_scatter_takes_a_narrow_integer_beside_a_loop_index(run):
    got = run(lambda x, s: te.scatter((600,), x, lambda b: b * 300 + s[b]), np.float32([1, 2]), np.uint8([3, 7]))
    assert np.flatnonzero(got).tolist() == [3, 307]


def test_numbers_that_a_condition_chooses_leave_the_dtype_alone(run):
    got = run(lambda s: te.compute((2,), lambda i: s[i] + te.if_then_else(i > 0, 1, 0)), np.uint8([255, 255]))
    assert (got.dtype, got.tolist()) == (np.uint8, [255, 0])


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_a_loop_index_has_32_bits_in_tvm(dtype, dialect):
    tvm_te = dialect("tvm.te")
    s = tvm_te.placeholder((2,), dtype)
    [got] = adjoin.compile([s], [tvm_te.compute((2,), lambda b: b * 300 + s[b])])(np.array([3, 7], dtype))
    assert (got.dtype, got.tolist()) == (np.int32, [3, 307])
