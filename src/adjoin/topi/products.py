"""Sums of products. `contract` makes each stage: one sum of a product of plain reads."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import build, dtypes, estimate, graph, index, printer
from adjoin.ir import expr as ir
from adjoin.ir.dtypes import DType
from adjoin.language import sizes, stages
from adjoin.language.reduction import Axis
from adjoin.language.scalar import Expr, is_integer
from adjoin.language.tensor import Tensor, as_node

# A letter that the user wrote, or a negative number for an axis under "...", counted from the last.
Label = Hashable


@dataclass(frozen=True)
class _Factor:
    """A tensor with a label for each axis, or None for an axis of size 1 that is broadcast."""

    tensor: graph.Tensor
    axes: tuple[Label | None, ...]

    @property
    def labels(self) -> list[Label]:
        return [label for label in dict.fromkeys(self.axes) if label is not None]


def result_dtypes(operands: Sequence[graph.Tensor], out_dtype: Any = None) -> tuple[DType, DType]:
    """The dtype to add up in, which narrows neither the operands nor the result, and the result's."""
    common = functools.reduce(dtypes.promote, (operand.dtype for operand in operands))
    common = dtypes.INT64 if common is dtypes.BOOL else common
    result = common if out_dtype is None else dtypes.parse(out_dtype)
    return dtypes.promote(common, result).arithmetic, result


def contract(
    name: str, axes: Sequence[ir.Var], reads: Sequence[ir.Expr], summed: Sequence[ir.Var], working: DType, result: DType
) -> graph.Tensor:
    """The tensor over `axes` that sums the product of `reads` in the dtype `working`, and is rounded to `result`."""
    # A stage rounds to half precision by itself, so the usual case needs no second stage.
    element = result if result.arithmetic is working else working
    value = functools.reduce(operator.mul, (Expr(build.cast(read, working), element) for read in reads))
    if summed:
        value = te.sum(value, axis=[Axis(var, is_reduction=True) for var in summed], dtype=element)
    return stages.converted(stages.define(name, tuple(axes), [value]).outputs[0], result)


def _product(
    name: str,
    factors: Sequence[_Factor],
    output: Sequence[Label],
    extents: Mapping[Label, ir.Expr],
    working: DType,
    result: DType,
) -> _Factor:
    """The product of `factors`, summed over every label that `output` lacks."""
    labels = dict.fromkeys(itertools.chain(output, *(factor.labels for factor in factors)))
    axes = {label: ir.Var(label if isinstance(label, str) else "batch", extents[label]) for label in labels}
    reads = [f.tensor(*(index.ZERO if label is None else axes[label] for label in f.axes)) for f in factors]
    summed = [var for label, var in axes.items() if label not in output]
    return _Factor(contract(name, [axes[label] for label in output], reads, summed, working, result), tuple(output))


def _labelled(tensor: graph.Tensor, labels: Sequence[Label], extents: Mapping[Label, ir.Expr]) -> _Factor:
    pairs = zip(labels, tensor.shape, strict=True)
    return _Factor(tensor, tuple(label if sizes.agree(own, extents[label]) else None for label, own in pairs))


def matmul(a: Any, b: Any, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    """`a @ b`, with NumPy's rules for vectors and batch axes. A flag first swaps its operand's last two axes."""
    return Tensor(stages.matmul(as_node(a), as_node(b), transp_a, transp_b))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """The sum of products over paired axes; the result has the other axes of `a`, then those of `b`.

    `axes` is a count, which pairs the last axes of `a` with the first of `b`, or `(axes of a, axes of b)`.
    """
    x, y = as_node(a), as_node(b)
    pairs = _paired_axes(x, y, axes)
    for mine, theirs in pairs:
        if not sizes.agree(x.shape[mine], y.shape[theirs]):
            raise ShapeError(
                f"tensordot pairs axis {mine} of {sizes.describe(x)} with axis {theirs} of {sizes.describe(y)}, "
                "but their sizes differ. Give axes of equal sizes, in matching order."
            )
    left, right = list(graph.axes_for(x.shape)), list(graph.axes_for(y.shape))
    for mine, theirs in pairs:
        left[mine] = right[theirs] = ir.Var(f"k{mine}", x.shape[mine])
    summed = [left[mine] for mine, _ in sorted(pairs)]
    kept = [var for var in left + right if var not in summed]
    return Tensor(contract("tensordot", kept, [x(*left), y(*right)], summed, *result_dtypes([x, y])))


def _paired_axes(x: graph.Tensor, y: graph.Tensor, axes: Any) -> list[tuple[int, int]]:
    most = min(len(x.shape), len(y.shape))
    if is_integer(axes) and 0 <= axes <= most:
        return [(len(x.shape) - int(axes) + at, at) for at in range(axes)]
    if isinstance(axes, tuple | list) and len(axes) == 2 and all(side is not None for side in axes):
        mine, theirs = (sizes.axes(side, len(t.shape), sizes.describe(t)) for side, t in zip(axes, (x, y), strict=True))
        if len(mine) == len(theirs):
            return list(zip(mine, theirs, strict=True))
    raise ArgumentError(
        f"tensordot of {sizes.describe(x)} and {sizes.describe(y)} has axes={axes!r:.80}. "
        f"Give a count from 0 to {most}, or two lists of axes of one length."
    )


def einsum(subscripts: str, *operand: Any) -> Tensor:
    """NumPy's Einstein summation, as in `einsum("bij,bjk->bik", a, b)`.

    Operands are multiplied two at a time, in an order chosen to keep the products small. Half precision is rounded
    only at the end.
    """
    text = _checked(subscripts)
    tensors = [as_node(one) for one in operand]
    inputs, output = _parse(text, tensors)
    extents = _extents(text, tensors, inputs)
    factors = [_labelled(tensor, labels, extents) for tensor, labels in zip(tensors, inputs, strict=True)]
    working, result = result_dtypes(tensors)
    if len(output) == len(extents) and all(tensor.dtype is dtypes.BOOL for tensor in tensors):
        working = result = dtypes.BOOL  # only a sum turns bools into counts

    def needed(chosen: Sequence[int]) -> list[Label]:
        """The labels of the chosen factors that the output or another factor has."""
        elsewhere = set(output).union(*(f.labels for at, f in enumerate(factors) if at not in chosen))
        counts = Counter(label for at in chosen for label in factors[at].labels)
        # Shared labels first: they are the product's batch axes.
        return [label for label, _ in counts.most_common() if label in elsewhere]

    def merged(*chosen: int) -> _Factor:
        return _product("einsum", [factors[at] for at in chosen], needed(chosen), extents, working, working)

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        """Outer products last; then the pair that frees the most memory; then the one with the least work."""
        left, right = (factors[at].labels for at in pair)
        growth = _volume(needed(pair), extents) - _volume(left, extents) - _volume(right, extents)
        return set(left).isdisjoint(right), growth, _volume([*{*left, *right}], extents)

    if len(factors) > 1:
        factors = [f if len(needed([at])) == len(f.labels) else merged(at) for at, f in enumerate(factors)]
    while len(factors) > 2:
        first, second = min(itertools.combinations(range(len(factors)), 2), key=cost)
        factors[first] = merged(first, second)
        del factors[second]
    return Tensor(_product("einsum", factors, output, extents, working, result).tensor)


def _volume(labels: Sequence[Label], extents: Mapping[Label, ir.Expr]) -> int:
    return math.prod(estimate.size(extents[label]) for label in labels)


def _checked(subscripts: Any) -> str:
    """Well-formed subscripts, without their spaces."""
    term = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else None
    if text is None or not re.fullmatch(rf"{term}(,{term})*(->{term})?", text):
        raise ArgumentError(
            f"einsum cannot read the subscripts {subscripts!r:.80}. Give a letter for each axis, at most one "
            '"..." for each operand, and commas between operands, as in "...ij,jk->...ik".'
        )
    return text


def _parse(subscripts: str, tensors: Sequence[graph.Tensor]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and of the result's."""
    given, arrow, wanted = subscripts.partition("->")
    terms = given.split(",")
    if len(terms) != len(tensors):
        raise ArgumentError(
            f"the subscripts {subscripts!r} are for {len(terms)} operands, but einsum got {len(tensors)}. "
            "Pass one tensor for each."
        )
    inputs, widest = [], 0
    for letters, tensor in zip(terms, tensors, strict=True):
        spare = len(tensor.shape) - len(letters.replace("...", ""))
        if spare < 0 or (spare and "..." not in letters):
            raise ShapeError(
                f"{letters!r} in {subscripts!r} does not fit {sizes.describe(tensor)}. "
                'Give a letter for each of its axes, or "..." for several.'
            )
        inputs.append(_spelled_out(letters, spare))
        widest = max(widest, spare)
    counts = Counter(filter(str.isalpha, given))
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    for letter in filter(str.isalpha, wanted):
        if letter not in counts or wanted.count(letter) > 1:
            raise ArgumentError(
                f"the result of {subscripts!r} cannot have the label {letter!r} there. "
                "Use only labels of the operands, each at most once."
            )
    if widest and "..." not in wanted:
        raise ShapeError(
            f'the operands of {subscripts!r} have axes under "...", but the result has no place for them. '
            'Write "..." in the result, or give those axes letters to sum over them.'
        )
    return inputs, _spelled_out(wanted, widest)


def _spelled_out(letters: str, spare: int) -> list[Label]:
    before, _, after = letters.partition("...")
    return [*before, *range(-spare, 0), *after]


def _extents(subscripts: str, tensors: Sequence[graph.Tensor], inputs: Sequence[list[Label]]) -> dict[Label, ir.Expr]:
    """The size of each label. As in NumPy, a size of 1 is broadcast between operands, but not along a diagonal."""
    extents: dict[Label, ir.Expr] = {}
    owners: dict[Label, graph.Tensor] = {}
    for tensor, labels in zip(tensors, inputs, strict=True):
        for label, own in zip(labels, tensor.shape, strict=True):
            if not sizes.agree(own, tensor.shape[labels.index(label)]):
                raise ShapeError(
                    f"{subscripts!r} repeats {label!r} on axes of {sizes.describe(tensor)} that differ in size. "
                    "Use one label only for axes of one size."
                )
            known = extents.get(label, index.ONE)
            if known is not index.ONE and (own is index.ONE or sizes.agree(known, own) or sizes.is_one(own)):
                continue
            if not sizes.is_one(known):
                which = f"the label {label!r}" if isinstance(label, str) else 'an axis under "..."'
                raise ShapeError(
                    f"in {subscripts!r}, {which} has the size {printer.show(known)} in {sizes.describe(owners[label])}"
                    f", but {printer.show(own)} in {sizes.describe(tensor)}. Make the sizes the same (the same name, "
                    "if symbolic), or one of them 1."
                )
            extents[label], owners[label] = own, tensor
    return extents
