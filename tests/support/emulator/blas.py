"""cublasGemmStridedBatchedEx, with the checks that its documentation lists and those of the memory that it reaches."""

import ctypes

import numpy as np

from adjoin.ir import dtypes
from tests.support.emulator.errors import KernelError

# The dtype of both operands, and those that the result may then have.
RESULTS = {
    "float16": ("float16", "float32"),
    "bfloat16": ("bfloat16", "float32"),
    "float32": ("float32",),
    "float64": ("float64",),
}


def multiply(gemm, a, b, c, memory):
    if gemm.a.dtype != gemm.b.dtype or gemm.c.dtype not in RESULTS.get(gemm.a.dtype, ()):
        raise KernelError(f"cuBLAS does not multiply {gemm.a.dtype} by {gemm.b.dtype} into {gemm.c.dtype}")
    if min(gemm.m, gemm.n, gemm.k, gemm.batch) < 1:
        raise KernelError(f"a product has an extent below 1: {gemm}")
    if gemm.c.transposed:
        raise KernelError("cuBLAS cannot transpose its result")
    left = _view("a", gemm.a, a, (gemm.batch, gemm.m, gemm.k), memory)
    right = _view("b", gemm.b, b, (gemm.batch, gemm.k, gemm.n), memory)
    result = _view("c", gemm.c, c, (gemm.batch, gemm.m, gemm.n), memory)
    if np.shares_memory(result, left) or np.shares_memory(result, right):
        raise KernelError("the result of a product overlaps an operand")
    if gemm.batch > 1 and np.shares_memory(result[:1], result[1:]):
        raise KernelError("the results of a batch of products overlap")
    sums = np.float64 if gemm.c.dtype == "float64" else np.float32
    with np.errstate(all="ignore"):
        result[...] = left.astype(sums) @ right.astype(sums)


def _view(name, matrices, address, shape, memory):
    """The matrices after any transposition, as an array of `shape`."""
    dtype = dtypes.parse(matrices.dtype).numpy
    if matrices.leading < (rows := shape[2 if matrices.transposed else 1]):
        raise KernelError(f"the leading dimension of {name} is {matrices.leading}, below its {rows} rows")
    if address % dtype.itemsize:
        raise KernelError(f"{name} is not aligned to its elements")
    steps = (matrices.batch_stride, *((matrices.leading, 1) if matrices.transposed else (1, matrices.leading)))
    strides = [step * dtype.itemsize for step in steps]
    reaches = [stride * (extent - 1) for stride, extent in zip(strides, shape, strict=True)]
    before, nbytes = -min(reaches[0], 0), sum(map(abs, reaches)) + dtype.itemsize
    memory.require(address - before, nbytes, f"the operand {name} of a product")
    return np.ndarray(shape, dtype, (ctypes.c_char * nbytes).from_address(address - before), before, strides)
