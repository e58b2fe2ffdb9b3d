"""Probabilities over classes, and labels."""

from __future__ import annotations

from typing import Any

from adjoin import te
from adjoin.errors import ArgumentError, DTypeError, ShapeError
from adjoin.language import sizes
from adjoin.language.scalar import is_number
from adjoin.language.tensor import Tensor, as_tensor
from adjoin.numpy import creation, layout, operands, reductions, selection
from adjoin.special import logspace
from adjoin.special.logspace import masked


def softmax(x: Any, axis: Any = -1, where: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` along an axis. An element outside `where` takes no part, and gives 0."""
    return masked(logspace.softmax(masked(as_tensor(x), where), axis), where, 0)


def log_softmax(x: Any, axis: Any = -1, where: Any = None) -> Any:
    """The logarithm of `softmax`."""
    return masked(logspace.log_softmax(masked(as_tensor(x), where), axis), where)


def logmeanexp(x: Any, axis: Any = None, where: Any = None, keepdims: bool = False) -> Any:
    """`log(mean(exp(x)))`."""
    dtype, [wide] = operands.widened(x)
    count = reductions.sum(creation.ones_like(wide), axis, keepdims=keepdims, where=where)
    return (logspace.logsumexp(wide, axis, keepdims=keepdims, where=where) - te.log(count)).astype(dtype)


def one_hot(x: Any, num_classes: Any, *, dtype: Any = None, axis: int = -1) -> Any:
    """1 where the position along a new axis is `x`, else 0. A label out of range gives only zeros."""
    labels = as_tensor(x)
    at = sizes.axis(axis, labels.ndim + 1, f"one_hot of {operands.describe(labels)}")
    classes = creation.arange(operands.size("num_classes= of one_hot", num_classes))
    is_label = (labels.astype("int64") if labels.dtype == "uint64" else labels)[..., None] == classes
    return layout.moveaxis(is_label, -1, at).astype(operands.or_default(dtype))


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: Any = 0.0,
) -> Any:
    """The loss of logits whose classes are on axis 1, or on their only axis.

    `target` has a label for each row, or a probability for each logit. A label out of range is an error.
    """
    operands.choice("reduction", reduction, ("mean", "sum", "none"))
    if is_number(label_smoothing) and not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"cross_entropy has label_smoothing={label_smoothing}. Give a number from 0 to 1.")
    dtype, [x] = operands.widened(operands.of_rank("cross_entropy", input, 1))
    at, given = min(x.ndim - 1, 1), operands.own(target)
    if given.dtype.kind not in "iuf":
        raise DTypeError(f"the target of cross_entropy is {given.dtype}. Give integer labels, or probabilities.")
    classes, has_labels = x.shape[at], given.dtype.kind != "f"
    _check_shape("target", given, operands.replaced(x.shape, at) if has_labels else x.shape, x)
    weights = creation.ones((classes,), x.dtype) if weight is None else as_tensor(weight).astype(x.dtype)
    _check_shape("weight", weights, (classes,), x)
    each = layout.moveaxis(-logspace.log_softmax(x, at), at, -1) * weights
    if has_labels:
        labels = given.astype("int64")
        is_counted = labels != operands.integer("ignore_index", ignore_index)
        labels = te.if_then_else(is_counted, labels, 0)
        losses = te.compute(labels.shape, lambda *i: each(*i, labels(*i)), name="loss")
        counts = selection.gathered(weights, labels, 0, "raise")
    else:
        losses = reductions.sum(each * layout.moveaxis(given.astype(x.dtype), at, -1), -1)
        is_counted, counts = None, creation.ones_like(losses)
    if not is_number(label_smoothing) or label_smoothing:
        losses = losses * (1 - label_smoothing) + reductions.mean(each, -1) * label_smoothing
    losses = masked(losses, is_counted, 0)
    losses = losses if reduction == "none" else reductions.sum(losses)
    return (losses / reductions.sum(counts, where=is_counted) if reduction == "mean" else losses).astype(dtype)


def _check_shape(argument: str, given: Tensor, wanted: Any, logits: Tensor) -> None:
    if not sizes.shapes_agree(given.node.shape, sizes.shape(wanted, argument)):
        raise ShapeError(
            f"the {argument} {operands.describe(given)} does not fit the logits {operands.describe(logits)}. "
            f"Give one of shape {tuple(wanted)}."
        )
