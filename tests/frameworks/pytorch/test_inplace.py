"""`inplace=` on PyTorch's tensors. The oracle is the same function, run by PyTorch."""

import pytest
import torch

import adjoin
from adjoin.errors import ArgumentError


def update(x, y):
    x += y * y
    x[0] = 3
    return x * y


step = adjoin.jit(update, inplace="x")
VIEWS = {
    "plain": lambda: torch.randn(4, 5),
    "transposed": lambda: torch.randn(5, 4).T,
    "bfloat16": lambda: torch.randint(5, (4, 5)).bfloat16(),
    "complex": lambda: torch.randn(4, 5, dtype=torch.complex64),
    "conjugated": lambda: torch.randn(4, 5, dtype=torch.complex64).conj(),
    "negated": lambda: torch._neg_view(torch.randn(4, 5)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_tensor_changes_where_it_is_and_counts_the_change(view):
    x, y = VIEWS[view](), VIEWS[view]()
    want, address, versions = x.clone(), x.data_ptr(), (x._version, y._version)
    torch.testing.assert_close((step(x, y), x), (update(want, y), want))
    assert x.data_ptr() == address and x._version > versions[0] and y._version == versions[1]


def test_autograd_notices_that_a_saved_tensor_was_written():
    w, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (w * x).sum()
    step(x, torch.ones(3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_parameter_is_written_only_under_no_grad():
    w = torch.nn.Parameter(torch.zeros(3))
    for x in w, w[:]:
        with pytest.raises(ArgumentError, match=r"'x' is updated in place, but it is a leaf.*no_grad"):
            step(x, torch.ones(3))
    with torch.no_grad():
        step(w, torch.ones(3))
    assert w.tolist() == [3, 1, 1] and w.is_leaf


@pytest.mark.parametrize("needs", [(True, True), (False, True), (True, False)])
def test_gradients_pass_through_an_update(needs):
    def gradients(function):
        x = a * 2
        loss = function(x, b).sum() + (x * x).sum()
        return torch.autograd.grad(loss, [t for t in (a, b) if t.requires_grad])

    a, b = (torch.randn(5, requires_grad=need) for need in needs)
    torch.testing.assert_close(gradients(step), gradients(update))


def test_what_pytorch_would_refuse_or_we_cannot_see_is_refused():
    x = torch.zeros(2, 6)
    with torch.inference_mode():
        made = torch.zeros(6)
        step(made, x[0])
    calls = {
        "shares memory with 'y'": lambda: step(x[0], x[0].detach()),
        "several of its elements": lambda: step(x[0, :1].expand(6), x[1]),
        "inference mode": lambda: step(made, x[1]),
        "autograd cannot follow": lambda: step((x + torch.zeros(1, requires_grad=True)).unbind()[0], x[1]),
        "under torch.func": lambda: torch.func.vmap(step)(x, x + 1),
    }
    for message, call in calls.items():
        with pytest.raises(ArgumentError, match=message):
            call()
    assert not x.any()
    step(*x.chunk(2, dim=1))


def test_under_torch_compile_it_runs_between_graphs():
    def outer(function, x, y):
        x *= 2
        return function(x, y + 1) + x

    x, y = torch.randn(2, 5)
    x, want, compiled = x.clone(), x.clone(), torch.compile(lambda x, y: outer(step, x, y), backend="aot_eager")
    for _ in range(2):
        torch.testing.assert_close((compiled(x, y), x), (outer(update, want, y), want))


def test_one_whole_graph_cannot_hold_it():
    class Module(torch.nn.Module):
        def forward(self, x):
            return step(x, x + 1)

    with pytest.raises(torch._dynamo.exc.Unsupported, match="jitted_function_with_inplace"):
        torch.compile(Module(), backend="eager", fullgraph=True)(torch.ones(3))
    with pytest.raises(ArgumentError, match=r"'x' is updated in place.*torch\.export"):
        torch.export.export(Module(), (torch.ones(3),), strict=False)
