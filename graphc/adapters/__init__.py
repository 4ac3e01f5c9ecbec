"""What a call of NumPy's, SciPy's or `math`'s means when an Array is among its arguments.

Most are graphc's function of the same name. The tables here hold those whose meaning differs.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from graphc.adapters import numpy_functions, python_functions


def on_arrays(spellings: list[str], original: Any) -> Callable[..., Any] | None:
    """For a function with these full names, if graphc has something in its place."""
    for spelling in spellings:
        if adapter := _table(spelling.partition(".")[0]).adapter(spelling, original):
            return adapter  # type: ignore[no-any-return]
    return None


def on_data(spelling: str, original: Any) -> Callable[..., Any]:
    """For a call without Arrays. A function or an iterator among its arguments may give some."""
    adapter = numpy_functions.ON_DATA.get(spelling)
    return functools.partial(adapter, original) if adapter else original


@functools.cache
def _table(package: str) -> Any:
    if package == "scipy":
        return importlib.import_module("graphc.adapters.scipy_functions")
    return numpy_functions if package == "numpy" else python_functions
