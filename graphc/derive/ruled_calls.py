"""What the rules of `ruled_call` share: how any of them is batched, and silenced.

Both wrap the rule. Whatever is asked of the wrapper is asked of the inner call, on stand-ins, and
the answer is then batched or silenced. So a rule is written for one instance, and always to run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from graphc import ir
from graphc.derive.batching import batch
from graphc.derive.checkpoints import for_instances
from graphc.derive.forward import tangents
from graphc.ir import MaybeNodes, Node
from graphc.simplify.predication import silenced
from graphc_runtime.sizes import Size

Question = Callable[[Node, MaybeNodes], Sequence[Node | None]]  # of a call and some derivatives
Purposes = dict[Any, Any]  # see `adaptive_calls.py`


@dataclass(frozen=True, repr=False)
class BaseRule:
    """See `ir.CallRule`."""

    name: str
    is_pinned = False

    def __repr__(self) -> str:
        return self.name

    def nodes(self) -> list[Node]:
        return [x for field in fields(self) for x in _nodes_in(getattr(self, field.name))]

    def simplified(self, call: Node) -> list[Node] | None:
        return None

    def note(self, purposes: Purposes) -> None:
        pass

    def values(self, call: Node, purposes: Purposes) -> list[Node]:
        raise NotImplementedError

    def tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        raise NotImplementedError

    def cotangents(self, call: Node, seeds: MaybeNodes, linear: list[int]) -> dict[int, Node]:
        raise NotImplementedError

    def batched(self, call: Node, operands: list[Node], size: Size) -> list[Node]:
        varies = tuple(not ir.is_repeated(x, 0) for x in operands)
        own = [x if v else _one_of(x) for x, v in zip(operands, varies, strict=True)]
        if not any(varies):
            return batch(ir.results(ir.rebuild(call, own)), {}, size)
        types = tuple((dtype, (size, *shape)) for dtype, shape in call.members)
        rule = Batched(self.name, call.params, size, varies)
        return ir.results(ir.RULED_CALL(*own, rule=rule, types=types))

    def silenced(self, call: Node, predicate: Node) -> list[Node]:
        rule = Silenced(self.name, call.params)
        return ir.ruled_call(rule, [*call.operands, predicate], ir.results(call))

    @property
    def core(self) -> "BaseRule":
        """The rule inside all wrappers."""
        return self

    def wrapped_tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes | None:
        """For a call of a wrapper round this rule, if it is better derived as a whole."""
        return None

    def instances(self) -> tuple[int, set[int]]:
        """How many axes wrappers have put in front of each result, and the operands that lack some
        of them."""
        return 0, set()


@dataclass(frozen=True, repr=False)
class _Wrapper(BaseRule):
    inner: Any  # the parameters of the inner call

    def ask(self, question: Question, call: Node, derivatives: MaybeNodes) -> MaybeNodes:
        raise NotImplementedError

    @property
    def core(self) -> BaseRule:
        return self.inner.rule.core  # type: ignore[no-any-return]

    def instances(self) -> tuple[int, set[int]]:
        return self.inner.rule.instances()  # type: ignore[no-any-return]

    def note(self, purposes: Purposes) -> None:
        self.core.note(purposes)

    def values(self, call: Node, purposes: Purposes) -> list[Node]:
        return list(
            filter(None, self.ask(lambda x, _: x.params.rule.values(x, purposes), call, []))
        )

    def tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        return self.core.wrapped_tangents(call, given) or self._tangents(call, given)

    def _tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        return self.ask(lambda x, own: x.params.rule.tangents(x, own), call, given)

    def cotangents(self, call: Node, seeds: MaybeNodes, linear: list[int]) -> dict[int, Node]:
        def question(inner: Node, own: MaybeNodes) -> MaybeNodes:
            return list(map(inner.params.rule.cotangents(inner, own, linear).get, linear))

        return {i: y for i, y in zip(linear, self.ask(question, call, seeds), strict=True) if y}

    def _answer(
        self, question: Question, operands: Sequence[Node], derivatives: MaybeNodes, stand_in: Any
    ) -> Sequence[Node | None]:
        """Masks go in beside their derivatives."""
        pairs = [(t, t and ir.mask_of(t)) for t in derivatives]
        own = [
            t and (ir.WITH_MASK(stand_in(t), stand_in(m)) if m else stand_in(t)) for t, m in pairs
        ]
        return question(Node(ir.RULED_CALL, tuple(operands), self.inner), own)


@dataclass(frozen=True, repr=False)
class Batched(_Wrapper):
    size: Size
    varies: tuple[bool, ...]  # whether each operand has the axis

    def instances(self) -> tuple[int, set[int]]:
        axes, shared = super().instances()
        return axes + 1, shared | {i for i, varies in enumerate(self.varies) if not varies}

    def simplified(self, call: Node) -> list[Node] | None:
        """An operand may turn out to be shared, or zero, once a value stands for it."""
        pairs = zip(call.operands, self.varies, strict=True)
        if not any(ir.is_repeated(x, 0) if varies else ir.is_zero(x) for x, varies in pairs):
            return None
        stand_ins, whole = _StandIns(of_batch=True), self._whole(call.operands)
        inner = Node(ir.RULED_CALL, tuple(map(stand_ins, whole)), self.inner)
        if found := self.inner.rule.simplified(inner):
            return batch(found, stand_ins.values, self.size)
        is_same = tuple(not ir.is_repeated(x, 0) for x in whole) == self.varies
        return None if is_same else self.batched(inner, whole, self.size)

    def _whole(self, given: Sequence[Any]) -> list[Any]:
        pairs = zip(given, self.varies, strict=True)
        return [x if varies or not x else batch([x], {}, self.size)[0] for x, varies in pairs]

    def ask(self, question: Question, call: Node, derivatives: MaybeNodes) -> MaybeNodes:
        stand_ins = _StandIns(of_batch=True)
        operands = list(map(stand_ins, self._whole(call.operands)))
        with for_instances(self.size):  # a loop's history will be that many times as large
            found = self._answer(question, operands, derivatives, stand_ins)
        return _mapped(lambda nodes: batch(nodes, stand_ins.values, self.size), found)

    def _tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        return super()._tangents(call, self._whole(given))

    def cotangents(self, call: Node, seeds: MaybeNodes, linear: list[int]) -> dict[int, Node]:
        shares = super().cotangents(call, seeds, linear)
        return {i: y if self.varies[i] else ir.SUM(y, [0]) for i, y in shares.items()}


@dataclass(frozen=True, repr=False)
class Silenced(_Wrapper):
    """Its last operand is the predicate."""

    def ask(self, question: Question, call: Node, derivatives: MaybeNodes) -> MaybeNodes:
        stand_ins = _StandIns()
        *operands, predicate = map(stand_ins, call.operands)
        found = self._answer(question, operands, derivatives, stand_ins)
        return _mapped(lambda x: ir.substitute(silenced(x, predicate), stand_ins.values), found)

    def _tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        return super()._tangents(call, given[:-1])


class _StandIns:
    """A variable for each distinct node; or for one instance of it, unless all share that."""

    def __init__(self, of_batch: bool = False) -> None:
        self._of_batch, self._variables = of_batch, dict[Node, Node]()

    def __call__(self, x: Node) -> Node:
        if self._of_batch and ir.is_repeated(x, 0):
            return _one_of(x)
        return self._variables.setdefault(x, ir.variable("own", x.dtype, x.shape[self._of_batch :]))

    @property
    def values(self) -> dict[Node, Node]:
        return {variable: x for x, variable in self._variables.items()}


def tangents_at(
    function: Callable[[list[Node]], list[Node]], operands: Sequence[Node], given: MaybeNodes
) -> list[Node]:
    """Those of a function of the operands. Each counts as a variable, whatever it is made of."""
    own = [ir.variable_like(x) if t else x for x, t in zip(operands, given, strict=True)]
    slopes = tangents(function(own), {x: t for x, t in zip(own, given, strict=True) if t})
    return ir.substitute(slopes, {x: y for x, y, t in zip(own, operands, given, strict=True) if t})


def reached(derivatives: Sequence[Node | None], axes: int = 0) -> Node | None:
    """For each index along the first axes, whether any of their entries is not a structural zero.
    None if that is so for all."""
    masks = [ir.mask_of(t) for t in derivatives if t and t.has_floats and not ir.is_zero(t)]
    found = None
    for mask in masks:
        if not mask or ir.is_surely_true(each := ir.ANY(mask, range(axes, mask.ndim))):
            return None
        found = ir.OR(found, each) if found else each
    return found


def kept(condition: Node | None, y: Node) -> Node:
    """`y` where the condition holds along its first axes, and discarded elsewhere."""
    return ir.keep(ir.broadcast(condition, y.shape, range(condition.ndim)), y) if condition else y


def _mapped(apply: Callable[[list[Node]], list[Node]], nodes: Sequence[Node | None]) -> MaybeNodes:
    found = iter(apply(list(filter(None, nodes))))
    return [y and next(found) for y in nodes]


def _one_of(x: Node) -> Node:
    return ir.restrict(x, range(1, x.ndim))


def _nodes_in(part: Any) -> list[Node]:
    if isinstance(part, ir.Body):
        return [*part.parameters, *part.nodes]
    if isinstance(part, tuple):
        return [x for each in part for x in _nodes_in(each)]
    return part.nodes() if isinstance(part, BaseRule) else []
