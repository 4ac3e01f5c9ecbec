"""What the primitives that take whole rows or matrices have in common, and argsort.

The last few axes of each operand form a block. The axes before them are a batch, the same in every
operand and in the result.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.node import Node, Params, Primitive, Type
from graphc_runtime.dtypes import INT64, Data
from graphc_runtime.sizes import Size


class Blockwise(Primitive):
    block_axes = 2  # of each operand

    def __call__(self, *operands: Node) -> Node:
        return self.apply(operands)

    def batch_axes(self, node: Node) -> int:
        return node.operands[0].ndim - self.block_axes

    def free_axes(self, node: Node) -> int:
        """How many leading axes of the result have entries that are computed apart."""
        return self.batch_axes(node)

    def labels(self, node: Node) -> list[list[Hashable]]:
        """As `axis_labels` gives them."""
        counts = [self.batch_axes(node), *[self.free_axes(node)] * len(node.operands)]
        pairs = zip((*node.operands, node), counts, strict=True)
        return [[*range(count), *["regrouped"] * (x.ndim - count)] for x, count in pairs]

    def simplify(self, node: Node) -> Node | None:
        """Do one copy of a repeated block."""
        count = self.batch_axes(node)
        kept = [axis for axis in ir.varying_axes(node.operands) if axis < count]
        if len(kept) == count:
            return None
        operands = [ir.restrict(x, [*kept, *range(count, x.ndim)]) for x in node.operands]
        core = self.apply(operands, node.params)
        return ir.broadcast(core, node.shape, (*kept, *range(count, node.ndim)))

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, node.params)


class Routine(Blockwise):
    """Compiled code calls the template of this name on each block, with `params` as integers."""

    def scratch(self, n: Size) -> tuple[Size, Size]:
        """How many numbers, and how many indices, the template needs for rows of length n."""
        return 0, 0


class Composite(Blockwise):
    """It has derivative rules of its own, and gives way to `expand` once the graph is finished."""

    def expand(self, node: Node) -> Node:
        raise NotImplementedError

    def simplify(self, node: Node) -> Node | None:
        is_known = all(ir.known_data(x) is not None for x in node.operands)
        return self.expand(node) if is_known else super().simplify(node)


class Argsort(Routine):
    """Along the last axis: stable, with NaN last."""

    block_axes = 1

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        assert operands[0].dtype.kind != "b"
        return INT64, operands[0].shape

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return np.argsort(values[0], kind="stable")

    def scratch(self, n: Size) -> tuple[Size, Size]:
        return 2 * n, n


ARGSORT = Argsort("argsort")


def expand_composites(outputs: list[Node]) -> list[Node]:
    """The same values, without composites and closed forms. Simplification can hide one from a
    pass, under a broadcast, so there may be several passes."""
    kinds = (Composite, ir.ClosedForm)
    while any(isinstance(node.op, kinds) for node in ir.topological(outputs)):
        outputs = ir.rewrite(
            outputs, lambda node: node.op.expand(node) if isinstance(node.op, kinds) else None
        )
    return outputs


def unless_discarded(derivative: Node, value: Node, free: int) -> Node:
    """`value`, but zero wherever along the first `free` axes all of `derivative` was discarded."""
    mask = ir.live(derivative)
    reached = mask and ir.ANY(mask, range(free, mask.ndim))
    if reached is None or _is_surely_true(reached):
        return value
    return ir.keep(ir.broadcast(reached, value.shape, range(free)), value)


def _is_surely_true(mask: Node) -> bool:
    """As it is for the rows of a triangle or a diagonal, which are not worth a pass."""
    if ir.is_computable([mask]):
        return bool(ir.compute([mask])[0].all())
    choosers = ir.VARIABLE, ir.PAD, ir.SCATTER_ADD
    return not any(node.op in choosers for node in ir.topological([mask]))


def repeat_along(x: Node, shape: Sequence[Size], axis: int) -> Node:
    """`x` broadcast to `shape`, of which it lacks one axis, counted from the end."""
    return ir.broadcast(x, tuple(shape), ir.other_axes(len(shape), [len(shape) + axis]))


def reorder(x: Node, order: Node) -> Node:
    """Each row of `x`, read at the indices in the same row of `order`."""
    return ir.gather(x, [order], x.ndim - 1)
