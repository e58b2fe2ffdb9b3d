"""Special functions, under SciPy's names."""

from adjoin.language.functions import erf, erfc
from adjoin.language.functions import sigmoid as expit
from adjoin.numpy.calls import publish
from adjoin.special.elementwise import digamma, erfinv, gammaln, i0e, i1e, log_ndtr, logit, ndtr, ndtri, xlogy
from adjoin.special.logspace import log_softmax, logsumexp, softmax

psi = digamma  # the name of SciPy's ufunc

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "expit", "gammaln", "i0e", "i1e", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "ndtr", "ndtri", "psi", "softmax", "xlogy",
]  # fmt: skip

publish(globals())
