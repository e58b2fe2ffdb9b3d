"""What the target "ascend" refuses before it needs Huawei's compiler."""

import numpy as np
import pytest

import adjoin
import adjoin.numpy as anp
from adjoin import te
from tests.support.ascend.checks import source_of

X = np.ones((5, 5), np.float32)


def summed_by_a_reducer_of_ones_own(x):
    either, k = te.comm_reducer(lambda a, b: a + b - a * b, lambda t: te.const(0, t), "sum"), te.reduce_axis((0, 5))
    return te.compute((5,), lambda i: either(x[i, k], axis=k))


BEYOND = [
    (lambda x: x @ x, "is a matrix product"),
    (lambda x: x.T, "transposes"),
    (lambda x: x + x.T, "transposes"),
    (lambda x: x[1:], r"slices, reshapes or gathers in x\["),
    (lambda x: x[:3], "slices"),
    (lambda x: x[2], "slices"),
    (lambda x: x[::-1], "slices"),
    (lambda x: x.reshape(25), "reshapes"),
    (lambda x: te.compute((5,), lambda i: x[i, i]), "gathers"),
    (lambda x: te.compute(x.shape, lambda i, j: x[i, j] * j), "computes with an index"),
    (lambda x: te.compute(x.shape, lambda i, j: te.if_then_else(i < j, x[i, j], 0)), "computes with an index"),
    (lambda x: adjoin.scan(lambda h, row: (h * row, None), x[0], x)[0], "is part of a loop"),
    (lambda x: x.argmax(1).astype("float32"), "uses the reducer"),
    (summed_by_a_reducer_of_ones_own, "uses the reducer 'sum'"),
    (lambda x: anp.sin(x), "uses sin"),
    (lambda x: anp.fmod(x, 3), "uses fmod"),
    (lambda x: x.astype("float64"), "is float64"),
    (lambda x: (x.astype("float64") * 3).astype("float32"), "computes in float64"),
    (lambda x: x.astype("int8"), "computes in int8"),
    (lambda x: (x > 0).astype("int8") + (x > 1).astype("int8"), "computes in int8"),
    (lambda x: (x > 0).any(1), "computes in bool"),
    (lambda x: x + np.arange(5, dtype=np.float32), "is a captured array"),
    (lambda x: x[:0], "is empty"),
]


@pytest.mark.parametrize("function, reason", BEYOND, ids=[reason for _, reason in BEYOND])
def test_another_kind_of_graph_is_refused_with_its_stage_and_line(function, reason):
    with pytest.raises(adjoin.Error, match=rf"' \({__file__}:\d+\) .*{reason}.* the target \"ascend\" cannot print"):
        source_of(function, X)


@pytest.mark.parametrize("value, dtype", [(2.0, "float64"), (np.ones(5, np.int32), "int32")])
def test_an_argument_of_another_dtype_is_refused_by_its_name(value, dtype):
    with pytest.raises(adjoin.Error, match=f"'scale' .* is {dtype}"):
        adjoin.jit(lambda x, scale: x * anp.astype(scale, "float32"), target="ascend").source(X, value)


def test_a_symbolic_size_is_refused_by_its_name():
    with pytest.raises(adjoin.Error, match=r"'x' .* has the symbolic size B"):
        adjoin.jit(lambda x: x * 2, target="ascend", dynamic={"x": ("B", None)}).source(X)


def test_a_function_without_results_is_refused():
    with pytest.raises(adjoin.Error, match="has no results"):
        adjoin.compile([te.placeholder((3,))], [], target="ascend")


def test_a_call_is_refused_at_its_line():
    x = te.placeholder(X.shape)
    y = x * 2
    jitted, compiled = adjoin.jit(lambda x: x * 2, target="ascend"), adjoin.compile([x], [y], target="ascend")
    built = adjoin.build(te.create_schedule(y.op), [x, y], target="ascend")
    for function in (jitted, adjoin.vmap(jitted), compiled, lambda x: built(x, x.copy())):
        with pytest.raises(adjoin.Error, match='the target "ascend" cannot be called') as caught:
            function(X)
        assert caught.value.origin.file == __file__


@pytest.mark.parametrize("framework", ["torch", "jax.numpy"])
def test_a_call_on_a_frameworks_arrays_is_refused(framework):
    with pytest.raises(adjoin.Error, match='the target "ascend" cannot be called'):
        adjoin.jit(lambda x: x * 2, target="ascend")(pytest.importorskip(framework).asarray(X))


def test_there_is_no_plan_to_explain():
    with pytest.raises(adjoin.Error, match="Huawei's compiler makes the plan"):
        adjoin.jit(lambda x: x * 2, target="ascend").explain(X)
