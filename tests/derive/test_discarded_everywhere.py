"""NaN that never reaches a result is in none of its derivatives, whatever it passes on the way.

Each operation gets data with a spoilt row, and a mask passed at run time drops all that the row
reaches. The expected derivatives are finite differences of the same function on NumPy data.
"""

import numpy as np
import pytest
from scipy import special

import graphc as gc
from checks import MODES, mode_stacks, same, sample, stacked

# NumPy's own determinants, which give the expected values, warn of the spoilt row.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in (slog)?det")

ROWS, WIDTH = 19, 5
A, B = sample((WIDTH, WIDTH), seed=1), sample((ROWS, WIDTH), seed=2)
ORDER = np.arange(ROWS)[::-1].copy()


def loop(step, start, rows, reverse=False):
    return gc.scan(lambda carry, row: (step(carry, row),) * 2, start, rows, reverse=reverse)[1]


def repeat(row):
    advance = lambda s: (s[0] + 1, np.sin(s[1]) * row)  # noqa: E731
    return gc.while_loop(lambda s: s[0] < 2, advance, (0, row))[1]


def matrices(h):
    return h[:, :4].reshape(ROWS, 2, 2) + 4 * np.eye(2)


def assigned(h):
    y = np.zeros_like(h)
    y[ORDER] = h**2
    y[:, 1] += np.exp(y[:, 0])
    return y


# From an array of ROWS by WIDTH, whose row 14 is NaN, to another of ROWS rows.
OPERATIONS = {
    "product": lambda h: h @ A,
    "two layers": lambda h: np.tanh(h @ A) @ A,
    "products of itself": lambda h: np.einsum("ij,ik,jk->ik", h, h, A),
    "matrix for each row": lambda h: (matrices(h) @ matrices(h))[:, 0],
    "cumsum": lambda h: np.cumsum(h, 0),
    "cumprod": lambda h: np.cumprod(1 + h / 4, 0),
    "prod": lambda h: np.prod(h, 1, keepdims=True) * B,
    "max": lambda h: np.max(h, 1, keepdims=True) * h,
    "sort": lambda h: np.sort(h, 0) ** 2,
    "gather": lambda h: np.exp(h)[ORDER],
    "stencil": lambda h: np.roll(h, 1, 0) * h * np.pad(h, ((1, 0), (0, 0)))[:-1],
    "assignment": assigned,
    "softmax": lambda h: gc.special.softmax(h, 1) * special.erf(h),
    "norm": lambda h: h / np.linalg.norm(h, axis=1, keepdims=True),
    "variance": lambda h: h * np.std(h, axis=1, keepdims=True),
    "solve": lambda h: np.linalg.solve(matrices(h), h[:, 3:, None])[..., 0],
    "det": lambda h: np.linalg.det(matrices(h))[:, None] * B,
    "slogdet": lambda h: np.linalg.slogdet(matrices(h))[1][:, None] * B,
    "cholesky": lambda h: gc.linalg.cholesky(matrices(h))[:, 1],
    "eigh": lambda h: gc.linalg.eigh(matrices(h))[0] ** 2,
    "qr": lambda h: gc.linalg.qr(matrices(h))[1][:, 0] ** 2,
    "svd": lambda h: gc.linalg.svd(matrices(h))[0][:, 0] ** 2,
    "pinv": lambda h: gc.linalg.pinv(matrices(h))[:, 0],
    "smooth scan": lambda h: loop(lambda c, row: np.sin(c @ A) * row, B[0], h),
    "scan from the end": lambda h: loop(lambda c, row: np.tanh(c + row), B[0], h, True),
    "scan of whole arrays": lambda h: loop(lambda c, _: np.sin(c) * h, h, B[:2])[1],
    "while loop": lambda h: gc.vmap(repeat)(h),
    "branch": lambda h: gc.vmap(lambda r: gc.cond(r[0] > 0, np.sin, np.exp, r))(h),
}


def spoilt_data(rows=ROWS, width=3):
    data = sample((rows, width), seed=3)
    data[14, 1] = np.nan
    return data


def differences(f, x, step=1e-4):
    def along(unit):
        near, far = (f(x + k * step * unit) - f(x - k * step * unit) for k in (1, 2))
        return (8 * near - far) / (12 * step)

    return np.stack([along(unit) for unit in np.eye(len(x))], -1)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_spoilt_row(cpu_target, name):
    def outputs(x, data):
        return OPERATIONS[name](np.sin(data @ (x[:, None] * A[:3] + B[:3])))

    def loss(x, data, kept):
        return np.sum(np.where(kept, outputs(x, data), 0) ** 2)

    def derivatives(x, data, kept):
        stacks = mode_stacks(2 if cpu_target == "numpy" else 1)
        return [stacked(loss, modes)(x, data, kept) for modes in stacks]

    x, data = np.array([0.3, -0.4, 0.5]), spoilt_data()
    values = outputs(x, data)
    kept = np.isfinite(values) & (sample(values.shape, seed=4) > -1)
    assert kept.any() and np.isnan(values).any()
    wanted = [differences(lambda x: loss(x, data, kept), x)]
    if cpu_target == "numpy":
        wanted.append(differences(lambda y: differences(lambda x: loss(x, data, kept), y), x))
    for got in gc.jit(derivatives, cpu_target)(x, data, kept):
        want = wanted[got.ndim - 1]
        same(got, want, rtol=1e-4, atol=1e-5 * abs(want).max())


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("mode", MODES)
def test_the_other_rows_of_a_jacobian(name, mode):
    def outputs(x, data):
        return OPERATIONS[name](np.sin(data @ (x[:, None] * A[:3] + B[:3])))[:, 0]

    x, data = np.array([0.3, -0.4, 0.5]), spoilt_data()
    defined = np.isfinite(outputs(x, data))
    want = differences(lambda x: outputs(x, data)[defined], x)
    same(gc.jacobian(outputs, mode=mode)(x, data)[defined], want, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name not in ("norm", "variance")])
@pytest.mark.parametrize("mode", MODES)
def test_an_infinite_slope_beyond_what_is_held_constant(name, mode):
    def outputs(x, free):
        return OPERATIONS[name](np.where(free, np.sin(x[0] * B + x[1]), 0.3 * B) @ A / 5)

    x, free = np.array([0.3, -0.4]), (np.arange(ROWS) % 18 == 9)[:, None] & (B > 0)
    base = outputs(x, free)
    is_constant = (outputs(x + 0.01, free) == base) & (outputs(x + 1, free) == base)

    def loss(x, free):
        return np.sum(np.sqrt(abs(outputs(x, free) - base) + ~is_constant))

    shifted = x + 0.01
    want = differences(lambda x: loss(x, free), shifted, 1e-6)
    same(gc.grad(loss, mode=mode)(shifted, free), want, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("rows", "inner", "outer", "dtype"),
    [(40, 3, 7, np.float64), (500, 70, 90, np.float32), (200, 193, 195, np.float64)],
)
@pytest.mark.parametrize(
    "target", ["numpy", "c", pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)
def test_each_kind_of_matrix_product(target, rows, inner, outer, dtype):
    """Whole rows are missing for some instances, of which the masks say nothing beforehand."""
    data, w = spoilt_data(rows, inner).astype(dtype), sample((inner, outer), dtype) / inner
    kept = sample((2, rows, outer), bool)
    kept[0, 14] = False

    def gradient(w, data, kept):
        return gc.grad(lambda w: np.sum(np.where(kept, np.tanh(data @ w), 0)))(w)

    def both(w, data, kept):
        return gradient(w, data, kept[0]), gc.vmap(gradient, (None, None, 0))(w, data, kept)

    one, several = gc.jit(both, target)(w, data, kept)
    clean = np.nan_to_num(data)
    want = clean.T @ (kept[0] / np.cosh(clean @ w) ** 2)
    same(one, want, atol=1e-4), same(several[0], want, atol=1e-4)
    assert np.isnan(several[1][:, kept[1, 14]]).all()
