"""NumPy's ufuncs on Arrays: plain calls, `out=`, and the methods such as `reduce` and `at`."""

from typing import Any

import numpy as np

from graphc.arrays.array import INTERNALS, Array, find, is_weak
from graphc.arrays.assignment import assign
from graphc_runtime.errors import UnsupportedError

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_REDUCTIONS |= {"logical_or": "any", "logical_and": "all"}
_ACCUMULATIONS = {"add": "cumsum", "multiply": "cumprod"}


def apply_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    name = ufunc.__name__
    out = inputs[0] if method == "at" else kwargs.pop("out", (None,))[0]
    if out is not None and (not isinstance(out, Array) or is_weak(out)):
        raise UnsupportedError(
            f"{name}: cannot store an Array in a NumPy array; "
            "write `a = a + x`, or start from `gc.zeros`."
        )
    if (name, method) == ("add", "at"):
        return assign(inputs[0], inputs[1], inputs[2], adds=True)
    if out is not None and method != "at":
        return out._store(name, apply_ufunc(ufunc, method, *inputs, **kwargs))
    if method == "accumulate" and name in _ACCUMULATIONS:
        return find(_ACCUMULATIONS[name])(*inputs, **{"axis": 0, **kwargs})
    if method == "reduce" and name in _REDUCTIONS:
        return find(_REDUCTIONS[name])(*inputs, **{"axis": 0, **kwargs})
    if method == "outer":
        a, b = inputs
        return find(name)(find("asarray")(a)[(..., *[None] * np.ndim(b))], b, **kwargs)
    return find(name if method == "__call__" else f"{name}.{method}")(*inputs, **kwargs)


INTERNALS["ufunc"] = apply_ufunc
