"""How a builder of nodes becomes a public function.

It gives an Array if it is given one, or inside a trace. Otherwise the node is evaluated at once,
so that a function has one meaning and one set of errors on Arrays and on NumPy data.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeVar

from graphc import ir, simplify
from graphc.ir import Node
from graphc.tracing.array import Array
from graphc.tracing.buffers import Buffer, promoted, reshaped
from graphc.tracing.conditions import collecting
from graphc.tracing.context import is_tracing, tracing
from graphc.tracing.indexable import holds_indexable, indexable
from graphc.tracing.operands import IS_EAGER, holds_array, to_node
from graphc.tracing.registry import FUNCTIONS
from graphc.tracing.selection import NEW, Selection, Span
from graphc.tracing.storage import IndexedStorage, RowMajor
from graphc.tracing.tracer import is_weak
from graphc_runtime.components import Components, on_arrays
from graphc_runtime.errors import ArgumentError, GraphcError, UnsupportedError, user_line
from graphc_runtime.sizes import named, product

P = ParamSpec("P")

F = TypeVar("F", bound=Callable[..., Any])

# What NumPy's function gives: a result (a scalar if it has no axes), always an array, a view of
# the first argument with its axes rearranged, or something that may share that argument's memory.
Gives = Literal["result", "array", "view", "shared"]


def operation(
    build: Callable[P, Node], *names: str, gives: Gives = "result", is_elementwise: bool = False
) -> Callable[P, Any]:
    """The public function, to which NumPy's of the same name or names dispatch. A node of tuple
    type gives a tuple."""
    names = names or (build.__name__,)
    name = names[0].lstrip("_")  # a private part speaks as its public function

    @functools.wraps(build)
    def function(*args: Any, **kwargs: Any) -> Any:
        if (out := kwargs.pop("out", None)) is not None:
            return writable(out, name)._store(name, function(*args, **kwargs))
        if Components in map(type, args):
            return on_arrays(function, args, kwargs, is_elementwise)
        try:
            if is_tracing() or holds_array(args) or holds_array(list(kwargs.values())):
                return _trace(build, args, kwargs, gives)
            return _evaluate(build, args, kwargs, gives)
        except TypeError as error:
            if not isinstance(error, GraphcError):
                _check_arguments(build, name, args, kwargs)
            raise

    function.__name__ = function.__qualname__ = names[0]
    FUNCTIONS.update(dict.fromkeys(names, function))
    return function


def writable(out: Any, name: str) -> Array:
    """The `out=` of a call, which must be able to hold a graph's value."""
    out = promoted(out) if isinstance(out, Buffer) and is_tracing() else out
    if not isinstance(out, Array) or is_weak(out):
        raise UnsupportedError(
            f"{name}: only an Array can take a result in place or as `out=`, not NumPy data or a "
            "number; write `a = a + x`, or start from `gc.zeros`."
        )
    return out


def creation(build: Callable[P, Node]) -> Callable[P, Any]:
    return operation(build, gives="array")


def view(build: Callable[P, Node]) -> Callable[P, Any]:
    return operation(build, gives="view")


def shared(build: Callable[P, Node]) -> Callable[P, Any]:
    return operation(build, gives="shared")


def from_operations(f: Callable[P, Any], gives: Gives = "result") -> Callable[P, Any]:
    """An operation that is written with others, on Arrays."""

    @functools.wraps(f)
    def build(*args: P.args, **kwargs: P.kwargs) -> Node:
        with tracing(), collecting():  # its nodes hold all that it assumes of named sizes
            return to_node(f(*args, **kwargs), f.__name__)

    return operation(build, gives=gives)


def plain(f: F) -> F:
    """A function that serves Arrays and NumPy data as it stands, as those that give views do."""
    FUNCTIONS[f.__name__] = f
    return f


def _trace(build: Callable[..., Node], args: Any, kwargs: Any, gives: Gives) -> Any:
    node = build(*args, **kwargs)
    if gives in ("result", "array"):
        arrays = []
        for y in ir.results(node):
            if ir.origin_of(y) and not any(isinstance(x, Array) and x._node is y for x in args):
                ir.note_repeat(y, user_line())
            arrays.append(Array(y, is_array=gives == "array"))
        return tuple(arrays) if node.members else arrays[0]
    arguments = None if args else inspect.signature(build).bind(**kwargs)
    base, *rest = arguments.args if arguments else args
    if not isinstance(base, Array) or not base.ndim:
        return Array(node)
    if gives == "view":
        options = arguments.kwargs if arguments else kwargs
        selection = _rearrangement(base, lambda x: build(x, *rest, **options))
        return Array._view_of(base, selection, node)
    has_options = kwargs or any(isinstance(x, str) for x in rest)
    if not has_options and _is_certain_view(node, base):
        return reshaped(base, node.shape)
    return possible_alias(Array(node), base)


def _is_certain_view(node: Node, base: Array) -> bool:
    """Whether the node is a reshape for which NumPy needs no copy, however it lays out arrays."""
    storage, selection = base._storage, base._selection
    if storage.may_alias or isinstance(storage, IndexedStorage) or not node.shape:
        return False
    is_run = len(storage.shape) == 1 == base.ndim and (
        not selection or selection.spans[0].step == 1
    )
    is_in_order = is_run or (type(storage) is RowMajor and not selection)
    is_same_size = product(node.shape) == product(base._shape)
    return is_in_order and is_same_size and node is ir.reshape(base._node, node.shape)


def possible_alias(result: Array, base: Array) -> Array:
    """`result`, which in NumPy may share the memory of `base`, and so must not differ from it."""
    storage = base._storage
    result._storage.may_alias = storage.may_alias or (storage, storage.version)
    return result


def _rearrangement(base: Array, rearrange: Callable[[Node], Node]) -> Selection:
    """Where a function sends each axis, as seen on a probe whose long axes all differ in size."""
    spans = Selection.whole(base._shape).spans
    long = {named(str(span.axis)): span for span in spans if span.length != 1}
    sizes = tuple(1 if span.length == 1 else named(str(span.axis)) for span in spans)
    moved = rearrange(ir.variable("probe", base.dtype, sizes)).shape
    ones = tuple(span for span in spans if span.length == 1)
    return Selection(tuple(Span(NEW) if isinstance(x, int) else long[x] for x in moved), ones)


def _evaluate(build: Callable[..., Node], args: Any, kwargs: Any, gives: Gives) -> Any:
    token = IS_EAGER.set(True)
    try:
        node = build(*args, **kwargs)
    finally:
        IS_EAGER.reset(token)
    nodes = ir.results(node)
    if not ir.is_computable(nodes, set(ir.topological(nodes))):  # a size was given by its name
        arrays: list[Any] = list(map(Array, ir.results(build(*args, **kwargs))))
    else:
        values = simplify.compute(nodes)
        arrays = [x[()] if gives == "result" and not x.ndim else x for x in values]
        if gives == "array" or holds_indexable(args):
            arrays = list(map(indexable, arrays))
    return tuple(arrays) if node.members else arrays[0]


def _check_arguments(build: Callable[..., Node], name: str, args: Any, kwargs: Any) -> None:
    try:
        inspect.signature(build).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"{name}: {error}.") from None
