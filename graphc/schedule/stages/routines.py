"""The kernel of a computation that calls a template on whole rows or matrices.

Tasks share out one axis of the batch, or else the vectors that a triangular matrix is applied to.
"""

from graphc import ir
from graphc.loops import program
from graphc.loops.memory import plan_kernel
from graphc.loops.program import FIRST, ROWS, Access, Buffer, Kernel, Loop, Role, Space, own
from graphc.schedule.computations import Computation
from graphc.schedule.stages.context import KernelContext
from graphc.schedule.stages.values import loop_variable
from graphc.schedule.tiles import Tiles
from graphc.schedule.views import ZERO, Element, each

FEWEST_VECTORS = 64  # in a task, to repay a BLAS's packing of the matrix


def routine_kernel(comp: Computation, context: KernelContext) -> Kernel:
    node, op = comp.node, comp.node.op
    assert isinstance(op, ir.Routine)
    rows = 1 if comp.row is None else comp.domain[comp.row]
    shape, batch = context.machine.routine_tile, range(op.batch_axes(node))
    tiles = Tiles(rows, shape, False, context.buffers.buffer)
    arguments: dict[str, program.Argument] = {"call": own("call")}
    targets = [_block_of(y, len(batch) + op.shares_vectors) for y in comp.written]
    for position, element in enumerate((*targets, *comp.operands)):
        buffer, offset, strides, _ = tiles.locate(element, comp)
        offset += sum(loop_variable(comp, axis) * strides[axis] for axis in batch)
        arguments[f"array{position}"] = Access(buffer, offset)
    for name, (dtype, sizes) in op.scratch(node).items():
        arguments[name] = Access(Buffer(name, dtype, sizes, Space.SCRATCH))
    arguments |= op.arguments(node)
    if shares_vectors := comp.row == len(batch):
        arguments |= {"first": FIRST, "count": ROWS}
    name = f"plain_{op.name}" if op.symbols and context.machine.has_plain_routines else op.name
    call = program.RoutineCall(name, node.operands[0].dtype, arguments, op.symbols)
    body: list[program.Statement] = [call]
    for axis in reversed(batch):
        stop = ROWS if axis == comp.row else comp.domain[axis]
        body = [Loop(loop_variable(comp, axis), 0, (stop,), Role.SERIAL, body)]

    description = ", ".join(f"{context.buffers.name(y)}: {y.type}" for y in comp.written)
    kernel = Kernel(description, rows, shape.length, False, shape.threads)
    kernel.stages.append(program.Stage(f"{op.name.capitalize()} of {node.operands[-1].type}", body))
    plan_kernel(kernel)
    context.machine.finish(kernel, [comp], [])
    kernel.granule = FEWEST_VECTORS if shares_vectors else 1
    return kernel


def _block_of(result: ir.Node, free: int) -> Element:
    """Where each block starts."""
    return Element(result, (*each(result).at[:free], *[ZERO] * (result.ndim - free)))
