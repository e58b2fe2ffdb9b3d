"""Modules as arguments, and the name that PyTorch shows. The oracle is the same Python on PyTorch's tensors."""

import copy
import types

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import adjoin
from adjoin.errors import TraceError


def layers(x, named, listed):
    return (x @ named["w"] + listed[1]) * listed[0]


class Holder(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.named = function, nn.ParameterDict({"w": torch.randn(3, 5)})
        self.listed = nn.ParameterList([torch.randn(5), torch.randn(5)])

    def forward(self, x):
        return self.function(x, self.named, self.listed)


def assert_alike(ours, theirs, model, x):
    results = [[y, *torch.autograd.grad(y.sum(), [*model.parameters()])] for y in (ours(x), theirs(x))]
    assert_close(*results)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_parameter_dict_and_list_are_containers(is_compiled):
    model = Holder(adjoin.jit(layers))
    ours = torch.compile(model, backend="aot_eager", fullgraph=True) if is_compiled else model
    assert_alike(ours, lambda x: layers(x, model.named, model.listed), model, torch.randn(2, 3))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.config = nn.Linear(3, 5), types.SimpleNamespace(gain=2.0)
        self.register_buffer("shift", torch.randn(5))

    def plain(self, x):
        y = (x @ self.linear.weight.T + self.linear.bias) * self.config.gain
        return y if self.training else y + self.shift

    forward = adjoin.jit(plain)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_module_s_method_trains_its_parameters_and_follows_its_attributes(is_compiled):
    net, x = Net(), torch.randn(2, 3)
    ours = torch.compile(net, backend="aot_eager") if is_compiled else net
    for change in lambda: None, net.eval, lambda: setattr(net.config, "gain", 3.0), lambda: net.shift.add_(1):
        change()
        assert_alike(ours, net.plain, net, x)
    twin = copy.deepcopy(net)
    twin.config = types.SimpleNamespace(gain=-1.0)
    assert_alike(twin, twin.plain, twin, x)


def test_a_change_to_a_module_is_refused():
    with pytest.raises(TraceError, match="changes its argument 'net'"):
        adjoin.jit(lambda net: setattr(net, "calls", 1))(Net())


class Scale:
    def __init__(self, gain):
        self.gain = gain

    @adjoin.jit
    def apply(self, x):
        return x * self.gain


def test_a_plain_object_s_method_follows_the_object_under_torch_compile():
    compiled, x = torch.compile(lambda scale, x: scale.apply(x + 1), backend="aot_eager"), torch.ones(2)
    assert [compiled(Scale(gain), x)[0] for gain in (2.0, 3.0)] == [4, 6]


def test_a_function_has_its_name_in_grad_fn_and_in_the_profiler():
    model, x = Holder(adjoin.jit(layers)), torch.randn(2, 3)
    assert [model(x).grad_fn.name() for _ in range(2)] == ["layersBackward"] * 2
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(x).sum().backward()
        with torch.no_grad():
            model(x)
    counts = {event.key: event.count for event in profile.key_averages()}
    assert counts["adjoin::layers"] == 2 and counts["layersBackward"] == 1
