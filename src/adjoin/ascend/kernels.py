"""Divides a graph into kernels, each of which needs only one way of dealing its elements out to the cores.

    mean[i] += x[i, j]                  kernel 0: mean, as a temporary
    y[j] += x[i, j] - mean[i]     ->    kernel 1: y

Huawei's compiler would put both into one kernel, in which no core waits for the others' means. A kernel has one
result, since with several it often fails, and at times gives wrong values.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from adjoin.ascend.mlir import Shape
from adjoin.ascend.stages import Axes, Layout, others, without_ones
from adjoin.ir.expr import Source
from adjoin.ir.walks import walk

_Placed = tuple[Source, Axes]  # a tensor, and the axes of the kernel along which it lies


class Kernel(NamedTuple):
    result: Source
    temporaries: Set[Source]  # what it reads from earlier kernels, and does not compute


class _Domain(NamedTuple):
    """All the reductions of a kernel reduce the same axes of the same shape."""

    shape: Shape
    reduced: Axes
    is_result_reduced: bool


def divide(outputs: Sequence[Source], layouts: Mapping[Source, Layout], stored: Set[Source]) -> list[Kernel]:
    """In the order of their launches: those of the temporaries, and then those of the outputs.

    `layouts` has producers first. The `stored` tensors are temporaries for all their readers.
    """

    def kernel(result: Source) -> Kernel:
        cuts = stored - {result}
        return Kernel(result, _temporaries(result, _domain(result, layouts, cuts), layouts, cuts))

    kernels = [*map(kernel, outputs)]
    wanted = {tensor for one in kernels for tensor in one.temporaries}
    for tensor in reversed(list(layouts)):
        if tensor in wanted:
            kernels.insert(0, kernel(tensor))
            wanted |= kernels[0].temporaries
    return kernels


def _reads(layout: Layout, axes: Axes) -> list[_Placed]:
    """Given the kernel's axes for those of the stage."""
    return [(read.source, tuple(axes[at] for at in places)) for read, places in layout.reads.items()]


def _domain(result: Source, layouts: Mapping[Source, Layout], stored: Set[Source]) -> _Domain:
    """That of the first reduction which the result can share a kernel with."""
    shape = without_ones(result.shape)
    every = tuple(range(len(shape)))

    def before(placed: _Placed) -> Iterable[_Placed]:
        layout = layouts[placed[0]]
        return () if layout.reduced else _reads(layout, placed[1])

    for tensor, axes in walk(
        [(result, every)], before, lambda placed: placed[0] in layouts and placed[0] not in stored
    ):
        layout = layouts[tensor]
        if layout.reduced and (axes == every or (layout.shape, layout.kept) == (shape, axes)):
            return _Domain(layout.shape, layout.reduced, axes == every)
    return _Domain(shape, (), False)


def _temporaries(result: Source, domain: _Domain, layouts: Mapping[Source, Layout], stored: Set[Source]) -> set[Source]:
    every, kept = others((), domain.shape), others(domain.reduced, domain.shape)
    found: set[Source] = set()

    def before(placed: _Placed) -> Iterable[_Placed]:
        tensor, axes = placed
        layout = layouts[tensor]
        if tensor in stored or (layout.reduced and (layout.shape, layout.kept, axes) != (domain.shape, kept, kept)):
            found.add(tensor)
            return ()
        return _reads(layout, every if layout.reduced else axes)

    root: _Placed = result, kept if domain.is_result_reduced else every
    list(walk([root], before, lambda placed: placed[0] in layouts))
    return found
