"""Gradients, in the mode that is asked for or the one that suits.

Nested forward mode grows polynomially with the order, and nested reverse mode exponentially, but
forward mode costs a pass for each entry of the variable. Where the variable's rows do not interact
until late, as in the gradient of a sum over points, one pass serves every row: forward mode goes
as far as the rows stay apart, and reverse mode comes back to meet it.
"""

from collections.abc import Sequence

from graphc import ir
from graphc.derive.basis import over_basis
from graphc.derive.downstream import can_part_at
from graphc.derive.forward import tangents
from graphc.derive.partials import partials, units
from graphc.derive.reverse import adjoints, reverse_rules
from graphc.ir import Node
from graphc_runtime.errors import OptionError
from graphc_runtime.sizes import estimate, product

MODES = ("auto", "forward", "reverse")
# Up to this many entries, each gets a pass of its own, and those that go unused cost nothing.
FEW = 3


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise OptionError(f"mode: expected one of {', '.join(map(repr, MODES))}, got {mode!r}.")


@ir.as_a_pass("deriving")
def gradients(
    outputs: Sequence[Node], seeds: Sequence[Node], variables: Sequence[Node], mode: str
) -> list[Node]:
    """What `adjoints` gives, in any mode."""
    check_mode(mode)
    if mode == "forward":
        return [_forward(outputs, seeds, x, None) for x in variables]
    if may_go_forward(outputs, variables, mode):
        # Of a derivative, a few more passes now are cheaper than doubling at each later order.
        passes = FEW if _takes_a_derivative(outputs, variables) else 1
        for rows in ([None] * len(variables), list(map(_longest_axis, variables))):
            if sum(map(entries, variables, rows)) <= passes and all(map(is_few, variables, rows)):
                return [
                    _forward(outputs, seeds, x, a) for x, a in zip(variables, rows, strict=True)
                ]
    return adjoints(outputs, seeds, variables)


def may_go_forward(outputs: Sequence[Node], variables: Sequence[Node], mode: str) -> bool:
    """Whether the mode is left to us, and no rule was written for reverse mode."""
    return mode == "auto" and not reverse_rules(ir.dependents(outputs, variables))


def entries(x: Node, rows: int | None = None) -> int:
    """About how many `x` has, or each of its rows."""
    return estimate(product(size for axis, size in enumerate(x.shape) if axis != rows))


def is_few(x: Node, rows: int | None = None) -> bool:
    sizes = [size for axis, size in enumerate(x.shape) if axis != rows]
    return all(isinstance(size, int) for size in sizes) and 0 < entries(x, rows) <= FEW


def _longest_axis(x: Node) -> int | None:
    return max(range(x.ndim), key=lambda axis: estimate(x.shape[axis]), default=None)


def _takes_a_derivative(outputs: Sequence[Node], variables: Sequence[Node]) -> bool:
    """One that only feeds a loop, as a force does, is not worth running that loop several times."""
    reaching = set(outputs)
    for node in reversed(ir.dependents(outputs, variables)):
        if node in reaching and not node.op.body(node):
            if ir.is_derivative(node):
                return True
            reaching.update(node.operands)
    return False


def _forward(outputs: Sequence[Node], seeds: Sequence[Node], x: Node, rows: int | None) -> Node:
    if rows is None:
        meeting: dict[Node, int | None] = dict.fromkeys(outputs)
        ends, cotangents = list(outputs), list(seeds)
    else:
        meeting = dict(_last_by_row(outputs, x, rows))
        ends = list(meeting)
        if not can_part_at(ends, outputs, x):
            return adjoints(outputs, seeds, [x])[0]
        cotangents = adjoints(outputs, seeds, ends)
    shape = () if rows is None else (x.shape[rows],)

    def terms(slopes: list[Node]) -> list[Node]:
        products = zip(map(_times, cotangents, slopes), ends, strict=True)
        return [ir.derived_from(ir.cast(term, x.dtype), y) for term, y in products]

    def slope(slopes: list[Node]) -> Node:
        pairs = zip(ends, terms(slopes), strict=True)
        sums = (ir.SUM(t, (a for a in range(t.ndim) if a != meeting[y])) for y, t in pairs)
        return ir.add_terms(sums) or ir.full(0, x.dtype, shape)

    if not is_few(x, rows):
        return over_basis(x, lambda direction: [slope(tangents(ends, {x: direction}))])[0]
    columns = [partials(ends, x, unit) for unit in units(x, rows)]
    if len(columns) == 1 and ends and all((y.shape, meeting[y]) == (x.shape, rows) for y in ends):
        return ir.add_terms(terms(columns[0])) or ir.zeros_like(x)
    return _assembled(list(map(slope, columns)), x, rows)


def _times(cotangent: Node, tangent: Node) -> Node:
    """Their product, which is zero wherever either was discarded."""
    mask = ir.mask_of(tangent)
    value = ir.scale(cotangent, tangent)
    return value if mask is None or ir.uniform_value(cotangent) == 1 else ir.keep(mask, value)


def _assembled(slopes: list[Node], x: Node, rows: int | None) -> Node:
    """An array like `x`, from the slope along each of its units."""
    if rows is None:
        return ir.reshape(ir.stack(slopes, 0), x.shape)
    others = [size for axis, size in enumerate(x.shape) if axis != rows]
    return ir.move_axis(ir.reshape(ir.stack(slopes, 1), (x.shape[rows], *others)), 0, rows)


def _last_by_row(outputs: Sequence[Node], x: Node, rows: int) -> dict[Node, int]:
    """The last nodes, each with its axis of rows, in which a row depends on that row of x alone."""
    order = ir.dependents(outputs, [x])
    by_row = ir.row_axes(order, {x: rows})
    last = [y for node in order if node not in by_row for y in node.operands]
    return {y: by_row[y] for y in (*last, *outputs) if y in by_row and y.dtype.kind == "f"}
