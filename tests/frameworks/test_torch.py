"""A jitted function is an operator of PyTorch's. The oracle is eager PyTorch, or finite differences."""

import collections
import copy
import dataclasses
import functools
import gc
import io
import pickle
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import adjoin
from adjoin import te, topi
from adjoin.interop.torch import library
from adjoin.runtime import memory


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(314)
    torch.compiler.reset()


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype).requires_grad_() for shape in shapes]


def with_gradients(fn, *args):
    """The result, and the gradient of each argument that wants one, for a head that is random but repeatable."""
    out = fn(*args)
    head = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out.dtype)
    return out, *grad(out, [a for a in args if getattr(a, "requires_grad", False)], head)


def assert_same(ours, theirs, *args):
    assert_close(with_gradients(ours, *args), with_gradients(theirs, *args))


@adjoin.jit
def layer(x, w):
    return topi.tanh(x @ w)


def eager_layer(x, w):
    return torch.tanh(x @ w)


@adjoin.jit
def square(x):
    return x * x


def recurrence(xs, w, checkpoint=None):
    def step(h, x):
        h = topi.tanh(h @ w + x)
        return h, h

    return adjoin.scan(step, topi.full(xs.shape[1:], xs.dtype, 0), xs, checkpoint=checkpoint)[1]


def eager_recurrence(xs, w):
    hs = [torch.zeros_like(xs[0])]
    for x in xs:
        hs.append(torch.tanh(hs[-1] @ w + x))
    return torch.stack(hs[1:])


class Layer(nn.Module):
    def __init__(self, fn=layer):
        super().__init__()
        self.fn, self.w = fn, nn.Parameter(torch.randn(4, 3))

    def forward(self, x):
        return self.fn(x, self.w)


# Autograd

PICKS = np.array([2, 0, 2, 4])
FUNCTIONS = {
    "elementwise": (lambda x, y: topi.sigmoid(x) * topi.exp(y) + x, lambda x, y: x.sigmoid() * y.exp() + x, (3, 5), 5),
    "reducing": (lambda x: topi.softmax(x) * topi.max(x), lambda x: x.softmax(-1) * x.amax(), (3, 5)),
    "gathering": (lambda x: topi.take(x, PICKS, axis=0) ** 2, lambda x: x[PICKS] ** 2, (5, 3)),
    "contracting": (lambda x, w: topi.tanh(x @ w), eager_layer, (3, 5), (5, 2)),
    "recurrent": (lambda xs, w: recurrence(xs, w), eager_recurrence, (5, 2, 3), (3, 3)),
    "checkpointed": (lambda xs, w: recurrence(xs, w, checkpoint=2), eager_recurrence, (5, 2, 3), (3, 3)),
}


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_derivatives_match_finite_differences(name, dynamic):
    fn, eager, *shapes = FUNCTIONS[name]
    jitted, args = adjoin.jit(fn, dynamic=dynamic), leaves(*shapes)
    assert_same(jitted, eager, *args)
    assert gradcheck(jitted, args)
    assert gradgradcheck(jitted, args)


def test_one_trace_serves_every_size_forward_and_backward(target):
    traced = []
    jitted = adjoin.jit(
        lambda xs, w: traced.append(1) or recurrence(xs, w), dynamic={"xs": ("T", "B", None)}, target=target
    )
    for steps, batch in (4, 2), (7, 5), (1, 1), (3, 0):
        assert_same(jitted, eager_recurrence, *leaves((steps, batch, 3), (3, 3)))
    assert len(traced) == 1


@pytest.mark.parametrize("needed", [(True, False), (False, True)])
def test_only_the_inputs_that_want_a_gradient_get_one(needed):
    args = [t.requires_grad_(flag) for t, flag in zip(leaves((5, 4), (4, 3)), needed, strict=True)]
    assert_same(layer, eager_layer, *args)
    assert gradgradcheck(layer, args)


def test_several_outputs_may_be_unused_integer_repeated_or_an_input():
    @adjoin.jit
    def many(x, unused, picks):
        e = topi.exp(x)
        return {"exp": e, "again": e, "same": x, "rest": (topi.argmax(x), topi.log(x), topi.take(x, picks), None)}

    (x, unused), picks = leaves(5, 2), torch.tensor([4, 1, 1])
    out = many(x, unused, picks)
    where, log, taken, nothing = out["rest"]
    assert (where, where.requires_grad, nothing) == (x.argmax(), False, None)
    assert log.isnan().any() and out["same"].data_ptr() != x.data_ptr()
    got = grad((out["exp"] + 2 * out["again"] + out["same"]).sum() + taken.sum(), [x, unused], allow_unused=True)
    assert_close(got, (3 * x.exp() + 1 + torch.tensor([0, 2, 0, 0, 1]), None))
    assert not adjoin.jit(lambda x: topi.argmax(x))(x).requires_grad


def test_scalars_are_passed_at_run_time():
    traced = []
    scaled = adjoin.jit(lambda x, rate, shift: traced.append(1) or x * x * rate + shift)
    for rate in 0.5, -3.0:
        assert_same(scaled, lambda x, r, s: x * x * r + float(s), *leaves(3, dtype=torch.float32), rate, np.float32(2))
    assert len(traced) == 1


def test_a_float_is_weak_unless_it_is_static_or_a_numpy_scalar():
    [x] = leaves(3, dtype=torch.float16)
    weak, fixed = adjoin.jit(lambda x, rate: x * rate), adjoin.jit(lambda x, rate: x * rate, static="rate")
    for rate in 0.5, 4.0:
        assert_same(weak, torch.mul, x, rate)
        assert_same(fixed, torch.mul, x, rate)
        assert_close(weak(x, np.float32(rate)), x.float() * rate)
        assert_close(weak(x, ml_dtypes.bfloat16(rate)), x.float() * rate)


def test_a_custom_gradient_holds_under_autograd():
    rounded = adjoin.jit(adjoin.custom_gradient(lambda x: topi.round(x), lambda out, inputs, head: [head * inputs[0]]))
    [x] = leaves(4)
    [first] = grad(rounded(x).sum(), x, create_graph=True)
    assert_close((first, *grad(first.sum(), x), *grad(rounded(x).sum(), x)), (x, torch.ones_like(x), x))


def test_a_graph_runs_backward_again_only_if_retained():
    x, w = leaves((5, 4), (4, 3))
    loss = layer(x, w).sum()
    assert_close(grad(loss, w, retain_graph=True), grad(loss, w), rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        grad(loss, w)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_without_grad_mode(mode):
    model, x = Layer(), torch.randn(5, 4)
    with mode():
        y = model(x)
    assert y.grad_fn is None and y.is_inference() == (mode is torch.inference_mode)
    assert_close(y, eager_layer(x, model.w))


def test_changing_a_saved_argument_in_place_is_pytorchs_error():
    x, w = torch.randn(5, 4), nn.Parameter(torch.randn(4, 3))
    y = layer(x, w)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_saved_tensor_whose_data_was_replaced_is_refused():
    [x] = leaves(64)
    y = square(x)
    x.data = torch.zeros(2, dtype=torch.float64)
    with pytest.raises(adjoin.Error, match=r"of the shape \(2,\), but this operator was made for"):
        y.sum().backward()


def test_an_input_that_no_gradient_reads_is_not_saved():
    (x, w), saved = leaves((5, 4), (4, 3)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.data_ptr()) or t, lambda t: t):
        adjoin.jit(lambda x, w: x @ w)(x, w.detach())
    assert saved == [w.data_ptr()]


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_activation_checkpointing_gives_the_same_gradient(use_reentrant):
    xs, w = leaves((5, 2, 3), (3, 3))
    checkpoint(adjoin.jit(recurrence), xs, w, use_reentrant=use_reentrant).sum().backward()
    assert_close((xs.grad, w.grad), grad(eager_recurrence(xs, w).sum(), [xs, w]))


def test_forward_mode_is_refused_rather_than_dropped():
    x = torch.ones(3)
    with forward_ad.dual_level(), pytest.raises(adjoin.Error, match="no forward-mode"):
        square(forward_ad.make_dual(x, x))
    with pytest.raises(adjoin.Error, match="no forward-mode"):
        torch.func.jvp(square, (x,), (x,))
    with pytest.raises(adjoin.Error, match=r"Use torch\.func\.jacrev"):
        torch.autograd.functional.jacobian(square, x, vectorize=True)


# Memory and layout


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [3, 100_000])
def test_a_result_may_be_changed_in_place(size, dtype):
    [x] = leaves(size, dtype=dtype)
    assert_same(lambda x: square(x).mul_(2).relu_(), lambda x: (x * x).mul_(2).relu_(), x)
    first, second = square(x), square(x)
    first.detach().zero_()
    assert_close(second, x * x)


def test_inputs_and_results_are_not_copied(monkeypatch):
    made = []
    new_array = memory._pool.new_array
    monkeypatch.setattr(memory._pool, "new_array", lambda *args: made.append(new_array(*args)) or made[-1])
    [x] = leaves(100_000)
    y = adjoin.jit(lambda x: x * x)(x)
    y.backward(torch.ones_like(y))
    assert [array.ctypes.data for array in made] == [y.data_ptr(), x.grad.data_ptr()]


def test_an_argument_can_still_be_resized():
    x = torch.ones(3)
    square(x)
    assert x.resize_(1000).shape == (1000,)


LAYOUTS = {
    "transposed": lambda: torch.randn(4, 5).T,
    "stepped": lambda: torch.randn(10, 9)[::2, 1::2],
    "offset": lambda: torch.randn(6, 4)[1:],
    "expanded": lambda: torch.randn(4).expand(5, 4),
    "negative bit": lambda: torch._neg_view(torch.randn(5, 4)),
    "imaginary part": lambda: torch.randn(5, 4, dtype=torch.complex64).conj().imag,
    "zeros with no storage": lambda: torch._efficientzerotensor((5, 4)),
    "misaligned": lambda: torch.frombuffer(bytearray(81), dtype=torch.float32, offset=1).view(5, 4).normal_(),
    "empty": lambda: torch.randn(0, 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_serves_as_an_argument_and_as_a_head(layout):
    x, w = LAYOUTS[layout](), torch.randn(4, 4, requires_grad=True)
    plain = torch.empty(x.shape).copy_(x)
    got, want = layer(x, w), eager_layer(plain, w)
    assert_close((got, *grad(got, w, x)), (want, *grad(want, w, plain)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.uint8, torch.int32, torch.int64, torch.uint16])
def test_integers_keep_their_dtype(dtype):
    x = torch.tensor([[1, 0, 3], [0, 0, 7]]).to(dtype)
    assert_close(adjoin.jit(lambda x: topi.transpose(x))(x), x.T)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32_and_rounded_once(dtype):
    args = leaves((5, 40), (40, 3), dtype=dtype)
    assert_same(adjoin.jit(lambda x, w: x @ w), lambda x, w: (x.double() @ w.double()).to(dtype), *args)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_narrows_only_the_operands_of_contractions(dtype):
    def rounded(t):
        return t + (t.to(dtype).float() - t).detach()

    def eager(xs, w):
        hs = [torch.zeros_like(xs[0])]
        for x in xs:
            hs.append(torch.tanh(rounded(hs[-1]) @ rounded(w) + x))
        return torch.stack(hs[1:])

    jitted, args = adjoin.jit(recurrence), leaves((3, 2, 4), (4, 4), dtype=torch.float32)
    assert_same(jitted, eager_recurrence, *args)
    assert_same(torch.autocast("cpu", dtype)(lambda *args: jitted(*args)), eager, *args)
    assert_same(jitted, eager_recurrence, *args)
    x, w = leaves((5, 4), (4, 3))
    with torch.autocast("cpu", dtype):
        assert torch.equal(square(args[0]), args[0] * args[0])
        assert_close(layer(x, w), eager_layer(x, w))


def test_autocast_keeps_custom_gradients_and_dynamic_sizes():
    through = adjoin.custom_gradient(lambda x: topi.round(x), lambda out, inputs, head: [head])
    x, w = (torch.randint(-8, 8, shape).float().requires_grad_() for shape in ((5, 4), (4, 3)))
    with torch.autocast("cpu", torch.bfloat16):
        y = adjoin.jit(lambda x, w: through(through(x) @ w), dynamic=True)(x, w)
    assert_close((y, *grad(y.sum(), [x, w])), (x @ w, *grad((x @ w).sum(), [x, w])))


def test_memory_is_flat_over_ten_thousand_steps():
    jitted = adjoin.jit(lambda x, w: topi.softmax(x * w))
    x, w = torch.randn(128, 128), nn.Parameter(torch.randn(128))
    optimiser = torch.optim.SGD([w], lr=1e-3)

    def use_after(steps):
        for _ in range(steps):
            optimiser.zero_grad()
            jitted(x, w)[0, 0].backward()
            optimiser.step()
        gc.collect()
        sys._clear_type_cache()  # it holds hundreds of strings from PyTorch's look-ups, and their number wanders
        return sys.getallocatedblocks(), len(memory._pool._lent), memory.idle_bytes()

    before, after = use_after(200), use_after(10_000)
    assert after[0] - before[0] < 500
    assert after[1] <= before[1] and after[2] <= before[2] + (1 << 20)


def test_saved_tensors_die_with_their_graph_without_the_collector():
    x = torch.randn(5, 4)
    y = layer(x, nn.Parameter(torch.randn(4, 3)))
    watchers = [weakref.ref(t.untyped_storage()) for t in (x, y)]
    gc.disable()
    try:
        del x, y
        assert [watcher() for watcher in watchers] == [None, None]
    finally:
        gc.enable()


# Errors

REFUSED = {
    "on the device 'meta'": lambda: torch.ones(2, 2, device="meta"),
    "layout torch.sparse_coo": lambda: torch.ones(2, 2).to_sparse(),
    "layout torch.sparse_csr": lambda: torch.ones(2, 2).to_sparse_csr(),
    "is torch.complex64": lambda: torch.ones(2, 2, dtype=torch.complex64),
    "is torch.float8_e5m2": lambda: torch.ones(2, 2, dtype=torch.float8_e5m2),
    "is nested": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize("message", REFUSED)
def test_a_tensor_that_compiled_code_cannot_use_is_refused_by_name(message, is_bound):
    jitted = adjoin.jit(lambda pixels: pixels + 1)
    if is_bound:
        jitted(torch.ones(2, 2))
    with pytest.raises(adjoin.Error, match=f"'pixels' .*{message}") as caught:
        jitted(REFUSED[message]())
    assert caught.value.origin.file == __file__


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = torch.ones(3)
    x.untyped_storage().resize_(0)
    with pytest.raises(adjoin.Error, match="was freed"):
        square(x)


def test_mixed_kinds_modules_and_captured_tensors_are_refused():
    x = torch.ones(4, 4)
    with pytest.raises(adjoin.Error, match="'x' is PyTorch's and 'w' is NumPy's"):
        layer(x, x.numpy())
    with pytest.raises(adjoin.Error, match="pass its arrays as arguments"):
        layer(x, Layer())
    with pytest.raises(adjoin.Error, match="pass other arrays as arguments"):
        adjoin.jit(lambda y: y * x)(x)


def test_one_function_serves_numpy_and_pytorch_in_turn():
    x = torch.ones(3)
    assert [type(square(a)) for a in (x, x.numpy(), nn.Parameter(x), x.numpy())] == [torch.Tensor, np.ndarray] * 2


def test_an_index_out_of_range_is_an_index_error():
    with pytest.raises(IndexError, match="table") as refusal:
        adjoin.jit(lambda table, at: te.compute(at.shape, lambda i: table[at[i]]))(*leaves(3), torch.tensor([3]))
    assert refusal.value.origin.file == __file__


def test_the_nan_check_tells_the_backward_pass_from_the_forward(monkeypatch):
    monkeypatch.setenv("ADJOIN_CHECK_NAN", "1")
    norm = adjoin.jit(lambda x: topi.sqrt(topi.sum(x * x * x)))
    with pytest.raises(adjoin.Error, match="NaN in the forward pass"):
        norm(torch.full((3,), -1.0, requires_grad=True))
    at_zero = norm(torch.zeros(3, requires_grad=True))
    with pytest.raises(adjoin.Error, match="NaN in the backward pass"):
        at_zero.backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_tracing_is_refused():
    with pytest.raises(adjoin.Error, match=r"torch\.jit\.trace cannot"):
        torch.jit.trace(lambda x: square(x), torch.ones(3))


# torch.func


def test_func_grad_and_vmap_match_eager_in_either_order():
    xs, w = (t.detach() for t in leaves((5, 6, 2, 3), (3, 3)))

    def results(fn):
        def loss(w, xs):
            return fn(xs, w).sin().sum()

        return (
            torch.func.grad(loss, (0, 1))(w, xs[:, 0]),
            torch.vmap(fn, (1, None))(xs, w),
            torch.vmap(torch.func.grad(loss), (None, 1))(w, xs),
            torch.func.grad(lambda w: torch.vmap(loss, (None, 1))(w, xs).sum())(w),
            with_gradients(torch.vmap(fn, (1, None)), xs, w.clone().requires_grad_()),
        )

    assert_close(results(adjoin.jit(recurrence)), results(eager_recurrence))


@pytest.mark.parametrize("dynamic", [None, True])
def test_func_transforms_nest(dynamic):
    x, w = (t.detach() for t in leaves((2, 3, 5, 4), (4, 3)))

    def results(fn):
        y, pull_back = torch.func.vjp(fn, x[0, 0], w)
        hessian = torch.func.jacrev(torch.func.jacrev(lambda w: fn(x[0, 0], w).sum()))(w)
        return pull_back(y), hessian, torch.vmap(torch.vmap(fn, (0, None)), (0, None))(x, w)

    assert_close(results(adjoin.jit(lambda x, w: topi.tanh(x @ w), dynamic=dynamic)), results(eager_layer))


def test_vmap_over_a_backward_pass_gives_the_jacobian():
    [x] = leaves(3)
    y = square(x)
    assert_close(torch.vmap(lambda head: grad(y, x, head, retain_graph=True)[0])(torch.eye(3).double()), 2 * x.diag())


# torch.compile and torch.export


def test_inductor_compiles_forward_and_backward_for_every_size_at_once():
    jitted = adjoin.jit(recurrence, dynamic={"xs": ("T", "B", None)})
    counter = CompileCounterWithBackend("inductor")
    # The transposed argument and the expanded head are layouts that Inductor chooses, or passes on.
    compiled = torch.compile(lambda xs, w: jitted(xs, w.T)[-1], fullgraph=True, dynamic=True, backend=counter)
    for steps, batch in (4, 2), (7, 5):
        assert_same(compiled, lambda xs, w: eager_recurrence(xs, w.T)[-1], *leaves((steps, batch, 3), (3, 3)))
    assert counter.frame_count == 1


@dataclasses.dataclass(frozen=True)
class Options:
    power: int


Pair = collections.namedtuple("Pair", "value where")


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compile_takes_nested_and_static_arguments_and_results(backend):
    @adjoin.jit(static="shift")
    def jitted(params, x, act, options, shift, times=1, mode=None):
        y = act(x @ params["w"][0]) ** options.power * times + shift
        return {"pair": Pair(y, topi.argmax(y)), "mode": [mode, None]}

    def model(x, w, options, shift, times):
        first = jitted({"w": [w]}, x, topi.tanh, options, shift, times=times, mode="a")
        return first["pair"].value * square(x).sum(), first["pair"].where, first["mode"]

    compiled, (x, w) = torch.compile(model, fullgraph=True, backend=backend), leaves((5, 4), (4, 3))
    for rest in (Options(2), 0.5, 2), (Options(3), 0.5, 2), (Options(3), 1.5, 3), (Options(3), 2.5, 4):
        assert_same(lambda *args: compiled(*args)[0], lambda *args: model(*args)[0], x, w, *rest)
        assert compiled(x, w, *rest)[1:] == model(x, w, *rest)[1:]


@dataclasses.dataclass(frozen=True)
class Scale:
    factor: float = 1.0

    def times(self, x):
        return x * self.factor


@dataclasses.dataclass(frozen=True)
class Halved:
    factor: float

    def __post_init__(self):
        object.__setattr__(self, "factor", self.factor / 2)


def scaler(factor):
    return lambda x: x * factor


applied = adjoin.jit(lambda x, fn: fn(x))
scaled_by = adjoin.jit(lambda x, scale: x * scale.factor)
# Each multiplies by a factor: how the compiled code calls, and what it is passed for the factor.
STATIC = {
    "closure": (applied, scaler),
    "jitted": (applied, lambda factor: adjoin.jit(scaler(factor))),
    "partial": (applied, lambda factor: functools.partial(topi.multiply, factor)),
    "method": (lambda x, scale: applied(x, scale.times), Scale),
    "dataclass made inside": (lambda x, factor: scaled_by(x, Scale(factor)), int),
    "dataclass with a constructor": (scaled_by, lambda factor: Halved(2 * factor)),
}


@pytest.mark.parametrize("kind", STATIC)
def test_compile_follows_a_static_argument_that_changes(kind):
    call, make = STATIC[kind]
    compiled, x = torch.compile(lambda x, a: call(x, a), fullgraph=True, backend="aot_eager"), torch.randn(3)
    for factor in 2, 3, 5:
        assert_close(compiled(x, make(factor)), x * factor)


def test_a_jitted_method_is_bound_however_its_class_got_it():
    @dataclasses.dataclass(frozen=True)
    class Gain(Scale):
        early = adjoin.jit(lambda gain, x: x * gain.factor)

    Gain.late, gain, x = adjoin.jit(Scale.times), Gain(3.0), torch.randn(3)
    compiled = torch.compile(lambda x: gain.late(gain.early(x)), backend="aot_eager")
    assert_close((gain.early(x), gain.late(x), compiled(x)), (3 * x, 3 * x, 9 * x))


def test_compile_tells_apart_functions_that_share_their_code():
    compiled, x = torch.compile(lambda x, fn: applied(x, fn), fullgraph=True, backend="aot_eager"), torch.randn(3)
    assert_close([compiled(x, fn) for fn in (topi.tanh, topi.exp, topi.tanh)], [x.tanh(), x.exp(), x.tanh()])


def test_compile_follows_what_a_function_defined_inside_it_captures():
    def model(x, fn):
        def inner(y):
            return fn(y) + 1

        return applied(x, inner) if callable(fn) else x

    compiled, x = torch.compile(model, backend="aot_eager"), torch.randn(3)
    for factor in 2, 3:
        assert_close(compiled(x, scaler(factor)), x * factor + 1)


def test_compile_refuses_a_dataclass_whose_constructor_it_has_not_run():
    with pytest.raises(RuntimeError, match="Make it outside the compiled code"):
        torch.compile(lambda x: scaled_by(x, Halved(3.0)), fullgraph=True, backend="eager")(torch.ones(3))


def test_compile_keeps_floats_and_derived_sizes_symbolic():
    @adjoin.jit(dynamic=True)
    def jitted(x, y, rate):
        return topi.concatenate([x * y, x[::2]]) * rate

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda *args: jitted(*args).sin(), fullgraph=True, dynamic=True, backend=counter)
    for size, rate in (6, 0.5), (9, 0.1), (12, 3.0):
        assert_same(compiled, lambda x, y, r: (torch.cat([x * y, x[::2]]) * r).sin(), *leaves(size, size), rate)
    # PyTorch 2.7 may first compile for a float's value, whatever is done with it.
    assert counter.frame_count == 1 or (torch.__version__ < "2.8" and counter.frame_count == 2)
    assert_same(compiled, lambda x, y, r: (torch.cat([x * y, x[::2]]) * r).sin(), *leaves(5, 1), 2.0)


def test_compile_traces_again_when_a_static_axis_changes():
    model = Layer()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch in 5, 7:
        x = torch.randn(batch, 4)
        assert_same(lambda x, w: compiled(x), eager_layer, x, model.w)


def test_compile_tells_apart_functions_that_differ_only_in_a_constant_or_a_rule():
    def make(table, slope):
        return adjoin.jit(adjoin.custom_gradient(lambda x: x + table, lambda out, inputs, head: [head * slope]))

    compiled, [x] = torch.compile(lambda f, x: f(x), fullgraph=True, backend="aot_eager"), leaves(3)
    for shift, slope in (1, 2), (5, 2), (5, 3):
        y = compiled(make(np.full(3, float(shift)), slope), x)
        assert_close((y, *grad(y.sum(), x)), (x + shift, torch.full_like(x, slope)))


def test_compile_follows_autocast_and_func_transforms():
    def model(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            narrow = layer(x, w)
        return narrow, layer(x, w), torch.vmap(torch.func.grad(lambda row: square(row).sum()))(x)

    x, w = torch.randn(5, 4), torch.randn(4, 3)
    got = torch.compile(model, fullgraph=True, backend="aot_eager")(x, w)
    assert_close(got, (eager_layer(x.bfloat16().float(), w.bfloat16().float()), eager_layer(x, w), 2 * x))


def test_a_mistake_under_compile_is_reported_in_our_words():
    x = torch.ones(2, 3)
    with pytest.raises(RuntimeError) as caught:
        torch.compile(lambda x: layer(x, x), fullgraph=True, backend="eager")(x)
    with pytest.raises(adjoin.Error) as eager:
        layer(x, x)
    assert eager.value.args[0].partition("(")[0] in str(caught.value)


def test_numpy_arguments_under_compile_run_outside_the_graph():
    x = np.float32([1, 2])
    assert torch.compile(lambda x: square(x) + 1, backend="eager")(x).tolist() == [2, 5]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "adjoin":
            self.calls.append(args)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("dynamic", [None, {"xs": ("T", "B", None)}])
def test_opcheck_passes_for_the_forward_and_backward_operators(dynamic):
    jitted, args = adjoin.jit(recurrence, dynamic=dynamic), leaves((4, 2, 3), (3, 3))
    with Recorder() as recorder:
        grad(jitted(*args).sum(), args, create_graph=True)
        with torch.no_grad():
            jitted(*args)
    assert len(recorder.calls) == 3
    for key, sizes, inputs in recorder.calls[1:]:
        inputs = [t.detach().clone().requires_grad_() for t in inputs]
        assert set(torch.library.opcheck(torch.ops.adjoin.call.default, (key, sizes, inputs)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_module_runs_and_trains_at_other_sizes(strict):
    model = Layer(adjoin.jit(lambda x, w: topi.tanh(x @ w), dynamic={"x": ("B", None)}))
    program = torch.export.export(
        model, (torch.randn(5, 4),), dynamic_shapes=[{0: torch.export.Dim("B")}], strict=strict
    )
    assert [node.target for node in program.graph.nodes].count(torch.ops.adjoin.call.default) == 1
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded, x = torch.export.load(file).module(), torch.randn(9, 4)
    assert_same(lambda x, w: loaded(x), eager_layer, x, loaded.w)


def test_an_exported_graph_keeps_its_scalars_and_is_keyed_to_this_process(monkeypatch):
    scaled = adjoin.jit(lambda x, w, rate: x @ w * rate)
    model, x, keys = Layer(lambda x, w: scaled(x, w, 0.25)), torch.randn(5, 4), set()
    for process in "first", "second":
        monkeypatch.setattr(library, "_THIS_PROCESS", process)
        program = torch.export.export(model, (x,))
        assert_close(program.module()(x), x @ model.w / 4)
        keys |= {node.args[0] for node in program.graph.nodes if node.target is torch.ops.adjoin.call.default}
    assert len(keys) == 2


def test_a_graph_from_another_process_is_refused():
    with pytest.raises(adjoin.Error, match="export the module again"):
        torch.ops.adjoin.call("0123.0", [], [torch.ones(3)])


# Copies and processes

anonymous = adjoin.jit(lambda x, w: topi.tanh(x @ w))


def plain_layer(x, w):
    return topi.tanh(x @ w)


class Holder:
    @staticmethod
    @adjoin.jit
    def layer(x, w):
        return topi.tanh(x @ w)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize("fn", [layer, anonymous, Holder.layer, adjoin.jit(plain_layer, dynamic={"x": ("B", None)})])
def test_a_module_that_holds_a_jitted_function_can_be_copied(fn, duplicate):
    model, x = Layer(fn), torch.randn(5, 4)
    model(x).sum().backward()
    twin = duplicate(model)
    assert twin.w is not model.w
    assert_same(lambda x, w: twin(x), eager_layer, x, twin.w)


class Rows(torch.utils.data.Dataset):
    def __init__(self, x, w):
        self.x, self.w = x, w

    def __len__(self):
        return len(self.x)

    def __getitem__(self, at):
        # The parent has compiled the first, and has not met the second's shape.
        return layer(self.x[at], self.w), square(self.x[at, :7])


def test_forked_data_loader_workers_call_and_compile():
    x, w = torch.randn(4, 256, 256) / 16, torch.randn(256, 256)
    want = [(layer(rows, w), rows[:7] ** 2) for rows in x]
    loader = torch.utils.data.DataLoader(
        Rows(x, w), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    assert_close(list(loader), want)
