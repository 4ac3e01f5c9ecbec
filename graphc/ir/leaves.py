"""The primitives without operands: variables, constants, sizes and iota. Also constant folding."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.node import Node, Params, Primitive, Type
from graphc_runtime import sizes as size_algebra
from graphc_runtime.dtypes import INT64, Data, DType
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Polynomial, Shape, Size

# Folding gives an array of its own to each result, so it stops at this many elements.
FOLD_LIMIT = 512
# A size that is used as a number is checked, unless no axis that fits in memory can overflow it.
LARGEST_SIZE, LONGEST_AXIS = 2**60, 2**40


_turns = itertools.count()


class Identity:
    """What sets one variable apart from all others. `value` stands in when none is passed."""

    def __init__(self, name: str, value: Data | None) -> None:
        self.name = name
        self.value = value
        self.turn = next(_turns)  # when, in a mixed partial derivative, this variable's comes

    def __repr__(self) -> str:
        return repr(self.name)


class Contents:
    """The data of a constant, equal to another only if their types and bits are."""

    def __init__(self, data: Data) -> None:
        self.data = data
        bits = data.tobytes() if data.size < 8 else hashlib.blake2b(data.data).digest()
        self._key = (data.dtype.str, data.shape, bits)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contents) and self._key == other._key

    def __repr__(self) -> str:
        return repr(self._key)


class Variable(Primitive):
    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        _, dtype, shape = params
        return dtype, shape

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return node.params[0].value


class Constant(Primitive):
    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return params[0].data.dtype, params[0].data.shape

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return node.params[0].data

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        # A basis, or a folded pad or select: its zeros are there by structure, not by chance.
        data = node.params[0].data
        return constant(data != 0) if data.size <= FOLD_LIMIT else None


class SizeValue(Primitive):
    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return INT64, ()

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return size_algebra.resolve(node.params[0], sizes)

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        (size,) = node.params
        bound = size_algebra.magnitude(size)
        longest = dict.fromkeys(size_algebra.names(size), LONGEST_AXIS)
        if size_algebra.resolve(bound, longest) > LARGEST_SIZE:
            need = f"size: {size} must fit in 60 bits; make a factor a float"
            yield Assumption(LARGEST_SIZE - bound, need, node.origin)
        for divisor in size_algebra.named_divisors(size):
            yield Assumption(
                divisor * divisor - 1, f"size: {size} must not divide by 0", node.origin
            )


class Iota(Primitive):
    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return INT64, params

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return np.arange(size_algebra.resolve(node.params[0], sizes))


VARIABLE = Variable("variable")
CONSTANT = Constant("constant")
SIZE = SizeValue("size")
IOTA = Iota("iota")


def variable(name: str, dtype: DType, shape: Shape, value: Data | None = None) -> Node:
    """A new variable, distinct from every other."""
    return VARIABLE.apply((), (Identity(name, value), dtype, shape))


def constant(value: Any, dtype: DType | None = None) -> Node:
    """A copy of `value`. An array of one repeated number becomes a broadcast of that number."""
    data = np.array(value, dtype, order="C")
    if data.ndim:
        bits = data.reshape(-1).view(f"u{data.itemsize}")
        if not data.size or (bits == bits[0]).all():
            return full(data.item(0) if data.size else 0, data.dtype, data.shape)
    data.flags.writeable = False
    return CONSTANT.apply((), (Contents(data),))


def full(value: Any, dtype: DType, shape: Shape) -> Node:
    return ir.broadcast(constant(value, dtype), shape, ())


def full_like(like: Node, value: Any) -> Node:
    return full(value, like.dtype, like.shape)


def zeros_like(like: Node) -> Node:
    return full_like(like, 0)


def size_value(size: Size) -> Node:
    """A size as an int64 scalar."""
    return constant(size, INT64) if isinstance(size, int) else SIZE.apply((), (size,))


def iota(size: Size) -> Node:
    """0, 1, ..., size - 1."""
    return IOTA.apply((), (size,))


def uniform_value(node: Node) -> Any:
    """The number that fills the node, if it is known to be one; else None."""
    if node.op is ir.BROADCAST:
        node = node.operands[0]
    return node.params[0].data[()] if node.op is CONSTANT and not node.shape else None


def is_zero(node: Node) -> bool:
    return bool(uniform_value(node) == 0)


def known_data(node: Node) -> Data | None:
    """The value of a small node that depends on nothing."""
    if not _is_literal(node) or not _is_small(node):
        return None
    source = node.operands[0] if node.op is ir.BROADCAST else node
    values = [np.asarray(source.op.evaluate(source, [], {}))]
    return values[0] if source is node else np.asarray(node.op.evaluate(node, values, {}))


def fold(node: Node) -> Node | None:
    """The constant that a small node of constant operands comes to."""
    if not node.operands or node.op is ir.BROADCAST or node.op.gives_several:
        return None
    if not all(map(_is_literal, node.operands)) or not all(map(_is_small, (node, *node.operands))):
        return None
    if any(isinstance(param, Polynomial) for param in node.params):
        return None
    values: list[Any] = list(map(known_data, node.operands))
    with np.errstate(all="ignore"):
        return constant(node.op.evaluate(node, values, {}), node.dtype)


def _is_literal(node: Node) -> bool:
    source = node.operands[0] if node.op is ir.BROADCAST else node
    return source.op is CONSTANT or source.op is IOTA


def _is_small(node: Node) -> bool:
    fixed = [size for size in node.shape if isinstance(size, int)]
    return len(fixed) == node.ndim and math.prod(fixed) <= FOLD_LIMIT
