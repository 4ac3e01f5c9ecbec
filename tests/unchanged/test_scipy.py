"""SciPy's functions keep SciPy's signatures and meanings when they are given Arrays."""

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose

import graphc as gc

A = np.array([[4.0, 1.0, 0.5], [0.3, 3.0, -1.0], [0.2, 0.7, 5.0]])  # its triangles differ
NAMES = {
    "np": np,
    "scipy": scipy,
    "T": np.array([0, 0.5, 1.5, 1.7]),
    "B": np.diag([1.0, 2, 3]) + 0.1,
}

CALLS = {
    "linalg": """cholesky(a); cholesky(a, True, check_finite=False); det(a, overwrite_a=False)
        cho_solve(scipy.linalg.cho_factor(a), B); solve_triangular(a, B, trans="T"); inv(a)
        solve(a, B[0]); solve(a, B, assume_a="pos"); solve(a, B, True, assume_a="sym")
        solve(a=a, b=B, transposed=True); inv(a, assume_a="lower triangular"); expm(a); norm(a, 1)
        eigh(a)[1] ** 2; eigh(a, B, lower=False)[1] ** 2; eigvalsh(a, B, subset_by_index=[0, 1])
        lstsq(a[:, :2], B[0]); lstsq(a[:, :2], B); pinv(a[:2]); qr(a[:, :2])[1] ** 2; svdvals(a)
        qr(a[:, :2], mode="economic")[0] ** 2; svd(a, False, False, lapack_driver="gesvd")
        sqrtm(a @ a.T); logm(a @ a.T); lu_solve(scipy.linalg.lu_factor(a), B, 1); toeplitz(a[0], T)
        solve_banded((1, 1), a, B, check_finite=False); block_diag(a, B)
        solve_discrete_lyapunov(a, B)
        polar(a, "left"); solve_toeplitz(a[0], B[0]); solve_toeplitz((a[0], a[1]), B)""",
    "stats": """zscore(a, 1, 1); skew(a); kurtosis(a, None, False); sem(a); gmean(abs(a), 1)
        gumbel_r.logpdf(a, 1, 2); pareto(a[0, 0], scale=2).sf(a)
        vonmises.logpdf(T, a[0, 0], a[0, 1]); betabinom.pmf(T + 1, 5, 2, a[0, 0])
        entropy(abs(a)); entropy(abs(a[0]), B, 2, 1)""",
    "ndimage": """convolve(a, B[:2]); correlate(B, a[:, :2], mode="constant", cval=2); sobel(a)
        convolve1d(a, T, 0, mode="wrap"); gaussian_filter(a, (1, 0), mode="mirror"); laplace(a)
        gaussian_filter1d(B, a[1, 1], radius=2); uniform_filter(a, 2, mode="nearest")""",
    "special": """softmax(a, 1); logsumexp(a, 0, B, True); gammaln([a[0, 0], 2]); polygamma(1, a)
        comb(5, abs(a)); factorial(abs(a)); multigammaln(a[0, 0], 2); expm1(a); cbrt(a)
        iv(1, a); jv(0, a); cosm1(a)""",
    "signal": """convolve(a, B, "same"); correlate(a[0], T, method="direct"); convolve2d(a, B)
        lfilter(a[0], [1, 0.5], T); hilbert(a, axis=0); hilbert(a, 6); detrend(a * a, 0)
        sosfilt(scipy.signal.butter(4, 0.3, output="sos"), a); freqz(a[0], T + 1, 5, fs=3)
        resample(a, 6); resample(a.ravel(), 4); resample(a.ravel()[1:] * 1j, 11)
        sosfiltfilt(scipy.signal.butter(3, 0.3, output="sos"), np.tile(a, 5))
        spectrogram(np.tile(a, (9, 1)), 3, nperseg=8, axis=0)
        freqz(a[0], worN=T); savgol_filter(a.ravel(), 5, 2, 1, 0.5); welch(a.ravel(), 2, nperseg=4)
        welch(a, window=T[1:], nfft=5, scaling="spectrum", axis=0); periodogram(a * 1j, nfft=2)""",
    "fft": """fft(a, 4, 0, workers=2); irfft2(a, norm="ortho"); fftshift(a); fftfreq(4, a[0, 0])
        dct(a); dct(a, 3, 5, 0, "ortho"); idct(a, n=2); idct(a * 1j, 3, norm="forward")""",
    "fftpack": "fft(a, 4); dct(a, norm='ortho'); fft2(a)",
    "integrate": """trapezoid(a, dx=2); cumulative_trapezoid(a, T[1:], axis=0, initial=0)
        simpson(a, dx=0.5); simpson(T * T * a[0, 0], T); simpson(a[:2], axis=0)
        simpson(a.ravel()[:8], np.cumsum(abs(a))[:8])""",
    "spatial.distance": """cdist(a, B); cdist(a, B, "minkowski", p=3); pdist(a, "cosine")
        squareform(scipy.spatial.distance.pdist(a, "sqeuclidean")); cityblock(a[0], B[0])""",
}


@pytest.mark.parametrize(
    "text",
    [
        f"scipy.{module}.{call.strip()}"
        for module, calls in CALLS.items()
        for call in calls.replace("\n", ";").split(";")
    ],
)
def test_as_in_scipy(text):
    f = eval(f"lambda a: {text}", dict(NAMES))
    expected, actual = f(A), gc.jit(f, target="numpy")(A)
    parts = (x if isinstance(x, tuple) else (x,) for x in (actual, expected))
    for got, wanted in zip(*parts, strict=True):
        assert np.shape(got) == np.shape(wanted)
        assert_allclose(got, wanted, rtol=1e-11, atol=1e-13)


def test_third_derivatives_through_adapters():
    """Simpson's rule is exact for a parabola, and each distance is |s| times a constant."""
    points = np.array([[0.0, 0.0], [3.0, 4.0]])

    def f(s):
        area = scipy.integrate.simpson((s * NAMES["T"]) ** 2, s * NAMES["T"])
        return area + scipy.spatial.distance.cdist(s * points, s * points).sum() ** 3

    assert_allclose(gc.grad(gc.grad(gc.grad(f)))(0.7), 2 * 1.7**3 + 6000)


def test_a_root_that_graphc_lacks_is_an_error():
    with pytest.raises(gc.GraphcError, match=r"sqrtm.*symmetric"):
        gc.jit(scipy.linalg.sqrtm, target="numpy")(A)


def test_a_distribution_of_the_users():
    class Ramp(scipy.stats.rv_continuous):
        def _pdf(self, x, power):
            return power * x ** (power - 1)

    ramp = Ramp(a=0, b=1)
    third = gc.grad(gc.grad(gc.grad(lambda power: ramp.logpdf(0.5, power, scale=2))))
    assert_allclose(third(3.0), 2 / 27)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["logpdf", "pdf", "cdf", "logsf", "logpmf"])
def test_each_distribution_is_right_or_refused(method):
    from scipy.stats._distr_params import distcont, distdiscrete

    x, traced = np.array([-7.0, -0.4, 0.3, 1.0, 1.4, 2.0, 5.0]), 0
    for name, shapes in distcont + distdiscrete:
        if isinstance(name, str) and hasattr(distribution := getattr(scipy.stats, name), method):
            try:
                actual = gc.jit(getattr(distribution, method), target="numpy")(x, *shapes)
            except gc.GraphcError:
                continue
            expected, traced = getattr(distribution, method)(x, *shapes), traced + 1
            assert_allclose(actual, expected, rtol=1e-7, atol=1e-12, err_msg=name)
    assert traced >= (8 if method == "logpmf" else 50)
