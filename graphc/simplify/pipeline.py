"""The passes from graph to graph, in order.

A graph is *finished* once no more derivatives will be taken of it; the NumPy target runs it so. It
is then *prepared* for kernels, and so is each body in it, as `schedule/lowering.py` comes to that.
"""

from collections.abc import Callable, Sequence
from functools import partial

from graphc import ir
from graphc.ir import Node
from graphc.simplify import finishing, legalise, multiply_adds, narrow
from graphc.simplify.double_buffering import double_buffer
from graphc.simplify.forwarding import forward_stores
from graphc.simplify.inlining import Inlining, hoist_invariants
from graphc.simplify.inner_selects import without_inner_select
from graphc.simplify.loop_fusion import fuse_loops
from graphc.simplify.predication import without_cheap_switch
from graphc.simplify.pruning import prune_bodies
from graphc.simplify.rerooting import reroot_versions
from graphc.simplify.small_axes import unroll_small_axes
from graphc.simplify.summing import sum_before_contracting
from graphc_runtime.dtypes import Data

Pass = Callable[[list[Node]], list[Node]]


def finish(outputs: Sequence[Node], inlining: Inlining = Inlining.ALL) -> list[Node]:
    passes: dict[str, Pass] = {
        "open and inline calls": partial(finishing.open_calls, inlining=inlining),
        "drop resting terms": finishing.drop_resting,
        "apply masks": _at_each_node(lambda x: x.op.apply_masks(x)),
        "drop hints": _at_each_node(lambda x: x.operands[0] if x.op.transparent else None),
        "expand composites": _until_settled(lambda x: x.op.expand(x)),
        "merge checks": finishing.merge_checks,
        "prune and finish bodies": partial(prune, inlining=inlining),
        "hoist invariants of calls": hoist_invariants,
        "fuse loops": fuse_loops,
    }
    return _run(passes, outputs)


def prepare(
    outputs: Sequence[Node], is_loop_body: bool = False, small_product: int = 0
) -> list[Node]:
    """In a batch of products with up to `small_product` terms each, loops beat a call for each."""
    passes: dict[str, Pass] = {
        "select cheap branches": _until_settled(without_cheap_switch) if is_loop_body else list,
        "forward stores": forward_stores,
        "sum before contracting": sum_before_contracting,
        "reroot versions": reroot_versions if is_loop_body else list,
        "double-buffer carries": _at_each_node(double_buffer),
        "compute in carriers": _until_settled(narrow.in_carrier),
        "drop inner selects": _at_each_node(without_inner_select),
        "scalarise small matrices": _at_each_node(lambda x: x.op.scalarise(x)),
        "unroll small axes": partial(unroll_small_axes, is_loop_body=is_loop_body),
        "fuse small products": _at_each_node(partial(ir.fused_if_small, most=small_product)),
        "legalise": _until_settled(legalise.legalised),
        "group accumulations": legalise.group_accumulations,
        "fuse multiply-adds": multiply_adds.fuse_multiply_adds,
    }
    return _run(passes, outputs)


def prune(outputs: list[Node], inlining: Inlining = Inlining.ALL) -> list[Node]:
    return prune_bodies(outputs, partial(finish, inlining=inlining))


def compute(outputs: Sequence[Node]) -> list[Data]:
    """The values of a graph whose variables all have values of their own."""
    for assumption in ir.assumptions(ir.topological(outputs)):
        assumption.check({})
    return ir.evaluate(finish(outputs, Inlining.FOR_CPU), {}, {})


@ir.as_a_pass("simplifying")
def _run(passes: dict[str, Pass], outputs: Sequence[Node]) -> list[Node]:
    outputs = list(outputs)
    if not any(node.operands for node in outputs):  # as for most calls on small NumPy data
        return outputs
    if ir.is_checking():
        ir.check_graph(outputs)
    for name, run in passes.items():
        before, outputs = outputs, run(outputs)
        ir.check_pass(name, before, outputs)
    return outputs


def _at_each_node(rule: ir.Rewrite) -> Pass:
    return partial(ir.rewrite, rule=rule)


def _until_settled(rule: ir.Rewrite) -> Pass:
    return partial(ir.rewrite_fully, rule=rule)
