"""The primitives that take integer arrays as indices: the bounds check, gather and scatter-add.

For gather and scatter-add an array's axes are `shared + indexed + rest`, every index has the
shape `shared + picks`, and the picked values have `shared + picks + rest`. Indices must be in
range, which `check_index` sees to.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.grids import Grid, tabulated
from graphc.ir.node import Kind, Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.arithmetic import ADD, COMBINATION, joined
from graphc.ir.ops.elementwise import CAST, LESS, OR, Elementwise, cast
from graphc.ir.ops.layout import broadcast, is_repeated, restrict, unbroadcast, varying_axes
from graphc.ir.ops.leaves import IOTA, full, full_like, is_zero, uniform_value, zeros_like
from graphc.ir.ops.slicing import PAD, pad, pick, stack
from graphc.ir.types import Axes, Type, other_axes, renumbered, without
from graphc_runtime.dtypes import BOOL, CARRIERS, FLOAT32, FLOAT64, INT32, INT64, Data
from graphc_runtime.errors import user_line
from graphc_runtime.signature import Assumption, CheckSite, index_error
from graphc_runtime.sizes import Shape, Size, product, resolve


class IndexCheck(Elementwise):
    """An index made non-negative, or an error if it is outside an axis."""

    class Params(NamedTuple):
        size: Size
        site: CheckSite  # so each line has a check of its own, until they are merged

    def simplify(self, node: Node) -> Node | None:
        (index,) = node.operands
        if index.op is IOTA and index.shape == (node.params.size,):
            return index
        is_never_empty = all(isinstance(size, int) and size > 0 for size in node.shape)
        return super().simplify(node) if is_never_empty else None

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        index, site = values[0].astype(INT64), node.params.site
        size = resolve(node.params.size, sizes)
        outside = index[(index < (0 if site.label_of else -size)) | (index >= size)]
        if outside.size:
            raise index_error(int(outside[0]), size, site)
        return np.where(index < 0, index + size, index)

    def may_fail(self, node: Node) -> bool:
        return True

    def legalise(self, node: Node) -> Node | None:
        return cast(self.apply([cast(node.operands[0], INT64)], node.params), node.dtype)


class Indexing(Primitive):
    linear = True
    unsigned = "wraps"

    def indexed_array(self, node: Node) -> Node:
        return node if self is SCATTER_ADD else node.operands[0]

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        """A failed check goes on with index 0 until its kernel ends, so that element must exist."""
        shared, indices = node.params.shared, node.operands[1:]
        picks, need = product(indices[0].shape), "index: an axis that is indexed must not be empty"
        sizes = self.indexed_array(node).shape[shared : shared + len(indices)]
        at_risk = (size for size in sizes if size not in indices[0].shape)  # or nothing is picked
        return [Assumption((size - 1) * picks, need, is_index=True) for size in at_risk]

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        indices, shared = node.operands[1:], node.params.shared
        picked = range((node if self is GATHER else node.operands[0]).ndim)
        whole = [*picked[:shared], *range(-len(indices), 0), *picked[indices[0].ndim :]]
        first, last = (whole, picked) if self is GATHER else (picked, whole)
        return first, *[picked[: indices[0].ndim]] * len(indices), last

    def empty_value(self, node: Node) -> Any:
        return 0

    def legalise(self, node: Node) -> Node | None:
        # A scatter adds in the order of its indices, which float32 could not do accurately.
        wider = {BOOL: INT32, FLOAT32: FLOAT64} if self is SCATTER_ADD else {}
        values = cast(node.operands[0], wider.get(node.dtype, node.dtype))
        indices = map(_wide_index, node.operands[1:])
        return cast(self.apply([values, *indices], node.params), node.dtype)


class Gather(Indexing):
    class Params(NamedTuple):
        shared: int = 0

    moves_elements = drops_axes = True
    kind = Kind.MAP
    strided_operands = 1

    def infer(self, operands: Operands, params: Any) -> Type:
        (x, *indices), (shared,) = operands, params
        assert {(index.shape, index.dtype.kind) for index in indices} == {(indices[0].shape, "i")}
        assert x.shape[:shared] == indices[0].shape[:shared]
        return x.dtype, indices[0].shape + x.shape[shared + len(indices) :]

    def simplify(self, node: Node) -> Node | None:
        (x, *indices), (shared,) = node.operands, node.params
        core, axes = unbroadcast(indices[0])
        if len(indices) > 1 and core.op is IOTA and axes == (shared,):
            is_whole_axis = core.shape[0] == x.shape[shared]  # as in x[arange(n), labels]
            return gather(x, indices[1:], shared + 1) if is_whole_axis else None
        if shared and not set(range(shared)) & set(varying_axes([x])):
            return gather(restrict(x, range(shared, x.ndim)), indices, 0)
        return _on_one_copy(node, shared + len(indices))

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return values[0][_numpy_index(values[1:], node.params.shared)]

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return scatter_add(cotangent, node.operands[1:], node.params.shared, node.operands[0].shape)

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return gather(operands[0], operands[1:], node.params.shared + 1)

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return masks[0] and gather(masks[0], node.operands[1:], node.params.shared)

    def without_axes(self, node: Node, axes: Axes, operands: Operands, shape: Shape) -> Node:
        (x, *indices), shared = operands, len(renumbered(range(node.params.shared), axes))
        if (places := _known_places(indices, shared)) is None:
            return gather(x, indices, shared)
        return functools.reduce(lambda y, place: entry(y, shared, place), places, x)


class ScatterAdd(Indexing):
    """Zeros, to which each value is added at its index."""

    class Params(NamedTuple):
        shape: Shape
        shared: int = 0

    kind = Kind.SCATTER

    def infer(self, operands: Operands, params: Any) -> Type:
        (values, *indices), (shape, shared) = operands, params
        assert values.shape == indices[0].shape + shape[shared + len(indices) :]
        return values.dtype, shape

    def simplify(self, node: Node) -> Node | None:
        return _on_one_copy(node, node.operands[1].ndim)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        wide = np.float64 if node.dtype.kind == "f" else node.dtype
        result = np.zeros([resolve(size, sizes) for size in node.shape], wide)
        np.add.at(result, _numpy_index(values[1:], node.params.shared), values[0])
        return result

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return gather(cotangent, node.operands[1:], node.params.shared)

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return scatter_add(operands[0], operands[1:], node.params.shared + 1, (size, *node.shape))

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        values, *indices = node.operands
        hits = cast(masks[0], node.dtype) if masks[0] else full_like(values, 1)
        return LESS(zeros_like(node), self.apply([hits, *indices], node.params))

    def moves_along(self, node: Node, axis: int) -> bool:
        return bool(0 <= axis - node.params.shared < len(node.operands) - 1)

    def unroll(self, node: Node, operands: list[Grid], axes: Axes) -> Grid | None:
        (values, *indices), axes = operands, tuple(a for a in axes if not self.moves_along(node, a))
        front, shape = sum(axis < node.params.shared for axis in axes), without(node.shape, axes)
        shared = node.params.shared - front

        def term(value: Node, chosen: list[Node]) -> Node:
            if (places := _known_places(chosen, shared)) is None:
                return scatter_add(value, chosen, shared, shape)
            for axis, place in enumerate(places, shared):
                value = pad(stack([value], axis), axis, place, shape[axis])
            return value

        def piece(at: Axes) -> Node:
            picks = (at[:front] + more for more in np.ndindex(indices[0].pieces.shape[front:]))
            pairs = ((values.pieces[p + at[front:]], [i.pieces[p] for i in indices]) for p in picks)
            return joined(ADD, [term(*pair) for pair in pairs])

        return tabulated(node.shape, axes, piece)


INDEX_CHECK = IndexCheck("check_index", np.asarray, kinds="i", cost=6)
GATHER = Gather("gather")
SCATTER_ADD = ScatterAdd("scatter_add")


def check_index(index: Node, size: Size, label_of: str = "") -> Node:
    """If `label_of` names who takes it, it is a label, which may not count from the end."""
    index = cast(index, INT64) if index.dtype in CARRIERS else index
    return INDEX_CHECK(index, size=size, site=CheckSite(user_line(), label_of))


def fail_if(is_wrong: Node, x: Node, problem: str) -> Node:
    """The integers `x`, or an error of the call if `is_wrong` holds anywhere."""
    if is_zero(is_wrong):
        return x
    zero = INDEX_CHECK(cast(is_wrong, INT64), size=1, site=CheckSite(user_line(), "", problem))
    return x if is_zero(zero) else OR(x, cast(zero, x.dtype))


def gather(x: Node, indices: Sequence[Node], shared: int = 0) -> Node:
    return GATHER(x, *indices, shared=shared)


def scatter_add(values: Node, indices: Sequence[Node], shared: int, shape: Shape) -> Node:
    return SCATTER_ADD(values, *indices, shape=shape, shared=shared)


def reorder(x: Node, order: Node) -> Node:
    """Each row of `x`, read at the indices in the same row of `order`."""
    return gather(x, [order], x.ndim - 1)


def entry(x: Node, axis: int, index: int) -> Node:
    """`pick`, seeing through pads and their sums."""
    terms = x.operands if x.op is COMBINATION else (x,)
    if not all(term.op is PAD and _is_fixed_pad(term, axis) for term in terms):
        return pick(x, axis, index)
    if x.op is COMBINATION:
        return x.op.apply([entry(term, axis, index) for term in terms], x.params)
    (inner,), start = x.operands, x.params.start
    if 0 <= index - start < inner.shape[axis]:
        return pick(inner, axis, index - start)
    return full(0, x.dtype, without(x.shape, [axis]))


def _on_one_copy(node: Node, rest: int) -> Node | None:
    """If the first operand is repeated along some of its axes from `rest` on, so is the result."""
    (x, *indices), params = node.operands, node.params
    lost = [axis for axis in range(rest, x.ndim) if is_repeated(x, axis)]
    if not lost or not all(isinstance(size, int) and size > 0 for size in x.shape[rest:]):
        return None
    own = [axis + node.ndim - x.ndim for axis in lost]
    params = params._replace(shape=without(node.shape, own)) if node.op is SCATTER_ADD else params
    core = node.op.apply([restrict(x, other_axes(x.ndim, lost)), *indices], params)
    return broadcast(core, node.shape, other_axes(node.ndim, own))


def _is_fixed_pad(x: Node, axis: int) -> bool:
    is_fixed = isinstance(x.params.start, int) and isinstance(x.operands[0].shape[axis], int)
    return is_fixed and (x.params.axis, x.params.step) == (axis, 1)


def _known_places(indices: list[Node], shared: int) -> list[int] | None:
    """The one element that these indices pick, if that is known now."""
    places = [uniform_value(index) for index in indices]
    is_known = indices[0].ndim == shared and all(place is not None for place in places)
    return [int(place) for place in places] if is_known else None


def _wide_index(index: Node) -> Node:
    core, axes = unbroadcast(index)
    is_narrowed = core.op is CAST and core.operands[0].op is INDEX_CHECK
    return broadcast(cast(core.operands[0] if is_narrowed else core, INT64), index.shape, axes)


def _numpy_index(indices: list[Data], shared: int) -> tuple[Data, ...]:
    return (*np.indices(indices[0].shape, sparse=True)[:shared], *indices)
