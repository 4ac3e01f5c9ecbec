"""A user's tangent rule as a graph of its own, which is applied wherever the call has travelled.

The rule is ordinary arithmetic. Differentiating it in its tangents changes no value, because it is
linear, and gives it the form of the built-in rules: one that reverse mode can transpose, and in
which zeros stay symbolic and what was discarded stays discarded.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.derive.batching import batch
from graphc.derive.forward import tangent_of, tangents
from graphc.derive.reverse import adjoints, transpose
from graphc.ir import Node
from graphc.simplify import inline_calls, prune
from graphc.simplify.predication import silenced
from graphc_runtime.dtypes import BOOL
from graphc_runtime.errors import UnsupportedError
from graphc_runtime.sizes import Size

Places = tuple[int, ...]  # of the arguments that are tangents


class RuleGraph(NamedTuple):
    """A closed graph. The variables are the arguments, and then the values that were captured."""

    variables: list[Node]
    directions: list[Node]  # one for each argument
    values: list[Node]  # the function's results
    slopes: list[Node]  # their tangents, by the rule
    forward: Sequence[Node] = ()  # of a reverse rule, the results of its forward half


class Rule:
    """The rule of one call. It is traced on demand, because it may call its own function."""

    def __init__(self, name: str, trace: Callable[[], RuleGraph], is_reverse: bool = False) -> None:
        self.name, self._graph, self.is_reverse = name, functools.cache(trace), is_reverse
        self._batched: dict[Size, Rule] = {}
        self._silenced: Rule | None = None
        self._transposed: dict[tuple[int, Places], Rule] = {}

    def __repr__(self) -> str:
        return self.name

    def batched(self, size: Size) -> "Rule":
        rule = Rule(self.name, lambda: _batched(self._graph(), size), self.is_reverse)
        return self._batched.setdefault(size, rule)

    def silenced(self) -> "Rule":
        rule = Rule(self.name, lambda: _silenced(self._graph()), self.is_reverse)
        self._silenced = self._silenced or rule
        return self._silenced

    def forward_value(self, node: Node) -> Node:
        graph = self._graph()
        values = dict(zip(graph.variables, node.operands[1:], strict=True))
        return ir.substitute([graph.forward[node.params.position]], values)[0]

    def tangent(
        self, position: int, arguments: Sequence[Node], given: Sequence[Node | None], /
    ) -> Node | None:
        variables, directions, values, slopes, _ = self._graph()
        captured = list(zip(variables, given, strict=True))[len(directions) :]
        if not ir.is_zero(tangents([values[position]], {x: x for x, t in captured if t})[0]):
            kind = "custom_vjp" if self.is_reverse else "custom_jvp"
            raise UnsupportedError(
                f"{kind}: {self.name} closes over a value that is being differentiated, "
                "for which its rule has no tangent; pass that value as an argument."
            )
        slope = ir.substitute([slopes[position]], dict(zip(variables, arguments, strict=True)))[0]
        return only_along([slope], dict(zip(directions, given, strict=False)))[0]

    def transposed(self, node: Node, cotangent: Node, linear: Sequence[int]) -> dict[int, Node]:
        """The cotangents of a call on tangents, by operand. Their values come from the function's
        body, but their derivatives from its rule."""
        graph, (_, position, batch_axes) = self._graph(), node.params
        arguments, places = node.operands[1:], tuple(place - 1 for place in linear if place)
        if not places or max(places) >= len(graph.directions):  # it closes over a tangent
            return {0: cotangent}
        rule = Rule(self.name, lambda: _transposed(graph, position, places, rule, batch_axes))
        rule = self._transposed.setdefault((position, places), rule)
        operands = _with_cotangent(arguments, cotangent, places, len(graph.directions))
        shares = _body_transposed(graph, position, places, arguments, cotangent)
        ruled = _ruled(shares, operands, rule, batch_axes)
        return {place + 1: share for place, share in zip(places, ruled, strict=True)}


def are_linear(slopes: Sequence[Node], directions: Sequence[Node]) -> bool:
    """Whether their form shows the slopes to be linear in the directions."""
    slopes = inline_calls(list(slopes))  # a call hides which of its results depend on them
    vanishing = set(directions)  # the nodes that are zero if the directions are
    dependent = set(ir.dependents(slopes, directions))
    for node in ir.topological(slopes):
        is_sum = node.op.linear or node.op in (ir.ADD, ir.SUBTRACT, ir.NEGATIVE, ir.SURROGATE)
        is_product = node.op.bilinear or node.op is ir.DIVIDE
        if node in dependent and isinstance(node.op, ir.Elementwise) and not (is_sum or is_product):
            return False
        terms = [x in vanishing for x in node.operands if x.has_floats]
        if ir.is_zero(node) or (terms and (all if is_sum else any)(terms)):
            vanishing.add(node)
    others = {t: ir.variable_like(t) for t in directions}
    return vanishing.issuperset(slopes) and not ir.dependents(
        prune(_along(slopes, others)), directions
    )


def iterates(slopes: Sequence[Node], directions: Sequence[Node]) -> bool:
    """Whether they come from a loop on the directions, which may be linear without showing it."""
    dependent = ir.with_bodies(ir.dependents(slopes, directions))
    return any(node.op is ir.LOOP or node.op is ir.RULED_CALL for node in dependent)


@ir.as_a_pass("deriving")
def _along(slopes: Sequence[Node], directions: Mapping[Node, Node | None]) -> list[Node]:
    """A linear graph, for other directions. None is zero."""
    known = dict(directions)
    for node in ir.dependents(slopes, directions):
        given = [known.get(operand) for operand in node.operands]
        if node.op is ir.CUSTOM_RULE and any(given) and 0 not in node.shape:
            # It is linear, so it is its own derivative, and keeps its rule.
            operands = [(known[x] or ir.zeros_like(x)) if x in known else x for x in node.operands]
            known[node] = ir.rebuild(node, operands)
        else:
            tangent = tangent_of(node, given)
            known[node] = tangent and ir.inherit_origin(tangent, node)
    return [known.get(slope) or ir.zeros_like(slope) for slope in slopes]


def only_along(slopes: Sequence[Node], directions: Mapping[Node, Node | None]) -> list[Node]:
    """The same, without the first directions."""
    found = _along(slopes, directions)
    if any(node.op.body(node) for node in ir.dependents(slopes, directions)):
        # A loop's derivative still takes the loop's own operands, for results that go unused.
        return ir.substitute(found, {t: ir.zeros_like(t) for t in directions})
    return found


def _with_cotangent(
    arguments: Sequence[Node], cotangent: Node, places: Places, count: int
) -> list[Node]:
    """The operands of a transposed call. Those after `count` are captured, and stay last."""
    fixed = [x for place, x in enumerate(arguments[:count]) if place not in places]
    return [*fixed, cotangent, *arguments[count:]]


def _body_transposed(
    graph: RuleGraph, position: int, places: Places, arguments: Sequence[Node], cotangent: Node
) -> list[Node]:
    values = dict(zip(graph.variables, arguments, strict=True))
    values |= {graph.variables[place]: ir.variable_like(arguments[place]) for place in places}
    directions = {
        values[graph.variables[place]]: ir.variable_like(arguments[place]) for place in places
    }
    (body,) = ir.substitute([graph.values[position]], values)
    return transpose(only_along([body], directions), [cotangent], list(directions.values()))


def _transposed(
    graph: RuleGraph, position: int, places: Places, rule: Rule, batch_axes: int
) -> RuleGraph:
    """The graph of `rule`: as the other arguments move, the transpose changes by the transpose
    of what the function's own rule gives."""
    variables, directions, values, slopes, _ = graph
    cotangent, change, count = (
        ir.variable_like(values[position]),
        ir.variable_like(values[position]),
        len(directions),
    )
    still = {directions[place]: ir.zeros_like(directions[place]) for place in places}
    sources = [variables[place] for place in places]
    moved = adjoints(ir.substitute([slopes[position]], still), [cotangent], sources)
    moved = ir.substitute(moved, {x: ir.zeros_like(x) for x in sources})
    operands = _with_cotangent(variables, change, places, count)
    own = _ruled(
        _body_transposed(graph, position, places, variables, change), operands, rule, batch_axes
    )
    return RuleGraph(
        _with_cotangent(variables, cotangent, places, count),
        _with_cotangent(directions, change, places, count),
        _body_transposed(graph, position, places, variables, cotangent),
        [ir.combine([(1, a), (1, b)]) for a, b in zip(moved, own, strict=True)],
    )


def _ruled(values: list[Node], operands: list[Node], rule: Rule, axes: int) -> list[Node]:
    each = functools.partial(ir.CUSTOM_RULE, rule=rule, batch_axes=axes)
    return [each(y, *operands, position=i) for i, y in enumerate(values)]


def _batched(graph: RuleGraph, size: Size) -> RuleGraph:
    old = [*graph.variables, *graph.directions]
    new = {x: ir.variable("batch", x.dtype, (size, *x.shape)) for x in old}
    return RuleGraph(*(batch(nodes, new, size) for nodes in graph))


def _silenced(graph: RuleGraph) -> RuleGraph:
    predicate = ir.variable("predicate", BOOL, ())
    quiet = (silenced(nodes, predicate) for nodes in graph[2:])
    return RuleGraph([*graph.variables, predicate], graph.directions, *quiet)
