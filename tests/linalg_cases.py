"""The cases of the blockwise primitives, on 2 by 2 matrices, whose references are closed forms.

Each is a graph, its reference, the operands' shapes and the kinds of dtype that it takes.
"""

import numpy as np

from graphc import derive, ir
from graphc.derive.spectral import ScalarFunction
from graphc.ir.ops.eigh import RESOLVENT
from graphc.ir.ops.lu import lu_parts
from graphc.ir.ops.matrix_functions import MATRIX_FUNCTION, SPECTRAL_SUM, spectrum
from graphc.ir.ops.polar import LYAPUNOV, POLAR
from graphc.ir.ops.pseudo_inverse import truncated_change
from graphc.ir.ops.svd import SINGULAR_RESOLVENT
from graphc.ir.ops.triangular import ABOVE

SQUARE = (2, 2)
SPREAD = np.diag([24, 6])  # makes the determinant positive, and the condition number over 2


def _shifted(x):
    """Far from singular, and definite, whatever the samples are."""
    return x + 9 * np.eye(2, dtype=int).astype(x.dtype)


def _shift(x):
    return ir.ADD(x, ir.constant(9 * np.eye(2), x.dtype))


def _cofactors(a):
    return np.array([[a[1, 1], -a[1, 0]], [-a[0, 1], a[0, 0]]])


def _determinant(a):
    return np.array([a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]])


def _solve(a, rows):
    return rows @ _cofactors(a) / _determinant(a)


def _cholesky(x):
    (a, _), (b, c) = _shifted(x)
    return np.array([[a**0.5, 0 * a], [b / a**0.5, (c - b * b / a) ** 0.5]])


def _eigenvalues(x):
    (a, _), (b, c) = x
    radius = ((a - c) ** 2 / 4 + b * b) ** 0.5
    return np.array([(a + c) / 2 - radius, (a + c) / 2 + radius])


def _resolvent(x, rows):
    (a, _), (b, c) = x
    low, high = eigenvalues = _eigenvalues(x)
    return (eigenvalues[:, None] * rows - rows @ np.array([[a, b], [b, c]])) / (high - low) ** 2


def _ordered(x):
    return x[0] * np.argsort(-abs(x[:, 0])).astype(x.dtype)


def _triangular(a, b):
    a = np.tril(_shifted(a))
    return _solve(a.T, b) + np.triu(np.triu(b) @ a.T)


def _triangular_nodes(a, b):
    hows = ir.Triangle(transposed=True), ir.Triangle(inverts=False, part=ABOVE)
    return ir.ADD(*(ir.triangular(_shift(a), b, how) for how in hows))


def _spread(x):
    return ir.ADD(x, ir.constant(SPREAD, x.dtype))


def _half(x):
    return ir.full(0.5, x.dtype, ())


def _qr(x):
    a = _shifted(x)
    cosine, sine = a[:, 0] / (a[:, 0] @ a[:, 0]) ** 0.5
    q = np.array([[-cosine, -sine], [-sine, cosine]])
    return q + np.triu(q @ a)


def _singular(x):
    """The spread matrix, its singular values, and the rotation nearest to it."""
    (a, b), (c, d) = matrix = x + SPREAD.astype(x.dtype)
    total, gap = (((a + sign * d) ** 2 + (b - sign * c) ** 2) ** 0.5 for sign in (1, -1))
    rotation = np.array([[a + d, b - c], [c - b, a + d]]) / total
    return matrix, np.array([total + gap, total - gap]) / 2, rotation


def _svd_nodes(x):
    left, values, right = ir.results(ir.SVD(_spread(x)))
    rotation = ir.matrix_product(left, "ip", right, "iq", "pq")
    return ir.MULTIPLY(rotation, ir.repeat_along(values, SQUARE, -2))


def _singular_resolvent(x, rows):
    a, values, _ = _singular(x)
    whole, own = np.block([[0 * a, a], [a.T, 0 * a]]), values[:, None]
    rows = own * rows + rows @ whole
    return (own * own * rows - rows @ whole @ whole) / (values[0] ** 2 - values[1] ** 2) ** 2


def _truncated(x):
    """Without the smaller value: the pseudo-inverse's transpose, and the part that is dropped."""
    a, (large, small), _ = _singular(x)
    kept = (a @ a.T @ a - a * small**2) / (large**2 - small**2)
    return kept / large**2, a - kept


def _truncation(x, change):
    (inverse, dropped), (_, (large, small), _) = _truncated(x), _singular(x)

    def coupled(e):
        return inverse @ e.T @ dropped + dropped @ e.T @ inverse

    return change + coupled(change + coupled(change)) / (1 - (small / large) ** 2)


def _polar(x):
    a, _, rotation = _singular(x)
    return rotation + rotation.T @ a


def _lyapunov(x, y):
    """By Cayley and Hamilton's theorem."""
    a, _, rotation = _singular(x)
    p = rotation.T @ a
    return (y + _cofactors(p) @ y @ _cofactors(p) / _determinant(p)) / (2 * (p[0, 0] + p[1, 1]))


def _cube(dtype):
    """`c x^3`, where c is an argument."""
    x, c = (ir.variable(name, dtype, ()) for name in "xc")
    body = ir.Body.of([x, c], [ir.MULTIPLY(c, ir.integer_power(x, 3))])
    return ScalarFunction(body, lambda y, x: derive.jacobians([y], [x], "forward")[0][0])


def _symmetric(x):
    return np.tril(x) + np.tril(x, -1).T


def _cubed(x, c):
    a = _symmetric(x)
    return c * (a @ a @ a)


def _cubed_nodes(a, c):
    return MATRIX_FUNCTION(*spectrum(a, False), c, function=_cube(a.dtype))


def _sum_of_cubes(x, c):
    a = _symmetric(x)
    return np.array([c * np.sum(a @ a * a)])


def _sum_of_cubes_nodes(a, c):
    return ir.stack([SPECTRAL_SUM(a, c, function=_cube(a.dtype))], 0)


# The transform of four entries is the product with COSINES - 1j * SINES.
COSINES = np.array([[1, 1, 1, 1], [1, 0, -1, 0], [1, -1, 1, -1], [1, 0, -1, 0]], np.int8)
SINES = np.array([[0, 0, 0, 0], [0, 1, 0, -1], [0, 0, 0, 0], [0, -1, 0, 1]], np.int8)


def _both_parts(transform):
    return ir.concatenate(ir.results(transform), 0)


# fmt: off
BLOCKWISE = {
    "fft": (lambda a, b: _both_parts(ir.FFT(a, b, axis=0, n=4, norm=1)),
            lambda a, b: np.concatenate([COSINES @ a + SINES @ b, COSINES @ b - SINES @ a]) / 2,
            [(4, 2)] * 2, "f"),
    "rfft": (lambda x: _both_parts(ir.RFFT(x, axis=1, n=4)),
             lambda x: np.concatenate([x @ COSINES[:, :3], -x @ SINES[:, :3]]), [(2, 4)], "f"),
    "irfft": (lambda a, b: ir.IRFFT(a, b, axis=1, n=4, norm=2),
              lambda a, b: (a @ COSINES[:3] - b @ SINES[:3]) / 4, [(2, 3)] * 2, "f"),
    "argsort": (ir.ARGSORT, lambda x: np.argsort(x, stable=True), [(2, 5)], "i"),
    "cholesky": (lambda x: ir.CHOLESKY(_shift(x)), _cholesky, [SQUARE], "f"),
    "lu": (lambda x: ir.MULTIPLY(ir.pick(x, 0, 0), ir.cast(lu_parts(x)[1], x.dtype)),
           _ordered, [SQUARE], "f"),
    "eigh": (lambda x: ir.results(ir.EIGH(x))[1], _eigenvalues, [SQUARE], "f"),
    "resolvent": (RESOLVENT, _resolvent, [SQUARE] * 2, "f"),
    "triangular": (_triangular_nodes, _triangular, [SQUARE] * 2, "f"),
    "solve": (lambda a, b: ir.SOLVE(_shift(a), b),
              lambda a, b: _solve(_shifted(a), b), [SQUARE, (1, 2)], "f"),
    "determinant": (lambda x: ir.stack([ir.DETERMINANT(x)], 0),
                    _determinant, [SQUARE], "f"),
    "cofactors": (ir.COFACTORS, _cofactors, [SQUARE], "f"),
    "qr": (lambda x: ir.ADD(*ir.results(ir.QR(_shift(x)))), _qr, [SQUARE], "f"),
    "svd": (_svd_nodes, lambda x: np.multiply(*_singular(x)[1:]), [SQUARE], "f"),
    "singular_resolvent": (lambda a, rows: SINGULAR_RESOLVENT(_spread(a), rows),
                           _singular_resolvent, [SQUARE, (2, 4)], "f"),
    "polar": (lambda a: ir.ADD(*ir.results(POLAR(_spread(a)))), _polar, [SQUARE], "f"),
    "lyapunov": (lambda a, y: LYAPUNOV(_spread(a), y), _lyapunov, [SQUARE] * 2, "f"),
    "matrix_function": (_cubed_nodes, _cubed, [SQUARE, ()], "f"),
    "spectral_sum": (_sum_of_cubes_nodes, _sum_of_cubes, [SQUARE, ()], "f"),
    "pseudo_solve": (lambda a, rows: ir.PSEUDO_SOLVE(_spread(a), _half(a), rows),
                     lambda a, rows: rows @ _truncated(a)[0], [SQUARE, (1, 2)], "f"),
    "truncation": (lambda a, change: truncated_change(_spread(a), _half(a), change),
                   _truncation, [SQUARE] * 2, "f"),
}
# fmt: on
