"""Higher derivatives where a length (`abs`, `hypot`, `std` or a Euclidean norm) is zero.

The chain rule gives a length the slope 0 there, and so loses the curvature of `cos(r)`. The nodes
that are computed from one length, element by element, form its region. A value that leaves the
region is a function g of the length's square (`profiles`), and its tangent gains the term
`g' * d(square)` where the length is zero. Each such term has an entry under the root as a factor,
which is zero there, so it shows only once it has been differentiated again.

If that value has a slope in the length and is later bent, as in `r @ r`, some curvature is still
missing. A second term then makes it NaN, but only in directions that move the length, so the
diagonal of a matrix of distances is left alone.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.derive import profiles
from graphc.derive.pushing import Recipe, solve
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL

DEEPEST = 100  # steps in a region, so that the profiles of a long chain do not cost its square

_LENGTHS = ir.ABSOLUTE, ir.COPYSIGN, ir.HYPOT, ir.NORM_ROOT
_MOVES = ir.BROADCAST, ir.TRANSPOSE, ir.RESHAPE, ir.SLICE, ir.GATHER, ir.CAST
_STRAIGHT = ir.ADD, ir.SUBTRACT, ir.NEGATIVE, ir.SURROGATE, ir.AT_REST
_PIECEWISE = ir.ABSOLUTE, ir.MAXIMUM, ir.MINIMUM, ir.RELU, ir.MAX, ir.MIN

Moves = tuple[Node, ...]  # nodes whose operations are to be applied in turn


class Member(NamedTuple):
    """What is known of a node in a region."""

    length: Node
    moves: Moves  # from the length's elements to the node's
    moved: Node  # the length after them, which names the region
    reach: Node  # where no select has discarded the length
    depth: int = 0
    is_curved: bool = False  # in the length


class Lengths:
    """The tangents of one pass of forward mode, and its regions."""

    def __init__(self, directions: Mapping[Node, Node], bending: Collection[Node]) -> None:
        self._known: dict[Node, Node | None] = dict(directions)  # by the chain rule, in a region
        self._bending = bending
        self._members: dict[Node, Member] = {}
        self._leaving: dict[tuple[Node, bool], Node | None] = {}

    def tangents_for(self, node: Node) -> list[Node | None]:
        """Those of the node's operands. It joins the region of one, if it can."""
        given = [self._known.get(x) for x in node.operands]
        inside = [x for x in _sources(node) if x in self._members] if self._members else []
        if not inside:
            return given
        if member := self._joined(node, inside):
            self._members[node] = member
            region = self._members[inside[0]].moved if node.op in _MOVES else member.moved
            inside = [x for x in inside if self._members[x].moved is not region]
        pairs = zip(node.operands, given, strict=True)
        return [self.tangent(x, node in self._bending) if x in inside else t for x, t in pairs]

    def note(self, node: Node, tangent: Node) -> None:
        """Keep what the node's rule gave. A length leaves its region, and starts one."""
        self._known[node] = tangent
        if node.op in _LENGTHS:
            self._known[node] = self._whole_tangent(node, node in self._bending)
            self._members.pop(node, None)
            if self._square(node, _at_rest):
                self._members[node] = Member(node, (), node, ir.full(True, BOOL, node.shape))

    def tangent(self, y: Node, is_bent: bool) -> Node | None:
        """The tangent of `y` for a reader outside its region."""
        if (y, is_bent) not in self._leaving:
            self._leaving[y, is_bent] = self._whole_tangent(y, is_bent)
        return self._leaving[y, is_bent]

    def _joined(self, node: Node, inside: list[Node]) -> Member | None:
        members = [self._members[x] for x in inside]
        # Of several lengths, the one with the most elements is the likeliest to have a zero.
        member = max(members, key=lambda member: len(ir.unbroadcast(member.moved)[1]))
        own = [x for x, other in zip(inside, members, strict=True) if other.moved is member.moved]
        depth = 1 + max(self._members[x].depth for x in own)
        is_step = isinstance(node.op, ir.Elementwise) and node.op not in (ir.NORM_ROOT, ir.UNKNOWN)
        if depth > DEEPEST or not (is_step or node.op in _MOVES):
            return None
        if node.op in _MOVES:
            moved, reach = (_moved(x, (node,)) for x in (member.moved, member.reach))
            return member._replace(
                moves=(*member.moves, node), moved=moved, reach=reach, depth=depth
            )
        nowhere = ir.full(False, BOOL, node.shape)
        reaches = [self._members[x].reach if x in own else nowhere for x in _sources(node)]
        if node.op is ir.SELECT:
            reaches = [ir.SELECT(node.operands[0], *reaches)]
        is_curved = _bends(node, own) or any(self._members[x].is_curved for x in own)
        reach = functools.reduce(ir.OR, reaches)
        return member._replace(reach=reach, depth=depth, is_curved=is_curved)

    def _whole_tangent(self, y: Node, is_bent: bool) -> Node | None:
        tangent, member = self._known.get(y), self._members.get(y)
        if not tangent or not member or not (member.is_curved or is_bent):
            return tangent
        total = ir.add_terms([tangent, self._at_zero(y, member, is_bent)])
        return total and ir.derived_from(total, member.length)

    def _at_zero(self, y: Node, member: Member, is_bent: bool) -> Node | None:
        """What the chain rule leaves out of the tangent of `y`."""

        def summed(term: Callable[[Node], Node]) -> Node:
            total = self._square(member.length, term)
            assert total is not None
            return _moved(total, member.moves)

        def of_entry(product: Callable[[Node, Node], Node]) -> Callable[[Node], Node]:
            def term(entry: Node) -> Node:
                tangent = self.tangent(entry, True)
                # No factor may drop what an inner length's terms have to say.
                value = entry if entry in self._members else ir.AT_REST(entry)
                return product(tangent, value) if tangent else ir.zeros_like(entry)

            return term

        change = ir.times(2, summed(of_entry(ir.scale)))
        if ir.is_zero(change):
            return None
        profile, others = self._profile(y)
        operands = [summed(_at_rest), *others]
        doubt = profiles.is_in_doubt(profile, is_bent, operands)
        terms: list[Node | None] = [ir.keep(doubt, summed(of_entry(ir.unknown)))]
        if member.is_curved:
            terms.append(
                profiles.in_square(profile).share(change, operands, (0,) * len(operands), 0)
            )
        total = ir.add_terms(terms) or ir.zeros_like(y)
        if mask := ir.live(change):  # so that no later mask needs `doubt` computed
            total = ir.WITH_MASK.apply([total, mask])
        is_zero = _moved(ir.equals(member.length, 0), member.moves)
        return ir.keep(ir.AND(is_zero, member.reach), total)

    def _profile(self, y: Node) -> tuple[Node, list[Node]]:
        """The profile of `y`, and the values of its parameters after the first."""
        others: dict[Node, int] = {}

        def outside(x: Node, moves: Moves) -> Node:
            value = _moved(ir.cast(x, y.dtype), tuple(m for m in moves if m.op is not ir.CAST))
            if (number := ir.uniform_value(value)) is not None:
                scalar = ir.constant(number)
            else:
                scalar = profiles.parameter(others.setdefault(value, len(others) + 1), y.dtype)
            return ir.cast(scalar, BOOL) if x.dtype == BOOL else scalar

        def recipe(request: tuple[Node, Moves]) -> Recipe:
            node, moves = request
            member = self._members[node]
            if node is member.length:
                return Recipe([], lambda: profiles.parameter(0, y.dtype))
            if node.op in _MOVES:
                return Recipe([(node.operands[0], (node, *moves))], lambda inner: inner)
            inside = (x for x in _sources(node) if x in self._members)
            own = [x for x in inside if self._members[x].moved is member.moved]

            def build(*built: Node) -> Node:
                new = dict(zip(own, built, strict=True))
                operands = [new.get(x) or outside(x, moves) for x in node.operands]
                return profiles.step(node, operands, y.dtype)

            return Recipe([(x, moves) for x in own], build)

        return solve([(y, ())], recipe)[0], list(others)

    def _square(self, length: Node, term: Callable[[Node], Node]) -> Node | None:
        """The length's square, with `term(entry)` in place of the square of each entry."""
        if length.op is ir.NORM_ROOT:
            return self._summed(length.operands[0], term)
        parts = [self._summed(ir.multiply(x, x), term) for x in _sources(length)]
        return ir.add_terms(parts) if all(parts) else None

    def _summed(self, x: Node, term: Callable[[Node], Node]) -> Node | None:
        """The same of `x`, if that is a sum of squares."""
        if x.op is ir.CONSTANT:
            return ir.zeros_like(x)
        if x.op is ir.SURROGATE:
            return self._summed(x.operands[1], term) or self._summed(x.operands[0], term)
        if x.op is ir.MULTIPLY and x.operands[0] is x.operands[1]:
            return term(x.operands[0])
        if x.op is ir.MULTIPLY or x.op is ir.DIVIDE:
            a, b = x.operands
            a, b = (b, a) if x.op is ir.MULTIPLY and ir.uniform_value(a) is not None else (a, b)
            is_fixed = not self._known.get(b) if x.op is ir.DIVIDE else ir.uniform_value(b)
            inner = self._summed(a, term) if is_fixed else None
            return inner and (ir.divide if x.op is ir.DIVIDE else ir.scale)(inner, b)
        if not x.op.linear or x.op is ir.RESULT or not _sources(x):
            return None
        operands = [self._summed(y, term) if y.dtype.kind == "f" else y for y in x.operands]
        return x.op.apply([y for y in operands if y], x.params) if all(operands) else None


def bent_nodes(
    order: Sequence[Node], outputs: Sequence[Node], later: Collection[Node], carries: Sequence[Node]
) -> tuple[set[Node], set[Node]]:
    """The nodes that are bent, by a later step or as those in `later` are; and those steps with all
    that leads to them. To bend is to be nonlinear in what comes from lengths or from `carries`."""
    if not any(map(has_length, order)):
        return set(), set()
    kinked = set(carries)
    for node in order:
        if has_length(node) or not kinked.isdisjoint(_sources(node)):
            kinked.add(node)
    used, bent, bending = set(outputs), set(later), set()
    for node in (node for node in reversed(order) if node in used):
        sources = _sources(node)
        used.update(sources)
        if node in bent or _bends(node, [x for x in sources if x in kinked]):
            bending.add(node)
            bent.update(sources)
    return bent, bending


def has_length(node: Node) -> bool:
    if node.op is ir.LOOP:
        return any(map(has_length, ir.topological(node.params[0].outputs)))
    return node.op in _LENGTHS


def _bends(node: Node, changing: Sequence[Node]) -> bool:
    """Whether the node is curved in these operands, taken together."""
    if not changing or node.op.linear or node.op in _STRAIGHT or node.op in _PIECEWISE:
        return False
    if node.op is ir.DIVIDE:
        return node.operands[1] in changing
    return len(changing) > 1 or node.op not in (ir.MULTIPLY, ir.CONTRACTION, ir.UNKNOWN)


def _sources(node: Node) -> list[Node]:
    """The operands in which the node has a derivative."""
    op, operands = node.op, node.operands if node.dtype.kind == "f" else ()
    if isinstance(op, ir.Elementwise) and type(op).tangent is ir.Elementwise.tangent:
        return [x for x, rule in zip(operands, op.rules, strict=False) if rule]
    return [x for x in operands[op is ir.CUSTOM_RULE :] if x.dtype.kind == "f"]


def _at_rest(entry: Node) -> Node:
    return ir.MULTIPLY(ir.AT_REST(entry), ir.AT_REST(entry))


def _moved(x: Node, moves: Moves) -> Node:
    for move in moves:
        if x.dtype.kind == "f" or move.op is not ir.CAST:
            x = move.op.apply([x, *move.operands[1:]], move.params)
    return x
