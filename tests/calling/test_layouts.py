"""Arguments and outputs may lie in memory in any way."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from tests.support.arrays import f32, numbers


def unaligned(x):
    shifted = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    shifted[...] = x
    return shifted


def field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "field": field,
    "subclass": lambda x: x.view(Subclass),
}
INPUT_LAYOUTS = {
    **LAYOUTS,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_inputs_may_have_any_layout(dtype, counted, target):
    plain = numbers(3, 19, dtype=dtype)
    x = te.placeholder(plain.shape, dtype)
    jitted, compiled = counted(lambda x: x + x), adjoin.compile([x], [x + x], target)
    for name, layout in INPUT_LAYOUTS.items():
        array = layout(plain)
        for y in (jitted(array), *compiled(array), jitted(plain) + 2 * (array - plain)):
            assert y.dtype == dtype, name
            assert_array_equal(y, array + array, err_msg=name)
    assert jitted.traces == 1


def test_a_captured_array_may_have_any_layout(run):
    arrays = [layout(numbers(3, 4)) for layout in INPUT_LAYOUTS.values()]
    assert_array_equal(run(lambda x: [x * array for array in arrays], numbers(1)), arrays)


def test_outputs_may_have_any_layout(target):
    x = te.placeholder((3, 19))
    y = x + x
    double = adjoin.build(te.create_schedule(y.op), [x, y], target)
    for name, layout in LAYOUTS.items():
        out = layout(np.zeros((3, 19), np.float32))
        assert double(numbers(3, 19), out) is None
        assert_array_equal(out, 2 * numbers(3, 19), err_msg=name)


def test_any_nonzero_byte_is_a_true_bool(run):
    mask = np.uint8([0, 1, 2, 255]).view(bool)
    got = run(lambda m: (topi.where(m, 1, 0), m.astype("int32"), topi.where(~m, 0, 1), m == topi.ones_like(m)), mask)
    assert_array_equal(got, [[0, 1, 1, 1]] * 4)


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_arrays_may_be_empty(shape, dynamic, run):
    x = np.ones(shape, np.float32)
    got = run(lambda x: (topi.softmax(x), topi.sum(x, 0), x @ x.T, topi.reshape(x, [-1])), x, dynamic=dynamic)
    for mine, want in zip(got, (x, x.sum(0), x @ x.T, x.ravel()), strict=True):
        assert_array_equal(mine, want, strict=True)


def test_a_contiguous_array_is_not_copied():
    total, x = adjoin.jit(topi.sum), np.ones(2**22, np.float32)
    x.flags.writeable = False
    total(x)
    tracemalloc.start()
    try:
        assert total(x) == 2**22
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 8
    finally:
        tracemalloc.stop()


def test_a_reversed_input_is_read_in_its_own_order(run):
    assert_array_equal(run(lambda x: 2 * x, f32(1, 2, 3)[::-1]), [6, 4, 2])


def test_a_strided_output_is_written_in_place(target):
    x = te.placeholder((2,))
    y = topi.identity(x)
    matrix = np.ones((2, 2), np.float32)
    adjoin.build(te.create_schedule(y.op), [x, y], target)(f32(7, 8), matrix[:, 0])
    assert_array_equal(matrix, [[7, 1], [8, 1]])
