"""Whole derivatives, in the mode that is asked for or the cheaper one.

Forward mode costs a pass for each entry of the variables, and reverse mode one for each entry of
the results. Ties go forward, because nested forward mode grows polynomially and reverse does not.
"""

from collections.abc import Callable, Sequence

from graphc import ir
from graphc.derive.batching import batch
from graphc.derive.differentiation import adjoints, tangents
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL
from graphc_runtime.errors import OptionError
from graphc_runtime.sizes import estimate, product

MODES = ("auto", "forward", "reverse")


def gradients(
    outputs: Sequence[Node], seeds: Sequence[Node], variables: Sequence[Node], mode: str
) -> list[Node]:
    """What `adjoints` gives, in any mode."""
    if not _goes_forward(mode, _entries(variables), 1):
        return adjoints(outputs, seeds, variables)

    def gradient(x: Node) -> Node:
        def slope(direction: Node) -> list[Node]:
            pairs = zip(seeds, tangents(outputs, {x: direction}), strict=True)
            sums = (ir.SUM(ir.scale(seed, t), range(t.ndim)) for seed, t in pairs)
            total = ir.add_terms(ir.cast(value, x.dtype) for value in sums)
            return [total or ir.constant(0, x.dtype)]

        return _over_basis(x, slope)[0]

    return [gradient(x) for x in variables]


def jacobians(outputs: Sequence[Node], variables: Sequence[Node], mode: str) -> list[list[Node]]:
    """For each output, a block for each variable: the output's axes and then the variable's, in
    the variable's dtype."""

    def column(x: Node) -> list[Node]:
        blocks = _over_basis(x, lambda direction: tangents(outputs, {x: direction}))
        moved = (ir.transpose(b, (*range(x.ndim, b.ndim), *range(x.ndim))) for b in blocks)
        return [ir.cast(block, x.dtype) for block in moved]

    def row(y: Node) -> list[Node]:
        return _over_basis(y, lambda seed: adjoints([y], [seed], variables))

    if not _goes_forward(mode, _entries(variables), _entries(outputs)):
        return [row(y) for y in outputs]
    columns = [column(x) for x in variables]
    return [[blocks[position] for blocks in columns] for position in range(len(outputs))]


def hessians(output: Node, variables: Sequence[Node]) -> list[list[Node]]:
    """The blocks of second derivatives, each with the output's axes and then two variables'."""
    blocks = jacobians(jacobians([output], variables, "auto")[0], variables, "forward")
    for position, x in enumerate(variables):
        first, second, end = (output.ndim + k * x.ndim for k in range(3))
        swap = (*range(first), *range(second, end), *range(first, second))
        blocks[position][position] = ir.SYMMETRIC.apply([blocks[position][position]], swap)
    return blocks


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise OptionError(f"mode: expected one of {', '.join(map(repr, MODES))}, got {mode!r}.")


def _goes_forward(mode: str, forward_passes: int, reverse_passes: int) -> bool:
    check_mode(mode)
    return forward_passes <= reverse_passes if mode == "auto" else mode == "forward"


def _entries(nodes: Sequence[Node]) -> int:
    return sum(estimate(product(node.shape)) for node in nodes)


def _over_basis(like: Node, linear_map: Callable[[Node], list[Node]]) -> list[Node]:
    """The map's results for each unit array of `like`'s type, with `like`'s axes in front."""
    count = product(like.shape)
    if count == 1:  # a constant direction, so that nested derivatives share their nodes
        results = linear_map(ir.full_like(like, 1))
        return [ir.reshape(result, like.shape + result.shape) for result in results]
    rows, columns = (ir.broadcast(ir.iota(count), (count, count), [axis]) for axis in (0, 1))
    basis = ir.reshape(ir.EQUAL(rows, columns), (count, *like.shape))
    # Written as a selection, so that the rules treat the zeros of a unit array as discarded.
    is_one = ir.variable("unit", BOOL, like.shape)
    results = linear_map(ir.keep(is_one, ir.full_like(like, 1)))
    stacked = batch(results, {is_one: basis}, count)
    return [ir.reshape(result, like.shape + result.shape[1:]) for result in stacked]
