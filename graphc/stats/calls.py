"""What the methods of all distributions share: their operands, and the errors of those that lack.

As SciPy's do, they compute in float64 whatever they are given.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from graphc.functions.decorators import from_operations
from graphc.tracing import Array, to_node
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import UnsupportedError

ADVICE = {
    "rvs": "draw with `gc.random`, or pass SciPy's draws in as an argument",
    "fit": "minimise the negative sum of `logpdf` or `logpmf` with `gc.optim.minimize`",
    "nnlf": "take the negative sum of `logpdf` or `logpmf`",
    "stats": "use `mean`, `var` and `std`",
    "moment": "use `mean` and `var`, or integrate with `gc.trapezoid`",
    "expect": "sum over a grid with the weights of `pdf` or `pmf`",
    "entropy": "sum `gc.special.entr` of `pdf` or `pmf` over a grid",
    "ppf": "solve `cdf(x) = q` with `gc.solvers.root`, or pass in SciPy's result for constants",
    "cdf": "average over draws from `gc.random`",
}
ADVICE |= {"isf": ADVICE["ppf"], "logcdf": ADVICE["cdf"]}


def refuse(name: str, method: str) -> NoReturn:
    raise UnsupportedError(f"{name}.{method}: graphc does not have it; {ADVICE[method]}.")


def lacking(method: str) -> Callable[..., NoReturn]:
    """One of SciPy's methods that only says what to use in its place."""
    return lambda self, *args, **kwargs: refuse(self.name, method)


@from_operations
def _stats(formula: Callable[..., Any], name: str, *values: Any) -> Any:
    return formula(*(Array(to_node(x, name, FLOAT64)) for x in values))


def evaluate(formula: Callable[..., Any], name: str, values: Sequence[Any]) -> Any:
    """`formula` of the values as Arrays of float64. It gives NumPy data as any operation does."""
    plain = [np.asarray(x) if hasattr(type(x), "to_numpy") else x for x in values]  # pandas'
    return _stats(formula, name, *plain)
