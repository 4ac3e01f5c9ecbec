"""Keys, and the stream of random bits that each stands for.

A key is one uint64. For each 128-bit counter, the generator gives it a *block* of 128 bits. The
counter's high half says what the block is for, and its low half counts. So no block that becomes a
key is ever drawn, and what an element draws depends only on its key and its place in the array.
"""

import functools
import operator
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from graphc import ir
from graphc.functions.decorators import operation
from graphc.functions.elementwise import where
from graphc.ir.ops.random import PHILOX
from graphc.tracing.array import Array
from graphc.tracing.conditions import collecting
from graphc.tracing.context import tracing
from graphc.tracing.operands import IS_EAGER, broadcast_together, to_node, to_shape
from graphc_runtime.dtypes import UINT32, UINT64, is_integer
from graphc_runtime.errors import DTypeError, RangeError, ShapeError
from graphc_runtime.sizes import Shape, product

P = ParamSpec("P")

LONGEST_SHARED = 1024  # the longest row whose elements share the work of their blocks


class Purpose(IntEnum):
    DRAW = 0
    SPLIT = 1
    FOLD_IN = 2


class Block(NamedTuple):
    """Arrays of blocks. A `slot`, or an array of them, counts words from the low end."""

    low: Any
    high: Any

    def word(self, slot: Any, width: int) -> Any:
        """One of a block's two words of 8 bytes, or of its four of 4."""
        return where(slot & 1 == 0, *self.pair(slot, width))

    def pair(self, slot: Any, width: int) -> tuple[Any, Any]:
        """The word at an even slot and the next one, of which `slot` is either."""
        if width == 8:
            return self.low, self.high
        half = where(slot < 2, self.low, self.high)
        return half.astype(UINT32), (half >> 32).astype(UINT32)


def sampler(f: Callable[P, Any]) -> Callable[P, Any]:
    """The public function for one that is written on Arrays. It serves NumPy data too."""

    @functools.wraps(f)
    def build(*args: P.args, **kwargs: P.kwargs) -> ir.Node:
        with tracing(), collecting():
            return to_node(f(*args, **kwargs), f.__name__)

    function = operation(build, f"random.{f.__name__}")  # `split` is not NumPy's
    function.__name__ = function.__qualname__ = f.__name__
    return function


@sampler
def key(seed: Any) -> Any:
    """The key of an integer seed: a uint64 with the seed's bits."""
    return _as_word(seed, "key", "seed")


@sampler
def split(key: Any, num: Any = 2) -> Any:
    """`num` new keys, which may be a shape. They are independent of each other and of `key`."""
    return _blocks(as_key(key, "split"), _counters(to_shape(num, "split")), Purpose.SPLIT).low


@sampler
def fold_in(key: Any, data: Any) -> Any:
    """A new key for each integer `data`, such as the number of a step."""
    return _blocks(as_key(key, "fold_in"), _as_word(data, "fold_in", "data"), Purpose.FOLD_IN).low


def as_key(value: Any, name: str) -> Any:
    node = to_node(value, name)
    if node.dtype != UINT64:
        raise DTypeError(
            f"{name}: expected a key, which is a uint64, got {node.type}; "
            "make one with `gc.random.key(seed)`."
        )
    if node.shape:
        raise ShapeError(f"{name}: expected one key, got {node.type}; use `gc.vmap` for several.")
    return Array(node)


def draw(key: Any, shape: Shape, slots: int, value: Callable[[Block, Any], Any]) -> Any:
    """An array in which each element is `value` of its block and its slot.

    Along the last axis, `slots` neighbours have one block. Each row starts a new one.
    """
    *batch, row = shape or (1,)
    count = (row + slots - 1) // slots
    if isinstance(row, int) and row > 0 and (row <= LONGEST_SHARED or IS_EAGER.get()):
        block = _blocks(key, _counters((*batch, count)), Purpose.DRAW)
        parts = [value(block, slot)._node for slot in range(min(slots, row))]
        rows = ir.reshape(ir.stack(parts, len(batch) + 1), (*batch, count * len(parts)))
        return Array(ir.reshape(ir.slice_axis(rows, len(batch), 0, row), shape))
    # Tiles may cut a long row anywhere. To fuse, each element computes its block for itself.
    place = Array(ir.iota(row))
    first = _counters((*batch, 1)) * Array(ir.size_value(count))
    block = _blocks(key, first + (place >> slots.bit_length() - 1), Purpose.DRAW)
    return value(block, place & slots - 1)


def words(key: Any, shape: Shape, width: int, then: Callable[[Any], Any] = lambda x: x) -> Any:
    """A function of consecutive words of 4 or 8 bytes."""
    return draw(key, shape, 16 // width, lambda block, slot: then(block.word(slot, width)))


def _counters(shape: Shape) -> Any:
    """The index of each element in C order. A reshaped range would be stored, and this is not."""
    terms = [
        Array(ir.broadcast(ir.iota(size), shape, [axis]))
        * Array(ir.size_value(product(shape[axis + 1 :])))
        for axis, size in enumerate(shape)
    ]
    return functools.reduce(operator.add, terms) if terms else 0


def _blocks(key: Any, counters: Any, purpose: Purpose) -> Block:
    parts = (key, counters, int(purpose))
    operands = broadcast_together([to_node(x, "random", UINT64) for x in parts], "random")
    return Block(*(Array(PHILOX(*operands, half=half)) for half in range(2)))


def _as_word(value: Any, name: str, argument: str) -> Any:
    """One integer as a uint64. A negative one wraps."""
    if type(value) is int:
        if not -(2**63) <= value < 2**64:
            raise RangeError(f"{name}: `{argument}` must fit in 64 bits, got {value}.")
        value = np.uint64(value % 2**64)
    node = to_node(value, name)
    if not is_integer(node.dtype):
        raise DTypeError(f"{name}: `{argument}` must be an integer, got {node.type}.")
    if node.shape:
        raise ShapeError(
            f"{name}: `{argument}` must be one integer, got {node.type}; use `gc.vmap` for several."
        )
    return Array(ir.cast(node, UINT64))
