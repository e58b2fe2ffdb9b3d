"""Calls of every operator of `adjoin.ops`, in each dtype and layout, at odd sizes. It needs only NumPy."""

import inspect
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import adjoin
from adjoin import ops, te

REDUCTIONS = ("mean", "sum", "none")
SHAPE = (3, 5, 37)
IMAGE = (3, 19, 5, 7)  # NCHW, with channels that pad NC1HWC0
B, INPUTS, H = 3, 7, 5


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable
    arguments: tuple
    dtypes: tuple  # of the results; one stands for all

    @property
    def arrays(self):
        return [argument for argument in self.arguments if isinstance(argument, np.ndarray)]

    def on(self, *arrays):
        """The call, with tensors or other arrays in place of `self.arrays`."""
        given = iter(arrays)
        return self.function(*(next(given) if isinstance(one, np.ndarray) else one for one in self.arguments))

    def for_entry_point(self):
        """The inputs and the attributes that TBE's entry point takes, and the layout for its descriptors."""
        given = inspect.signature(self.function).bind(*self.arguments)
        given.apply_defaults()
        layout = "NC1HWC0" if self.arrays[0].ndim == 5 else given.arguments.get("data_format", "NCHW")
        if "data_format" in given.arguments:
            given.arguments["data_format"] = "NHWC"  # which the descriptors overrule
        inputs = [a for a in given.args if a is None or isinstance(a, np.ndarray)]
        return inputs, given.args[len(inputs) :], layout

    def jitted(self, **options):
        """A function of `self.arrays`, with the options of `adjoin.jit`."""
        return adjoin.jit(self.on, **options)


class Draw:
    """Random arrays of one dtype."""

    def __init__(self, dtype):
        self.name, self.dtype = dtype, np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
        self.wide = "float64" if dtype == "float64" else "float32"
        self.rng = np.random.default_rng(27)

    def __call__(self, *shape, scale=1.0):
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            return self.rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)
        return np.asarray(scale * self.rng.standard_normal(shape)).astype(self.dtype)

    def between(self, low, high, *shape):
        return self.rng.uniform(low, high, shape).astype(self.dtype)

    def whole(self, low, high, *shape):
        """Integers, so that ties and zeros are common."""
        return self.rng.integers(max(low, 0) if self.dtype.kind == "u" else low, high + 1, shape).astype(self.dtype)

    def with_zeros(self, *shape):
        x = self(*shape)
        x.reshape(-1)[::4] = 0
        return x


def blocked(x):
    """NCHW, or a vector over the channels, as NC1HWC0."""
    x = x.reshape(1, -1, 1, 1) if x.ndim == 1 else x
    out = np.zeros((x.shape[0], -(-x.shape[1] // 16), *x.shape[2:], 16), x.dtype)
    for c in range(x.shape[1]):
        out[:, c // 16, :, :, c % 16] = x[:, c]
    return out


def call(function, *arguments, gives=None):
    return function, arguments, gives


def cells(draw):
    def weights(blocks):
        return draw(blocks * H, INPUTS, scale=0.4), draw(blocks * H, H, scale=0.4), draw(blocks * H), draw(blocks * H)

    x, h, c, dh, dc = draw(B, INPUTS), *(draw(B, H) for _ in range(4))
    yield call(ops.rnn_tanh_cell, x, h, *weights(1))
    yield call(ops.rnn_tanh_cell, x, h, *weights(1), False)
    yield call(ops.rnn_tanh_cell_grad, x, h, *weights(1), dh)
    yield call(ops.lstmcell, x, h, c, *weights(4))
    yield call(ops.lstmcell, x, h, c, *weights(4)[:2], None, None, False)
    yield call(ops.lstmcell_grad_h, x, h, c, *weights(4), dh, dc)
    yield call(ops.lstmcell_grad_c, x, h, c, *weights(4), dc)
    yield call(ops.lltm_cell, x, draw(3 * H, H + INPUTS, scale=0.4), draw(3 * H), h, c)

    xs, (wi, wh, bi, bh), acts = draw(4, B, INPUTS), weights(4), (te.sigmoid, te.tanh, te.tanh)
    yield call(ops.lstm, xs, wi, wh, bi, bh, h, c)
    if draw.name == "float32":
        yield call(ops.lstm, xs, wi, wh)
        yield call(ops.lstm, xs, wi, draw(4 * H, 2), bi, None, draw(B, 2), c, draw(2, H), dh, dc, h)
        yield call(ops.lstm, xs, wi, wh, None, bh, h, c, None, dh, None, None, *acts, True)
        yield call(ops.lstm, xs, wi, wh, bi, bh, h, c, None, None, dc, None, te.tanh, te.sigmoid, te.sin, False, "GOIF")


def activations(draw):
    g, x = draw(*SHAPE), 3 * draw.with_zeros(*SHAPE).astype(np.float64)
    x = x.astype(draw.dtype)
    for forward in (ops.gelu, ops.tanh, ops.softmax, ops.leaky_relu):
        yield call(forward, x)
    yield call(ops.gelu_ad_custom, g, x)
    yield call(ops.tanh_ad, g, x)
    yield call(ops.leaky_relu, x, 0.2)
    yield call(ops.leaky_relu_grad, g, x, 0.2)
    yield call(ops.leaky_relu_grad, g[:, :1], x[0])

    image, w = draw.with_zeros(*IMAGE), draw(IMAGE[1])
    for data, slope in ((image, w), (image, w[:1]), (blocked(image), blocked(w)), (image[:, :, 0, 0], w)):
        yield call(ops.prelu, data, slope)
        yield call(ops.prelu_grad, draw(*data.shape), data, slope)
    yield call(ops.prelu_grad, g[0], x[:, :, :1], w[:5])

    weights = np.exp(g.astype(np.float64))
    s = (weights / weights.sum(-1, keepdims=True)).astype(draw.dtype)
    yield call(ops.softmax_grad, s, draw(*SHAPE))
    yield call(ops.softmax_grad, s[0], draw(3, 1, 37))


def rectifiers(draw):
    g, x = draw(*SHAPE), draw.with_zeros(*SHAPE)
    yield call(ops.relu, x)
    yield call(ops.relu_grad, g, x)
    yield call(ops.relu_grad, g[:, :1], x[0])


def powers(draw):
    if draw.dtype.kind == "i":
        y, dy = draw.whole(-7, 7, *SHAPE), draw.whole(-9, 9, *SHAPE)
    else:
        y, dy = draw.between(0.1, 3, *SHAPE), draw(*SHAPE)
        yield call(ops.rsqrt, y)
        yield call(ops.reciprocal, y)
    yield call(ops.rsqrt_grad, y, dy)
    yield call(ops.reciprocal_grad, y, dy)


def guarded(draw):
    x, y = draw.with_zeros(*SHAPE), draw.between(0.1, 9, *SHAPE)
    for function in (ops.xlogy, ops.xdivy):
        yield call(function, x, y)
        yield call(function, x[:, :1], y[0])


def exact(draw):
    yield call(ops.mod, draw(*SHAPE, scale=50), draw(*SHAPE))
    yield call(ops.mod, draw(3, 1, 37, scale=50), draw.whole(-4, 4, 5, 37))
    yield call(ops.equal, draw.whole(-1, 1, 3, 1, 37), draw.whole(-1, 1, 5, 1), gives=["int8"])
    yield call(ops.multiply, draw(3, 1, 37), draw(5, 37))


def axpy(draw):
    alpha = np.array(-0.375, draw.wide if draw.name == "int32" else draw.dtype)
    yield call(ops.axpy_v2, draw(*SHAPE), draw(*SHAPE), alpha)
    yield call(ops.axpy_v2, draw(3, 1, 37), draw(5, 1), alpha.astype("float16").reshape(1))


def quantization(draw):
    x, scale = draw(*SHAPE, scale=3), draw.rng.choice([0.25, 0.5, 2], (5, 1)).astype(draw.dtype)
    yield call(ops.simulated_quantize, x, scale, np.array(-7, draw.dtype), draw.whole(3, 9, 37))
    yield call(ops.simulated_quantize, x, 0.125, -8, 7.0)
    if draw.name == draw.wide:
        for attributes in ((), (-6, 6, 8, True), (0.5, 3.0, 2), (-3.0, -1.0, 5), (-1.3, 4.1, 16)):
            yield call(ops.fake_quant_with_min_max_args, x, *attributes)
            yield call(ops.fake_quant_with_min_max_args_gradient, draw(*SHAPE), x, *attributes)


def losses(draw):
    x, y, g, t = draw(*SHAPE), draw(*SHAPE), draw(*SHAPE), draw.between(0, 1, *SHAPE)
    y[0] = x[0]
    logits, w, p = draw.with_zeros(*SHAPE), draw.between(0, 2, 5, 1), draw.between(0, 3, 37)
    for reduction in REDUCTIONS:
        yield call(ops.lp_loss, x, y, 1, reduction)
        yield call(ops.l1_loss_grad, g, x, y, reduction)
        yield call(ops.mse_loss, x, y, reduction)
        yield call(ops.mse_loss_grad, x, y, g, reduction)
        yield call(ops.smooth_l1_loss_v2, x, y, 0.7, reduction)
        yield call(ops.smooth_l1_loss_grad_v2, x, y, g, 1.5, reduction)
        yield call(ops.sigmoid_cross_entropy_with_logits_v2, logits, t, w, p, reduction)
        yield call(ops.sigmoid_cross_entropy_with_logits_grad_v2, logits, t, g, w, p, reduction)
    yield call(ops.smooth_l1_loss, x, y, 1.7)
    yield call(ops.smooth_l1_loss_grad, x, y, g, 0.4)
    yield call(ops.sigmoid_cross_entropy_with_logits, logits, t)
    yield call(ops.sigmoid_cross_entropy_with_logits_grad, logits, t, g)
    yield call(ops.sigmoid_cross_entropy_with_logits_grad_v2, logits, t, g, None, p)
    yield call(ops.sigmoid_cross_entropy_with_logits_grad_v2, logits, t, g, w)

    for features, labels in ((x[0], t[0]), (x[0, 0], t[0]), (x[0], t[0, 0]), (x[0], t[0, :, :1])):
        yield call(ops.softmax_cross_entropy_with_logits, features, labels)
    if draw.name == draw.wide:
        yield call(ops.softmax_cross_entropy_with_logits, draw(*IMAGE), draw.between(0, 1, *IMAGE))
        yield call(ops.softmax_cross_entropy_with_logits, draw(*IMAGE), draw.between(0, 1, 1, IMAGE[1], 1, 7))
    yield call(ops.focal_loss, x, t, 1.5)
    yield call(ops.focal_loss, x, np.eye(37, dtype=np.int32)[draw.rng.integers(0, 37, SHAPE[:2])], 2.0)


def normalization(draw):
    def drawn(*shape):
        """x and g; and the scale, the offset, and the statistics of x and their gradients, for an epsilon of 1e-4."""
        x, g = draw.between(1, 4, *shape), draw(*shape)
        rows, heads = (np.moveaxis(a.astype(np.float64), 1, -1).reshape(-1, shape[1]) for a in (x, g))
        mean, variance = rows.mean(0), rows.var(0)
        d_scale = (heads * (rows - mean) / np.sqrt(variance + 1e-4)).sum(0)
        vectors = *draw(2, shape[1]), mean, variance, d_scale, heads.sum(0)
        return [x, g], [vector.astype(draw.wide) for vector in vectors]

    images, vectors = drawn(*IMAGE)
    in_blocks = [blocked(image) for image in images], [blocked(vector) for vector in vectors]
    formats = [
        ("NCHW", images, vectors),
        ("NHWC", [np.ascontiguousarray(image.transpose(0, 2, 3, 1)) for image in images], vectors),
        ("NC1HWC0", *in_blocks),
        ("NHWC", *drawn(11, 19)),
    ]
    results = [draw.name, draw.wide, draw.wide]
    for data_format, (x, g), (scale, offset, mean, variance, _, _) in formats:
        saved, gives = (scale, mean, variance), [*results, "float32", "float32"]
        yield call(ops.batch_norm, x, scale, offset, None, None, 1e-4, data_format, gives=results)
        yield call(ops.batch_norm, x, scale, offset, offset, variance, 0.1, data_format, gives=results)
        yield call(ops.batch_norm_grad_ext2, g, x, *saved, 1e-4, data_format, gives=gives)
        yield call(ops.batch_norm_grad_ext2, g, x, scale, offset, variance, 0.1, data_format, False, gives=gives)

    for (x, g), (scale, _, mean, variance, d_scale, d_offset) in (
        (images, [vector.reshape(1, -1, 1, 1) for vector in vectors]),
        in_blocks,
    ):
        yield call(ops.bn_training_update_grad, g, x, mean, variance, gives=[draw.wide])
        yield call(ops.bn_training_reduce_grad, g, x, d_scale, d_offset, scale, mean, variance)
    yield call(ops.bn_infer_grad, g, scale, variance)


def corrections(draw):
    x, g = draw(*IMAGE), draw(*IMAGE)
    b, s = draw.between(0.5, 2, 2, IMAGE[1]).astype(draw.wide)
    for head, *arguments in (
        (g, x, b, s, 1),
        (g, x, b[:3].astype(draw.dtype), s[:3].astype(draw.dtype), 0),
        (blocked(g), blocked(x), blocked(b), blocked(s), 1),
    ):
        yield call(ops.correction_mul, *arguments)
        yield call(ops.correction_mul_grad, head, *arguments, gives=[draw.name, arguments[1].dtype.name])


def maxima(draw):
    x = draw.whole(-20, 20, *SHAPE)
    for axis, keep in ((None, False), (1, False), (-1, True), ((0, 2), False)):
        yield call(ops.tensor_max, draw(*SHAPE), axis, keep)
        yield call(ops.reduce_max_ad, draw(*np.zeros(SHAPE).max(axis, keepdims=keep).shape), x, axis, keep)
    yield call(ops.reduce_max, x, 1)
    yield call(ops.reduce_max, x, None, True)
    yield call(ops.segment_max, draw(7, 3, 19), np.int32([0, 0, 2, 2, 2, 3, 5]), 7)
    yield call(ops.segment_max, draw(37), draw.rng.integers(0, 9, 37), 11)


def histograms(draw):
    # Halfway between integers, which are the edges.
    x = draw.whole(-30, 50, *SHAPE) if draw.name == "int32" else (draw.whole(-30, 50, *SHAPE) + 0.5).astype(draw.dtype)
    yield call(ops.histogram_fixed_width_d, x, np.array([-16, 40], draw.dtype), 7, gives=["int32"])
    yield call(ops.histogram_fixed_width_d, x[0, 0], np.array([0, 3], draw.dtype), 1, "int64", gives=["int64"])


def geometry(draw):
    def boxes(count):
        low = draw.rng.uniform(0, 300, (count, 2))
        return np.hstack([low, low + draw.rng.uniform(0, 400, (count, 2))]).astype(draw.dtype)

    yield call(ops.iou, boxes(37), boxes(5))
    yield call(ops.iou, boxes(3), boxes(19), "iof")
    x, y = draw.between(-1.3, 1.3, 2, 2 * 5 * 9)
    yield call(ops.interpolate, draw(2, 7, 11, 3), (2, 7, 11, 3), x, y, (5, 9))
    other = "float32" if draw.name == "float16" else "float16"
    yield call(ops.interpolate, draw(2, 6, 5, 19), (2, 6, 5, 19), x, y, (9, 5), other, gives=[other])


def layouts(draw):
    x = draw(*IMAGE)
    yield call(ops.nchw_to_nhwc, x)
    yield call(ops.nhwc_to_nchw, x)
    yield call(ops.to_nc1hwc0, x)
    yield call(ops.to_nc1hwc0, x, "NHWC")
    yield call(ops.to_nc1hwc0, draw(32))
    yield call(ops.from_nc1hwc0, blocked(x), IMAGE[1])
    yield call(ops.from_nc1hwc0, blocked(x), IMAGE[1], "NHWC")


FAMILIES = {
    cells: (),
    activations: (),
    rectifiers: ("int32", "int8", "uint8"),
    powers: ("int32", "int8"),
    guarded: (),
    exact: ("int32", "int8", "uint8"),
    axpy: ("int32",),
    quantization: (),
    losses: (),
    normalization: (),
    corrections: (),
    maxima: (),
    histograms: ("int32",),
    geometry: (),
    layouts: ("int8",),
}


def _cases(family, dtype):
    counts = Counter()
    for function, arguments, gives in family(Draw(dtype)):
        counts[function] += 1
        # These two dtypes take the paths of float32 and float16, so one call of each operator is enough.
        if dtype not in ("float64", "bfloat16") or counts[function] == 1:
            yield Case(f"{function.__name__}-{dtype}-{counts[function]}", function, arguments, tuple(gives or [dtype]))


CASES = [
    case
    for family, integers in FAMILIES.items()
    for dtype in itertools.chain(("float32", "float16", "float64", "bfloat16"), integers)
    for case in _cases(family, dtype)
]
