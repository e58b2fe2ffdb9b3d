"""Special functions, under SciPy's names."""

from adjoin.language.functions import erf, erfc
from adjoin.language.functions import sigmoid as expit
from adjoin.special.elementwise import digamma, erfinv, gammaln, i0e, i1e, log_ndtr, logit, ndtr, ndtri, xlogy

psi = digamma  # the name of SciPy's ufunc

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "expit", "gammaln", "i0e", "i1e", "log_ndtr", "logit", "ndtr", "ndtri", "psi",
    "xlogy",
]  # fmt: skip
