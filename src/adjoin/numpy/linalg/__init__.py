"""Linear algebra, as in `numpy.linalg`."""

from adjoin.numpy import calls, missing
from adjoin.numpy.layout import matrix_transpose
from adjoin.numpy.linalg.determinants import det, slogdet
from adjoin.numpy.linalg.elimination import inv, solve, tensorinv, tensorsolve
from adjoin.numpy.linalg.householder import qr
from adjoin.numpy.linalg.norms import matrix_norm, norm, vector_norm
from adjoin.numpy.linalg.products import cross, diagonal, matrix_power, multi_dot, outer, trace
from adjoin.numpy.linalg.triangular import cho_solve, cholesky, solve_triangular
from adjoin.numpy.products import matmul, tensordot, vecdot

__all__ = [
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

calls.publish(globals())
__getattr__ = missing.explainer(__name__, __all__)
