"""How all the blocks of a GPU share a routine on a long row or a large matrix.

Blocks cannot wait for one another within a launch. So the routine is a list of *phases*, each a
kernel, and a phase is cut into *pieces* that may run in any order. For each piece of each row or
matrix, some block calls the phase's template:

    name_$F(piece, arguments...)

A phase that is repeated has the same pieces at every step, and those that are not needed return.
"""

from collections.abc import Callable, Container
from typing import NamedTuple, TypeAlias

from graphc import ir
from graphc.ir import Node
from graphc.ir.ops.scan import SCAN
from graphc.ir.ops.short_fourier import LEADING_FFT
from graphc.ir.types import ArrayType
from graphc.schedule.computations import Computation
from graphc.schedule.machines.machine import FEWEST_MATRICES, routine_row
from graphc.schedule.views import root
from graphc_runtime.dtypes import INT64
from graphc_runtime.sizes import Size, estimate, product

# These four are as in the templates.
SCAN_TILE, SORT_TILE = 2048, 1024  # entries
SQUARE = 32  # the side of the part of a matrix that a block holds, and the width of a panel
THREADS = 256

WARP = 32
SMALL_SIDE = 64  # of a square matrix that one block takes through a whole routine
LARGE_BATCH = 256
MOST_SPANS = 1024  # of a scan. Each block goes through the totals of those before its own
MOST_CHUNKS = 512  # of a column. Each warp adds up the products of all of them
MOST_SWEEPS = 60
LONGEST_ROW = 2**36  # entries, which is more than a device can hold


class Phase(NamedTuple):
    """Its `arguments` are names: of the method's arrays and numbers, or `step` or `flags`."""

    template: str
    pieces: Size
    arguments: str
    threads: int = THREADS
    clears: str = ""  # the scratch that must be zero when it starts


class Steps(NamedTuple):
    """Phases that are repeated. `step` counts the innermost such repetition."""

    length: Size
    body: list["Part"]
    # Whether they end early. `flags` then stands for two pointers: to the matrix's flag for this
    # step, and to that for the next, which runs only if some matrix has set it.
    has_flags: bool = False


Part: TypeAlias = Phase | Steps


class Method(NamedTuple):
    arrays: str  # the names of the routine's results, and then of its operands
    scratch: dict[str, ArrayType]  # for each row or matrix
    numbers: dict[str, Size]  # beside the routine's own `arguments`
    body: list[Part]
    # If it takes its arrays by strides, the two axes of a matrix: all the others are the batch. The
    # strides of an array `x` along them are `x_step` and `x_stride`.
    strided: tuple[int, int] | None = None


def is_phased(node: Node) -> bool:
    """Whether a routine's rows or matrices are too large for one block each."""
    op = node.op
    if not isinstance(op, ir.Routine) or op.name not in _METHODS:
        return False
    if op in (SCAN, LEADING_FFT):
        return True
    batch = op.batch_axes(node)
    entries = estimate(product(node.operands[0].shape[batch:]))
    if op.block_axes == 1:
        return entries > SORT_TILE
    if op.shares_vectors and max(map(estimate, node.shape[:batch]), default=0) >= FEWEST_MATRICES:
        entries *= max(1, estimate(node.shape[-2]) // SMALL_SIDE)  # one block would take them all
    return entries > SMALL_SIDE**2


def can_go_in_chunks(comp: Computation, outside: Container[Node]) -> bool:
    """Whether a routine takes a large or named batch straight from an argument to a result. It then
    keeps a block for each row or matrix, so that the batch may be larger than the device."""
    is_direct = comp.node in outside and root(comp.operands[-1].node) in outside
    return is_direct and routine_row(comp) == 0 and estimate(comp.domain[0]) >= LARGE_BATCH


def method(node: Node) -> Method:
    return _METHODS[node.op.name](node)


def _scan(node: Node) -> Method:
    (total,), scales, adds = node.shape, node.params.scales, node.params.adds
    span = SCAN_TILE * _parts(total, SCAN_TILE * MOST_SPANS)
    spans, rows = _parts(total, span), total // node.params.n
    b = "b" if scales and adds else "a"
    common = f"scales adds y a {b} totals escapes total span n first backward"
    can_escape = node.dtype.kind == "f" and not adds
    return Method(
        "y a b" if scales and adds else "y a",
        {"totals": (INT64, (spans, 4)), "escapes": (INT64, (rows * can_escape,))},
        {"total": total, "span": span},
        [
            Phase("scan_totals", spans, common),
            *[Phase("scan_escapes", spans, common, clears="escapes")] * can_escape,
            Phase("scan_entries", spans, common),
        ],
    )


def _argsort(node: Node) -> Method:
    n, dtype = node.shape[-1], node.operands[0].dtype
    tiles = _parts(n, SORT_TILE)
    merges = _passes(n, SORT_TILE, 2)
    return Method(
        "order x",
        {"keys": (dtype, (2, n)), "spare": (INT64, (n,))},
        {},
        [
            Phase("sort_tiles", tiles, "order spare keys x n"),
            Steps(merges, [Phase("sort_merge", tiles, "step order spare keys n")]),
        ],
    )


def _leading_fft(node: Node) -> Method:
    """A piece has entries from all the transforms along the last axis, unless that is short."""
    dtype, axis, n = node.operands[0].dtype, node.params.axis, node.params.n
    across = node.ndim - 1 if estimate(node.shape[-1]) >= WARP // 2 else axis + 1
    width = node.shape[across]
    parts = " ".join(f"{x} {x}_step {x}_stride" for x in ("to_re", "to_im", "re", "im"))
    arguments = f"step {parts} roots work n width"
    turn = Phase("leading_fft_pass", _parts(n * width, 4 * THREADS), arguments)
    body: list[Part] = [Steps(1 + _passes(n + 1, 8, 4), [turn])]
    scratch: dict[str, ArrayType] = {"work": (dtype, (2, n, width, 2))}
    return Method(
        "to_re to_im re im roots", scratch, {"n": n, "width": width}, body, (axis, across)
    )


def _cholesky(node: Node) -> Method:
    n = node.shape[-1]
    squares = _parts(n, SQUARE)
    later = _less_one(squares)
    step: list[Part] = [
        Phase("cholesky_panel", _parts(later * SQUARE, 4), "step factor n", 4 * WARP),
        Phase("cholesky_update", later * later, "step factor n"),
    ]
    return Method(
        "factor a",
        {},
        {},
        [
            Phase("cholesky_start", squares * squares, "factor a n"),
            Steps(later, step),
            Phase("cholesky_finish", squares * squares, "factor n"),
        ],
    )


def _triangular(node: Node) -> Method:
    rows, columns = (_parts(size, SQUARE) for size in node.shape[-2:])
    how, later = "n count transposed lower unit part", _less_one(columns)
    if not node.params.inverts:
        return Method(
            "x a b", {}, {}, [Phase("triangular_product", rows * columns, f"x a b {how}")]
        )
    return Method(
        "x a b",
        {},
        {},
        [
            Phase("triangular_start", rows * columns, f"x a b {how}"),
            Steps(later, [Phase("triangular_update", rows * later, f"step x a {how}")]),
            *[Phase("triangular_cut", rows * columns, "x n count part")] * abs(node.params.part),
        ],
    )


def _lu(node: Node) -> Method:
    n = node.operands[0].shape[-1]
    squares = _parts(n, SQUARE)
    later = _less_one(squares)
    step: list[Part] = [
        Phase("lu_panel", 1, "step factors order sign pivots n", 32 * WARP),
        Phase("lu_exchange", _parts(n, 4), "step factors pivots n", 4 * WARP),
        Phase("lu_update", later * later, "step factors n"),
    ]
    return Method(
        "factors order sign a",
        {"pivots": (INT64, (n,))},
        {},
        [
            Phase("lu_start", squares * squares + 1, "factors order sign a n"),
            Steps(squares, step),
        ],
    )


def _eigh(node: Node) -> Method:
    dtype, n = node.operands[0].dtype, node.operands[0].shape[-1]
    squares, pairs = _parts(n, SQUARE), _parts(n, 2)
    groups = _parts(pairs, SQUARE)
    turn = Phase("eigh_round", groups * groups, "step flags work vectors largest n has_vectors")
    finish = "sorted values work vectors largest n has_vectors"
    return Method(
        "sorted values a",
        {"work": (dtype, (2, n, n)), "vectors": (dtype, (n, n)), "largest": (dtype, ())},
        {},
        [
            Phase(
                "eigh_start",
                squares * squares + 1,
                "flags work vectors largest a n",
                clears="largest",
            ),
            _sweeps(pairs, turn),
            _by_warps("eigh_finish", n, finish),
        ],
    )


def _qr(node: Node) -> Method:
    (count, m), (k, n) = (shape[-2:] for _, shape in node.members)
    scratch, numbers = _for_reflections(node, count)
    return Method(
        "basis r a",
        scratch,
        numbers | {"reflections": k, "one": 1},
        [
            _qr_start(m, n),
            _reflect(k, n * numbers["chunks"], "r n one largest"),
            *[_form_basis(k, count * numbers["chunks"], "basis largest")] * (count != 0),
        ],
    )


def _svd(node: Node) -> Method:
    """The right vectors and the values are those of R in a QR factorisation. The left vectors are
    the Q of the matrix times the right ones."""
    dtype, (m, n), count = (
        node.operands[0].dtype,
        node.operands[0].shape[-2:],
        node.members[0][1][-2],
    )
    scratch, numbers = _for_reflections(node, count)
    scratch |= {"r": (dtype, (n, n)), "turns": (dtype, (count, n)), "lengths": (dtype, (n,))}
    pairs, chunks = _parts(n, 2), n * numbers["chunks"]
    body: list[Part] = [
        _qr_start(m, n),
        Phase("svd_start", _parts(m * n, SQUARE**2) + 1, "flags columns turns largest m n count"),
        _reflect(n, chunks, "r one n largest"),
        _sweeps(
            pairs, _by_warps("svd_round", pairs, "step flags r turns largest n count", warps=2)
        ),
        _by_warps("svd_lengths", n, "lengths r n"),
        _by_warps("svd_order", n, "flags values right lengths turns largest n count"),
    ]
    if count != 0:
        squares = _parts(m, SQUARE) * _parts(n, SQUARE)
        body += [
            Phase("svd_images", squares, "columns right a largest m n"),
            _reflect(n, chunks, "r one n right"),
            _form_basis(n, chunks, "left right"),
            _by_warps("svd_signs", n, "right r n"),
        ]
    return Method("left values right a", scratch, numbers | {"reflections": n, "one": 1}, body)


def _for_reflections(node: Node, count: Size) -> tuple[dict[str, ArrayType], dict[str, Size]]:
    """A warp takes a chunk of a column."""
    dtype, (m, n) = node.operands[0].dtype, node.operands[0].shape[-2:]
    span = 4 * WARP * _parts(m, 4 * WARP * MOST_CHUNKS)
    chunks = _parts(m, span)
    shapes = {"columns": (n, m), "weights": (n,), "pivot": (2, m), "scales": (2, chunks)}
    shapes |= {"sums": (2, n + count, chunks), "largest": ()}
    return {name: (dtype, shape) for name, shape in shapes.items()}, {
        "span": span,
        "chunks": chunks,
    }


def _qr_start(m: Size, n: Size) -> Phase:
    squares = _parts(m, SQUARE) * _parts(n, SQUARE)
    return Phase("qr_start", squares, "columns largest a m n", clears="largest")


def _reflect(reflections: Size, chunks: Size, arguments: str) -> Steps:
    arguments = f"step {arguments} columns weights pivot scales sums m n span chunks"
    return Steps(reflections + 1, [_by_warps("qr_reflect", chunks, arguments)])


def _form_basis(reflections: Size, chunks: Size, arguments: str) -> Steps:
    arguments = f"step {arguments} columns weights sums m reflections count span chunks"
    return Steps(reflections + 1, [_by_warps("qr_basis", chunks, arguments)])


def _sweeps(pairs: Size, turn: Phase) -> Steps:
    """Of Jacobi's rotations. Each round turns pairs that do not meet."""
    return Steps(MOST_SWEEPS, [Steps(2 * pairs, [turn])], has_flags=True)


def _by_warps(template: str, count: Size, arguments: str, warps: int = 4) -> Phase:
    """A phase in which each warp takes one of so many things."""
    return Phase(template, _parts(count, warps), arguments, warps * WARP)


def _parts(size: Size, length: Size) -> Size:
    return (size + length - 1) // length


def _exceeds(size: Size, limit: int) -> Size:
    """1 if it does, else 0."""
    return 2 * size // (size + limit + 1)


def _passes(size: Size, start: int, factor: int) -> Size:
    """How often `start` must grow by the factor to reach the size. Sizes have no logarithm."""
    count: Size = 0
    while start < LONGEST_ROW:
        count, start = count + _exceeds(size, start), start * factor
    return count


def _less_one(size: Size) -> Size:
    """Or zero, if it is zero."""
    return size - _exceeds(size, 0)


_METHODS: dict[str, Callable[[Node], Method]] = {
    "scan": _scan,
    "argsort": _argsort,
    "leading_fft": _leading_fft,
    "cholesky": _cholesky,
    "triangular": _triangular,
    "lu": _lu,
    "eigh": _eigh,
    "qr": _qr,
    "svd": _svd,
}
