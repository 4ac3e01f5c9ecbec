"""Jacobians, Hessians and Laplacians.

Forward mode costs a pass for each entry of the variables, and reverse mode one for each entry of
the results. Ties go forward, because nested forward mode grows polynomially and reverse does not.
"""

from collections.abc import Sequence

from graphc import ir
from graphc.derive.basis import over_basis, stacked_over_basis
from graphc.derive.collapse import sum_early
from graphc.derive.forward import tangents
from graphc.derive.gradients import check_mode, entries, gradients, is_few, may_go_forward
from graphc.derive.partials import partials, units
from graphc.derive.reverse import adjoints
from graphc.ir import Node


@ir.as_a_pass("deriving")
def jacobians(outputs: Sequence[Node], variables: Sequence[Node], mode: str) -> list[list[Node]]:
    """For each output, a block for each variable: the output's axes and then the variable's, in
    the variable's dtype."""

    def row(y: Node) -> list[Node]:
        if y.shape == () and y.dtype.kind == "f":
            return gradients([y], [ir.full_like(y, 1)], variables, mode)
        return over_basis(y, lambda seed: adjoints([y], [seed], variables))

    check_mode(mode)
    is_tall = sum(map(entries, variables)) <= sum(map(entries, outputs))
    if mode != "forward" and not (is_tall and may_go_forward(outputs, variables, mode)):
        return [row(y) for y in outputs]
    columns = [[ir.cast(block, x.dtype) for block in _column(outputs, x)] for x in variables]
    return [[blocks[position] for blocks in columns] for position in range(len(outputs))]


def _column(outputs: Sequence[Node], x: Node) -> list[Node]:
    if is_few(x):
        slopes = zip(*(partials(outputs, x, unit) for unit in units(x)), strict=True)
        return [ir.reshape(ir.stack(s, s[0].ndim), s[0].shape + x.shape) for s in slopes]
    blocks = over_basis(x, lambda direction: tangents(outputs, {x: direction}))
    return [ir.transpose(b, (*range(x.ndim, b.ndim), *range(x.ndim))) for b in blocks]


def hessians(output: Node, variables: Sequence[Node]) -> list[list[Node]]:
    """The blocks of second derivatives, each with the output's axes and then two variables'."""
    blocks = jacobians(jacobians([output], variables, "auto")[0], variables, "forward")
    for position, x in enumerate(variables):
        first, second, end = (output.ndim + k * x.ndim for k in range(3))
        swap = (*range(first), *range(second, end), *range(first, second))
        block = blocks[position][position]
        if ir.derivatives_commute([output], [x]):
            block = ir.SYMMETRIC(block, axes=swap)
        if x.ndim == 1 and output.dtype == x.dtype and _has_products([output], x):
            block = ir.WITH_TRACE(block, *laplacians([output], [x]), axes=(first, second))
        blocks[position][position] = block
    return blocks


def laplacians(outputs: Sequence[Node], variables: Sequence[Node]) -> list[Node]:
    """For each output, the sum of its second derivatives in each entry of the variables.

    The sum over directions is taken as early as linearity allows, so that one stream carries all
    the second derivatives ("collapsed Taylor mode": Dangel et al. 2025).
    """

    def for_variable(x: Node) -> list[Node]:
        def second(direction: Node) -> list[Node]:
            return tangents(tangents(outputs, {x: direction}), {x: direction})

        # A mask for each direction would stop the sum; without products, it saves more than that.
        stacked = stacked_over_basis(x, second, discards=not _has_products(outputs, x))
        return sum_early(stacked, 0)

    parts = list(map(for_variable, variables))
    return [
        (y.dtype.kind == "f" and ir.add_terms(part[position] for part in parts)) or ir.zeros_like(y)
        for position, y in enumerate(outputs)
    ]


def _has_products(outputs: Sequence[Node], x: Node) -> bool:
    return any(node.op is ir.CONTRACTION and node.shape for node in ir.dependents(outputs, [x]))
