"""The primitives without operands: variables, constants, sizes and iota. Also constant folding."""

import hashlib
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import Kind, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.layout import BROADCAST, broadcast
from graphc.ir.ops.pairs import COMPLEX
from graphc.ir.ops.tuples import in_place_of
from graphc.ir.types import Type
from graphc.ir.walk import topological, with_bodies
from graphc_runtime import sizes as size_algebra
from graphc_runtime.dtypes import INT64, Data, DType, real_dtype
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Shape, Size

# Folding gives an array of its own to each result, so it stops at this many elements.
FOLD_LIMIT = 512
# A size that is used as a number is checked, unless no axis that fits in memory can overflow it.
LARGEST_SIZE, LONGEST_AXIS = 2**60, 2**40


@dataclass(frozen=True, eq=False, repr=False)
class Declaration:
    """Sets one variable apart from all others. `value` stands in when none is passed."""

    name: str
    dtype: DType
    shape: Shape
    value: Data | None = None
    is_complex: bool = False  # to the user, who does not see its last axis of two parts

    def __repr__(self) -> str:
        return repr((self.name, self.dtype, self.shape))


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
    Params = Declaration
    kind = Kind.MAP

    def infer(self, operands: Operands, params: Any) -> Type:
        return params.dtype, params.shape

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return node.params.value


class Literal(Primitive):
    """A leaf whose value is known when compiling."""

    kind = Kind.MAP

    def fold_reader(self, node: Node, reader: Node) -> Node | None:
        types = reader.members or [(reader.dtype, reader.shape)]
        shapes = [shape for _, shape in types] + [x.shape for x in reader.operands]
        if not all(map(_is_literal, reader.operands)) or not all(map(_is_small, shapes)):
            return None
        if reader.op.named_sizes(reader):
            return None
        values: list[Any] = list(map(known_data, reader.operands))
        with np.errstate(all="ignore"):
            value = reader.op.evaluate(reader, values, {})
            pairs = zip(value if reader.members else [value], types, strict=True)
            return in_place_of(reader, [constant(data, dtype) for data, (dtype, _) in pairs])


class Constant(Literal):
    Params = Contents

    def infer(self, operands: Operands, params: Any) -> Type:
        return params.data.dtype, params.data.shape

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return node.params.data

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        # A basis, or a folded pad or select: its zeros are there by structure, not by chance.
        return constant(node.params.data != 0) if node.params.data.size <= FOLD_LIMIT else None


class Iota(Literal):
    class Params(NamedTuple):
        length: Size

    def infer(self, operands: Operands, params: Any) -> Type:
        return INT64, (params.length,)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return np.arange(size_algebra.resolve(node.params.length, sizes))


class Unset(Primitive):
    """A number that is never read. An array of it takes no time to fill."""

    class Params(NamedTuple):
        dtype: DType

    kind = Kind.MAP

    def infer(self, operands: Operands, params: Any) -> Type:
        return params.dtype, ()

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return 0


class SizeValue(Primitive):
    class Params(NamedTuple):
        size: Size

    kind = Kind.MAP

    def infer(self, operands: Operands, params: Any) -> Type:
        return INT64, ()

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return size_algebra.resolve(node.params.size, sizes)

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        size = node.params.size
        bound = size_algebra.magnitude(size)
        longest = dict.fromkeys(size_algebra.names(size), LONGEST_AXIS)
        if size_algebra.resolve(bound, longest) > LARGEST_SIZE:
            need = f"size: {size} must fit in 60 bits; make a factor a float"
            yield Assumption(LARGEST_SIZE - bound, need)
        for divisor in size_algebra.named_divisors(size):
            yield Assumption(divisor * divisor - 1, f"size: {size} must not divide by 0")


VARIABLE = Variable("variable")
CONSTANT = Constant("constant")
SIZE = SizeValue("size")
IOTA = Iota("iota")
UNSET = Unset("unset")


def variable(name: str, dtype: DType, shape: Shape, value: Data | None = None) -> Node:
    """A new variable, distinct from every other. A complex one is a pair of them."""
    if dtype.kind == "c":
        values = (None, None) if value is None else (value.real, value.imag)
        return COMPLEX(*(variable(name, real_dtype(dtype), shape, part) for part in values))
    return VARIABLE.apply((), Declaration(name, dtype, shape, value))


def variable_like(like: Node, name: str = "argument") -> Node:
    return variable(name, like.dtype, like.shape)


def constant(value: Any, dtype: DType | None = None) -> Node:
    """A copy of `value`. An array of one repeated number becomes a broadcast of that number."""
    data = np.array(value, dtype, order="C")
    if data.dtype.kind == "c":
        return COMPLEX(constant(data.real), constant(data.imag))
    if data.ndim:
        bits = data.reshape(-1).view(f"u{data.itemsize}")
        if not data.size or (bits == bits[0]).all():
            return full(data.item(0) if data.size else 0, data.dtype, data.shape)
    data.flags.writeable = False
    return CONSTANT.apply((), Contents(data))


def full(value: Any, dtype: DType, shape: Shape) -> Node:
    return broadcast(constant(value, dtype), shape, ())


def full_like(like: Node, value: Any) -> Node:
    return full(value, like.dtype, like.shape)


def zeros_like(like: Node) -> Node:
    return full_like(like, 0)


def parts(z: Node) -> tuple[Node, ...]:
    """The real and the imaginary part."""
    return z.operands if z.op is COMPLEX else (z, zeros_like(z))


def size_value(size: Size) -> Node:
    """A size as an int64 scalar."""
    return constant(size, INT64) if isinstance(size, int) else SIZE(size=size)


def iota(size: Size) -> Node:
    """0, 1, ..., size - 1."""
    return IOTA(length=size)


def uniform_value(node: Node) -> Any:
    """The number that fills the node, if it is known to be one; else None."""
    if node.op is BROADCAST:
        node = node.operands[0]
    return node.params.data[()] if node.op is CONSTANT and not node.shape else None


def is_zero(node: Node) -> bool:
    return bool(uniform_value(node) == 0)


def known_data(node: Node) -> Data | None:
    """The value of a small node that depends on nothing."""
    if not _is_literal(node) or not _is_small(node.shape):
        return None
    source = node.operands[0] if node.op is BROADCAST else node
    values = [np.asarray(source.op.evaluate(source, [], {}))]
    return values[0] if source is node else np.asarray(node.op.evaluate(node, values, {}))


def is_computable(outputs: Sequence[Node], variables: Container[Node] | None = None) -> bool:
    """Whether the graph is a constant. If `variables` are given, they have values, and the graph is
    to be run now, prints and all."""
    order = topological(outputs)
    return not any(node.op.is_parameter for node in order) and not any(
        (node.op is VARIABLE and node not in (variables or ()))
        or (node.op.prints and variables is None)
        or node.op.named_sizes(node)
        for node in with_bodies(order)
    )


def _is_literal(node: Node) -> bool:
    return isinstance((node.operands[0] if node.op is BROADCAST else node).op, Literal)


def _is_small(shape: Shape) -> bool:
    fixed = [size for size in shape if isinstance(size, int)]
    return len(fixed) == len(shape) and math.prod(fixed) <= FOLD_LIMIT
