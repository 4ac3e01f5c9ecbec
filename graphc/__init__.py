"""graphc: a compiler for differentiable array graphs. This namespace is the public interface."""

# ruff: noqa: F401, F403
import builtins as _builtins
from types import ModuleType as _ModuleType

from numpy import bool_, e, float32, float64, inf, int32, int64, nan, newaxis, pi

from graphc import linalg, nn, optim, special
from graphc.api.compilation import Compiled, compile
from graphc.api.control import cond, scan, while_loop
from graphc.api.custom_rules import custom_jvp
from graphc.api.graphs import adjoint, constant, input, tangent, variable
from graphc.api.higher_order import hvp, laplacian, taylor
from graphc.api.jit import jit
from graphc.api.mapping import vmap
from graphc.api.transforms import grad, hessian, jacobian, jvp, stop_gradient, value_and_grad, vjp
from graphc.arrays import Array
from graphc.arrays.arranging import *
from graphc.arrays.creation import *
from graphc.arrays.curves import *
from graphc.arrays.elementwise import *
from graphc.arrays.formulas import *
from graphc.arrays.indexing import *
from graphc.arrays.matrices import *
from graphc.arrays.missing import *
from graphc.arrays.positions import *
from graphc.arrays.products import *
from graphc.arrays.quantiles import *
from graphc.arrays.reductions import *
from graphc.arrays.running import *
from graphc.arrays.shapes import *
from graphc.arrays.sorting import *
from graphc.arrays.summaries import *
from graphc.symbolic import from_sympy, to_sympy
from graphc_runtime.components import Components
from graphc_runtime.cuda.array import DeviceArray, to_device
from graphc_runtime.errors import (
    ArgumentError,
    AxisError,
    CompilerError,
    DeviceError,
    DTypeError,
    FormatError,
    GraphcError,
    IndexingError,
    LimitError,
    NaNError,
    NotScalarError,
    OptionError,
    OutOfMemoryError,
    PartError,
    RangeError,
    ShapeError,
    TracingError,
    TreeError,
    UnsupportedError,
)
from graphc_runtime.raveling import ravel_tree
from graphc_runtime.trees import tree_map

__version__ = "0.1.0"

# Without the names of builtins, so that `from graphc import *` does not shadow `sum` or `input`.
__all__ = ["linalg", "nn", "optim", "special"] + [
    name
    for name, value in globals().items()
    if not (name.startswith("_") or hasattr(_builtins, name) or isinstance(value, _ModuleType))
]
