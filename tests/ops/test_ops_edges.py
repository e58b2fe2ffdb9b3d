"""The catalogue at its kinks, ties and extremes, and where it differs from what a user might expect."""

import math

import numpy as np
import pytest
import torch

import adjoin
from adjoin import ops, te, topi
from adjoin.errors import BoundsError
from tests.support.ops_cases import blocked
from tests.support.ops_oracles import assert_close, oracle, vjp, widened

pytestmark = pytest.mark.filterwarnings("ignore::adjoin.errors.RecompileWarning")

INF, NAN = math.inf, math.nan
equal = np.testing.assert_array_equal


def gradients(function, *arrays):
    """Of the sum of the result, for each array."""
    return adjoin.jit(lambda *xs: te.gradient(topi.sum(function(*xs)), list(xs)))(*arrays)


def agrees(function, *arguments):
    assert_close(function(*arguments), oracle(function)(*map(widened, arguments)))


def test_smooth_l1_is_huber_divided_by_sigma(rng):
    x, y = 3 * rng.standard_normal((2, 41), np.float32)
    huber = torch.nn.functional.huber_loss(widened(x), widened(y), delta=2.5)
    assert_close(ops.smooth_l1_loss_v2(x, y, 2.5), huber / 2.5)


def test_smooth_l1_has_its_gradient_at_the_joins():
    d = np.float32([-2, -1, 0, 1, 2, INF])
    equal(ops.smooth_l1_loss_grad(d, np.zeros_like(d), np.full_like(d, 3), 2.0), [-3, -1.5, 0, 1.5, 3, 3])


def test_a_head_of_one_value_gives_the_gradient_of_a_reduced_loss(rng):
    x, y = rng.standard_normal((2, 3, 7), np.float32)
    [want] = vjp(lambda x: torch.nn.functional.mse_loss(x, widened(y)), [widened(x)], torch.tensor(1.5).double())
    assert_close(ops.mse_loss_grad(x, y, np.full_like(x, 1.5)), want)


def test_a_half_precision_mean_is_rounded_once():
    x = np.full(70_001, 200, np.float16)  # the count, each square and the sum all overflow float16
    assert ops.mse_loss(x, -x / 200) == np.float16(201**2)
    equal(ops.l1_loss_grad(x, x, -x), np.float16(200 / x.size))


def test_the_output_gate_has_no_gradient_from_the_cell_state(rng):
    shapes = (3, 7), (3, 5), (3, 5), (20, 7), (20, 5), (20,), (20,), (3, 5)
    for gradient in ops.lstmcell_grad_c(*(rng.standard_normal(shape, np.float32) for shape in shapes))[:4]:
        assert gradient[:15].all() and not gradient[15:].any()


def test_a_reversed_lstm_gives_its_results_in_the_order_of_its_steps(rng):
    xs, wi, wh = (rng.standard_normal(shape, np.float32) for shape in ((4, 3, 7), (20, 7), (20, 5)))
    layer = torch.nn.LSTM(7, 5, bias=False).double()
    layer.load_state_dict({"weight_ih_l0": widened(wi), "weight_hh_l0": widened(wh)})
    assert_close(ops.lstm(xs, wi, wh, reverse=True)[0], layer(widened(xs).flip(0))[0])


def test_interpolate_is_zero_from_the_last_pixel_on():
    im = np.arange(1, 9, dtype=np.float32).reshape(1, 2, 4, 1)
    x, y = np.float32([[-1, -0.25, 0.25, 0.5, 1, -1.25, -1, 1e30], [-1, -0.5, -1, -1, -1, -1, 0, -1]])
    equal(ops.interpolate(im, im.shape, x, y, (2, 4)).ravel(), [1, 4.5, 3.5, 0, 0, 0, 0, 0])


def test_interpolate_has_gradients_for_the_image_and_the_positions(rng):
    im, (x, y) = rng.standard_normal((2, 5, 7, 3)), rng.uniform(-0.95, 0.55, (2, 12))
    head = rng.standard_normal((12, 3))

    def sampled(im, x, y):
        grid = torch.stack([(x + 1) * 7 / 6 - 1, (y + 1) * 5 / 4 - 1], 1).reshape(2, 6, 1, 2)
        return torch.nn.functional.grid_sample(im.movedim(3, 1), grid, align_corners=True).movedim(1, 3).reshape(12, 3)

    found = gradients(lambda im, x, y: ops.interpolate(im, im.shape, x, y, (2, 3)) * head, im, x, y)
    for got, want in zip(found, vjp(sampled, [widened(a) for a in (im, x, y)], widened(head)), strict=True):
        assert_close(got, want)


def test_the_two_maxima_differ_at_ties():
    x = np.float32([[1, 5, 5], [2, 2, 2]])
    assert_close(gradients(lambda x: ops.tensor_max(x, 1), x)[0], [[0, 1 / 2, 1 / 2], [1 / 3] * 3])
    equal(gradients(lambda x: ops.reduce_max(x, 1), x)[0], [[0, 1, 1], [1, 1, 1]])


def test_float32_neighbours_do_not_tie():
    equal(ops.reduce_max_ad(np.array(3, np.float32), np.float32([1, 1 + 2**-23])), [0, 3])


def test_a_maximum_keeps_nan():
    equal(ops.tensor_max(np.float32([[1, NAN, 2], [-INF, -INF, -INF]]), 1), [NAN, -INF])


def test_an_empty_segment_is_zero_but_minus_infinity_is_data():
    x, ids = np.float32([-3, -INF, -5, 0, 0]), np.int32([0, 2, 0, 3, 3])
    equal(ops.segment_max(x, ids, 5), [-3, 0, -INF, 0, 0])
    equal(gradients(lambda x: ops.segment_max(x, ids, 5), x)[0], [1, 1, 0, 0.5, 0.5])


@pytest.mark.parametrize("wrong", [-1, 3])
def test_a_segment_id_out_of_range_is_refused(wrong):
    with pytest.raises(BoundsError, match="segment"):
        ops.segment_max(np.ones(2, np.float32), np.int32([0, wrong]), 3)


def test_outliers_count_in_the_end_bins_and_nan_in_none():
    x = np.float32([-INF, -1e38, 0, 1, 3.99, 4, 1e38, INF, NAN])
    equal(ops.histogram_fixed_width_d(x, np.float32([0, 4]), 4), [3, 1, 0, 4])


def test_numbers_and_integers_do_not_bring_in_the_default_float():
    assert ops.xlogy(2.0, 3.0).dtype == np.float32
    assert adjoin.jit(lambda x: ops.gelu(0.5))(np.ones(3)).dtype == np.float32
    assert ops.histogram_fixed_width_d(np.int32([1, 2]), np.int32([0, 4]), 2).dtype == np.int32


def test_the_bins_of_integers_are_exact():
    ends = np.int32([-(2**31), 2**31 - 1])
    equal(ops.histogram_fixed_width_d(np.int32([*ends, -1, 0, 1]), ends, 2), [2, 3])


def test_boxes_include_both_ends_and_have_no_epsilon():
    boxes = np.float32([[0, 0, 1, 1], [1, 1, 1, 1], [5, 5, 4, 4]])
    equal(ops.iou(boxes, boxes[1:]), [[0.25, 1, 0], [0, 0, NAN]])
    equal(ops.iou(boxes, boxes[:1], "iof"), [[1, 0.25, 0]])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_mod_is_exact_and_has_the_sign_of_the_dividend(dtype):
    x, y = np.array([[1, -7, 7, 5, -5, 3, INF, 60000, -6], [0.1, 2, -2, INF, -INF, 0, 2, 1e-4, 3]], dtype)
    got = ops.mod(x, y)
    with np.errstate(invalid="ignore"):
        equal(got, np.fmod(x, y))
    assert got[0] > 0 and np.signbit(got[-1])


def test_an_integer_mod_never_traps():
    equal(ops.mod(np.int32([-7, 7, 5, -(2**31)]), np.int32([2, -2, 0, -1])), [-1, 1, 0, 0])


def test_integers_do_not_pass_through_float32():
    x = np.int32([2**24 + 1, 2**31 - 1, -3])
    equal(ops.axpy_v2(x, np.int32([4, 4, 1]), np.float32([0.5])), [2**24 + 3, 2**31 - 1, -2])
    equal(ops.reciprocal_grad(np.int32([4097]), np.int32([1])), [-(4097**2)])
    equal(ops.equal(x, x - 1), 0)


def test_multiply_takes_any_dtype():
    equal(ops.multiply(np.array([True, True, False]), np.array([True, False, False])), [True, False, False])
    equal(ops.multiply(np.int64([2**40 + 1]), 3), [3 * 2**40 + 3])


def test_quantisation_rounds_ties_to_even_and_has_no_gradient():
    x = np.float32([-1.25, -0.25, 0.25, 0.75, 1.25, 99])
    equal(ops.simulated_quantize(x, 0.5, -8, 7), [-1, 0, 0, 1, 1, 3.5])
    equal(gradients(lambda x: ops.simulated_quantize(x, 0.5, -8, 7), x)[0], 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("narrow", "ends"), [(False, (-128 * (12 / 255), 127 * (12 / 255))), (True, (-6, 6))])
def test_fake_quantisation_passes_its_nudged_range_with_both_ends(narrow, ends, dtype):
    inside = np.array(ends, dtype)
    x = np.concatenate([inside, np.nextafter(inside, 2 * inside), np.array([NAN], dtype)])
    equal(ops.fake_quant_with_min_max_args_gradient(np.full_like(x, 3), x, narrow_range=narrow), [3, 3, 0, 0, 0])


@pytest.mark.parametrize(("function", "dx", "dy"), [(ops.xlogy, math.log(4), 0.5), (ops.xdivy, 0.25, -0.125)])
def test_a_zero_hides_any_second_operand(function, dx, dy):
    x, y = np.float32([[0, 0, 0, 0, 2], [0, -1, INF, NAN, 4]])
    agrees(function, x, y)
    for got, last in zip(gradients(function, x, y), (dx, dy), strict=True):
        assert_close(got, [0, 0, 0, 0, last])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_sigmoid_cross_entropy_is_right_at_zero_and_far_from_it(dtype):
    x, t = np.array([[-100, 100, 0, -0.0, 6e4, -6e4], [0.25] * 6], dtype)
    g, p = np.full_like(x, 2), np.array([3], dtype)
    equal(ops.sigmoid_cross_entropy_with_logits(x, t), np.array([25, 75, *[math.log(2)] * 2, 4.5e4, 1.5e4], dtype))
    equal(ops.sigmoid_cross_entropy_with_logits_grad(x, t, g), [-0.5, 1.5, 0.5, 0.5, 1.5, -0.5])
    equal(ops.sigmoid_cross_entropy_with_logits_grad_v2(x, t, g, None, p, "sum"), [-1.5, 1.5, 0, 0, 1.5, -1.5])


def test_softmax_cross_entropy_does_not_overflow():
    loss, slope = ops.softmax_cross_entropy_with_logits(np.float32([[1000, 0, -1000]]), np.float32([0, 1, 0]))
    equal(loss, [1000])
    equal(slope, [[1, -1, 0]])


@pytest.mark.parametrize("gamma", [0.5, 1.0, 2.0])
def test_the_focal_loss_has_a_finite_gradient_where_p_rounds_to_one(gamma):
    x, t = np.float32([[[200, 0, 0], [30, 0, 0], [0, 200, 0]]]), np.int32([[[1, 0, 0]] * 3])
    [dx] = gradients(lambda x: ops.focal_loss(x, t, gamma), x)
    assert_close(dx, [[[0, 0, 0], [0, 0, 0], [-1, 1, 0]]])


def test_the_relu_family_takes_the_negative_branch_at_zero_and_keeps_nan():
    x = np.float32([[0, -0.0, -2, 2, NAN]])
    g, w = np.full_like(x, 4), np.float32([0.25])
    equal(ops.relu(x), [[0, 0, 0, 2, NAN]])
    equal(ops.relu_grad(g, x), [[0, 0, 0, 4, 4]])
    for y in (ops.leaky_relu(x, 0.25), ops.prelu(x, w)):
        equal(y, [[0, 0, -0.5, 2, NAN]])
    for dx in (ops.leaky_relu_grad(g, x, 0.25), ops.prelu_grad(g, x, w)[0]):
        equal(dx, [[1, 1, 1, 4, 4]])


def test_gelu_and_its_gradient_keep_their_precision_in_the_tails():
    x = np.float32([-8, -6, -4, 30, 1e20, -1e20])
    u = math.sqrt(2 / math.pi) * (x[:4].astype(np.float64) + 0.044715 * x[:4].astype(np.float64) ** 3)
    s, du = 1 / (1 + np.exp(-2 * u)), math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x[:4].astype(np.float64) ** 2)
    np.testing.assert_allclose(ops.gelu(x), [*(x[:4] * s), 1e20, 0], rtol=2e-5)
    slope = s + 2 * x[:4] * s * (1 - s) * du
    np.testing.assert_allclose(ops.gelu_ad_custom(np.ones_like(x), x), [*slope, 1, 0], rtol=2e-5)


def test_batch_norm_keeps_the_variance_beside_a_large_mean(rng):
    x = (1e4 + rng.standard_normal((999, 3))).astype(np.float32)
    _, _, variance = ops.batch_norm(x, np.ones(3, np.float32), np.zeros(3, np.float32))
    np.testing.assert_allclose(variance, x.astype(np.float64).var(0), rtol=1e-4)


def test_padding_channels_give_zero_in_correction_mul_grad(rng):
    x, b, s = (blocked(rng.uniform(1, 2, shape).astype(np.float32)) for shape in ((2, 3, 3, 5), 3, 3))
    for result in ops.correction_mul_grad(np.ones_like(x), x, b, s, 1):
        assert result[..., :3].all() and not result[..., 3:].any()


def test_the_gradient_of_a_sigmoid_of_a_dot_product():
    _, dw = gradients(lambda x, w: topi.sigmoid(topi.sum(ops.multiply(x, w))), *np.float32([[1, 3, 2], [2, 1, -2]]))
    np.testing.assert_allclose(dw, [0.196612, 0.589836, 0.393224], atol=1e-6)


def test_empty_arrays_give_empty_results():
    none = np.zeros((0, 4), np.float32)
    assert ops.mse_loss_grad(none, none, none).shape == ops.gelu(none).shape == (0, 4)
    assert ops.iou(none, np.ones((3, 4), np.float32)).shape == (3, 0)
    assert ops.mse_loss(none, none, "sum") == 0 and np.isnan(ops.mse_loss(none, none))
    equal(ops.segment_max(none, np.zeros(0, np.int32), 2), np.zeros((2, 4)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_histogram_over_the_widest_range_keeps_its_bins(dtype):
    end = np.finfo(dtype).max
    x = np.array([-1, -0.9, -0.3, 0.1, 0.2, 0.3, 0.6, 1], dtype) * end
    counts = adjoin.jit(lambda x, ends: ops.histogram_fixed_width_d(x, ends, 4))(x, np.array([-end, end]))
    assert counts.tolist() == [2, 1, 3, 2]


def test_a_smooth_l1_loss_is_finite_where_its_square_would_overflow():
    loss = adjoin.jit(lambda x: ops.smooth_l1_loss(x, x * 0, 1e30))(np.array([1e25], np.float32))
    np.testing.assert_allclose(loss, [5e19], rtol=1e-6)
