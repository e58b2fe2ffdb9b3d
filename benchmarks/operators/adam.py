"""One step of Adam in place on 4 million float32 elements, beside PyTorch's fused optimiser.

    python -m benchmarks.operators.adam [--explain]

They take turns, on PyTorch's tensors and its threads. Their weights must agree after the same steps.
"""

import argparse
import itertools
import statistics
import timeit

import numpy as np
import torch

import adjoin
from adjoin import numpy as anp

SIZE, TURNS, STEPS = 4_000_000, 20, 15
RATE, BETAS, EPSILON = 1e-3, (0.9, 0.999), 1e-8


@adjoin.jit(inplace=["weights", "mean", "square"])
def adam(weights, mean, square, slopes, step):
    mean += (1 - BETAS[0]) * (slopes - mean)
    square += (1 - BETAS[1]) * (slopes * slopes - square)
    size = anp.sqrt(square) * (1 - BETAS[1] ** step) ** -0.5 + EPSILON
    weights -= RATE / (1 - BETAS[0] ** step) * mean / size


def with_adjoin(weights, slopes):
    mean, square, steps = torch.zeros(SIZE), torch.zeros(SIZE), itertools.count(1.0)
    return lambda: adam(weights, mean, square, slopes, next(steps))


def with_torch(weights, slopes):
    weights.grad = slopes
    return torch.optim.Adam([weights], RATE, BETAS, EPSILON, fused=True).step


def start(contender):
    weights, slopes = (torch.tensor(row) for row in np.random.default_rng(0).standard_normal((2, SIZE), np.float32))
    return contender(weights, slopes), weights.numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--explain", action="store_true")
    if parser.parse_args().explain:
        print(adam.explain(*[torch.empty(SIZE)] * 4, 1.0))
    steps, (got, right) = zip(start(with_adjoin), start(with_torch), strict=True)
    turns = [[statistics.median(timeit.repeat(one, number=1, repeat=STEPS)) for one in steps] for _ in range(TURNS)]
    ours, theirs = np.median(turns, axis=0)
    np.testing.assert_allclose(got, right, atol=1e-4)
    print(f"Adjoin {ours * 1e3:.2f} ms   fused Adam {theirs * 1e3:.2f} ms   {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
