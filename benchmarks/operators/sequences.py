"""Sorting, Fourier transforms and `associative_scan` in float32, beside NumPy or SciPy, and XLA.

    python -m benchmarks.operators.sequences [CASE ...]

The rival of `associative_scan` is not NumPy, which has none, but a plain `adjoin.scan`.
"""

import argparse
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

import adjoin
import adjoin.numpy as anp
from benchmarks.operators.linalg import fastest


def numpys_top_k(x):
    return -np.sort(np.partition(-x, 39)[..., :40])


def recurrence(library):
    def then(first, second):
        return first[0] * second[0], second[0] * first[1] + second[1]

    return lambda x: library.associative_scan(then, (1 / (1 + x * x), x))[1]


@adjoin.jit
def plain_recurrence(x):
    return adjoin.scan(lambda h, row: (row[0] * h + row[1],) * 2, anp.zeros_like(x[0]), (1 / (1 + x * x), x))[1]


ROWS = [(100_000, 9), (1000, 1000), (1_000_000,)]
SIGNALS = [(1024,), (2000, 400), (1000, 1024), (1000, 1009), (2**20,)]
# For each, Adjoin's function, the rival's and JAX's, and the shapes.
CASES = {
    "sort": (anp.sort, np.sort, jnp.sort, ROWS),
    "argsort": (anp.argsort, functools.partial(np.argsort, stable=True), jnp.argsort, ROWS),
    "median": (*(functools.partial(one.median, axis=-1) for one in (anp, np, jnp)), ROWS),
    "top_k": (lambda x: adjoin.top_k(x, 40)[0], numpys_top_k, lambda x: jax.lax.top_k(x, 40)[0], [(32, 50_000)]),
    "fft": (*(lambda x, one=one: one.fft.fft(x * (1 + 1j)) for one in (anp, scipy, jnp)), SIGNALS),
    "rfft": (anp.fft.rfft, scipy.fft.rfft, jnp.fft.rfft, SIGNALS),
    "associative_scan": (recurrence(adjoin), plain_recurrence, recurrence(jax.lax), [(1_000_000,), (4000, 256)]),
}


def row(name, shape):
    ours, rival, theirs, _ = CASES[name]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    ours, theirs, resident = adjoin.jit(ours), jax.jit(theirs), jnp.asarray(x)
    start = time.perf_counter()
    got = ours(x)
    first = time.perf_counter() - start
    np.testing.assert_allclose(got, want := rival(x), atol=0 if got.dtype.kind == "i" else 1e-5 * abs(want).max())
    times = map(fastest, (lambda: ours(x), lambda: rival(x), lambda: theirs(resident).block_until_ready()))
    return f"{name:18}{shape!s:14}{first:15.2f}" + "".join(f"{seconds * 1e3:12.3f}" for seconds in times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    print(f"{'':32}{'first call, s':>15}{'Adjoin, ms':>12}{'rival, ms':>12}{'XLA, ms':>12}")
    for name in parser.parse_args().cases:
        for shape in CASES[name][-1]:
            print(row(name, shape), flush=True)


if __name__ == "__main__":
    main()
