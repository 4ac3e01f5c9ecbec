"""What sums, products, comparisons and reductions make of complex operands, and how a complex array
lies in memory. The elementary functions are in `functions/complex_functions.py`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.ir.node import Node, Primitive
from graphc.ir.ops.arithmetic import ADD, MULTIPLY, NEGATIVE, SUBTRACT
from graphc.ir.ops.contraction import CONTRACTION
from graphc.ir.ops.custom import STOP_GRADIENT, SURROGATE
from graphc.ir.ops.elementwise import AND, EQUAL, LESS, LESS_EQUAL, NOT_EQUAL, OR, SELECT, cast
from graphc.ir.ops.functions import ABSOLUTE, MAXIMUM, MINIMUM, RINT
from graphc.ir.ops.indexing import reorder
from graphc.ir.ops.layout import broadcast, move_axis, reshape, transpose
from graphc.ir.ops.leaves import VARIABLE, Declaration, full, full_like, is_zero, parts, zeros_like
from graphc.ir.ops.loop import LoopSpec, loop
from graphc.ir.ops.pairs import COMPLEX, COMPLEX_RULES, on_each_part
from graphc.ir.ops.printing import DEBUG_PRINT
from graphc.ir.ops.radial import HYPOT
from graphc.ir.ops.recurrence import RECURRENCE, recurrence
from graphc.ir.ops.reductions import ANY, MAX, MIN, PRODUCT, Reduction
from graphc.ir.ops.slicing import pick, stack
from graphc.ir.ops.sorting import ARGSORT
from graphc.ir.types import Axes, other_axes
from graphc_runtime.dtypes import INT32, Data, DType, as_reals, real_dtype
from graphc_runtime.sizes import Shape, product


def conjugate(z: Node) -> Node:
    return COMPLEX(z.operands[0], NEGATIVE(z.operands[1])) if z.op is COMPLEX else z


def interleaved(z: Node) -> Node:
    """A complex array as NumPy stores it: with its parts along a last axis. A real one as it is."""
    if z.op is not COMPLEX:
        return z
    return argument_of(z) or stack(z.operands, z.ndim)


def from_interleaved(x: Node) -> Node:
    return COMPLEX(pick(x, x.ndim - 1, 0), pick(x, x.ndim - 1, 1))


def argument(name: str, dtype: DType, shape: Shape, value: Data | None = None) -> Node:
    """An array that a caller passes or holds. Even if it is complex, it is one variable."""
    if dtype.kind != "c":
        return VARIABLE.apply((), Declaration(name, dtype, shape, value))
    stored = None if value is None else as_reals(value)
    return from_interleaved(
        VARIABLE.apply((), Declaration(name, real_dtype(dtype), (*shape, 2), stored, True))
    )


def argument_of(x: Node) -> Node | None:
    """The variable behind what `argument` gave, and None for any other node."""
    if x.op is not COMPLEX:
        return x if x.op is VARIABLE else None
    leaf = x.operands[0]
    while leaf.operands and leaf.op.moves_elements:
        leaf = leaf.operands[0]
    is_whole = leaf.op is VARIABLE and leaf.params.is_complex and from_interleaved(leaf) is x
    return leaf if is_whole else None


def _multiply(z: Node, w: Node) -> Node:
    """A part that is zero counts in the value, as in NumPy: it can decide the sign of a zero, and
    so the side of a branch cut. Derivatives do without it."""
    (a, b), (c, d) = z.operands, w.operands
    value = COMPLEX(SUBTRACT(MULTIPLY(a, c), MULTIPLY(b, d)), ADD(MULTIPLY(a, d), MULTIPLY(b, c)))
    if not any(map(is_zero, (a, b, c, d))):
        return value
    return SURROGATE(value, _bilinear(MULTIPLY, z, w, MULTIPLY.Params()))


def _bilinear(op: Primitive, z: Node, w: Node, params: Any) -> Node:
    """The four products, but for those of a part that is zero."""
    terms = [[op.apply((x, y), params) for y in w.operands] for x in z.operands]

    def total(join: Primitive, *places: tuple[int, int]) -> Node:
        first, second = (terms[i][j] for i, j in places)
        has = [not (is_zero(z.operands[i]) or is_zero(w.operands[j])) for i, j in places]
        if not has[1]:
            return first if has[0] else zeros_like(first)
        return join(first, second) if has[0] else second if join is ADD else NEGATIVE(second)

    return COMPLEX(total(SUBTRACT, (0, 0), (1, 1)), total(ADD, (0, 1), (1, 0)))


def _is_nan(z: Node) -> Node:
    return NOT_EQUAL(z, z)


def _ordered(compare: Primitive, z: Node, w: Node) -> Node:
    """By the real parts, and then by the imaginary ones."""
    (a, b), (c, d) = z.operands, w.operands
    return OR(AND(LESS(a, c), AND(EQUAL(b, b), EQUAL(d, d))), AND(EQUAL(a, c), compare(b, d)))


def _extremum(op: Reduction, z: Node, axes: Axes) -> Node:
    a, b = z.operands
    real = op(a, axes)
    is_tied = EQUAL(a, broadcast(real, a.shape, other_axes(a.ndim, axes)))
    best = COMPLEX(real, op(SELECT(is_tied, b, full_like(b, op.start(b.dtype))), axes))
    return SELECT(ANY(_is_nan(z), axes), full_like(best, complex(np.nan, np.nan)), best)


def _argsort(z: Node) -> Node:
    """Stable sorts, with the key that counts most last. NaN in either part goes to the end."""
    a, b = z.operands
    in_a, in_b = (cast(_is_nan(x), INT32) for x in (a, b))
    order = ARGSORT(b)
    for key in (a, ADD(ADD(in_a, in_a), in_b)):
        order = reorder(order, ARGSORT(reorder(key, order)))
    return order


def _steps(a: Node, b: Node, axis: int, first: int, backward: bool) -> tuple[Node, Node]:
    """A recurrence as a loop: the value after its last element, and those before each."""
    a, b = (move_axis(x, axis, 0) for x in (a, b))

    def step(carries: list[Node], row: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        return [ADD(MULTIPLY(row[0], carries[0]), row[1])], carries

    start = full(first, a.dtype, a.shape[1:])
    (last,), (each,) = loop(LoopSpec(a.shape[0], backward), step, [start], [a, b])
    return last, move_axis(each, 0, axis)


def _recurrence(a: Node, b: Node, axis: int, first: int, backward: bool) -> Node:
    factor, turn = a.operands
    if not is_zero(turn):
        return _steps(a, b, axis, first, backward)[1]
    pairs = zip(b.operands, (first, 0), strict=True)
    return COMPLEX(*(recurrence(factor, x, axis, start, backward) for x, start in pairs))


def _product(z: Node, axes: Axes) -> Node:
    kept = other_axes(z.ndim, axes)
    shape = (product(z.shape[axis] for axis in axes), *(z.shape[axis] for axis in kept))
    factors = reshape(transpose(z, (*axes, *kept)), shape)
    return _steps(factors, full_like(factors, complex(-0.0, -0.0)), 0, 1, False)[0]


def _printed(z: Node, console: Node, label: str, dtype: DType) -> Node:
    pairs = zip(("real", "imag"), parts(z), strict=True)
    return COMPLEX(
        *(DEBUG_PRINT(x, console, label=f"{label}.{s}", dtype=x.dtype) for s, x in pairs)
    )


def _part_by_part(op: Primitive) -> Any:
    return lambda *operands: on_each_part(op, operands, op.Params())


for _op in (ADD, SUBTRACT, NEGATIVE, RINT, STOP_GRADIENT, SURROGATE):
    COMPLEX_RULES[_op] = _part_by_part(_op)
COMPLEX_RULES |= {
    MULTIPLY: _multiply,
    CONTRACTION: lambda z, w, *params: _bilinear(CONTRACTION, z, w, CONTRACTION.Params(*params)),
    ABSOLUTE: lambda z: HYPOT(*z.operands),
    EQUAL: lambda z, w: AND(*map(EQUAL, z.operands, w.operands)),
    NOT_EQUAL: lambda z, w: OR(*map(NOT_EQUAL, z.operands, w.operands)),
    LESS: lambda z, w: _ordered(LESS, z, w),
    LESS_EQUAL: lambda z, w: _ordered(LESS_EQUAL, z, w),
    MAXIMUM: lambda z, w: SELECT(OR(LESS_EQUAL(w, z), _is_nan(z)), z, w),
    MINIMUM: lambda z, w: SELECT(OR(LESS_EQUAL(z, w), _is_nan(z)), z, w),
    MAX: lambda z, axes: _extremum(MAX, z, axes),
    MIN: lambda z, axes: _extremum(MIN, z, axes),
    PRODUCT: _product,
    RECURRENCE: _recurrence,
    ARGSORT: _argsort,
    DEBUG_PRINT: _printed,
}
