"""SciPy's distributions, frozen or not, as those of `graphc.stats`.

For one that graphc lacks, SciPy's own formulas are traced: the methods such as `_logpdf`, by which
a subclass of `rv_continuous` or `rv_discrete` is defined.
"""

import functools
import inspect
import sys
from typing import Any

import numpy as np
from scipy.stats import rv_continuous, rv_discrete

import graphc as gc
from graphc import stats
from graphc.adapters.scipy_special import cosm1
from graphc.interception.refusals import naming_the_callee
from graphc.tracing.registry import FUNCTIONS
from graphc.tracing.unsupported import Untraceable

FUNCTIONS["cosm1"] = cosm1  # SciPy's formula for von Mises' calls it as a ufunc

# The attributes in which a frozen distribution of several variables keeps its parameters.
_PARAMETERS = {
    "multivariate_normal": ("mean", "cov", "allow_singular"),
    "dirichlet": ("alpha",),
    "multinomial": ("n", "p"),
}
# Each method's values below and above the support.
_OUTSIDE = {"pdf": (0.0, 0.0), "cdf": (0.0, 1.0), "sf": (1.0, 0.0), "pmf": (0.0, 0.0)}
_OUTSIDE |= {"logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)}
_OUTSIDE |= dict.fromkeys(["logpdf", "logpmf"], (-np.inf, -np.inf))


def _unfrozen(distribution: Any) -> Any:
    return distribution.dist if hasattr(distribution, "kwds") else distribution


def name_of(distribution: Any) -> str:
    return type(_unfrozen(distribution)).__name__.removesuffix("_gen").removesuffix("_frozen")


def method(distribution: Any, name: str) -> Any:
    """What takes the place of SciPy's method."""
    family, general = name_of(distribution), _unfrozen(distribution)
    own: Any = _Formulas(general)
    if family in stats.__all__ and type(general).__module__.startswith("scipy."):
        own = getattr(stats, family)
    if general is not distribution:
        own = own(*distribution.args, **distribution.kwds)
    elif family in _PARAMETERS and type(general).__name__.endswith("_frozen"):
        own = own(*(getattr(general, key) for key in _PARAMETERS[family]))
    return getattr(own, "__call__" if name == "freeze" else name, None) or _refuse(general, name)


def _refuse(distribution: Any, name: str) -> Any:
    raise Untraceable(
        f"scipy.stats.{name_of(distribution)}.{name}: graphc does not have it; use one of "
        "`dir(gc.stats)`, or write its formula with `gc.special`."
    )


class _Formulas:
    """A distribution of SciPy's, with the parameters that it was frozen with, if any."""

    def __init__(self, distribution: Any, args: Any = (), kwds: Any = None) -> None:
        self.dist, self.args, self.kwds = distribution, args, kwds or {}

    def __call__(self, *args: Any, **kwds: Any) -> "_Formulas":
        return _Formulas(self.dist, args, kwds)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        usual = [getattr(base, name, None) for base in (rv_continuous, rv_discrete)]
        if name not in _OUTSIDE or getattr(type(self.dist), name, "") not in usual:
            return _refuse(self.dist, name)
        return functools.partial(self._evaluate, name)

    def _evaluate(self, name: str, /, *args: Any, **kwds: Any) -> Any:
        x = args[0] if args else kwds.pop("x" if "x" in kwds else "k")
        shapes, loc, scale = self.dist._parse_args(*args[1:], *self.args, **kwds, **self.kwds)
        x, loc, scale, *shapes = (gc.asarray(v, float) for v in (x, loc, scale, *shapes))
        z, *shapes = gc.broadcast_arrays((x - loc) / scale, *shapes)
        with naming_the_callee(f"scipy.stats.{name_of(self.dist)}.{name}"):
            value = self._standard(name, z, shapes)
            is_valid = self._is_valid(shapes) & (scale > 0)
        if name.endswith("pdf"):
            value = value / scale if name == "pdf" else value - np.log(scale)
        return value * gc.where(is_valid & (z == z), 1.0, np.nan)

    def _standard(self, name: str, z: Any, shapes: list[Any]) -> Any:
        (low, high), (below, above) = self.dist._get_support(*shapes), _OUTSIDE[name]
        is_discrete, formula = isinstance(self.dist, rv_discrete), getattr(self.dist, f"_{name}")
        if name in ("logcdf", "logsf") and formula.__func__ is getattr(rv_continuous, f"_{name}"):
            formula = functools.partial(self._log_tail, name)  # SciPy's needs the median's value
        if name.endswith("pdf"):
            return gc.where(self.dist._support_mask(z, *shapes), formula(z, *shapes), below)
        if name.endswith("pmf"):
            is_inside = (low <= z) & (z <= high) & self.dist._nonzero(z, *shapes)
            return gc.where(is_inside, formula(z, *shapes), below)
        is_below = z < low if is_discrete else z <= low
        return gc.where(is_below, below, gc.where(z >= high, above, formula(z, *shapes)))

    def _log_tail(self, name: str, *args: Any) -> Any:
        tails = self.dist._cdf(*args), self.dist._sf(*args)
        own, other = tails if name == "logcdf" else tails[::-1]
        return gc.where(own < 0.5, np.log(own), np.log1p(-other))

    def _is_valid(self, shapes: list[Any]) -> Any:
        """The usual test, that all are positive, converts them to NumPy's arrays."""
        if type(self.dist)._argcheck is rv_continuous._argcheck:
            return functools.reduce(np.logical_and, (x > 0 for x in shapes), True)
        return gc.asarray(self.dist._argcheck(*shapes), bool)


def generator(distribution: Any, args: Any, kwargs: Any) -> Any:
    """What a call of `rvs` draws from: a generator or a seed."""
    given = inspect.signature(distribution.rvs).bind(*args, **kwargs).arguments
    chosen = given.get("random_state", kwargs.get("random_state"))
    if chosen is sys.modules["numpy.random"]:
        return chosen.mtrand._rand
    return distribution.random_state if chosen is None else chosen
