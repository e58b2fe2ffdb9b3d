"""A few rows times matrices that are far larger than the caches, as shares of the memory's bandwidth.

    python -m benchmarks.operators.few_rows [--rows 1 4] [--dtypes float32] [--explain]

The bandwidth is that at which Adjoin adds up the same bytes, in turn with each product.
"""

import argparse
import functools
import timeit

import ml_dtypes  # noqa: F401  (it gives NumPy the name "bfloat16")
import numpy as np

import adjoin

BYTES = 200 << 20
SHAPES = [(768, 3072), (3072, 768), (1000, 5003)]  # terms and columns


def share(memory, rows, shape, dtype, is_transposed, explains):
    size = shape[0] * shape[1]
    flat = memory.view(dtype)
    matrices = [
        flat[at : at + size].reshape(shape[:: -1 if is_transposed else 1]) for at in range(0, len(flat) - size, size)
    ]
    x, product = np.ones((rows, shape[0]), np.float32), adjoin.jit(lambda x, w: x @ (w.T if is_transposed else w))
    assert (product(x, matrices[0]) == shape[0]).all()
    if explains:
        print(product.explain(x, matrices[0]))
    calls = lambda: [product(x, w) for w in matrices], functools.partial(TOTAL, memory.view(np.int32))
    ours, least = np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(5)], axis=0)
    return least / ours * len(matrices) * size / len(flat)


TOTAL = adjoin.jit(lambda x: x.max())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 2, 4, 8])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16", "float16"])
    parser.add_argument("--explain", action="store_true")
    args = parser.parse_args()
    print(f"{'':16}" + "".join(f"{f'{k}×{n}{turned}':>14}" for turned in ("", ", .T") for k, n in SHAPES))
    for dtype in args.dtypes:
        memory = np.ones(BYTES // np.dtype(dtype).itemsize, dtype)
        for rows in args.rows:
            cases = ((shape, dtype, is_transposed) for is_transposed in (False, True) for shape in SHAPES)
            shares = [share(memory, rows, *case, args.explain) for case in cases]
            print(f"{dtype:10}{rows:2} × " + "".join(f"{one:14.0%}" for one in shares), flush=True)


if __name__ == "__main__":
    main()
