"""Which calls to inline. The others stay calls, so that their body is lowered once."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import Enum, auto

from graphc import ir
from graphc.ir import Node
from graphc.simplify.outlining import COMMON
from graphc_runtime.sizes import estimate

FEW_NODES = 1000  # inlined calls that come to no more take little time to compile
STAGE_NODES = 10  # what a node counts for if it needs loops of its own
MOST_NODES = 50_000
SMALL_BYTES = 4096
CACHED_BYTES = 128 * 1024  # a larger array is slow to pass from one call to the next
MOST_POINTERS = 256  # of a call on a GPU, which the host sets each time


class Inlining(Enum):
    ALL = auto()
    FOR_CPU = auto()  # where it pays there
    FOR_GPU = auto()


def inline_calls(outputs: list[Node], inlining: Inlining = Inlining.ALL) -> list[Node]:
    while chosen := {
        body
        for body, (calls, varies) in _uses(outputs).items()
        if inlining is Inlining.ALL or _pays(calls, varies, inlining is Inlining.FOR_GPU)
    }:
        outputs = ir.inline(outputs, chosen)
    return outputs


def hoist_invariants(outputs: list[Node]) -> list[Node]:
    """Costly work on what a body's calls have in common is done once, outside them. It shows only
    when composites have been expanded: a `solve` is then a factorisation and two substitutions."""
    hoisted = {}
    for body, (calls, varies) in _uses(outputs).items():
        variables, results = body.opened()
        varying = [x for x, each in zip(variables, varies, strict=True) if each]
        invariants = set(ir.topological(results)).difference(ir.dependents(results, varying))
        if any(x.op.kind in (ir.Kind.ROUTINE, ir.Kind.PRODUCT) for x in invariants):
            hoisted[body] = (
                variables,
                ir.outlined_like(calls[0], results, varying, is_finished=True),
            )

    def rule(call: Node) -> Node | None:
        if not (found := hoisted.get(call.op.body(call))):
            return None
        return ir.PACK(*ir.substitute(found[1], dict(zip(found[0], call.operands, strict=True))))

    return ir.rewrite(outputs, rule) if hoisted else outputs


def _uses(outputs: list[Node]) -> dict[ir.Body, tuple[list[Node], list[bool]]]:
    """The calls of each body, and whether they differ in each operand."""
    calls = defaultdict(list)
    for node in ir.topological(outputs):
        if node.op is ir.CALL:
            calls[node.params.body].append(node)
    return {
        body: (each, list(map(_varies, zip(*(call.operands for call in each), strict=True))))
        for body, each in calls.items()
    }


def _varies(operands: Iterable[Node]) -> bool:
    return min(Counter(operands).values()) < COMMON


def _pays(each: list[Node], varies: list[bool], for_gpu: bool) -> bool:
    (body, _, is_checkpoint), calls = each[0].params, len(each)
    if for_gpu and len(body.parameters) + len(body.outputs) > MOST_POINTERS:
        return True
    inner = [x for x in body.nodes if x.operands and not x.op.is_view(x)]
    if is_checkpoint and ir.byte_count(inner) > CACHED_BYTES:
        return False
    # Each call's share of a weight's gradient is such a result. Inlined, they are one product.
    varying = (x for x, each in zip(body.parameters, varies, strict=True) if each)
    if ir.byte_count(body.outputs) > SMALL_BYTES + 4 * ir.byte_count(varying):
        return True
    nodes = calls * sum(1 if x.op.kind is ir.Kind.MAP else STAGE_NODES for x in body.nodes)
    return calls == 1 or nodes <= FEW_NODES or (nodes <= MOST_NODES and _tiles_well(body, for_gpu))


def _tiles_well(body: ir.Body, for_gpu: bool) -> bool:
    """Whether it passes long arrays on row by row. Inlined, a tile then goes through all the calls
    while it is in cache, and a gradient keeps only that tile's history. On a GPU the calls become
    one launch, which pays for arrays of any length."""
    largest = max(body.outputs, key=ir.element_count)
    if not largest.ndim:
        return for_gpu and not any(x.ndim for x in body.parameters)
    if ir.byte_count([largest]) <= CACHED_BYTES and not for_gpu:
        return False
    rows = max(largest.shape, key=estimate)
    sources = {x: x.shape.index(rows) for x in body.parameters if rows in x.shape}
    return largest in ir.row_axes(ir.dependents([largest], sources), sources)
