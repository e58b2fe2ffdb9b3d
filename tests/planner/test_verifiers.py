"""Each verifier refuses what no pass should make. The other tests run them on all that the passes do make."""

from dataclasses import replace

import numpy as np
import pytest

import adjoin
from adjoin import topi
from adjoin.driver.cpu import CpuTarget
from adjoin.ir import graph, index, reducers
from adjoin.ir.dtypes import FLOAT32, FLOAT64
from adjoin.ir.expr import Var
from adjoin.ir.verify import verify_graph
from adjoin.loops import tree
from adjoin.loops.tree import Block, Buffer, If, Kind, Loop, LoopProgram
from adjoin.loops.verify import verify_loops
from adjoin.machine import gpu
from adjoin.schedule import planner
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Nest, StepLoop, joined
from adjoin.schedule.nests.verify import verify_groups, verify_nests

FOUR = index.of(4)
i, j = Var("i", FOUR), Var("j", FOUR)
x, y = (Buffer(name, (FOUR,), FLOAT32, slot) for slot, name in enumerate("xy"))
temporary = Buffer("temporary", (FOUR,), FLOAT32)
COPY = Block((y,), (i,), (x(i),))
FILL, DRAIN = Block((temporary,), (i,), (x(i),)), Block((y,), (i,), (temporary(i),))
SUM = Block((y,), (index.ZERO,), (x(i),), reducer=reducers.builtin("sum", FLOAT32), over=frozenset([i]))
[given] = graph.Input(name="given", shape=(FOUR,), dtypes=(FLOAT32,)).outputs


@pytest.mark.parametrize(
    ("tensor", "complaint"),
    [
        (graph.define("bad", [i], given(j)), "axis 'j'"),
        (graph.define("bad", [i], given(i, i)), "is given 2 indices"),
        (graph.define("bad", [i], given(i), dtypes=(FLOAT64,)), "but computes"),
        (graph.State(name="bad", shape=(FOUR,), dtypes=(FLOAT32,), time=0).outputs[0], "not tied"),
    ],
)
def test_a_bad_graph_is_refused(tensor, complaint):
    with pytest.raises(AssertionError, match=complaint):
        verify_graph([tensor])


@pytest.mark.parametrize(
    ("nests", "complaint"),
    [
        ([Nest((j,), (COPY,))], "axis 'i'"),
        ([Nest((i,), (DRAIN,)), Nest((i,), (FILL,))], "read before it is written"),
        ([Nest((i,), (replace(SUM, reducer=None),))], "no reducer"),
        ([Nest((i,), (Block((y, Buffer("z", (FOUR, FOUR), FLOAT32)), (i,), (x(i), x(i))),))], "is given 1 indices"),
        ([Nest((i,), (Block((y,), (i,), (given(i),)),))], "tensor of the graph"),
    ],
)
def test_bad_nests_are_refused(nests, complaint):
    with pytest.raises(AssertionError, match=complaint):
        verify_nests(nests)


def test_a_scan_that_reads_its_past_and_its_future_is_refused():
    step = Nest((i,), tuple(Block((y,), (i,), (y(index.add(i, shift)),)) for shift in (-1, 1)), (i,))
    with pytest.raises(AssertionError, match="any one order"):
        verify_groups([Group([joined(StepLoop, [step], times=(i,), backward=False)], gpu())])


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        (tree.nested([Loop(j)], [COPY]), "axis 'i'"),
        (tree.nested([Loop(i), Loop(i)], [COPY]), "inside itself"),
        (tree.nested([Loop(i, Kind.VECTOR), Loop(j)], [COPY]), "not innermost"),
        (tree.nested([Loop(i, Kind.PARALLEL)], [SUM]), "reduce into one element"),
        (tree.nested([Loop(i)], [DRAIN]), "never written"),
        ((If(index.le(1, i), tree.nested([Loop(i)], [COPY])),), "axis 'i'"),
        ((Loop(i, body=(FILL,), locals=(temporary,)), Loop(i, body=(DRAIN,))), "outside the loop that holds it"),
    ],
)
def test_bad_loops_are_refused(nodes, complaint):
    with pytest.raises(AssertionError, match=complaint):
        verify_loops(LoopProgram(nodes, {}))


def test_a_failure_names_the_pass_and_shows_its_result(monkeypatch):
    def lose_an_axis(nests, segment):
        return [replace(nest, axes=()) for nest in nests]

    monkeypatch.setattr(CpuTarget, "pipeline", replace(planner.CPU, nests=(*planner.CPU.nests, lose_an_axis)))
    with pytest.raises(AssertionError, match=r"(?s)in the nests after lose_an_axis:.*exp\(x"):
        adjoin.jit(topi.exp).explain(np.ones(9))
