"""Probability distributions, with the names and meanings of `scipy.stats`."""

from graphc.stats.continuous import (
    beta,
    cauchy,
    chi2,
    expon,
    gamma,
    halfcauchy,
    halfnorm,
    invgamma,
    laplace,
    logistic,
    lognorm,
    norm,
    t,
    uniform,
    weibull_min,
)
from graphc.stats.discrete import bernoulli, binom, geom, nbinom, poisson
from graphc.stats.multivariate import dirichlet, multinomial, multivariate_normal
from graphc.stats.truncated import truncnorm

# fmt: off
__all__ = [
    "bernoulli", "beta", "binom", "cauchy", "chi2", "dirichlet", "expon", "gamma", "geom",
    "halfcauchy", "halfnorm", "invgamma", "laplace", "logistic", "lognorm", "multinomial",
    "multivariate_normal", "nbinom", "norm", "poisson", "t", "truncnorm", "uniform", "weibull_min",
]
# fmt: on
