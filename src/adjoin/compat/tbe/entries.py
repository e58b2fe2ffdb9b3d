"""`impl.<name>`: an entry point, from descriptors to a kernel, and a `_compute` function for each TBE operator.

The inputs and attributes, with their defaults, are read from the catalogue's operator, which also checks them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from adjoin import ops, te
from adjoin.compat.errors import CheckError
from adjoin.compat.tbe import computes, helpers, parameters, shapes
from adjoin.compat.tbe.building import cce_build_code
from adjoin.compat.tbe.vectors import at_least_1d
from adjoin.compat.tvm.language import distinct
from adjoin.errors import Error, TraceError
from adjoin.language.tensor import Tensor, listed
from adjoin.ops.define import is_data

# Each operator's output descriptors.
OUTPUTS = {
    "axpy_v2": "y",
    "batch_norm_grad_ext2": "x_backprop scale_backprop offset_backprop reserve_space_3 reserve_space_4",
    "bn_infer_grad": "x_backprop",
    "bn_training_reduce_grad": "y",
    "bn_training_update_grad": "diff_scale diff_offset",
    "correction_mul_grad": "dx mul_dx",
    "equal": "z",
    "fake_quant_with_min_max_args_gradient": "y",
    "histogram_fixed_width_d": "y",
    "iou": "overlap",
    "l1_loss_grad": "y",
    "leaky_relu_grad": "y",
    "lp_loss": "y",
    "mod": "z",
    "mse_loss_grad": "grad",
    "prelu_grad": "dx dw",
    "reciprocal_grad": "z",
    "relu_grad": "y",
    "rsqrt_grad": "z",
    "sigmoid_cross_entropy_with_logits_grad": "gradient",
    "sigmoid_cross_entropy_with_logits_grad_v2": "gradient",
    "smooth_l1_loss": "loss",
    "smooth_l1_loss_grad": "gradient",
    "smooth_l1_loss_grad_v2": "gradient",
    "smooth_l1_loss_v2": "loss",
    "softmax_cross_entropy_with_logits": "loss backprop",
    "softmax_grad": "grad_x",
    "xdivy": "z",
    "xlogy": "z",
}

_DTYPES = (*helpers.FLOATS, "int32", "int8", "uint8")

Arguments = dict[str, Any]


class _Operator:
    def __init__(self, name: str) -> None:
        self.name, self.formula = name, getattr(ops, name)
        declared = inspect.signature(self.formula).parameters.values()
        self.inputs = [p.name for p in declared if is_data(p)]
        self.optional = [p.name for p in declared if p.default is None]
        self.attributes = [p for p in declared if p.name not in self.inputs]
        self.outputs = OUTPUTS[name].split()

        kind = Parameter.POSITIONAL_OR_KEYWORD
        descriptors = [Parameter(descriptor, kind) for descriptor in (*self.inputs, *self.outputs)]
        self.signature = inspect.Signature(
            [*descriptors, *self.attributes, Parameter("kernel_name", kind, default=name)]
        )
        own = getattr(computes, f"{name}_compute", None)
        self.compute_signature = inspect.signature(own) if own else self.signature
        self.computed: Callable[..., Any] = own or self.usual_compute

    def usual_compute(self, **arguments: Any) -> Any:
        return self.formula(*(arguments[name] for name in (*self.inputs, *(p.name for p in self.attributes))))

    def compute(self, arguments: Arguments) -> Any:
        results = self.computed(**arguments)
        return at_least_1d(results) if isinstance(results, Tensor) else distinct(results)

    def enter(self, arguments: Arguments) -> None:
        given = {
            name: arguments[name] for name in self.inputs if arguments[name] is not None or name not in self.optional
        }
        placeholders = {name: _placeholder(name, descriptor) for name, descriptor in given.items()}
        parameters.check_kernel_name(arguments["kernel_name"])
        # A `_compute` function takes what it names: a format that the entry point lacks is that of the first input.
        known = {"data_format": arguments[self.inputs[0]].get("format"), **arguments, **placeholders}
        if self.name == "batch_norm_grad_ext2":
            helpers._format_check({"format": arguments["data_format"], **arguments["x"]}, arguments["data_format"])
            known["x_backprop"] = arguments["x"]
        results = listed(self.compute({name: known[name] for name in self.compute_signature.parameters}))
        config = {"name": arguments["kernel_name"], "tensor_list": [*placeholders.values(), *results]}
        cce_build_code(te.create_schedule(results), config)


def _placeholder(name: str, descriptor: Any) -> Tensor:
    parameters.check_input(name, descriptor)
    parameters.check_dtype(descriptor["dtype"], _DTYPES, name)
    helpers._add_check_format(descriptor, descriptor)
    return te.placeholder(shapes.scalar2tensor_one(descriptor["shape"]), descriptor["dtype"].lower(), name)


def _function(name: str, signature: inspect.Signature, body: Callable[[Arguments], Any]) -> Callable[..., Any]:
    def function(*args: Any, **named: Any) -> Any:
        try:
            bound = signature.bind(*args, **named)
        except TypeError as error:
            raise TraceError(f"{name}: {error}. It takes ({', '.join(signature.parameters)}).") from None
        bound.apply_defaults()
        try:
            return body(bound.arguments)
        except Error as error:  # TBE's callers catch RuntimeError
            raise CheckError(f"{name}: {error.args[0]}") from None

    function.__name__ = function.__qualname__ = name
    vars(function)["__signature__"] = signature
    return function


def functions(name: str) -> dict[str, Callable[..., Any]]:
    """The functions of the module `impl.<name>`."""
    operator = _Operator(name)
    entry = _function(name, operator.signature, operator.enter)
    compute = _function(f"{name}_compute", operator.compute_signature, operator.compute)
    # TBE's iou_compute takes descriptors and builds. Its cross-entropy has a second function for rank 4.
    found = {name: entry, f"{name}_compute": entry if name == "iou" else compute}
    if name == "softmax_cross_entropy_with_logits":
        found[f"{name}_nchw_compute"] = compute
    return found
