"""`adjoin.debug` under PyTorch and JAX."""

import jax
import numpy as np
import pytest
import torch

import adjoin
import adjoin.numpy as anp
from adjoin import debug
from adjoin.errors import ArgumentError, NaNError, TraceError

XS = np.float32([2, 3])
STEPS = "1.0 0.1\n2.0 0.1\n"


@adjoin.jit
def product(xs, rate=0.1):
    return adjoin.scan(lambda h, x: (h * x, debug.print("{} {}", h, rate)), 1.0, xs)[0]


def test_pytorch_prints_once_in_each_call(capsys):
    x = torch.tensor(XS, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: product(x + 0, 0.1) + 0, backend="aot_eager")
    for function in product, product, compiled, compiled:
        assert torch.autograd.grad(function(x), x)[0].tolist() == [3, 2]
        assert capsys.readouterr().out == STEPS
    slopes = torch.func.vmap(torch.func.grad(product), in_dims=1)(torch.tensor([[2.0, 5], [3, 7]]), rate=0.1)
    assert slopes.tolist() == [[3, 2], [7, 5]] and capsys.readouterr().out == STEPS + "1.0 0.1\n5.0 0.1\n"


def test_torch_export_refuses_a_print():
    model = type("Model", (torch.nn.Module,), {"forward": lambda _, x: product(x)})()
    with pytest.raises(TraceError, match=r"debug\.print needs values"):
        torch.export.export(model, (torch.tensor(XS),), strict=False)


def test_jax_prints_once_in_each_call(capsys):
    def shown(function, x):
        result = np.asarray(function(jax.numpy.asarray(x))).tolist()
        jax.effects_barrier()
        return result, capsys.readouterr().out

    slopes = jax.jit(jax.grad(lambda x: product(x, 0.1)))
    assert [shown(product, XS), shown(slopes, XS), shown(slopes, XS)] == [(6, STEPS), ([3, 2], STEPS), ([3, 2], STEPS)]
    assert shown(jax.vmap(product), [XS, 2 * XS]) == ([6, 24], STEPS + "1.0 0.1\n4.0 0.1\n")


def test_a_jax_array_can_be_captured_but_a_tracer_cannot():
    scale = jax.numpy.asarray(XS)
    assert adjoin.jit(lambda x: x * scale)(scale).tolist() == [4, 9]
    with pytest.raises(TraceError, match="cannot become a NumPy array"):
        jax.grad(lambda w: adjoin.jit(lambda x: (x * w).sum())(scale))(scale)


def test_a_print_in_a_rule_that_a_framework_runs_is_refused():
    spy = adjoin.jit(adjoin.custom_gradient(lambda x: x, lambda _, __, head: debug.print("back") or [head]))
    with pytest.raises(TraceError, match="whose derivative PyTorch or JAX takes"):
        spy(torch.tensor(XS, requires_grad=True)).sum().backward()


def test_an_eager_call_has_the_framework_s_gradient():
    seen = []
    function = adjoin.jit(lambda xs: adjoin.scan(lambda h, x: (h * x, seen.append(float(h))), 1.0, xs)[0])
    x = torch.tensor(XS, requires_grad=True)
    torch.compiler.reset()
    with debug.eager():
        assert torch.autograd.grad(function(x), x)[0].tolist() == [3, 2]
        assert jax.grad(function)(jax.numpy.asarray(XS)).tolist() == [3, 2]
        assert torch.compile(function, backend="aot_eager")(x) == 6
        for mapped in lambda: jax.jit(function)(XS), lambda: torch.func.vmap(function)(torch.ones(2, 2)):
            with pytest.raises(TraceError, match=r"debug\.eager needs one value"):
                mapped()
    assert seen == [1, 2] * 3


def test_the_check_for_nans_follows_a_call_into_its_backward_pass():
    root = adjoin.jit(lambda x: anp.sqrt(x - x * x))
    x = torch.zeros(1, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: root(x + 2), backend="aot_eager", fullgraph=True)
    assert torch.autograd.grad(adjoin.jit(lambda x: anp.sqrt(x) - anp.sqrt(x))(x), x)[0].isnan() and compiled(x).isnan()
    with debug.check_nan():
        y = adjoin.jit(lambda x: anp.sqrt(x) - anp.sqrt(x))(x)
        with pytest.raises(NaNError, match="forward pass"):
            compiled(x)
        with pytest.raises(ArgumentError, match="JAX runs compiled code without Python"):
            root(jax.numpy.ones(1))
    with pytest.raises(NaNError, match="backward pass"):
        y.backward()
