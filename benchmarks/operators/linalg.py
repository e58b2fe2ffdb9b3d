"""`cholesky`, `solve` and `qr` in float64, beside NumPy's, which call LAPACK.

    python -m benchmarks.operators.linalg [FUNCTION ...] [--sizes N ...]

Each size is timed for one matrix, and for a batch of about 260,000 elements. A speed-up below 1 means that LAPACK wins.
"""

import argparse
import functools
import time

import numpy as np

import adjoin
from adjoin.numpy import linalg

FUNCTIONS = ["cholesky", "solve", "qr"]
ELEMENTS = 2**18


def arguments(name, batch, n):
    rng = np.random.default_rng(0)
    a = rng.standard_normal((*batch, n, n))
    if name == "cholesky":
        return [a @ a.mT + np.eye(n)]
    return [a, rng.standard_normal((*batch, n, 1))] if name == "solve" else [a]


def fastest(call):
    times = []
    while len(times) < 3 or sum(times) < 0.1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def row(name, batch, n):
    given = arguments(name, batch, n)
    calls = [functools.partial(f, *given) for f in (adjoin.jit(getattr(linalg, name)), getattr(np.linalg, name))]
    np.testing.assert_allclose(*(call() for call in calls), rtol=1e-6, atol=1e-8)
    ours, theirs = map(fastest, calls)
    return f"{name:10}{(*batch, n, n)!s:18}{ours * 1e6:12.1f}{theirs * 1e6:12.1f}{theirs / ours:10.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", default=FUNCTIONS, help=", ".join(FUNCTIONS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[4, 8, 16, 32, 64, 128, 256, 512])
    options = parser.parse_args()
    print(f"{'':28}{'Adjoin, µs':>12}{'NumPy, µs':>12}{'speed-up':>10}")
    for name in options.functions:
        for is_batch in False, True:
            for n in options.sizes:
                print(row(name, (max(ELEMENTS // n**2, 2),) * is_batch, n), flush=True)


if __name__ == "__main__":
    main()
