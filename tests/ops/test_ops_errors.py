"""An operator refuses a wrong argument by its name, and says what is allowed."""

import inspect
import re

import numpy as np
import pytest

import adjoin
from adjoin import ops, te
from adjoin.errors import ArgumentError, DTypeError, ShapeError, TraceError
from tests.support.ops_cases import CASES

FIRST = [case for case in CASES if case.name.endswith("-float32-1")]


def t(*shape, dtype="float32"):
    return te.placeholder(shape, dtype, name="given")


X, IMAGE, BLOCKED, C = t(3, 5), t(2, 3, 4, 5), t(2, 1, 4, 5, 16), t(5)
CELL = t(3, 7), X, X, t(20, 7), t(20, 5), t(20), t(20)
MISTAKES = [
    (ArgumentError, "'sigma' is 1e-40. In float32, keep it from 1.2e-38", ops.smooth_l1_loss, X, X, 1e-40),
    (ArgumentError, "the range from 'min' to 'max' is inf", ops.fake_quant_with_min_max_args, X, -1e308, 1e308),
    (ArgumentError, "the step between the levels", ops.fake_quant_with_min_max_args, X, 0, 1e-37),
    (DTypeError, "'data' is int32. Give float32, float64, float16 or bfloat16.", ops.gelu, t(3, dtype="int32")),
    (DTypeError, "'y' is float16, but 'x' is float32. Give them one dtype.", ops.xlogy, X, t(5, dtype="float16")),
    (DTypeError, "'y' is a number that int8 cannot hold", ops.mod, t(3, dtype="int8"), 300),
    (DTypeError, "'y' is a number that int8 cannot hold", ops.mod, t(3, dtype="int8"), 0.5),
    (DTypeError, "'y' is uint8", ops.rsqrt_grad, t(3, dtype="uint8"), t(3, dtype="uint8")),
    (DTypeError, "'x' is float16. Give float32 or float64.", ops.fake_quant_with_min_max_args, t(3, dtype="float16")),
    (DTypeError, "'scale' is float16. Give float32.", ops.batch_norm, X, t(5, dtype="float16"), C),
    (DTypeError, "'features' is 'float16'", ops.softmax_cross_entropy_with_logits, *[IMAGE.astype("float16")] * 2),
    (DTypeError, "'segment_ids' is float32. Give int8", ops.segment_max, X, t(3), 2),
    (DTypeError, "'dtype' is 'float32'. Give int32 or int64.", ops.histogram_fixed_width_d, X, t(2), 4, "float32"),
    (ShapeError, "'label' has the shape (5,), which does not fit 'predict' of shape (3, 5)", ops.mse_loss, X, C),
    (ShapeError, "'x' of shape (3, 5)", ops.xdivy, X, t(3)),
    (ShapeError, "'x' has the shape (5,). Give one of rank 2 or more.", ops.prelu, C, C),
    (ShapeError, "Give the shape (3,) or (1,).", ops.prelu_grad, IMAGE, IMAGE, C),
    (ShapeError, "'alpha' has the shape (5,). Give the shape () or (1,).", ops.axpy_v2, X, X, C),
    (ShapeError, "'weight'", ops.sigmoid_cross_entropy_with_logits_v2, X, X, t(2, 3, 5)),
    (ShapeError, "'features' has the shape (5,). Give the shape (N, C)", ops.softmax_cross_entropy_with_logits, C, C),
    (ShapeError, "'prediction' has the shape (3, 5). Give the shape (B, A, K).", ops.focal_loss, X, X, 2.0),
    (ShapeError, "Give the shape (N, C1, H, W, 16).", ops.bn_infer_grad, IMAGE, C, C),
    (ShapeError, "Give the shape (1, 3, 1, 1).", ops.bn_training_update_grad, IMAGE, IMAGE, t(3), t(3)),
    (ShapeError, "'scale' has the shape (5,)", ops.batch_norm, IMAGE, C, C, None, None, 1e-4, "NCHW"),
    (ShapeError, "'channel'", ops.correction_mul, IMAGE, C, C, 4),
    (ShapeError, "'w_ih' has the shape (7, 20)", ops.lstmcell, *CELL[:3], t(7, 20), *CELL[4:]),
    (ShapeError, "'dc' has the shape (5,)", ops.lstmcell_grad_h, *CELL, X, C),
    (ShapeError, "the Wi of lstm", ops.lstm, t(2, 3, 7), t(20, 6), t(20, 5)),
    (ShapeError, "'head' has the shape (5,)", ops.reduce_max_ad, C, X, 1),
    (ShapeError, "'bboxes' has the shape (3, 5). Give the shape (n, 4).", ops.iou, X, t(3, 4)),
    (ShapeError, "'range' has the shape (5,). Give the shape (2,).", ops.histogram_fixed_width_d, X, C, 4),
    (ArgumentError, "'reduction' is 'avg'. Give 'mean', 'sum' or 'none'.", ops.mse_loss_grad, X, X, X, "avg"),
    (ArgumentError, "'p' is 2. Give 1.", ops.lp_loss, X, X, 2),
    (ArgumentError, "'sigma' is 0.0. Give a finite number above 0.", ops.smooth_l1_loss_grad, X, X, X, 0.0),
    (ArgumentError, "'gamma' is -1", ops.focal_loss, t(1, 2, 3), t(1, 2, 3), -1),
    (ArgumentError, "'max' is 2. Give a finite number above 2.", ops.fake_quant_with_min_max_args, X, 2, 2),
    (ArgumentError, "'num_bits' is 17. Give an integer from 2 to 16.", ops.fake_quant_with_min_max_args, X, 0, 1, 17),
    (ArgumentError, "'epsilon' is -1.0. Give a finite number of 0 or more.", ops.batch_norm, X, C, C, C, C, -1.0),
    (ArgumentError, "'data_format' is 'CHWN'. Give 'NCHW' or 'NHWC'.", ops.to_nc1hwc0, IMAGE, "CHWN"),
    (ArgumentError, "'channels' is 17. Give an integer from 1 to 16.", ops.from_nc1hwc0, BLOCKED, 17),
    (ArgumentError, "'negative_slope' is 1e+39. In float32, keep it", ops.leaky_relu_grad, X, X, 1e39),
    (ArgumentError, "'gamma' is 1e+39. In float32, keep it", ops.focal_loss, t(1, 2, 3), t(1, 2, 3), 1e39),
    (ArgumentError, "'epsilon' is 1e+39. In float32, keep it", ops.batch_norm, X, C, C, C, C, 1e39),
    (ArgumentError, "'nbins' is 0", ops.histogram_fixed_width_d, X, t(2), 0),
    (ArgumentError, "'mode' is 'giou'. Give 'iou' or 'iof'.", ops.iou, t(3, 4), t(3, 4), "giou"),
    (ArgumentError, "'out_size' is 4. Give a tuple (oh, ow).", ops.interpolate, IMAGE, (2, 3, 4, 5), C, C, 4),
    (TraceError, "'b_ih' is None", ops.lstmcell, *CELL[:5]),
    (ArgumentError, "'mean' is given without 'variance'. Give both or neither.", ops.batch_norm, X, C, C, C),
]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake[2].__name__)
def test_a_mistake_is_explained_at_the_callers_line(mistake):
    kind, text, function, *arguments = mistake
    with pytest.raises(kind, match=re.escape(text)) as caught:
        function(*arguments)
    assert caught.value.origin.file == __file__


@pytest.mark.parametrize("case", FIRST, ids=lambda case: case.name)
def test_every_argument_is_checked(case):
    bound = inspect.signature(case.function).bind(*case.arguments)
    bound.apply_defaults()
    arguments = {
        name: t(*value.shape, dtype=value.dtype.name) if isinstance(value, np.ndarray) else value
        for name, value in bound.arguments.items()
    }
    for name in arguments:
        with pytest.raises(adjoin.Error, match=rf"\b{name}\b"):
            case.function(**arguments | {name: "nonsense"})


def test_an_attribute_that_is_passed_at_run_time_asks_to_be_static():
    x = np.ones(3, np.float32)

    def loss(x, sigma):
        return ops.smooth_l1_loss(x, 0 * x, sigma)

    with pytest.raises(ArgumentError, match=r"'sigma' is not known until .* static="):
        adjoin.jit(loss)(x, 2.0)
    assert adjoin.jit(loss, static=["sigma"])(x, 2.0).tolist() == [0.25] * 3


@pytest.mark.parametrize(
    "dtype, ends",
    [("int32", (5, 0)), ("int32", (3, 3)), ("float16", (2, 2)), ("float64", (-np.inf, 1))]
    + [("float32", ends) for ends in [(5, 0), (1, 1), (0, np.inf), (np.nan, 1), (0, np.nan)]],
)
def test_a_histogram_refuses_a_range_that_has_no_bins(dtype, ends):
    x = np.arange(37).astype(dtype)
    with pytest.raises(adjoin.Error, match="the 'range' of a histogram is not usable"):
        ops.histogram_fixed_width_d(x, np.array(ends, dtype), 5)
    assert ops.histogram_fixed_width_d(x, np.array((0, 40), dtype), 5).tolist() == [8, 8, 8, 8, 5]


@pytest.mark.parametrize(
    "settings, name",
    [((0.0, -8, 7), "scale"), ((-0.5, -8, 7), "scale"), ((np.inf, -8, 7), "scale"), ((0.5, 7, -8), "lo")],
)
def test_quantisation_refuses_a_scale_or_limits_that_mean_nothing(settings, name, target):
    x = np.ones((3, 5), np.float32)
    rows = [np.float32([[good], [given], [good]]) for good, given in zip((0.5, -8, 7), settings, strict=True)]

    def in_a_scan(x, *rows):
        return adjoin.scan(lambda total, row: (total + ops.simulated_quantize(*row), None), x[0], (x, *rows))[0]

    for call in (
        lambda: adjoin.jit(lambda x: ops.simulated_quantize(x, *settings), target=target)(x),
        lambda: adjoin.jit(lambda *args: ops.simulated_quantize(*args), target=target)(x, *rows),
        lambda: adjoin.jit(in_a_scan, target=target)(x, *rows),
    ):
        with pytest.raises(adjoin.Error, match=f"the '{name}' to quantise"):
            call()


def test_too_few_channels_are_refused_for_a_symbolic_number_of_blocks(rng):
    unblocked = adjoin.jit(lambda x: ops.from_nc1hwc0(x, 19), dynamic={"x": (None, "blocks", None, None, None)})
    x = rng.standard_normal((2, 3, 1, 5, 16), np.float32)
    want = x[:, :2].transpose(0, 1, 4, 2, 3).reshape(2, 32, 1, 5)[:, :19]
    np.testing.assert_array_equal(unblocked(x[:, :2]), want)
    with pytest.raises(adjoin.Error, match="'channels' leaves whole blocks"):
        unblocked(x)
