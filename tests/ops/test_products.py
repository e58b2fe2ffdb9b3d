"""`matmul`, `tensordot`, `einsum` and `dense`, against NumPy in float64."""

import math

import numpy as np
import pytest

from adjoin import te, topi
from adjoin.ir import graph
from tests.support.contractions import check_linear, dense_oracle

either_shapes = pytest.mark.parametrize("dynamic", [None, True], ids=["static", "dynamic"])


@pytest.mark.parametrize(
    "left, right",
    [
        ((7, 33), (33, 5)),
        ((1, 1), (1, 1)),
        ((33,), (33, 7)),
        ((2, 7, 33), (33,)),
        ((33,), (33,)),
        ((3, 1, 7, 5), (2, 5, 33)),
        ((0, 7), (7, 3)),
        ((7, 0), (0, 3)),
        ((0, 2, 3), (1, 3, 4)),
    ],
    ids=str,
)
def test_matmul_follows_numpy(left, right, run, rng):
    check_linear(run, rng, topi.matmul, np.matmul, [left, right])


@either_shapes
@pytest.mark.parametrize("transp_a, transp_b", [(True, False), (False, True), (True, True)])
def test_matmul_transposes_the_last_two_axes(transp_a, transp_b, dynamic, run, rng):
    def oracle(a, b):
        return (a.mT if transp_a else a) @ (b.mT if transp_b else b)

    shapes = [(2, 33, 7) if transp_a else (2, 7, 33), (5, 33) if transp_b else (33, 5)]
    check_linear(run, rng, lambda a, b: topi.matmul(a, b, transp_a, transp_b), oracle, shapes, dynamic=dynamic)


@pytest.mark.parametrize(
    "left, right, axes",
    [
        ((3, 7, 5), (7, 5, 33), 2),
        ((7,), (3, 1), 0),
        ((), (7,), 0),
        ((7, 33), (7, 33), (1, -1)),
        ((3, 7, 5), (5, 2, 3), ([2, 0], [0, 2])),
        ((7, 3), (3, 7), ([0, 1], [1, 0])),
        ((3, 0), (0, 2), 1),
    ],
    ids=str,
)
def test_tensordot_follows_numpy(left, right, axes, run, rng):
    check_linear(
        run, rng, lambda a, b: topi.tensordot(a, b, axes), lambda a, b: np.tensordot(a, b, axes), [left, right]
    )


EINSUMS = [
    ("bij,bjk->bki", (2, 7, 33), (2, 33, 5)),
    ("ja, aB", (7, 3), (3, 5)),
    ("ji", (7, 33)),
    ("ii", (7, 7)),
    ("iji->ji", (3, 7, 3)),
    ("iij,jkk->ik", (3, 3, 7), (7, 2, 2)),
    ("i,j", (7,), (33,)),
    (",i->", (), (7,)),
    ("...ij,...jk", (3, 1, 2, 7), (5, 7, 4)),
    ("i...j,j...->...i", (2, 3, 1, 7), (7, 5)),
    ("...i,i->", (7,), (7,)),
    ("ij,jk->ik", (7, 1), (3, 5)),
    ("ijx,jky->ki", (3, 7, 2), (7, 5, 4)),
    ("i,j,ij", (7,), (33,), (7, 33)),
    ("ab,cd,bc,da->", (2, 3), (5, 7), (3, 5), (7, 2)),
    ("bi,bj,bk,b->ijk", (7, 2), (7, 3), (7, 1), (7,)),
    ("ij,jk,kl->il", (3, 0), (0, 2), (2, 7)),
    ("ij,j->ij", (7, 1), (0,)),
]


@pytest.mark.parametrize("case", EINSUMS, ids=lambda case: case[0])
def test_einsum_follows_numpy(case, run, rng):
    subscripts, *shapes = case
    check_linear(run, rng, lambda *x: topi.einsum(subscripts, *x), lambda *x: np.einsum(subscripts, *x), shapes)


def work(tensor):
    """The points that each stage behind `tensor` visits."""
    computed = [stage for stage in graph.stages([tensor.node]) if isinstance(stage, graph.Compute)]
    return sorted(math.prod(axis.size.value for axis in stage.axes + stage.reduce_axes) for stage in computed)


def test_einsum_takes_a_cheap_order():
    matrix, vector = te.placeholder((100, 100)), te.placeholder((100,))
    assert work(topi.einsum("ij,jk,k", matrix, matrix, vector)) == [100**2] * 2
    assert work(topi.einsum("i,j,ij", vector, vector, matrix)) == [100, 100**2]
    assert work(topi.einsum("ij,jk->", matrix, matrix)) == [100, 100**2, 100**2]


@pytest.mark.parametrize(
    "shapes",
    [[(7, 33), (5, 33)], [(1,), (1, 1), (1,)], [(2, 3, 7), (33, 7), (33,)], [(7, 0), (3, 0), (3,)], [(0, 7), (3, 7)]],
    ids=str,
)
def test_dense_multiplies_by_the_transposed_weight(shapes, run, rng):
    check_linear(run, rng, topi.nn.dense, dense_oracle, shapes)
