"""Each operator of the catalogue agrees with its oracle, however it is called."""

import inspect
import pickle
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import adjoin
from adjoin import ops, te, topi
from tests.support.ops_cases import CASES
from tests.support.ops_oracles import assert_close, check, listed, oracle, widened
from tests.support.plans import planned

pytestmark = pytest.mark.filterwarnings("ignore::adjoin.errors.RecompileWarning")

FIRST = {case.function.__name__: case for case in CASES if case.name.endswith("-float32-1")}
# These have every kind of argument and result.
VARIED = [
    FIRST[name]
    for name in (
        *("gelu", "leaky_relu_grad", "equal", "smooth_l1_loss_v2", "lstmcell", "lstm", "batch_norm_grad_ext2"),
        *("segment_max", "histogram_fixed_width_d", "interpolate", "from_nc1hwc0"),
    )
]


def each(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.name)


@each(CASES)
def test_an_operator_agrees_with_its_oracle(case):
    check(case, case.function(*case.arguments))


def test_every_operator_is_public_and_has_a_case():
    jitted = {name for name, value in vars(ops).items() if isinstance(value, type(ops.gelu))}
    assert jitted == set(ops.__all__) == set(FIRST)


@pytest.mark.parametrize("name", ops.__all__)
def test_names_and_defaults_are_those_of_the_oracle(name):
    def parameters(function):
        return [(one.name, one.default) for one in inspect.signature(function).parameters.values()]

    assert parameters(getattr(ops, name)) == parameters(oracle(getattr(ops, name)))


@each(FIRST.values())
def test_an_operator_takes_tensors_of_symbolic_shape(case):
    check(case, case.jitted(dynamic=True, target="reference")(*case.arrays))


@each(VARIED)
def test_an_operator_takes_pytorch_tensors(case):
    results = listed(case.on(*map(torch.from_numpy, case.arrays)))
    assert all(isinstance(result, torch.Tensor) for result in results)
    check(case, [result.numpy() for result in results])


@each(VARIED)
def test_an_operator_takes_jax_arrays(case):
    results = listed(jax.jit(case.on)(*map(jnp.asarray, case.arrays)))
    assert all(isinstance(result, jax.Array) for result in results)
    check(case, [np.asarray(result) for result in results])


@each(
    FIRST[name]
    for name in (
        *("gelu", "gelu_ad_custom", "prelu", "softmax", "softmax_grad", "rsqrt", "xlogy", "xdivy", "axpy_v2"),
        *("smooth_l1_loss_v2", "sigmoid_cross_entropy_with_logits_v2", "softmax_cross_entropy_with_logits"),
        *("focal_loss", "batch_norm", "lltm_cell", "lstm", "tensor_max", "segment_max", "iou", "to_nc1hwc0"),
    )
)
def test_autograd_passes_through_an_operator(case, rng):
    def gradient(function, arguments, head):
        x = arguments[0].requires_grad_()
        y = listed(function(*arguments))[0]
        return torch.autograd.grad(y, x, head(y))[0]

    noise = rng.standard_normal(10_000, np.float32)

    def head(y):
        return torch.from_numpy(noise[: y.numel()]).reshape(y.shape).to(y.dtype)

    got = gradient(case.on, [torch.from_numpy(array) for array in case.arrays], head)
    assert_close(got.numpy(), gradient(oracle(case.function), list(map(widened, case.arguments)), head))


def test_jax_differentiates_an_operator(rng):
    x, y = rng.standard_normal((2, 7, 5), np.float32)
    got = jax.grad(lambda x: ops.smooth_l1_loss_v2(x, jnp.asarray(y), sigma=0.5))(jnp.asarray(x))
    assert_close(np.asarray(got), np.clip((x.astype(np.float64) - y) / 0.5, -1, 1) / x.size)


def test_operators_fuse_with_their_neighbours(rng):
    @adjoin.jit
    def slope(g, x, label):
        return ops.gelu_ad_custom(ops.smooth_l1_loss_grad(ops.gelu(x), label, g, 0.5), x) * 2

    arrays = rng.standard_normal((3, 67, 33), np.float32)
    g, x, label = map(widened, arrays)
    loss = torch.nn.functional.smooth_l1_loss(oracle(ops.gelu)(x.requires_grad_()), label, reduction="none", beta=0.5)
    assert_close(slope(*arrays), 2 * torch.autograd.grad(loss, x, g)[0])
    kernels, scratch = planned(slope, *arrays)
    assert (len(kernels), scratch) == (1, 0)


def test_a_cell_runs_in_a_scan(rng):
    shapes = (6, 3, 7), (20, 7), (20, 5), (20,), (20,)
    arrays = [rng.standard_normal(shape, np.float32) / 2 for shape in shapes]

    @adjoin.jit
    def run(xs, *weights):
        zero = topi.full((3, 5), "float32", 0)
        return adjoin.scan(lambda state, x: (ops.lstmcell(x, *state, *weights), None), (zero, zero), xs)[0]

    for got, history in zip(run(*arrays), oracle(ops.lstm)(*map(widened, arrays)), strict=True):
        assert_close(got, history[-1])


def test_one_tensor_may_be_several_arguments():
    """A derived gradient must not follow the other argument's path."""
    x = np.float32([-2, 0.5, 3])
    assert adjoin.jit(lambda x: ops.mse_loss_grad(x, 3 * x, x, "sum"))(x).tolist() == [-16, -1, -36]


def test_a_number_stands_for_an_operand_that_broadcasts():
    x = np.float16([-3, 0, 7])
    assert ops.mod(x, 2).tolist() == [-1, 0, 1] and ops.mod(x, 2).dtype == np.float16
    assert [ops.axpy_v2(x, x, alpha).tolist() for alpha in (1.0, -0.5)] == [[-6, 0, 14], [-1.5, 0, 3.5]]


def test_an_operator_builds_from_placeholders():
    x = te.placeholder((te.var("n"),), name="x")
    assert adjoin.compile([x], [ops.leaky_relu(x, 0.25)])(np.float32([-4, 3]))[0].tolist() == [-1, 3]


def test_an_operator_pickles_by_name():
    assert pickle.loads(pickle.dumps(ops.gelu)) is ops.gelu


def test_the_reference_page_is_fresh_and_complete():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "document_operators.py"))
    text = tool["PAGE"].read_text(encoding="utf-8")
    assert text == tool["page"](), "run tools/document_operators.py"
    assert sorted(line[4:] for line in text.splitlines() if line.startswith("### ")) == sorted(ops.__all__)
