"""A whole training step of the LLTM example, optimiser included, beside its twin in eager PyTorch.

    python -m benchmarks.recurrences.training [WORKLOAD ...] [--seconds S]

Each contender runs in a process of its own, and the losses are compared. A ratio above 1 means faster than PyTorch.
"""

import argparse
import math
import statistics
import sys
import time

import torch

from benchmarks.harness.processes import in_new_process
from examples import torch_lltm

# name: (steps, batch, features, hidden)
WORKLOADS = {"digits": (8, torch_lltm.BATCH, 8, torch_lltm.HIDDEN), "long": (100, 16, 32, 128)}
WARM_UP = 5


def measure(cell, workload, seconds):
    """The losses of the first steps, and the median time of the later ones."""
    steps, batch, features, hidden = WORKLOADS[workload]
    torch.manual_seed(0)
    model = torch_lltm.Classifier(getattr(torch_lltm, cell), features, hidden)
    # A low rate keeps the loss well above zero, where subnormal gradients would slow either contender.
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    images, labels = torch.rand(batch, steps, features), torch.randint(10, (batch,))
    losses = [torch_lltm.training_step(model, optimiser, images, labels) for _ in range(WARM_UP)]
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        torch_lltm.training_step(model, optimiser, images, labels)
        times.append(time.perf_counter() - start)
    return losses, statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each contender")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    print(f"{'workload':10}{'Adjoin (ms)':>13}{'eager (ms)':>13}{'ratio':>8}")
    for workload in options.workloads or WORKLOADS:
        (got, ours), (want, theirs) = (
            in_new_process(measure, c, workload, options.seconds) for c in ("lltm", "eager_lltm")
        )
        if not all(math.isclose(a, b, rel_tol=1e-4) for a, b in zip(got, want, strict=True)):
            sys.exit(f"{workload}: the losses differ: {got} and {want}")
        print(f"{workload:10}{ours * 1e3:13.3f}{theirs * 1e3:13.3f}{theirs / ours:8.2f}")


if __name__ == "__main__":
    main()
