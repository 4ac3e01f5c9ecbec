"""Which calls to inline. The others stay calls, so that their body is lowered once."""

from collections import Counter
from contextvars import ContextVar

from graphc import ir
from graphc.ir import Node
from graphc_runtime.sizes import estimate, product

FEW_NODES = 1000  # inlined calls that come to no more take little time to compile
STAGE_NODES = 10  # what a node counts for if it needs loops of its own
MOST_NODES = 50_000
CACHED_BYTES = 128 * 1024  # a larger array is slow to pass from one call to the next
MOST_POINTERS = 256  # half of the 4 KiB that every GPU allows a kernel's parameters
FOR_GPU = ContextVar("FOR_GPU", default=False)  # of the graph that is being finished


def inline_calls(outputs: list[Node], keeps_calls: bool) -> list[Node]:
    while calls := [node for node in ir.topological(outputs) if node.op is ir.CALL]:
        uses = Counter(node.params.body for node in calls)
        chosen = {body for body, count in uses.items() if not keeps_calls or _pays(body, count)}
        if not chosen:
            break
        outputs = _with_inlined(outputs, chosen)
    return outputs


def _with_inlined(outputs: list[Node], bodies: set[ir.Body]) -> list[Node]:
    return ir.rewrite(outputs, lambda x: ir.inlined(x) if x.op.body(x) in bodies else None)


def _pays(body: ir.Body, calls: int) -> bool:
    if FOR_GPU.get() and len(body.parameters) + len(body.outputs) > MOST_POINTERS:
        return True
    nodes = calls * sum(1 if x.op.kind is ir.Kind.MAP else STAGE_NODES for x in body.nodes)
    return calls == 1 or nodes <= FEW_NODES or (nodes <= MOST_NODES and _tiles_well(body))


def _tiles_well(body: ir.Body) -> bool:
    """Whether it passes long arrays on row by row. Inlined, a tile then goes through all the calls
    while it is in cache, and a gradient keeps only that tile's history. On a GPU the calls become
    one launch, which pays for arrays of any length."""
    largest = max(body.outputs, key=lambda y: estimate(product(y.shape)))
    if not largest.ndim:
        return FOR_GPU.get() and not any(x.ndim for x in body.parameters)
    is_cached = estimate(product(largest.shape)) * largest.dtype.itemsize <= CACHED_BYTES
    if is_cached and not FOR_GPU.get():
        return False
    rows = max(largest.shape, key=estimate)
    sources = {x: x.shape.index(rows) for x in body.parameters if rows in x.shape}
    return largest in ir.row_axes(ir.dependents([largest], sources), sources)
