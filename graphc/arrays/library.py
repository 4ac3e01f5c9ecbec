"""How a builder of nodes becomes a public function.

It gives an Array if it is given one, or inside a trace. Otherwise the node is evaluated at once,
so that a function has one meaning and one set of errors on Arrays and on NumPy data.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, ParamSpec

from graphc import ir
from graphc.arrays.array import FUNCTIONS, Array
from graphc.arrays.operands import IS_EAGER, holds_array
from graphc.arrays.tracing import is_tracing
from graphc.ir import Node
from graphc_runtime.errors import ArgumentError, GraphcError, UnsupportedError

P = ParamSpec("P")

# What NumPy's function gives: a result (a scalar if it has no axes), always an array, or a view
# of the first argument.
Gives = Literal["result", "array", "view"]


def operation(build: Callable[P, Node], *names: str, gives: Gives = "result") -> Callable[P, Any]:
    """The public function, to which NumPy's of the same name or names dispatch."""
    names = names or (build.__name__,)

    @functools.wraps(build)
    def function(*args: Any, **kwargs: Any) -> Any:
        if kwargs.pop("out", None) is not None:
            raise UnsupportedError(f"{names[0]}: `out=` is not supported; use the result.")
        try:
            if is_tracing() or holds_array(args) or holds_array(list(kwargs.values())):
                result = Array(build(*args, **kwargs))
                return as_view(result, args[0]) if gives == "view" and args else result
            return _evaluate(build, args, kwargs, gives)
        except TypeError as error:
            if not isinstance(error, GraphcError):
                _check_arguments(build, names[0], args, kwargs)
            raise

    function.__name__ = function.__qualname__ = names[0]
    FUNCTIONS.update(dict.fromkeys(names, function))
    return function


def creation(build: Callable[P, Node]) -> Callable[P, Any]:
    return operation(build, gives="array")


def view(build: Callable[P, Node]) -> Callable[P, Any]:
    return operation(build, gives="view")


def as_view(result: Array, base: Any) -> Array:
    if isinstance(base, Array) and base.ndim:
        result._view_of = base._view_of or (base, base._value)
    return result


def _evaluate(build: Callable[..., Node], args: Any, kwargs: Any, gives: Gives) -> Any:
    token = IS_EAGER.set(True)
    try:
        node = build(*args, **kwargs)
    finally:
        IS_EAGER.reset(token)
    if not ir.is_computable([node], set(ir.topological([node]))):  # a size was given by its name
        return Array(build(*args, **kwargs))
    (data,) = ir.compute([node])
    return data[()] if gives == "result" and not data.ndim else data


def _check_arguments(build: Callable[..., Node], name: str, args: Any, kwargs: Any) -> None:
    try:
        inspect.signature(build).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"{name}: {error}.") from None
