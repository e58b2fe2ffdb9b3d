"""The first seeds of each kind of random program. `long_run.py` runs more, and cuts failures down."""

from itertools import combinations

import numpy as np
import pytest

import adjoin
from adjoin.loops.notes import Note
from adjoin.runtime import host
from tests.support import random_chains, random_stencils
from tests.support.plain_loops import OURS
from tests.support.plans import rules
from tests.support.random_checks import (
    CHECKS,
    GPU_CHECKS,
    ON_CHIP,
    ON_GPU_ONLY,
    assert_matches_reference,
    check_differences,
    check_schedule,
    check_twins,
    check_values,
    machine_for,
    program_for,
    schedule_builds,
    shown,
)
from tests.support.random_mixtures import FEATURES, Mixture, Part, families_of, mixture
from tests.support.random_programs import Program
from tests.support.sweeps import sweep

VALUE_SEEDS, GRADIENT_SEEDS, FAMILY_SEEDS, LOOP_SEEDS = range(240), range(120), range(30), range(45)
CHAIN_SEEDS = range(12, 60)
STENCIL_SEEDS = range(6, 19)


@pytest.mark.parametrize("seed", sweep(VALUE_SEEDS, 60))
def test_values_match_the_reference(seed):
    with shown("values", seed) as program:
        check_values(program, seed)


@pytest.mark.parametrize("seed", sweep(GRADIENT_SEEDS, 24))
def test_gradients_match_the_reference(seed):
    with shown("gradients", seed) as program:
        check_values(program, seed)


@pytest.mark.parametrize("seed", sweep(range(150), 50))
def test_gradients_match_finite_differences(seed):
    with shown("differences", seed) as program:
        check_differences(program, seed)


@pytest.mark.parametrize("seed", sweep(range(20), 8))
def test_tangents_are_the_transpose_of_gradients(seed):
    with shown("tangents", seed) as program:
        CHECKS["tangents"](program, seed)


@pytest.mark.parametrize("seed", sweep(range(1000), 24))
def test_mixtures_of_features_match_jax(seed):
    pytest.importorskip("jax")
    with shown("mixtures", seed) as program:
        CHECKS["mixtures"](program, seed)


def test_a_backward_pass_restarts_no_scan_of_which_it_saved_no_checkpoint():
    pytest.importorskip("jax")
    step = "np.tanh(soft(c) * soft(grad(lambda s: (table(c * s) * y).sum())(v[0])) * c + i * v)"
    body = Part("", f"fori_loop(0, 3, lambda i, c: {step}, x)")
    CHECKS["mixtures"](Mixture(body, frozenset({"symbolic", "jax"}), (5, 9), True, 1010624), 1010624)


def pairs_that_never_meet(names, of):
    left, seeds = {*combinations(sorted(names), 2)}, iter(range(40_000))
    while left and (seed := next(seeds, None)) is not None:
        left.difference_update(combinations(sorted(of(mixture(seed))), 2))
    return left


def test_every_two_families_of_features_meet_in_a_long_run():
    assert not pairs_that_never_meet(families_of(FEATURES), Mixture.families)


@pytest.mark.long
def test_every_two_features_that_can_meet_do_so_in_a_long_run():
    callers = {("back end", "jax"), ("back end", "torch"), ("export", "jax"), ("export", "torch"), ("jax", "torch")}
    apart = {*callers, ("inplace", "jax")}  # an array of JAX's cannot change
    # Code that is written in PyTorch has only some of the forms.
    assert pairs_that_never_meet(FEATURES - {"from_torch"}, Mixture.features) == apart


@pytest.mark.parametrize("seed", sweep(range(60), 12))
def test_exports_match_the_reference(seed):
    with shown("exports", seed) as program:
        CHECKS["exports"](program, seed)


@pytest.mark.parametrize("seed", sweep(FAMILY_SEEDS, 5))
@pytest.mark.parametrize("kind", [kind for kind in CHECKS if "-" in kind and kind not in GPU_CHECKS])
def test_scans_and_contractions(kind, seed):
    with shown(kind, seed) as program:
        CHECKS[kind](program, seed)


@pytest.mark.parametrize("seed", sweep(range(100), 40))
def test_hand_schedules_match_the_reference_or_are_refused(seed):
    with shown("schedules", seed) as program:
        check_schedule(program, seed)


@pytest.mark.parametrize("kind", [kind for kind in CHECKS if kind.endswith("schedules") and kind not in GPU_CHECKS])
def test_most_random_schedules_build(kind):
    """A refusal passes the tests above, so a compiler that refused everything would pass them all."""
    assert sum(schedule_builds(kind, seed) for seed in range(12)) >= 9


@pytest.mark.parametrize("seed", sweep(range(40), 20))
def test_dtypes_and_nested_calls_match_plain_numpy(seed):
    with shown("twins", seed) as twins:
        check_twins(twins, seed)


@pytest.mark.parametrize("seed", sweep(LOOP_SEEDS, 12))
def test_nested_loops_match_plain_python(seed):
    with shown("loops", seed) as loops:
        CHECKS["loops"](loops, seed)


@pytest.mark.parametrize("seed", STENCIL_SEEDS)
def test_stencils_in_overlapped_tiles_match_plain_loops(seed):
    with shown("stencils", seed) as stencils:
        CHECKS["stencils"](stencils, seed)


@pytest.mark.parametrize("seed", sweep(CHAIN_SEEDS, 12))
def test_chains_and_checkpoints_match_numpy(seed):
    with shown("chains", seed) as chains:
        CHECKS["chains"](chains, seed)


@pytest.mark.parametrize("seed", sweep(range(60), 8))
def test_equal_and_nearly_equal_layers_match_the_reference(seed):
    with shown("layers", seed) as program:
        check_values(program, seed)


def rules_of(kind, seed):
    program = program_for(kind, seed)
    with host.use_machine(machine_for(seed)):
        if kind == "loops":
            return rules(adjoin.jit(program.function(OURS)), *program.arrays)
        if kind == "chains":
            with host.use_machine(random_chains.with_small_cache(host.current_machine(), seed)):
                function, arguments = random_chains.with_gradients(program, seed)
                return rules(function, *arguments)
        if kind == "stencils":
            with host.use_machine(random_stencils.small_caches(seed)):
                return rules(random_stencils.jitted(program), *program.arrays)
        return rules(adjoin.compile(list(program.arrays), program.names["outputs"]))


def test_the_search_for_a_nan_finds_none_in_loops_inside_loops(monkeypatch):
    """This one has a while loop between two scans, and a table that is updated in part."""
    monkeypatch.setenv("ADJOIN_CHECK_NAN", "1")
    with shown("loops", 13) as loops:
        CHECKS["loops"](loops, 0)


def test_every_planning_rule_fires():
    unseen = {rule.value for rule in Note if rule not in ON_GPU_ONLY + ON_CHIP}
    cases = [("values", seed) for seed in VALUE_SEEDS] + [("gradients", seed) for seed in GRADIENT_SEEDS]
    kinds = [kind for kind in CHECKS if kind.endswith(("-values", "-gradients")) and kind not in GPU_CHECKS]
    cases += [(kind, seed) for seed in FAMILY_SEEDS for kind in kinds]
    cases.sort(key=lambda case: case[1])
    cases += [("chains", seed) for seed in CHAIN_SEEDS[:8]]
    cases += [("loops", seed) for seed in LOOP_SEEDS] + [("stencils", seed) for seed in STENCIL_SEEDS]
    # These come first, since some rules fire only at a few seeds.
    cases[:0] = [("loops", seed) for seed in (0, 1, 2, 3, 6, 7, 8, 13, 31, 35)] + [("stencils", 14), ("stencils", 18)]
    cases[:0] = [("chains", 12), ("gradients", 65)]
    while unseen and cases:
        kind, seed = cases.pop(0)
        if fired := unseen & rules_of(kind, seed):
            with shown(kind, seed) as program:
                CHECKS[kind](program, seed)  # its seed may be in the tail of a sweep
        unseen -= fired
    assert not unseen


@pytest.mark.parametrize(("formula", "ulps"), [("x * 3 + 1", 1), ("te.exp(x)", 10), ("topi.sum(x * x, 1)", 60)])
def test_the_comparison_sees_one_slightly_wrong_element(formula, ulps):
    program = Program(f"x = given('x', (5, 100), 'float32')\noutputs = [{formula}]")
    [result] = adjoin.compile(list(program.arrays), program.names["outputs"], "reference")(*program.arrays.values())
    result.flat[3] += ulps * np.spacing(result.flat[3])
    with pytest.raises(AssertionError, match="wrong in 1 places"):
        assert_matches_reference(program, [result])


@pytest.mark.parametrize(("update", "ulps"), [("h * 0.5 + x", 1), ("h * 0.5 + te.tanh(h * 0.125 + x) * 0.5", 64)])
def test_the_comparison_stays_tight_at_the_end_of_a_long_scan(update, ulps):
    program = Program(
        f"""
        x = given('x', (65, 10), 'float32')
        outputs = [adjoin.scan(lambda h, x: ({update}, None), x[0], x)[0]]
        """
    )
    [result] = adjoin.compile(list(program.arrays), program.names["outputs"], "reference")(*program.arrays.values())
    result[3] += ulps * np.spacing(result[3])
    with pytest.raises(AssertionError, match="wrong in 1 places"):
        assert_matches_reference(program, [result])


def test_the_comparison_allows_for_rounding_behind_a_tie_that_any_error_would_break():
    program = Program(
        """
        x = given('x', (100,), 'float32')
        ties = topi.sum(topi.stack([x, x], 0), 0) == 2 * x
        outputs = [topi.where(topi.min(ties.astype('int32')) > 0, topi.sum(topi.concatenate([x, -x]), 0, True), 0)]
        """
    )
    assert_matches_reference(program, [np.array([1e-5], np.float32)])
    with pytest.raises(AssertionError, match="wrong in 1 places"):
        assert_matches_reference(program, [np.array([1e-2], np.float32)])


def test_only_a_hand_schedule_may_err_as_much_as_adding_one_by_one():
    program = Program("x = given('x', (4000,), 'float32')\noutputs = [topi.sum(x * 0 + 0.1, 0, True)]")
    one_by_one = np.cumsum(np.full(4000, 0.1, np.float32))[-1:]
    assert_matches_reference(program, [one_by_one], by_hand=True)
    with pytest.raises(AssertionError, match="wrong in 1 places"):
        assert_matches_reference(program, [one_by_one])
