"""The tails that are incomplete gamma or beta functions, with logarithms that do not underflow.

Far from the bulk, such a tail is a product of powers over a continued fraction, of which a few
terms give every digit.
"""

import math
from typing import Any, NamedTuple

from graphc import special
from graphc.functions.elementwise import log, where
from graphc.stats.forms import Form, log_of

FAR = 1e-200  # some 30 standard deviations out
PAIRS = 5  # of terms in a continued fraction


class Tail(NamedTuple):
    probability: Any
    far_logarithm: Any  # right only where the probability is below `FAR`

    def logarithm(self, complement: Any) -> Any:
        is_far = (self.probability < FAR) & (self.far_logarithm > -math.inf)
        return where(is_far, self.far_logarithm, log_of(self.probability, complement))


class FromTails(Form):
    def tails(self, x: Any) -> tuple[Tail, Tail]:
        """Up to x, and beyond it."""
        raise NotImplementedError

    def cdf(self, x: Any) -> Any:
        return self.tails(x)[0].probability

    def sf(self, x: Any) -> Any:
        return self.tails(x)[1].probability

    def logcdf(self, x: Any) -> Any:
        lower, upper = self.tails(x)
        return lower.logarithm(upper.probability)

    def logsf(self, x: Any) -> Any:
        lower, upper = self.tails(x)
        return upper.logarithm(lower.probability)


def gamma_tails(a: Any, x: Any) -> tuple[Tail, Tail]:
    powers = special.xlogy(a, x) - x - special.gammaln(a)
    fraction = x - a + (2 * PAIRS + 1)
    for k in range(PAIRS, 0, -1):
        fraction = x - a + (2 * k - 1) + k * (a - k) / fraction
    return (
        Tail(special.gammainc(a, x), powers - log(a * _fraction(a, x, 0.0))),
        Tail(special.gammaincc(a, x), powers - log(fraction)),
    )


def beta_tails(a: Any, b: Any, x: Any) -> tuple[Tail, Tail]:
    return (
        Tail(special.betainc(a, b, x), far_log_betainc(a, b, x, 1 - x)),
        Tail(special.betaincc(a, b, x), far_log_betainc(b, a, 1 - x, x)),
    )


def far_log_betainc(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """`rest` is `1 - x`, with its own digits."""
    powers = a * log_of(x, rest) + b * log_of(rest, x) - special.betaln(a, b)
    return powers - log(a * _fraction(a, b * x, x))


def _fraction(a: Any, product: Any, x: Any) -> Any:
    """That of `betainc(a, b, x)`, given `b * x`. With an x of 0 it is `gammainc(a, product)`'s."""
    value = 1.0
    for m in reversed(range(PAIRS)):
        even = (m + 1) * (product - (m + 1) * x) / ((a + (2 * m + 1)) * (a + (2 * m + 2)))
        odd = (a + m) * (product + (a + m) * x) / ((a + 2 * m) * (a + (2 * m + 1)))
        value = 1 - odd / (1 + even / value)
    return value
