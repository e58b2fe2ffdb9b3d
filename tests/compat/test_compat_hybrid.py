"""Hybrid scripts. The oracle of each is the same function, run by Python on NumPy's arrays."""
# ruff: noqa: F821

import runpy
import types

import numpy as np
import pytest

import adjoin
from adjoin import te
from adjoin.compat.hybrid.scripts import script
from adjoin.ir import graph
from tests.compat.random_scripts import random_script
from tests.support.sweeps import sweep

PLAIN = {
    **dict.fromkeys(("allocate", "output_tensor"), lambda shape, dtype="float32", scope=None: np.zeros(shape, dtype)),
    **dict.fromkeys(("const_range", "parallel", "vectorize"), range),
    **{"sqrt": np.sqrt, "float32": np.float32, "bind": lambda tag, count: range(count)},
}


def by_python(function, arrays):
    plain = types.FunctionType(function.__code__, {**globals(), **PLAIN})
    results = plain(*(array.copy() for array in arrays))
    return results if isinstance(results, tuple) else (results,)


def traced(function, arrays):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    results = script(function)(*inputs)
    return inputs, results if isinstance(results, list) else [results]


def blocked(x, ids):
    rows, columns = x.shape
    out = output_tensor((rows * 2, columns + 1), x.dtype)
    for j in parallel(columns):
        for i in bind("blockIdx.x", rows):
            for half in vectorize(2):
                if 0 < j <= 3 and not half == 1:  # noqa: SIM201
                    out[2 * i + half, j] = x[i, j - 1]
                else:
                    out[2 * i + half, j] = -x[i, j] if x[i, j] > 0 else float32(i)
    return out


def product(x, ids):
    out = output_tensor((5, 5), x.dtype)
    for i in range(5):
        for j in range(i + 1):
            total = 1.0
            for k in range(7):
                total += x[i, k] * x[j, k]
            out[i, j] = total
    return out


def overlapping(x, ids):
    sums = allocate((5, 16), x.dtype)
    peaks = allocate((4,), x.dtype, "local")
    last = allocate((11,), x.dtype)
    for i in range(5):
        for j in range(7):
            last[i + j] = x[i, j]
            peaks[j // 2] = max(x[i, j], peaks[j // 2])
            for tap in range(3):
                sums[i, 2 * j + tap] += x[i, j]
    return sums, peaks, last


def by_data(x, ids):
    latest = allocate((6, 7), x.dtype)
    least = allocate((6,), x.dtype)
    for i in range(len(ids)):
        if ids[i] >= 0:
            least[ids[i]] = min(least[ids[i]], x[i, 0] + 1)
            for j in range(7):
                latest[ids[i], j] = x[i, j]
    for i in range(5):
        if ids[i] >= 0:
            x[ids[i], 2] += latest[i, 3] + 1
    return latest, least, x


def searching(x, ids):
    at = output_tensor((5,), "int32")
    for i in range(5):
        best, before = x[i, 0], 0.0
        for j in range(6, 0, -2):
            if best < x[i, j]:
                best, before = x[i, j], best
                at[i] = j
        x[i, 1] = before
    return at, x


def packing(x, ids):
    out = output_tensor((35,), x.dtype)
    count = 0
    for i in range(5):
        for j in range(ids[i] + 2):
            if x[i, j] > 0:
                out[count] = x[i, j]
                count += 1
    return out


def eliminating(x, ids):
    for i in range(4):
        for j in range(i + 1, 5):
            factor = x[j, i] / sqrt(x[i, i] * x[i, i] + 1)
            for k in range(7):
                x[j, k] -= factor * x[i, k]
    return x


def taking_turns(x, ids):
    last = allocate((11,), x.dtype)
    for i in range(5):
        for j in range(1, 7):
            x[i, j] = x[i, j - 1] * 0.5 + x[i, j]
            last[i + j] = x[i, j]
    return last, x


def below_a_row(x, ids):
    factor = allocate((1,), x.dtype, "local")
    for j in range(3):
        factor[0] = x[1, j] * 2
        for k in range(7):
            x[j + 2, k] -= x[1, k] * x[0, k]
        ids[j] = j
    for j in range(5):
        factor[0] = x[j, 0] * 2
        ids[j] += 1 if factor[0] > 0 else 0
    return x, ids


def stale_scratch(x, ids):
    held = allocate((2,), x.dtype)
    out = allocate((5, 3), x.dtype)
    for i in range(5):
        if ids[i] > 0:
            held[1] = x[i, 1]
        out[i, 0] = held[1]
        held[0] = x[i, 0]
        x[i, 0] = 7.0
        out[i, 1] = held[0]
        held[0] = held[0] * held[1]
        out[i, 2] = held[0]
    return out, x


WEIGHTS = [0.5, -2.0, 3.0]


def unrolled(x, ids):
    out = output_tensor((5,), x.dtype)
    assert len(WEIGHTS) == 3
    for i in range(5):
        for tap in const_range(len(WEIGHTS)):
            out[i] = out[i] * WEIGHTS[tap] + x[i, tap]
    if x.dtype == "float32":
        return out
    return x


PARALLEL = [blocked, product, overlapping, unrolled, below_a_row, by_data]


@pytest.fixture
def arrays(rng):
    return rng.standard_normal((5, 7), dtype=np.float32), np.int32([3, -1, 0, 3, 4])


@pytest.mark.parametrize("function", [*PARALLEL, stale_scratch, searching, packing, eliminating, taking_turns])
def test_a_script_computes_what_python_does(function, arrays):
    inputs, results = traced(function, arrays)
    got = adjoin.compile(inputs, results)(*arrays)
    for one, wanted in zip(got, by_python(function, arrays), strict=True):
        assert one.dtype == wanted.dtype
        np.testing.assert_allclose(one, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("function", PARALLEL)
def test_loops_whose_order_does_not_matter_make_no_scan(function, arrays):
    stages = graph.stages(result.node for result in traced(function, arrays)[1])
    assert not any(isinstance(stage, graph.State) for stage in stages)


@pytest.mark.parametrize("seed", sweep(range(300), 3))
def test_a_random_script_computes_what_python_does(seed, tmp_path, rng):
    (tmp_path / "random.py").write_text(random_script(seed))
    function = runpy.run_path(tmp_path / "random.py")["random"]
    arrays = rng.integers(-4, 9, (9, 9), dtype="int32"), rng.integers(0, 4, 9, dtype="int32")
    got = adjoin.compile(*traced(function, arrays))(*arrays)
    np.testing.assert_equal(tuple(got), by_python(function, arrays))


def running(x):
    out = output_tensor(x.shape, x.dtype)
    for i in range(x.shape[0]):
        out[i] = x[i] * (out[i - 1] if i > 0 else 1.0)
    return out


def test_a_script_has_symbolic_sizes_and_a_gradient(rng):
    x, head = (te.placeholder((n,), "float64") for n in [te.var("n")] * 2)
    y = script(running)(x)
    given, seed = rng.random(9) + 0.5, rng.random(9)
    got, slope = adjoin.compile([x, head], [y, *te.gradient(y, [x], head)])(given, seed)
    np.testing.assert_allclose(got, np.cumprod(given))
    np.testing.assert_allclose(slope, np.cumsum((seed * got)[::-1])[::-1] / given)


def test_a_script_takes_arrays_and_captured_names(dialect):
    @dialect("tvm.te").hybrid.script(capture={"factor": 3})
    def scaled(x):
        for i in range(2):
            x[i] = x[i] * factor
        return x

    assert scaled(np.int32([1, 2, 4])).tolist() == [3, 6, 4]


def shifted(x, ids):
    out = output_tensor((5,), x.dtype)
    for i in range(5):
        out[i + 1] = x[i, 0]
    return out


def unchecked(x, ids):
    out = output_tensor((5,), x.dtype)
    for i in range(5):
        out[ids[i]] = x[i, 0]
    return out


def in_order(x, ids):
    for i in range(5):
        x[i + 1, 0] = x[i, 0] * 2
    return x


@pytest.mark.parametrize("function", [shifted, unchecked, in_order])
def test_a_write_outside_a_tensor_is_an_error(function, arrays):
    with pytest.raises(adjoin.Error, match=r"outside|bounds"):
        adjoin.compile(*traced(function, arrays))(*arrays)


def test_a_write_that_the_caller_would_not_see_is_refused(arrays):
    def clearing(x, ids):
        x[0, 0] = 0.0
        return ids

    with pytest.raises(adjoin.Error, match="writes its argument 'x'"):
        traced(clearing, arrays)


def spinning(x, ids):
    pass
    while x[0, 0] > 0:
        x[0, 0] -= 1


def calling(x, ids):
    total = 0
    total += x[0, 0] if ids[0] > 0 else unknown(x)


def leaking(x, ids):
    for i in range(5):
        value = x[i, 0]
    x[0, 0] = value


def narrowing(x, ids):
    total = 0
    for i in range(5):
        total += x[i, 0]


@pytest.mark.parametrize(
    "function, line, message",
    [
        (spinning, 2, "cannot have `while"),
        (calling, 2, "cannot call 'unknown'"),
        (leaking, 3, "'value' is not defined here"),
        (narrowing, 3, "'total' is int32"),
    ],
)
def test_a_script_is_refused_at_its_own_line(function, line, message, arrays):
    with pytest.raises(adjoin.Error, match=message) as caught:
        traced(function, arrays)
    assert caught.value.origin == (__file__, function.__code__.co_firstlineno + line)
