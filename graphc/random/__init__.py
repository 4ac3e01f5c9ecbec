"""Random numbers from a counter-based generator, with the names of `jax.random`."""

from graphc.random.continuous import exponential, multivariate_normal, normal, uniform
from graphc.random.discrete import bernoulli, bits, categorical, choice, permutation, randint
from graphc.random.streams import fold_in, key, split

# fmt: off
__all__ = [
    "bernoulli", "bits", "categorical", "choice", "exponential", "fold_in", "key",
    "multivariate_normal", "normal", "permutation", "randint", "split", "uniform",
]
# fmt: on
