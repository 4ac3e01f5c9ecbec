"""The record of a distribution of one variable: its standard form, with `loc` 0 and `scale` 1.

A record is a dataclass whose fields are the shape parameters. Its formulas need only be right
within the support and for valid parameters; `univariate.py` does the rest.
"""

import math
from dataclasses import dataclass
from typing import Any

from graphc.functions.elementwise import exp, log, log1p, where


@dataclass
class Form:
    """Beside these, it has `cdf`, `sf`, `mean` and `var`, and may have `ppf`, `isf`, `entropy`."""

    is_open = False  # whether the ends of the support lie outside it

    def is_valid(self) -> Any:
        """By default, whether all shape parameters are positive."""
        result: Any = True
        for shape in vars(self).values():
            result = result & (shape > 0)
        return result

    def support(self) -> tuple[Any, Any]:
        return 0.0, math.inf

    def log_density(self, x: Any) -> Any:
        raise NotImplementedError

    def density(self, x: Any) -> Any:
        return exp(self.log_density(x))

    def cdf(self, x: Any) -> Any:
        raise NotImplementedError

    def sf(self, x: Any) -> Any:
        raise NotImplementedError

    def logcdf(self, x: Any) -> Any:
        return log_of(self.cdf(x), self.sf(x))

    def logsf(self, x: Any) -> Any:
        return log_of(self.sf(x), self.cdf(x))


class Symmetric(Form):
    """On the whole line, with an upper tail that mirrors the lower."""

    def support(self) -> tuple[Any, Any]:
        return -math.inf, math.inf

    def sf(self, x: Any) -> Any:
        return self.cdf(-x)

    def logsf(self, x: Any) -> Any:
        return self.logcdf(-x)

    def isf(self: Any, q: Any) -> Any:
        return -self.ppf(q)

    def mean(self) -> Any:
        return 0.0


def log_of(p: Any, complement: Any) -> Any:
    """The logarithm of a probability, also of one that rounds to 1."""
    return where(p < 0.5, log(p), log1p(-complement))
