"""Forward mode on random programs. Its oracle is reverse mode: ⟨jvp(v), h⟩ = ⟨v, vjp(h)⟩, at kinks and ties too."""

import math

import numpy as np

import adjoin
from adjoin.autodiff import forward
from adjoin.ir import graph
from adjoin.language import stages
from adjoin.language.tensor import Tensor
from adjoin.transforms.basis import Basis
from tests.support.random_programs import FAMILIES, differentiate, generate

_MOST_IN_A_JACOBIAN = 20_000


def tangents(outputs, inputs, directions):
    """`adjoin.jvp` takes a function, and a random program is a finished graph."""
    given = {x.node: stages.converted(v.node, x.node.dtype.arithmetic) for x, v in zip(inputs, directions, strict=True)}
    found = forward.tangents([y.node for y in outputs], given)
    return [Tensor(tangent or forward.zeros(y.node)) for tangent, y in zip(found, outputs, strict=True)]


def program_with_tangents(seed):
    """Every other one is smooth, and every fifth is the tangent of a gradient."""
    family = [None, None, *FAMILIES][seed // 2 % (len(FAMILIES) + 2)]
    program = generate(f"tangents {seed}", family, smooth=seed % 2 == 0, dtypes=["float64"])
    for _ in range(1 + (seed % 5 == 0)):
        differentiate(program, seed)
    if "pairs" in program.names:
        program.add("from tests.support.random_tangents import tangents")
        program.add("gradients = outputs[: len(inputs)]")
        program.add("directions = [given(f'v_{x.name}', x.shape, x.dtype) for x in inputs]")
        program.add("outputs = tangents([y for y, _ in pairs], inputs, directions)")
    return program


def _values(program, tensors):
    function = adjoin.compile(list(program.arrays), tensors, target="reference")
    return [np.asarray(y, np.float64) for y in function(*program.arrays.values())]


def check_transpose(program):
    names = program.names
    results, heads = zip(*names["pairs"], strict=True)
    values = _values(program, [*results, *names["outputs"], *names["gradients"]])
    count = len(results)
    if not all(np.isfinite(y).all() for y in values[:count] + values[2 * count :]):
        return
    sides = [
        np.concatenate([(a * program.arrays[b].astype(float)).ravel() for a, b in zip(ours, given, strict=True)])
        for ours, given in ((values[count : 2 * count], heads), (values[2 * count :], names["directions"]))
    ]
    dtypes = {dtype for stage in graph.stages(y.node for y in results) for dtype in stage.dtypes if dtype.is_float}
    rounding = {64: 1e-10, 32: 1e-4, 16: 2e-2}[min(dtype.bits for dtype in dtypes)]
    limit = rounding * sum(abs(side).sum() + 1 for side in sides)
    assert abs(sides[0].sum() - sides[1].sum()) <= limit, f"the modes give {sides[0].sum()} and {sides[1].sum()}"
    _check_jacobian(program, results[0], rounding)


def _check_jacobian(program, y, rounding):
    """The columns for the first input, weighted by its direction, add up to the tangent in that direction."""
    x, v = program.names["inputs"][0], program.names["directions"][0]
    size = program.arrays[x].size * max(math.prod(program.shape(y)), *(a.size for a in program.arrays.values()))
    if v.dtype == "float64" and size <= _MOST_IN_A_JACOBIAN:
        [tangent] = tangents([y], [x], [v])
        want, jacobian = _values(program, [tangent, Tensor(*Basis(v.node)([tangent.node]))])
        got = np.tensordot(program.arrays[v], jacobian, x.ndim)
        np.testing.assert_allclose(got, want, atol=rounding * (1 + abs(jacobian).sum()))
