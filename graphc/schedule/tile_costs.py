"""What a kernel costs with a row in each lane, and with its lanes within a row."""

from collections.abc import Container

from graphc import ir
from graphc.ir import Kind, Node, costs
from graphc.schedule.computations import Computation
from graphc.schedule.machines.machine import VECTOR
from graphc.schedule.views import Element, root
from graphc_runtime.sizes import estimate, product

TRANSPOSED = 1.29  # how much longer work takes with the rows last, for its trips through scratch


def can_put_rows_last(comps: list[Computation]) -> bool:
    for comp in comps:
        others = [size for axis, size in enumerate(comp.domain) if axis != comp.row]
        if comp.row is None or comp.halo or not all(isinstance(size, int) for size in others):
            return False
        every = (comp.target, *comp.operands)
        if comp.kind is Kind.PRODUCT and all(ir.along(comp.row) in x.at for x in every):
            return False  # a matrix for each row
    return True


def time_within_rows(comps: list[Computation], staged: Container[Node]) -> float:
    """What runs along the rows even so takes the arrays that would be `staged` one by one."""
    affected = set(_affected(comps))
    uses = {
        (x, comp.domain)
        for comp in comps
        if comp not in affected
        for x in (comp.target, *comp.reads)
    }
    strided = sum(estimate(product(domain)) for x, domain in uses if root(x.node) in staged)
    return sum(map(_within_rows, _affected(comps))) + costs.STRIDED / 2 * strided


def time_along_rows(comps: list[Computation], tile: int, outside: Container[Node]) -> float:
    """The arrays that are `outside` stay where they are, and so do not have the rows last."""
    return sum(_along_rows(comp, tile, outside) for comp in _affected(comps))


def _affected(comps: list[Computation]) -> list[Computation]:
    """The others have their lanes along the rows either way."""
    return [x for x in comps if x.kind is Kind.PRODUCT or x.row != len(x.domain) - 1]


def _along_rows(comp: Computation, tile: int, outside: Container[Node]) -> float:
    """Few rows fill the lanes badly, and leave few tasks."""
    rows, points = max(1, estimate(comp.domain[comp.row or 0])), estimate(product(comp.domain))
    few = (rows + -rows % VECTOR) / rows * (1 + VECTOR / rows)
    apart = sum(_is_strided(x, comp) for x in (comp.target, *comp.reads) if root(x.node) in outside)
    is_across = comp.kind is Kind.REDUCE and comp.row in comp.summed_axes
    each = comp.cost * TRANSPOSED * few * _itemsize(comp) / costs.VECTOR_BYTES
    return points * (each + costs.STRIDED / 2 * apart + is_across * 3 * costs.ACROSS / tile)


def _within_rows(comp: Computation) -> float:
    rank = comp.node.ndim if comp.kind is Kind.PRODUCT else len(comp.domain)
    last = max(ir.other_axes(rank, [comp.row or 0]))
    length, points = max(1, estimate(comp.domain[last])), estimate(product(comp.domain))
    has_edges = comp.has_diagonal or any(last in index.axes for index in comp.guards)
    vectors = -(-length * _itemsize(comp) // costs.VECTOR_BYTES)
    starting = (
        min(comp.cost, costs.NEST) * costs.RUN_BYTES + comp.cost * costs.EDGE_BYTES * has_edges
    )
    is_across = comp.kind is Kind.REDUCE and last in comp.summed_axes
    return (
        points
        / length
        * (comp.cost * vectors + starting / costs.VECTOR_BYTES + is_across * costs.ACROSS)
    )


def _itemsize(comp: Computation) -> int:
    return max(4, comp.written[0].dtype.itemsize)


def _is_strided(element: Element, comp: Computation) -> bool:
    """Whether lanes along the rows would take it one by one, where those along a row would not."""
    if not element.at or element.at[-1].is_computed or element.axes <= {comp.row}:
        return False
    is_across_rows = comp.row in element.axes and comp.row not in element.at[-1].axes
    return is_across_rows or any(index.is_computed for index in element.at)
