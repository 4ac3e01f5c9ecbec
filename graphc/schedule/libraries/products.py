"""Large products as calls of cuBLAS's `gemm`.

Our rows are its columns, so it is asked for the transpose of c, which is b' times a'.
"""

import itertools
from typing import NamedTuple

from graphc.loops.program import Access, Kernel
from graphc.schedule.libraries.commands import THREADS, Commands
from graphc.schedule.stages.context import KernelBuilder
from graphc.schedule.stages.products import Product, Side
from graphc.schedule.tiles import Location
from graphc_runtime.dtypes import FLOAT32, FLOAT64
from graphc_runtime.sizes import (
    Size,
    estimate,
    is_never_negative,
    named,
    names,
    product,
    substitute,
)

SHORTEST_SIDE = 32  # that the layout may leave of a large product's
MOST_PARTS = 16  # of a batch that has no one stride; each is a call


class _Matrices(NamedTuple):
    start: Access
    batch: Size  # strides
    row: Size
    column: Size

    def moved(self, offset: Size) -> "_Matrices":
        return self._replace(start=self.start._replace(offset=self.start.offset + offset))

    def as_gemm_has_it(self, height: Size, width: Size) -> tuple[int, Size, Size] | None:
        """Whether it is transposed, its leading dimension and its stride. None for a layout that
        the BLAS has no words for, such as rows that overlap or run backward."""
        ways = (0, self.column, self.row, width), (1, self.row, self.column, height)
        for is_transposed, step, leading, length in ways:
            if step == 1 and _covers(leading, length) and is_never_negative(self.batch):
                return is_transposed, leading, self.batch
        return None


def multiply(commands: Commands, allows_tf32: bool) -> None:
    """It adds no command if cuBLAS does not suit the product."""
    comp = commands.comp
    if commands.dtype not in (FLOAT32, FLOAT64):
        return
    builder = KernelBuilder(Kernel("", None, 1, False, 1), commands.tiles, commands.context, set())
    form = Product(comp, builder)
    is_thin = min(side.longest for side in (form.m, form.n, form.k)) < SHORTEST_SIDE
    if is_thin or not set(form.outer).isdisjoint(comp.summed_axes):
        return
    locations = [form.result, *form.a, *form.b]
    for split in range(len(form.outer) + 1):
        if batch := commands.as_one_axis(form.outer[split:], locations):
            _Gemm(commands, form, *batch, allows_tf32).for_each(form.outer[:split])
            return


class _Gemm:
    def __init__(
        self, commands: Commands, form: Product, batch: Size, strides: list[Size], allows_tf32: bool
    ) -> None:
        self._commands, self._form, self._batch = commands, form, batch
        self._allows_tf32, self._terms = allows_tf32, len(form.a)
        self._locations = [form.result, *form.a, *form.b]
        sides = [(form.m, form.n), *[(form.m, form.k)] * len(form.a)]
        sides += [(form.k, form.n)] * len(form.b)
        self._arrays = list(map(_matrices, self._locations, strides, sides))
        self._layouts = [
            x.as_gemm_has_it(rows.extent, columns.extent)
            for x, (rows, columns) in zip(self._arrays, sides, strict=True)
        ]

    def for_each(self, axes: list[int]) -> None:
        """The calls for each index along these axes of the batch."""
        lengths = [self._commands.comp.domain[axis] for axis in axes]
        is_few = isinstance(count := product(lengths), int) and count <= MOST_PARTS
        if not is_few or not all(self._layouts[1:]):
            return
        self._commands.title = "cuBLAS"
        for index in itertools.product(*(range(estimate(x)) for x in lengths)):
            c, *factors = (
                x.moved(sum(i * at.strides[axis] for i, axis in zip(index, axes, strict=True)))
                for x, at in zip(self._arrays, self._locations, strict=True)
            )
            for term in range(self._terms):
                self._call(c, factors, term, is_first=not (term or any(index)))
            if self._form.masked:
                self._mend(c, factors)

    def _call(self, c: _Matrices, factors: list[_Matrices], term: int, is_first: bool) -> None:
        form, (a, b) = self._form, factors[term :: self._terms]
        of_a, of_b = self._layouts[1 + term :: self._terms]
        assert of_a and of_b
        whole = product(self._commands.comp.node.shape) if is_first else 0
        numbers = [self._batch, form.n.extent, form.m.extent, form.k.extent, *of_b, *of_a]
        numbers += [c.row, c.batch, int(term > 0), int(self._allows_tf32), whole]
        self._commands.call("gemm", numbers, b.start, a.start, c.start)

    def _mend(self, c: _Matrices, factors: list[_Matrices]) -> None:
        sides = [side.extent for side in (self._form.m, self._form.n, self._form.k)]
        terms = (x for term in range(self._terms) for x in factors[term :: self._terms])
        arguments = *c[:3], *sides, self._form.masked, *itertools.chain(*terms)
        count = product([self._batch, *sides[:2]])
        self._commands.launch(
            "the entries that came out NaN", "mend_product", count, *arguments, tile=THREADS
        )


def _covers(stride: Size, length: Size) -> bool:
    """Unless a named size is zero, for which there is nothing to multiply."""
    room = stride - length
    return is_never_negative(substitute(room, {name: named(name) + 1 for name in names(room)}))


def _matrices(x: Location, stride: Size, sides: tuple[Side, Side]) -> _Matrices:
    row, column = (x.strides[side.axes[-1]] for side in sides)
    return _Matrices(Access(x.buffer, x.offset), stride, row, column)
