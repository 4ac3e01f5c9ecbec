"""The transpose of a loop. One loop goes forward and keeps each step's residuals, and another goes
back through them. A long history is gone through a segment at a time: see `checkpoints.py`."""

from collections.abc import Callable, Mapping

from graphc import ir
from graphc.derive.checkpoints import choose_segments, with_checkpoints
from graphc.derive.segments import Span, count_steps, record, undo
from graphc.derive.transposed_steps import Transpose, Transposition
from graphc.ir import LoopSpec, Node


def loop_transpose(
    node: Node,
    cotangents: Mapping[int, Node],
    linear: list[int],
    transpose: Transpose,
    so_far: Callable[[Node], Node | None],
) -> dict[int, Node]:
    """The cotangents of the linear operands, by position, from those of some results."""
    parts, spec = Transposition(node, cotangents, linear, transpose, so_far), node.params.spec
    if segments := choose_segments(parts, spec):
        totals, ys = with_checkpoints(parts, spec, segments)
    elif spec.predicated:
        totals, ys = _back_through_segment(parts, spec), list[Node]()
    else:
        totals, ys = _back_through_scan(parts, spec)
    last = dict(zip(parts.back.ends, totals, strict=True))
    totals, ys = parts.back.with_masks(spec, last, ys)
    shares = zip(parts.positions, (*totals, *ys), strict=True)
    return {position: share for position, share in shares if position in linear}


def _back_through_scan(parts: Transposition, spec: LoopSpec) -> tuple[list[Node], list[Node]]:
    after, history = ir.loop(spec, parts.forward_step, parts.initial, parts.xs, parts.bind)
    backward, xs = spec._replace(reverse=not spec.reverse), [*history, *parts.xs, *parts.seeds]
    start = [*parts.totals, *parts.recovered(after)]
    last, ys = ir.loop(backward, parts.backward_step, start, xs, parts.bind)
    return last[: len(parts.totals)], ys


def _back_through_segment(parts: Transposition, spec: LoopSpec) -> list[Node]:
    """For a predicated loop that has a length, and so room for all its history."""
    count, after, history = count_steps(parts, spec)
    span = Span(ir.zeros_like(count), count, LoopSpec(spec.length, predicated=True))
    if parts.initial[0].ndim:  # instances that have stopped leave gaps in that history
        after, history = record(parts, parts.initial, span)
    return undo(parts, after, history, span, parts.totals, [])[0]
