"""The distributions of vectors. Each record is the frozen distribution, and a tree.

Where SciPy raises for a value, as for a covariance that is not positive definite or a point off the
simplex, the result here is NaN.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from graphc import linalg, special
from graphc.functions.creation import asarray, eye, zeros
from graphc.functions.elementwise import absolute, exp, floor, log, sqrt, where
from graphc.functions.matrices import tril
from graphc.functions.shapes import concatenate
from graphc.random.continuous import nan_unless
from graphc.stats.calls import evaluate, lacking
from graphc.stats.continuous import LOG_ROOT_TAU
from graphc.tracing import Array
from graphc.tracing.operands import common_shape
from graphc_runtime.errors import ArgumentError, ShapeError

# SciPy's tolerances: of an eigenvalue and of a distance from the support, as parts of the largest
# eigenvalue, and of the sum of a point on the simplex.
NULL_EIGENVALUE = 1e6 * math.ulp(1.0)
OFF_SUPPORT = 1e3 * NULL_EIGENVALUE
OFF_SIMPLEX = 1e-9


class Multivariate:
    """Its methods take the point, if they have one, and then the parameters. A call with those
    alone freezes it."""

    def __init__(self, name: str, frozen: Any, of_point: str, of_parameters: str) -> None:
        self.name, self._frozen = name, frozen
        for method in of_point.split():
            setattr(self, method, partial(self._at_point, method))
        for method in of_parameters.split():
            setattr(self, method, partial(self._of_parameters, method))

    def __repr__(self) -> str:
        return f"Multivariate(name={self.name!r})"

    def __call__(self, *args: Any, seed: Any = None, **kwargs: Any) -> Any:
        try:
            inspect.signature(self._frozen).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.name}: {error}.") from None
        return self._frozen(*args, **kwargs)

    def _at_point(self, method: str, x: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(self(*args, **kwargs), method)(x)

    def _of_parameters(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self(*args, **kwargs), method)()

    rvs, fit, cdf, logcdf = map(lacking, ["rvs", "fit", "cdf", "logcdf"])


@dataclass(frozen=True, eq=False)
class MultivariateNormal:
    """`spread` is a covariance, whose lower triangle is read, its diagonal, or one variance."""

    centre: Any
    spread: Any
    allow_singular: bool = field(metadata={"static": True})

    name = "multivariate_normal"
    rvs, cdf, logcdf = map(lacking, ["rvs", "cdf", "logcdf"])

    @classmethod
    def of(cls, mean: Any = None, cov: Any = 1.0, allow_singular: bool = False) -> Self:
        return cls(mean, 1.0 if cov is None else cov, allow_singular)

    @property
    def mean(self) -> Any:
        return self._evaluate(lambda mean, cov: mean)

    @property
    def cov(self) -> Any:
        return self._evaluate(lambda mean, cov: _as_matrix(cov, mean.size))

    def logpdf(self, x: Any) -> Any:
        return self._evaluate(self._logpdf, x)

    def pdf(self, x: Any) -> Any:
        return exp(self.logpdf(x))

    def entropy(self) -> Any:
        def formula(mean: Any, cov: Any) -> Any:
            _, log_peak, rank = self._whiten(mean[None] * 0, cov)
            return rank / 2 - log_peak

        return self._evaluate(formula)

    def _evaluate(self, formula: Callable[..., Any], *point: Any) -> Any:
        def on_arrays(mean: Any, cov: Any, *point: Any) -> Any:
            mean = zeros(cov.shape[0] if cov.ndim > 1 else 1) if self.centre is None else mean
            mean = mean.reshape(1) if _is_one(mean.size) else mean
            cov = cov.reshape(()) if _is_one(mean.size) and _is_one(cov.size) else cov
            if mean.ndim != 1 or cov.ndim > 2 or cov._shape != mean._shape * cov.ndim:
                raise ShapeError(
                    f"{self.name}: expected a vector as the mean, and a number, a vector or a "
                    f"square matrix of its size as cov, got {mean!r} and {cov!r}; for several, "
                    "use `gc.vmap`."
                )
            return formula(mean, cov, *point)

        centre = 0.0 if self.centre is None else self.centre
        return evaluate(on_arrays, self.name, [centre, self.spread, *point])

    def _logpdf(self, mean: Any, cov: Any, x: Any) -> Any:
        x = x[..., None] if x.ndim == 1 and _is_one(mean.size) else x
        common_shape([x, mean], self.name)
        offsets = x - mean
        if offsets._shape[-1:] != mean._shape:
            raise ShapeError(f"{self.name}: expected points of size {mean.size}, got {x!r}.")
        sizes = offsets.shape[:-1]
        squares, log_peak, _ = self._whiten(offsets.reshape(math.prod(sizes), mean.size), cov)
        return (log_peak - 0.5 * squares).reshape([n for n in sizes if not _is_one(n)])

    def _whiten(self, offsets: Any, cov: Any) -> tuple[Any, Any, Any]:
        """The rows' squared distances, the logarithm of the density at the mean, and the rank."""
        size = offsets.shape[1]
        if self.allow_singular:
            return _whiten_singular(offsets, _as_matrix(cov, size))
        if cov.ndim == 2:
            return (*_whiten_definite(offsets, cov), size)
        log_peak = -(0.5 * log(cov + zeros(size)) + LOG_ROOT_TAU).sum()
        return (offsets * offsets / cov).sum(1), nan_unless((cov > 0).all(), log_peak), size


def _as_matrix(cov: Any, size: Any) -> Any:
    return cov if cov.ndim == 2 else cov * eye(size)


def _whiten_definite(offsets: Any, cov: Any) -> tuple[Any, Any]:
    factor = linalg.cholesky(cov)
    white = linalg.solve_triangular(factor, offsets.T, lower=True)
    return (white * white).sum(0), -(log(factor.diagonal()) + LOG_ROOT_TAU).sum()


def _whiten_singular(offsets: Any, cov: Any) -> tuple[Any, Any, Any]:
    """The null space is given a variance, whose share is then taken out again. Unlike a formula in
    eigenvectors, this is smooth at repeated eigenvalues."""
    cov, size = tril(cov) + tril(cov, -1).T, cov.shape[0]
    magnitudes = absolute(linalg.eigvalsh(cov))
    largest = magnitudes.max()
    rank = (magnitudes > NULL_EIGENVALUE * largest).sum()
    to_null = eye(size) - cov @ linalg.pinv(cov, rtol=NULL_EIGENVALUE, hermitian=True)
    to_null = where(rank < size, to_null, 0.0)
    variance = where(rank > 0, cov.trace(), 1.0)
    squares, log_peak = _whiten_definite(offsets, cov + variance * (to_null @ to_null.T))
    distance = sqrt(((offsets @ to_null) ** 2).sum(1))
    squares = where((rank < size) & (distance >= OFF_SUPPORT * largest), math.inf, squares)
    return squares, log_peak + (size - rank) * (0.5 * log(variance) + LOG_ROOT_TAU), rank


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """A point's components lie along its first axis, and the last of them may be left out."""

    alpha: Any

    name = "dirichlet"
    rvs = lacking("rvs")

    def logpdf(self, x: Any) -> Any:
        tolerance = max(OFF_SIMPLEX, _rounding(x))

        def formula(alpha: Any, x: Any) -> Any:
            if x.ndim and x._shape[0] + 1 == alpha._shape[0]:
                x = concatenate([x, 1 - x.sum(0, keepdims=True)])
            if x._shape[:1] != alpha._shape:
                raise ShapeError(
                    f"dirichlet: expected {alpha.size} components along the first axis of x, "
                    f"or one less, got {x!r}."
                )
            powers = alpha.reshape(*alpha.shape, *[1] * (x.ndim - 1)) - 1
            is_inside = ((x > 0) | (x == 0) & (powers >= 0)).all(0)
            is_valid = is_inside & (absolute(x.sum(0) - 1) <= tolerance)
            value = nan_unless(is_valid, special.xlogy(powers, x).sum(0) - _log_beta(alpha))
            return value.reshape([n for n in value.shape if not _is_one(n)])

        return self._evaluate(formula, x)

    def pdf(self, x: Any) -> Any:
        return exp(self.logpdf(x))

    def mean(self) -> Any:
        return self._evaluate(lambda alpha: alpha / alpha.sum())

    def var(self) -> Any:
        def formula(alpha: Any) -> Any:
            total = alpha.sum()
            return alpha * (total - alpha) / (total**2 * (total + 1))

        return self._evaluate(formula)

    def entropy(self) -> Any:
        def formula(alpha: Any) -> Any:
            mean_logarithms = special.digamma(alpha) - special.digamma(alpha.sum())
            return _log_beta(alpha) - ((alpha - 1) * mean_logarithms).sum()

        return self._evaluate(formula)

    def _evaluate(self, formula: Callable[..., Any], *point: Any) -> Any:
        def on_arrays(alpha: Any, *point: Any) -> Any:
            if alpha.ndim != 1:
                raise ShapeError(
                    f"dirichlet: expected a vector as alpha, got {alpha!r}; for several, "
                    "use `gc.vmap`."
                )
            return nan_unless((alpha > 0).all(), formula(alpha, *point))

        return evaluate(on_arrays, self.name, [self.alpha, *point])


@dataclass(frozen=True, eq=False)
class Multinomial:
    """The components lie along the last axis. If `p` does not sum to 1, its last is the rest."""

    n: Any
    p: Any

    name = "multinomial"
    rvs, entropy = lacking("rvs"), lacking("entropy")

    def logpmf(self, x: Any) -> Any:
        def formula(n: Any, p: Any, x: Any) -> Any:
            if x._shape[-1:] != p._shape[-1:]:
                raise ShapeError(f"multinomial: expected {p.shape[-1]} counts in a row, got {x!r}.")
            common_shape([x, p, n[..., None]], self.name)
            terms = special.xlogy(x, p) - special.gammaln(x + 1)
            is_outside = ((x < 0) | (floor(x) != x)).any(-1) | (x.sum(-1) != n)
            return where(is_outside, -math.inf, special.gammaln(n + 1) + terms.sum(-1))[..., None]

        return self._evaluate(formula, x)[..., 0][()]

    def pmf(self, x: Any) -> Any:
        return exp(self.logpmf(x))

    def mean(self) -> Any:
        return self._evaluate(lambda n, p: n[..., None] * p)

    def _evaluate(self, formula: Callable[..., Any], *point: Any) -> Any:
        tolerance = _rounding(self.p)

        def on_arrays(n: Any, p: Any, *point: Any) -> Any:
            if not p.ndim:
                raise ShapeError(f"multinomial: expected probabilities along an axis, got {p!r}.")
            rest = 1 - p[..., :-1].sum(-1, keepdims=True)
            last = where(absolute(rest - p[..., -1:]) > tolerance, rest, p[..., -1:])
            n, p = floor(n), concatenate([p[..., :-1], last], -1)
            is_valid = (n >= 0) & ((p >= 0) & (p <= 1)).all(-1)
            return nan_unless(is_valid[..., None], formula(n, p, *point))

        return evaluate(on_arrays, self.name, [self.n, self.p, *point])


def _is_one(size: Any) -> bool:
    """A named size is not, whatever it is in a call."""
    return not isinstance(size, Array) and size == 1


def _log_beta(alpha: Any) -> Any:
    return special.gammaln(alpha).sum() - special.gammaln(alpha.sum())


def _rounding(probabilities: Any) -> float:
    """How far from 1 rounding may leave their sum."""
    return 10 * float(np.finfo(np.promote_types(asarray(probabilities).dtype, np.float32)).eps)


dirichlet = Multivariate(Dirichlet.name, Dirichlet, "logpdf pdf", "mean var entropy")
multinomial = Multivariate(Multinomial.name, Multinomial, "logpmf pmf", "mean entropy")
multivariate_normal = Multivariate(
    MultivariateNormal.name, MultivariateNormal.of, "logpdf pdf", "entropy"
)
