"""How TBE builds a schedule, and what it can ask about the processor."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from typing import Any

from adjoin import te
from adjoin.compat import checks, kernels
from adjoin.compat.tbe import casts, parameters, rows, vectors
from adjoin.compat.tvm import building
from adjoin.compat.tvm.arrays import unwrapped
from adjoin.compat.tvm.runtime import Module, Parameter
from adjoin.ir import dtypes
from adjoin.language.tensor import listed

_CONVERSION = re.compile(r"(f16|f32|s8|u8|s32)2(f16|f32|s8|u8|s32)[rafczo]?")  # such as f322s32r; a last letter rounds
_NO_FUSION = {"op_L1_space": -1, "op_L1_fusion_type": -1, "L1_fusion_enabled": False, "L2_fusion_enabled": False}

# An Ascend 910. The sizes are in bytes.
PROCESSOR = {"SOC_VERSION": "Ascend910", "SHORT_SOC_VERSION": "Ascend910", "CORE_NUM": 32, "UB_SIZE": 2**18}


def cce_build_code(sch: te.Schedule, config_map: Any = None) -> None:
    """Build `config_map["tensor_list"]`, the inputs and then the outputs, as the kernel `config_map["name"]`."""
    parameters.check_descriptor("config", config_map, ["tensor_list"])
    name = config_map.get("name", "cce_op")
    parameters.check_kernel_name(name)
    given = listed(config_map["tensor_list"])
    module = building.build(sch, given, "cce", name=name)
    outputs = [at for at, tensor in enumerate(given) if Parameter.of(tensor).is_output]
    # TBE undoes its own casts at the end, so an output's array may have that dtype in place of its tensor's.
    restored = {at: dtype for at in outputs if (dtype := casts.restored(given[at])) != given[at].dtype}

    @functools.cache
    def restoring(*positions: int) -> Module:
        tensors = [tensor.astype(restored[at]) if at in positions else tensor for at, tensor in enumerate(given)]
        return building.build(te.create_schedule([tensors[at] for at in outputs]), tensors, "llvm", name=name)

    def kernel(*args: Any) -> None:
        passed = [getattr(unwrapped(value), "dtype", None) for value in args]
        positions = [at for at, dtype in enumerate(passed) if at in restored and dtype == restored[at]]
        (restoring(*positions) if positions else module).call_flat(*args)

    if restored:
        kernels.register(name, kernel)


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
