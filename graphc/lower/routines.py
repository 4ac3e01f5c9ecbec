"""The kernel of a step that calls a template on whole rows or matrices.

Tasks share out one axis of the batch, or else the vectors that a triangular matrix is applied to.
"""

from graphc import ir
from graphc.lower.context import Surroundings
from graphc.lower.memory import plan_kernel
from graphc.lower.program import (
    FIRST,
    ROWS,
    Access,
    Argument,
    Buffer,
    Call,
    Kernel,
    Loop,
    Role,
    Space,
    Stage,
    Statement,
    own,
)
from graphc.lower.steps import Step
from graphc.lower.tiles import Tiles
from graphc.lower.values import loop_variable
from graphc_runtime.dtypes import INT64

FEWEST_VECTORS = 64  # in a task, to repay a BLAS's packing of the matrix


def routine_kernel(step: Step, around: Surroundings) -> Kernel:
    node, op = step.node, step.node.op
    assert isinstance(op, ir.Routine)
    rows = 1 if step.row is None else step.domain[step.row]
    shape, batch = around.machine.routine_tile, range(op.batch_axes(node))
    tiles = Tiles(rows, shape, False, around.home)
    arguments: dict[str, Argument] = {"call": own("call")}
    for position, element in enumerate((step.target, *step.operands)):
        buffer, offset, strides, _ = tiles.locate(element, step)
        offset += sum(loop_variable(step, axis) * strides[axis] for axis in batch)
        arguments[f"array{position}"] = Access(buffer, offset)
    arguments |= _scratch(node, op) | {"n": node.shape[-1]}
    shares_vectors = step.row == len(batch)
    if op is ir.TRIANGULAR:
        arguments |= {"first": FIRST if shares_vectors else 0}
        arguments |= {"count": tiles.extent(step, len(batch))}
        arguments |= dict(zip(ir.Triangle._fields, map(int, node.params), strict=True))
    name = around.machine.routine_name(op)
    body: list[Statement] = [Call(name, node.operands[0].dtype, arguments)]
    for axis in reversed(batch):
        stop = ROWS if axis == step.row else step.domain[axis]
        body = [Loop(loop_variable(step, axis), 0, (stop,), Role.SERIAL, body)]

    kernel = Kernel(f"{around.name(node)}: {node.type}", rows, shape.length, False, shape.threads)
    kernel.stages.append(Stage(f"{op.name.capitalize()} of {node.operands[-1].type}", body))
    plan_kernel(kernel)
    around.machine.finish(kernel, [step], [])
    kernel.granule = FEWEST_VECTORS if shares_vectors else 1
    return kernel


def _scratch(node: ir.Node, op: ir.Routine) -> dict[str, Argument]:
    numbers, indices = op.scratch(node.shape[-1])
    buffers = [
        Buffer("numbers", node.operands[0].dtype, (numbers,), Space.SCRATCH),
        Buffer("indices", INT64, (indices,), Space.SCRATCH),
    ]
    return {buffer.name: Access(buffer) for buffer in buffers if buffer.count != 0}
