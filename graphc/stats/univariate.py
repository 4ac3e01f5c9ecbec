"""SciPy's methods of a distribution of one variable, made from the record of its standard form.

Here are the arguments, `loc` and `scale`, the values outside the support, and the NaN of invalid
parameters. A formula's value outside the support is discarded, so it adds nothing to a derivative.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from graphc import ir
from graphc.functions.creation import asarray
from graphc.functions.elementwise import floor, log, sqrt, where
from graphc.functions.shapes import broadcast_arrays
from graphc.random.continuous import nan_unless
from graphc.stats.calls import evaluate, lacking, refuse
from graphc.stats.forms import Form, Symmetric
from graphc.tracing import Array
from graphc.tracing.operands import common_shape
from graphc_runtime.errors import ArgumentError

Method = Callable[..., Any]


@dataclass
class Placed:
    """A standard form, moved and stretched. Its methods are SciPy's, on Arrays."""

    form: Any
    loc: Any
    scale: Any = 1.0

    def is_valid(self) -> Any:
        return self.form.is_valid() & (self.scale > 0)

    def pdf(self, x: Any) -> Any:
        z = (x - self.loc) / self.scale
        return self._within(z, self.form.density(z) / self.scale, 0.0)

    def logpdf(self, x: Any) -> Any:
        z = (x - self.loc) / self.scale
        return self._within(z, self.form.log_density(z) - log(self.scale), -math.inf)

    def cdf(self, x: Any) -> Any:
        return self._tail(self.form.cdf, x, 0.0, 1.0)

    def sf(self, x: Any) -> Any:
        return self._tail(self.form.sf, x, 1.0, 0.0)

    def logcdf(self, x: Any) -> Any:
        return self._tail(self.form.logcdf, x, -math.inf, 0.0)

    def logsf(self, x: Any) -> Any:
        return self._tail(self.form.logsf, x, 0.0, -math.inf)

    def ppf(self, q: Any) -> Any:
        return self._quantile(self.form.ppf(q), q, *self._quantile_ends())

    def isf(self, q: Any) -> Any:
        return self._quantile(self.form.isf(q), q, *reversed(self._quantile_ends()))

    def mean(self) -> Any:
        return self.form.mean() * self.scale + self.loc

    def var(self) -> Any:
        return self.form.var() * self.scale * self.scale

    def std(self) -> Any:
        return sqrt(self.form.var()) * self.scale

    def entropy(self) -> Any:
        return self.form.entropy() + log(self.scale)

    def lowest(self) -> Any:
        return self.form.support()[0] * self.scale + self.loc

    def highest(self) -> Any:
        return self.form.support()[1] * self.scale + self.loc

    def _within(self, z: Any, value: Any, outside: float) -> Any:
        if isinstance(self.form, Symmetric):
            return value
        low, high = self.form.support()
        is_outside = (z <= low) | (z >= high) if self.form.is_open else (z < low) | (z > high)
        return where(is_outside & self.is_valid(), outside, value)

    def _tail(self, formula: Method, x: Any, below: float, above: float) -> Any:
        z, (low, high), is_valid = (x - self.loc) / self.scale, self.form.support(), self.is_valid()
        return where((z <= low) & is_valid, below, where((z >= high) & is_valid, above, formula(z)))

    def _quantile_ends(self) -> tuple[Any, Any]:
        return self.form.support()  # type: ignore[no-any-return]

    def _quantile(self, z: Any, q: Any, at_zero: Any, at_one: Any) -> Any:
        # The ends are exact, and keep the formula's slopes.
        exact, z = broadcast_arrays(where(q == 0, at_zero, where(q == 1, at_one, z)), z)
        z = Array(ir.SURROGATE(exact._node, z._node))
        return nan_unless((q >= 0) & (q <= 1), z * self.scale + self.loc)


class PlacedOnIntegers(Placed):
    """Likewise for a form on the integers, which has no scale."""

    def pmf(self, k: Any) -> Any:
        return self._within(k - self.loc, self.form.density(k - self.loc), 0.0)

    def logpmf(self, k: Any) -> Any:
        return self._within(k - self.loc, self.form.log_density(k - self.loc), -math.inf)

    def _within(self, z: Any, value: Any, outside: float) -> Any:
        low, high = self.form.support()
        is_outside = (z < low) | (z > high) | (floor(z) < z)
        return where(is_outside & self.is_valid(), outside, value)

    def _tail(self, formula: Method, x: Any, below: float, above: float) -> Any:
        k, (low, high), is_valid = floor(x - self.loc), self.form.support(), self.is_valid()
        return where((k < low) & is_valid, below, where((k >= high) & is_valid, above, formula(k)))

    def _quantile_ends(self) -> tuple[Any, Any]:
        low, high = self.form.support()
        return low - 1, high


def _method(method: str, *point: str) -> Method:
    """The public method that takes the `point`, if it has one, and then the parameters."""

    def call(self: "Univariate", *args: Any, **kwargs: Any) -> Any:
        return self._evaluate(method, point, args, kwargs)

    call.__name__ = call.__qualname__ = method
    return call


@dataclass(frozen=True)
class Univariate:
    """Its methods take the shape parameters, then `loc` and `scale`. A call with those alone
    freezes it."""

    name: str
    form: type[Form] = field(repr=False)

    _placed: ClassVar[type[Placed]] = Placed
    _defaults: ClassVar[dict[str, float]] = {"loc": 0.0, "scale": 1.0}

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        self._bind(self.name, (), args, kwargs)
        return Frozen(self, args, kwargs)

    mean, var, std, entropy = map(_method, ["mean", "var", "std", "entropy"])
    ppf, isf = _method("ppf", "q"), _method("isf", "q")
    rvs, fit, nnlf = map(lacking, ["rvs", "fit", "nnlf"])
    stats, moment, expect = map(lacking, ["stats", "moment", "expect"])

    def median(self, *args: Any, **kwargs: Any) -> Any:
        return self.ppf(0.5, *args, **kwargs)

    def interval(self, confidence: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        """The ends between which this much of the probability lies, with equal tails."""
        confidence = asarray(confidence, float)
        low, high = (nan_unless(confidence >= 0, (1 + side * confidence) / 2) for side in (-1, 1))
        return self.ppf(low, *args, **kwargs), self.ppf(high, *args, **kwargs)

    def support(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(self._evaluate(end, (), args, kwargs) for end in ("lowest", "highest"))

    @cached_property
    def _shapes(self) -> list[str]:
        return [shape.name for shape in dataclasses.fields(self.form)]

    def _bind(self, name: str, point: tuple[str, ...], args: Any, kwargs: Any) -> list[Any]:
        """The values of the point, the shape parameters, and `loc` and `scale`, in that order."""
        either = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature(
            [inspect.Parameter(key, either) for key in (*point, *self._shapes)]
            + [inspect.Parameter(key, either, default=x) for key, x in self._defaults.items()]
        )
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{name}: expected {signature}; {error}.") from None
        bound.apply_defaults()
        return list(bound.args)

    def _evaluate(self, method: str, point: tuple[str, ...], args: Any, kwargs: Any) -> Any:
        name, needed = f"{self.name}.{method}", "ppf" if method == "isf" else method
        if needed in ("ppf", "entropy") and not hasattr(self.form, needed):
            refuse(self.name, method)

        def formula(*arrays: Any) -> Any:
            common_shape(arrays, name)  # for its error
            first, last = len(point), len(point) + len(self._shapes)
            placed = self._placed(self.form(*arrays[first:last]), *arrays[last:])
            value = nan_unless(placed.is_valid(), getattr(placed, method)(*arrays[:first]))
            return broadcast_arrays(value, *arrays)[0]

        return evaluate(formula, name, self._bind(name, point, args, kwargs))


class Continuous(Univariate):
    pdf, logpdf = _method("pdf", "x"), _method("logpdf", "x")
    cdf, logcdf = _method("cdf", "x"), _method("logcdf", "x")
    sf, logsf = _method("sf", "x"), _method("logsf", "x")


class Discrete(Univariate):
    _placed = PlacedOnIntegers
    _defaults: ClassVar[dict[str, float]] = {"loc": 0.0}

    pmf, logpmf = _method("pmf", "k"), _method("logpmf", "k")
    cdf, logcdf = _method("cdf", "k"), _method("logcdf", "k")
    sf, logsf = _method("sf", "k"), _method("logsf", "k")


def _of_point(method: str) -> Method:
    def call(self: "Frozen", *point: Any, **named: Any) -> Any:
        if len(point) + len(named) != 1 or not named.keys() <= {"x", "k", "q", "confidence"}:
            raise ArgumentError(
                f"{self.name}.{method}: expected only the point, since the parameters are frozen."
            )
        return getattr(self.dist, method)(*point, *named.values(), *self.args, **self.kwds)

    return call


def _of_parameters(method: str) -> Method:
    return lambda self: getattr(self.dist, method)(*self.args, **self.kwds)


@dataclass(frozen=True, eq=False)
class Frozen:
    """A distribution with its parameters, which its methods then do not take. It is a tree."""

    dist: Univariate = field(metadata={"static": True})
    args: tuple[Any, ...]
    kwds: dict[str, Any]

    @property
    def name(self) -> str:
        return self.dist.name

    pdf, logpdf, pmf, logpmf = map(_of_point, ["pdf", "logpdf", "pmf", "logpmf"])
    cdf, logcdf, sf, logsf = map(_of_point, ["cdf", "logcdf", "sf", "logsf"])
    ppf, isf, interval = map(_of_point, ["ppf", "isf", "interval"])
    mean, var, std = map(_of_parameters, ["mean", "var", "std"])
    median, entropy, support = map(_of_parameters, ["median", "entropy", "support"])
    rvs, stats, moment, expect = map(lacking, ["rvs", "stats", "moment", "expect"])
