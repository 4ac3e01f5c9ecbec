"""Higher derivatives where a length (`abs`, `hypot`, `std` or a Euclidean norm) is zero.

The chain rule gives a length the slope 0 there, and so loses the curvature of `cos(r)`. This pass
runs before the first derivative, and adds what will be lost. The nodes that are computed from one
length, element by element, form its region. Where the length is zero, a value that leaves the
region gains its series in the length's square (`profiles`). That square is made of resting entries
(`ir/resting.py`), so the series shows only from the second derivative on.

If the value has a slope in the length and is later bent, as in `r @ r`, some curvature is still
missing. Another term then makes it NaN, but only in directions that move the length, so the
diagonal of a matrix of distances is left alone.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.derive import profiles
from graphc.derive.pushing import Recipe, solve
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL

DEEPEST = 64  # steps in a region, so that the profiles of a long chain do not cost its square
# With more lengths than this, each is a region by itself, and NaN stands for its series. A series
# takes several times the nodes of the derivative proper, which long unrolled code cannot spare.
MOST_LENGTHS = 500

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


def with_series(
    order: Sequence[Node],
    outputs: Sequence[Node],
    variables: Collection[Node],
    bent: Collection[Node],
    bending: Collection[Node],
) -> list[Node]:
    """The same values, to whose lengths among `order` the chain rule can be applied."""
    regions = _Regions(variables, DEEPEST if sum(map(is_new_length, order)) <= MOST_LENGTHS else 0)
    for node in order:
        regions.add(node, node in bending)
    return [regions.leaving(y, y in bent) for y in outputs]


def is_new_length(node: Node) -> bool:
    """Whether it is a length that has not been through this pass."""
    if node.op not in _LENGTHS or node.dtype.kind != "f":
        return False
    return not any(x.op is ir.SURROGATE and len(set(x.operands)) == 1 for x in _cores(node))


def _marked(length: Node, operands: Sequence[Node]) -> Node:
    """The length of other operands, no longer new. `ir.finish` drops the mark."""
    return ir.rebuild(length, [ir.SURROGATE(x, x) for x in operands])


class _Regions:
    """Nodes of the given graph are keys. Their counterparts in the new one are built as it goes."""

    def __init__(self, variables: Collection[Node], deepest: int) -> None:
        self._deepest = deepest
        self._new = {x: x for x in variables}  # as a reader in the same region takes it
        self._leaving: dict[tuple[Node, bool], Node] = {}
        self._members: dict[Node, Member] = {}
        self._mixtures: set[Node] = set()  # outside regions, but made of lengths alone

    def add(self, node: Node, is_bent: bool) -> None:
        inside = [x for x in _sources(node) if x in self._members]
        if inside and (member := self._joined(node, inside)):
            self._members[node] = member
            region = self._members[inside[0]].moved if node.op in _MOVES else member.moved
            inside = [x for x in inside if self._members[x].moved is not region]
        moving = [x for x in _sources(node) if x in self._new]
        is_mixed = all(x in self._members or x in self._mixtures for x in moving)
        if (moving and is_mixed) or (node.op is ir.LOOP and has_length(node)):
            self._mixtures.add(node)
        operands = [
            self.leaving(x, is_bent) if x in inside else self._new.get(x, x) for x in node.operands
        ]
        self._new[node] = (_marked if is_new_length(node) else ir.rebuild)(node, operands)
        if is_new_length(node):
            self._start(node, is_bent)

    def leaving(self, y: Node, is_bent: bool) -> Node:
        """The counterpart of `y` for a reader outside its region."""
        if y not in self._members:
            return self._new.get(y, y)
        if (y, is_bent) not in self._leaving:
            self._leaving[y, is_bent] = self._completed(y, is_bent)
        return self._leaving[y, is_bent]

    def _start(self, length: Node, is_bent: bool) -> None:
        """A length leaves the region that it is in, and starts its own."""
        if length in self._members:
            self._new[length] = self._completed(length, is_bent)
            del self._members[length]
        if not (inner := self._square(length, self._unknown_inside)):
            return
        if is_bent:  # its own series cannot see the curvature of a length under its root
            self._new[length] = _plus(self._new[length], ir.equals(self._new[length], 0), inner)
        self._members[length] = Member(length, (), length, ir.full(True, BOOL, length.shape))

    def _joined(self, node: Node, inside: list[Node]) -> Member | None:
        member = max((self._members[x] for x in inside), key=_claim)
        own = [x for x in inside if self._members[x].moved is member.moved]
        depth = 1 + max(self._members[x].depth for x in own)
        is_step = isinstance(node.op, ir.Elementwise) and node.op not in (ir.NORM_ROOT, ir.UNKNOWN)
        if depth > self._deepest or not (is_step or node.op in _MOVES):
            return None
        if node.op in _MOVES:
            moved, reach = (_moved(x, (node,)) for x in (member.moved, member.reach))
            return Member(
                member.length, (*member.moves, node), moved, reach, depth, member.is_curved
            )
        nowhere = ir.full(False, BOOL, node.shape)
        reaches = [self._members[x].reach if x in own else nowhere for x in _sources(node)]
        if node.op is ir.SELECT:
            reaches = [ir.SELECT(self._new.get(node.operands[0], node.operands[0]), *reaches)]
        is_curved = _bends(node, own) or any(self._members[x].is_curved for x in own)
        reach = functools.reduce(ir.OR, reaches)
        return member._replace(reach=reach, depth=depth, is_curved=is_curved)

    def _completed(self, y: Node, is_bent: bool) -> Node:
        member = self._members[y]
        if not (member.is_curved or is_bent):
            return self._new[y]
        if y is member.length:  # its slope is 1, so there is no need to ask a profile
            return _plus(self._new[y], self._is_zero(member), self._at_rest(member, ir.unknown))
        profile, others = self._profile(y)
        square = self._at_rest(member, ir.MULTIPLY)
        doubt = profiles.is_in_doubt(profile, is_bent, [square, *others])
        terms = [(1.0, ir.keep(doubt, self._at_rest(member, ir.unknown)))]
        if member.is_curved:
            terms.append((1.0, ir.MULTIPLY(square, profiles.series(profile)(square, *others))))
        completed = _plus(self._new[y], self._is_zero(member), ir.combine(terms))
        return ir.inherit_origin(completed, member.length)

    def _is_zero(self, member: Member) -> Node:
        return ir.AND(_moved(ir.equals(self._new[member.length], 0), member.moves), member.reach)

    def _at_rest(self, member: Member, multiply: Callable[[Node, Node], Node]) -> Node:
        """The square of the member's length, where that is zero."""

        def term(entry: Node) -> Node:
            resting = ir.AT_REST(self.leaving(entry, False))
            return multiply(resting, resting)

        square = self._square(member.length, term)
        assert square is not None
        return _moved(square, member.moves)

    def _unknown_inside(self, entry: Node) -> Node:
        if member := self._members.get(entry):
            return ir.keep(self._is_zero(member), self._at_rest(member, ir.unknown))
        zeros = ir.zeros_like(entry)  # as a factor, it lets only NaN through
        return ir.MULTIPLY(self._new[entry], zeros) if entry in self._mixtures else zeros

    def _profile(self, y: Node) -> tuple[Node, list[Node]]:
        """The profile of `y`, and the values of its parameters after the first."""
        others: dict[Node, int] = {}

        def outside(x: Node, moves: Moves) -> Node:
            value = ir.cast(self.leaving(x, True), y.dtype)
            value = _moved(value, tuple(move for move in moves if move.op is not ir.CAST))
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
        return ir.add_terms(self._summed(ir.multiply(x, x), term) for x in _sources(length))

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
            inner = self._summed(a, term) if x.op is ir.DIVIDE or ir.uniform_value(b) else None
            if not inner or ir.is_zero(inner):
                return inner
            return (ir.divide if x.op is ir.DIVIDE else ir.scale)(inner, self.leaving(b, True))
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
    return is_new_length(node)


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


def _claim(member: Member) -> tuple[int, bool, int]:
    """Of several lengths, one with more elements is likelier to have a zero, and a norm is likelier
    than an `abs`. Otherwise the nearest has the smallest profile."""
    return len(ir.unbroadcast(member.moved)[1]), member.length.op is not ir.ABSOLUTE, -member.depth


def _plus(y: Node, condition: Node, term: Node) -> Node:
    """`y`, with the derivatives that it would have if the term were added on the condition."""
    if ir.is_zero(term):
        return y
    return ir.SURROGATE(y, ir.combine([(1.0, y), (1.0, ir.keep(condition, term))]))


def _cores(node: Node) -> list[Node]:
    return [ir.unbroadcast(x)[0] for x in node.operands]


def _moved(x: Node, moves: Moves) -> Node:
    for move in moves:
        if x.dtype.kind == "f" or move.op is not ir.CAST:
            x = move.op.apply([x, *move.operands[1:]], move.params)
    return x
