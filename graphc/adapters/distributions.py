"""SciPy's distributions, frozen or not, as those of `graphc.stats`."""

import inspect
import sys
from typing import Any

from graphc import stats
from graphc.tracing.unsupported import Untraceable

# The attributes in which a frozen distribution of several variables keeps its parameters.
_PARAMETERS = {
    "multivariate_normal": ("mean", "cov", "allow_singular"),
    "dirichlet": ("alpha",),
    "multinomial": ("n", "p"),
}


def name_of(distribution: Any) -> str:
    kind = type(getattr(distribution, "dist", distribution))
    return kind.__name__.removesuffix("_gen").removesuffix("_frozen")


def method(distribution: Any, name: str) -> Any:
    """graphc's method in place of SciPy's. A subclass of the user's has none."""
    family, general = name_of(distribution), getattr(distribution, "dist", distribution)
    is_known = family in getattr(stats, "__all__", ()) and type(general).__module__[:6] == "scipy."
    own = getattr(stats, family) if is_known else None
    if own and general is not distribution:
        own = own(*distribution.args, **distribution.kwds)
    elif own and type(general).__name__.endswith("_frozen"):
        own = own(*(getattr(general, key) for key in _PARAMETERS[family]))
    name = "__call__" if name == "freeze" else name
    if own is None or not hasattr(own, name):
        spelling = f"scipy.stats.{family}.{name}".removesuffix(".__call__")
        raise Untraceable(
            f"{spelling}: graphc does not have it; use one of `dir(gc.stats)`, or write its "
            "formula with `gc.special`."
        )
    return getattr(own, name)


def generator(distribution: Any, args: Any, kwargs: Any) -> Any:
    """What a call of `rvs` draws from: a generator or a seed."""
    given = inspect.signature(distribution.rvs).bind(*args, **kwargs).arguments
    chosen = given.get("random_state", kwargs.get("random_state"))
    if chosen is sys.modules["numpy.random"]:
        return chosen.mtrand._rand
    return distribution.random_state if chosen is None else chosen
