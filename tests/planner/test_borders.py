"""Padded, clamped and periodic reads are right at the borders, and plain away from them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin.runtime import host
from tests.support.fences import guarded
from tests.support.plans import MACHINE, innermost_bodies, plan
from tests.support.processors import as_processor, can_run


def innermost_loops(function, *args):
    with host.use_machine(MACHINE):
        return innermost_bodies(adjoin.jit(function).source(*args))


@pytest.mark.parametrize("shape", [(3, 5), (40, 333)])
def test_a_periodic_stencil_on_bytes_is_right_at_its_borders(shape, symbolic, rng):
    def neighbours(np, x):
        return sum(np.roll(x, (i, j), (0, 1)) * (3 * i + j + 5) for i in (-1, 0, 1) for j in (-2, 0, 1))

    x = rng.integers(0, 256, shape).astype(np.uint8)
    function = adjoin.jit(lambda x: neighbours(adjoin.numpy, x), dynamic={"x": ("n", None)} if symbolic else None)
    with guarded():
        assert_array_equal(function(x), neighbours(np, x), strict=True)


def test_the_steady_part_of_a_window_with_many_taps_has_no_masks():
    def window(x):
        padded = adjoin.numpy.pad(x, ((0, 0), (10, 10)))
        return sum(padded[:, at : at + 4096] for at in range(21))

    bodies = innermost_loops(window, np.zeros((2, 4096), np.float32))
    assert any(body.count("= load <") == 21 and "select" not in body for body in bodies)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
@pytest.mark.parametrize(("length", "width"), [(333, 1), (700, 90), (19, 7)])
def test_a_clamped_read_and_its_gradient(length, width, mode, symbolic, rng):
    def both(x, head):
        y, back = adjoin.vjp(lambda x: adjoin.numpy.pad(x, ((1, 0), (width, width + 2)), mode), x)
        return y, *back(head)

    places = np.pad(np.arange(3 * length).reshape(3, length), ((1, 0), (width, width + 2)), mode)
    x, head = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(3, length), places.shape])
    with guarded():
        y, slope = adjoin.jit(both, dynamic=symbolic or None)(x, head)
    assert_array_equal(y, x.ravel()[places])
    assert_array_equal(slope.ravel(), np.bincount(places.ravel(), head.ravel()))


def test_a_clamped_read_is_a_plain_load_away_from_the_borders():
    def slopes(x):
        padded = adjoin.numpy.pad(x, 1, "edge")
        return padded[2:] - padded[:-2]

    bodies = innermost_loops(slopes, np.zeros(4096, np.float32))
    assert any(body.count("= load <") == 2 and "gather" not in body for body in bodies)


@pytest.mark.parametrize("processor", [name for name in ("avx2", "baseline") if can_run(name)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16"])
@pytest.mark.parametrize("shape", [(1, 3), (9, 21)])
def test_narrow_elements_at_a_border_are_read_whole_only_inside_their_array(shape, dtype, processor, symbolic, rng):
    def brightest(np, x):
        padded = np.pad(x, 1)
        return np.maximum(np.maximum(padded[:-2, :-2], padded[2:, 2:]), padded[1:-1, 2:])

    x = rng.integers(0, 2 if dtype == "bool" else 200, shape).astype(dtype)
    with host.use_machine(as_processor(processor, host.current_machine())), guarded():
        got = adjoin.jit(lambda x: brightest(adjoin.numpy, x), dynamic=symbolic or None)(x)
    assert_array_equal(got, brightest(np, x), strict=True)


@pytest.mark.parametrize("reduction", ["max", "sum", "argmin"])
def test_a_reduction_over_a_stack_of_windows_is_one_formula(reduction, rng):
    def reduced(np, x):
        padded = np.pad(x, 1)
        return getattr(np.stack([padded[i : i + 7, j : j + 37] for i in range(3) for j in range(3)]), reduction)(0)

    x = rng.integers(-4, 4, (7, 37)).astype(np.float32)
    x[3, 5] = np.nan
    with guarded():
        assert_array_equal(adjoin.jit(lambda x: reduced(adjoin.numpy, x))(x), reduced(np, x), strict=True)
    kernels, _ = plan(lambda x: reduced(adjoin.numpy, x), x)
    assert not any(block.reducer for kernel in kernels for path in kernel.sweeps for block in path[-1].blocks)
