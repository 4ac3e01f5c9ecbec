"""The operations in a kernel and the bytes that it moves, counted from its computations."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from graphc import ir
from graphc.ir import Kind, Node
from graphc.schedule.computations import Computation
from graphc.schedule.regions import Region
from graphc.schedule.views import Element, root
from graphc_runtime.sizes import Size, estimate, product

_NAMES = {"contract": "matrix product", "combination": "weighted sum", "place": "copy"}
_NAMES |= {"muladd": "multiply-add", "ordered_sum": "sum", "accumulate": "weighted sum"}


class Operation(NamedTuple):
    node: Node
    name: str
    operands: tuple[Node, ...]
    arithmetic: Size  # one for each element of a function or a sum; two for a multiply-add


def name_of(node: Node) -> str:
    name = "copy" if node.op is ir.RESULT else node.op.name
    return _NAMES.get(name, name)


def computation_name(comp: Computation) -> str:
    """An accumulation of products or scatters is called after its terms."""
    known = {Kind.PRODUCT: _NAMES["contract"], Kind.SCATTER: ir.SCATTER_ADD.name}
    return known.get(comp.kind) or name_of(comp.node)


def operations(region: Region) -> list[Operation]:
    """Each computation, and once each the cheap operations that computations repeat rather than
    store."""
    found, seen = [], set(region.stored)
    for comp in region.comps:
        operands = tuple(element.node for element in comp.operands)
        pending = list(operands)
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += node.operands
                if node.operands:
                    count = product(node.shape) * _arithmetic(node)
                    found.append(Operation(node, name_of(node), node.operands, count))
        each = {
            Kind.MAP: _arithmetic(comp.node),
            Kind.PRODUCT: 2 * comp.terms,
            Kind.REDUCE: 1,
            Kind.SCATTER: comp.terms,
            Kind.UPDATE: int(getattr(comp.node.params, "adds", False)),
            Kind.RECURRENCE: 2,
        }.get(comp.kind, 0)
        op = comp.node.op
        count = (
            op.operations(comp.node) if isinstance(op, ir.Routine) else product(comp.domain) * each
        )
        found.append(Operation(comp.node, computation_name(comp), operands, count))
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
    own = {y for comp in region.comps for y in comp.written}
    reads = [(x, comp) for comp in region.comps for x in comp.reads if root(x.node) not in own]
    writes = [
        (target, comp)
        for comp in region.comps
        for target in comp.targets
        if target.node in region.live_out or comp in region.isolated
    ]
    return _bytes(reads), _bytes(writes)


def _arithmetic(node: Node) -> int:
    if not isinstance(node.op, ir.Elementwise):
        return 0
    if node.op is ir.MULADD:
        return 2
    if isinstance(node.op, ir.WeightedSum):
        return len(node.operands) - 1 + sum(abs(weight) != 1 for weight in node.params.weights)
    return int(node.op is not ir.CAST or node.dtype != node.operands[0].dtype)


def _bytes(uses: list[tuple[Element, Computation]]) -> Size:
    touched: dict[Node, Size] = defaultdict(int)
    for node, _, count in dict.fromkeys(itertools.starmap(_part, uses)):
        touched[root(node)] += count
    counts = {x: min(product(x.shape), count, key=estimate) for x, count in touched.items()}
    return sum(count * node.dtype.itemsize for node, count in counts.items())


def _part(element: Element, comp: Computation) -> tuple[Node, Hashable, Size]:
    """Which elements a computation touches, in a form that any computation would give them, and how
    many."""
    node, axes = element.node, element.axes
    if comp.kind is Kind.ROUTINE or (comp.kind is Kind.SCATTER and element is comp.target):
        return node, "all", product(node.shape)
    if any(axis < 0 for axis in axes):  # gathered
        return node, (element, comp.domain), product(comp.domain)
    ranges = tuple((x.offset, *((comp.domain[a], step) for a, step in x.terms)) for x in element.at)
    return node, ranges, product(comp.domain[axis] for axis in axes)
