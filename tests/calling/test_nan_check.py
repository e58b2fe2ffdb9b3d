"""ADJOIN_CHECK_NAN names the first NaN that a function makes, and no other."""

import inspect

import numpy as np
import pytest

import adjoin
from adjoin import te, topi
from adjoin.calling import arrays
from adjoin.driver import nans
from adjoin.errors import ArgumentError, BoundsError
from adjoin.ir import index

NAN, INF = np.nan, np.inf


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.setenv("ADJOIN_CHECK_NAN", "1")


def f32(*values):
    return np.float32(values)


def complaint(call, *args, **options):
    with pytest.raises(FloatingPointError) as caught:
        call(*args, **options)
    assert isinstance(caught.value, adjoin.Error)
    return caught.value.args[0].partition(". Look")[0]


def blaming(fn, direction="forward", step=None):
    """The end of the complaint about the line of `fn` that is marked as the culprit."""
    lines, first = inspect.getsourcelines(fn)
    [line] = [first + at for at, text in enumerate(lines) if text.endswith("# culprit\n")]
    return f"({__file__}:{line}) made a NaN in the {direction} pass" + (
        "" if step is None else f", at time step {step}"
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("dynamic", [None, True])
def test_the_stage_that_made_it_is_named_and_not_those_that_passed_it_on(run, dtype, dynamic):
    def fn(x):
        y = topi.log(x + 1)  # culprit
        return topi.sum(topi.sqrt(y) * 2)

    assert complaint(run, fn, np.array([1, -2, -0.5], dtype), dynamic=dynamic) == f"'log' {blaming(fn)}"
    assert run(fn, np.zeros(3, dtype), dynamic=dynamic) == 0


def test_a_nan_in_an_argument_is_not_made_and_hides_no_other(run):
    def fn(x):
        return topi.sum(topi.sqrt(x))  # culprit

    assert np.isnan(run(fn, f32(NAN, 4)))
    assert complaint(run, fn, f32(NAN, -4)) == f"'sqrt' {blaming(fn)}"


def test_a_nan_that_is_not_selected_or_needed_is_not_made(run):
    def fn(x):
        root = topi.sqrt(-x)
        within = te.compute(x.shape, lambda i: te.if_then_else(x[i] >= 0, x[i], te.sqrt(-x[i])))
        across = topi.where(x >= 0, x, topi.nn.relu(topi.maximum(root, 1)))
        return within, across, root[1:], te.gradient(topi.sum(within + across), [x])[0]

    assert [y.tolist() for y in run(fn, f32(4, -4))] == [[4, 2], [4, 2], [2], [2, -0.5]]


@pytest.mark.parametrize("use", [topi.argmax, lambda y: y > 0, lambda y: topi.where(y > 0, y, 0)])
def test_a_nan_that_decides_a_result_is_reported_though_none_comes_out(run, use):
    assert complaint(run, lambda x: use(topi.sqrt(x)), f32(1, -1)).startswith("'sqrt' ")


def test_a_reduction_a_contraction_and_a_scatter_can_make_one(run):
    def scattered(x, at):
        return te.scatter((3,), x, lambda i: at[i])

    assert complaint(run, topi.sum, f32(INF, 1, -INF)).startswith("'sum' ")
    assert complaint(run, lambda a, b: a @ b, f32([INF, 1]), f32([0], [1])).startswith("'matmul' ")
    assert complaint(run, scattered, f32(INF, -INF), np.int32([1, 1])).startswith("'scatter' ")
    assert run(scattered, f32(INF, -INF), np.int32([1, 2])).tolist() == [0, INF, -INF]
    assert run(topi.sum, f32()) == 0


def test_a_gather_needs_only_what_it_reads_and_still_checks_its_indices(run):
    def fn(x, at):
        return topi.take(topi.sqrt(x), at)

    assert run(fn, f32(-1, 4), np.int32([1])) == 2
    assert complaint(run, fn, f32(-1, 4), np.int32([0])).startswith("'sqrt' ")
    with pytest.raises(BoundsError):
        run(fn, f32(-1, 4), np.int32([2]))


def test_the_library_makes_none_from_masked_logits(run):
    def fn(x):
        y = topi.logsumexp(x, axis=1)
        return y, topi.logaddexp(x, x), te.gradient(y, [x], topi.ones_like(y))[0]

    assert run(fn, f32([-INF, -INF], [0, -INF]))[2].tolist() == [[0, 0], [1, 0]]


def norm(x):
    before = topi.exp(x)
    squares = x * x  # culprit
    after = topi.sin(x)
    return topi.sum(before) + topi.sqrt(topi.sum(squares)) + topi.sum(after)


def test_a_gradient_is_blamed_on_the_line_that_it_is_the_gradient_of(run):
    found = complaint(run, lambda x: te.gradient(norm(x), [x]), f32(0, 0))
    assert found.endswith(blaming(norm, "backward"))


def test_a_custom_rule_is_part_of_the_backward_pass(run):
    def rule(output, inputs, head):
        return [head * topi.log(inputs[0])]  # culprit

    double = adjoin.custom_gradient(lambda x: 2 * x, rule)
    found = complaint(run, lambda x: te.gradient(topi.sum(double(x)), [x]), f32(-1))
    assert found == f"'log' {blaming(rule, 'backward')}"


@pytest.mark.parametrize(("reverse", "at"), [(False, 2), (True, 3)])
def test_a_scan_gives_its_first_bad_step(run, reverse, at):
    def step(h, x):
        return topi.sqrt(h + x), None  # culprit

    found = complaint(run, lambda xs: adjoin.scan(step, 0.0, xs, reverse=reverse)[0], f32(1, 1, -9, -9, 1, 1))
    assert found == f"'sqrt' {blaming(step, step=at)}"


def test_work_off_the_cycle_has_a_step_too(run):
    def step(h, x):
        return h + topi.log(x), None  # culprit

    xs = f32([1, 1], [1, 1], [1, -1], [-1, 1])
    assert complaint(run, lambda xs: adjoin.scan(step, xs[0], xs)[0], xs) == f"'log' {blaming(step, step=2)}"


@pytest.mark.parametrize("checkpoint", [None, 2])
@pytest.mark.parametrize("carried", [0, 1])
def test_the_gradient_of_a_scan_gives_its_step(run, checkpoint, carried):
    def step(h, x):
        y = x * h if carried else x
        square = y * y  # culprit
        return h + topi.sqrt(square), None

    def fn(xs):
        return te.gradient(adjoin.scan(step, 1.0, xs, checkpoint=checkpoint)[0], [xs])

    assert complaint(run, fn, f32(1, 0, 1, 0, 1)).endswith(blaming(step, "backward", 3))


def test_compiled_and_built_functions_are_checked(target):
    x, state = te.placeholder((4,)), te.placeholder((4,))
    update = te.compute((4,), lambda t: te.sqrt(state[t - 1] + x[t]), name="update")
    y = te.scan(te.compute((1,), lambda t: x[0]), update, state)
    built, out = adjoin.build(te.create_schedule(y.op), [x, y], target), np.empty(4, np.float32)
    bad = f32(0, 1, 1, -9)
    for found in complaint(adjoin.compile([x], [y], target), bad[::-1].copy()[::-1]), complaint(built, bad, out):
        assert found.startswith("'update' ") and found.endswith("forward pass, at time step 3")
    built(f32(0, 1, 3, 7), out)
    assert out.tolist() == [0, 1, 2, 3]


def operator_of(fn, target, *args):
    jitted = adjoin.jit(fn, target=target)
    return jitted._traces.find(jitted._arguments(args, {}))[0].operator


def call(operator, *args):
    return arrays.returning(arrays.Loader(operator.program, {}), args)(*args)


def forward_and_backward(fn, target, x):
    """As a framework runs them."""
    split = operator_of(fn, target, x).split((True,))
    values = [x, *call(split.forward, x)]
    return call(split.backward((True,)), *(values[at] for at in split.saved), np.ones((), np.float32))


def test_a_separate_backward_pass_is_checked(target):
    assert complaint(forward_and_backward, norm, target, f32(0, 0)).endswith(blaming(norm, "backward"))


def test_what_is_saved_of_an_unselected_branch_is_not_blamed(target):
    def fn(x):
        return topi.sum(topi.where(x[:, 0] > 0, topi.sum(topi.sqrt(x), axis=1) ** 2, 0))

    x = f32([1, 1], [-1, -1])
    assert forward_and_backward(fn, target, x)[0].tolist() == [[2, 2], [0, 0]]
    batched = operator_of(fn, target, x).split((True,)).forward.batched((True,), index.of(1))
    result, *saved = call(batched, x[None])
    assert result == 4 and any(np.isnan(value).any() for value in saved)


def test_a_batch_of_scans_gives_the_step_and_not_the_slice(target):
    xs = f32([1, 1, -1], [1, 1, 1])
    operator = operator_of(lambda xs: adjoin.scan(lambda h, x: (h + topi.log(x), None), 0.0, xs)[0], target, xs[0])
    assert complaint(call, operator.batched((True,), index.of(2)), xs).endswith("at time step 2")


@pytest.mark.parametrize("setting", ["", "0"])
def test_nothing_is_checked_when_it_is_off(setting, monkeypatch):
    monkeypatch.setenv("ADJOIN_CHECK_NAN", setting)
    assert np.isnan(adjoin.jit(topi.sqrt)(f32(-1)))
    assert operator_of(topi.sqrt, "cpu", f32(1)).program.nan_check is None
    nans.refuse(operator_of(topi.sqrt, "cpu", f32(1)).program.nan_check, "JAX")


def test_a_bad_setting_and_a_call_without_python_are_refused(monkeypatch):
    with pytest.raises(ArgumentError, match="JAX runs compiled code without Python"):
        nans.refuse(operator_of(topi.sqrt, "cpu", f32(1)).program.nan_check, "JAX")
    monkeypatch.setenv("ADJOIN_CHECK_NAN", "yes")
    with pytest.raises(ArgumentError, match="ADJOIN_CHECK_NAN is 'yes'"):
        adjoin.jit(topi.sqrt)(f32(1))
