"""Higher derivatives where a norm (`abs`, `hypot`, `std` or a Euclidean norm) is zero.

The chain rule gives a norm the slope 0 there, and so loses the curvature of `cos(r)`. This pass
runs before the first derivative, and adds what will be lost. The nodes that are computed from one
norm, element by element, form its region. Where the norm is zero, a value that leaves the
region gains its series in the norm's square (`profiles`). That square is made of resting entries
(`ir/ops/resting.py`), so the series shows only from the second derivative on.

If the value has a slope in the norm and is later bent, as in `r @ r`, some curvature is still
missing. Another term then makes it NaN, but only in directions that move the norm, so the
diagonal of a matrix of distances is left alone.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.derive.profiles import Profiles, Tangents, parameter
from graphc.derive.pushing import Recipe, solve
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL

DEEPEST = 64  # steps in a region, so that the profiles of a long chain do not cost its square
# With more norms than this, each is a region by itself, and NaN stands for its series. A series
# takes several times the nodes of the derivative proper, which long unrolled code cannot spare.
MOST_NORMS = 500

_MOVES = ir.BROADCAST, ir.TRANSPOSE, ir.RESHAPE, ir.SLICE, ir.GATHER, ir.CAST

Moves = tuple[Node, ...]  # nodes whose operations are to be applied in turn


class Member(NamedTuple):
    """What is known of a node in a region."""

    norm: Node
    moves: Moves  # from the norm's elements to the node's
    moved: Node  # the norm after them, which names the region
    reach: Node  # where no select has discarded the norm
    depth: int = 0
    is_curved: bool = False  # in the norm


def with_series(
    order: Sequence[Node],
    outputs: Sequence[Node],
    variables: Collection[Node],
    bent: Collection[Node],
    bending: Collection[Node],
    tangents: Tangents,
) -> list[Node]:
    """The same values, to whose norms among `order` the chain rule can be applied."""
    deepest = DEEPEST if sum(map(is_new_norm, order)) <= MOST_NORMS else 0
    regions = _Regions(variables, deepest, Profiles(tangents))
    for node in order:
        regions.add(node, node in bending)
    return [regions.outside(y, y in bent) for y in outputs]


def is_new_norm(node: Node) -> bool:
    """Whether it is a norm that has not been through this pass."""
    if not (isinstance(node.op, ir.Elementwise) and node.op.is_norm) or node.dtype.kind != "f":
        return False
    return not any(x.op is ir.SURROGATE and len(set(x.operands)) == 1 for x in _cores(node))


def _marked(norm: Node, operands: Sequence[Node]) -> Node:
    """The norm of other operands, no longer new. Finishing drops the mark."""
    return ir.rebuild(norm, [ir.SURROGATE(x, x) for x in operands])


class _Regions:
    """Nodes of the given graph are keys. Their counterparts in the new one are built as it goes."""

    def __init__(self, variables: Collection[Node], deepest: int, profiles: Profiles) -> None:
        self._deepest, self._profiles = deepest, profiles
        self._new = {x: x for x in variables}  # as a reader in the same region takes it
        self._outside: dict[tuple[Node, bool], Node] = {}
        self._members: dict[Node, Member] = {}
        self._mixtures: set[Node] = set()  # outside regions, but made of norms alone

    def add(self, node: Node, is_bent: bool) -> None:
        inside = [x for x in _sources(node) if x in self._members]
        if inside and (member := self._joined(node, inside)):
            self._members[node] = member
            region = self._members[inside[0]].moved if node.op in _MOVES else member.moved
            inside = [x for x in inside if self._members[x].moved is not region]
        moving = [x for x in _sources(node) if x in self._new]
        is_mixed = all(x in self._members or x in self._mixtures for x in moving)
        if (moving and is_mixed) or (node.op.body(node) and has_norm(node)):
            self._mixtures.add(node)
        operands = [
            self.outside(x, is_bent) if x in inside else self._new.get(x, x) for x in node.operands
        ]
        self._new[node] = (_marked if is_new_norm(node) else ir.rebuild)(node, operands)
        if is_new_norm(node):
            self._start(node, is_bent)

    def outside(self, y: Node, is_bent: bool) -> Node:
        """The counterpart of `y` for a reader outside its region."""
        if y not in self._members:
            return self._new.get(y, y)
        if (y, is_bent) not in self._outside:
            self._outside[y, is_bent] = self._completed(y, is_bent)
        return self._outside[y, is_bent]

    def _start(self, norm: Node, is_bent: bool) -> None:
        """A norm leaves the region that it is in, and starts its own."""
        if norm in self._members:
            self._new[norm] = self._completed(norm, is_bent)
            del self._members[norm]
        if not (inner := self._square(norm, self._unknown_inside)):
            return
        if is_bent:  # its own series cannot see the curvature of a norm under its root
            self._new[norm] = _plus(self._new[norm], ir.equals(self._new[norm], 0), inner)
        self._members[norm] = Member(norm, (), norm, ir.full(True, BOOL, norm.shape))

    def _joined(self, node: Node, inside: list[Node]) -> Member | None:
        member = max((self._members[x] for x in inside), key=_claim)
        own = [x for x in inside if self._members[x].moved is member.moved]
        depth = 1 + max(self._members[x].depth for x in own)
        if depth > self._deepest or not _can_join(node):
            return None
        if node.op in _MOVES:
            moved, reach = (_moved(x, (node,)) for x in (member.moved, member.reach))
            return Member(member.norm, (*member.moves, node), moved, reach, depth, member.is_curved)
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
        if y is member.norm:  # its slope is 1, so there is no need to ask a profile
            return _plus(self._new[y], self._is_zero(member), self._at_rest(member, ir.UNKNOWN))
        profile, others = self._profile(y)
        square = self._at_rest(member, ir.MULTIPLY)
        doubt = self._profiles.is_in_doubt(profile, is_bent, [square, *others])
        terms = [(1.0, ir.keep(doubt, self._at_rest(member, ir.UNKNOWN)))]
        if member.is_curved:
            series = self._profiles.series(profile)(square, *others)
            terms.append((1.0, ir.MULTIPLY(square, series)))
        completed = _plus(self._new[y], self._is_zero(member), ir.combine(terms))
        return ir.inherit_origin(completed, member.norm)

    def _is_zero(self, member: Member) -> Node:
        return ir.AND(_moved(ir.equals(self._new[member.norm], 0), member.moves), member.reach)

    def _at_rest(self, member: Member, multiply: Callable[[Node, Node], Node]) -> Node:
        """The square of the member's norm, where that is zero."""

        def term(entry: Node) -> Node:
            resting = ir.AT_REST(self.outside(entry, False))
            return multiply(resting, resting)

        square = self._square(member.norm, term)
        assert square is not None
        return _moved(square, member.moves)

    def _unknown_inside(self, entry: Node) -> Node:
        if member := self._members.get(entry):
            return ir.keep(self._is_zero(member), self._at_rest(member, ir.UNKNOWN))
        zeros = ir.zeros_like(entry)  # as a factor, it lets only NaN through
        return ir.MULTIPLY(self._new[entry], zeros) if entry in self._mixtures else zeros

    def _profile(self, y: Node) -> tuple[Node, list[Node]]:
        """The profile of `y`, and the values of its parameters after the first."""
        others: dict[Node, int] = {}

        def as_scalar(x: Node, moves: Moves) -> Node:
            value = ir.cast(self.outside(x, True), y.dtype)
            value = _moved(value, tuple(move for move in moves if move.op is not ir.CAST))
            if (number := ir.uniform_value(value)) is not None:
                scalar = ir.constant(number)
            else:
                scalar = parameter(others.setdefault(value, len(others) + 1), y.dtype)
            return ir.cast(scalar, BOOL) if x.dtype == BOOL else scalar

        def recipe(request: tuple[Node, Moves]) -> Recipe:
            node, moves = request
            member = self._members[node]
            if node is member.norm:
                return Recipe([], lambda: parameter(0, y.dtype))
            if node.op in _MOVES:
                return Recipe([(node.operands[0], (node, *moves))], lambda inner: inner)
            inside = (x for x in _sources(node) if x in self._members)
            own = [x for x in inside if self._members[x].moved is member.moved]

            def build(*built: Node) -> Node:
                new = dict(zip(own, built, strict=True))
                operands = [new.get(x) or as_scalar(x, moves) for x in node.operands]
                return self._profiles.step(node, operands, y.dtype)

            return Recipe([(x, moves) for x in own], build)

        return solve([(y, ())], recipe)[0], list(others)

    def _square(self, norm: Node, term: Callable[[Node], Node]) -> Node | None:
        """The norm's square, with `term(entry)` in place of the square of each entry."""
        if norm.op is ir.NORM_ROOT:
            return self._summed(norm.operands[0], term)
        return ir.add_terms(self._summed(ir.multiply(x, x), term) for x in _sources(norm))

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
            return (ir.divide if x.op is ir.DIVIDE else ir.scale)(inner, self.outside(b, True))
        if not x.op.linear or x.op is ir.RESULT or not _sources(x):
            return None
        operands = [self._summed(y, term) if y.dtype.kind == "f" else y for y in x.operands]
        return x.op.apply([y for y in operands if y], x.params) if all(operands) else None


def bent_nodes(
    order: Sequence[Node], outputs: Sequence[Node], later: Collection[Node], carries: Sequence[Node]
) -> tuple[set[Node], set[Node]]:
    """The nodes that are bent, by a later step or as those in `later` are; and those steps with all
    that leads to them. To bend is to be nonlinear in what comes from norms or from `carries`."""
    if not any(map(has_norm, order)):
        return set(), set()
    kinked = set(carries)
    for node in order:
        if has_norm(node) or not kinked.isdisjoint(_sources(node)):
            kinked.add(node)
    used, bent, bending = set(outputs), set(later), set()
    for node in (node for node in reversed(order) if node in used):
        sources = _sources(node)
        used.update(sources)
        if node in bent or _bends(node, [x for x in sources if x in kinked]):
            bending.add(node)
            bent.update(sources)
    return bent, bending


def calls_across_norms(order: Sequence[Node]) -> set[Node]:
    """The calls that would part a norm from its square or from its region."""
    calls = [node for node in order if node.op is ir.CALL]
    if not calls:
        return set()
    around, found = _around_norms(order), set()
    for body in {call.params.body for call in calls}:
        inner = ir.topological(body.outputs)
        ends = (*body.parameters, *body.outputs)
        if not _around_norms(inner).isdisjoint(ends) or calls_across_norms(inner):
            found.add(body)
    return {x for x in calls if x.params.body in found or around & {x, *x.operands}}


def _around_norms(order: Sequence[Node]) -> set[Node]:
    """The nodes that may be in a region, or that add up the squares under a root."""
    members, sums = set[Node](), set[Node]()
    for node in order:
        if is_new_norm(node) or (_can_join(node) and members.intersection(_sources(node))):
            members.add(node)
    for node in reversed(order):
        scales = node.op in (ir.MULTIPLY, ir.DIVIDE, ir.SURROGATE) and len(set(node.operands)) > 1
        is_root = node.op is ir.NORM_ROOT and node in members
        if is_root or (node in sums and (node.op.linear or scales)):
            sums.update(_sources(node))
    return members | sums


def _can_join(node: Node) -> bool:
    is_step = isinstance(node.op, ir.Elementwise) and node.op not in (ir.NORM_ROOT, ir.UNKNOWN)
    return is_step or node.op in _MOVES


def has_norm(node: Node) -> bool:
    return any(map(is_new_norm, ir.with_bodies([node])))


def _bends(node: Node, changing: Sequence[Node]) -> bool:
    """Whether the node is curved in these operands, taken together."""
    if not changing or node.op.linear or node.op.piecewise_linear:
        return False
    if node.op is ir.DIVIDE:
        return node.operands[1] in changing
    return len(changing) > 1 or not node.op.bilinear


def _sources(node: Node) -> list[Node]:
    """The operands in which the node has a derivative."""
    return node.op.differentiable_operands(node) if node.has_floats else []


def _claim(member: Member) -> tuple[int, bool, int]:
    """Of several norms, one with more elements is likelier to have a zero, and a norm is likelier
    than an `abs`. Otherwise the nearest has the smallest profile."""
    return len(ir.unbroadcast(member.moved)[1]), member.norm.op is not ir.ABSOLUTE, -member.depth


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
