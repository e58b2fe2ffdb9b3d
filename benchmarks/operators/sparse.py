"""A sparse matrix in CSR form times a vector, beside SciPy's, which has one thread and checks no index.

python -m benchmarks.operators.sparse
"""

import functools

import numpy as np
import scipy.sparse

import adjoin
from adjoin import te
from benchmarks.operators.linalg import fastest

CASES = [(100_000, 5, "float64"), (100_000, 20, "float64"), (100_000, 20, "float32"), (10_000, 200, "float64")]


@adjoin.jit
def product(starts, columns, values, x):
    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[k] * x[columns[k]], axis=k)

    return te.compute((starts.shape[0] - 1,), row)


def main():
    rng = np.random.default_rng(0)
    print(f"{'rows':>8}{'in each':>9}{'':10}{'Adjoin, ms':>12}{'SciPy, ms':>12}")
    for rows, each, dtype in CASES:
        matrix = scipy.sparse.random_array((rows, rows), density=each / rows, format="csr", dtype=dtype, rng=rng)
        x = rng.standard_normal(rows, dtype)
        ours = functools.partial(product, matrix.indptr, matrix.indices, matrix.data, x)
        theirs = functools.partial(matrix.dot, x)
        np.testing.assert_allclose(ours(), theirs(), atol=100 * each * np.finfo(dtype).eps)
        print(f"{rows:8}{each:9}{dtype:>10}" + "".join(f"{fastest(one) * 1e3:12.2f}" for one in (ours, theirs)))


if __name__ == "__main__":
    main()
