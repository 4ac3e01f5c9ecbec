"""The transpose of a loop. One loop goes forward and keeps each step's residuals, and another goes
back through them. A long history is gone through a segment at a time: see `checkpoints.py`."""

import itertools
from collections.abc import Mapping

from graphc import ir
from graphc.derive.checkpoints import Segments, choose_segments, with_checkpoints
from graphc.derive.segments import (
    Span,
    count_steps,
    record,
    taped,
    taped_scan,
    undo,
    undo_taped_scan,
)
from graphc.derive.speculation import speculated
from graphc.derive.transposed_steps import Pair, Transposition
from graphc.derive.transposing import Transposing
from graphc.ir import LoopSpec, Node
from graphc_runtime.dtypes import INT64

COSTLY_MASK = 512  # elements, from which it pays to compile the way back without masks too
SHORT_STEP = 400  # nodes, up to which it pays to compile it for a tape too


def loop_transpose(
    node: Node, cotangents: Mapping[int, Node], linear: list[int], around: Transposing
) -> dict[int, Node]:
    """The cotangents of the linear operands, by position, from those of some results."""
    parts, spec = Transposition(node, cotangents, linear, around), node.params.spec
    if around.in_loop or parts.back.dense_mask_elements < COSTLY_MASK:
        return _shares(parts, spec, linear, is_hot=not around.in_loop)
    with ir.recording() as made:
        careful = _shares(parts, spec, linear, is_hot=False)
    with ir.recording() as due:
        parts = Transposition(node, cotangents, linear, around._replace(carries_masks=False))
        hoped = _shares(parts, spec, linear, is_hot=True)
    found = speculated([*hoped.values()], [*careful.values()], made - due)
    return dict(zip(careful, found, strict=True))


def _shares(
    parts: Transposition, spec: LoopSpec, linear: list[int], is_hot: bool
) -> dict[int, Node]:
    """If it `is_hot`, more code is worth a shorter run."""
    segments = choose_segments(parts, spec)
    if segments and segments.tape and is_hot and _is_short(parts):
        totals, ys = _back_through_tape(parts, spec, segments), list[Node]()
    elif segments and segments.fits:
        totals, ys = _back_by_size(parts, spec, segments, is_hot)
    elif segments:
        steps = count_steps(parts, spec)[0] if spec.length is None else ir.size_value(spec.length)
        totals, ys = with_checkpoints(parts, spec, segments, steps)
    elif spec.predicated:
        totals, ys = _back_through_segment(parts, spec), []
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


def _back_by_size(parts: Transposition, spec: LoopSpec, segments: Segments, is_hot: bool) -> Pair:
    """For a scan with named sizes. Each call keeps the history if it fits, or else checkpoints."""
    assert spec.length is not None
    steps, fits, count = ir.size_value(spec.length), segments.fits, len(parts.totals)
    after, history = taped_scan(parts, spec, spec.length * fits + 1)
    with ir.recording() as made:
        found = [*itertools.chain(*with_checkpoints(parts, spec, segments, steps))]
        short = [*itertools.chain(*undo_taped_scan(parts, spec, after, history))]
    if is_hot:
        found = ir.switch(ir.size_value(fits), [found, short], made=made)
    found = _derived_as(found, [*itertools.chain(*_back_through_scan(parts, spec))])
    return found[:count], found[count:]


def _derived_as(values: list[Node], general: list[Node]) -> list[Node]:
    """A further derivative need not have two ways back, or a tape of the tape."""
    return [ir.SURROGATE(x, y) if x.has_floats else x for x, y in zip(values, general, strict=True)]


def _is_short(parts: Transposition) -> bool:
    nodes = list(ir.with_bodies(ir.topological(parts.residuals.outputs)))
    return len(nodes) <= SHORT_STEP and not any(node.op is ir.LOOP for node in nodes)


def _back_through_tape(parts: Transposition, spec: LoopSpec, segments: Segments) -> list[Node]:
    """For a loop with no length. Only if it outruns its tape does it need checkpoints."""
    count, after, history = taped(parts, spec, segments.tape)
    span = Span(
        ir.zeros_like(count), count, LoopSpec(segments.tape, predicated=True, numbered=True)
    )
    with ir.recording() as made:
        short = undo(parts, after, history, span, parts.totals, [])[0]
        long = with_checkpoints(parts, spec, segments, count)[0]
    is_long = ir.IN_ANY_INSTANCE(ir.LESS(ir.size_value(segments.tape), count))
    totals = ir.switch(ir.cast(is_long, INT64), [short, long], made=made)
    general = with_checkpoints(parts, spec, segments, count_steps(parts, spec)[0])[0]
    return _derived_as(totals, general)


def _back_through_segment(parts: Transposition, spec: LoopSpec) -> list[Node]:
    """For a predicated loop that has a length, and so room for all its history."""
    count, after, history = count_steps(parts, spec)
    span = Span(ir.zeros_like(count), count, LoopSpec(spec.length, predicated=True))
    if parts.initial[0].ndim:  # instances that have stopped leave gaps in that history
        after, history = record(parts, parts.initial, span)
    return undo(parts, after, history, span, parts.totals, [])[0]
