"""Which nodes are stored, and which are computed wherever they are read.

Views, literals and cheap arithmetic are part of the expression of every computation that uses them.
So nothing is stored for them, and a stencil's shifted copies cost no memory.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node, costs
from graphc.schedule import views
from graphc.schedule.views import each, is_given, root
from graphc.simplify.legalise import is_long_concatenation
from graphc_runtime.dtypes import BOOL
from graphc_runtime.sizes import estimate

RECOMPUTE_COST = 16  # what an expression may cost and still be repeated rather than stored
RECOMPUTE_SOURCES = 2  # the arrays that an expression may read and still be repeated, not stored
RECOMPUTE_PADS = 3
REPEAT_COST = 3  # the cost allowed under a broadcast, which repeats it many times
LONGEST_CHAIN = 40  # of views, so that expressions stay shallow


class Expression(NamedTuple):
    """What a node that is not stored costs each computation that uses it."""

    operations: frozenset[Node] = frozenset()
    sources: frozenset[Node] = frozenset()
    loads: frozenset[Node] = frozenset()  # the sources, or the different views of them
    depth: int = 0
    pads: int = 0  # counted once for each way of reaching them, as each way has its own guards

    @property
    def cost(self) -> int:
        return sum(node.op.cost_of(node) for node in self.operations)


def choose_stored(order: list[Node], outputs: Sequence[Node], pointed_at: set[Node]) -> set[Node]:
    stored = {*outputs, *pointed_at, *(node for node in order if node.op is ir.ACCUMULATE)}
    changed = ir.changed_arrays(order)
    stored.update(ir.small_parts(order, outputs, changed) if changed else ())
    cropped, once, shifts = _only_cropped(order), _read_once(order), _shifts(order)
    inline: dict[Node, Expression] = {}
    for node in order:
        for operand in node.operands:
            if operand in inline and _must_be_stored(node, inline[operand]):
                del inline[operand]
        if node in stored:
            continue
        if _is_row(node, changed):
            inline[node] = _loaded(node)
            continue
        expression = _expression(node, inline, node in cropped, node in once)
        if expression is not None and not _repays_storing(node, expression, shifts[node]):
            inline[node] = expression
    return {node for node in order if node not in inline}


def _loaded(node: Node) -> Expression:
    own = frozenset([node] if node.ndim else [])
    return Expression(sources=own, loads=own)


def _shifts(order: list[Node]) -> dict[Node, float]:
    """How many times each element of a node is read, through different slices and pads."""
    counts: dict[Node, float] = defaultdict(float)
    direct: set[Node] = set()
    for node in reversed(order):
        counts[node] += node in direct
        if node.op in (ir.SLICE, ir.PAD) and views.is_view(node):
            (x,) = node.operands
            counts[x] += counts[node] * min(1, ir.element_count(node) / max(1, ir.element_count(x)))
        else:
            direct.update(node.operands)
    return counts


def _repays_storing(node: Node, expression: Expression, reads: float) -> bool:
    """Whether computing it at every shift would cost more than storing it. That need not go beyond
    the caches, since a large array can be passed on through halos."""
    if reads <= 1 or not isinstance(node.op, ir.Elementwise):
        return False
    size = ir.byte_count([node])
    vectors = size / costs.VECTOR_BYTES
    again = (reads - 1) * (expression.cost + len(expression.loads)) * vectors
    options = {
        "compute it at each": (False, costs.Estimate(again)),
        "store it": (
            True,
            costs.Estimate(
                3 * costs.moving(size, min(size, costs.LEVELS[1][0])) + costs.NEST * vectors
            ),
        ),
    }
    return costs.cheapest(
        f"The {node.op.name} of {node.type}, read at several shifts", node, options
    )


def _is_row(node: Node, changed: set[Node]) -> bool:
    """Whether it is a long row that one index picks, and can be read where it lies."""
    if node.op is not ir.GATHER or node.operands[1].ndim or not ir.is_long(node):
        return False
    return root(views.beneath_strides(node.operands[0])) not in changed


def _only_cropped(order: list[Node]) -> set[Node]:
    """The nodes that one slice alone reads. They are computed only where it reads them."""
    readers = Counter(x for node in order for x in node.operands)
    slices = (node for node in order if node.op is ir.SLICE and node.params.step == 1)
    return {node.operands[0] for node in slices if readers[node.operands[0]] == 1}


def _read_once(order: list[Node]) -> set[Node]:
    """The nodes that only one pad or overlap-add needs. That reads each element once, but from
    elsewhere, so storing them would save no work."""
    readers: dict[Node, Node | None] = {}  # the view that it is for
    for node in reversed(order):
        is_view = node.op.guarded_axes(node) and views.is_view(node)
        view = (
            node if is_view else readers.get(node) if isinstance(node.op, ir.Elementwise) else None
        )
        for x in node.operands:
            readers[x] = view if readers.get(x, view) is view else None
    return {node for node, view in readers.items() if view}


def _expression(
    node: Node, inline: dict[Node, Expression], is_cropped: bool, is_read_once: bool
) -> Expression | None:
    """What the node costs each user, or None if it is better stored."""
    is_arithmetic = isinstance(node.op, ir.Elementwise) and not node.op.may_fail(node)
    if not node.operands:
        return None if is_given(node) else Expression()
    if not is_arithmetic and not views.is_view(node):
        return None
    below = [inline.get(x) or _loaded(x) for x in node.operands]
    loads = frozenset[Node]().union(*(x.loads for x in below))
    is_load = loads and not is_arithmetic and not below[0].operations
    expression = Expression(
        frozenset([node] if is_arithmetic else []).union(*(x.operations for x in below)),
        frozenset().union(*(x.sources for x in below)),
        frozenset([node]) if is_load else loads,
        max(x.depth for x in below) + 1,
        len(node.op.guarded_axes(node)) + sum(x.pads for x in below),
    )
    if (is_read_once or (is_cropped and expression.pads)) and expression.depth <= LONGEST_CHAIN:
        return expression
    if is_arithmetic and expression.pads > RECOMPUTE_PADS:
        return None
    if is_arithmetic and any(map(is_long_concatenation, expression.sources)):
        return None
    is_cheap = expression.cost <= RECOMPUTE_COST and len(expression.sources) <= RECOMPUTE_SOURCES
    return expression if is_cheap and expression.depth <= LONGEST_CHAIN else None


def _must_be_stored(user: Node, operand: Expression) -> bool:
    if user.op is ir.BROADCAST and not ir.only_adds_or_drops_ones(user):
        is_worth_packing = _skips_elements(user.operands[0]) and bool(operand.sources)
        # A boolean takes several operations to load, so a mask made of several is made only once.
        repeat_cost = 1 if user.dtype == BOOL else REPEAT_COST
        return is_worth_packing or (operand.cost > repeat_cost and bool(operand.sources))
    if user.op is ir.WINDOWS:
        return bool(operand.sources) and (operand.cost > 1 or operand.pads > 0)
    return user.op is ir.SLICE and user.params.step != 1 and operand.pads > 0


def _skips_elements(node: Node) -> bool:
    """Whether a long view's last axis is not contiguous in the array beneath it."""
    if not views.is_view(node) or not node.ndim or estimate(node.shape[-1]) < 256:
        return False
    element = each(node)
    while views.is_view(element.node):
        element = views.through(element)
    pairs = zip(element.at, views.strides(element.node.shape), strict=True)
    return any(node.ndim - 1 in index.axes and stride != 1 for index, stride in pairs)
