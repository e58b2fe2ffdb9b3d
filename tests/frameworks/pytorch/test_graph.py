"""What autograd's graph holds of a call: who gets a gradient, who requires one, and what is saved. As in eager code."""

import contextlib
import weakref

import pytest
import torch
from torch import nn
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import adjoin
from adjoin import te, topi
from tests.support.torch_cases import assert_same, eager_recurrence, leaves, recurrence

WRAPPERS = {
    "eager": lambda fn: fn,
    "compiled": lambda fn: torch.compile(lambda *args: fn(*args), fullgraph=True, backend="aot_eager"),
    "mapped": torch.vmap,
}
every_way = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


class FirstOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        return a + b

    @staticmethod
    def backward(ctx, head):
        return head, None


def last_of_two_carries(a, b, checkpoint=None):
    def step(carries, x):
        return (carries[0] * x, carries[1] * x), None

    return adjoin.scan(step, (a[0], b[0]), a, checkpoint=checkpoint)[0][0]


USES_OF_B = {
    "none": (lambda a, b: a * a, lambda a, b: a * a),
    "stopped": (lambda a, b: a * te.stop_gradient(b), lambda a, b: a * b.detach()),
    "compared": (
        lambda a, b: te.compute(a.shape, lambda i, j: te.if_then_else(b[i, j] > 0, a[i, j], 0)),
        lambda a, b: torch.where(b > 0, a, 0),
    ),
    "shape": (lambda a, b: a + topi.zeros_like(b), lambda a, b: a + torch.zeros_like(b)),
    "other result": (lambda a, b: (a * a, a * b), lambda a, b: (a * a, a * b)),
    "rule": (adjoin.custom_gradient(lambda a, b: a + b, lambda out, inputs, head: [head, None]), FirstOnly.apply),
    "other carry": (last_of_two_carries, lambda a, b: a[0] * a.prod(0)),
    "checkpointed": (lambda a, b: last_of_two_carries(a, b, 2), lambda a, b: a[0] * a.prod(0)),
    # These have a gradient, which is zero.
    "floor": (lambda a, b: a + topi.floor(b), lambda a, b: a + b.floor()),
    "empty": (lambda a, b: a + topi.sum(b[:0]), lambda a, b: a + b[:0].sum()),
}


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("use", USES_OF_B)
def test_an_argument_has_no_gradient_where_eager_code_gives_none(use, dynamic):
    def gradients(fn, create_graph):
        out = fn(*args)
        return grad(
            (out[0] if isinstance(out, tuple) else out).sum(), args, allow_unused=True, create_graph=create_graph
        )

    (ours, theirs), args = USES_OF_B[use], leaves((3, 5), (3, 5))
    jitted = adjoin.jit(ours, dynamic=dynamic)
    for create_graph in False, True:
        assert_close(gradients(jitted, create_graph), gradients(theirs, create_graph))


@every_way
def test_an_unused_parameter_does_not_decay(wrap):
    a, b, c = (nn.Parameter(torch.ones(3, 2)) for _ in range(3))
    optimiser = torch.optim.AdamW([a, b, c], lr=0.1, weight_decay=0.5)
    # Unlike PyTorch's own operators, a Function turns no gradient into zeros.
    wrap(adjoin.jit(lambda a, b, c: topi.sum(a * a)))(a, b, FirstOnly.apply(c, c)).sum().backward()
    optimiser.step()
    assert (b.grad, c.grad) == (None, None) and (b == 1).all() and (a < 1).all()


def test_second_derivatives_are_missing_or_zero_as_in_eager_code():
    def second(fn):
        [slope] = grad(fn(*args).sum(), args[0], create_graph=True)
        return grad((slope * slope).sum(), args, allow_unused=True)

    args = leaves((5, 4), (4, 3), 3, 3)
    assert_close(
        second(adjoin.jit(lambda x, w, inner, outer: topi.maximum(x @ w + inner, 0) + outer)),
        second(lambda x, w, inner, outer: torch.relu(x @ w + inner) + outer),
    )


def test_a_second_derivative_reaches_an_argument_that_only_a_rule_reads():
    fn = adjoin.jit(
        lambda x, slope: adjoin.custom_gradient(lambda x: x, lambda out, inputs, head: [head * slope**2])(x)
    )
    x, slope = leaves(3, 3)
    [first] = grad(fn(x, slope).sum(), x, create_graph=True)
    assert_close(grad(first.sum(), slope), (2 * slope,))
    of_slope = torch.func.grad(lambda slope: torch.func.grad(lambda x: fn(x, slope).sum())(x).sum())
    assert_close(of_slope(slope), 2 * slope)


@every_way
@pytest.mark.parametrize("stopped", ["result", "argument"])
def test_a_stopped_state_passes_from_batch_to_batch(stopped, wrap):
    def batch(m, stop, w, state):
        state = m.tanh(w * (stop(state) if stopped == "argument" else state))
        return m.sum(state), stop(state) if stopped == "result" else state

    def gradients(fn):
        w, state = start.clone().requires_grad_(), start
        for _ in range(3):
            loss, state = fn(w, state)
            assert state.requires_grad == (stopped == "argument")
            loss.sum().backward()
            state = state.sin()
        return w.grad

    start, jitted = torch.randn(3, 2), adjoin.jit(lambda w, state: batch(topi, te.stop_gradient, w, state))
    assert_close(gradients(wrap(jitted)), gradients(lambda w, state: batch(torch, torch.detach, w, state)))


@pytest.mark.parametrize("checkpoint", [None, 2])
def test_only_results_that_depend_on_a_wanted_gradient_require_one(checkpoint):
    @adjoin.jit(dynamic=True)
    def fn(xs, w):
        step = lambda c, x: ((c[0] * w + x, c[1] + x), None)  # noqa: E731
        return *adjoin.scan(step, (xs[0], xs[0]), xs, checkpoint=checkpoint)[0], (w > 0).astype(w.dtype)

    def flags(w):
        results = fn(xs, w)
        assert [result.requires_grad for result in results] == [True, False, False]
        return results[0].sum()

    xs, w = torch.randn(5, 3), torch.randn(3, requires_grad=True)
    assert_close(torch.func.grad(flags)(w), *grad(flags(w), w))
    assert adjoin.jit(lambda w: te.stop_gradient(w))(w).grad_fn is None


SAVING_THEIR_RESULT = {
    "softsign": (lambda x, w: x / (1 + topi.abs(x * w)), lambda x, w: x / (1 + (x * w).abs()), (5, 3), (5, 3)),
    "scan": (recurrence, eager_recurrence, (5, 2, 3), (3, 3)),
}


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("name", SAVING_THEIR_RESULT)
def test_a_result_that_the_gradient_reads_may_be_changed_in_place(name, dynamic):
    fn, eager, *shapes = SAVING_THEIR_RESULT[name]
    jitted, args = adjoin.jit(fn, dynamic=dynamic), leaves(*shapes)

    def changed(*args):
        y = jitted(*args)
        y[1:].mul_(3)
        return y.relu_()

    def want(*args):
        y = eager(*args)
        return torch.cat([y[:1], 3 * y[1:]]).relu()

    assert_same(changed, want, *args)
    assert_same(lambda *args: checkpoint(changed, *args, use_reentrant=False), want, *args)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
        assert_same(changed, want, *args)
    assert_same(lambda *args: jitted(*args).relu_().sin(), lambda *args: eager(*args).relu().sin(), *args)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_result_may_be_changed_in_place_in_compiled_code_and_after_it(backend):
    fn, eager, *shapes = SAVING_THEIR_RESULT["softsign"]
    jitted, args = adjoin.jit(fn), leaves(*shapes)
    inside = torch.compile(lambda *args: jitted(*args).relu_(), fullgraph=True, backend="aot_eager")
    before = torch.compile(lambda *args: jitted(*args), fullgraph=True, backend=backend)
    for changed in inside, lambda *args: before(*args).relu_():
        assert_same(changed, lambda *args: eager(*args).relu(), *args)


@pytest.mark.parametrize("is_offloaded", [False, True])
def test_a_saved_result_is_freed_by_the_backward_pass_or_by_a_hook(is_offloaded):
    hooks = torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t)
    with hooks if is_offloaded else contextlib.nullcontext():
        y = adjoin.jit(lambda x: topi.exp(x))(*leaves(7))
    loss, storage = y.sum(), weakref.ref(y.untyped_storage())
    del y
    assert (storage() is None) == is_offloaded
    loss.backward()
    assert storage() is None
