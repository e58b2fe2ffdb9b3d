"""Rough sizes and costs. They steer choices between equally correct programs, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Iterable

from adjoin.ir import index, operations
from adjoin.ir.expr import Expr, Op, Poly, Source, Var, postorder
from adjoin.ir.memo import remembered
from adjoin.ir.rewrite import substitute

NOMINAL_SIZE = 1000
_ABOVE_LEAST = 16  # the middle of a range that spans a factor of 256
CHEAP = 8  # instructions that cost less to repeat than to store and read back
_COSTS = {
    **dict.fromkeys(operations.FUNCTIONS, 20),
    **dict.fromkeys(("threefry_high", "threefry_low"), 20),  # each word of the hash comes with the other
    **dict.fromkeys(("div", "adjoint_div", "sqrt", "rsqrt"), 6),
    **dict.fromkeys(("floordiv", "mod", "fmod"), 40),
    "pow": 100,
    "simple_pow": 12,
    **dict.fromkeys(("adjoint_mul", "tangent_mul", "min", "max"), 2),
}


@remembered
def size(extent: Expr) -> int:
    """The value of an extent if each size in it is a typical one, and each axis at its start."""
    if extent.free:
        sizes = {var: 0 if var.extent else _typical(var) for var in extent.free}
        # A size that is taken from another, as a window's is from an image's, is a small one.
        for node in postorder([extent]):
            if isinstance(node, Poly) and len(node.free) > 1:
                sizes |= {var: min(sizes[var], 3) for var in node.free if node.terms.get((var,), 0) < 0}
        extent = substitute(extent, {var: index.of(value) for var, value in sizes.items()})
    return max(int(extent.interval[1]), 0)


def _typical(var: Var) -> int:
    """A call may have narrowed its range (`driver/variants.py`). A long size is guessed well above its least."""
    low, high = var.interval
    return int(min(max(NOMINAL_SIZE, _ABOVE_LEAST * low), high))


def points(axes: Iterable[Var]) -> int:
    return math.prod(map(_length, axes))


@remembered
def _length(axis: Var) -> int:
    return size(axis.size)


def bytes_of(array: Source) -> int:
    return size(index.mul(*array.shape)) * array.dtype.bytes


def own_cost(node: Expr) -> int:
    """In simple vector instructions, not counting the operands."""
    if isinstance(node, Op):
        return _COSTS.get(node.name, 1)
    return int(node.reads and not isinstance(node, Poly))


def cost(roots: Iterable[Expr]) -> int:
    return _cost(*roots)


@remembered
def _cost(*roots: Expr) -> int:
    return sum(map(own_cost, postorder(roots)))
