"""Functions of `scipy.special` that are other spellings of those in `gc.special`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import graphc as gc
from graphc import special
from graphc_runtime.errors import UnsupportedError

__all__ = ["cosm1", "iv", "ive", "jn", "jv"]


def cosm1(x: Any) -> Any:
    return -2 * gc.sin(gc.asarray(x) / 2) ** 2


def _of_order(name: str, *functions: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    def function(order: Any, x: Any) -> Any:
        if isinstance(order, gc.Array) or np.ndim(order) or order not in (0, 1):
            raise UnsupportedError(
                f"scipy.special.{name}: graphc has only the orders 0 and 1, got {order!r}; "
                "use the recurrence in the order."
            )
        return functions[int(order)](x)

    return function


iv, ive = _of_order("iv", special.i0, special.i1), _of_order("ive", special.i0e, special.i1e)
jv = jn = _of_order("jv", special.j0, special.j1)
