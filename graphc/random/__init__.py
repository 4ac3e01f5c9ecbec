"""Random numbers from a counter-based generator, with the names of `jax.random`."""

from graphc.random.continuous import exponential, multivariate_normal, normal, uniform
from graphc.random.discrete import bernoulli, bits, categorical, choice, permutation, randint
from graphc.random.quantiles import beta, dirichlet, gamma, loggamma, truncated_normal
from graphc.random.streams import fold_in, key, split

# fmt: off
__all__ = [
    "bernoulli", "beta", "bits", "categorical", "choice", "dirichlet", "exponential", "fold_in",
    "gamma", "key", "loggamma", "multivariate_normal", "normal", "permutation", "randint", "split",
    "truncated_normal", "uniform",
]
# fmt: on
