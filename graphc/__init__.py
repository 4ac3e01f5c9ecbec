"""graphc: a compiler for differentiable array graphs. This namespace is the public interface."""

# ruff: noqa: F403
import builtins as _builtins
import importlib as _importlib
import typing as _typing
from types import ModuleType as _ModuleType

from numpy import (
    bool_ as bool_,
    complex64 as complex64,
    complex128 as complex128,
    e as e,
    float32 as float32,
    float64 as float64,
    inf as inf,
    int32 as int32,
    int64 as int64,
    nan as nan,
    newaxis as newaxis,
    pi as pi,
)

from graphc.api.branches import *
from graphc.api.checkpointing import *
from graphc.api.compilation import *
from graphc.api.control import *
from graphc.api.custom_rules import *
from graphc.api.graphs import *
from graphc.api.higher_order import *
from graphc.api.implicit import *
from graphc.api.jit import *
from graphc.api.mapping import *
from graphc.api.transforms import *
from graphc.api.vectorizing import *
from graphc.functions import (  # noqa: F401 (they only register rules and methods)
    complex_functions as _complex_functions,
    ufuncs as _ufuncs,
)
from graphc.functions.convolution import *
from graphc.functions.creation import *
from graphc.functions.cumulative import *
from graphc.functions.debugging import *
from graphc.functions.differences import *
from graphc.functions.elementwise import *
from graphc.functions.indexing import *
from graphc.functions.interpolation import *
from graphc.functions.logic import *
from graphc.functions.manipulation import *
from graphc.functions.mathematical import *
from graphc.functions.matrices import *
from graphc.functions.nan_functions import *
from graphc.functions.polynomials import *
from graphc.functions.products import *
from graphc.functions.quantiles import *
from graphc.functions.reductions import *
from graphc.functions.searching import *
from graphc.functions.shapes import *
from graphc.functions.sorting import *
from graphc.functions.statistics import *
from graphc.symbolic import *
from graphc.tracing import Array as Array
from graphc_runtime.components import Components as Components
from graphc_runtime.cuda.array import DeviceArray as DeviceArray, to_device as to_device
from graphc_runtime.errors import *
from graphc_runtime.raveling import ravel_tree as ravel_tree
from graphc_runtime.trees import tree_leaves as tree_leaves, tree_map as tree_map

__version__ = "0.1.0"

# Imported when they are first used, since few programs need them all.
_LIBRARIES = [
    "fft",
    "linalg",
    "nn",
    "optim",
    "random",
    "signal",
    "solvers",
    "sparse",
    "special",
    "stats",
]
_IN_LIBRARIES = {"i0": "special", "polyfit": "linalg.fitting"}

if _typing.TYPE_CHECKING:  # a type checker cannot compute the names below, and would see no other
    from graphc import (
        fft as fft,
        linalg as linalg,
        nn as nn,
        optim as optim,
        random as random,
        signal as signal,
        solvers as solvers,
        sparse as sparse,
        special as special,
        stats as stats,
    )
    from graphc.linalg.fitting import polyfit as polyfit
    from graphc.special import i0 as i0
else:

    def __getattr__(name):
        if name in _IN_LIBRARIES:
            return getattr(_importlib.import_module(f"graphc.{_IN_LIBRARIES[name]}"), name)
        if name not in _LIBRARIES:
            raise AttributeError(f"module 'graphc' has no attribute {name!r}")
        return _importlib.import_module(f"graphc.{name}")

    def __dir__():
        return sorted({*globals(), *_LIBRARIES, *_IN_LIBRARIES})

    # Without `random` and the names of builtins, which `from graphc import *` would shadow.
    __all__ = ["linalg", "nn", "optim", "solvers", "sparse", "special", *_IN_LIBRARIES] + [
        name
        for name, value in globals().items()
        if not (name.startswith("_") or hasattr(_builtins, name) or isinstance(value, _ModuleType))
    ]
