"""`custom_jvp`: a function whose derivative the user gives.

A call puts its rule into the graph. That may be differentiated much later, when the variables that
the function and the rule closed over have been replaced, so they become operands like the
arguments. To find them, the rule is traced at the call. Calls inside a rule cannot do so without
end: they take the enclosing rule's variables, and are traced when a higher derivative needs them.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from graphc import ir, simplify
from graphc.api import writes
from graphc.api.staging import Function, Tree, matching, to_tree, wraps
from graphc.api.transforms import stop_gradient
from graphc.derive.rules import Rule, RuleGraph, is_linear
from graphc.ir import Node
from graphc.tracing import Array, is_tracing, is_weak, tracing
from graphc.tracing.operands import to_int
from graphc_runtime.errors import ArgumentError, UnsupportedError
from graphc_runtime.trees import flatten, tree_map

__all__ = ["custom_jvp"]

# While a rule is traced, the variables that it may close over.
_ENCLOSING: ContextVar[Sequence[Node] | None] = ContextVar("enclosing", default=None)


class custom_jvp:
    """`fun`, with the derivative that `defjvp` gives it, at every order and in every mode.

    The arguments at `nondiff_argnums` may be anything. They carry no derivative, and the rule
    takes them first.
    """

    _read_in_a_trace = ("_fun", "_rule")

    def __init__(self, fun: Function, nondiff_argnums: int | Iterable[int] = ()) -> None:
        wraps(fun, "custom_jvp")(self)
        self._fun, self._name = fun, getattr(fun, "__name__", "the function")
        places = nondiff_argnums if isinstance(nondiff_argnums, Iterable) else [nondiff_argnums]
        self._fixed = sorted({to_int(n, "custom_jvp: nondiff_argnums") for n in places})
        self._rule: Function | None = None

    def __reduce__(self) -> Any:
        from graphc.api.pickling import reduction

        return reduction(self)

    def __deepcopy__(self, memo: Any = None) -> "custom_jvp":
        return self  # as for any function

    __copy__ = __deepcopy__

    def _pickled_state(self, by_name: bool) -> dict[str, Any] | None:
        return None if by_name else vars(self)

    def defjvp(self, jvp: Function) -> Function:
        """Set the rule, `jvp(*nondiff, primals, tangents) -> (result, its tangent)`."""
        wraps(jvp, "defjvp")
        self._rule = jvp
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Set the rule from each argument's share, `jvp(tangent, result, *primals)`, or None."""
        if self._fixed:
            raise ArgumentError("defjvps: cannot be used with nondiff_argnums; use `defjvp`.")

        def rule(primals: Any, tangents: Any) -> Any:
            if len(jvps) != len(primals):
                raise ArgumentError(f"defjvps: expected {len(primals)} rules, got {len(jvps)}.")
            result = self(*primals)
            pairs = zip(jvps, tangents, strict=True)
            shares = [jvp(t, result, *primals) for jvp, t in pairs if jvp]
            return result, tree_map(lambda y, *terms: sum(terms, _zeros(y)), result, *shares)

        self._rule = rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing() and not any(isinstance(x, Array) for x in flatten((args, kwargs))[0]):
            return self._fun(*args, **kwargs)
        args = self._positional(args, kwargs)
        if not all(0 <= place < len(args) for place in self._fixed):
            raise ArgumentError(
                f"custom_jvp: nondiff_argnums is {self._fixed}, but got {len(args)} arguments."
            )
        return _Application(self._name, self._fun, self._rule, args, self._fixed).results()

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The rule takes every parameter by position, those left to their defaults too."""
        if isinstance(self._fun, np.ufunc) and not kwargs:
            return args  # its `out` is no operand
        try:
            bound = inspect.signature(self._fun).bind(*args, **kwargs)
        except ValueError:  # some built-in functions do not say what they take
            positional, others = args, kwargs
        except TypeError as error:
            raise ArgumentError(f"{self._name}: {error}.") from None
        else:
            others = bound.kwargs
            bound.apply_defaults()
            positional = bound.args
            others = {key: x for key, x in others.items() if key in bound.kwargs}
        if others:
            raise ArgumentError(f"custom_jvp: {min(others)} cannot be passed by position.")
        return positional


class _Application:
    """One call, traced on fresh variables."""

    def __init__(
        self, name: str, fun: Function, rule: Function | None, args: Any, fixed: list[int]
    ) -> None:
        self.name, self.rule = name, rule
        self.fixed = {place: _held(args[place]) for place in fixed}
        moving = tuple(x for place, x in enumerate(args) if place not in fixed)
        self.arguments = to_tree(moving, f"{name}: args")
        self.weak = list(map(is_weak, flatten(moving)[0]))
        self.variables = list(map(_fresh, self.arguments.nodes))

        def on_primals(*primals: Any) -> Any:
            rest = iter(primals)
            return fun(*(self.fixed[i] if i in fixed else next(rest) for i in range(len(args))))

        arrays = list(map(Array, self.variables, self.weak))
        sources = dict(zip(map(id, arrays), flatten(moving)[0], strict=True))
        result = writes.call(name, on_primals, self.arguments.structure.build(arrays), {}, sources)
        self.values = to_tree(result, f"{name}: result")
        self.captured = self._closed_over([*self.values.nodes, *(_ENCLOSING.get() or ())])

    def results(self) -> Any:
        trace: Callable[[], RuleGraph] = functools.cache(self._rule_graph)
        if self.rule and _ENCLOSING.get() is None:
            traced = self._trace_rule()
            found = self._closed_over([*self.captured, *traced[1]], traced[0])
            if len(found) == len(self.captured):
                trace = functools.partial(self._rule_graph, traced)
            self.captured = found
            graph = trace()
            trace = lambda: graph  # noqa: E731
        rule, operands = Rule(self.name, trace), [*self.arguments.nodes, *self.captured]
        real = dict(zip(self.variables, self.arguments.nodes, strict=True))
        nodes = [
            ir.CUSTOM_RULE(y, *operands, rule=rule, position=position) if y.dtype.kind == "f" else y
            for position, y in enumerate(ir.substitute(self.values.nodes, real))
        ]
        return self.values.structure.build(map(Array, nodes))

    def _arrays(self, nodes: list[Node]) -> Any:
        return self.arguments.structure.build(map(Array, nodes, self.weak))

    def _closed_over(self, outputs: list[Node], directions: Sequence[Node] = ()) -> list[Node]:
        own = {*self.variables, *directions}
        return [x for x in ir.topological(outputs) if x.op is ir.VARIABLE and x not in own]

    def _trace_rule(self) -> tuple[list[Node], list[Node]]:
        """The variables that stand for the tangents, and the results' tangents."""
        if self.rule is None:
            raise ArgumentError(f"custom_jvp: {self.name} has no rule; give it one with `defjvp`.")
        directions = list(map(_fresh, self.variables))
        given = [t if t.dtype.kind == "f" else ir.zeros_like(t) for t in directions]
        token = _ENCLOSING.set(self.captured)
        try:
            with tracing():
                primals, tangents = self._arrays(self.variables), self._arrays(given)
                pair = self.rule(*self.fixed.values(), primals, tangents)
        finally:
            _ENCLOSING.reset(token)
        return directions, _checked(pair, self.values, directions, f"the rule of {self.name}")

    def _rule_graph(self, traced: tuple[list[Node], list[Node]] | None = None) -> RuleGraph:
        directions, slopes = traced or self._trace_rule()
        if set(self._closed_over(slopes, directions)) - set(self.captured):
            raise UnsupportedError(
                f"custom_jvp: {self.name} is called inside a rule, and its own rule closes over "
                "another Array; pass that as an argument."
            )
        renamed = {x: _fresh(x) for x in self.captured}
        values, slopes = (ir.substitute(nodes, renamed) for nodes in (self.values.nodes, slopes))
        return RuleGraph([*self.variables, *renamed.values()], directions, values, slopes)


def _checked(pair: Any, values: Tree, directions: list[Node], name: str) -> list[Node]:
    """The tangent of each value, from what a rule returned."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ArgumentError(f"custom_jvp: expected {name} to give a pair (result, tangent).")
    matching(values, pair[0], f"custom_jvp: {name}: result")
    slopes = matching(values, pair[1], f"custom_jvp: {name}: tangent")
    # A call hides which of its results depend on the tangents.
    slopes = dict(zip(slopes, simplify.inline_calls([*slopes.values()]), strict=True))
    for slope in slopes.values():
        if not is_linear(slope, directions):
            raise ArgumentError(
                f"custom_jvp: expected {name} to be linear in the tangents: "
                "a sum of terms, each with one tangent as a factor.",
                ir.origin_of(slope),
            )
    return [slopes.get(place) or ir.zeros_like(y) for place, y in enumerate(values.nodes)]


def _fresh(like: Node) -> Node:
    return ir.variable_like(like, "argument")


def _zeros(like: Array) -> Array:
    return Array(ir.zeros_like(like._node))


def _held(argument: Any) -> Any:
    """An argument that carries no derivative. Unless it holds Arrays, the very same object."""
    if not any(isinstance(leaf, Array) for leaf in flatten(argument)[0]):
        return argument
    return tree_map(lambda x: stop_gradient(x) if isinstance(x, Array) else x, argument)
