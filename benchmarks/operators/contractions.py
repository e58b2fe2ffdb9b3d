"""Contractions of shapes and layouts that the yardstick lacks, beside eager PyTorch.

    python -m benchmarks.operators.contractions [WORKLOAD ...] [--dynamic] [--dtypes]

Each contender runs in a process of its own, and the answers are compared. A ratio above 1 means faster than PyTorch.
`--dtypes` instead times each workload's forward pass in narrow dtypes, beside Adjoin's own float32.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import adjoin
from adjoin import te, topi
from benchmarks.harness.processes import new_process
from benchmarks.yardstick.run import aligned


@dataclass(frozen=True)
class Workload:
    ours: Callable
    theirs: Callable  # its first argument is the module torch
    shapes: tuple
    gradients: bool = False
    dtype: str = "float32"


def einsum(subscripts, *shapes, **options):
    def theirs(torch, *operands):
        return torch.einsum(subscripts, *operands)

    return Workload(lambda *operands: topi.einsum(subscripts, *operands), theirs, shapes, **options)


def conv2d(image, kernel, stride=1, padding=0, dilation=1, groups=1):
    return Workload(
        lambda x, w: topi.nn.conv2d(x, w, stride, padding, dilation, groups=groups),
        lambda torch, x, w: torch.nn.functional.conv2d(x, w, None, stride, padding, dilation, groups),
        (image, kernel),
        gradients=True,
    )


WORKLOADS = {
    "square": einsum("ik,kj->ij", (1024, 1024), (1024, 1024)),
    "ragged": einsum("ik,kj->ij", (517, 389), (389, 611), gradients=True),
    "transposed": einsum("ki,kj->ij", (1024, 1024), (1024, 1024)),
    "float64": einsum("ik,kj->ij", (700, 700), (700, 700), dtype="float64"),
    "float16": einsum("ik,jk->ij", (256, 512), (512, 512), dtype="float16"),
    "batched": einsum("bik,bjk->bij", (96, 128, 64), (96, 128, 64), gradients=True),
    "small_batched": einsum("bik,bkj->bij", (4096, 9, 13), (4096, 13, 11)),
    "heads": einsum("bihd,bjhd->bhij", (8, 128, 12, 64), (8, 128, 12, 64), gradients=True),
    "matrix_vector": einsum("ik,k->i", (4096, 1024), (1024,)),
    "vector_matrix": einsum("k,kj->j", (1024,), (1024, 4096)),
    "few_rows": einsum("ik,jk->ij", (4, 1024), (4096, 1024)),
    "few_columns": einsum("ik,kj->ij", (20000, 256), (256, 10), gradients=True),
    "long_sum": einsum("ki,kj->ij", (100_000, 32), (100_000, 48)),
    "conv_pointwise": conv2d((8, 128, 28, 28), (256, 128, 1, 1)),
    "conv_strided": conv2d((8, 64, 56, 56), (128, 64, 3, 3), stride=2, padding=1),
    "conv_stem": conv2d((8, 3, 112, 112), (32, 3, 7, 7), stride=2, padding=3),
    "conv_dilated": conv2d((4, 48, 33, 33), (48, 48, 3, 3), padding=2, dilation=2),
    "conv_grouped": conv2d((8, 128, 28, 28), (128, 32, 3, 3), padding=1, groups=4),
    "conv_depthwise": conv2d((8, 96, 56, 56), (96, 1, 3, 3), padding=1, groups=96),
}


def arguments(workload):
    """A head, and then the operands."""
    rng = np.random.default_rng(0)
    shape = workload.ours(*map(te.placeholder, workload.shapes)).shape
    return [aligned(rng.standard_normal(one).astype(workload.dtype)) for one in (shape, *workload.shapes)]


def ours(workload, dynamic=False):
    @adjoin.jit(dynamic=dynamic)
    def function(head, *operands):
        output = workload.ours(*operands)
        return [output, *(te.gradient(output, operands, head) if workload.gradients else ())]

    arrays = arguments(workload)
    return lambda: function(*arrays)


def theirs(workload, _):
    import torch

    head, *operands = map(torch.from_numpy, arguments(workload))
    operands = [operand.requires_grad_(workload.gradients) for operand in operands]

    def call():
        output = workload.theirs(torch, *operands)
        return [output.detach(), *(torch.autograd.grad(output, operands, head) if workload.gradients else ())]

    return call


def measure(contender, name, dynamic):
    """The results, the median time of a call, and the time of the first."""
    call, times = contender(WORKLOADS[name], dynamic), []
    while len(times) < 6 or sum(times[1:]) < 0.5:
        start = time.perf_counter()
        results = call()
        times.append(time.perf_counter() - start)
    return [np.asarray(result).astype(np.float64) for result in results], statistics.median(times[1:]), times[0]


# The operands' dtype, and the one to which they are cast first.
DTYPES = [("int8", "int8"), ("int8", "int32"), *((one, one) for one in ("int16", "int32", "float16", "bfloat16"))]


def in_dtypes(workload, operands, given, total, dynamic):
    function = adjoin.jit(lambda *xs: workload.ours(*(x.astype(total) for x in xs)), dynamic=dynamic)
    arrays = [aligned(x.astype(ml_dtypes.bfloat16 if given == "bfloat16" else given)) for x in operands]
    return lambda: function(*arrays)


def compare_dtypes(names, dynamic):
    """The dtypes take turns, so that a change in the machine's speed touches all alike."""
    titles = (given if given == total else f"{given}→{total}" for given, total in DTYPES)
    print(f"{'':16}{'float32, ms':>12}" + "".join(f"{title:>12}" for title in titles))
    for name in names:
        operands = [np.random.default_rng(0).integers(-3, 4, shape) for shape in WORKLOADS[name].shapes]
        calls = [in_dtypes(WORKLOADS[name], operands, *pair, dynamic) for pair in [("float32", "float32"), *DTYPES]]
        exact, *others = (call() for call in calls)
        if not all(np.array_equal(got, exact.astype(np.int64).astype(got.dtype)) for got in others):
            sys.exit(f"{name}: the answers differ")
        rounds = [[min(timeit.repeat(call, number=1, repeat=4)) for call in calls] for _ in range(5)]
        single, *times = np.median(rounds, axis=0)
        print(f"{name:16}{1e3 * single:12.2f}" + "".join(f"{single / one:11.2f}×" for one in times), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--dynamic", action="store_true", help="compile for symbolic shapes")
    parser.add_argument("--dtypes", action="store_true", help="compare narrow dtypes with float32")
    args = parser.parse_args()
    if unknown := set(args.names) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(sorted(unknown))}. Choose from {', '.join(WORKLOADS)}.")
    if args.dtypes:
        return compare_dtypes(
            args.names or [name for name in WORKLOADS if WORKLOADS[name].dtype == "float32"], args.dynamic
        )
    print(f"{'':16}{'eager, ms':>12}{'adjoin, ms':>12}{'ratio':>8}{'first call, s':>15}")
    ratios = []
    with tempfile.TemporaryDirectory() as cache, new_process() as a, new_process() as b:
        os.environ["ADJOIN_CACHE_DIR"] = cache
        for name in args.names or WORKLOADS:
            wanted, eager, _ = a.submit(measure, theirs, name, False).result()
            time.sleep(0.2)  # until PyTorch's threads have stopped spinning
            found, own, first = b.submit(measure, ours, name, args.dynamic).result()
            tolerance = 1e-3 if WORKLOADS[name].dtype == "float16" else 1e-4
            for got, want in zip(found, wanted, strict=True):
                if not np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want):
                    sys.exit(f"{name}: the answers differ")
            ratios.append(eager / own)
            print(f"{name:16}{1e3 * eager:12.2f}{1e3 * own:12.2f}{ratios[-1]:7.2f}×{first:15.2f}", flush=True)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}×")


if __name__ == "__main__":
    main()
