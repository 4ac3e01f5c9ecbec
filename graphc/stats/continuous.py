"""The records of the distributions on intervals of the line."""

import math
from dataclasses import dataclass
from typing import Any

from graphc import special
from graphc.functions.elementwise import (
    absolute,
    arctan2,
    exp,
    expm1,
    hypot,
    log,
    log1p,
    tan,
    where,
)
from graphc.random.continuous import nan_unless
from graphc.stats.forms import Form, Symmetric
from graphc.stats.tails import FromTails, Tail, beta_tails, far_log_betainc, gamma_tails
from graphc.stats.univariate import Continuous

LOG_2, LOG_ROOT_TAU, ROOT_2 = math.log(2), math.log(math.tau) / 2, math.sqrt(2)
SERIES_RATIO, SERIES_TERMS = 1 / 64, 11  # each term of t's series is at most this part of the last


class Normal(Symmetric):
    def log_density(self, x: Any) -> Any:
        return -0.5 * (x * x) - LOG_ROOT_TAU

    def cdf(self, x: Any) -> Any:
        return special.ndtr(x)

    def logcdf(self, x: Any) -> Any:
        return special.log_ndtr(x)

    def ppf(self, q: Any) -> Any:
        return special.ndtri(q)

    def var(self) -> Any:
        return 1.0

    def entropy(self) -> Any:
        return LOG_ROOT_TAU + 0.5


NORMAL = Normal()


class Laplace(Symmetric):
    def log_density(self, x: Any) -> Any:
        return -absolute(x) - LOG_2

    def cdf(self, x: Any) -> Any:
        tail = 0.5 * exp(where(x > 0, -x, x))
        return where(x > 0, 1 - tail, tail)

    def logcdf(self, x: Any) -> Any:
        return where(x > 0, log1p(-0.5 * exp(-x)), x - LOG_2)

    def ppf(self, q: Any) -> Any:
        return where(q > 0.5, -log(2 * (1 - q)), log(2 * q))

    def var(self) -> Any:
        return 2.0

    def entropy(self) -> Any:
        return 1 + LOG_2


class Logistic(Symmetric):
    def log_density(self, x: Any) -> Any:
        left = where(x > 0, -x, x)
        return left - 2 * log1p(exp(left))

    def cdf(self, x: Any) -> Any:
        return special.expit(x)

    def logcdf(self, x: Any) -> Any:
        return special.log_expit(x)

    def ppf(self, q: Any) -> Any:
        return special.logit(q)

    def var(self) -> Any:
        return math.pi**2 / 3

    def entropy(self) -> Any:
        return 2.0


class Cauchy(Symmetric):
    def log_density(self, x: Any) -> Any:
        return -2 * log(hypot(1, x)) - math.log(math.pi)

    def cdf(self, x: Any) -> Any:
        return arctan2(1, -x) / math.pi

    def ppf(self, q: Any) -> Any:
        tail = -1 / tan(math.pi * where(q > 0.5, q - 1, q))
        return where(absolute(q - 0.5) < 0.25, tan(math.pi * (q - 0.5)), tail)

    def mean(self) -> Any:
        return math.nan

    var = mean

    def entropy(self) -> Any:
        return math.log(4 * math.pi)


@dataclass
class Student(Symmetric):
    df: Any

    def log_density(self, x: Any) -> Any:
        df = self.df
        value = self._log_peak() - (df + 1) / 2 * log1p(x * x / df)
        return where(df == math.inf, NORMAL.log_density(x), value)

    def cdf(self, x: Any) -> Any:
        tail, (is_central, middle) = self._beyond(x).probability, self._around_zero(x)
        value = where(is_central, 0.5 + middle, where(x > 0, 1 - tail, tail))
        return where(self.df == math.inf, NORMAL.cdf(x), value)

    def logcdf(self, x: Any) -> Any:
        tail, (is_central, middle) = self._beyond(x), self._around_zero(x)
        value = where(x > 0, log1p(-tail.probability), tail.logarithm(1 - tail.probability))
        value = where(is_central, log(0.5 + middle), value)
        return where(self.df == math.inf, NORMAL.logcdf(x), value)

    def mean(self) -> Any:
        return where(self.df > 1, 0.0, math.inf)

    def var(self) -> Any:
        return nan_unless(self.df > 1, where(self.df > 2, 1 + 2 / (self.df - 2), math.inf))

    def _log_peak(self) -> Any:
        return -special.betaln(self.df / 2, 0.5) - 0.5 * log(self.df)

    def _beyond(self, x: Any) -> Tail:
        """The tail on the side of x, from the end of the beta function that keeps more digits."""
        half, ratio = self.df / 2, x * x / self.df
        inner, outer = ratio / (1 + ratio), 1 / (1 + ratio)
        both = where(
            ratio < 1, special.betaincc(0.5, half, inner), special.betainc(half, 0.5, outer)
        )
        return Tail(both / 2, far_log_betainc(half, 0.5, outer, inner) - LOG_2)

    def _around_zero(self, x: Any) -> tuple[Any, Any]:
        """Whether x is near 0, where a function of `x * x` has no derivatives, and the integral of
        the density's series from 0 to x."""
        ratio, series = x * x / self.df, 1 / (2 * SERIES_TERMS + 1)
        for k in reversed(range(SERIES_TERMS)):
            series = 1 / (2 * k + 1) - series * ratio * (((self.df + 1) / 2 + k) / (k + 1))
        return ratio * (self.df + 1) < SERIES_RATIO, x * exp(self._log_peak()) * series


class Uniform(Form):
    def support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def log_density(self, x: Any) -> Any:
        return 0.0 * x  # which keeps a NaN

    def density(self, x: Any) -> Any:
        return 0.0 * x + 1

    def cdf(self, x: Any) -> Any:
        return x

    def sf(self, x: Any) -> Any:
        return 1 - x

    ppf, isf = cdf, sf

    def mean(self) -> Any:
        return 0.5

    def var(self) -> Any:
        return 1 / 12

    def entropy(self) -> Any:
        return 0.0


class Exponential(Form):
    def log_density(self, x: Any) -> Any:
        return -x

    logsf = log_density

    def cdf(self, x: Any) -> Any:
        return -expm1(self.logsf(x))

    def sf(self, x: Any) -> Any:
        return exp(self.logsf(x))

    def ppf(self, q: Any) -> Any:
        return -log1p(-q)

    def isf(self, q: Any) -> Any:
        return -log(q)

    def mean(self) -> Any:
        return 1.0

    var = entropy = mean


@dataclass
class Weibull(Form):
    c: Any

    def log_density(self, x: Any) -> Any:
        return log(self.c) + special.xlogy(self.c - 1, x) - x**self.c

    def logsf(self, x: Any) -> Any:
        return -(x**self.c)

    def logcdf(self, x: Any) -> Any:
        return Tail(self.cdf(x), self.c * log(x)).logarithm(self.sf(x))

    def cdf(self, x: Any) -> Any:
        return -expm1(self.logsf(x))

    def sf(self, x: Any) -> Any:
        return exp(self.logsf(x))

    def ppf(self, q: Any) -> Any:
        return (-log1p(-q)) ** (1 / self.c)

    def isf(self, q: Any) -> Any:
        return (-log(q)) ** (1 / self.c)

    def mean(self) -> Any:
        return special.gamma(1 + 1 / self.c)

    def var(self) -> Any:
        return special.gamma(1 + 2 / self.c) - self.mean() ** 2


class HalfCauchy(Form):
    def log_density(self, x: Any) -> Any:
        return Cauchy().log_density(x) + LOG_2

    def cdf(self, x: Any) -> Any:
        return arctan2(x, 1) * (2 / math.pi)

    def sf(self, x: Any) -> Any:
        return 2 * Cauchy().sf(x)

    def ppf(self, q: Any) -> Any:
        return where(q < 0.5, tan(math.pi / 2 * q), self.isf(1 - q))

    def isf(self, q: Any) -> Any:
        return Cauchy().isf(q / 2)

    def mean(self) -> Any:
        return math.inf

    var = mean

    def entropy(self) -> Any:
        return math.log(2 * math.pi)


class HalfNormal(Form):
    def log_density(self, x: Any) -> Any:
        return NORMAL.log_density(x) + LOG_2

    def cdf(self, x: Any) -> Any:
        return special.erf(x / ROOT_2)

    def sf(self, x: Any) -> Any:
        return 2 * special.ndtr(-x)

    def logsf(self, x: Any) -> Any:
        return where(x < 0.5, log1p(-self.cdf(x)), special.log_ndtr(-x) + LOG_2)

    def ppf(self, q: Any) -> Any:
        return ROOT_2 * special.erfinv(q)

    def isf(self, q: Any) -> Any:
        return -special.ndtri(q / 2)

    def mean(self) -> Any:
        return math.sqrt(2 / math.pi)

    def var(self) -> Any:
        return 1 - 2 / math.pi

    def entropy(self) -> Any:
        return NORMAL.entropy() - LOG_2


@dataclass
class LogNormal(Form):
    s: Any

    is_open = True

    def log_density(self, x: Any) -> Any:
        return NORMAL.log_density(log(x) / self.s) - log(x) - log(self.s)

    def cdf(self, x: Any) -> Any:
        return NORMAL.cdf(log(x) / self.s)

    def sf(self, x: Any) -> Any:
        return NORMAL.sf(log(x) / self.s)

    def logcdf(self, x: Any) -> Any:
        return NORMAL.logcdf(log(x) / self.s)

    def logsf(self, x: Any) -> Any:
        return NORMAL.logsf(log(x) / self.s)

    def ppf(self, q: Any) -> Any:
        return exp(self.s * special.ndtri(q))

    def isf(self, q: Any) -> Any:
        return exp(-self.s * special.ndtri(q))

    def mean(self) -> Any:
        return exp(self.s**2 / 2)

    def var(self) -> Any:
        return exp(self.s**2) * expm1(self.s**2)

    def entropy(self) -> Any:
        return NORMAL.entropy() + log(self.s)


@dataclass
class Gamma(FromTails):
    a: Any

    def log_density(self, x: Any) -> Any:
        return special.xlogy(self.a - 1, x) - x - special.gammaln(self.a)

    def tails(self, x: Any) -> tuple[Tail, Tail]:
        return gamma_tails(self.a, x)

    def mean(self) -> Any:
        return self.a

    var = mean


@dataclass
class ChiSquared(FromTails):
    df: Any

    def log_density(self, x: Any) -> Any:
        return Gamma(self.df / 2).log_density(x / 2) - LOG_2

    def tails(self, x: Any) -> tuple[Tail, Tail]:
        return gamma_tails(self.df / 2, x / 2)

    def mean(self) -> Any:
        return self.df

    def var(self) -> Any:
        return 2 * self.df


@dataclass
class InverseGamma(FromTails):
    a: Any

    is_open = True

    def log_density(self, x: Any) -> Any:
        return -(self.a + 1) * log(x) - special.gammaln(self.a) - 1 / x

    def tails(self, x: Any) -> tuple[Tail, Tail]:
        return gamma_tails(self.a, 1 / x)[::-1]

    def mean(self) -> Any:
        return where(self.a > 1, 1 / (self.a - 1), math.inf)

    def var(self) -> Any:
        return where(self.a > 2, self.mean() ** 2 / (self.a - 2), math.inf)


@dataclass
class Beta(FromTails):
    a: Any
    b: Any

    def support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def log_density(self, x: Any) -> Any:
        powers = special.xlogy(self.a - 1, x) + special.xlog1py(self.b - 1, -x)
        return powers - special.betaln(self.a, self.b)

    def tails(self, x: Any) -> tuple[Tail, Tail]:
        return beta_tails(self.a, self.b, x)

    def mean(self) -> Any:
        return self.a / (self.a + self.b)

    def var(self) -> Any:
        total = self.a + self.b
        return self.a * self.b / (total**2 * (total + 1))


beta = Continuous("beta", Beta)
cauchy = Continuous("cauchy", Cauchy)
chi2 = Continuous("chi2", ChiSquared)
expon = Continuous("expon", Exponential)
gamma = Continuous("gamma", Gamma)
halfcauchy = Continuous("halfcauchy", HalfCauchy)
halfnorm = Continuous("halfnorm", HalfNormal)
invgamma = Continuous("invgamma", InverseGamma)
laplace = Continuous("laplace", Laplace)
logistic = Continuous("logistic", Logistic)
lognorm = Continuous("lognorm", LogNormal)
norm = Continuous("norm", Normal)
t = Continuous("t", Student)
uniform = Continuous("uniform", Uniform)
weibull_min = Continuous("weibull_min", Weibull)
