"""What a jitted function captured, under PyTorch. The oracle is the same Python on PyTorch's tensors."""

import numpy as np
import pytest

import adjoin
from adjoin import topi
from adjoin.errors import TraceError

torch = pytest.importorskip("torch")
X = torch.tensor([1.0, 2.0, 3.0])
GAIN = 1.0


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.drop = torch.nn.Parameter(torch.full((3,), 2.0)), torch.nn.Dropout(0.5)
        self.table, self.traces = np.float32([1, 1, 1]), []
        self.fused = adjoin.jit(self.cell)

    def cell(self, x, w):
        self.traces.append(1)
        y = x * w * float(self.table[0]) * GAIN + 1
        return y * self.drop.p if self.training else y

    def forward(self, x):
        return self.fused(x, self.weight)


@pytest.fixture(params=["eager", "compiled"])
def wrap(request):
    torch.compiler.reset()
    return lambda f: f if request.param == "eager" else torch.compile(f, backend="aot_eager", fullgraph=True)


def test_a_module_s_mode_and_settings_are_seen(wrap, monkeypatch):
    block = Block()
    model = wrap(block)
    changes = [
        block.eval,
        block.train,
        lambda: setattr(block.drop, "p", 0.25),
        lambda: block.table.fill(3),
        lambda: monkeypatch.setitem(globals(), "GAIN", 7.0),
    ]
    for change in (lambda: None, *changes):
        change()
        torch.testing.assert_close(model(X), block.cell(X, block.weight))


@pytest.mark.parametrize("read", [lambda t: t.sum().item(), lambda t: t.detach().numpy(), lambda t: t.tolist()[1]])
@pytest.mark.parametrize("trained", [False, True])
def test_the_elements_of_a_captured_tensor_are_seen(read, trained):
    weight = torch.ones(3, requires_grad=trained)
    f = adjoin.jit(lambda x: x * read(weight))
    for value in (2.0, 5.0):
        weight.data.fill_(value)
        torch.testing.assert_close(f(X), X * torch.as_tensor(read(weight)))


def test_training_a_parameter_that_is_passed_causes_no_trace(wrap):
    block = Block()
    model, optimizer = wrap(block), torch.optim.SGD(block.parameters(), 0.1)
    for _ in range(3):
        model(X).sum().backward()
        optimizer.step()
    assert len(block.traces) == 1


def test_a_setting_that_compiled_code_changes_is_seen():
    block = Block()

    def both_ways(x):
        block.training = True
        trained = block(x)
        block.training = False
        return trained, block(x)

    torch.compiler.reset()
    compiled = torch.compile(both_ways, backend="aot_eager")
    for _ in range(2):
        torch.testing.assert_close(compiled(X), (X + 0.5, 2 * X + 1))


def test_a_draw_from_pytorch_is_refused():
    with pytest.raises(TraceError, match="draws random numbers"):
        adjoin.jit(lambda x: x + torch.rand(3).numpy())(X)


def test_integers_alone_get_pytorch_s_default_float():
    halved, counts = adjoin.jit(lambda n: n / 2), torch.tensor([1, 3])
    assert halved(counts).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert halved(counts).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_dtype_equals_pytorch_s():
    assert adjoin.jit(lambda x: (x.dtype == torch.float32, x.dtype != torch.float64, x))(X)[:2] == (True, True)


def test_a_gradient_rule_that_runs_later_keeps_the_default_float():
    scaled = adjoin.custom_gradient(lambda x: x + 0, lambda y, inputs, head: [head * topi.stack([0.1])])
    x = torch.ones(1, dtype=torch.float64, requires_grad=True)
    adjoin.jit(scaled)(x).sum().backward()
    assert x.grad.item() == 0.1


def test_pytorch_guards_on_what_python_decided_from_a_size():
    f = adjoin.jit(lambda x: x * 2 if x.shape[0] > 4 else x, dynamic={"x": ("n",)})
    torch.compiler.reset()
    compiled = torch.compile(lambda x: f(x), backend="aot_eager", dynamic=True, fullgraph=True)
    for n in (3, 6, 4, 9):
        torch.testing.assert_close(compiled(torch.ones(n)), torch.ones(n) * (1 + (n > 4)))
