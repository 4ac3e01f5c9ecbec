"""Residuals: what the way forward through a loop keeps of each step, for the way back.

The way back computes a step's values again from its carries, so by default those are kept. But of
a large carry it may read only a little, which is then kept instead. And a carry may follow from the
next step's: by undoing its updates, or because another carry is that one a step later.

An inner loop is gone through again in each step of the outer one's way back. If it needs only its
own short history for that, the outer loop keeps those histories, and no copy of a large array.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node


class Residuals(NamedTuple):
    outputs: list[Node]  # of the transposed step, in terms of the variables below
    kept: dict[Node, Node]  # for each variable, what the way forward computes and stacks
    # For some carries, a variable for the value after the step, and from that the value before it.
    recovered: dict[Node, tuple[Node, Node]]


def choose_residuals(
    outputs: list[Node], following: Mapping[Node, Node], others: Collection[Node]
) -> Residuals:
    """For a transposed step. `following` has the next value of each carry on the way forward, and
    `others` are the variables that exist only on the way back."""
    reads = small_reads(outputs, [*following], others)
    plans = [_with_reads(outputs, following, each) for each in ([[], reads] if reads else [[]])]
    return min(plans, key=lambda plan: ir.byte_count([*plan.kept]))


def inner_residuals(
    outputs: list[Node],
    following: Mapping[Node, Node],
    others: Collection[Node],
    changing: Sequence[Node],
    steps: int,
) -> Residuals | None:
    """For a loop in another, which changes some of its constants. Only what is read of large
    arrays is kept, if that is little even for all the steps."""
    arrays = [*following, *changing]
    if not (reads := small_reads(outputs, arrays, others)):
        return None
    plan = _with_reads(outputs, following, reads, changing)
    history = steps * max(map(ir.element_count, plan.kept), default=0)
    return plan if ir.SPARSE * history <= max(map(ir.element_count, arrays)) else None


def small_reads(
    outputs: Sequence[Node], values: Sequence[Node], others: Collection[Node]
) -> list[Node]:
    """The small nodes through which the outputs read the largest of the values, if they do not
    depend on the `others`."""
    order = ir.dependents(outputs, values)
    read = {*outputs, *(x for node in order for x in node.operands)}
    largest = max((ir.element_count(x) for x in values if x in read and ir.is_long(x)), default=0)
    if not largest:
        return []
    late = set(ir.dependents(outputs, others))
    large = {x for x in values if ir.SPARSE * ir.element_count(x) > largest}
    ends, small = ir.read_directly(order, outputs), set()
    for node in (node for node in order if node not in late):
        is_read = not large.isdisjoint(node.operands)
        is_passed = bool(node.members) or (node.op.is_view(node) and node not in ends)
        if ir.SPARSE * ir.element_count(node) > largest or (is_read and is_passed):
            large.add(node)
        elif is_read:
            small.add(node)
    needed = set(outputs)
    for node in reversed(order):
        if node in needed and node not in small:
            needed.update(node.operands)
    return [node for node in order if node in small and node in needed]


def _with_reads(
    outputs: list[Node],
    following: Mapping[Node, Node],
    reads: list[Node],
    changing: Sequence[Node] = (),
) -> Residuals:
    variables: dict[Node, Node] = {}

    def kept(x: Node) -> Node:
        is_known = x not in following and not ir.dependents([x], [*following, *changing])
        return x if is_known else variables.setdefault(x, ir.variable_like(x, "residual"))

    new = {x: kept(x) for x in reads}
    used = set(ir.topological(ir.substitute(outputs, new)))
    needed = [x for x in following if x in used]
    large = list(filter(ir.is_long, needed))
    later: dict[Node, Node] = {}
    for x in needed:
        heirs = [y for y in large if following[y] is x and y is not x]
        if x in large and (updates := ir.undoable_updates(x, following[x])) is not None:
            new[following[x]] = array = later.setdefault(x, ir.variable_like(x, "later"))
            for update in updates:
                patch = ir.undoing(update)
                old, active, *indices = map(kept, (patch.values, patch.active, *patch.indices))
                array = ir.Patch(old, active, tuple(indices), patch.place).on(array)
                new[update.operands[0]] = array
            new[x] = array
        elif heirs:
            new[x] = later.setdefault(heirs[0], ir.variable_like(x, "later"))
        else:
            new[x] = kept(x)
    recovered = {x: (after, new[x]) for x, after in later.items()}
    return Residuals(ir.substitute(outputs, new), {v: x for x, v in variables.items()}, recovered)
