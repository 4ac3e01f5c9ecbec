"""Long Fourier transforms as calls of cuFFT.

A short one stays ours: it is one pass over memory, where packing for cuFFT alone takes two. Any
other would dissolve into many computations, so it is first made the body of a call.
"""

import math
from collections.abc import Sequence

from graphc import ir
from graphc.ir import Node
from graphc.ir.ops.fourier import Fourier
from graphc.ir.ops.fourier_plans import LARGEST_RADIX, LONGEST
from graphc.loops.program import Access
from graphc.schedule.libraries.commands import Commands
from graphc_runtime.sizes import product


def as_calls(outputs: Sequence[Node]) -> list[Node]:
    if any(map(_is_long, ir.with_bodies(ir.topological(outputs)))):
        return ir.rewrite_deeply(outputs, _as_call)
    return list(outputs)


def _is_long(node: Node) -> bool:
    if not isinstance(node.op, Fourier):
        return False
    n = node.params.n
    if not isinstance(n, int) or n > 2 * LONGEST:
        return True
    return pow(math.factorial(LARGEST_RADIX), n.bit_length(), n) != 0  # it has a larger prime


def _as_call(node: Node) -> Node | None:
    if not _is_long(node):
        return None
    parts = [ir.variable_like(x, "part") for x in node.operands]
    body = ir.Body.of(parts, ir.results(node.op.apply(parts, node.params)))
    return ir.in_place_of(node, ir.results(ir.CALL(*node.operands, body=body, name=node.op.name)))


def transform(commands: Commands, arrays: list[Access]) -> None:
    """`arrays` are the call's operands, then its results. It adds no command for another call."""
    body = commands.comp.node.params.body
    first = body.outputs[0]
    node = first.operands[0] if first.op is ir.RESULT else first
    if not _is_long(node) or (node.operands, ir.results(node)) != (
        body.parameters,
        [*body.outputs],
    ):
        return
    commands.title = "cuFFT"
    name, (axis, n, norm, doubled) = node.op.name, node.params
    commands.report_over(ir.with_size(first.shape, axis, n))
    given, found = arrays[: len(node.operands)], arrays[len(node.operands) :]
    before, after = node.operands[0].shape[axis], first.shape[axis]
    inner = product(first.shape[axis + 1 :])
    batch = product(first.shape[:axis]) * inner
    source = commands.temporary("rows", (batch, before, len(given)))
    result = (
        source if name == "fft" else commands.temporary("transformed", (batch, after, len(found)))
    )

    layout = given[0], given[-1], len(given), before, inner, n, (name == "irfft") * (1 + doubled)
    commands.launch("the rows", "pack_rows", batch * before, source, *layout)
    commands.call(name, [batch, n], source, result)
    layout = found[0], found[-1], len(found), after, inner, n, (name == "rfft") * 2 * (1 + doubled)
    commands.launch("the parts", "unpack_rows", batch * after, result, *layout, norm)
