"""Chooses how a GPU runs each contraction.

A large one whose factors are plain matrices goes to cuBLAS. Any other gets tiles in shared memory, unless it is thin or
in a scan's step: then it stays an ordinary reduction.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from adjoin.ir import build, estimate, graph, index
from adjoin.ir.expr import Expr, Var
from adjoin.schedule.gpu import library
from adjoin.schedule.nests import layout
from adjoin.schedule.nests.factors import is_plain, own_axes, step, unguarded, windowed
from adjoin.schedule.nests.layout import Packer
from adjoin.schedule.nests.nest import Contraction, Nest, Segment, StepLoop, leaves, reading
from adjoin.schedule.scans.step_loops import find_step_loops
from adjoin.tuning import TUNING

_LONGEST_CALL = 1 << 16  # terms. cuBLAS does not promise to add a longer sum in blocks


def choose_contractions(nests: Sequence[Nest], segment: Segment) -> list[Nest]:
    # A step's kernels are launched again and again, so they make no calls.
    least_call = None if segment.step else TUNING.least_library_work * segment.machine.task_work
    # A nest may have a time axis and yet be off the cycle. Packing adds nests, so these loops are not the final ones.
    stepping = set(leaves(unit for unit in find_step_loops(nests) if isinstance(unit, StepLoop)))
    packer = Packer(nests)
    for nest in nests:
        plain = unguarded(nest) if nest.blocks[0].is_float_sum else None
        packer.nests.append((plain and _planned(plain, nest in stepping, least_call, packer)) or nest)
    return packer.nests


def _planned(nest: Nest, is_stepping: bool, least_call: int | None, packer: Packer) -> Nest | None:
    """None if it stays a plain reduction, as it is."""
    [block] = nest.blocks
    a, b = block.factors
    own = {a: own_axes(nest, a, b), b: own_axes(nest, b, a)}
    terms = tuple(axis for axis in nest.layout if axis in block.over)
    is_thin = (
        min(map(estimate.points, own.values())) < TUNING.fewest_staged_rows
        or estimate.points(terms) < TUNING.fewest_staged_terms
    )
    if is_stepping or is_thin:
        # Every step reads the weights again, so they are transposed for the threads to take neighbouring results.
        weights = [factor for factor in own if is_stepping and factor.free.isdisjoint(nest.times[-1:]) and own[factor]]
        factors = [_stored(packer, nest, f, own[f] if f in weights else ()) for f in (a, b)]
        return None if factors == [a, b] else _multiplying(nest, factors)

    # The columns are the axes along which the result is contiguous.
    if any(step(block.targets[0](*block.indices), axis) == 1 for axis in own[a]):
        a, b = b, a
    is_short = 0 < (index.static(index.mul(*graph.extents(terms))) or 0) <= _LONGEST_CALL
    if least_call and is_short and nest.points >= least_call and (taken := _for_cublas(nest, a, b, packer)):
        return library.Call(nest.axes, _multiplying(nest, taken).blocks, nest.times, terms=terms)
    return Contraction(nest.axes, _multiplying(nest, [a, b]).blocks, nest.times, terms=terms)


def _for_cublas(nest: Nest, a: Expr, b: Expr, packer: Packer) -> list[Expr] | None:
    """The factors as cuBLAS can take them: as they are, or else stored."""

    def stored(packer: Packer) -> list[Expr]:
        return [_stored(packer, nest, a), _stored(packer, nest, b)]

    def is_taken(factors: Sequence[Expr]) -> bool:
        return library.gemm(_multiplying(nest, factors).blocks[0], nest.axes) is not None

    if is_taken([a, b]):
        return [a, b]
    # Tried first with a packer that is thrown away, so that a failure leaves no nests behind.
    return stored(packer) if is_taken(stored(Packer())) else None


def _multiplying(nest: Nest, factors: Sequence[Expr]) -> Nest:
    return replace(nest, blocks=(replace(nest.blocks[0], values=(build.op("mul", *factors),)),))


def _stored(packer: Packer, nest: Nest, factor: Expr, innermost: Sequence[Var] = ()) -> Expr:
    """The factor as an element in memory, if it is used often enough to pay for that. A window is left alone."""
    natural = reading(factor, tuple(axis for axis in nest.axes if axis in factor.free)).layout
    axes = layout.arrange(natural, innermost)
    is_reused = estimate.points(axis for axis in nest.axes if axis not in axes) >= estimate.CHEAP
    is_ready = is_plain(factor) and axes[-1:] == natural[-1:]
    if is_ready or not (is_reused and factor.reads) or windowed(nest, factor)[0] is not factor:
        return factor
    return packer.pack((factor, axes), factor, axes, nest)
