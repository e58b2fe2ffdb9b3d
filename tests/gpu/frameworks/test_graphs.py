"""Calls that a CUDA graph captures and replays: real graphs under `./run gpu`, and otherwise the emulator's."""

import gc

import numpy as np
import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import make_fx

import adjoin
from adjoin import te, topi
from adjoin.errors import ArgumentError, BoundsError, DeviceError
from tests.support.emulator import ON_HARDWARE
from tests.support.gpu_arrays import ramp, scaled

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")]
needs_the_tag = pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="it came with PyTorch 2.8")


def centred(x, rate):
    """Its two kernels meet in scratch memory."""
    return rate * (x - topi.sum(x))


def take(table, ids):
    return te.compute(ids.shape, lambda i: table[ids[i]])


def overwrite(array, source):
    if isinstance(array, torch.Tensor):
        array.copy_(source)
    else:
        with array.device:
            array[...] = source


# Graphs that are captured by hand


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_replay_sees_a_scalar_on_the_gpu_change(dtype, framework):
    function, x = adjoin.jit(lambda x, rate: x * rate), ramp(33).astype(dtype)
    placed, rate = framework.put(x), framework.put(np.array(1, dtype))
    function(placed, rate)
    with framework.capture() as replay:
        got = function(placed, rate)
    for value in 0.5, -3:
        overwrite(rate, framework.put(np.array(value, dtype)))
        replay()
        np.testing.assert_array_equal(framework.get(got), x * value)


def test_each_graph_keeps_its_own_float_and_its_temporaries(framework):
    function, x, graphs = adjoin.jit(centred), ramp(40_001) % 3, {}
    placed = framework.put(0 * x)
    function(placed, 1.0)
    for rate in 0.5, -2.0:
        with framework.capture() as replay:
            graphs[rate] = replay, function(placed, rate)
    overwrite(placed, framework.put(x))
    bystanders = [framework.put(np.full(size, 7, np.float32)) for size in (1, 2, 64, 512) * 4]
    for rate, (replay, got) in graphs.items():
        replay()
        np.testing.assert_array_equal(framework.get(got), rate * (x - x.sum()))
    assert all((framework.get(array) == 7).all() for array in bystanders)


def test_a_backward_pass_with_a_float_is_captured_too(cuda):
    function, x, head = adjoin.jit(lambda x, rate: rate * x * x), cuda.put(ramp(5)), cuda.put(ramp(5))

    def gradient():
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(function(leaf, 1.5), leaf, head)[0]

    with cuda.new_stream():
        gradient()
    with cuda.capture() as replay:
        got = gradient()
    head.fill_(2)
    replay()
    np.testing.assert_array_equal(cuda.get(got), 6 * ramp(5))


def test_a_scalar_on_the_cpu_that_could_change_is_refused(cuda):
    x, rate, y = scaled()
    jitted, compiled = adjoin.jit(lambda x, rate: x * rate), adjoin.compile([x, rate], [y], "cuda")
    placed = cuda.put(ramp(3))
    for function, scalar in (jitted, torch.tensor(2.0)), (compiled, torch.tensor(2.0)), (compiled, ramp(1).reshape(())):
        function(placed, scalar)
        with pytest.raises(ArgumentError, match="'rate' is on the CPU, so the CUDA graph"), cuda.capture():
            function(placed, scalar)
    with cuda.capture() as replay:
        [got] = compiled(placed, 2.0)
    replay()
    assert cuda.get(got).tolist() == [0, 2, 4]


def test_an_index_check_is_refused_and_a_clamped_index_is_captured(framework):
    table, ids = framework.put(ramp(5)), framework.put(np.int32([4, 1]))
    checked = adjoin.jit(take)
    clamped = adjoin.jit(lambda table, ids: te.compute(ids.shape, lambda i: table[te.min(te.max(ids[i], 0), 4)]))
    checked(table, ids), clamped(table, ids)
    with framework.capture() as replay:
        with pytest.raises(DeviceError, match=r"test_graphs\.py:\d+: a CUDA graph .* checks an index from data"):
            checked(table, ids)
        got = clamped(table, ids)
    overwrite(ids, framework.put(np.int32([9, 2])))
    replay()
    assert list(framework.get(got)) == [4, 2]


def test_the_nan_check_is_refused(framework, monkeypatch):
    monkeypatch.setenv("ADJOIN_CHECK_NAN", "1")
    function, x = adjoin.jit(lambda x: x + 1), framework.put(ramp(3))
    function(x)
    with pytest.raises(DeviceError, match="ADJOIN_CHECK_NAN is set"), framework.capture():
        function(x)


def test_a_print_is_refused(framework):
    function, x = adjoin.jit(lambda x: adjoin.debug.print("{}", x) or x + 1), framework.put(ramp(3))
    function(x)
    with pytest.raises(DeviceError, match=r"cannot capture debug\.print"), framework.capture():
        function(x)


def shifted_by(table):
    return adjoin.jit(lambda x: x + table)


def test_the_first_copy_of_a_captured_array_is_refused(framework):
    function, x = shifted_by(ramp(40)), framework.put(ramp(40))
    with pytest.raises(DeviceError, match="Call it once before the capture"), framework.capture():
        function(x)
    np.testing.assert_array_equal(framework.get(function(x)), 2 * ramp(40))


def test_a_graph_outlives_its_function(framework):
    function, x = shifted_by(ramp(40)), framework.put(ramp(40))
    function(x)
    with framework.capture() as replay:
        got = function(x)
    del function
    gc.collect()
    other = shifted_by(-ramp(40))
    other(x)  # whose array would take the freed memory
    replay()
    np.testing.assert_array_equal(framework.get(got), 2 * ramp(40))


def test_a_function_may_die_during_a_capture(framework, gpu):
    dying, double, x = shifted_by(ramp(40)), adjoin.jit(lambda x: x + x), framework.put(ramp(40))
    dying(x), double(x)
    waits = gpu.waits
    with framework.capture() as replay:
        del dying
        gc.collect()
        got = double(x)
    replay()
    np.testing.assert_array_equal(framework.get(got), 2 * ramp(40))
    assert gpu.waits == waits


# Graphs that torch.compile captures


def is_unsafe(target):
    return torch.Tag.cudagraph_unsafe in target.tags


class Replaying(torch.fx.Interpreter):
    """Stands in for Inductor: it runs each of Adjoin's nodes once, and then captures it unless it has the tag.

    As there, a replay gets new values only for the tensors on the GPU.
    """

    def __init__(self, module, cuda):
        super().__init__(module)
        self.cuda, self.graphs = cuda, {}

    def run_node(self, node):
        if getattr(node.target, "namespace", None) != "adjoin" or is_unsafe(node.target):
            return super().run_node(node)
        (key, sizes, given), _ = self.fetch_args_kwargs_from_env(node)
        if node not in self.graphs:
            fixed = [self.cuda.put(tensor) if tensor.is_cuda else tensor for tensor in given]
            node.target(key, sizes, fixed)
            with self.cuda.capture() as replay:
                self.graphs[node] = fixed, replay, node.target(key, sizes, fixed)
        fixed, replay, results = self.graphs[node]
        for old, new in zip(fixed, given, strict=True):
            if old.is_cuda:
                old.copy_(new)
        replay()
        return [self.cuda.put(result) for result in results]


@pytest.fixture
def with_graphs(cuda, monkeypatch):
    """`torch.compile(mode="reduce-overhead")`, or its stand-in."""
    torch.compiler.reset()
    if ON_HARDWARE:
        yield lambda function: torch.compile(function, mode="reduce-overhead", fullgraph=True, dynamic=True)
    else:
        # The mock's tensors are traced as CPU tensors. In these tests, all that have axes stand for the GPU's.
        for traced in FakeTensor, FunctionalTensor:
            monkeypatch.setattr(traced, "is_cuda", property(lambda tensor: tensor.dim() > 0), raising=False)

        def compiler(module, _):
            return torch._functorch.aot_autograd.make_boxed_func(Replaying(module, cuda).run)

        backend = aot_autograd(fw_compiler=compiler)
        yield lambda function: torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    torch.compiler.reset()


@needs_the_tag
@pytest.mark.parametrize("kind", [float, torch.tensor], ids=["float", "cpu-tensor"])
def test_a_compiled_graph_sees_a_float_change(kind, cuda, with_graphs):
    scale, square = adjoin.jit(lambda x, rate: rate * x), adjoin.jit(lambda x: x * x)
    function, head = with_graphs(lambda x, rate: scale(square(x), rate)), cuda.put(np.ones(7, np.float32))
    for step, rate in enumerate([1.5, 0.75, -2.0, 0.25, 8.0]):
        torch.compiler.cudagraph_mark_step_begin()
        values = ramp(7) + step
        got = function(x := cuda.put(values).requires_grad_(), kind(rate))
        np.testing.assert_array_equal(cuda.get(got), rate * values**2)
        np.testing.assert_array_equal(cuda.get(torch.autograd.grad(got, x, head)[0]), 2 * rate * values)


@needs_the_tag
def test_a_compiled_graph_checks_its_indices_at_each_call(cuda, with_graphs):
    jitted, table = adjoin.jit(take), cuda.put(ramp(5))
    function = with_graphs(lambda table, ids: jitted(table, ids))
    for first in range(4):
        assert cuda.get(function(table, cuda.put(np.int32([first, 1])))).tolist() == [first, 1]
    with pytest.raises(BoundsError, match="'table'"):
        function(table, cuda.put(np.int32([5, 1])))


@needs_the_tag
@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_only_a_call_that_a_graph_would_get_wrong_is_kept_out(device):
    scale, gather = adjoin.jit(lambda x, rate: rate * x), adjoin.jit(take)

    def calls(x, ids, rate):
        return scale(x, x), scale(x, 1.5), scale(x, rate), gather(x, ids)

    with FakeTensorMode():
        arguments = torch.empty(5, device=device), torch.empty(2, dtype=torch.int32, device=device), torch.empty(())
    nodes = make_fx(calls, tracing_mode="fake")(*arguments).graph.nodes
    tagged = [is_unsafe(node.target) for node in nodes if getattr(node.target, "namespace", None) == "adjoin"]
    assert tagged == [False, False, device != "cpu", device != "cpu"]
