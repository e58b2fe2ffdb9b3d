"""What Huawei's compiler made of a graph, run on the simulator against the reference.

They are all in one file, since each process that simulates spends some seconds on reading the device library.
"""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
import adjoin.numpy as anp
from adjoin import nn
from adjoin.ascend.compiler import lower
from adjoin.compat.tbe.entries import OUTPUTS
from tests.support.ascend.checks import assert_matches_reference, needs_compiler, simulated, simulated_files, source_of
from tests.support.ascend.kernel import simulate
from tests.support.ascend.memory import Fault
from tests.support.ascend.random_graphs import random_graph
from tests.support.ops_cases import CASES
from tests.support.sweeps import long, sweep

pytestmark = needs_compiler

REFUSED = {"histogram_fixed_width_d": "is a scatter", "iou": "slices", "mod": "uses fmod"}
FOR_TBE = {case.name: case for case in CASES if re.fullmatch(rf"({'|'.join(OUTPUTS)})-float(16|32)-\d+", case.name)}
USUAL = [f"{name}-float32-1" for name in OUTPUTS] + ["softmax_grad-float16-1", "prelu_grad-float16-1"]


def build_by_entry_point(dialect, case):
    name = case.function.__name__
    inputs, attributes, layout = case.for_entry_point()
    arrays = [*inputs, *[case.arrays[0]] * len(OUTPUTS[name].split())]
    descriptors = [a if a is None else {"shape": a.shape, "dtype": a.dtype.name, "format": layout} for a in arrays]
    getattr(dialect(f"impl.{name}"), name)(*descriptors, *attributes, "kernel")


@pytest.mark.parametrize("name", USUAL + [long(name) for name in FOR_TBE if name not in USUAL])
def test_an_entry_point_matches_the_reference_or_is_refused(dialect, tmp_path, name):
    adjoin.compat.install(ascend=tmp_path)
    case = FOR_TBE[name]
    if reason := REFUSED.get(case.function.__name__):
        with pytest.raises(adjoin.Error, match=reason):
            build_by_entry_point(dialect, case)
    else:
        build_by_entry_point(dialect, case)
        assert_matches_reference(simulated_files(tmp_path, *case.arrays), case.on, *case.arrays)


def normalised(x, scale):
    centred = x - x.mean(-1, keepdims=True)
    return centred / anp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale


# The function, the shapes of its arguments, and the count of its kernels.
GRAPHS = {
    "many tiles and a tail": (lambda a, b: anp.exp(a) * b, [(100003,)] * 2, 1),
    "softmax": (nn.softmax, [(101, 301)], 1),
    "two reductions": (lambda x: x.max(1).sum(), [(61, 43)], 2),
    "a square's rows as columns": (lambda x: x - x.sum(1), [(19, 19)], 2),
    "a row copied down": (lambda x, row: x * row, [(3, 5, 37), (37,)], 1),
    "a long minimum": (lambda x: x.min(), [(70001,)], 1),
    "conditions": (lambda x, y: (~(x < y) & (x > 0)) | (y < -1), [(5, 37), (37,)], 2),
    "inputs and constants as results": (lambda x, y: (x, x * 2, anp.ones(3, "float32")), [(5, 7), (3,)], 3),
    "a second derivative": (adjoin.grad(lambda x: adjoin.grad(lambda y: anp.tanh(y).sum())(x).sum()), [(37,)], 1),
    "scalars read twice": (lambda x: [(x.mean() * n) * (x.mean() * n) for n in (1, 2, 3)], [(65,)], 3),
    "a long softmax": (nn.softmax, [(3, 70001)], 1),
    "columns": (lambda x: x - x.mean(0), [(301, 203)], 1),
    "two axes apart": (lambda x: x.max((0, 2)), [(7, 31, 23)], 1),
    "a product": (lambda x: x.prod(1), [(7, 13)], 1),
    "a sum where": (lambda x: x.sum(1, where=x > 0), [(7, 13)], 1),
    "scalars": (lambda x, y: x * y + 1, [(), ()], 1),
    "a tangent": (lambda x, t: adjoin.jvp(nn.softmax, (x,), (t,))[1], [(5, 37)] * 2, 1),
    "a bias's gradient": (adjoin.grad(lambda x, b: anp.tanh(x + b).sum(), argnums=(0, 1)), [(61, 43), (43,)], 2),
    "a layer norm's gradients": (
        adjoin.grad(lambda x, scale, head: (normalised(x, scale) * head).sum(), argnums=(0, 1)),
        [(13, 43), (43,), (13, 43)],
        4,
    ),
}


@pytest.mark.parametrize("dtype", sweep(["float32", "float16"], 1))
@pytest.mark.parametrize("name", sweep(GRAPHS, 10))
def test_a_graph_matches_the_reference(name, dtype, rng):
    function, shapes, kernels = GRAPHS[name]
    arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
    assert source_of(function, *arrays).count("// launch") == kernels
    assert_matches_reference(simulated(function, *arrays), function, *arrays)


def test_a_condition_may_be_an_argument(rng):
    x, mask = rng.standard_normal((5, 37), np.float32), rng.random(37) < 0.5
    [got] = simulated(lambda x, mask: anp.where(mask, x, 0), x, mask)
    assert np.array_equal(got, np.where(mask, x, 0))


SPECIAL = np.float32([0, 1e-30, 1e-8, 0.4, 0.5, 1, 2, 2.5, 3, 20, 87, 100, 2**24, 1e30, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def test_the_functions_of_one_argument_are_right_at_special_values(rng):
    x = np.concatenate([SPECIAL, rng.standard_normal(200, np.float32) * 3])
    functions = [anp.abs, anp.negative, anp.sign, anp.ceil, anp.floor, anp.trunc, anp.sqrt, adjoin.topi.rsqrt]
    functions += [anp.exp, anp.expm1, anp.log, anp.log10, anp.log1p, anp.log2, anp.tanh, nn.sigmoid, adjoin.special.erf]
    wants = adjoin.jit(lambda x: [f(x) for f in functions], target="reference")(x)
    for function, got, want in zip(functions, simulated(lambda x: [f(x) for f in functions], x), wants, strict=True):
        assert_allclose(got, want, rtol=1e-6, atol=1e-37, err_msg=function.__name__)


@pytest.mark.parametrize("name", sweep(["power", "copysign", "maximum", "minimum", "less_equal", "not_equal"], 1))
def test_a_function_of_two_arguments_is_right_at_special_values(name):
    a, b = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
    b = np.where(np.isnan(b), np.float32("nan"), b)  # every NaN counts as positive
    with np.errstate(all="ignore"):
        assert_allclose(simulated(getattr(anp, name), a, b)[0], getattr(np, name)(a, b), rtol=1e-5, atol=1e-37)


# For these Huawei's compiler puts a tile in too small a buffer.
OVERFLOWING = {19, 50, 70, 113, 136}


@pytest.mark.parametrize("seed", sweep(range(200)[::-1], 2))
def test_a_random_graph_matches_the_reference_or_is_refused(seed):
    function, arrays = random_graph(seed)
    if seed in OVERFLOWING:
        with pytest.raises(adjoin.Error, match="bytes in a buffer of"):
            simulated(function, *arrays)
    else:
        assert_matches_reference(simulated(function, *arrays), function, *arrays)


# What to replace in a right kernel, with what, and the fault that must follow.
PLANTED = [
    (r".*_flag\[<PIPE_MTE2>, <PIPE_V>.*", "", "V races with MTE2 in UB"),
    (r".*_flag\[<PIPE_V>, <PIPE_MTE3>.*", "", "MTE3 races with V in UB"),
    (r".*_flag\[<PIPE_MTE3>, <PIPE_MTE2>.*", "", "MTE2 races with MTE3 in argument 1"),
    (r".*pipe_barrier\[<PIPE_V>.*", "", "V races with V in UB"),
    (r".*set_flag.*", "", "deadlock"),
    (r"(.*set_flag.*)", r"\1\n\1", "set twice"),
    (r"arith.constant 0 : i64", "arith.constant 4 : i64", "not a multiple of 32"),
    (r"arith.constant 0 : i64", "arith.constant 196576 : i64", "outside UB"),
    (r"\+ 61, ", "+ 6100, ", "outside argument 0"),
    (r"subview %arg1\[%\w+", "subview %arg1[%c0", "two cores race in argument 1"),
]


@pytest.fixture(scope="module")
def softmax():
    x = np.random.default_rng(5).standard_normal((61, 301), np.float32)
    source = source_of(nn.softmax, x)
    return source, lower(source).module, x


@pytest.mark.parametrize("old, new, fault", PLANTED, ids=[fault for *_, fault in PLANTED])
def test_the_simulator_finds_a_planted_fault(softmax, old, new, fault):
    source, module, x = softmax
    with pytest.raises(Fault, match=fault):
        simulate(source, [re.sub(old, new, module)], x)


def test_a_tile_that_no_core_takes_shows_as_nans(softmax):
    source, module, x = softmax
    [got] = simulate(source, [module.replace("hivm.hir.get_block_idx -> i64", "arith.constant 0 : i64")], x)
    assert np.isfinite(got[0]).all() and np.isnan(got[-1]).all()
