"""The functions that are written with others, against NumPy: values, dtypes and derivatives."""

import math

import mpmath
import numpy as np
import pytest

import graphc as gc
from checks import MODES, check_derivatives, like_numpy, same, sample, stacked

DATA = {
    "s": sample(()),
    "v": sample(5, seed=1),
    "m": sample((3, 5), seed=2),
    "t": sample((2, 3, 5), seed=4),
    "f": sample((3, 5), np.float32, seed=6),
    "i": sample((3, 5), np.int32, seed=7),
    "b": sample((3, 5), bool, seed=8),
    "w": sample(40, seed=9),
    "g": np.sort(sample(40, seed=10)),
    "e": np.array([0.0, -np.inf, np.inf, np.nan, 1.5]),
    "k": np.array([2, 0, 2, 1, 2]),
    "h": np.array([[1, np.nan, 3, np.nan], [np.nan] * 4, [2, 2, -1, 7]]),
}

# NumPy warns of the empty rows and those of NaN alone, which are here on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.*(All-NaN|empty slice|freedom):RuntimeWarning")

# fmt: off
SMOOTH = [
    "np.cumsum(m)", "np.cumsum(w)", "m.cumprod(1)", "np.cumprod(w)", "np.diff(m, 2)",
    "np.diff(m, axis=0, prepend=0, append=m)", "np.trapezoid(m, v)", "np.trapezoid(w, dx=s)",
    "np.trapezoid(t, m[:, 0], axis=1)", "np.gradient(w, 0.5)", "np.gradient(m, 2, v)[1]",
    "np.gradient(w, g, edge_order=2)", "np.gradient(m, axis=0, edge_order=2)", "np.roll(m, 2)",
    "np.roll(t, (1, -7), (0, 2))", "np.roll(w, k[0])", "np.flip(t, (0, 2))", "np.rot90(m, 3)",
    "np.pad(m, 1)", "np.pad(m, ((0, 1), (2, 0)), constant_values=(3, 4))",
    "np.pad(w, (2, 3), 'reflect')", "np.pad(m, 2, 'symmetric')", "np.pad(w, (0, 2), 'wrap')",
    "np.pad(m, (1, 2), 'edge')", "np.pad(v, 7, 'reflect')", "np.tile(m, (2, 1, 2))",
    "np.repeat(m, 2, 1)", "w.repeat(2)", "np.repeat(m, [2, 0, 1], 0)", "np.split(w, 4)[1]",
    "np.array_split(w, 3)[1]", "np.hsplit(m, [1, 3])[1]", "np.column_stack([v, m.T])",
    "np.dstack([m, m])", "np.append(m, s)", "np.block([[m, m], [v, v]])", "np.atleast_3d(v)",
    "np.meshgrid(v, w)[0]", "np.meshgrid(v, w, indexing='ij', sparse=True)[1]",
    "np.broadcast_arrays(v, t)[0]", "np.diag(v, -1)", "np.diag(w)", "np.diag(m, 1)",
    "np.tril(t, 1)", "np.triu(v)", "np.vander(v, 3)", "np.cross(m.T, v[:3])",
    "np.tensordot(t, m)", "np.tensordot(t, m, (1, 0))", "np.inner(t, v)",
    "np.take_along_axis(m, k[None], 0)", "np.take_along_axis(m, k[None], 1)", "np.polyval(v, w)",
    "np.polyder(v, 2)", "np.convolve(w, v)", "np.convolve(v[1:], w, 'same')",
    "np.convolve(w, g[:20], 'valid')", "np.sinc(w)", "np.average(m, 1, v)", "np.logspace(s, 2, 3)",
    "np.select([k > 1, k > 0], [v, m], 1)", "np.kron(m, v)", "np.cross(m, m ** 2, axis=0)",
]
OTHERS = [
    "np.cumsum(i, 0)", "b.cumsum()", "np.cumprod(i, 1)", "np.cumprod(i)", "f.cumsum(1)",
    "np.cumsum(e[::2])", "np.cumprod(e[::-2])", "np.cumsum(w[:0])", "np.count_nonzero(i, 0)",
    "np.diff(b)", "np.gradient(i)[0]", "np.gradient(f, 0.1, axis=1)", "np.trapezoid(f)",
    "np.var(w)", "f.std(1, ddof=1, keepdims=True)", "i.var(0)", "np.var(m, where=b)", "np.cov(m)",
    "np.cov(w, g)", "np.ptp(i, 1)", "np.nansum(e[3:])", "np.nanmean(e[3:])",
    "np.argmax(m)", "i.argmin(1, keepdims=True)", "np.argmax(e)", "np.argmin(w)", "b.argmax(0)",
    "np.bincount(k, minlength=4)", "np.bincount(k, v, 3)", "np.bincount([1, 4], v[:2])",
    "np.isin(i, k)", "np.searchsorted(g, e)", "np.searchsorted(g, g, 'right')",
    "np.searchsorted(g[:5], m)", "np.interp(m * 2, g, w)", "np.interp(e, g[:4], v[:4], -1, s)",
    "np.interp(g, g, w)", "np.interp(v, [0], [1])", "np.convolve(e[:3], [1, 2])",
    "np.convolve(i[0], k)", "np.correlate(w, v)", "np.correlate(v[1:], w, 'same')",
    "np.round(f, 1)", "(i * 7).round(-1)", "i << k", "i >> k * 16", "1 << k * 40", "np.sinc(e)",
    "np.sinc(f)", "np.logaddexp(e, e[:, None])", "np.logaddexp2(f, 1)", "np.nan_to_num(e)",
    "np.nan_to_num(e, nan=1, posinf=2)", "np.isclose(e, e[:, None], equal_nan=True)",
    "np.allclose(i, i + 1e-9)", "np.array_equal(m, m)", "np.isposinf(e)", "np.signbit(-v * 0)",
    "np.linalg.matrix_power(i[:, :3], 5)", "np.linalg.matrix_power(t[..., :3], -2)", "v.argsort()",
    "np.linalg.matrix_power(f[:, :3], 0)", "np.linalg.trace(t)", "np.linalg.diagonal(t, offset=1)",
    "np.fmax(e, v)", "np.fmin(v, e)", "np.heaviside(e, 0.5)", "np.radians(i)", "np.degrees(f)",
    "np.float_power(i, 2)", "m.real + m.imag + m.conj()", "np.divmod(i, 2)[1]", "np.triu(b, 1)",
    "np.diag(k)", "np.vdot(m, f)", "np.vecdot(t, v)", "np.pad(i, 1, constant_values=2.5)",
]
STATISTICS = [
    "np.median(w)", "np.median(h, 1)", "np.median(t, (0, 2), keepdims=True)", "np.median(w[:0])",
    "np.median(e[:3])", "np.median(e[2:3])", "np.nanmedian(h, 1)", "np.median(k)", "np.median(s)",
    "np.quantile(w, [[0, 0.3], [0.9, 1]])", "np.quantile(f, [0.2], 0, keepdims=True)",
    "np.quantile(w, abs(s))", "np.percentile(h, 40, 1)", "np.nanpercentile(h, [0, 70, 100], 1)",
    "np.nanmax(h, 1)", "np.nanmin(h, 0, keepdims=True)", "np.nanmax(w)", "np.nanargmin(h, 0)",
    "np.nanvar(h, 1, ddof=2)", "np.nanstd(h)", "np.nanprod(h, 1)", "np.nancumsum(h, 0)",
    "np.corrcoef(w, g)", "np.corrcoef(v)", "np.digitize(e, g)", "np.digitize(g, g[::-1], True)",
    "np.histogram(w, 7)[0]", "np.histogram(k, 2)[0]", "np.histogram(k[:1], 2)[1]",
    "np.histogram(e, [0, 1, 1.5])[0]", "np.histogram(w, 3, (-1, 1), True, g * g)[0]",
]
POSITIONS = [
    "np.delete(w, -1)", "np.delete(m, k[0], 0)", "np.delete(m, slice(0, 5, 2), 1)",
    "np.delete(v, [True, False, False, True, False])", "np.delete(v, [])",
    "np.insert(w, 0, s)", "np.insert(i, -1, 2.5)",
    "np.insert(m, 1, v[:3], 1)", "np.insert(m, [1], m[:, :2], 1)", "np.insert(v, [5, 0, 0], v[:3])",
    "m[np.ix_(k, k[:2])]", "np.unravel_index(np.argmax(t), t.shape)[1]", "np.choose(k, [v, m, 0])",
    "np.take(w, k * 30 - 1, mode='wrap')", "np.take(m, k * 3 - 1, 1, mode='clip')",
    "np.take(v, -7, mode='wrap')", "np.interp(w * 3, v, m[0], period=3)", "np.unwrap(w * 4)",
    "np.unwrap(i, axis=0, period=4)", "np.ediff1d(w, s, [1, 2])", "np.geomspace(-1, -g[-2:], 4)",
    "np.linspace(s, v, 4, retstep=True)[1]", "np.linspace(s, 2, 1, retstep=True)[1]",
    "np.linspace(v, 2, 3, axis=1)", "np.add(f, i, dtype=float)", "np.sqrt(k, dtype=np.float32)",
    "np.array_equal(e, e, equal_nan=True)", "m.T.flat[1::4]",
]
NUMPY_ONLY = [
    "np.add.accumulate(m)", "np.maximum.accumulate(w)", "np.minimum.accumulate(h, 1)",
    "np.fmax.accumulate(h)", "np.divide(v, k, out=np.ones_like(m), where=k != 0)",
    "np.dot(m, v, out=m[:, 0].copy())", "np.clip(v, 0, 1, out=v.copy())",
    "np.lib.stride_tricks.sliding_window_view(w, 3)",
    "np.lib.stride_tricks.sliding_window_view(t, (2, 3), (1, -1))",
]
OTHERS += STATISTICS + POSITIONS
# fmt: on


@pytest.mark.parametrize("texts", [SMOOTH, OTHERS, NUMPY_ONLY], ids=["smooth", "others", "numpy"])
def test_values(target, texts):
    like_numpy(target, texts, **DATA)


def test_on_numpy_data():
    for text in SMOOTH + OTHERS:
        with np.errstate(all="ignore"):
            got, want = (eval(text, {"np": xp, **DATA}) for xp in (gc, np))
        assert isinstance(got, type(want)) or np.isscalar(want), text
        same(got, want, text)
    same(gc.bincount(np.arange(1000) % 7), np.bincount(np.arange(1000) % 7))


def test_named_sizes():
    texts = [x for x in SMOOTH + OTHERS + NUMPY_ONLY if "(w" in x or "(g" in x or "w)" in x]
    like_numpy("numpy", texts, {"w": ("n",), "g": ("n",)}, **DATA)


def test_what_a_named_size_must_satisfy_is_checked():
    x = gc.input("x", "n")
    for y in (np.split(x, 2)[0], np.convolve(x, np.ones(4), "same"), np.pad(x, 3, "reflect")):
        with pytest.raises(gc.ShapeError):
            gc.compile([x], y, target="numpy")(np.ones(3))


@pytest.mark.parametrize("bins", [[0, 3], [-1, 0]])
def test_a_bin_outside_the_result_is_an_error(cpu_target, bins):
    with pytest.raises(IndexError, match=f"bincount: .* 0 to 2, got {sum(bins)}"):
        gc.jit(lambda k: np.bincount(k, minlength=3), target=cpu_target)(np.array(bins))


def test_missing_entries_add_nothing_to_a_derivative():
    def slopes(f, x, mode):
        return gc.jacobian(gc.grad(lambda x: f(x) ** 3, mode=mode), mode=mode)(x)

    x, kept = np.array([1.0, np.nan, 4, 2, np.nan, 8]), [0, 2, 3, 5]
    for name in ("sum", "prod", "mean", "var", "std", "max", "min", "median"):
        for mode in MODES:
            want = np.zeros((6, 6))
            want[np.ix_(kept, kept)] = slopes(getattr(np, name), x[kept], mode)
            same(slopes(getattr(np, f"nan{name}"), x, mode), want, name)


def test_a_traced_quantile_outside_the_range_is_nan(cpu_target):
    got = gc.jit(np.quantile, target=cpu_target)(np.arange(5.0), np.array([-0.1, 0.3, 9, np.nan]))
    same(got, [np.nan, 1.2, np.nan, np.nan])


def test_writing_through_flat():
    def jittered(x):
        y = x.copy()
        y.T.flat[::4] += x[0, 0]
        return y

    same(gc.jit(jittered, target="numpy")(DATA["m"]), jittered(DATA["m"]))


def test_batching():
    def f(m, w, k):
        return [eval(text, {"np": np, **DATA, "m": m, "w": w, "k": k}) for text in texts]

    texts = [x for x in SMOOTH + OTHERS if "(m" in x or "(w" in x or "(k" in x][::2]
    batches = [np.stack([DATA[name], DATA[name][::-1]]) for name in "mwk"]
    wanted = zip(*map(f, *batches), strict=True)
    for text, got, want in zip(texts, gc.vmap(f)(*batches), wanted, strict=True):
        same(got, np.stack(want), text)


def test_derivatives_against_cauchy_integrals():
    """NumPy's functions take complex numbers, so a Fourier transform gives their derivatives."""

    def total(text, t):
        moved = {key: DATA[key] + t * sample(DATA[key].shape, seed=3) for key in "svmtw"}
        result = eval(text, {"np": np, **DATA, **moved})
        return np.sum(result**3 * sample(result.shape))

    modes, radius, points = ("reverse", "forward", "reverse"), 0.002, 16
    circle = radius * np.exp(2j * np.pi * np.arange(points) / points)
    for text in SMOOTH:
        if "gradient(m, 2, v)" in text:  # NumPy has no complex coordinates
            continue
        values = np.array([total(text, t) for t in circle])
        want = math.factorial(3) * np.fft.fft(values)[3].real / points / radius**3
        got = stacked(lambda t, text=text: total(text, t), modes, gc.grad)(0.0)
        same(got, want, text, rtol=1e-6, atol=1e-5 * abs(values).max())


def test_derivatives_of_what_takes_no_complex_numbers():
    def f(t, point):
        x = t + point
        row = gc.stack([x, x * x, 1.0])
        line = np.interp(x, [-9, 9], gc.stack([x * x, 1.0]))
        counts = np.bincount([0, 0, 1], row)
        return np.sinc(x) + np.logaddexp(x, -x) + np.std(row + np.arange(3)) + line + counts[0] ** 2

    def exact(t, point):
        x = t + point
        row = [x, x * x + 1, mpmath.mpf(3)]
        spread = mpmath.sqrt(sum(y * y for y in row) / 3 - (sum(row) / 3) ** 2)
        line = x * x + (1 - x * x) * (x + 9) / 18
        return mpmath.sincpi(x) + mpmath.log(2 * mpmath.cosh(x)) + spread + line + (x + x * x) ** 2

    check_derivatives("numpy", f, exact, np.array([0, 1e-3, 0.63, 0.64, -3]), order=3)


@pytest.mark.parametrize("length", [4, 40])
def test_running_totals_discard_what_comes_later(target, length):
    def slopes(x):
        totals = (lambda x: np.cumsum(np.sqrt(x))[1], lambda x: np.cumprod(np.sqrt(x))[1])
        return [gc.grad(f, mode=mode)(x) for f in totals for mode in MODES]

    x, want = np.full(length, -1.0), np.zeros((4, length))
    x[:2], want[:, :2] = [4, 16], [[1 / 4, 1 / 8]] * 2 + [[1, 1 / 4]] * 2
    same(gc.jit(slopes, target=target)(x), want)
