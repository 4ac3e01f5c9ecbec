"""`custom_jvp` and `custom_vjp`: functions whose derivative the user gives.

A call puts its rule into the graph. That may be differentiated much later, when the variables that
the function and the rule closed over have been replaced, so they become operands like the
arguments. To find them, the rule is traced at the call. Calls inside a rule cannot do so without
end: they take the enclosing rule's variables, and are traced when a higher derivative needs them.

A reverse rule becomes a tangent rule, whose tangents come from a linear call with the user's
backward half as its transpose.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from graphc import ir, simplify
from graphc.api import writes
from graphc.api.real_trees import flatten_reals
from graphc.api.staging import Function, matching, to_tree, wraps
from graphc.api.transforms import stop_gradient
from graphc.derive.linear_calls import Backward, Iterative, closed_over
from graphc.derive.rules import Rule, RuleGraph, are_linear, iterates
from graphc.interception.mechanism import intercepting
from graphc.ir import Node
from graphc.tracing import Array, is_tracing, is_weak
from graphc.tracing.operands import to_int
from graphc_runtime.errors import ArgumentError, UnsupportedError, user_line
from graphc_runtime.trees import flatten, tree_map

__all__ = ["custom_jvp", "custom_vjp"]

# While a rule is traced, the variables that it may close over.
_ENCLOSING: ContextVar[Sequence[Node] | None] = ContextVar("enclosing", default=None)


class _WithRule:
    _kind: str
    _read_in_a_trace = ("_fun", "_rule")

    def __init__(self, fun: Function, nondiff_argnums: int | Iterable[int] = ()) -> None:
        wraps(fun, self._kind)(self)
        self._fun, self._name = fun, getattr(fun, "__name__", "the function")
        places = nondiff_argnums if isinstance(nondiff_argnums, Iterable) else [nondiff_argnums]
        self._fixed = sorted({to_int(n, f"{self._kind}: nondiff_argnums") for n in places})
        self._rule: Function | None = None

    def __reduce__(self) -> Any:
        from graphc.api.pickling import reduction

        return reduction(self)

    def __deepcopy__(self, memo: Any = None) -> Self:
        return self  # as for any function

    __copy__ = __deepcopy__

    def _pickled_state(self, by_name: bool) -> dict[str, Any] | None:
        return None if by_name else vars(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing() and not any(isinstance(x, Array) for x in flatten((args, kwargs))[0]):
            return self._fun(*args, **kwargs)
        args = self._positional(args, kwargs)
        if not all(0 <= place < len(args) for place in self._fixed):
            raise ArgumentError(
                f"{self._kind}: nondiff_argnums is {self._fixed}, but got {len(args)} arguments."
            )
        return _Application(self, args).results()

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
            raise ArgumentError(f"{self._kind}: {min(others)} cannot be passed by position.")
        return positional


class custom_jvp(_WithRule):
    """`fun`, with the derivative that `defjvp` gives it, at every order and in every mode.

    The arguments at `nondiff_argnums` may be anything. They carry no derivative, and the rule
    takes them first.
    """

    _kind = "custom_jvp"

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


class custom_vjp(_WithRule):
    """`fun`, with the reverse-mode derivative that `defvjp` gives it. Forward mode works too, if
    the backward rule is linear in the cotangent.

    The arguments at `nondiff_argnums` may be anything. They carry no derivative, and the backward
    rule takes them first.
    """

    _kind = "custom_vjp"

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Set the rules. `fwd(*args)` gives `(result, residuals)`. `bwd(*nondiff, residuals,
        cotangent)` gives a tuple with a cotangent, or None, for each other argument."""
        wraps(fwd, "defvjp"), wraps(bwd, "defvjp")
        self._rule = functools.partial(_reverse_rule, self._name, self._fixed, fwd, bwd)


def _reverse_rule(name: str, places: list[int], fwd: Function, bwd: Function, *given: Any) -> Any:
    *fixed, primals, tangents = given
    name = f"custom_vjp: {name}"
    pair = fwd(*_merged(dict(zip(places, fixed, strict=True)), primals))
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ArgumentError(f"{name}: expected the forward rule to give (result, residuals).")
    result, directions = to_tree(pair[0], f"{name}: result"), to_tree(tangents, name)
    seeds = [_fresh(y) if y.has_floats else ir.zeros_like(y) for y in result.nodes]
    shares = bwd(*fixed, pair[1], result.structure.build(map(Array, seeds)))
    if not isinstance(shares, tuple | list) or len(shares) != len(primals):
        raise ArgumentError(
            f"{name}: expected the backward rule to give a tuple of {len(primals)}, with a "
            "cotangent or None for each argument."
        )
    found = matching(directions, _with_zeros(shares, tangents, name), f"{name}: cotangents")
    own = [x for x in seeds if x.has_floats]
    # It reads the arguments too, and so stays in any loop that they are handed to.
    (body, _), closed = closed_over((own, [*found.values()]), ([], to_tree(primals, name).nodes))
    operands = [*(directions.nodes[place] for place in found), *closed]
    call = ir.ruled_call(Backward(name, len(found), body), operands, own) if own else []
    slopes = (ir.set_origin(y, user_line()) for y in call)
    return pair[0], result.structure.build(Array(next(slopes) if x in own else x) for x in seeds)


def _with_zeros(shares: Any, like: Any, name: str) -> Any:
    """None stands for the zeros of a whole branch."""
    given, structure = flatten(tuple(shares), none_is_leaf=True)
    pairs = zip(given, structure.match(like, f"{name}: args, to match the cotangents"), strict=True)
    return structure.build(tree_map(_zeros, x) if share is None else share for share, x in pairs)


def _merged(fixed: dict[int, Any], others: Sequence[Any]) -> list[Any]:
    rest = iter(others)
    return [fixed[i] if i in fixed else next(rest) for i in range(len(fixed) + len(others))]


class _Traced(NamedTuple):
    directions: list[Node]  # the variables that stand for the tangents
    slopes: list[Node]
    forward: list[Node]  # the results, if the rule is for reverse mode


class _Application:
    """One call, traced on fresh variables."""

    def __init__(self, function: _WithRule, args: Any) -> None:
        name, fixed = function._name, function._fixed
        self.name, self.rule, self.kind = name, function._rule, function._kind
        self.is_reverse = isinstance(function, custom_vjp)
        self.fixed = {place: _held(args[place]) for place in fixed}
        moving = tuple(x for place, x in enumerate(args) if place not in fixed)
        self.arguments = to_tree(moving, f"{name}: args")
        self.weak = list(map(is_weak, leaves := flatten_reals(moving)[0]))
        self.variables = list(map(_fresh, self.arguments.nodes))

        def on_primals(*primals: Any) -> Any:
            return function._fun(*_merged(self.fixed, primals))

        arrays = list(map(Array, self.variables, self.weak))
        sources = dict(zip(map(id, arrays), leaves, strict=True))
        result = writes.call(name, on_primals, self.arguments.structure.build(arrays), {}, sources)
        self.values = to_tree(result, f"{name}: result")
        self.captured = self._closed_over([*self.values.nodes, *(_ENCLOSING.get() or ())])

    def results(self) -> Any:
        trace: Callable[[], RuleGraph] = functools.cache(self._rule_graph)
        if self.rule and _ENCLOSING.get() is None:
            traced = self._trace_rule()
            found = self._closed_over(
                [*self.captured, *traced.slopes, *traced.forward], traced.directions
            )
            if len(found) == len(self.captured):
                trace = functools.partial(self._rule_graph, traced)
            self.captured = found
            graph = trace()
            trace = lambda: graph  # noqa: E731
        rule, operands = (
            Rule(self.name, trace, self.is_reverse),
            [*self.arguments.nodes, *self.captured],
        )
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

    def _trace_rule(self) -> _Traced:
        if self.rule is None:
            setter = self.kind.replace("custom_", "def")
            raise ArgumentError(
                f"{self.kind}: {self.name} has no rule; give it one with `{setter}`."
            )
        directions = list(map(_fresh, self.variables))
        given = [t if t.dtype.kind == "f" else ir.zeros_like(t) for t in directions]
        token = _ENCLOSING.set(self.captured)
        try:
            with intercepting(self.kind, self.rule):
                primals, tangents = self._arrays(self.variables), self._arrays(given)
                pair = self.rule(*self.fixed.values(), primals, tangents)
        finally:
            _ENCLOSING.reset(token)
        name = f"the rule of {self.name}"
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ArgumentError(f"{self.kind}: expected {name} to give a pair (result, tangent).")
        results = matching(self.values, pair[0], f"{self.kind}: {name}: result")
        slopes = matching(self.values, pair[1], f"{self.kind}: {name}: tangent")
        slopes = dict(zip(slopes, _linear([*slopes.values()], directions, name), strict=True))
        every = list(enumerate(self.values.nodes))
        return _Traced(
            directions,
            [slopes.get(place) or ir.zeros_like(y) for place, y in every],
            [results.get(place, y) for place, y in every if self.is_reverse],
        )

    def _rule_graph(self, traced: _Traced | None = None) -> RuleGraph:
        directions, slopes, forward = traced or self._trace_rule()
        if set(self._closed_over([*slopes, *forward], directions)) - set(self.captured):
            raise UnsupportedError(
                f"{self.kind}: {self.name} is called inside a rule, and its own rule closes over "
                "another Array; pass that as an argument."
            )
        renamed = {x: _fresh(x) for x in self.captured}
        parts = (ir.substitute(nodes, renamed) for nodes in (self.values.nodes, slopes, forward))
        return RuleGraph([*self.variables, *renamed.values()], directions, *parts)


def _linear(slopes: list[Node], directions: list[Node], name: str) -> list[Node]:
    """The same slopes. Those that are linear only by the user's word are hidden in a call."""
    slopes = simplify.inline_calls(slopes)
    doubtful = [y for y in dict.fromkeys(slopes) if not are_linear([y], directions)]
    for slope in doubtful:
        if not iterates([slope], directions):
            raise ArgumentError(
                f"custom_jvp: expected {name} to be linear in the tangents: "
                "a sum of terms, each with one tangent as a factor.",
                ir.origin_of(slope),
            )
    if not doubtful:
        return slopes
    own = [t for t in directions if t.has_floats]
    (body,), fixed = closed_over((own, doubtful))
    call = ir.ruled_call(Iterative(f"custom_jvp: {name}", len(own), body), [*own, *fixed], doubtful)
    hidden = dict(zip(doubtful, map(ir.inherit_origin, call, doubtful), strict=True))
    return [hidden.get(y, y) for y in slopes]


def _fresh(like: Node) -> Node:
    return ir.variable_like(like, "argument")


def _zeros(like: Array) -> Array:
    return Array(ir.zeros_like(like._node))


def _held(argument: Any) -> Any:
    """An argument that carries no derivative. Unless it holds Arrays, the very same object."""
    if not any(isinstance(leaf, Array) for leaf in flatten(argument)[0]):
        return argument
    return tree_map(lambda x: stop_gradient(x) if isinstance(x, Array) else x, argument)
