"""What the primitives that take whole rows or matrices have in common.

The last few axes of each operand form a block. The axes before them are a batch, the same in every
operand and in every result.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from graphc.ir.evaluator import evaluate
from graphc.ir.node import MIXED, Kind, Labels, Node, Primitive
from graphc.ir.ops.arithmetic import split_weight, times
from graphc.ir.ops.elementwise import keep
from graphc.ir.ops.indexing import SCATTER_ADD
from graphc.ir.ops.layout import broadcast, restrict, varying_axes
from graphc.ir.ops.leaves import VARIABLE, is_computable, known_data, variable
from graphc.ir.ops.masks import mask_of
from graphc.ir.ops.reductions import ANY
from graphc.ir.ops.slicing import PAD
from graphc.ir.ops.tuples import in_place_of, results
from graphc.ir.types import ArrayType, Axes
from graphc.ir.walk import assumptions, topological
from graphc_runtime.dtypes import Data
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Size, estimate

ROUTINE_COST = 100  # for each element, beyond the multiplications of a matrix routine


class Blockwise(Primitive):
    block_axes = 2  # of each operand
    is_rowwise = False  # a row of the result needs only that row of the last operand

    def batch_axes(self, node: Node) -> int:
        return node.operands[0].ndim - self.block_axes

    def free_axes(self, node: Node) -> int:
        """How many leading axes of the result have entries that are computed apart. Every
        operand but the first must have these axes too."""
        return self.batch_axes(node)

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        counts = [self.batch_axes(node), *[self.free_axes(node)] * len(node.operands)]
        pairs = zip((*node.operands, node), counts, strict=True)
        return [[*range(count), *[MIXED] * (x.ndim - count)] for x, count in pairs]

    def simplify(self, node: Node) -> Node | None:
        """Do one copy of a repeated block."""
        count = self.batch_axes(node)
        kept = [axis for axis in varying_axes(node.operands) if axis < count]
        if len(kept) == count:
            return None
        operands = [restrict(x, [*kept, *range(count, x.ndim)]) for x in node.operands]

        def repeated(y: Node) -> Node:
            shape = node.shape[:count] + y.shape[len(kept) :]
            return broadcast(y, shape, (*kept, *range(count, len(shape))))

        return in_place_of(node, list(map(repeated, results(self.apply(operands, node.params)))))

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, node.params)

    def is_singular(self, node: Node) -> bool:
        return True

    def of_derivative(self, *operands: Node, params: Any = None) -> Node:
        """The operation on a last operand that is a derivative, and in which it is linear. The
        blocks or rows of which all was discarded stay zero, whatever the other operands hold."""
        weight, derivative = split_weight(operands[-1])
        operands, params = (*operands[:-1], derivative), params or self.Params()
        value, mask = self.apply(operands, params), mask_of(derivative)
        if mask:
            free = self.free_axes(Node(self, operands, params)) + self.is_rowwise
            if not is_surely_true(reached := ANY(mask, range(free, mask.ndim))):
                value = keep(broadcast(reached, value.shape, range(free)), value)
        return times(weight, value)


class InLanes(NamedTuple):
    """What a routine's template costs when each lane holds a matrix."""

    operations: float  # on vectors, for each entry, over the matrix's side
    alone: int  # the side at which LAPACK draws level, if only one lane is used
    together: int  # and if all are

    def longest_side(self, used: int, lanes: int) -> float:
        return self.alone + (self.together - self.alone) * (min(used, lanes) - 1) / (lanes - 1)


class Routine(Blockwise):
    """For each block, compiled code calls the template that has the primitive's name:

        name_$F(call, results..., operands..., scratch..., arguments...)

    Every block is contiguous. If it has `symbols`, exported C calls `plain_name_$F` instead.
    If it has `in_lanes`, a CPU may take as many fixed blocks at once as a vector has lanes:

        lanes_name_$F(results..., operands..., work, pitch, arguments...)
    """

    kind = Kind.ROUTINE
    symbols: tuple[str, ...] = ()  # of LAPACK and the BLAS, as `graphc_runtime.openblas` lists them
    # Whether the rows of the second operand and of the result are vectors that tasks may share out.
    # The arguments `first` and `count` then say which.
    shares_vectors = False
    in_lanes: InLanes | None = None
    is_strided = False  # it is a short Fourier transform, whose templates take any strides
    # For each result that a template can leave out, the argument that is 0 if nothing reads it.
    optional_results: ClassVar[dict[int, str]] = {}

    def independent_axes(self, node: Node) -> Axes:
        """Those along which tasks, tiles and lanes may share out its work."""
        return tuple(range(self.free_axes(node)))

    def scratch(self, node: Node) -> dict[str, ArrayType]:
        """The arrays that the template works in."""
        return {}

    def lane_work(self, node: Node) -> Size:
        """How many vectors the template for lanes works in. With none, it takes no `work`."""
        return 0

    def arguments(self, node: Node) -> dict[str, Size]:
        """The template's integer arguments: by default the length of a row, and the parameters."""
        options = {
            name: x + 0 for name, x in node.params._asdict().items()
        }  # a bool becomes 0 or 1
        return {"n": node.operands[0].shape[-1], **options}

    def operations(self, node: Node) -> Size:
        """For reports: the leading term of the textbook count, or 0 if there is no simple one."""
        return 0

    def cost_of(self, node: Node) -> int:
        return ROUTINE_COST + (self.block_axes > 1) * estimate(node.operands[0].shape[-1]) // 2


class Composite(Blockwise):
    """It has derivative rules of its own, and gives way to `expand` once the graph is finished."""

    def simplify(self, node: Node) -> Node | None:
        is_known = all(known_data(x) is not None for x in node.operands)
        return self.expand(node) if is_known else super().simplify(node)

    def assumptions(self, node: Node) -> list[Assumption]:
        return _inherited(self, node.params, *((x.dtype, x.shape) for x in node.operands))


@functools.lru_cache(maxsize=256)
def _inherited(op: Primitive, params: Any, *types: ArrayType) -> list[Assumption]:
    """The assumptions of what a node with operands of these types expands to."""
    operands = tuple(variable("operand", *each) for each in types)
    expansion = op.expand(Node(op, operands, params))
    return assumptions(topological([expansion] if expansion else []))


def is_surely_true(mask: Node) -> bool:
    """As it is for the rows of a triangle or a diagonal, which are not worth a pass."""
    order = topological([mask])
    if is_computable([mask]):
        return all(node.op.kind for node in order) and bool(evaluate([mask], {}, {})[0].all())
    return not any(node.op in (VARIABLE, PAD, SCATTER_ADD) for node in order)


def or_nan(factorise: Callable[[Data], Any], a: Data, *shapes: tuple[int, ...]) -> list[Data]:
    """The results, of these shapes, of a function that gives a tuple. They are NaN for each matrix
    that NumPy refuses."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return list(factorise(a))
    wholes = [np.full(shape, np.nan, a.dtype) for shape in shapes]
    for at in np.ndindex(a.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            for whole, part in zip(wholes, factorise(a[at]), strict=True):
                whole[at] = part
    return wholes
