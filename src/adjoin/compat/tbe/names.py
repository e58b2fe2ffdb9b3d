"""The modules of `te`, of its successor `tbe`, and of `impl`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from adjoin.compat import checks, inert
from adjoin.compat.tbe import building, entries, helpers, parameters, rows, shapes, vectors
from adjoin.compat.tvm.names import pick
from adjoin.compat.tvm.schedules import create_schedule

_FUSION_MANAGER = SimpleNamespace(register=inert.registration)

# TBE has moved these between `util`, `op_utils`, `para_check` and `shape_util`. Each has all of them.
UTILITIES = {
    **parameters.KINDS,
    **pick(parameters, "SHAPE_SIZE_LIMIT check_op_params check_kernel_name check_format compare_tensor_dict_key"),
    **pick(parameters, "check_shape check_shape_rule check_shape_size check_dtype check_reduce_shape_rule"),
    **pick(parameters, "check_and_init_5hdc_reduce_support"),
    **pick(shapes, "refine_shapes_for_broadcast refine_shape_axes simplify_axis_shape shape_refine squeeze_shape"),
    **pick(shapes, "axis_check wrap_axes_to_positive axis_transform_5d scalar2tensor_one is_scalar"),
    **pick(checks, "check_input_type broadcast_shapes"),
    "check_dtype_rule": parameters.check_dtype,
    "check_tensor_shape_size": parameters.check_shape_size,
    "produce_shapes": checks.broadcast_shapes,
    "shape_to_list": checks.extents,
    "axis_transfrom_5d": shapes.axis_transform_5d,
    # Operators take these with `import *`.
    "fusion_manager": _FUSION_MANAGER,
    "functools_reduce": functools.reduce,
    **dict.fromkeys(("OP_NAME", "PARAM_NAME"), ""),
    **{f"OP_ERROR_CODE_{number:03}": f"E80{number:03}" for number in range(18)},
}

# An Ascend 910 is the "cloud" product.
_PRODUCTS = {
    **{"VERSION_CLOUD": "cloud", "VERSION_MINI": "mini", "VERSION_SHISI": "smallhisi"},
    "get_product_version": lambda: "cloud",
    "is_cloud_version": lambda: True,
    **{f"is_{other}_version": lambda: False for other in ("mini", "lhisi", "mini_or_lhisi", "v200")},
}

_HELPERS = {
    **pick(helpers, "_dtype_check _format_check _check_format_nd _check_shape _check_shape_len _change_shape"),
    **pick(helpers, "_box_shape_check check_inputs_shape _add_check_format _infer_shape optional_weight"),
    "functools_reduce": functools.reduce,
}

_DSL = {
    **vectors.FUNCTIONS,
    **rows.FUNCTIONS,
    "auto_schedule": create_schedule,
    "cce_build_code": building.cce_build_code,
    "build": building.cce_build_code,
}
_DSL_PARTS = "common broadcast_compute cast_compute elewise_compute reduction_compute"

_PLATFORM = {
    **pick(building, "api_check_support get_soc_spec get_L1_info"),
    "intrinsic_check_support": lambda intrinsic, dtype="": True,  # so that scripts skip their workarounds
    **{key: key for key in building.PROCESSOR},
    **dict.fromkeys(("build_config", "build_config_update", "enableL2", "disableL2"), inert.setting),
    "scope_gm": "global",
    "scope_ubuf": "local.UB",
}

_REGISTRATIONS = dict.fromkeys(
    ("register_op_compute", "register_operator", "register_operator_compute"), inert.registration
)

_REFUSALS = (
    "specific_reson input_value_invalid input_shape_invalid input_format_invalid input_dtype_not_supported "
    "input_param_not_in_range input_param_range_invalid inputs_dtype_not_equal inputs_shape_not_equal "
    "two_input_shape_invalid two_input_dtype_invalid two_input_format_invalid check_params_rules"
)

MODULES: dict[str, Mapping[str, Any] | str] = {
    "topi.cce": {},
    "topi.cce.util": {**UTILITIES, **_PRODUCTS},
    "topi.generic.cce": {"auto_schedule": create_schedule},
    "te": {},
    "te.tvm": "tvm",
    "tvm.api": "tvm",
    "te.lang": {},
    "te.lang.cce": _DSL,
    "te.lang.cce.util": "te.utils.op_utils",
    "te.lang.cce.te_compute": {},
    "te.lang.cce.te_compute.util": "te.utils.op_utils",
    **{f"te.lang.cce.te_compute.{part}": "te.lang.cce" for part in _DSL_PARTS.split()},
    "te.platform": _PLATFORM,
    "te.platform.cce_policy": "te.platform",
    "te.platform.cce_build": "te.platform",
    "te.platform.cce_conf": "te.platform",
    "te.platform.cce_params": "te.platform",
    "te.platform.fusion_manager": {"fusion_manager": _FUSION_MANAGER, "register": inert.registration},
    # Operators import these and do not use them. Their names serve instructions, which Adjoin does not have.
    "te.platform.cce_emitinsn_params": {},
    "te.platform.cce_util": {},
    "te.utils": {},
    "te.utils.op_utils": {**UTILITIES, "__all__": [*UTILITIES, "tvm"]},
    "te.utils.op_utils.tvm": "tvm",
    "te.utils.para_check": "te.utils.op_utils",
    "te.utils.shape_util": "te.utils.op_utils",
    "te.utils.error_manager": {},
    "te.utils.error_manager.error_manager_vector": {f"raise_err_{why}": parameters.refuse for why in _REFUSALS.split()},
    "tbe": {},
    "tbe.tvm": "tvm",
    "tbe.dsl": "te.lang.cce",
    "tbe.common": {},
    "tbe.common.platform": "te.platform",
    "tbe.common.register": _REGISTRATIONS,
    "tbe.common.utils": UTILITIES,
    "tbe.common.utils.para_check": "te.utils.op_utils",
    "tbe.common.utils.shape_util": "te.utils.op_utils",
    "tbe.common.utils.errormgr": "te.utils.error_manager",
    "impl": {},
    **{f"impl.{name}": {**entries.functions(name), **_HELPERS} for name in entries.OUTPUTS},
    **dict.fromkeys(("impl.batch_norm", "impl.batch_norm_ext2"), _HELPERS),
    "impl.util": {},
    "impl.util.util_select_op_base": pick(building, "gen_param get_dynamic_param_in_json"),
    "impl.util.platform_adapter": _REGISTRATIONS,
    "impl.util.platform_adapter.tvm": "tvm",
    "impl.util.platform_adapter.tbe": "te.lang.cce",
    "impl.util.platform_adapter.tbe_platform": "te.platform",
    "impl.util.platform_adapter.para_check": "te.utils.op_utils",
    "impl.util.platform_adapter.shape_util": "te.utils.op_utils",
    "impl.util.platform_adapter.error_manager_vector": "te.utils.error_manager.error_manager_vector",
}
