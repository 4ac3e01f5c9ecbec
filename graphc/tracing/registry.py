"""The library's functions by their NumPy names, as NumPy's protocols ask for them.

`graphc.functions` and the other namespaces enter their functions here. An Array's operators and
methods mean NumPy's functions, and find them in the same way.
"""

import importlib
from collections.abc import Callable
from typing import Any

from graphc.tracing.unsupported import unsupported

FUNCTIONS: dict[str, Callable[..., Any]] = {}
_LIBRARIES = ("special", "linalg.fitting", "fft")  # which `import graphc` leaves until needed


def has(name: str) -> bool:
    for library in _LIBRARIES:
        if name in FUNCTIONS:
            break
        importlib.import_module(f"graphc.{library}")
    return name in FUNCTIONS


def find(name: str, spelling: str | None = None) -> Callable[..., Any]:
    if name not in FUNCTIONS and not has(name):
        raise unsupported(spelling or name, FUNCTIONS)
    return FUNCTIONS[name]
