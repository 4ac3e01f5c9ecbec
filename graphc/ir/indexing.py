"""The primitives that take integer arrays as indices: the bounds check, gather and scatter-add.

For gather and scatter-add an array's axes are `shared + indexed + rest`, every index has the
shape `shared + picks`, and the picked values have `shared + picks + rest`. Indices must be in
range, which `check_index` sees to.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.elementwise import Elementwise
from graphc.ir.node import Node, Params, Primitive, Type
from graphc_runtime.dtypes import CARRIERS, INT64, Data
from graphc_runtime.errors import user_line
from graphc_runtime.signature import Assumption, CheckSite, index_error
from graphc_runtime.sizes import Shape, Size, product, resolve


class IndexCheck(Elementwise):
    """An index made non-negative, or an error if it is outside an axis of size `params[0]`.

    `params[1]` is its CheckSite. So each line has a check of its own, until `merge_checks`.
    """

    def simplify(self, node: Node) -> Node | None:
        (index,) = node.operands
        if index.op is ir.IOTA and index.shape == node.params[:1]:
            return index
        return super().simplify(node) if _is_never_empty(node.shape) else None

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        index, size, site = values[0].astype(INT64), resolve(node.params[0], sizes), node.params[1]
        outside = index[(index < (0 if site.label_of else -size)) | (index >= size)]
        if outside.size:
            raise index_error(int(outside[0]), size, site)
        return np.where(index < 0, index + size, index)


class Gather(Primitive):
    linear = True

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        (x, *indices), (shared,) = operands, params
        assert {(index.shape, index.dtype.kind) for index in indices} == {(indices[0].shape, "i")}
        assert x.shape[:shared] == indices[0].shape[:shared]
        return x.dtype, indices[0].shape + x.shape[shared + len(indices) :]

    def simplify(self, node: Node) -> Node | None:
        (x, *indices), (shared,) = node.operands, node.params
        core, axes = ir.unbroadcast(indices[0])
        if len(indices) > 1 and core.op is ir.IOTA and axes == (shared,):
            is_whole_axis = core.shape[0] == x.shape[shared]  # as in x[arange(n), labels]
            return gather(x, indices[1:], shared + 1) if is_whole_axis else None
        if shared and not set(range(shared)) & set(ir.varying_axes([x])):
            return gather(ir.restrict(x, range(shared, x.ndim)), indices, 0)
        return None

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return values[0][_numpy_index(values[1:], node.params[0])]

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return scatter_add(cotangent, node.operands[1:], node.params[0], node.operands[0].shape)

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return gather(operands[0], operands[1:], node.params[0] + 1)

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands[:1]

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        return masks[0] and gather(masks[0], node.operands[1:], node.params[0])

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        return _not_empty(node, node.operands[0].shape)


class ScatterAdd(Primitive):
    """Zeros of the shape `params[1]`, to which each value is added at its index."""

    linear = True

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        (values, *indices), (shared, shape) = operands, params
        assert values.shape == indices[0].shape + shape[shared + len(indices) :]
        return values.dtype, shape

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        wide = np.float64 if node.dtype.kind == "f" else node.dtype
        result = np.zeros([resolve(size, sizes) for size in node.shape], wide)
        np.add.at(result, _numpy_index(values[1:], node.params[0]), values[0])
        return result

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return gather(cotangent, node.operands[1:], node.params[0])

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return scatter_add(operands[0], operands[1:], node.params[0] + 1, (size, *node.shape))

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands[:1]

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        values, *indices = node.operands
        hits = ir.cast(masks[0], node.dtype) if masks[0] else ir.full_like(values, 1)
        return ir.LESS(ir.zeros_like(node), self.apply([hits, *indices], node.params))

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        return _not_empty(node, node.shape)


INDEX_CHECK = IndexCheck("check_index", np.asarray, None, kinds="i", cost=6)
GATHER = Gather("gather")
SCATTER_ADD = ScatterAdd("scatter_add")


def check_index(index: Node, size: Size, label_of: str = "") -> Node:
    """If `label_of` names who takes it, it is a label, which may not count from the end."""
    index = ir.cast(index, INT64) if index.dtype in CARRIERS else index
    return INDEX_CHECK.apply((index,), (size, CheckSite(user_line(), label_of)))


def unless(is_wrong: Node, x: Node, problem: str) -> Node:
    """The integers `x`, or an error of the call if `is_wrong` holds anywhere."""
    if ir.is_zero(is_wrong):
        return x
    zero = INDEX_CHECK.apply([ir.cast(is_wrong, INT64)], (1, CheckSite(user_line(), "", problem)))
    return x if ir.is_zero(zero) else ir.OR(x, ir.cast(zero, x.dtype))


def merge_checks(outputs: Sequence[Node]) -> list[Node]:
    """Where several lines make the same check, keep only the oldest."""
    order = ir.topological(outputs)
    if sum(node.op is INDEX_CHECK for node in order) < 2:
        return list(outputs)
    new: dict[Node, Node] = {}
    kept: dict[Hashable, Node] = {}
    for node in sorted(order, key=lambda node: node.serial):
        check = new[node] = ir.rebuild(node, [new[x] for x in node.operands])
        if check.op is INDEX_CHECK:
            size, site = check.params
            new[node] = kept.setdefault((check.operands, size, site._replace(origin=None)), check)
    return [new[output] for output in outputs]


def gather(x: Node, indices: Sequence[Node], shared: int = 0) -> Node:
    return GATHER.apply((x, *indices), (shared,))


def scatter_add(values: Node, indices: Sequence[Node], shared: int, shape: Shape) -> Node:
    return SCATTER_ADD.apply((values, *indices), (shared, shape))


def _numpy_index(indices: list[Data], shared: int) -> tuple[Data, ...]:
    return (*np.indices(indices[0].shape, sparse=True)[:shared], *indices)


def _is_never_empty(shape: Shape) -> bool:
    return all(isinstance(size, int) and size > 0 for size in shape)


def _not_empty(node: Node, shape: Shape) -> list[Assumption]:
    """A failed check goes on with index 0 until its kernel ends, so that element must exist."""
    shared, indices = node.params[0], node.operands[1:]
    picks, need = product(indices[0].shape), "index: an axis that is indexed must not be empty"
    return [
        Assumption((size - 1) * picks, need, node.origin, is_index=True)
        for size in shape[shared : shared + len(indices)]
    ]
