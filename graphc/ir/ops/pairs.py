"""A complex array, which is only ever a pair of real nodes.

No node reads a pair: a primitive that is applied to one is applied to its parts at once. So a pair
stands only at the top of a graph, and no pass, derivative or kernel knows of complex numbers.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from graphc.ir.node import Labels, Node, Operands, Primitive, Sizes
from graphc.ir.ops.tuples import PACK
from graphc.ir.types import Type
from graphc_runtime.dtypes import Data, complex_dtype
from graphc_runtime.errors import DTypeError
from graphc_runtime.sizes import Size

# For each primitive that takes complex operands and is not linear: its result, from those operands
# and its parameters.
COMPLEX_RULES: dict[Primitive, Callable[..., Node]] = {}


class Pair(Primitive):
    is_pair = True
    folds = is_listed = False

    def infer(self, operands: Operands, params: Any) -> Type:
        real, imag = operands
        assert real.dtype.kind == "f" and (real.dtype, real.shape) == (imag.dtype, imag.shape)
        return complex_dtype(real.dtype), real.shape

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        result = np.empty(values[0].shape, node.dtype)
        result.real, result.imag = values
        return result

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self(*operands)

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return [range(node.ndim)] * 3

    def read_by(self, op: Primitive, operands: Operands, params: Any) -> Node:
        if op is PACK:
            return Node(PACK, tuple(operands), params)
        if op in COMPLEX_RULES:
            return COMPLEX_RULES[op](*operands, *params)
        if not op.linear:
            raise DTypeError(
                f"{op.name}: is not defined for complex numbers; take `.real`, `.imag` or `abs`."
            )
        return on_each_part(op, operands, params)


COMPLEX = Pair("complex")


def on_each_part(op: Primitive, operands: Operands, params: Any) -> Node:
    sides = ([x.operands[k] if x.op is COMPLEX else x for x in operands] for k in (0, 1))
    return COMPLEX(*(op.apply(side, params) for side in sides))


def split_pairs(nodes: Iterable[Node]) -> list[Node]:
    """With its two parts in the place of each complex node."""
    return [part for x in nodes for part in (x.operands if x.op is COMPLEX else [x])]


def join_pairs(reals: Iterable[Node], like: Iterable[Node]) -> list[Node]:
    """The inverse of `split_pairs(like)`."""
    parts = iter(reals)
    return [COMPLEX(next(parts), next(parts)) if x.op is COMPLEX else next(parts) for x in like]
