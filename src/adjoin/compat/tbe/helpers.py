"""The checks and helpers that TBE keeps in its operators' own modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from adjoin import te
from adjoin.compat import checks
from adjoin.compat.checks import require
from adjoin.compat.tbe import parameters
from adjoin.compat.tbe.shapes import scalar2tensor_one
from adjoin.language.tensor import Tensor
from adjoin.ops.layouts import C0

FLOATS = ("float16", "float32")
FORMATS = ("NHWC", "NCHW", "NC1HWC0")


def _dtype_check(x: Any, scale: Any, offset: Any, mean: Any, variance: Any, is_training: bool) -> None:
    """The descriptors of a batch normalisation."""
    for name, descriptor in (("x", x), ("scale", scale)):
        parameters.check_descriptor(name, descriptor, ["dtype"])
        parameters.check_dtype(descriptor["dtype"], FLOATS, name)
    like_scale = {"offset": offset} | ({} if is_training else {"mean": mean, "variance": variance})
    for name, descriptor in like_scale.items():
        parameters.check_descriptor(name, descriptor, ["dtype"])
        checks.one_of(descriptor["dtype"], [scale["dtype"]], f"the dtype of {name!r}, which must be that of 'scale',")


def _format_check(arg_input: Any, data_format: str) -> None:
    parameters.check_descriptor("x", arg_input, ["format"])
    parameters.check_format(arg_input["format"], FORMATS, "x")
    checks.one_of(data_format, ("NHWC", "NCHW"), "data_format")


def _check_format_nd(data_format: str, origin_format: str) -> None:
    parameters.check_format(data_format, ("NCHW", "NC1HWC0"))
    if data_format.upper() == "NCHW":
        checks.one_of(origin_format, ["NCHW"], "the original format of an NCHW tensor")


def _images(arguments: Sequence[Any]) -> tuple[list[list[int]], str]:
    """The shapes, of which the first is an image's, and the format that follows them or that its rank implies."""
    has_format = isinstance(arguments[-1], str)
    shapes = [checks.positive_extents(shape) for shape in (arguments[:-1] if has_format else arguments)]
    data_format = arguments[-1].upper() if has_format else "NC1HWC0" if len(shapes[0]) == 5 else "NCHW"
    parameters.check_format(data_format, FORMATS)
    return shapes, data_format


def _check_shape_len(*arguments: Any) -> None:
    """The ranks of an image, and of others like it or of vectors over its channels."""
    [image, *others], data_format = _images(arguments)
    ranks = [5] if data_format == "NC1HWC0" else [4, 2]
    require(len(image) in ranks, f"an {data_format} image has the shape {tuple(image)}. Give it {ranks[0]} axes.")
    for shape in others:
        fits = len(shape) == len(image) or (len(shape) == 1 and data_format != "NC1HWC0")
        require(fits, f"the shape {tuple(shape)} has the wrong rank for the {data_format} image {tuple(image)}.")


def _check_shape(*arguments: Any) -> None:
    """As `_check_shape_len`, for the sizes too."""
    _check_shape_len(*arguments)
    [image, *others], data_format = _images(arguments)
    is_blocked = data_format == "NC1HWC0"
    require(not is_blocked or image[4] == C0, f"an NC1HWC0 image has the shape {tuple(image)}. End it with {C0}.")
    channels = (1, 4) if is_blocked else (1,) if len(image) == 2 else (data_format.index("C"),)
    vector = [size if at in channels else 1 for at, size in enumerate(image)]
    for shape in others:
        require(
            shape in (image, vector, [image[channels[0]]]),
            f"the shape {tuple(shape)} does not fit the {data_format} image {tuple(image)}. "
            "Give the image's shape, or a vector with one element for each channel.",
        )


def _change_shape(scale: Any, reserve_space_1: Any, reserve_space_2: Any, data_format: str) -> dict[str, list[int]]:
    """The vectors' shapes, made to broadcast to the image."""
    parameters.check_format(data_format, FORMATS)
    before, after = {"NHWC": (3, 0), "NCHW": (1, 2), "NC1HWC0": (0, 0)}[data_format.upper()]
    shapes = {"scale": scale, "reserve_space_1": reserve_space_1, "reserve_space_2": reserve_space_2}
    return {f"shape_{name}_change": [1] * before + list(shape) + [1] * after for name, shape in shapes.items()}


def _box_shape_check(input_name: str, shape: Any) -> None:
    sizes = checks.positive_extents(shape, input_name)
    require(sizes[1:] == [4], f"the shape of {input_name!r} is {tuple(sizes)}. Give (n, 4).")


def check_inputs_shape(features_shape: Any, weights_shape: Any, input_format: str) -> None:
    """The shapes of PReLU's input and weight."""
    x, w = checks.positive_extents(features_shape, "features"), checks.positive_extents(weights_shape, "weights")
    require(len(x) >= 2, f"the shape of 'features' is {tuple(x)}. Give it 2 axes or more.")
    is_blocked = input_format == "NC1HWC0" and len(x) == 5
    allowed = [(1,), (x[1] * x[4],), (1, x[1], 1, 1, x[4])] if is_blocked else [(1,), (x[1],)]
    require(
        tuple(w) in allowed,
        f"the weights of shape {tuple(w)} do not fit the features {tuple(x)}. Give {' or '.join(map(str, allowed))}.",
    )


def _add_check_format(x: Any, y: Any) -> int:
    """The number of the way in which two descriptors' layouts meet. All but 0 involve FRACTAL_NZ."""
    for descriptor in (x, y):
        is_fractal = str(descriptor.get("format")).upper() == "FRACTAL_NZ"
        require(not is_fractal, "Adjoin does not have the format FRACTAL_NZ. Give the tensor as ND.")
    return 0


def _infer_shape(format_pattern: int, x: Any, y: Any) -> tuple[Any, Any]:
    require(
        format_pattern == 0, f"the format pattern is {format_pattern!r:.80}. Adjoin has only 0, without FRACTAL_NZ."
    )
    return scalar2tensor_one(x["shape"]), scalar2tensor_one(y["shape"])


def optional_weight(
    tensor_list: list[Tensor], predict_shape: Any, dtype_list: Sequence[str], weight: Any, pos_weight: Any
) -> tuple[Tensor | None, Tensor | None]:
    """A placeholder for each weight that is given, which also goes on `tensor_list`."""

    def placeholder(name: str, descriptor: Any) -> Tensor | None:
        if descriptor is None:
            return None
        parameters.check_input(name, descriptor)
        parameters.check_dtype(descriptor["dtype"], dtype_list, name)
        shape, _, full = checks.broadcast_shapes(descriptor["shape"], predict_shape, "", name, "predict")
        require(full == list(predict_shape), f"{name!r} is larger than 'predict'. Give a shape that broadcasts to it.")
        tensor_list.append(te.placeholder(shape, descriptor["dtype"].lower(), name))
        return tensor_list[-1]

    return placeholder("weight", weight), placeholder("pos_weight", pos_weight)
