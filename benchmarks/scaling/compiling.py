"""How the time to trace and compile grows with the graph, from a usual size to ten times that.

    python -m benchmarks.scaling.compiling [GRAPH ...] [--target cpu|cuda] [--factor N]

The times are of the processor, and no cache is used. For the GPU they end at the PTX, which needs no GPU.
"""

import argparse
import itertools
import os
import tempfile
import time

import adjoin
from adjoin import te, topi

SHAPE = (64, 96)


def chain(n):
    """n elementwise functions, one after another"""
    y = x = te.placeholder(SHAPE)
    for at in range(n):
        y = topi.tanh(y) + at
    return [x], [y]


def fan_out(n):
    """n results from one stage"""
    x = te.placeholder(SHAPE)
    shared = topi.exp(x)
    return [x], [shared * (at + 2) for at in range(n)]


def fan_in(n):
    """One result from n arguments"""
    xs = [te.placeholder(SHAPE) for _ in range(n)]
    return xs, [sum(x * x for x in xs)]


def reductions(n):
    """n normalisations, of rows and of columns in turn"""
    y = x = te.placeholder(SHAPE)
    for at in range(n):
        y = y / topi.sum(y * y, axis=at % 2, keepdims=True)
    return [x], [y]


def softmaxes(n):
    """n softmaxes of the same rows"""
    y = x = te.placeholder(SHAPE)
    for _ in range(n):
        y = topi.softmax(y) + x
    return [x], [y]


def layers(n):
    """n dense layers"""
    y = x = te.placeholder(SHAPE)
    weights = [te.placeholder((SHAPE[1], SHAPE[1])) for _ in range(n)]
    for w in weights:
        y = topi.nn.relu(y @ w)
    return [x, *weights], [y]


def optimizer(n):
    """A step with momentum and a clipped norm for n parameters, each of its own shape"""
    groups = [[te.placeholder((at + 8, 32)) for _ in range(3)] for at in range(n)]
    scale = topi.rsqrt(sum(topi.sum(g * g) for _, g, _ in groups) + 1)
    moments = [0.9 * m + scale * g for _, g, m in groups]
    stepped = [w - 0.1 * m for (w, _, _), m in zip(groups, moments, strict=True)]
    return [tensor for group in groups for tensor in group], moments + stepped


def pieces(n):
    """n slices, changed and concatenated"""
    x = te.placeholder((64, 24 * n))
    return [x], [topi.concatenate([part * (at + 2) for at, part in enumerate(topi.split(x, n, axis=1))], axis=1)]


def ragged(n):
    """A concatenation of n arguments, each of its own symbolic size"""
    xs = [te.placeholder((te.var("n"),)) for _ in range(n)]
    return xs, [topi.concatenate(xs)]


def cell(n):
    """A scan whose step has a product and then n gates"""
    xs, w = te.placeholder((20, *SHAPE)), te.placeholder((SHAPE[1], SHAPE[1]))

    def step(h, x):
        y = h @ w + x
        for _ in range(n):
            y = topi.sigmoid(y) * h + x
        return y, y

    return [xs, w], [adjoin.scan(step, topi.full(SHAPE, "float32", 0), xs)[1]]


def scans(n):
    """n recurrent layers"""
    ys = xs = te.placeholder((20, *SHAPE))
    weights = [te.placeholder((SHAPE[1], SHAPE[1])) for _ in range(n)]
    for w in weights:
        ys = adjoin.scan(lambda h, x, w=w: (topi.tanh(h @ w + x),) * 2, topi.full(SHAPE, "float32", 0), ys)[1]
    return [xs, *weights], [ys]


def automatic(graph, has_gradient):
    def make(n, target):
        inputs, outputs = graph(n)
        if has_gradient:
            outputs += te.gradient(sum(topi.sum(y * y) for y in outputs), inputs)
        return adjoin.compile(inputs, outputs, target)

    return make


def by_hand(n, target):
    """n stages, each split and with a cached read"""
    stages = [te.placeholder(SHAPE)]
    for _ in range(n):
        stages.append(stages[-1] * 2)
    s = te.create_schedule(stages[-1].op)
    for source, y in itertools.pairwise(stages):
        cached = s.cache_read(source, "local", [y])
        outer, inner = s[y].split(y.op.axis[1], factor=16)
        s[cached].compute_at(s[y], outer)
        if target == "cuda":
            s[y].bind(y.op.axis[0], te.thread_axis("blockIdx.x"))
        else:
            s[y].vectorize(inner)
    return adjoin.build(s, [stages[0], stages[-1]], target)


USUAL = {chain: 30, fan_out: 20, fan_in: 20, reductions: 10, softmaxes: 5, layers: 6}
USUAL |= {optimizer: 10, pieces: 8, ragged: 4, cell: 8, scans: 2}
GRAPHS = {
    graph.__name__ + suffix: (automatic(graph, bool(suffix)), n)
    for graph, n in USUAL.items()
    for suffix in ("", "+gradient")
    if not (suffix and graph is optimizer)
} | {"by_hand": (by_hand, 20)}


def seconds(make, n, target):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ADJOIN_CACHE_DIR"] = folder
        start = time.process_time()
        make(n, target)
        return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="GRAPH")
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--factor", type=int, default=10)
    args = parser.parse_args()
    if unknown := set(args.names) - set(GRAPHS):
        parser.error(f"no such graph: {', '.join(sorted(unknown))}. Choose from {', '.join(GRAPHS)}.")
    seconds(GRAPHS["chain"][0], 1, args.target)  # loads the compiler
    print(f"{'':22}{'n':>6}{'at n, s':>12}{f'at {args.factor}n, s':>12}{'ratio':>8}")
    for name in args.names or GRAPHS:
        make, n = GRAPHS[name]
        usual, large = (seconds(make, size, args.target) for size in (n, args.factor * n))
        print(f"{name:22}{n:6}{usual:12.2f}{large:12.2f}{large / usual:8.1f}", flush=True)


if __name__ == "__main__":
    main()
