"""Random numbers as functions of a key, with the stream of JAX's `PRNGKey`."""

from adjoin.numpy.calls import publish
from adjoin.random.distributions import bernoulli, bits, categorical, exponential, gumbel, normal, randint, uniform
from adjoin.random.keys import fold_in, key, split
from adjoin.random.samples import choice, permutation

__all__ = [
    "bernoulli", "bits", "categorical", "choice", "exponential", "fold_in", "gumbel", "key", "normal", "permutation",
    "randint", "split", "uniform",
]  # fmt: skip

publish(globals())
