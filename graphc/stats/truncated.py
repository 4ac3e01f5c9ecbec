"""The normal distribution between two bounds, which may be infinite or lie far in a tail."""

import math
from dataclasses import dataclass
from typing import Any

from graphc import special
from graphc.functions.elementwise import exp, expm1, isinf, log, log1p, where
from graphc.functions.mathematical import logaddexp
from graphc.stats.continuous import NORMAL, ROOT_2
from graphc.stats.forms import Form
from graphc.stats.univariate import Continuous


@dataclass
class TruncatedNormal(Form):
    a: Any
    b: Any

    def __post_init__(self) -> None:
        # An infinite bound is a constant, though it was computed as `(inf - loc) / scale`.
        self.a = where(self.a == -math.inf, -math.inf, self.a)
        self.b = where(self.b == math.inf, math.inf, self.b)

    def is_valid(self) -> Any:
        return self.a < self.b

    def support(self) -> tuple[Any, Any]:
        return self.a, self.b

    def log_density(self, x: Any) -> Any:
        return NORMAL.log_density(x) - _log_mass(self.a, self.b)

    def cdf(self, x: Any) -> Any:
        return exp(self._log_share(self.a, x))

    def sf(self, x: Any) -> Any:
        return exp(self._log_share(x, self.b))

    def logcdf(self, x: Any) -> Any:
        return where(self.cdf(x) < 0.5, self._log_share(self.a, x), log1p(-self.sf(x)))

    def logsf(self, x: Any) -> Any:
        return where(self.sf(x) < 0.5, self._log_share(x, self.b), log1p(-self.cdf(x)))

    def ppf(self, q: Any) -> Any:
        return self._quantile(log(q), log1p(-q))

    def isf(self, q: Any) -> Any:
        return self._quantile(log1p(-q), log(q))

    def mean(self) -> Any:
        return self.density(self.a) - self.density(self.b)

    def var(self) -> Any:
        mean = self.mean()
        low, high = (where(isinf(x), 0.0, (x - mean) * self.density(x)) for x in self.support())
        return 1 + low - high

    def _log_share(self, low: Any, high: Any) -> Any:
        return _log_mass(low, high) - _log_mass(self.a, self.b)

    def _quantile(self, log_below: Any, log_above: Any) -> Any:
        """By the smaller of the whole normal distribution's two tails."""
        mass = _log_mass(self.a, self.b)
        lower = logaddexp(NORMAL.logcdf(self.a), log_below + mass)
        upper = logaddexp(NORMAL.logsf(self.b), log_above + mass)
        x = special.ndtri_exp(where(lower < upper, lower, upper))
        return where(lower < upper, x, -x)


def _log_mass(a: Any, b: Any) -> Any:
    """The logarithm of the standard normal probability between a and b. An interval on the right
    is mirrored, and one that comes near 0 takes `erf`, which keeps its digits there."""
    low, high = where(a > 0, -b, a), where(a > 0, -a, b)
    top = special.log_ndtr(high)
    in_tail = top + log(-expm1(special.log_ndtr(low) - top))
    central = log((special.erf(high / ROOT_2) - special.erf(low / ROOT_2)) / 2)
    return where(high < -0.5, in_tail, central)


truncnorm = Continuous("truncnorm", TruncatedNormal)
