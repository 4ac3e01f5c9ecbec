"""The operations in a kernel and the bytes that it moves, counted from its steps."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.lower.regions import Region
from graphc.lower.steps import Kind, Step, root
from graphc.lower.sums import MULADD
from graphc.lower.views import Element
from graphc_runtime.sizes import Size, estimate, product

_NAMES = {"contract": "matrix product", "combination": "weighted sum", "row": "copy"}
_NAMES |= {"muladd": "multiply-add", "ordered_sum": "sum"}


class Operation(NamedTuple):
    node: Node
    name: str
    operands: tuple[Node, ...]
    arithmetic: Size  # one for each element of a function or a sum; two for a multiply-add


def name_of(node: Node) -> str:
    name = "copy" if node.op is ir.RESULT else node.op.name
    return _NAMES.get(name, name)


def step_name(step: Step) -> str:
    """An accumulation of products or scatters is called after its terms."""
    known = {Kind.PRODUCT: _NAMES["contract"], Kind.SCATTER: ir.SCATTER_ADD.name}
    return known.get(step.kind) or name_of(step.node)


def operations(region: Region) -> list[Operation]:
    """Each step, and once each the cheap operations that steps repeat rather than store."""
    found, seen = [], set(region.stored)
    for step in region.steps:
        operands = tuple(element.node for element in step.operands)
        pending = list(operands)
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += node.operands
                if node.operands:
                    count = product(node.shape) * _arithmetic(node)
                    found.append(Operation(node, name_of(node), node.operands, count))
        each = {
            Kind.MAP: _arithmetic(step.node),
            Kind.PRODUCT: 2 * step.terms,
            Kind.REDUCE: 1,
            Kind.SCATTER: step.terms,
            Kind.RECURRENCE: 2,
        }.get(step.kind, 0)
        count = _of_routine(step.node) if step.kind is Kind.ROUTINE else product(step.domain) * each
        found.append(Operation(step.node, step_name(step), operands, count))
    return found


def arithmetic(found: Iterable[Operation]) -> dict[str, Size]:
    """How much there is of each kind, the most first."""
    totals: dict[str, Size] = defaultdict(int)
    for operation in found:
        if operation.arithmetic != 0:
            totals[operation.name] += operation.arithmetic
    return dict(sorted(totals.items(), key=lambda item: -estimate(item[1])))


def traffic(region: Region) -> tuple[Size, Size]:
    """The bytes read and written, if no element moves twice. Scratch, in cache, does not count."""
    own = {step.node for step in region.steps}
    reads = [(x, step) for step in region.steps for x in step.reads if root(x.node) not in own]
    writes = [(step.target, step) for step in region.steps if step.node in region.leaving]
    return _bytes(reads), _bytes(writes)


def _arithmetic(node: Node) -> int:
    if not isinstance(node.op, ir.Elementwise):
        return 0
    if node.op is MULADD:
        return 2
    if isinstance(node.op, ir.Combination):
        return len(node.params) - 1 + sum(abs(weight) != 1 for weight in node.params)
    return int(node.op is not ir.CAST or node.dtype != node.operands[0].dtype)


def _of_routine(node: Node) -> Size:
    """The leading term of the textbook count, or zero if there is no simple one."""
    cube: Size = product(node.operands[-1].shape) * node.operands[0].shape[-1]
    if node.op is ir.TRIANGULAR:
        return 0 if ir.Triangle(*node.params).part else cube
    return {ir.CHOLESKY.name: 1, ir.LU.name: 2}.get(node.op.name, 0) * cube // 3


def _bytes(uses: list[tuple[Element, Step]]) -> Size:
    touched: dict[Node, Size] = defaultdict(int)
    for node, _, count in dict.fromkeys(itertools.starmap(_part, uses)):
        touched[root(node)] += count
    counts = {x: min(product(x.shape), count, key=estimate) for x, count in touched.items()}
    return sum(count * node.dtype.itemsize for node, count in counts.items())


def _part(element: Element, step: Step) -> tuple[Node, Hashable, Size]:
    """Which elements a step touches, in a form that any step would give them, and how many."""
    node, axes = element.node, {index.axis for index in element.at if index.axis is not None}
    if step.kind is Kind.ROUTINE or (step.kind is Kind.SCATTER and element is step.target):
        return node, "all", product(node.shape)
    if any(axis < 0 for axis in axes):  # gathered
        return node, (element, step.domain), product(step.domain)
    ranges = tuple((x.axis is None or step.domain[x.axis], *x[1:]) for x in element.at)
    return node, ranges, product(step.domain[axis] for axis in axes)
