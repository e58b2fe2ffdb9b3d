"""The driver's product runs without the graph that it was compiled from."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

from adjoin import te, topi
from adjoin.driver.cpu import CPU
from adjoin.driver.cuda import CUDA
from adjoin.driver.program import Program
from adjoin.errors import ShapeError

TABLE = np.linspace(-1, 2, 7, dtype=np.float32)


def compiled(target):
    """An executable with a symbolic size, a constant, a temporary and a checked index; and its stages, held weakly."""
    ids = te.placeholder((te.var("n"),), "int32", "ids")
    y = topi.softmax(topi.take(TABLE, ids[1:]))
    program = Program([ids.node], [y.node], [ids.node], target)
    return program.executable(), [weakref.ref(t.stage) for t in (*program.request.inputs, *program.request.outputs)]


@pytest.mark.parametrize("target", [CPU, CUDA], ids=["cpu", "cuda"])
def test_an_executable_keeps_no_stage_alive(target):
    executable, stages = compiled(target)
    gc.collect()
    assert [stage() for stage in stages] == [None] * 3
    assert [parameter.name for parameter in executable.signature.inputs] == ["ids"]


def test_an_executable_alone_checks_its_sizes_runs_and_words_its_errors():
    executable, _ = compiled(CPU)
    [n] = executable.signature.sizes
    with pytest.raises(ShapeError, match="which is -1 when n = 0"):
        executable.checks.run({n: 0})

    run, y = CPU.load(executable, {n: 4}, MemoryError), np.empty(3, np.float32)
    assert run(np.int32([9, 6, 0, 3]), y) == 0
    weights = np.exp(TABLE[[6, 0, 3]])
    assert_allclose(y, weights / weights.sum(), rtol=1e-6)
    assert "met an index outside" in str(executable.error(run(np.int32([0, 1, 7, 2]), y)))
