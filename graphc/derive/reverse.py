"""Reverse mode: forward mode for unknown directions, and then the transpose of the linear graph
that results (Radul et al. 2023)."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from graphc import ir
from graphc.derive.calls import call_transpose
from graphc.derive.downstream import Downstream
from graphc.derive.forward import tangents
from graphc.derive.loop_adjoints import loop_transpose
from graphc.derive.switches import switch_transpose
from graphc.derive.transposing import Transposing
from graphc.ir import Node

Shares = dict[int, Node]  # the cotangent of each linear operand, by position
# The rule of a primitive with a body is this pass on that body, so it is given `transpose`.
_RULES: dict[object, Callable[..., Shares]] = {
    ir.LOOP: loop_transpose,
    ir.CALL: call_transpose,
    ir.SWITCH: switch_transpose,
}


@ir.as_a_pass("deriving")
def adjoints(
    outputs: Sequence[Node],
    seeds: Sequence[Node],
    variables: Sequence[Node],
    carries_masks: bool = True,
) -> list[Node]:
    """The gradient, in each variable, of the sum of the outputs weighted by their seeds."""
    order = ir.dependents(outputs, variables)
    if any(map(ir.is_derivative, order)):
        ir.check_size(ir.REVERSE_GROWTH * len(order))  # refuse it before building it
    directions = {x: ir.variable_like(x, "direction") for x in variables}
    linear = tangents(outputs, directions, Downstream(is_transposed=True, carries_masks=False))
    found = transpose(linear, seeds, [directions[x] for x in variables], False, carries_masks)
    spent = reverse_rules(order)
    return ir.rewrite_deeply(found, lambda x: _forward_half(x, spent)) if spent else found


def reverse_rules(order: Sequence[Node]) -> set[object]:
    """Those of `custom_vjp` among the nodes."""
    rules = (x.params.rule for x in ir.with_bodies(order) if x.op is ir.CUSTOM_RULE)
    return {rule for rule in rules if rule.is_reverse}


def with_forward_values(outputs: Sequence[Node], variables: Sequence[Node]) -> list[Node]:
    """The outputs, in which each `custom_vjp` that the variables reach has the value of its forward
    half. It keeps its rule."""
    reached = reverse_rules(ir.dependents(outputs, variables))

    def revalued(node: Node) -> Node | None:
        value = _forward_half(node, reached)
        return value and ir.rebuild(node, [value, *node.operands[1:]])

    return ir.rewrite_deeply(outputs, revalued) if reached else list(outputs)


def _forward_half(node: Node, spent: set[object]) -> Node | None:
    """A reverse rule serves one derivative. The next is taken of its two halves."""
    is_spent = node.op is ir.CUSTOM_RULE and node.params.rule in spent
    return node.params.rule.forward_value(node) if is_spent else None


@ir.as_a_pass("deriving")
def transpose(
    outputs: Sequence[Node],
    seeds: Sequence[Node],
    sources: Sequence[Node],
    in_loop: bool = False,
    carries_masks: bool = True,
) -> list[Node]:
    """The cotangent of each source, of which the outputs are linear functions.

    In a loop, a share that touches little of its cotangent is added to it as an update. A body that
    has such shares is therefore handed the cotangent so far, and gives it back with them.
    """
    add = _add_in_place if in_loop else ir.add_terms
    order = ir.dependents(outputs, sources)
    linear = {*order, *sources}
    shares: dict[Node, list[Node]] = defaultdict(list)
    members: dict[Node, dict[int, Node]] = defaultdict(dict)  # those of a tuple go back together

    def so_far(x: Node) -> Node | None:
        has_dense = in_loop and not all(map(ir.patches_of, shares[x]))
        return add(shares.pop(x)) if has_dense else None

    for output, seed in zip(outputs, seeds, strict=True):
        shares[output].append(seed)
    for node in _bodies_last(order) if in_loop else reversed(order):
        cotangent = add(shares.pop(node, []))
        if node in members:
            zeros = (ir.full(0, dtype, shape) for dtype, shape in node.members)
            cotangent = ir.PACK(*(members[node].get(i, zero) for i, zero in enumerate(zeros)))
        if cotangent is None or ir.is_zero(cotangent):
            continue
        if node.op is ir.RESULT:
            members[node.operands[0]][node.params.position] = cotangent
            continue
        positions = [i for i, operand in enumerate(node.operands) if operand in linear]
        if rule := _RULES.get(node.op):
            given = {i: y for i, y in enumerate(ir.results(cotangent)) if not ir.is_zero(y)}
            around = Transposing(transpose, so_far, in_loop, carries_masks)
            own = rule(node, given, positions, around)
        else:
            own = _shares(node, cotangent, positions)
        for position, share in own.items():
            shares[node.operands[position]].append(ir.inherit_origin(share, node))
    found = [add(shares[x]) or ir.zeros_like(x) for x in sources]
    ir.check_pass("transposition", sources, found)
    return found


def _shares(node: Node, cotangent: Node, positions: list[int]) -> Shares:
    if node.op is ir.BROADCAST:  # not in its record, since `reductions.py` imports `layout.py`
        return {0: ir.SUM(cotangent, ir.other_axes(node.ndim, node.params.to_axes))}
    return node.op.cotangents(node, cotangent, positions)


def _bodies_last(order: list[Node]) -> Iterator[Node]:
    """Readers first, and each body as late as can be, when the most cotangents exist so far."""
    readers, waiting = Counter(x for node in order for x in node.operands), list[Node]()
    inside, ready = set(order), [node for node in order if not readers[node]]
    while ready or waiting:
        if ready and ready[-1].op.body(ready[-1]):
            waiting.append(ready.pop())
            continue
        waiting.sort(key=lambda node: len(node.op.reuses(node)))
        yield (node := (ready or waiting).pop())
        for x in node.operands:
            readers[x] -= 1
            ready += [x] * (x in inside and not readers[x])


def _add_in_place(terms: list[Node]) -> Node | None:
    patches = {term: found for term in terms if (found := ir.patches_of(term))}
    total = ir.add_terms(term for term in terms if term not in patches)
    if total and isinstance(total.op, ir.Elementwise | ir.Layout):
        # All of it is computed anyway, and a part at a fixed place fuses with that.
        patches = {term: found for term, found in patches.items() if any(x.indices for x in found)}
        total = ir.add_terms(term for term in terms if term not in patches)
    if total is None or ir.is_zero(total):
        return ir.add_terms(terms)
    for term in terms:
        for patch in patches.get(term) or ():
            total = ir.inherit_origin(patch.on(total), term)
    return total
