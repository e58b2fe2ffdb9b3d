"""A 1024³ matrix product, scheduled by hand one textbook step at a time, beside the automatic plan.

    python -m benchmarks.operators.hand_matmul [--loops]

A share of 1 is the automatic plan's speed. `--loops` prints the loops after each step.
"""

import argparse
import functools
import timeit

import numpy as np

import adjoin
from adjoin import te

SIZE, ROWS, COLUMNS = 1024, 32, 32
STEPS = ["tile", "vectorize", "pack", "cache_write", "parallel"]


def product(is_packed):
    a, b = (te.placeholder((SIZE, SIZE), name=name) for name in "ab")
    k = te.reduce_axis((0, SIZE), name="k")
    packed = te.compute((SIZE // COLUMNS, SIZE, COLUMNS), lambda p, r, c: b[r, p * COLUMNS + c], name="packed")

    def element(i, j):
        return te.sum(a[i, k] * (packed[j // COLUMNS, k, j % COLUMNS] if is_packed else b[k, j]), axis=k)

    return a, b, packed, te.compute((SIZE, SIZE), element, name="c")


def scheduled(steps):
    a, b, packed, c = product("pack" in steps)
    s = te.create_schedule(c.op)
    if not steps:
        return s, [a, b, c]
    total = s.cache_write(c, "local") if "cache_write" in steps else c
    i_outer, j_outer, i, j = s[c].tile(*c.op.axis, ROWS, COLUMNS)
    if total is not c:
        s[c].vectorize(j)
        s[total].compute_at(s[c], j_outer)
        i, j = s[total].op.axis
    k_outer, k_inner = s[total].split(s[total].op.reduce_axis[0], factor=4)
    s[total].reorder(k_outer, i, k_inner, j)
    if "vectorize" in steps:
        s[total].unroll(k_inner)
        s[total].vectorize(j)
    if "pack" in steps:
        s[packed].vectorize(packed.op.axis[2])
    if "parallel" in steps:
        s[packed].parallel(packed.op.axis[0])
        s[c].parallel(i_outer)
    return s, [a, b, c]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--loops", action="store_true")
    shows_loops = parser.parse_args().loops
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    right, seconds = a.astype(np.float64) @ b, []
    for count, name in enumerate(["automatic", *STEPS]):
        schedule, out = scheduled(STEPS[:count]), np.empty_like(a)
        function = adjoin.build(*schedule)
        seconds.append(min(timeit.repeat(functools.partial(function, a, b, out), number=1, repeat=20)))
        np.testing.assert_allclose(out, right, atol=1e-3)
        print(f"{name:12} {seconds[-1] * 1e3:8.1f} ms   share {seconds[0] / seconds[-1]:.2f}")
        if shows_loops and count:
            print(adjoin.lower(*schedule), end="\n\n")


if __name__ == "__main__":
    main()
