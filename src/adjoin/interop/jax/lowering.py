"""A bound operator as an XLA custom call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from adjoin.driver import nans
from adjoin.errors import ArgumentError
from adjoin.interop.jax.bound import Bound
from adjoin.runtime import xla

_TARGET = "adjoin"

_handler = xla.Handler()
jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_handler.address), platform="cpu")  # type: ignore[no-untyped-call, unused-ignore]


def misplaced(what: str) -> ArgumentError:
    return ArgumentError(
        f'{what}, but Adjoin runs on one CPU device. Move the arrays with jax.device_put(x, jax.devices("cpu")[0]).'
    )


def custom_call(context: Any, *operands: Any, bound: Bound) -> Sequence[Any]:
    _check_devices(context)
    program, known = bound.operator.program, dict(bound.sizes)
    nans.refuse(program.nan_check, "JAX")
    program.check_room(known)
    executable = program.executable(sizes=known)
    code, sizes = executable.code, [known[var] for var in executable.signature.sizes]
    scratch = jax.core.ShapedArray((code.scratch_bytes(sizes, lambda: program.no_room(known)),), np.dtype(np.uint8))
    # Another version of the compiler may want more scratch for the same request.
    meaning = f"{code.key} {code.machine!r} {scratch.shape}"
    key = _handler.add(code.library, meaning, sizes, executable.constants, executable.messages)
    with_scratch = context.replace(avals_out=[*context.avals_out, scratch])
    return list(jax.ffi.ffi_lowering(_TARGET)(with_scratch, *operands, kernel=key))[:-1]


def _check_devices(context: Any) -> None:
    module = context.module_context
    for platform in context.platforms or module.platforms:
        if platform != "cpu":
            raise misplaced(f"this computation is for the platform {platform!r}")
    # Otherwise XLA would quietly gather the arrays, and repeat the whole call on every device.
    axes = module.axis_context
    count = axes.num_devices if isinstance(axes, mlir.ShardingContext) else axes.mesh.size
    if count > 1:
        raise misplaced(f"this computation is spread over {count} devices")
