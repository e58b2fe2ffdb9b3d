"""How TBE builds a schedule, and what it can ask about the processor."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin import te
from adjoin.compat import checks, kernels
from adjoin.compat.tbe import casts, parameters, rows, vectors
from adjoin.compat.tvm import building
from adjoin.compat.tvm.arrays import unwrapped
from adjoin.compat.tvm.runtime import Module, Parameter
from adjoin.ir import dtypes, graph
from adjoin.language.tensor import Operation, listed

_CONVERSION = re.compile(r"(f16|f32|s8|u8|s32)2(f16|f32|s8|u8|s32)[rafczo]?")  # such as f322s32r; a last letter rounds
_NO_FUSION = {"op_L1_space": -1, "op_L1_fusion_type": -1, "L1_fusion_enabled": False, "L2_fusion_enabled": False}
_SAME_BYTES = {"bool": "int8", "int8": "bool"}  # so operators declare either for a descriptor of the other
_OVERRULING = {
    "quant": "rounds as the attribute round_mode asks",
    "dequant_res": "scales int32 before it rounds to float16",
    **dict.fromkeys(("write_select", "strided_write"), "writes the output with gaps"),
}

# An Ascend 910. The sizes are in bytes.
PROCESSOR = {"SOC_VERSION": "Ascend910", "SHORT_SOC_VERSION": "Ascend910", "CORE_NUM": 32, "UB_SIZE": 2**18}


def cce_build_code(sch: te.Schedule, config_map: Any = None) -> None:
    """Build `config_map["tensor_list"]`, the inputs and then the outputs, as the kernel `config_map["name"]`."""
    parameters.check_descriptor("config", config_map, ["tensor_list"])
    name = config_map.get("name", "cce_op")
    parameters.check_kernel_name(name)
    given = listed(config_map["tensor_list"])
    _check_tags(given)
    module = building.build(sch, given, "cce", name=name)
    outputs = [at for at, tensor in enumerate(given) if Parameter.of(tensor).is_output]
    # The dtypes that each array may have in place of its tensor's. TBE undoes its own casts at the end.
    others = {at: {_SAME_BYTES.get(tensor.dtype)} for at, tensor in enumerate(given)}
    for at in outputs:
        others[at] |= casts.restored(given[at])

    @functools.cache
    def converting(*wanted: str) -> Module:
        tensors = [tensor.astype(wanted[at]) if at in outputs else tensor for at, tensor in enumerate(given)]
        return building.build(te.create_schedule([tensors[at] for at in outputs]), tensors, "llvm", name=name)

    def kernel(*args: Any) -> None:
        arrays, declared = [unwrapped(value) for value in args], [tensor.dtype for tensor in given]
        wanted = list(declared)
        for at, array in enumerate(arrays):
            if isinstance(array, np.ndarray) and array.dtype.name in others.get(at, ()):
                if at in outputs:
                    wanted[at] = array.dtype.name
                else:
                    arrays[at] = array.astype(declared[at])
        (module if wanted == declared else converting(*wanted)).call_flat(*arrays)

    kernels.register(name, kernel)


def _check_tags(given: Sequence[Any]) -> None:
    for stage in graph.stages([Parameter.of(tensor).tensor.node for tensor in given]):
        tag = Operation(stage).tag
        checks.require(
            tag not in _OVERRULING,
            f"the stage {stage.name!r} has the tag {tag!r}, for which TBE {_OVERRULING.get(tag)}, whatever the formula "
            "says. Adjoin computes only formulas: say that in the formula, and leave out the tag.",
        )


def api_check_support(name: str, dtype: str = "") -> bool:
    """Whether a function such as "te.lang.cce.vexp" takes a dtype. A script that hears no goes through float16."""
    function = name.rpartition(".")[2]
    if function in ("vconv", "cast_to") and _CONVERSION.fullmatch(dtype):
        return True
    function = "vlog" if function == "vln" else function
    # TBE claims int32 for these too, though it computes them in float32.
    taken = casts.WITH_INT32 if function in ("vadds", "vmuls", "vdiv", "round_to") else casts.TAKES.get(function)
    if function in rows.FUNCTIONS:
        return not dtype or dtype.lower() in casts.WITH_INT32
    return function in vectors.FUNCTIONS and (not dtype or dtype.lower() in (taken or dtypes.BY_NAME))


def get_soc_spec(key: str) -> Any:
    """Scripts ask for the version to learn whether they may compute in float32, and for sizes to check shapes."""
    checks.one_of(key, list(PROCESSOR), "the key of get_soc_spec")
    return PROCESSOR[key.upper()]


def get_L1_info(key: str) -> Any:
    checks.require(key in _NO_FUSION, f"the key of get_L1_info is {key!r:.80}. Give one of {', '.join(_NO_FUSION)}.")
    return _NO_FUSION[key]


def gen_param(classify: str, name: str, datatype: str, format: str, **others: str) -> tuple[str, dict[str, str]]:
    """One parameter in an operator's answer to `op_select_format`, which only Huawei's graph compiler asks for."""
    return classify, {"name": name, "dtype": datatype, "format": format, **others}


def get_dynamic_param_in_json(param_desc_list: Sequence[tuple[str, dict[str, str]]]) -> str:
    return json.dumps(dict(param_desc_list), indent=4)
