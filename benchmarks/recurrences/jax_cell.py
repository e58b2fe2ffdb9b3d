"""The yardstick's lstm_peephole with its gradient under `jax.jit`: as an Adjoin function, and as `lax.scan`.

    python -m benchmarks.recurrences.jax_cell

Needs jax. Each contender runs in a process of its own, with an empty cache, so that neither's idle threads slow the
other. A ratio above 1 means faster than `lax.scan`.
"""

import os
import statistics
import sys
import tempfile
import time

import jax
import numpy as np

import adjoin
from benchmarks.harness.processes import in_new_process
from benchmarks.yardstick import cases, with_adjoin, with_jax

CASE = "lstm_peephole"
SECONDS = 2
TOLERANCE = 1e-4  # ‖ours − XLA's‖ / ‖XLA's‖, for the output and for each gradient


def measure(contender):
    """The time of the first call, the median time of the later ones, and the output with its gradients."""
    cell = adjoin.jit(getattr(with_adjoin, CASE)) if contender == "adjoin" else getattr(with_jax, CASE)

    @jax.jit
    def step(head, *inputs):
        output, pull_back = jax.vjp(cell, *inputs)
        return [output, *pull_back(head)]

    rng = np.random.default_rng(0)
    inputs = cases.BY_NAME[CASE].make(rng)
    shape = jax.eval_shape(getattr(with_jax, CASE), *inputs).shape
    args = jax.device_put([rng.standard_normal(shape, dtype=np.float32), *inputs])

    def timed():
        start = time.perf_counter()
        jax.block_until_ready(step(*args))
        return time.perf_counter() - start

    first, times = timed(), []
    while len(times) < 5 or sum(times) < SECONDS:
        times.append(timed())
    return first, statistics.median(times), jax.device_get(step(*args))


def in_own_process(contender):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ADJOIN_CACHE_DIR"] = folder
        return in_new_process(measure, contender)


def main():
    measured = {contender: in_own_process(contender) for contender in ("lax.scan", "adjoin")}
    _, baseline, wanted = measured["lax.scan"]
    print(f"{CASE:14} {'first call':>12} {'later calls':>12} {'ratio':>7}")
    for contender, (first, later, results) in measured.items():
        error = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(results, wanted, strict=True)])
        if not error < TOLERANCE:
            sys.exit(f"{contender} differs from lax.scan by {error:.1e}")
        print(f"{contender:14} {first:10.2f} s {later * 1e3:9.2f} ms {baseline / later:6.2f}×")


if __name__ == "__main__":
    main()
