"""The modules of `akg`."""

from __future__ import annotations

import importlib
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
    "create_cce": lambda kernel_name, cce_path=None, code=None: None,
}

_BACKEND = {
    "debug_mode": _HELPERS["debug_mode"],
    "build_config": inert.setting,
    # The cube's sizes, in which operators lay out their tensors.
    **dict.fromkeys(("BLOCK_IN", "BLOCK_OUT", "BLOCK_REDUCE", "INP_WIDTH", "WGT_WIDTH", "OUT_WIDTH"), 16),
    **{"scope_ubuf": "local.UB", "scope_cbuf": "local.L1", "scope_reg": "local.REG"},
    **{"scope_ca": "local.L0A", "scope_cb": "local.L0B", "scope_cc": "local.L0C"},
}


class _Dim:
    def setdim(self, **tiling: Any) -> None:
        """A tiling for AKG's scheduler."""

    def __str__(self) -> str:
        return ""


class _TensorUtils:
    """`kernel_exec` passes this class on from `dsl_create`, which only a checkout has."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("akg.utils.dsl_create").TensorUtils, name)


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
    **pick(building, "op_build mod_launch gen_kernel_name BINDS"),
    "gen_name_kernel": lambda kernel, dtype, shapes: building.gen_kernel_name([shapes], [dtype], None, kernel),
    "op_build_test": building.op_build,
    "check_input_type": checks.check_input_type,
    "auto_broadcast_check": checks.broadcast_shapes,
    "produce_shapes": checks.broadcast_shapes,
    "CCE": "cce",
    "CUDA": "cuda",
    "LLVM": "llvm",
}

_AUTODIFF = pick(autodiff, "differentiate register_variables get_variables")

MODULES: dict[str, Mapping[str, Any] | str] = {
    "akg": {**pick(building, "build lower"), **_AUTODIFF, "build_config": inert.setting},
    "akg.autodiff": {**_AUTODIFF, "DifferentiationResult": autodiff.DifferentiationResult},
    "akg.tvm": "tvm",
    "akg.topi": "topi",
    "akg.lang": {},
    "akg.lang.ascend": vectors.FUNCTIONS,
    "akg.lang.cce": "akg.lang.ascend",
    "akg.lang.ascend.te_compute": "akg.lang.ascend",
    "akg.lang.ascend.util": {"shape_to_list": checks.extents},
    "akg.backend": _BACKEND,
    **dict.fromkeys(("akg.backend.cce_params", "akg.backend.cce_build"), "akg.backend"),
    "akg.dim": {"DIM": "dim", "Dim": _Dim},
    "akg.ms": {},
    "akg.ms.utils": {"DEFAULT": "DefaultFormat"},
    "akg.ops": _OPERATORS,
    # An operator is found in every group, and also as a module of its own name.
    **{f"akg.ops.{name}": "akg.ops" for name in ("math", "array", "nn", "ascend", *operators.OPERATORS)},
    "akg.utils": _UTILITIES,
    **{f"akg.utils.{name}": "akg.utils" for name in ("validation_check", "vc_util", "format_transform", "dsl_create")},
    "akg.utils.kernel_exec": {**_UTILITIES, "TensorUtils": _TensorUtils()},
    "akg.utils.custom_tiling": {
        "reg_set_dim_func": inert.registration,
        "reg_gen_key_func": inert.registration,
        "set_dims": lambda tiling: "",
        "set_dims_by_key": lambda key, tilings: "",
    },
}
