"""The casts that TBE makes unasked, since each of Ascend's vector instructions takes only some dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from adjoin.ir import graph
from adjoin.language.scalar import scalar
from adjoin.language.tensor import Tensor

FLOATS = ("float16", "float32")
WITH_INT32 = (*FLOATS, "int32")
CONVERTIBLE = (*WITH_INT32, "int8", "uint8")
ON_REQUEST = "cast_to"  # the name of a stage that the user's own cast makes

# These are an Ascend 910's, but that every instruction on floats takes float32, as on later processors.
_ON_FLOATS = (
    "vadds vmuls vdiv vexp vlog vsqrt vrsqrt vrec vabs vrelu vaxpy vmla vmadd vmaddrelu vcmp vsel vcmpsel round_to "
    "floor ceil round trunc reduce_prod"
)
TAKES = {
    **dict.fromkeys(_ON_FLOATS.split(), FLOATS),
    **dict.fromkeys(("vadd", "vsub", "vmul", "vmax", "vmin", "vmaxs", "vmins"), WITH_INT32),
}


def operands(allowed: Sequence[str], *values: Any) -> list[Any]:
    """The values, with the tensors among them in one of the `allowed` dtypes. Bytes convert only to float16.

    TBE refuses the dtypes that it cannot convert. Here they stay as they are.
    """
    given = {value.dtype for value in values if isinstance(value, Tensor)}
    if not allowed or not given <= set(CONVERTIBLE) or (len(given) == 1 and given <= set(allowed)):
        return list(values)
    dtype = "float32" if given <= set(WITH_INT32) else "float16"
    return [value.astype(dtype) if isinstance(value, Tensor) else value for value in values]


def like(value: Any, tensor: Tensor) -> Any:
    """A number becomes a constant of the tensor's dtype before it is used, so a float16 0.1 equals 0.1."""
    return value if isinstance(value, Tensor) else scalar(value).astype(tensor.dtype)


def restored(output: Tensor) -> set[str]:
    """The dtypes in which TBE's kernel may give an output. If the user has cast nothing, it takes an input's."""
    stages = graph.stages([output.node])
    if not output.node.dtype.is_float or any(stage.name == ON_REQUEST for stage in stages):
        return set()
    return {stage.dtypes[0].name for stage in stages if isinstance(stage, graph.Input)} & set(CONVERTIBLE)
