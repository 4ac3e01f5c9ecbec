"""The records of the distributions on the integers."""

import math
from dataclasses import dataclass
from typing import Any

from graphc import special
from graphc.functions.elementwise import ceil, exp, expm1, floor, log, log1p, maximum, where
from graphc.stats.forms import Form
from graphc.stats.tails import FromTails, Tail, beta_tails, gamma_tails
from graphc.stats.univariate import Discrete


@dataclass
class Bernoulli(Form):
    p: Any

    def is_valid(self) -> Any:
        return (self.p >= 0) & (self.p <= 1)

    def support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def density(self, x: Any) -> Any:
        return x * self.p + (1 - x) * (1 - self.p)

    def log_density(self, x: Any) -> Any:
        return where(x == 0, log1p(-self.p), x * log(self.p))

    def cdf(self, x: Any) -> Any:
        return self.density(x)

    def sf(self, x: Any) -> Any:
        return self.density(1 - x)

    def ppf(self, q: Any) -> Any:
        return where(q > 1 - self.p, 1.0, 0.0)

    def isf(self, q: Any) -> Any:
        return where(q < self.p, 1.0, 0.0)

    def mean(self) -> Any:
        return self.p

    def var(self) -> Any:
        return self.p * (1 - self.p)

    def entropy(self) -> Any:
        return special.entr(self.p) - special.xlog1py(1 - self.p, -self.p)


@dataclass
class Binomial(FromTails):
    n: Any
    p: Any

    def is_valid(self) -> Any:
        return (self.n >= 0) & (floor(self.n) == self.n) & (self.p >= 0) & (self.p <= 1)

    def support(self) -> tuple[Any, Any]:
        return 0.0, self.n

    def log_density(self, x: Any) -> Any:
        n, p = self.n, self.p
        ways = special.gammaln(n + 1) - (special.gammaln(x + 1) + special.gammaln(n - x + 1))
        return ways + special.xlogy(x, p) + special.xlog1py(n - x, -p)

    def tails(self, x: Any) -> tuple[Tail, Tail]:
        return beta_tails(x + 1, self.n - x, self.p)[::-1]

    def mean(self) -> Any:
        return self.n * self.p

    def var(self) -> Any:
        return self.n * self.p * (1 - self.p)


@dataclass
class NegativeBinomial(FromTails):
    n: Any
    p: Any

    def is_valid(self) -> Any:
        return (self.n > 0) & (self.p > 0) & (self.p <= 1)

    def log_density(self, x: Any) -> Any:
        n, p = self.n, self.p
        ways = special.gammaln(n + x) - special.gammaln(x + 1) - special.gammaln(n)
        return ways + n * log(p) + special.xlog1py(x, -p)

    def tails(self, x: Any) -> tuple[Tail, Tail]:
        return beta_tails(self.n, x + 1, self.p)

    def mean(self) -> Any:
        return self.n * (1 - self.p) / self.p

    def var(self) -> Any:
        return self.mean() / self.p


@dataclass
class Geometric(Form):
    p: Any

    def is_valid(self) -> Any:
        return (self.p > 0) & (self.p <= 1)

    def support(self) -> tuple[Any, Any]:
        return 1.0, math.inf

    def log_density(self, x: Any) -> Any:
        return special.xlog1py(x - 1, -self.p) + log(self.p)

    def logsf(self, x: Any) -> Any:
        return x * log1p(-self.p)

    def cdf(self, x: Any) -> Any:
        return -expm1(self.logsf(x))

    def sf(self, x: Any) -> Any:
        return exp(self.logsf(x))

    def ppf(self, q: Any) -> Any:
        k = ceil(log1p(-q) / log1p(-self.p))  # which rounding may have put one too high
        return maximum(where(self.cdf(k - 1) >= q, k - 1, k), 1)

    def isf(self, q: Any) -> Any:
        k = ceil(log(q) / log1p(-self.p))
        return maximum(where(self.sf(k - 1) <= q, k - 1, k), 1)

    def mean(self) -> Any:
        return 1 / self.p

    def var(self) -> Any:
        return (1 - self.p) / self.p**2


@dataclass
class Poisson(FromTails):
    mu: Any

    def is_valid(self) -> Any:
        return self.mu >= 0

    def log_density(self, x: Any) -> Any:
        return special.xlogy(x, self.mu) - special.gammaln(x + 1) - self.mu

    def tails(self, x: Any) -> tuple[Tail, Tail]:
        return gamma_tails(x + 1, self.mu)[::-1]

    def mean(self) -> Any:
        return self.mu

    var = mean


bernoulli = Discrete("bernoulli", Bernoulli)
binom = Discrete("binom", Binomial)
geom = Discrete("geom", Geometric)
nbinom = Discrete("nbinom", NegativeBinomial)
poisson = Discrete("poisson", Poisson)
