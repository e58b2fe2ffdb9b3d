"""NumPy's functions on tensors: the array API standard, and the everyday names beyond it."""

# isort: off
# fmt: off
from adjoin.language.functions import (
    abs, acos, acosh, asin, asinh, atan, atan2, atanh, ceil, copysign, cos, cosh, exp, exp2, expm1, floor, fmod, hypot,
    isfinite, isinf, isnan, log, log10, log1p, log2, negative, power, sin, sinh, sqrt, tan, tanh, trunc,
)
from adjoin.numpy.arithmetic import (
    add, bitwise_and, bitwise_or, bitwise_xor, clip, divide, divmod, equal, floor_divide, fmax, fmin, greater,
    greater_equal, invert, left_shift, less, less_equal, logical_and, logical_not, logical_or, logical_xor, maximum,
    minimum, multiply, not_equal, positive, reciprocal, remainder, right_shift, sign, square, subtract, where,
)
from adjoin.numpy.complex_parts import angle, conj, imag, iscomplex, isreal, real
from adjoin.numpy.creation import (
    arange, array, asarray, astype, copy, eye, from_dlpack, full, full_like, identity, ones, ones_like, zeros,
    zeros_like,
)
from adjoin.numpy.cumulative import cumprod, cumsum, cumulative_prod, cumulative_sum
from adjoin.numpy.datatypes import (
    bfloat16, bool, can_cast, complex128, complex64, complexfloating, dtype, finfo, float16, float32, float64, floating,
    iinfo, inexact, int16, int32, int64, int8, integer, isdtype, issubdtype, number, promote_types, result_type, uint16,
    uint32, uint64, uint8,
)
from adjoin.numpy.elementwise import cbrt, deg2rad, fabs, float_power, heaviside, logaddexp, logaddexp2, rad2deg, sinc
from adjoin.numpy.grids import (
    blackman, c_, fromfunction, geomspace, hamming, hanning, indices, ix_, linspace, logspace, meshgrid, mgrid, ogrid,
    r_,
)
from adjoin.numpy.inspection import (
    broadcast_shapes, e, errstate, euler_gamma, inf, iscomplexobj, isrealobj, isscalar, nan, ndarray, ndim, newaxis, pi,
    shape, size,
)
from adjoin.numpy.joining import (
    append, array_split, block, column_stack, concatenate, dsplit, dstack, hsplit, hstack, split, stack, unstack,
    vsplit, vstack,
)
from adjoin.numpy.layout import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_to, expand_dims, flip, fliplr, flipud,
    matrix_transpose, moveaxis, ravel, reshape, rot90, sliding_window_view, squeeze, swapaxes, transpose,
)
from adjoin.numpy.matrices import (
    diag, diag_indices, diagflat, diagonal, fill_diagonal, trace, tri, tril, tril_indices, triu, triu_indices, vander,
)
from adjoin.numpy.padding import pad
from adjoin.numpy.products import cross, dot, inner, kron, matmul, matvec, outer, tensordot, vdot, vecdot, vecmat
from adjoin.numpy.quantiles import median, nanmedian, nanpercentile, nanquantile, percentile, quantile
from adjoin.numpy.reductions import all, any, argmax, argmin, count_nonzero, max, mean, min, prod, sum
from adjoin.numpy.repetition import delete, insert, repeat, roll, tile
from adjoin.numpy.rounding import (
    allclose, array_equal, isclose, isneginf, isposinf, modf, nan_to_num, nextafter, rint, round, signbit,
)
from adjoin.numpy.searching import (
    argwhere, bincount, digitize, flatnonzero, histogram, histogram_bin_edges, interp, isin, nonzero, searchsorted,
)
from adjoin.numpy.selection import (
    choose, piecewise, put_along_axis, ravel_multi_index, select, take, take_along_axis, unravel_index,
)
from adjoin.numpy.signals import convolve, correlate, diff, gradient, polyval, trapezoid, unwrap
from adjoin.numpy.sorting import argpartition, argsort, lexsort, partition, sort
from adjoin.numpy.statistics import (
    average, corrcoef, cov, nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmin, nanprod, nanstd,
    nansum, nanvar, ptp, std, var,
)
from adjoin.numpy.summation import einsum
from adjoin.numpy.inspection import __array_namespace_info__ as __array_namespace_info__
from adjoin.numpy import calls, fft, linalg, missing, ufuncs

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
around = round
radians = deg2rad
degrees = rad2deg
asanyarray = ascontiguousarray = asarray
fix = trunc
bool_ = bool

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "all", "allclose", "amax", "amin", "angle", "any", "append", "arange",
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argpartition",
    "argsort", "argwhere", "around", "array", "array_equal", "array_split", "asanyarray", "asarray",
    "ascontiguousarray", "asin", "asinh", "astype", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d",
    "average", "bfloat16", "bincount", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "blackman", "block", "bool", "bool_", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "c_", "can_cast", "cbrt", "ceil", "choose", "clip", "column_stack", "complex64",
    "complex128", "complexfloating", "concat", "concatenate", "conj", "conjugate", "convolve", "copy", "copysign",
    "corrcoef", "correlate", "cos", "cosh", "count_nonzero", "cov", "cross", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "deg2rad", "degrees", "delete", "diag", "diag_indices", "diagflat", "diagonal", "diff",
    "digitize", "divide", "divmod", "dot", "dsplit", "dstack", "dtype", "e", "einsum", "empty", "empty_like", "equal",
    "errstate", "euler_gamma", "exp", "exp2", "expand_dims", "expm1", "eye", "fabs", "fft", "fill_diagonal", "finfo",
    "fix", "flatnonzero", "flip", "fliplr", "flipud", "float16", "float32", "float64", "float_power", "floating",
    "floor", "floor_divide", "fmax", "fmin", "fmod", "from_dlpack", "fromfunction", "full", "full_like", "geomspace",
    "gradient", "greater", "greater_equal", "hamming", "hanning", "heaviside", "histogram", "histogram_bin_edges",
    "hsplit", "hstack", "hypot", "identity", "iinfo", "imag", "indices", "inexact", "inf", "inner", "insert", "int8",
    "int16", "int32", "int64", "integer", "interp", "invert", "isclose", "iscomplex", "iscomplexobj", "isdtype",
    "isfinite", "isin", "isinf", "isnan", "isneginf", "isposinf", "isreal", "isrealobj", "isscalar", "issubdtype",
    "ix_", "kron", "left_shift", "less", "less_equal", "lexsort", "linalg", "linspace", "log", "log1p", "log2", "log10",
    "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "logspace", "matmul",
    "matrix_transpose", "matvec", "max", "maximum", "mean", "median", "meshgrid", "mgrid", "min", "minimum", "mod",
    "modf", "moveaxis", "multiply", "nan", "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax",
    "nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar",
    "ndarray", "ndim", "negative", "newaxis", "nextafter", "nonzero", "not_equal", "number", "ogrid", "ones",
    "ones_like", "outer", "pad", "partition", "percentile", "permute_dims", "pi", "piecewise", "polyval", "positive",
    "pow", "power", "prod", "promote_types", "ptp", "put_along_axis", "quantile", "r_", "rad2deg", "radians", "ravel",
    "ravel_multi_index", "real", "reciprocal", "remainder", "repeat", "reshape", "result_type", "right_shift", "rint",
    "roll", "rot90", "round", "searchsorted", "select", "shape", "sign", "signbit", "sin", "sinc", "sinh", "size",
    "sliding_window_view", "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "swapaxes",
    "take", "take_along_axis", "tan", "tanh", "tensordot", "tile", "trace", "transpose", "trapezoid", "tri", "tril",
    "tril_indices", "triu", "triu_indices", "true_divide", "trunc", "uint8", "uint16", "uint32", "uint64",
    "unravel_index", "unstack", "unwrap", "vander", "var", "vdot", "vecdot", "vecmat", "vsplit", "vstack", "where",
    "zeros", "zeros_like",
]
# fmt: on

calls.publish(globals())
ufuncs.add_methods(globals())
__getattr__ = missing.explainer(__name__, __all__)
__array_api_version__ = "2025.12"
