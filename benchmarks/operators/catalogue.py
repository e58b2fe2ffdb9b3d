"""Each operator of adjoin.ops that PyTorch has, on about four million elements, beside eager PyTorch.

    python -m benchmarks.operators.catalogue [WORKLOAD ...] [--dtype DTYPE] [--rounds N] [--explain]

Every answer is checked against PyTorch in float64. A ratio above 1 means faster than PyTorch. Each contender runs in a
process of its own, and they take turns. Page faults can cost PyTorch more than its arithmetic, so it also runs with a
malloc that keeps its heap, and its better time counts. For a gradient it runs only the backward pass, unless that needs
results of the forward pass which the operator is not given.
"""

import argparse
import contextlib
import functools
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from adjoin import ops
from adjoin.errors import RecompileWarning
from benchmarks.harness.processes import new_process
from benchmarks.yardstick.run import KEEP_HEAP, aligned

TOLERANCES = {"float32": 1e-4, "float16": 1e-3}  # ‖got − right‖ / ‖right‖, for each result
ROWS, IMAGE = (4096, 1024), (16, 64, 64, 64)
BATCH, HIDDEN = 256, 704


@dataclass(frozen=True)
class Data:
    """An array argument, drawn from the normal distribution and passed through `change`."""

    shape: tuple
    change: Callable = np.asarray
    dtype: str | None = None  # None is the dtype under test


X, POSITIVE = Data(ROWS), Data(ROWS, lambda x: 0.5 + abs(x))
UNIT = Data(ROWS, lambda x: 0.5 + 0.5 * np.tanh(x))
PROBABILITIES = Data(ROWS, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True))
NO_TIES = Data(ROWS, lambda x: x + (np.arange(ROWS[1]) == x.argmax(1)[:, None]))
PICTURE, STATE = Data(IMAGE), Data((BATCH, HIDDEN))
SORTED_IDS = Data(ROWS[:1], lambda x: np.arange(len(x)) // 16, "int64")


def weights(blocks):
    matrix, bias = Data((blocks * HIDDEN, HIDDEN), lambda x: x / 32), Data((blocks * HIDDEN,))
    return matrix, matrix, bias, bias


def per_channel(*shape):
    return Data(shape, lambda x: 0.5 + abs(x), "float32")


@dataclass(frozen=True)
class Workload:
    """With `heads`, the operator is the gradient of `theirs` for the arguments at `inputs`."""

    operator: Callable
    arguments: tuple
    theirs: Callable  # takes PyTorch's modules, and then the operator's arguments
    heads: tuple = ()
    inputs: tuple = ()
    needs_forward: bool = False
    dtypes: tuple = tuple(TOLERANCES)


def rnn_cell(t, x, h, *parameters):
    return t.torch.rnn_tanh_cell(x, h, *parameters[:4])


def lstm_cell(t, x, h, c, *parameters):
    return t.torch.lstm_cell(x, (h, c), *parameters[:4])


def lstm(t, xs, *parameters):
    zero = xs.new_zeros(1, xs.shape[1], HIDDEN)
    return t.torch.lstm(xs, (zero, zero), parameters, True, 1, 0.0, False, False, False)[0]


def cross_entropy(t, x, labels):
    x = x.detach().requires_grad_()
    loss = t.F.cross_entropy(x, labels, reduction="none")
    return loss.detach(), *t.torch.autograd.grad(loss, x, t.torch.ones_like(loss))


def weighted_cross_entropy(t, x, target, weight, pos_weight, reduction):
    return t.F.binary_cross_entropy_with_logits(x, target, weight, reduction=reduction, pos_weight=pos_weight)


def batch_norm(t, x, scale, offset, mean, variance, epsilon, data_format):
    x = x.movedim(data_format.index("C"), 1)
    y = t.F.batch_norm(x, mean, variance, scale, offset, mean is None, eps=epsilon)
    return y.movedim(1, data_format.index("C"))


def batch_norm_backward(t, g, x, scale, mean, variance, epsilon=1e-4, data_format="NCHW", training=True, mask=None):
    at, shape = data_format.index("C"), mean.shape
    scale, mean, variance = scale.flatten(), mean.flatten(), variance.flatten()
    statistics = mean, variance, mean, (variance + epsilon).rsqrt()
    dx, *others = t.aten.native_batch_norm_backward(
        g.movedim(at, 1), x.movedim(at, 1), scale, *statistics, training, epsilon, mask or [True] * 3
    )
    return ([] if dx is None else [dx.movedim(1, at)]) + [one.reshape(shape) for one in others if one is not None]


def bn_infer_grad(t, g, scale, variance):
    """With one block of channels, NC1HWC0 is NHWC."""
    g = g[:, 0]
    return batch_norm_backward(t, g, g, scale, scale, variance, 1e-4, "NHWC", False, [True, False, False])[0][:, None]


def bn_reduce_grad(t, g, x, d_scale, d_offset, scale, mean, variance):
    if x.dtype == t.torch.float64:  # PyTorch's kernel makes its own sums, so the check needs the formula
        r, m = (variance + 1e-4).rsqrt(), x.numel() / x.shape[1]
        return scale * r * (g - d_offset / m - (x - mean) * r * d_scale / m)
    return batch_norm_backward(t, g, x, scale, mean, variance, mask=[True, False, False])


def fake_quant(t, x):
    return t.torch.fake_quantize_per_tensor_affine(x, 12 / 255, 128, 0, 255)


def segment_max(t, x, ids, count):
    return x.new_zeros(count, x.shape[1]).scatter_reduce_(0, ids[:, None].expand_as(x), x, "amax", include_self=False)


C, C_NCHW, C_BLOCKED, WIDE = per_channel(64), per_channel(1, 64, 1, 1), per_channel(1, 1, 1, 1, 16), ("float32",)
W = Workload  # so that most rows fit on a line
WORKLOADS = {
    "rnn_tanh_cell": W(ops.rnn_tanh_cell, (Data((2048, HIDDEN)),) * 2 + weights(1), rnn_cell),
    "rnn_tanh_cell_grad": W(
        ops.rnn_tanh_cell_grad,
        (Data((2048, HIDDEN)),) * 2 + (*weights(1), Data((2048, HIDDEN))),
        rnn_cell,
        (6,),
        (0, 1, 2, 3, 4),
        True,
    ),
    "lstmcell": W(ops.lstmcell, (STATE,) * 3 + weights(4), lstm_cell),
    "lstmcell_grad_h": W(
        ops.lstmcell_grad_h, (STATE,) * 3 + weights(4) + (STATE,) * 2, lstm_cell, (7, 8), (3, 4, 5, 6, 2, 1, 0), True
    ),
    "lstmcell_grad_c": W(
        ops.lstmcell_grad_c,
        (STATE,) * 3 + (*weights(4), STATE),
        lambda t, *a: lstm_cell(t, *a)[1],
        (7,),
        (3, 4, 5, 6, 2, 1, 0),
        True,
    ),
    "lstm": W(ops.lstm, (Data((16, 64, HIDDEN)), *weights(4)), lstm, dtypes=WIDE),
    "gelu": W(ops.gelu, (X,), lambda t, x: t.F.gelu(x, approximate="tanh")),
    "gelu_ad_custom": W(ops.gelu_ad_custom, (X, X), lambda t, g, x: t.F.gelu(x, approximate="tanh"), (0,), (1,)),
    "tanh": W(ops.tanh, (X,), lambda t, x: x.tanh()),
    "tanh_ad": W(ops.tanh_ad, (X, X), lambda t, g, x: x.tanh(), (0,), (1,), True),
    "relu": W(ops.relu, (X,), lambda t, x: x.relu()),
    "relu_grad": W(ops.relu_grad, (X, X), lambda t, g, x: x.relu(), (0,), (1,)),
    "leaky_relu": W(ops.leaky_relu, (X, 0.2), lambda t, x, slope: t.F.leaky_relu(x, slope)),
    "leaky_relu_grad": W(ops.leaky_relu_grad, (X, X, 0.2), lambda t, g, x, s: t.F.leaky_relu(x, s), (0,), (1,)),
    "prelu": W(ops.prelu, (PICTURE, Data((64,))), lambda t, x, w: t.F.prelu(x, w)),
    "prelu_grad": W(ops.prelu_grad, (PICTURE, PICTURE, Data((64,))), lambda t, g, x, w: t.F.prelu(x, w), (0,), (1, 2)),
    "softmax": W(ops.softmax, (X,), lambda t, x: x.softmax(-1)),
    "softmax_grad": W(
        ops.softmax_grad, (PROBABILITIES, X), lambda t, s, g: t.aten._softmax_backward_data(g, s, -1, s.dtype)
    ),
    "rsqrt": W(ops.rsqrt, (POSITIVE,), lambda t, x: x.rsqrt()),
    # These two are the expressions that autograd runs on the saved output.
    "rsqrt_grad": W(ops.rsqrt_grad, (POSITIVE, X), lambda t, y, g: -0.5 * g * y.pow(3)),
    "reciprocal_grad": W(ops.reciprocal_grad, (POSITIVE, X), lambda t, y, g: -g * (y * y)),
    "reciprocal": W(ops.reciprocal, (POSITIVE,), lambda t, x: x.reciprocal()),
    "xlogy": W(ops.xlogy, (X, POSITIVE), lambda t, x, y: x.xlogy(y)),
    "mod": W(ops.mod, (Data(ROWS, lambda x: 50 * x), POSITIVE), lambda t, x, y: x.fmod(y)),
    "equal": W(ops.equal, (Data(ROWS, np.round),) * 2, lambda t, x, y: x == y),
    "axpy_v2": W(ops.axpy_v2, (X, X, 0.3), lambda t, x, y, alpha: x.add(y, alpha=alpha)),
    "multiply": W(ops.multiply, (X, X), lambda t, x, y: x * y),
    "simulated_quantize": W(
        ops.simulated_quantize,
        (X, 1 / 32, -128, 127),
        lambda t, x, scale, lo, hi: t.torch.fake_quantize_per_tensor_affine(x, scale, 0, lo, hi),
    ),
    "fake_quant": W(ops.fake_quant_with_min_max_args, (X,), fake_quant, dtypes=WIDE),
    "fake_quant_gradient": W(
        ops.fake_quant_with_min_max_args_gradient, (X, X), lambda t, g, x: fake_quant(t, x), (0,), (1,), True, WIDE
    ),
    "lp_loss": W(ops.lp_loss, (X, X), lambda t, x, y: t.F.l1_loss(x, y)),
    "l1_loss_grad": W(
        ops.l1_loss_grad, (X, X, X, "none"), lambda t, g, x, y, how: t.F.l1_loss(x, y, reduction=how), (0,), (1,), True
    ),
    "mse_loss": W(ops.mse_loss, (X, X), lambda t, x, y: t.F.mse_loss(x, y)),
    "mse_loss_grad": W(
        ops.mse_loss_grad, (X, X, X, "none"), lambda t, x, y, g, how: t.F.mse_loss(x, y, reduction=how), (2,), (0,)
    ),
    "smooth_l1_loss": W(ops.smooth_l1_loss, (X, X), lambda t, x, y: t.F.smooth_l1_loss(x, y, reduction="none")),
    "smooth_l1_loss_grad": W(
        ops.smooth_l1_loss_grad, (X, X, X), lambda t, x, y, g: t.F.smooth_l1_loss(x, y, reduction="none"), (2,), (0,)
    ),
    "smooth_l1_loss_v2": W(ops.smooth_l1_loss_v2, (X, X, 0.7), lambda t, x, y, s: t.F.smooth_l1_loss(x, y, beta=s)),
    "smooth_l1_loss_grad_v2": W(
        ops.smooth_l1_loss_grad_v2,
        (X, X, X, 0.7, "sum"),
        lambda t, x, y, g, sigma, how: t.aten.smooth_l1_loss_backward(g, x, y, 2, sigma),
    ),
    "sigmoid_cross_entropy": W(
        ops.sigmoid_cross_entropy_with_logits,
        (X, UNIT),
        lambda t, x, y: weighted_cross_entropy(t, x, y, None, None, "none"),
    ),
    "sigmoid_cross_entropy_grad": W(
        ops.sigmoid_cross_entropy_with_logits_grad,
        (X, UNIT, X),
        lambda t, x, y, g: weighted_cross_entropy(t, x, y, None, None, "none"),
        (2,),
        (0,),
    ),
    "sigmoid_cross_entropy_v2": W(
        ops.sigmoid_cross_entropy_with_logits_v2, (X, UNIT, UNIT, Data(ROWS[1:], abs), "mean"), weighted_cross_entropy
    ),
    "sigmoid_cross_entropy_grad_v2": W(
        ops.sigmoid_cross_entropy_with_logits_grad_v2,
        (X, UNIT, X, UNIT, Data(ROWS[1:], abs), "none"),
        lambda t, x, y, g, *rest: weighted_cross_entropy(t, x, y, *rest),
        (2,),
        (0,),
    ),
    "softmax_cross_entropy": W(ops.softmax_cross_entropy_with_logits, (X, PROBABILITIES), cross_entropy),
    "batch_norm_nchw": W(ops.batch_norm, (PICTURE, C, C, None, None, 1e-4, "NCHW"), batch_norm),
    "batch_norm_nhwc": W(ops.batch_norm, (PICTURE, C, C, None, None, 1e-4, "NHWC"), batch_norm),
    "batch_norm_inference": W(ops.batch_norm, (PICTURE, C, C, C, C, 1e-4, "NCHW"), batch_norm),
    "bn_infer_grad": W(ops.bn_infer_grad, (Data((64, 1, 64, 64, 16)), C_BLOCKED, C_BLOCKED), bn_infer_grad),
    "bn_training_update_grad": W(
        ops.bn_training_update_grad,
        (PICTURE, PICTURE, C_NCHW, C_NCHW),
        lambda t, g, x, mean, v: batch_norm_backward(t, g, x, mean, mean, v, mask=[False, True, True]),
    ),
    "bn_training_reduce_grad": W(ops.bn_training_reduce_grad, (PICTURE, PICTURE) + (C_NCHW,) * 5, bn_reduce_grad),
    "batch_norm_grad_nchw": W(ops.batch_norm_grad_ext2, (PICTURE, PICTURE, C, C, C, 1e-4, "NCHW"), batch_norm_backward),
    "batch_norm_grad_nhwc": W(ops.batch_norm_grad_ext2, (PICTURE, PICTURE, C, C, C, 1e-4, "NHWC"), batch_norm_backward),
    "tensor_max": W(ops.tensor_max, (X,), lambda t, x: x.amax()),
    "reduce_max": W(ops.reduce_max, (X, 1), lambda t, x, axis: x.amax(axis)),
    "reduce_max_ad": W(
        ops.reduce_max_ad, (Data(ROWS[:1]), NO_TIES, 1), lambda t, g, x, axis: x.amax(axis), (0,), (1,), True
    ),
    "segment_max": W(ops.segment_max, (X, SORTED_IDS, ROWS[0] // 16), segment_max),
    "histogram_fixed_width_d": W(
        ops.histogram_fixed_width_d,
        (Data(ROWS, np.tanh), Data((2,), lambda _: np.array([-1, 1])), 128),
        lambda t, x, ends, bins: x.histc(bins, *ends.tolist()),
    ),
    "nchw_to_nhwc": W(ops.nchw_to_nhwc, (PICTURE,), lambda t, x: x.movedim(1, 3).contiguous()),
    "nhwc_to_nchw": W(ops.nhwc_to_nchw, (PICTURE,), lambda t, x: x.movedim(3, 1).contiguous()),
    "to_nc1hwc0": W(ops.to_nc1hwc0, (PICTURE,), lambda t, x: x.unflatten(1, (-1, 16)).movedim(2, 4).contiguous()),
    "from_nc1hwc0": W(
        ops.from_nc1hwc0, (Data((16, 4, 64, 64, 16)), 64), lambda t, x, channels: x.movedim(4, 2).flatten(1, 2)
    ),
}


@functools.lru_cache(1)
def arguments(name, dtype):
    rng = np.random.default_rng(0)

    def drawn(data):
        return aligned(data.change(rng.standard_normal(data.shape, np.float32)).astype(data.dtype or dtype))

    return [drawn(one) if isinstance(one, Data) else one for one in WORKLOADS[name].arguments]


def ours(name, dtype):
    warnings.simplefilter("ignore", RecompileWarning)
    return functools.partial(WORKLOADS[name].operator, *arguments(name, dtype))


def theirs(name, dtype, widen=False):
    import torch

    def tensor(array):
        return torch.from_numpy(array.astype(np.float64) if widen and array.dtype.kind == "f" else array)

    workload = WORKLOADS[name]
    given = [tensor(one) if isinstance(one, np.ndarray) else one for one in arguments(name, dtype)]
    modules = SimpleNamespace(torch=torch, F=torch.nn.functional, aten=torch.ops.aten)
    forward = functools.partial(workload.theirs, modules, *given)
    if not workload.heads:
        return forward
    inputs, heads = [given[at].requires_grad_() for at in workload.inputs], [given[at] for at in workload.heads]
    if workload.needs_forward:
        return lambda: torch.autograd.grad(forward(), inputs, heads)
    return functools.partial(torch.autograd.grad, forward(), inputs, heads, retain_graph=True)


def answers(contender, *choice):
    results = contender(*choice)()
    return [np.asarray(one) for one in (results if isinstance(results, tuple | list) else [results])]


def seconds(contender, *choice):
    call, times = contender(*choice), []
    while len(times) < 4 or sum(times[1:]) < 0.06:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    time.sleep(0.03)  # until this process's threads have stopped spinning
    return statistics.median(times[1:])


def check(name, dtype, found, wanted):
    # Some operators give statistics or states beyond PyTorch's results.
    for got, want in zip(found[: len(wanted)], wanted, strict=True):
        error = np.linalg.norm(got.astype(np.float64) - want) if got.shape == want.shape else np.inf
        if not error <= TOLERANCES[dtype] * np.linalg.norm(want):
            sys.exit(f"{name} in {dtype}: the answers differ")


@contextlib.contextmanager
def process(**settings):
    before = dict(os.environ)
    os.environ.update(settings)
    with new_process() as pool:
        pool.submit(os.getpid).result()  # starts it, while the settings are in place
        os.environ.clear()
        os.environ.update(before)
        yield lambda *call: pool.submit(*call).result()


def compare(choices, rounds):
    print(f"{'':40}{'eager, ms':>10}{'heap kept':>11}{'adjoin':>9}{'ratio':>8}")
    ratios, by_default = {}, {}
    with (
        tempfile.TemporaryDirectory() as cache,
        process() as eager,
        process(**KEEP_HEAP) as kept,
        process(ADJOIN_CACHE_DIR=cache) as own,
    ):
        for choice in choices:
            check(*choice, own(answers, ours, *choice), kept(answers, theirs, *choice, True))
            turns = (eager, theirs), (kept, theirs), (own, ours)
            times = [[run(seconds, contender, *choice) for run, contender in turns] for _ in range(rounds)]
            default, heap, mine = 1e3 * np.min(times, axis=0)
            ratios[choice], by_default[choice] = min(default, heap) / mine, default / mine
            print(
                f"{choice[0]:31}{choice[1]:9}{default:10.2f}{heap:11.2f}{mine:9.2f}{ratios[choice]:7.2f}×", flush=True
            )
    for dtype in dict.fromkeys(dtype for _, dtype in choices):
        summarize(dtype, {choice: ratio for choice, ratio in ratios.items() if choice[1] == dtype})
    summarize("all, against the default malloc", by_default)
    summarize("all", ratios)


def summarize(title, ratios):
    slowest = min(ratios, key=ratios.get)
    mean = statistics.geometric_mean(ratios.values())
    print(f"{title}: geometric mean {mean:.2f}×, minimum {ratios[slowest]:.2f}× ({', '.join(slowest)})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--dtype", choices=list(TOLERANCES), help="only this dtype")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender, of which the best counts")
    parser.add_argument("--explain", action="store_true", help="show the plans, and time nothing")
    args = parser.parse_args()
    if unknown := set(args.names) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(sorted(unknown))}. Choose from {', '.join(WORKLOADS)}.")
    choices = [(name, dtype) for name in args.names or WORKLOADS for dtype in WORKLOADS[name].dtypes]
    choices = [(name, dtype) for name, dtype in choices if args.dtype in (None, dtype)]
    if not choices or args.rounds < 1:
        parser.error("that leaves nothing to run.")
    if not args.explain:
        compare(choices, args.rounds)
        return
    for name, dtype in choices:
        print(f"{name}, {dtype}\n{WORKLOADS[name].operator.explain(*arguments(name, dtype))}\n")


if __name__ == "__main__":
    main()
