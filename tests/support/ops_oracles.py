"""What each operator of `adjoin.ops` should give, from PyTorch, NumPy and SciPy in float64.

An oracle has its operator's name and signature. It takes PyTorch tensors, which are float64 or int64.
"""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import torch
from scipy import ndimage
from torch.func import functional_call
from torch.nn import functional as F

from adjoin import te

ACTIVATIONS = {te.sigmoid: torch.sigmoid, te.tanh: torch.tanh, te.sin: torch.sin}


def widened(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.astype(np.int64 if value.dtype.kind in "iu" else np.float64))


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def oracle(function):
    return globals()[function.__name__]


def assert_close(got, want):
    """`got` is `want` rounded once to its dtype, but for a few roundings in the dtype of its arithmetic."""
    want = want.detach().numpy() if isinstance(want, torch.Tensor) else np.asarray(want)
    assert got.shape == want.shape
    if got.dtype.kind in "iu":
        limits = np.iinfo(got.dtype)
        whole = np.clip(np.trunc(want), limits.min, limits.max) if want.dtype.kind == "f" else want
        np.testing.assert_array_equal(got, whole.astype(got.dtype))
        return
    own, arithmetic = ml_dtypes.finfo(got.dtype), np.finfo(np.float64 if got.dtype == np.float64 else np.float32)
    size = np.abs(want[np.isfinite(want)]).max(initial=0)
    slack = 16 * float(arithmetic.eps) * size + float(own.smallest_subnormal) / 2
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=float(own.eps) / 2, atol=slack)


def check(case, results):
    """`results`, as NumPy arrays, are those of the case."""
    results, wanted = listed(results), listed(oracle(case.function)(*map(widened, case.arguments)))
    dtypes = case.dtypes * len(wanted) if len(case.dtypes) == 1 else case.dtypes
    assert tuple(got.dtype.name for got in results) == dtypes
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want)


def vjp(function, inputs, *heads):
    inputs = [x.detach().clone().requires_grad_() for x in inputs]
    outputs = listed(function(*inputs))[: len(heads)]
    return torch.autograd.grad(outputs, inputs, heads, create_graph=True, materialize_grads=True)


# Cells


def _cell(kind, x, state, w_ih, w_hh, b_ih, b_hh, use_bias):
    weights = {"weight_ih": w_ih, "weight_hh": w_hh} | ({"bias_ih": b_ih, "bias_hh": b_hh} if use_bias else {})
    return functional_call(kind(w_ih.shape[1], w_hh.shape[1], use_bias), weights, (x, state))


def rnn_tanh_cell(inputs, hidden, w_ih, w_hh, b_ih=None, b_hh=None, use_bias=True):
    return _cell(torch.nn.RNNCell, inputs, hidden, w_ih, w_hh, b_ih, b_hh, use_bias)


def rnn_tanh_cell_grad(input, hidden, w_ih, w_hh, b_ih, b_hh, grad):
    return vjp(rnn_tanh_cell, [input, hidden, w_ih, w_hh, b_ih, b_hh], grad)[:5]


def lstmcell(inputs, hx, cx, w_ih, w_hh, b_ih=None, b_hh=None, use_bias=True):
    return _cell(torch.nn.LSTMCell, inputs, (hx, cx), w_ih, w_hh, b_ih, b_hh, use_bias)


def lstmcell_grad_h(input, hx, cx, w_ih, w_hh, b_ih, b_hh, dh, dc):
    dx, dhx, dcx, *weights = vjp(lstmcell, [input, hx, cx, w_ih, w_hh, b_ih, b_hh], dh, dc)
    return *weights, dcx, dhx, dx


def lstmcell_grad_c(input, hx, cx, w_ih, w_hh, b_ih, b_hh, dc):
    return lstmcell_grad_h(input, hx, cx, w_ih, w_hh, b_ih, b_hh, torch.zeros_like(dc), dc)


def lstm(
    Xs,
    Wi,
    Wh,
    Bi=None,
    Bh=None,
    h_init=None,
    c_init=None,
    proj=None,
    p_i=None,
    p_f=None,
    p_o=None,
    f_act=te.sigmoid,
    g_act=te.tanh,
    h_act=te.tanh,
    reverse=False,
    weight_layout="IFGO",
):
    f_act, g_act, h_act = (ACTIVATIONS[act] for act in (f_act, g_act, h_act))
    p_i, p_f, p_o = (0 if p is None else p for p in (p_i, p_f, p_o))
    h = Xs.new_zeros(Xs.shape[1], Wh.shape[1]) if h_init is None else h_init
    c = Xs.new_zeros(Xs.shape[1], len(Wh) // 4) if c_init is None else c_init
    hs, cs = [], []
    for x in Xs.flip(0) if reverse else Xs:
        gates = dict(zip(weight_layout, (F.linear(x, Wi, Bi) + F.linear(h, Wh, Bh)).chunk(4, 1), strict=True))
        c = f_act(gates["F"] + p_f * c) * c + f_act(gates["I"] + p_i * c) * g_act(gates["G"])
        h = f_act(gates["O"] + p_o * c) * h_act(c)
        h = h if proj is None else F.linear(h, proj)
        hs.append(h)
        cs.append(c)
    return torch.stack(hs), torch.stack(cs)


def lltm_cell(input, weight_for_gate, bias_for_gate, old_h, old_c):
    i, o, u = F.linear(torch.cat([old_h, input], 1), weight_for_gate, bias_for_gate).chunk(3, 1)
    c = old_c + F.elu(u) * i.sigmoid()
    return c.tanh() * o.sigmoid(), c


# Layouts


def nchw_to_nhwc(x):
    return x.movedim(1, -1)


def nhwc_to_nchw(x):
    return x.movedim(-1, 1)


def to_nc1hwc0(x, data_format="NCHW"):
    x = x.reshape(1, -1, 1, 1) if x.ndim == 1 else x.movedim(data_format.index("C"), 1)
    return F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % 16)).unflatten(1, (-1, 16)).movedim(2, -1)


def from_nc1hwc0(x, channels, data_format="NCHW"):
    return x.movedim(-1, 2).flatten(1, 2)[:, :channels].movedim(1, data_format.index("C"))


def _on_channels(function, x, data_format="NCHW"):
    """`function`, which wants the channels on axis 1, in the layout of `x`."""
    if x.ndim == 5:
        return to_nc1hwc0(function(from_nc1hwc0(x, None)))
    at = 1 if x.ndim == 2 else data_format.index("C")
    return function(x.movedim(at, 1)).movedim(1, at)


# Activations


def gelu(data):
    return F.gelu(data, approximate="tanh")


def gelu_ad_custom(head, in_data):
    return vjp(gelu, [in_data], head)


def tanh(x):
    return x.tanh()


def tanh_ad(head, in_data):
    return vjp(tanh, [in_data], head)


def relu(x):
    return F.relu(x)


def relu_grad(g, x):
    g, x = torch.broadcast_tensors(g.double(), x.double())
    return vjp(relu, [x], g)


def leaky_relu(x, negative_slope=0):
    return F.leaky_relu(x, negative_slope)


def leaky_relu_grad(g, x, negative_slope=0):
    g, x = torch.broadcast_tensors(g, x)
    return vjp(lambda x: leaky_relu(x, negative_slope), [x], g)


def prelu(x, w):
    return _on_channels(lambda x: F.prelu(x, w.flatten()), x)


def prelu_grad(g, x, w):
    g, x = torch.broadcast_tensors(g, x)
    return vjp(prelu, [x, w], g)


def softmax(x):
    return x.softmax(-1)


def softmax_grad(softmax, grad_softmax):
    # Autograd's own kernel: a rounded output is no softmax of anything.
    s, g = torch.broadcast_tensors(softmax, grad_softmax)
    return torch.ops.aten._softmax_backward_data(g, s, -1, s.dtype)


# Arithmetic


def rsqrt(x):
    return x.rsqrt()


def rsqrt_grad(y, dy):
    return vjp(rsqrt, [y**-2], dy) if y.is_floating_point() else -(y**3 * dy).double() / 2


def reciprocal(x):
    return x.reciprocal()


def reciprocal_grad(y, dy):
    return vjp(reciprocal, [1 / y], dy) if y.is_floating_point() else -(y**2 * dy).double()


def xlogy(x, y):
    return torch.where(x == 0, 0, x * y.log())


def xdivy(x, y):
    return torch.where(x == 0, 0, x / y)


def mod(x, y):
    with np.errstate(all="ignore"):
        return np.fmod(x.numpy(), y.numpy())


def equal(x, y):
    return x == y


def axpy_v2(x1, x2, alpha):
    return x1.double() + alpha.reshape(()) * x2.double()


def multiply(a, b):
    return a * b


# Quantisation


def simulated_quantize(x, scale, lo, hi):
    x, scale, lo, hi = map(np.asarray, (x, scale, lo, hi))
    return scale * np.rint(np.maximum(np.minimum(x / scale, hi), lo))


def _levels(low, high, bits, narrow):
    """The step, the zero point and the first and last level, in exact arithmetic."""
    first, last = int(narrow), 2**bits - 1
    step = (Fraction(high) - Fraction(low)) / (last - first)
    return float(step), min(max(math.floor(first - Fraction(low) / step + Fraction(1, 2)), first), last), first, last


def fake_quant_with_min_max_args(x, min=-6, max=6, num_bits=8, narrow_range=False):
    step, zero, first, last = _levels(min, max, num_bits, narrow_range)
    return ((x / step + zero + 0.5).floor().clamp(first, last) - zero) * step


def fake_quant_with_min_max_args_gradient(gradients, x, min=-6, max=6, num_bits=8, narrow_range=False):
    step, zero, first, last = _levels(min, max, num_bits, narrow_range)
    return gradients * ((first - zero) * step <= x) * (x <= (last - zero) * step)


# Losses


def _loss_gradient(loss, predict, g, reduction):
    """The gradient of `loss(predict, "none")`, scaled as PyTorch's own reduction scales it."""
    [scale] = vjp(lambda x: F.l1_loss(x, x.detach() - 1, reduction=reduction).sum(), [g], g.new_ones(()))
    return vjp(lambda x: loss(x, "none"), [predict], g * scale)


def lp_loss(predict, label, p=1, reduction="mean"):
    return F.l1_loss(predict, label, reduction=reduction)


def l1_loss_grad(grads, predict, label, reduction="mean"):
    return _loss_gradient(lambda x, how: lp_loss(x, label, 1, how), predict, grads, reduction)


def mse_loss(predict, label, reduction="mean"):
    return F.mse_loss(predict, label, reduction=reduction)


def mse_loss_grad(predict, label, dout, reduction="mean"):
    return _loss_gradient(lambda x, how: mse_loss(x, label, how), predict, dout, reduction)


def smooth_l1_loss(predict, label, sigma=1.0):
    return smooth_l1_loss_v2(predict, label, sigma, "none")


def smooth_l1_loss_grad(predict, label, dout, sigma=1.0):
    return vjp(lambda x: smooth_l1_loss(x, label, sigma), [predict], dout)


def smooth_l1_loss_v2(predict, label, sigma=1.0, reduction="mean"):
    return F.smooth_l1_loss(predict, label, reduction=reduction, beta=sigma)


def smooth_l1_loss_grad_v2(predict, label, dout, sigma=1.0, reduction="mean"):
    return _loss_gradient(lambda x, how: smooth_l1_loss_v2(x, label, sigma, how), predict, dout, reduction)


def sigmoid_cross_entropy_with_logits(predict, target):
    return F.binary_cross_entropy_with_logits(predict, target, reduction="none")


def sigmoid_cross_entropy_with_logits_grad(predict, target, dout):
    return vjp(lambda x: sigmoid_cross_entropy_with_logits(x, target), [predict], dout)


def sigmoid_cross_entropy_with_logits_v2(predict, target, weight=None, pos_weight=None, reduction="mean"):
    return F.binary_cross_entropy_with_logits(predict, target, weight, reduction=reduction, pos_weight=pos_weight)


def sigmoid_cross_entropy_with_logits_grad_v2(predict, target, dout, weight=None, pos_weight=None, reduction="mean"):
    def loss(x, how):
        return sigmoid_cross_entropy_with_logits_v2(x, target, weight, pos_weight, how)

    return _loss_gradient(loss, predict, dout, reduction)


def softmax_cross_entropy_with_logits(features, labels):
    x, t = torch.broadcast_tensors(features, labels)
    loss = F.cross_entropy(x, t, reduction="none")
    return loss[:, None] if x.ndim == 4 else loss, x.softmax(1) - t


def focal_loss(prediction, tar, gamma):
    return -(tar * (1 - prediction.softmax(-1)) ** gamma * prediction.log_softmax(-1)).sum(-1)


# Normalisation


def batch_norm(x, scale, offset, mean=None, variance=None, epsilon=1e-4, data_format="NHWC"):
    statistics = [None, None] if mean is None else [mean.flatten(), variance.flatten()]

    def normalize(x):
        y = F.batch_norm(x, *statistics, scale.flatten(), offset.flatten(), mean is None, eps=epsilon)
        if mean is None:
            statistics[::-1] = torch.var_mean(x.movedim(1, 0).flatten(1), 1, correction=0)
        return y

    return _on_channels(normalize, x, data_format), *(vector.reshape(scale.shape) for vector in statistics)


def batch_norm_grad_ext2(
    y_backprop, x, scale, reserve_space_1, reserve_space_2, epsilon=1e-4, data_format="NHWC", is_training=True
):
    given = (None, None) if is_training else (reserve_space_1, reserve_space_2)
    inputs = [x, scale, torch.zeros_like(scale)]
    return *vjp(lambda *a: batch_norm(*a, *given, epsilon, data_format), inputs, y_backprop), *torch.zeros(2, 1)


def bn_infer_grad(grads, scale, batch_variance, epsilon=1e-4):
    return batch_norm_grad_ext2(grads, grads, scale, scale, batch_variance, epsilon, "NC1HWC0", False)[0]


def bn_training_update_grad(grads, x, batch_mean, batch_variance, epsilon=1e-4):
    return batch_norm_grad_ext2(grads, x, torch.ones_like(batch_mean), None, None, epsilon, "NCHW")[1:3]


def bn_training_reduce_grad(grads, x, diff_scale, diff_offset, scale, batch_mean, batch_variance, epsilon=1e-4):
    return batch_norm_grad_ext2(grads, x, scale, None, None, epsilon, "NCHW")[0]


def _along(vector, x, channel):
    return vector if vector.ndim == 5 else vector.reshape([-1 if at == channel else 1 for at in range(x.ndim)])


def correction_mul(x, batch_std, running_std, channel):
    return x * _along(batch_std / torch.where(running_std == 0, math.inf, running_std), x, channel)


def correction_mul_grad(dout, x, batch_std, running_std, channel):
    s = _along(torch.where(running_std == 0, math.inf, running_std), x, channel)
    return vjp(lambda x, b: x * b / s, [x, _along(batch_std, x, channel).expand_as(x)], dout)


# Reductions and geometry


def tensor_max(x, axis=None, keep_dims=False):
    return x.amax(() if axis is None else axis, keep_dims)


def reduce_max(data, axis=None, keepdims=False):
    return data.numpy().max(axis, keepdims=keepdims)


def reduce_max_ad(head, data, axis=None, keepdims=False):
    peak = data.numpy().max(axis, keepdims=True)
    return head.numpy().reshape(peak.shape) * (data.numpy() == peak)


def segment_max(data, segment_ids, num_segments):
    ids = segment_ids.reshape(-1, *[1] * (data.ndim - 1)).expand_as(data)
    start = data.new_full((num_segments, *data.shape[1:]), -math.inf)  # a maximum of 0 would tie with zeros
    peaks = start.scatter_reduce(0, ids, data, "amax", include_self=False)
    return torch.where(torch.zeros_like(start, dtype=torch.bool).scatter(0, ids, True), peaks, 0)


def histogram_fixed_width_d(x, range, nbins, dtype="int32"):
    return np.histogram(x.clamp(*range).numpy(), nbins, range.tolist())[0]


def iou(bboxes, gtboxes, mode="iou"):
    a, b = bboxes[None], gtboxes[:, None]
    sides = torch.minimum(a[..., 2:], b[..., 2:]) + 1 - torch.maximum(a[..., :2], b[..., :2])
    overlap = sides.clamp(min=0).prod(-1)
    area, true_area = ((box[..., 2:] + 1 - box[..., :2]).prod(-1) for box in (a, b))
    return overlap / (area + true_area - overlap if mode == "iou" else true_area)


def interpolate(im, im_shape, x, y, out_size, dtype=None):
    batch, height, width, channels = im_shape
    rows, columns = (y.numpy() + 1) * height / 2, (x.numpy() + 1) * width / 2
    at = [np.arange(batch).repeat(math.prod(out_size)), rows, columns]
    samples = np.stack([ndimage.map_coordinates(im[..., c].numpy(), at, order=1) for c in range(channels)], 1)
    return samples * ((rows >= 0) & (rows < height - 1) & (columns >= 0) & (columns < width - 1))[:, None]
