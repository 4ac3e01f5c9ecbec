"""Contractions as calls of a matrix product: `c[m, n] = sum over k of a[m, k] * b[k, n]`.

Strides alone decide which axis is which, so one lowering serves both layouts of a tile. Lanes run
along n, where `c` is contiguous; if instead both operands are contiguous along k, as they are for
the adjoint of a weight, lanes run along k. Axes beyond these three are loops around the call.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

from graphc.lower.context import Context
from graphc.lower.machines.cpu import BLAS_SIDE
from graphc.lower.machines.machine import VECTOR
from graphc.lower.program import (
    FIRST,
    ROWS,
    Access,
    Argument,
    Buffer,
    Call,
    Loop,
    Role,
    Space,
    Stage,
    Statement,
)
from graphc.lower.steps import Step
from graphc.lower.tiles import Location, copy_matrix
from graphc.lower.values import loop_variable
from graphc_runtime.sizes import Polynomial, Size, estimate, is_never_negative, names

MANY_ROWS = 256  # enough to repay copying a weight into the order that the product reads best


class Matrix(NamedTuple):
    start: Access
    row: Size  # strides
    column: Size


class Term(NamedTuple):
    a: Matrix
    b: Matrix
    c: Matrix


class Form(NamedTuple):
    """What terms must have in common to share a call."""

    routine: str
    m: Size
    n: Size
    k: Size
    loops: tuple[tuple[Polynomial, Size], ...]
    accumulates: bool


def products(steps: list[Step], context: Context, description: str) -> list[Stage]:
    """Products that differ only in the rows they apply one weight to become one call."""
    calls: dict[Hashable, tuple[Form, list[Statement], list[list[Term]]]] = {}
    for step in steps:
        kind = _PackedProduct if context.around.machine.packs_operands else _Product
        for form, copies, terms in kind(step, context).calls():
            a, b, c = terms[0]
            shared = [x if _is_weight(x) else x[1:] for x in (a, b)]
            is_single = len(terms) == step.terms == 1 and not (copies or form.accumulates)
            key = (form, *shared, c[1:], c.start.buffer.dtype) if is_single else len(calls)
            calls.setdefault(key, (form, copies, []))[2].append(terms)
    body: list[Statement] = []
    for form, copies, outputs in calls.values():
        code = [*copies, _call(form, outputs, context)]
        for variable, extent in reversed(form.loops):
            code = [Loop(variable, 0, (extent,), Role.SERIAL, code)]
        body += code
    return [Stage(description, body)]


class _Product:
    def __init__(self, step: Step, context: Context) -> None:
        self.step, self.context, self.tiles = step, context, context.tiles
        self.is_partial = step.row in step.summed_axes
        partial = context.partial(step).partial if self.is_partial else None
        self.result = self.tiles.locate(step.target, step, partial)
        own = [{index.axis for index in x.at} for x in step.operands[:2]]
        free = [axis for axis in range(step.node.ndim) if (axis in own[0]) != (axis in own[1])]
        self.n = next(axis for axis in reversed(free) if self.result.strides[axis] == 1)
        self.b_side = int(self.n in own[1])
        self.m = max((axis for axis in free if axis not in own[self.b_side]), key=self._longest)
        self.k = max(step.summed_axes, key=self._longest)
        self.outer = [a for a in range(len(step.domain)) if a not in (self.m, self.n, self.k)]

    def calls(self) -> list[tuple[Form, list[Statement], list[Term]]]:
        """The calls that add up to the step, each with the copies that must come before it."""
        step, c = self.step, self._matrix(self.result, self.m, self.n)
        groups: dict[tuple[str, object, object], tuple[list[Statement], list[Term]]] = {}
        for first in range(0, len(step.operands), 2):
            a = self._matrix(
                self.tiles.locate(step.operands[first + 1 - self.b_side], step), self.m, self.k
            )
            b = self._matrix(
                self.tiles.locate(step.operands[first + self.b_side], step), self.k, self.n
            )
            copies: list[Statement] = []
            routine, b = self._choose(a, b, copies)
            group = groups.setdefault((routine, a[1:], b[1:]), ([], []))
            group[0].extend(copies)
            group[1].append(Term(a, b, c))
        m, n, k = (self.tiles.extent(step, axis) for axis in (self.m, self.n, self.k))
        loops = tuple((loop_variable(step, a), self.tiles.extent(step, a)) for a in self.outer)
        is_looped = any(axis in step.summed_axes for axis in self.outer)
        calls = [
            (Form(key[0], m, n, k, loops, self.is_partial or is_looped or count > 0), *group)
            for count, (key, group) in enumerate(groups.items())
        ]
        if is_looped and not self.is_partial:  # an empty product first, to write the zeros
            kept = tuple(
                x for x, a in zip(loops, self.outer, strict=True) if a not in step.summed_axes
            )
            calls.insert(0, (Form("product", m, n, 0, kept, False), [], [Term(c, c, c)]))
        return calls

    def _longest(self, axis: int) -> int:
        return self.tiles.longest(self.step, axis)

    def _matrix(self, location: Location, row: int, column: int) -> Matrix:
        offset = location.offset
        for axis in self.outer:
            offset += loop_variable(self.step, axis) * location.strides[axis]
        return Matrix(
            Access(location.buffer, offset), location.strides[row], location.strides[column]
        )

    def _choose(self, a: Matrix, b: Matrix, copies: list[Statement]) -> tuple[str, Matrix]:
        """The routine for a term, and its second operand once any `copies` have been made."""
        if not self.context.around.machine.is_alone(self.step):
            return "product", b
        return "grid_product" if self.step.row is None else "tiled_product", b


class _PackedProduct(_Product):
    """For routines that read whole vectors, and so have needs of their operands' layout."""

    def _choose(self, a: Matrix, b: Matrix, copies: list[Statement]) -> tuple[str, Matrix]:
        routine = self._routine(a, b)
        return routine, self._copy(b, copies) if routine == "product" and self._needs_copy(b) else b

    def _routine(self, a: Matrix, b: Matrix) -> str:
        sides = [self._longest(axis) for axis in (self.m, self.n, self.k)]
        is_big = min(sides) >= BLAS_SIDE // 2 and sorted(sides)[1] >= BLAS_SIDE
        if is_big and self._suits_blas(a, self.m, self.k) and self._suits_blas(b, self.k, self.n):
            return "blas_product"
        is_along_k = a.column == 1 and b.row == 1 and b.column != 1 and sides[2] >= VECTOR
        is_copy_repaid = self._is_reused(b) or (sides[0] >= 64 and not self.is_partial)
        return "dot_products" if is_along_k and not is_copy_repaid else "product"

    def _suits_blas(self, x: Matrix, row: int, column: int) -> bool:
        """One stride must be 1, and the other must step over all that the first one covers."""

        def covers(stride: Size, axis: int) -> bool:
            if isinstance(stride, int) and axis == self.step.row:
                return stride >= self._longest(axis)
            return is_never_negative(stride - self.step.domain[axis])

        return (x.column == 1 and covers(x.row, column)) or (x.row == 1 and covers(x.column, row))

    def _is_reused(self, b: Matrix) -> bool:
        rows = self.tiles.rows
        is_fixed = _is_weight(b) and not self.outer and self.step.row == self.m
        return is_fixed and rows is not None and estimate(rows) >= MANY_ROWS

    def _needs_copy(self, b: Matrix) -> bool:
        """The product reads whole vectors of `b`, which only scratch has room for."""
        if b.start.buffer.space is Space.SCRATCH:
            return b.column != 1
        width = self.step.domain[self.n]
        is_whole = isinstance(width, int) and width % VECTOR == 0
        is_whole = is_whole and (self.n != self.step.row or self.tiles.length % VECTOR == 0)
        return b.column != 1 or not is_whole or self._is_reused(b)

    def _copy(self, b: Matrix, copies: list[Statement]) -> Matrix:
        step, source = self.step, b.start.buffer
        height, width = (
            self.tiles.length if a == step.row else step.domain[a] for a in (self.k, self.n)
        )
        stride = (width + VECTOR - 1) // VECTOR * VECTOR
        if isinstance(stride, int) and stride % 128 == 0:
            stride += VECTOR  # or its rows would all compete for a few sets of the cache
        shape = self.tiles.extent(step, self.k), self.tiles.extent(step, self.n)
        is_fixed = _is_weight(b) and not self.outer and step.row not in (self.k, self.n)
        key = (b, shape) if is_fixed else object()
        if key not in self.context.packed:
            name = f"{source.name}_{'packed' if b.column == 1 else 'transposed'}"
            buffer = self.context.packed[key] = Buffer(
                name, source.dtype, (height, stride), Space.SCRATCH
            )
            copy = copy_matrix(Access(buffer), stride, b.start, (b.row, b.column), shape)
            (self.context.setup if is_fixed and self.tiles.rows is not None else copies).append(
                copy
            )
        return Matrix(Access(self.context.packed[key]), stride, 1)


def _is_weight(x: Matrix) -> bool:
    """Whether a matrix is the same for every tile."""
    return x.start.buffer.space is not Space.SCRATCH and names(FIRST).isdisjoint(
        names(x.start.offset)
    )


def _call(form: Form, outputs: list[list[Term]], context: Context) -> Call:
    a, b, c = outputs[0][0]
    arguments: dict[str, Argument] = {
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
    }
    if form.routine == "product" and context.around.machine.packs_operands:
        arguments["block"] = _block_height(form.m)
    elif form.routine == "product":
        sides = (context.tiles.length if x == ROWS else estimate(x) for x in (form.m, form.n))
        share = len(outputs) * math.prod(sides) // context.kernel.threads
        # The elements that each thread holds in registers, as many as still leave none idle.
        patch = {"patch_rows": 4 if share >= 4 else 2, "patch_columns": 4 if share >= 16 else 1}
        arguments = {**patch, **arguments}
    return Call(form.routine, c.start.buffer.dtype, arguments)


def _block_height(m: Size) -> int:
    """How many rows to hold in registers: the last block repeats rows, so few should be left."""
    if not isinstance(m, int):
        return 6
    return max(1, m) if m <= 6 else min((6, 5, 4), key=lambda block: -(-m // block) * (block + 0.4))
