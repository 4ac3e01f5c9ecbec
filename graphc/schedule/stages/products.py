"""Contractions as calls of a matrix product: `c[m, n] = sum over k of a[m, k] * b[k, n]`.

Strides alone decide which axis is which, so one lowering serves both layouts of a tile. Lanes run
along n, where `c` is contiguous; if instead both operands are contiguous along k, as they are for
the adjoint of a weight, lanes run along k. Axes that do not fit these three are loops around it.
"""

import functools
import math
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from graphc.ir import other_axes
from graphc.loops.program import (
    ROWS,
    Access,
    Argument,
    Buffer,
    Loop,
    OwnName,
    Role,
    RoutineCall,
    Space,
    Stage,
    Statement,
)
from graphc.schedule import views
from graphc.schedule.computations import Computation
from graphc.schedule.machines.cpu import BLAS_SIDE
from graphc.schedule.machines.gpu import WEIGHT_BYTES
from graphc.schedule.machines.machine import VECTOR
from graphc.schedule.stages.context import KernelBuilder
from graphc.schedule.stages.patches import Operand, odd_pitch, patch_arguments
from graphc.schedule.stages.values import loop_variable
from graphc.schedule.tiles import Location, copy_matrix
from graphc_runtime.sizes import (
    Polynomial,
    Size,
    estimate,
    is_never_negative,
    names,
    product,
    substitute,
)

MANY_ROWS = 256  # enough to repay copying a weight into the order that the product reads best
MOST_TERMS = 16  # each is two pointers in the source


class Matrix(NamedTuple):
    start: Access
    row: Size  # strides
    column: Size


class Term(NamedTuple):
    a: Matrix
    b: Matrix
    c: Matrix


class CallShape(NamedTuple):
    """What terms must have in common to share a call."""

    routine: str
    m: Size
    n: Size
    k: Size
    loops: tuple[tuple[Polynomial, Size], ...]
    accumulates: bool
    masked: int = 0  # 1 if a is, plus 2 if b is


def products(comps: list[Computation], builder: KernelBuilder, description: str) -> list[Stage]:
    """Products that differ only in the rows they apply one weight to become one call."""
    calls: dict[Hashable, tuple[CallShape, list[Statement], list[list[Term]]]] = {}
    for comp in comps:
        kind = _PackedProduct if builder.context.machine.packs_operands else _StagedProduct
        for form, copies, terms in kind(comp, builder).calls():
            a, b, c = terms[0]
            shared = [x if _is_weight(x) else x[1:] for x in (a, b)]
            is_single = len(terms) == comp.terms == 1 and not (copies or form.accumulates)
            key = (form, *shared, c[1:], c.start.buffer.dtype) if is_single else len(calls)
            calls.setdefault(key, (form, copies, []))[2].append(terms)
    body: list[Statement] = []
    for form, copies, outputs in calls.values():
        body += within(form.loops, [*copies, _call(form, outputs, builder)])
    return [Stage(description, body)]


class Side(NamedTuple):
    """Axes of a computation that memory lets a product take as one; the last varies fastest."""

    axes: tuple[int, ...]
    extent: Size
    longest: int  # about the most that the extent can be


class Product:
    def __init__(self, comp: Computation, builder: KernelBuilder) -> None:
        self.comp, self.builder, self.tiles = comp, builder, builder.tiles
        self.is_partial = comp.row in comp.summed_axes
        partial = builder.partial(comp).partial if self.is_partial else None
        self.result = self.tiles.locate(comp.target, comp, partial)
        own = [x.axes for x in comp.operands[:2]]
        free = [axis for axis in range(comp.node.ndim) if (axis in own[0]) != (axis in own[1])]
        last = next(axis for axis in reversed(free) if self.result.strides[axis] == 1)
        b_side = int(last in own[1])
        locations = [self.tiles.locate(operand, comp) for operand in comp.operands]
        self.a, self.b = locations[1 - b_side :: 2], locations[b_side::2]
        self.masked = sum(2 if side == b_side else 1 for side in comp.masked)
        self.m = self._side([x for x in free if x not in own[b_side]], [*self.a, self.result])
        columns = [axis for axis in free if axis in own[b_side]]
        self.n = self._side(columns, [*self.b, self.result], last)
        self.k = self._side(list(comp.summed_axes), locations)
        outer = other_axes(len(comp.domain), (*self.m.axes, *self.n.axes, *self.k.axes))
        self.outer = [axis for axis in outer if not self._take_as_terms(axis)]

    def _take_as_terms(self, axis: int) -> bool:
        """A short sum around the call goes inside it, where the result stays in registers."""
        count = self.comp.domain[axis]
        is_short = isinstance(count, int) and 0 < count * len(self.a) <= MOST_TERMS
        if axis not in self.comp.summed_axes or axis == self.comp.row or not is_short:
            return False
        self.a, self.b = (
            [
                x._replace(offset=x.offset + i * x.strides[axis])
                for x in side
                for i in range(estimate(count))
            ]
            for side in (self.a, self.b)
        )
        return True

    def calls(self) -> list[tuple[CallShape, list[Statement], list[Term]]]:
        """The calls that add up to the computation, each with the copies that must come before
        it."""
        comp, c = self.comp, self._matrix(self.result, self.m, self.n)
        groups: dict[tuple[str, object, object], tuple[list[Statement], list[Term]]] = {}
        for left, right in zip(self.a, self.b, strict=True):
            a, copies = self._operand(left, self.m, self.k), list[Statement]()
            routine, b = self._choose(a, self._operand(right, self.k, self.n), copies)
            group = groups.setdefault((routine, a[1:], b[1:]), ([], []))
            group[0].extend(copies)
            group[1].append(Term(a, b, c))
        m, n, k = self.m.extent, self.n.extent, self.k.extent
        kept = [axis for axis in self.outer if axis not in comp.summed_axes]
        accumulates = self.is_partial or len(kept) < len(self.outer)
        loops = self._loops(self.outer)
        calls = [
            (CallShape(key[0], m, n, k, loops, accumulates or count > 0, self.masked), *group)
            for count, (key, group) in enumerate(groups.items())
        ]
        if accumulates and not self.is_partial:  # an empty product first, to write the zeros
            zeros = CallShape("product", m, n, 0, self._loops(kept), False)
            calls.insert(0, (zeros, [], [Term(c, c, c)]))
        return calls

    def _side(self, axes: list[int], locations: list[Location], last: int | None = None) -> Side:
        """The longest run of some axes that continue one another in all these arrays. It may have
        to end with a `last` one."""
        comp, longest = (self.comp, functools.partial(self.tiles.longest, self.comp))

        def continues(outer: int, inner: int) -> bool:
            size = comp.domain[inner]
            return inner != comp.row and all(
                x.strides[outer] == x.strides[inner] * size for x in locations
            )

        def run_to(end: int) -> list[int]:
            run = [end]
            while more := [axis for axis in axes if axis not in run and continues(axis, run[0])]:
                run.insert(0, more[0])
            return run

        runs = map(run_to, axes if last is None else [last])
        run = max(runs, key=lambda run: math.prod(map(longest, run)))
        extent = product(self.tiles.extent(comp, axis) for axis in run)
        return Side(tuple(run), extent, math.prod(map(longest, run)))

    def _loops(self, axes: Sequence[int]) -> tuple[tuple[Polynomial, Size], ...]:
        return tuple((loop_variable(self.comp, a), self.tiles.extent(self.comp, a)) for a in axes)

    def _matrix(self, location: Location, row: Side, column: Side) -> Matrix:
        offset, strides = location.offset, location.strides
        for axis in self.outer:
            offset += loop_variable(self.comp, axis) * strides[axis]
        return Matrix(
            Access(location.buffer, offset), strides[row.axes[-1]], strides[column.axes[-1]]
        )

    def _operand(self, location: Location, row: Side, column: Side) -> Matrix:
        return self._matrix(location, row, column)

    def _choose(self, a: Matrix, b: Matrix, copies: list[Statement]) -> tuple[str, Matrix]:
        """The routine for a term, and its second operand once any `copies` have been made."""
        is_large = self.builder.context.machine.is_isolated(self.comp)
        return "large_product" if is_large else "product", b


class _StagedProduct(Product):
    """For a GPU's tiles, which read their weights from shared memory while there is room. A weight
    keeps its orientation there, so one copy also serves the products with its transpose."""

    def _operand(self, location: Location, row: Side, column: Side) -> Matrix:
        x = self._matrix(location, row, column)
        if self.comp.row in (None, *row.axes, *column.axes) or not _is_weight(x):
            return x
        if x.row == 1 and x.column != 1:
            return _transposed(self._staged(_transposed(x), column.extent, row.extent))
        return self._staged(x, row.extent, column.extent)

    def _staged(self, x: Matrix, height: Size, width: Size) -> Matrix:
        if not (isinstance(height, int) and isinstance(width, int) and height * width):
            return x
        source, staged, key = x.start.buffer, self.builder.packed, (x, height, width)
        pitch = odd_pitch(width, source.dtype.itemsize)
        if key not in staged:
            copy = Buffer(f"{source.name}_shared", source.dtype, (height, pitch), Space.SCRATCH)
            total = sum(estimate(y.count) * y.dtype.itemsize for y in (copy, *staged.values()))
            if total > WEIGHT_BYTES:
                return x
            if not staged:
                self.builder.kernel.before.append(Stage("Copy the weights to shared memory", []))
            staged[key] = copy
            call = copy_matrix(Access(copy), pitch, x.start, (x.row, x.column), (height, width))
            self.builder.kernel.before[0].body.append(call)
        return Matrix(Access(staged[key]), pitch, 1)


class _PackedProduct(Product):
    """For routines that read whole vectors, and so have needs of their operands' layout."""

    def _choose(self, a: Matrix, b: Matrix, copies: list[Statement]) -> tuple[str, Matrix]:
        shortest, middle, _ = sorted(side.longest for side in (self.m, self.n, self.k))
        has_blas = self.builder.context.machine.has_blas
        is_big = has_blas and shortest >= BLAS_SIDE // 2 and middle >= BLAS_SIDE
        if is_big and self._suits_blas(a, self.m, self.k) and self._suits_blas(b, self.k, self.n):
            return "blas_product", b
        is_along_k = a.column == 1 and b.row == 1 and b.column != 1 and self.k.longest >= VECTOR
        is_copy_repaid = self._is_reused(b) or (self.m.longest >= 64 and not self.is_partial)
        if is_along_k and not is_copy_repaid:
            return "dot_products", b
        return "product", self._copy(b, copies) if self._needs_copy(b) else b

    def _suits_blas(self, x: Matrix, row: Side, column: Side) -> bool:
        """One stride must be 1, and the other must step over all that the first one covers."""

        def covers(stride: Size, side: Side) -> bool:
            whole = product(self.comp.domain[axis] for axis in side.axes)
            return any(is_never_negative(stride - size) for size in (whole, self._room(side)))

        return (x.column == 1 and covers(x.row, column)) or (x.row == 1 and covers(x.column, row))

    def _room(self, side: Side) -> Size:
        return substitute(side.extent, dict.fromkeys(names(ROWS), self.tiles.length))

    def _is_fixed(self, b: Matrix) -> bool:
        """Whether it is a weight, or one of several that the loops around the call go through. A
        task can then copy them all before its first tile."""
        loops = {name for axis in self.outer for name in names(loop_variable(self.comp, axis))}
        is_whole = self.comp.row not in (*self.n.axes, *self.k.axes, *self._axes_of(b))
        return is_whole and self.comp.row is not None and _is_weight(b, loops)

    def _is_reused(self, b: Matrix) -> bool:
        others = (axis for axis in self.outer if axis not in self._axes_of(b))
        uses = product(self.comp.domain[axis] for axis in (*self.m.axes, *others))
        return self._is_fixed(b) and estimate(uses) >= MANY_ROWS

    def _axes_of(self, b: Matrix) -> list[int]:
        """The loops around the call that move it."""
        moving = names(b.start.offset)
        return [a for a in self.outer if not moving.isdisjoint(names(loop_variable(self.comp, a)))]

    def _needs_copy(self, b: Matrix) -> bool:
        """The product reads whole vectors of `b`, which only scratch has room for."""
        if b.start.buffer.space is Space.SCRATCH:
            return b.column != 1
        widths = (product(self.comp.domain[axis] for axis in self.n.axes), self._room(self.n))
        is_whole = all(isinstance(width, int) and width % VECTOR == 0 for width in widths)
        return b.column != 1 or not is_whole or (self._is_reused(b) and not self._axes_of(b))

    def _copy(self, b: Matrix, copies: list[Statement]) -> Matrix:
        source, packed, is_fixed = b.start.buffer, self.builder.packed, self._is_fixed(b)
        stride = (self._room(self.n) + VECTOR - 1) // VECTOR * VECTOR
        if isinstance(stride, int) and stride % 128 == 0:
            stride += VECTOR  # or its rows would all compete for a few sets of the cache
        shape, loops = (self.k.extent, self.n.extent), self._loops(self._axes_of(b) * is_fixed)
        room = (*(extent for _, extent in loops), self._room(self.k), stride)
        start = sum(i * step for (i, _), step in zip(loops, views.strides(room), strict=False))
        key = (b, shape, loops) if is_fixed else object()
        if key not in packed:
            name = f"{source.name}_{'packed' if b.column == 1 else 'transposed'}"
            packed[key] = Buffer(name, source.dtype, room, Space.SCRATCH)
            to = Access(packed[key], start)
            copy = copy_matrix(to, stride, b.start, (b.row, b.column), shape)
            (self.builder.setup if is_fixed else copies).extend(within(loops, [copy]))
        return Matrix(Access(packed[key], start), stride, 1)


def _transposed(x: Matrix) -> Matrix:
    return Matrix(x.start, x.column, x.row)


def _is_weight(x: Matrix, loops: Container[str] = ()) -> bool:
    """Whether a matrix is the same for every tile, and every step of a loop."""
    return x.start.buffer.space is not Space.SCRATCH and not any(
        isinstance(name, OwnName) and name not in loops for name in names(x.start.offset)
    )


def within(loops: Sequence[tuple[Polynomial, Size]], code: list[Statement]) -> list[Statement]:
    for variable, extent in reversed(loops):
        code = [Loop(variable, 0, (extent,), Role.SERIAL, code)]
    return code


def product_arguments(form: CallShape, outputs: list[list[Term]]) -> dict[str, Argument]:
    """Those that every routine takes."""
    a, b, c = outputs[0][0]
    return {
        "outputs": len(outputs),
        "terms": len(outputs[0]),
        "m": form.m,
        "n": form.n,
        "k": form.k,
        "a": [term.a.start for terms in outputs for term in terms],
        "a_row": a.row,
        "a_column": a.column,
        "b": [term.b.start for terms in outputs for term in terms],
        "b_row": b.row,
        "b_column": b.column,
        "c": [terms[0].c.start for terms in outputs],
        "c_row": c.row,
        "accumulates": int(form.accumulates),
        "masked": form.masked,
    }


def _call(form: CallShape, outputs: list[list[Term]], builder: KernelBuilder) -> RoutineCall:
    arguments = product_arguments(form, outputs)
    if form.routine == "product" and builder.context.machine.packs_operands:
        arguments["block"] = _block_height(form.m)
    elif form.routine == "product":
        longest = dict.fromkeys(names(ROWS), builder.tiles.length)
        m, n = (estimate(substitute(side, longest)) for side in (form.m, form.n))
        a, b, _ = zip(*(term for terms in outputs for term in terms), strict=True)
        rows = Operand([x.start for x in a], m, a[0].row, a[0].column)
        columns = Operand([x.start for x in b], n, b[0].column, b[0].row)
        arguments = {**patch_arguments(rows, columns, len(outputs)), **arguments}
    symbols = ("gemm",) if form.routine == "blas_product" else ()
    return RoutineCall(form.routine, outputs[0][0].c.start.buffer.dtype, arguments, symbols)


def _block_height(m: Size) -> int:
    """How many rows to hold in registers: the last block repeats rows, so few should be left."""
    if not isinstance(m, int):
        return 6
    return max(1, m) if m <= 6 else min((6, 5, 4), key=lambda block: -(-m // block) * (block + 0.4))
