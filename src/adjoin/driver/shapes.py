"""Finds the symbolic sizes of a call from the shapes of its arrays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from adjoin.errors import ShapeError
from adjoin.ir import index, printer
from adjoin.ir.expr import Const, Expr, Var
from adjoin.ir.graph import Tensor
from adjoin.ir.rewrite import substitute_all

Sizes = Mapping[Var, int]


def evaluate(exprs: Iterable[Expr], sizes: Sizes) -> tuple[int, ...]:
    values = substitute_all(exprs, {var: index.of(size) for var, size in sizes.items()})
    assert all(isinstance(value, Const) for value in values)
    return tuple(value.value for value in values)  # type: ignore[attr-defined]


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{printer.show(var)} = {size}" for var, size in sizes.items())


class Solver:
    """Each size comes from one axis of one argument: best one that is that size, else one that is linear in it."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        self.arguments = arguments
        self.sources: dict[Var, tuple[int, int]] = {}
        axes = [(number, at, extent) for number, t in enumerate(arguments) for at, extent in enumerate(t.shape)]
        axes.sort(key=lambda axis: not isinstance(axis[2], Var))
        known = -1
        while known < len(self.sources):
            known = len(self.sources)
            for number, at, extent in axes:
                match list(extent.free.difference(self.sources)):
                    case [var] if index.stride(extent, var) is not None:
                        self.sources[var] = number, at

    def solve(self, shapes: Sequence[tuple[int, ...]]) -> dict[Var, int]:
        for tensor, shape in zip(self.arguments, shapes, strict=True):
            if len(shape) != len(tensor.shape):
                raise self._mismatch(tensor, shape, {})
        sizes: dict[Var, int] = {}
        for var, (number, at) in self.sources.items():
            extent = self.arguments[number].shape[at]
            [first], [second] = (evaluate([extent], {**sizes, var: value}) for value in (0, 1))
            sizes[var] = max((shapes[number][at] - first) // ((second - first) or 1), 0)
        for tensor, shape in zip(self.arguments, shapes, strict=True):
            if evaluate(tensor.shape, sizes) != shape:
                raise self._mismatch(tensor, shape, sizes)
        return sizes

    def _mismatch(self, tensor: Tensor, shape: tuple[int, ...], sizes: Sizes) -> ShapeError:
        reasons = "".join(
            f", where {printer.show(var)} = {sizes[var]} by axis {at} of {self.arguments[number].name!r}"
            for var, (number, at) in self.sources.items()
            if var in sizes and any(var in extent.free for extent in tensor.shape)
        )
        return ShapeError(
            f"the array for {tensor.stage} has the shape {shape}, but it must have {printer.show_shape(tensor.shape)}"
            f"{reasons}. Pass an array of that shape, and check the order of the arguments."
        )
