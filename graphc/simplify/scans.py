"""Long recurrences as parallel scans, for a machine that has more threads than they have rows."""

from collections.abc import Sequence

from graphc import ir
from graphc.ir import Node
from graphc.ir.ops.scan import SCAN
from graphc_runtime.sizes import estimate, product

ENOUGH_ROWS = 132 * 128  # with a thread each, a block for every multiprocessor of a large GPU
LONG = 2048  # entries in a row, beyond which a thread would take longer than the launches of a scan
SHORT, MANY = 128, 1 << 17  # rows that are not short are also worth it, if they have many entries


def with_scans(outputs: Sequence[Node]) -> list[Node]:
    if not any(map(_is_long, ir.with_bodies(ir.topological(outputs)))):
        return list(outputs)
    return ir.rewrite_deeply(outputs, lambda node: _as_scan(node) if _is_long(node) else None)


def _is_long(node: Node) -> bool:
    if node.op is not ir.RECURRENCE:
        return False
    length = estimate(node.shape[node.params.axis])
    rows = product(node.shape[axis] for axis in ir.other_axes(node.ndim, [node.params.axis]))
    if not isinstance(rows, int):  # a named batch keeps its rows apart, so that it can go in chunks
        return length > LONG and (node.params.axis == 0 or isinstance(node.shape[0], int))
    return 0 < rows < ENOUGH_ROWS and (length > LONG or (length >= SHORT and rows * length >= MANY))


def _as_scan(node: Node) -> Node:
    (a, b), (axis, first, backward), last = node.operands, node.params, node.ndim - 1
    adds = not (first and ir.uniform_value(b) == 0)
    scales = not (adds and ir.uniform_value(a) == 1)
    rows = [ir.move_axis(x, axis, last) for x in [a] * scales + [b] * adds]
    params = SCAN.Params(node.shape[axis], first, backward, scales, adds)
    y = SCAN.apply([ir.reshape(x, (product(x.shape),)) for x in rows], params)
    return ir.move_axis(ir.reshape(y, rows[0].shape), last, axis)
