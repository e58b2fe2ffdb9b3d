"""Operators that work along axes."""

from __future__ import annotations

from typing import Any

import adjoin.numpy as np
from adjoin import te
from adjoin.frontends.torch.table import Call, Rule, cast, product, require, rule, static
from adjoin.transforms.gradient import stop_gradient


def _axes(x: Any, dim: Any) -> tuple[int, ...]:
    """An empty list means every axis, and a tensor of rank 0 takes the axis 0."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(axis % x.ndim for axis in dims) if x.ndim else ()


def _reducing(function: Rule) -> Rule:
    def apply(call: Call, x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        return function(call.cast(x), _axes(x, dim), keepdims=keepdim).astype(call.dtype)

    return apply


rule("sum sum.dim_IntList")(_reducing(np.sum))
rule("mean mean.dim")(_reducing(np.mean))
rule("prod prod.dim_int")(_reducing(np.prod))
rule("amax max")(_reducing(np.max))
rule("amin min")(_reducing(np.min))
rule("any any.dim")(_reducing(np.any))
rule("all all.dim")(_reducing(np.all))


def _finding(find: Rule) -> Rule:
    return lambda call, x, dim=None, keepdim=False: find(x, dim if x.ndim else None, keepdims=keepdim)


def _with_position(find: Rule) -> Rule:
    def apply(call: Call, x: Any, dim: int, keepdim: bool = False) -> Any:
        if not x.ndim:
            return x, np.zeros((), "int64")
        at = find(x, dim, keepdims=True)
        found = np.take_along_axis(x, at, dim), at  # so the first of a tie gets all of the gradient
        return [each if keepdim else np.squeeze(each, dim) for each in found]

    return apply


rule("argmax")(_finding(np.argmax))
rule("argmin")(_finding(np.argmin))
rule("max.dim")(_with_position(np.argmax))
rule("min.dim")(_with_position(np.argmin))


@rule("var_mean.correction")
def _variance_and_mean(call: Call, x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    axes, correction = _axes(x, dim), 1 if correction is None else correction
    static(correction)
    freedom = np.maximum(call.cast(product([x.shape[axis] for axis in axes])) - correction, 0)
    mean = np.mean(x, axes, keepdims=True)
    variance = np.sum(np.square(x - mean), axes, keepdims=keepdim) / freedom
    return variance, mean if keepdim else np.squeeze(mean, axes)


@rule("var.correction")
def _variance(call: Call, x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return _variance_and_mean(call, x, dim, correction, keepdim)[0]


def _root(square: Any) -> Any:
    """PyTorch gives a norm of 0 no gradient."""
    return np.where(square == 0, 0, np.sqrt(square))


@rule("std.correction")
def _deviation(call: Call, x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return _root(_variance(call, x, dim, correction, keepdim))


@rule("linalg_vector_norm")
def _norm(call: Call, x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    require(ord in (1, 2), "a norm other than the first or the second")
    x, axes = call.cast(x), _axes(x, dim)
    return np.sum(abs(x), axes, keepdims=keepdim) if ord == 1 else _root(np.sum(x * x, axes, keepdims=keepdim))


def _peak(x: Any, axes: tuple[int, ...]) -> Any:
    return stop_gradient(np.max(x, axes, keepdims=True))


@rule("_softmax")
def _softmax(call: Call, x: Any, dim: int, half_to_float: bool = False) -> Any:
    powers = np.exp(x - _peak(x, _axes(x, dim)))
    return powers / np.sum(powers, _axes(x, dim), keepdims=True)


@rule("_log_softmax")
def _log_softmax(call: Call, x: Any, dim: int, half_to_float: bool) -> Any:
    shifted = x - _peak(x, _axes(x, dim))
    return shifted - np.log(np.sum(np.exp(shifted), _axes(x, dim), keepdims=True))


@rule("logsumexp")
def _logsumexp(call: Call, x: Any, dim: Any, keepdim: bool = False) -> Any:
    x, axes = call.cast(x), _axes(x, dim)
    peak = _peak(x, axes)
    peak = np.where(te.isinf(peak), 0, peak)
    total = np.log(np.sum(np.exp(x - peak), axes, keepdims=True)) + peak
    return total if keepdim else np.squeeze(total, axes)


@rule("cumsum")
def _running_sum(call: Call, x: Any, dim: int, dtype: Any = None) -> Any:
    x = call.cast(x)  # and then PyTorch adds floats in float64
    return np.cumsum(cast(x, "float64") if call.is_float else x, dim).astype(call.dtype) if x.ndim else x
