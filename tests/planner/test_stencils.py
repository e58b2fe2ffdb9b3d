"""Overlapped tiles: which stencils get them, and that their results keep the bits of plain loops."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin.ir.expr import TRUE, Op, loads, postorder
from adjoin.runtime import host
from tests.support.fences import guarded
from tests.support.plain_loops import OURS, PLAIN
from tests.support.plans import plan, rules, rules_of
from tests.support.scans import leaves

RULE = "overlap tiles"


def laplacian(np, u, mode="constant"):
    p = np.pad(u, 1, mode)
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u


def heat(on, u, mode="constant", steps=23):
    return on.fori_loop(0, steps, lambda _, u: u + 0.125 * laplacian(on.np, u, mode), u)


def wave(on, u):
    def step(state, kick):
        old, new = state
        later = on.updated(2 * new - old + 0.1 * u * laplacian(on.np, new), (30, 41), kick, "add")
        return (new, later), later[4]

    return on.scan(step, (on.np.zeros_like(u), u), u[0, :17])


def staggered(on, u):
    def step(_, u):
        flux = (u[1:] - u[:-1]) / (1 + u[1:] * u[1:])
        u = on.updated(u, np.s_[1:-1], 0.25 * (flux[1:] - flux[:-1]), "add")
        return on.updated(on.updated(u, 0, u[1]), -1, u[-2])

    return on.fori_loop(0, 14, step, u)


def frames(on, u):
    return on.scan(lambda u, _: (last := heat(on, u, steps=9), last[::8, ::8]), u, length=3)


def edges(on, x):
    across = x[:, :-4] + 4 * x[:, 1:-3] + 6 * x[:, 2:-2] + 4 * x[:, 3:-1] + x[:, 4:]
    blurred = across[:-4] + 4 * across[1:-3] + 6 * across[2:-2] + 4 * across[3:-1] + across[4:]
    return abs(blurred[1:-1, 2:] - blurred[1:-1, :-2]) + abs(blurred[2:, 1:-1] - blurred[:-2, 1:-1])


def life(on, u):
    def step(_, cells):
        count = sum(on.np.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
        return ((count == 3) | ((cells == 1) & (count == 4))).astype("int32")

    return on.fori_loop(0, 10, step, (u > 0.6).astype("int32"))


def ghost_cells(on, u):
    def step(_, u):
        u = u + 0.125 * laplacian(on.np, u)
        for edge, source in (np.s_[0, -2], np.s_[-1, 1], ((..., 0), (..., -2)), ((..., -1), (..., 1))):
            u = on.updated(u, edge, u[source])
        return u

    return on.fori_loop(0, 12, step, u)


def mirrored(on, u):
    return heat(on, u, "reflect")


@pytest.fixture
def small_caches():
    machine = replace(host.current_machine(), l1_bytes=4 << 10, l2_bytes=64 << 10, threads=3)
    with host.use_machine(machine), guarded():
        yield


@pytest.mark.parametrize("program", [heat, wave, staggered, frames, edges, life, ghost_cells, mirrored])
def test_a_stencil_that_outgrows_the_caches_gets_tiles_and_keeps_its_bits(program, small_caches, rng):
    u, jitted = rng.random((203, 301), np.float32), adjoin.jit(lambda u: program(OURS, u))
    assert RULE in rules(jitted, u)
    for ours, theirs in zip(leaves(jitted(u)), leaves(program(PLAIN, u)), strict=True):
        assert_array_equal(ours, theirs)


def test_one_kernel_serves_grids_and_scans_of_every_size(small_caches, rng):
    def steps(on, u, rates):
        def step(u, rate):
            return u + rate * (laplacian(on.np, u) + on.np.roll(u, 1, 0) - on.np.roll(u, -1, 1)), None

        return on.scan(step, u, rates)[0]

    jitted = adjoin.jit(lambda u, rates: steps(OURS, u, rates), dynamic=True)
    for shape, length in [((150, 211), 41), ((2, 3), 30), ((2, 70), 5), ((97, 2), 2), ((64, 256), 3)]:
        u, rates = rng.random(shape), rng.random(length) / 4
        assert_array_equal(jitted(u, rates), steps(PLAIN, u, rates))
    assert RULE in rules(jitted, u, rates)
    assert_array_equal(jitted(u, rates[:0]), u)


def test_a_stencil_may_update_its_argument(small_caches, rng):
    def smooth(u):
        u[...] = heat(OURS, u, steps=5)

    u, jitted = rng.random((150, 211)), adjoin.jit(smooth, inplace=["u"])
    expected = heat(PLAIN, u, steps=5)
    jitted(u)
    assert_array_equal(u, expected)
    assert RULE in rules(jitted, u)


def test_the_gradient_of_a_stencil_gets_tiles_too(small_caches, rng):
    u, head = rng.random((2, 140, 203))
    gradient = adjoin.jit(adjoin.grad(lambda u, head: (heat(OURS, u) * head).sum()))
    assert RULE in rules(gradient, u, head)
    assert_allclose(gradient(u, head), heat(PLAIN, head), 1e-13)  # the step is a symmetric matrix


def test_a_stencil_that_fits_in_the_caches_keeps_its_plan():
    batch = adjoin.vmap(lambda u: heat(OURS, u))
    for function, shape in [(lambda u: heat(OURS, u), (200, 200)), (batch, (64, 100, 100))]:
        assert RULE not in rules_of(plan(function, shape)[0])


def test_a_step_that_needs_a_sum_over_its_whole_grid_keeps_its_plan():
    def normalised(u):
        return adjoin.fori_loop(0, 20, lambda _, u: laplacian(adjoin.numpy, u) / u.sum(), u)

    assert RULE not in rules_of(plan(normalised, (2000, 2000))[0])


def test_a_chain_of_stencils_stores_no_whole_image():
    [kernel], scratch = plan(lambda x: edges(OURS, x), (3000, 4000))
    assert kernel.tasks and scratch < 3000 * 4000 * 4 / 10


def test_the_steady_part_of_a_row_has_no_masks():
    [kernel], _ = plan(lambda u: heat(OURS, u), (2001, 2003))
    steady = [path[-1] for path in kernel.sweeps if not any(part.is_border for part in path)]
    [step] = [sweep for sweep in steady if len(loads(sweep.blocks[0].values)) == 5]
    assert not step.splits.rooms and all(read.guard is TRUE for read in loads(step.blocks[0].exprs))
    assert not any(isinstance(node, Op) and node.name == "select" for node in postorder(step.blocks[0].exprs))
