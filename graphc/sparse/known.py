"""What holds of a graph's values for every input: some are constants, and some have sure zeros."""

import functools
from collections.abc import Mapping

import numpy as np

from graphc import ir, simplify
from graphc.ir import Node
from graphc.sparse.links import is_linked, link, shape_of
from graphc_runtime.dtypes import Data

DEEPEST = 12  # operations, through which a zero is followed


class Known:
    """`given` has the values of some leaves, such as the counter in one step of a loop."""

    def __init__(self, given: Mapping[Node, Data]) -> None:
        self._values: dict[Node, Data | None] = dict(given)
        self._given = frozenset(given)
        self._supports: dict[Node, Data | None] = {}

    def value(self, node: Node) -> Data | None:
        if node not in self._values:
            own = node if node.dtype.kind == "f" else pruned(node)
            self._values[node] = self._evaluated(own) if leaves(own) <= self._given else None
        return self._values[node]

    def _evaluated(self, node: Node) -> Data | None:
        given = {x: value for x in leaves(node) if (value := self._values[x]) is not None}
        with np.errstate(all="ignore"):
            return np.asarray(_evaluator(node)(given, {})[0])

    def support(self, node: Node, depth: int = DEEPEST) -> Data | None:
        """For each element, whether it may be other than zero. None is all."""
        if node not in self._supports:
            found = self._support(node, depth - 1) if depth else None
            self._supports[node] = None if found is None or found.all() else found.ravel()
        return self._supports[node]

    def _support(self, node: Node, depth: int) -> Data | None:
        if (value := self.value(node)) is not None:
            return np.asarray(value != 0)
        op = node.op
        is_sum = op.linear or op in (ir.ADD, ir.SUBTRACT, ir.NEGATIVE)
        if node.operands and node.dtype.kind == "f" and (op is ir.MULTIPLY or op is ir.DIVIDE):
            factors = (self.support(x, depth) for x in node.operands[: 1 + (op is ir.MULTIPLY)])
            parts = [x for x in factors if x is not None]
            return functools.reduce(np.logical_and, parts) if parts else None
        if op is ir.SELECT and (condition := self.value(node.operands[0])) is not None:
            yes, no = (self.support(x, depth) for x in node.operands[1:])
            return np.where(condition.ravel(), yes is None or yes, no is None or no)
        if not is_sum or op is ir.RESULT or not (terms := self._terms(node, depth)):
            return None
        return functools.reduce(np.logical_or, terms)

    def _terms(self, node: Node, depth: int) -> list[Data] | None:
        """Where each floating operand adds to the node."""
        own = {
            i: self.support(x, depth) for i, x in enumerate(node.operands) if x.dtype.kind == "f"
        }
        if not is_linked(node):
            terms = [x for x in own.values() if x is not None]
            return terms if len(terms) == len(own) else None
        indices = [None if i in own else self.value(x) for i, x in enumerate(node.operands)]
        is_full = all(x is None for x in own.values()) and node.op not in (ir.PAD, ir.SCATTER_ADD)
        if is_full or any(x is None for i, x in enumerate(indices) if i not in own):
            return None
        return [
            link(node, i, indices).matrix() @ (_everywhere(node.operands[i]) if x is None else x)
            for i, x in own.items()
        ]


def _everywhere(x: Node) -> Data:
    return np.ones(shape_of(x), bool).ravel()


def leaves(node: Node) -> frozenset[Node]:
    """The variables and parameters that it reads; and the prints, which must not be run now."""
    known: dict[Node, frozenset[Node]] = ir.side_table("leaves")
    pending = [node]
    while pending:
        if (top := pending[-1]) in known:
            pending.pop()
        elif missing := [x for x in top.operands if x not in known]:
            pending += missing
        elif top.op in (ir.VARIABLE, ir.PARAMETER) or any(
            x.op.prints for x in ir.with_bodies([top])
        ):
            known[top] = frozenset([top])
        else:
            known[top] = frozenset().union(*(known[x] for x in top.operands))
    return known[node]


def pruned(node: Node) -> Node:
    """A loop's counter is known though its other carries are not."""
    known: dict[Node, Node] = ir.side_table("pruned indices")
    if node not in known:
        has_body = any(x.op.body(x) for x in ir.topological([node]))
        known[node] = simplify.prune([node])[0] if has_body else node
    return known[node]


def _evaluator(node: Node) -> ir.Evaluator:
    known: dict[Node, ir.Evaluator] = ir.side_table("evaluators")
    known[node] = known.get(node) or ir.evaluator_of([node])
    return known[node]
