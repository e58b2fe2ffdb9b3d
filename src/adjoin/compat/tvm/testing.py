"""`tvm.testing`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from adjoin.calling.arrays import Array
from adjoin.compat.tvm import devices
from adjoin.compat.tvm.arrays import unwrapped
from adjoin.errors import ArgumentError


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True) -> None:
    """As NumPy's, with an absolute tolerance by default, and broadcasting only a `desired` scalar."""
    actual, desired = np.asarray(unwrapped(actual)), np.asarray(unwrapped(desired))
    if desired.ndim and actual.shape != desired.shape:
        raise AssertionError(f"the shape is {actual.shape}, but {desired.shape} is wanted")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def enabled_targets() -> list[tuple[str, devices.Device]]:
    return [(target, devices.device(target)) for target in ("llvm", "cuda") if devices.enabled(target)]


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Any,
    grad_values: Any,
    function_value: Any = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Assert that `grad_values` are the gradients of a function with a scalar result, by finite differences.

    The inputs and the gradients are both lists, or both dicts by parameter name. An input need not have a gradient. For
    each of n elements, the distance from the numerical one may be `atol * sqrt(n)` plus `rtol` times that one's length.
    """
    by_name = isinstance(input_values, Mapping)
    if by_name != isinstance(grad_values, Mapping) or (not by_name and len(input_values) < len(grad_values)):
        raise ArgumentError("the gradients do not pair up with the inputs. Give two dicts, or two lists in one order.")
    inputs, claims = (dict(values if by_name else enumerate(values)) for values in (input_values, grad_values))

    def evaluate(changed: Mapping[Any, Array]) -> float:
        values: dict[Any, Any] = inputs | dict(changed)
        return float(np.asarray(function(**values) if by_name else function(*values.values())).item())

    centre = evaluate({}) if function_value is None else float(np.asarray(function_value).item())
    for key, claim in claims.items():
        x, claimed = np.asarray(inputs[key]), np.asarray(claim, np.float64)
        if claimed.shape != x.shape:
            raise AssertionError(f"the gradient for {key!r} has the shape {claimed.shape}, but its input has {x.shape}")
        numerical = np.zeros(x.shape)
        for at in np.ndindex(x.shape):
            right, left = ((evaluate({key: _moved(x, at, step)}) - centre) / step for step in (delta, -delta))
            # At a kink, the slope on either side is a gradient.
            numerical[at] = min(((right + left) / 2, right, left), key=lambda slope: abs(slope - claimed[at]))
        distance, length = float(np.linalg.norm(numerical - claimed)), float(np.linalg.norm(numerical))
        if not math.isfinite(distance):
            raise ArgumentError(
                f"the gradient for {key!r} is not finite. It is\n{claimed}\nand numerically\n{numerical}"
            )
        if distance > atol * math.sqrt(x.size) + rtol * length:
            raise AssertionError(f"the gradient for {key!r} is\n{claimed}\nbut numerically it is\n{numerical}")


def _moved(x: Array, at: tuple[int, ...], step: float) -> Array:
    moved = x.astype(np.result_type(x, step))
    moved[at] += step
    return moved
