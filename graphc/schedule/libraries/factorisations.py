"""Large factorisations as calls of cuSOLVER, and triangular matrices as calls of cuBLAS.

These work in place and in column-major order, and so see the transpose of each of our matrices.
Kernels copy the matrices in, and afterwards zero the unused triangles and turn failures into NaN.
"""

from collections.abc import Callable
from typing import NamedTuple

from graphc import ir
from graphc.ir.ops.triangular import ABOVE, BELOW, WHOLE
from graphc.loops.program import Access
from graphc.schedule.libraries.commands import Commands
from graphc_runtime.cuda.libraries.binding import SIDE_FOR_EACH
from graphc_runtime.dtypes import INT32
from graphc_runtime.sizes import Size, estimate, is_never_negative, product

SHORTEST_SIDE = 128
ZERO, NAN_IN_PART, ALL_NAN = range(3)  # what becomes of a matrix that has failed


class _Matrices(NamedTuple):
    """As `StridedMatrices` in the templates."""

    start: Access
    batch: Size  # strides
    row: Size
    column: Size = 1
    part: int = WHOLE

    def transposed(self) -> "_Matrices":
        return self._replace(row=self.column, column=self.row)


def factorise(commands: Commands) -> None:
    """It adds no command if no library suits the routine."""
    comp, op = commands.comp, commands.comp.node.op
    if op.name not in _ROUTINES:
        return
    assert isinstance(op, ir.Routine)
    locations = [commands.tiles.locate(x, comp) for x in comp.operands]
    batch = commands.as_one_axis(range(op.batch_axes(comp.node)), locations)
    side = min(map(estimate, comp.node.operands[0].shape[-2:]))
    if batch is None or side < max(SHORTEST_SIDE, SIDE_FOR_EACH * estimate(batch[0])):
        return
    count, strides = batch
    if all(map(is_never_negative, strides)):
        commands.title = "cuBLAS" if op.name == "triangular" else "cuSOLVER"
        operands = (
            _Matrices(Access(at.buffer, at.offset), stride, x.shape[-1])
            for at, stride, x in zip(locations, strides, comp.node.operands, strict=True)
        )
        _ROUTINES[op.name](_Batch(commands, count), *operands)


class _Batch:
    """The steps that the routines are made of, each for all the matrices."""

    def __init__(self, commands: Commands, count: Size) -> None:
        self.commands, self.count, self.node = commands, count, commands.comp.node
        self.m, self.n = self.node.operands[-1].shape[-2:]
        self.results = [Access(commands.context.buffers.buffer(y)) for y in commands.comp.written]
        self.status = commands.temporary("status", (count, 2), INT32)

    def temporary(self, role: str, *shape: Size) -> Access:
        return self.commands.temporary(role, (self.count, *shape))

    def solve(self, routine: str, numbers: list[Size], *arrays: Access) -> None:
        self.commands.call(routine, [self.count, *numbers], *arrays, self.status)

    def launch(self, what: str, routine: str, each: Size, *arguments: Size | Access) -> None:
        is_first = not self.commands.items
        kernel = self.commands.launch(what, routine, self.count * each, *arguments)
        kernel.cleared += [self.status.buffer] * is_first

    def survey(self, a: _Matrices) -> None:
        """Iterations might never end on what is not finite, and could overflow on what is huge."""
        arguments = self.status, self.m, self.n, *a
        self.launch("the scale", "survey_matrices", self.m * self.n, *arguments)

    def check_diagonal(self, a: _Matrices, must_be_positive: bool) -> None:
        arguments = self.status, a.start, a.batch, self.n, int(must_be_positive)
        self.launch("the failures", "check_diagonals", self.n, *arguments)

    def take(
        self,
        to: Access,
        shape: tuple[Size, Size],
        a: _Matrices,
        is_scaled: bool = False,
        present: Size | None = None,
    ) -> None:
        present = shape[0] if present is None else present
        arguments = to, self.status, *shape, present, -is_scaled, ZERO, *a
        self.launch("the first entries", "move_matrices", product(shape), *arguments)

    def give(
        self,
        to: Access,
        shape: tuple[Size, Size],
        a: _Matrices | None = None,
        is_scaled: bool = False,
        failure: int = ALL_NAN,
    ) -> None:
        if product(shape) != 0:
            source = a or _whole(to, *shape)
            arguments = to, self.status, *shape, shape[0], int(is_scaled), failure, *source
            self.launch("the final entries", "move_matrices", product(shape), *arguments)


def _whole(start: Access, height: Size, width: Size, part: int = WHOLE) -> _Matrices:
    return _Matrices(start, height * width, width, 1, part)


def _cholesky(batch: _Batch, a: _Matrices) -> None:
    (factor,), n = batch.results, batch.n
    batch.take(factor, (n, n), a._replace(part=BELOW))
    batch.solve("potrf", [n], factor)
    batch.check_diagonal(_whole(factor, n, n), must_be_positive=True)  # potrf may pass over NaN
    batch.give(factor, (n, n), _whole(factor, n, n, BELOW))


def _lu(batch: _Batch, a: _Matrices) -> None:
    (factors, order, sign), n = batch.results, batch.n
    room = n * batch.commands.dtype.itemsize // INT32.itemsize
    pivots = batch.commands.temporary("pivots", (batch.count, room), INT32)
    batch.take(factors, (n, n), a)
    batch.solve("getrf", [n], factors, pivots)
    batch.launch("the order", "order_of_pivots", n + 1, order, sign, pivots, room, n)


def _triangular(batch: _Batch, a: _Matrices, b: _Matrices) -> None:
    (x,), how, count, n = batch.results, batch.node.params, batch.m, batch.n
    may_fail = how.inverts and not how.unit
    batch.take(x, (count, n), b._replace(part=how.part))
    options = map(int, (how.lower, not how.transposed, how.unit, how.inverts))
    batch.commands.call("triangular", [batch.count, n, count, a.batch, *options], a.start, x)
    if may_fail:
        batch.check_diagonal(a, must_be_positive=False)
    if may_fail or how.part:
        batch.give(x, (count, n), _whole(x, count, n, how.part), failure=NAN_IN_PART)


def _eigh(batch: _Batch, a: _Matrices) -> None:
    (vectors, values), n = batch.results, batch.n
    has_vectors = batch.commands.comp.written[0] in batch.commands.context.stored
    batch.survey(a := a._replace(part=BELOW))
    batch.take(vectors, (n, n), a, is_scaled=True)
    batch.solve("syevd", [n, int(has_vectors)], vectors, values)
    batch.give(values, (1, n), is_scaled=True)
    batch.give(vectors, (n * has_vectors, n))


def _qr(batch: _Batch, a: _Matrices) -> None:
    (basis, r), m, n = batch.results, batch.m, batch.n
    count, k = (shape[-2] for _, shape in batch.node.members)
    columns, weights = batch.temporary("columns", n, m), batch.temporary("weights", k)
    batch.survey(a)
    batch.take(columns, (n, m), a.transposed())
    batch.solve("geqrf", [m, n], columns, weights)
    batch.give(r, (k, n), _whole(columns, n, m, ABOVE).transposed())
    if count != 0:
        batch.take(basis, (count, m), _whole(columns, n, m), present=k)
        batch.solve("orgqr", [m, count, k], basis, weights)
        batch.give(basis, (count, m))


def _svd(batch: _Batch, a: _Matrices) -> None:
    (left, values, right), m, n = batch.results, batch.m, batch.n
    count = n * batch.node.params.has_vectors
    columns, turned = batch.temporary("columns", n, m), batch.temporary("turned", count, n)
    batch.survey(a)
    batch.take(columns, (n, m), a.transposed(), is_scaled=True)
    batch.solve("gesvd", [m, n, count], columns, values, left, turned)
    batch.give(values, (1, n), is_scaled=True)
    batch.give(left, (count, m))
    batch.give(right, (count, n), _whole(turned, count, n).transposed())


_ROUTINES: dict[str, Callable[..., None]] = {
    each.__name__.lstrip("_"): each for each in (_cholesky, _lu, _triangular, _eigh, _qr, _svd)
}
