"""NumPy's functions on tensors: the array API standard, and the everyday names beyond it."""

# isort: off
# fmt: off
from adjoin.language.functions import (
    acos, acosh, asin, asinh, atan, atan2, atanh, ceil, copysign, cos, cosh, exp, exp2, expm1, floor, fmod, hypot,
    isfinite, isinf, isnan, log, log10, log1p, log2, negative, power, sign, sin, sinh, sqrt, tan, tanh, trunc,
)
from adjoin.numpy.arithmetic import (
    add, bitwise_and, bitwise_or, bitwise_xor, clip, divide, divmod, equal, floor_divide, fmax, fmin, greater,
    greater_equal, invert, left_shift, less, less_equal, logical_and, logical_not, logical_or, logical_xor, maximum,
    minimum, multiply, not_equal, positive, reciprocal, remainder, right_shift, square, subtract, where,
)
from adjoin.numpy.complex_parts import abs, angle, conj, imag, real
from adjoin.numpy.creation import (
    arange, array, asarray, astype, copy, eye, from_dlpack, full, full_like, identity, ones, ones_like, zeros,
    zeros_like,
)
from adjoin.numpy.cumulative import cumprod, cumsum, cumulative_prod, cumulative_sum
from adjoin.numpy.elementwise import logaddexp
from adjoin.numpy.joining import concatenate, split, stack
from adjoin.numpy.layout import (
    broadcast_to, expand_dims, flip, matrix_transpose, moveaxis, ravel, reshape, squeeze, swapaxes, transpose,
)
from adjoin.numpy.matrices import diag, diagonal, trace, tri, tril, triu
from adjoin.numpy.padding import pad
from adjoin.numpy.products import cross, dot, inner, kron, matmul, matvec, outer, tensordot, vdot, vecdot, vecmat
from adjoin.numpy.reductions import all, any, argmax, argmin, count_nonzero, max, mean, min, prod, sum
from adjoin.numpy.selection import take
from adjoin.numpy.summation import einsum
from adjoin.numpy import calls, linalg

# Other names for the same functions.
absolute = abs
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
pow = power
mod = remainder
true_divide = divide
bitwise_invert = bitwise_not = invert
bitwise_left_shift = left_shift
bitwise_right_shift = right_shift
conjugate = conj
concat = concatenate
permute_dims = transpose
amax = max
amin = min
empty = zeros
empty_like = zeros_like
asanyarray = ascontiguousarray = asarray
fix = trunc

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "all", "amax", "amin", "angle", "any", "arange", "arccos", "arccosh",
    "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "array", "asanyarray", "asarray",
    "ascontiguousarray", "asin", "asinh", "astype", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "broadcast_to", "ceil",
    "clip", "concat", "concatenate", "conj", "conjugate", "copy", "copysign", "cos", "cosh", "count_nonzero", "cross",
    "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diag", "diagonal", "divide", "divmod", "dot", "einsum",
    "empty", "empty_like", "equal", "exp", "exp2", "expand_dims", "expm1", "eye", "fix", "flip", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "from_dlpack", "full", "full_like", "greater", "greater_equal", "hypot",
    "identity", "imag", "inner", "invert", "isfinite", "isinf", "isnan", "kron", "left_shift", "less", "less_equal",
    "linalg", "log", "log1p", "log2", "log10", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "matmul", "matrix_transpose", "matvec", "max", "maximum", "mean", "min", "minimum", "mod", "moveaxis", "multiply",
    "negative", "not_equal", "ones", "ones_like", "outer", "pad", "permute_dims", "positive", "pow", "power", "prod",
    "ravel", "real", "reciprocal", "remainder", "reshape", "right_shift", "sign", "sin", "sinh", "split", "sqrt",
    "square", "squeeze", "stack", "subtract", "sum", "swapaxes", "take", "tan", "tanh", "tensordot", "trace",
    "transpose", "tri", "tril", "triu", "true_divide", "trunc", "vdot", "vecdot", "vecmat", "where", "zeros",
    "zeros_like",
]
# fmt: on

calls.publish(globals())
