"""The modules of `akg`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from adjoin.compat import checks, inert
from adjoin.compat.akg import autodiff, building, maxima, operators, validators, vectors
from adjoin.compat.tvm.names import pick

_HELPERS = {
    "get_shape": checks.extents,
    "product_is_mini": lambda: False,  # the Ascend 310, for which scripts avoid float32
    # Tilings and dumps are for AKG's own scheduler.
    "debug_mode": lambda debug_flag: [],
    "create_code": lambda kernel_name, code_path=None, code=None, code_type=None: None,
}

_OPERATORS = {
    **operators.OPERATORS,
    **operators.CAPITALIZED,
    **_HELPERS,
    **pick(operators, "tanh_fdiff gen_ids"),
    **pick(maxima, "get_reduced_indices reduce_max_ad_optimized_manual_schedule"),
    "focal_loss_set_dim_func": lambda prediction, tar: ("", ""),
}

# AKG spreads these over several modules, and has moved them. Each has all of them.
_UTILITIES = {
    **_HELPERS,
    **pick(validators, "DtypeForDavinci ops_dtype_check elemwise_dtype_check check_shape elemwise_shape_check"),
    **pick(validators, "check_greater check_equal check_supported_target refine_reduce_axis"),
    **pick(building, "op_build mod_launch"),
    "op_build_test": building.op_build,
    "check_input_type": checks.check_input_type,
    "auto_broadcast_check": checks.broadcast_shapes,
    "produce_shapes": checks.broadcast_shapes,
    "CCE": "cce",
    "CUDA": "cuda",
    "LLVM": "llvm",
}

MODULES: dict[str, Mapping[str, Any] | str] = {
    "akg": {**pick(building, "build lower"), "differentiate": autodiff.differentiate, "build_config": inert.setting},
    "akg.autodiff": pick(autodiff, "differentiate DifferentiationResult"),
    "akg.tvm": "tvm",
    "akg.topi": "topi",
    "akg.lang": {},
    "akg.lang.ascend": vectors.FUNCTIONS,
    "akg.lang.cce": "akg.lang.ascend",
    "akg.ops": _OPERATORS,
    # An operator is found in every group, and also as a module of its own name.
    **{f"akg.ops.{name}": "akg.ops" for name in ("math", "array", "nn", "ascend", *operators.OPERATORS)},
    "akg.utils": _UTILITIES,
    **{
        f"akg.utils.{name}": "akg.utils"
        for name in ("validation_check", "vc_util", "kernel_exec", "format_transform", "dsl_create")
    },
    "akg.utils.custom_tiling": {
        "reg_set_dim_func": inert.registration,
        "reg_gen_key_func": inert.registration,
        "set_dims": lambda tiling: "",
        "set_dims_by_key": lambda key, tilings: "",
    },
}
