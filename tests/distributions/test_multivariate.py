"""The distributions of vectors, against SciPy's."""

import warnings

import numpy as np
import pytest
import scipy.stats
from numpy.polynomial import Chebyshev

import graphc as gc
from checks import same, sample, stacked

X, MEAN = sample((4, 3)), sample(3, seed=1)
COV = np.array([[2, 9, 9], [0.5, 1, 9], [-0.3, 0.2, 3]])  # only the lower triangle counts
ROOT = sample((3, 2), seed=2)
ALPHA, SHARES = np.array([1.0, 0.5, 3]), np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]).T
COUNTS = np.array([[1, 2, 1], [0, 4, 0], [1, 1, 1], [-1, 5, 0], [1.5, 1.5, 1]])
THIRD = pytest.param(("reverse", "forward", "reverse"), marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.multivariate_normal.logpdf(X, MEAN, COV),
        lambda s: s.multivariate_normal(cov=COV).pdf(X.reshape(2, 1, 2, 3)),
        lambda s: s.multivariate_normal.pdf(X[:1], mean=MEAN, cov=[1, 2, 3]),
        lambda s: s.multivariate_normal.logpdf(1, MEAN, 2),
        lambda s: s.multivariate_normal.logpdf(X[0], 1, [[2]]),
        lambda s: s.multivariate_normal.logpdf(X[0]),
        lambda s: s.multivariate_normal.logpdf(0.5),
        lambda s: s.multivariate_normal(MEAN, COV).entropy(),
        lambda s: s.multivariate_normal([1, 2], 3).cov,
        lambda s: s.multivariate_normal(cov=COV).mean,
        lambda s: s.multivariate_normal.entropy(cov=ROOT @ ROOT.T + np.eye(3)),
        lambda s: s.multivariate_normal.logpdf(X, MEAN, COV, allow_singular=True),
        lambda s: s.multivariate_normal.logpdf([*ROOT.T, X[0]], None, ROOT @ ROOT.T, True),
        lambda s: s.multivariate_normal([0, 0], [2, 0], True).logpdf([[1, 0], [1, 1]]),
        lambda s: s.multivariate_normal(MEAN, ROOT @ ROOT.T, True).entropy(),
        lambda s: s.dirichlet.logpdf(SHARES, ALPHA),
        lambda s: s.dirichlet(alpha=ALPHA).pdf(SHARES[:2, :1]),
        lambda s: s.dirichlet.logpdf([[0, 0.5], [0.5, 0.5], [0.5, 0]], ALPHA),
        lambda s: [s.dirichlet.mean(ALPHA), s.dirichlet(ALPHA).var()],
        lambda s: s.dirichlet.entropy(ALPHA),
        lambda s: s.multinomial.logpmf(COUNTS, 4, SHARES[:, 0]),
        lambda s: s.multinomial([[4], [3], [-1]], [0, 1, 0]).pmf(COUNTS),
        lambda s: s.multinomial.pmf([1, 2], 3, [[0.3, 0.6], [-0.1, 1.1]]),
        lambda s: s.multinomial.mean(4, SHARES.T),
    ],
)
def test_values_are_scipys(call):
    with warnings.catch_warnings(action="ignore"):
        want = call(scipy.stats)
    same(call(gc.stats), want)


def test_values_that_scipy_refuses_and_their_slopes_are_nan():
    normal, dirichlet = gc.stats.multivariate_normal, gc.stats.dirichlet
    for f in [
        lambda t: normal.logpdf(X[0], MEAN, -t * COV),
        lambda t: normal.logpdf(X[0], MEAN, -t * COV, True),
        lambda t: normal.logpdf(X[0], MEAN, -t),
        lambda t: dirichlet.logpdf(SHARES[:, 0], ALPHA - 0.7 * t),
        lambda t: dirichlet.logpdf(SHARES[:, 0] * 1.1 * t, ALPHA),
        lambda t: dirichlet.logpdf([-0.5, 0.5, 1], ALPHA * t),
    ]:
        assert np.isnan(gc.value_and_grad(f)(1.0)).all()


def everything(s, x, t):
    root, shares = ROOT + t * ROOT[::-1], SHARES + t * np.array([[1], [-2], [1]])
    return [
        s.multivariate_normal.logpdf(x, MEAN + t, COV + t * np.tri(3)),
        s.multivariate_normal.logpdf(x, MEAN * t, ALPHA + t),
        s.multivariate_normal.logpdf(x, MEAN, np.eye(3) + t * COV, allow_singular=True),
        s.multivariate_normal.logpdf(x[:, :2] @ root.T, None, root @ root.T, allow_singular=True),
        s.dirichlet.logpdf(shares, ALPHA + t),
        s.dirichlet.logpdf((x.T + 2)[:2] / 9, ALPHA + t),
        s.multinomial.logpmf(COUNTS[:2], 4, shares.T),
    ]


@pytest.mark.parametrize("target", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
def test_batched_with_a_named_size(target):
    x, t, steps = gc.input("x", ("n", 3)), gc.input("t", (2,)), np.array([0, 0.05])
    outputs = gc.vmap(lambda t: everything(gc.stats, x, t))(t)
    expected = zip(*(everything(scipy.stats, X, t) for t in steps), strict=True)
    for got, want in zip(
        gc.compile([x, t], outputs, target=target)(X, steps), expected, strict=True
    ):
        same(got, np.stack(want))


@pytest.mark.parametrize("modes", [("forward",), ("reverse",), THIRD], ids=str)
def test_derivatives(modes):
    """They are those of a polynomial through SciPy's values, also at repeated eigenvalues."""

    def total(s, t):
        return sum(y.sum() for y in everything(s, X, t))

    curve = Chebyshev.interpolate(np.vectorize(lambda t: total(scipy.stats, t)), 10, [-0.01, 0.01])
    got = stacked(lambda t: total(gc.stats, t), modes, gc.grad)(0.0)
    same(got, curve.deriv(len(modes))(0.0), rtol=1e-7)


def test_a_discarded_point_adds_nothing():
    def loss(scale):
        terms = gc.stats.multivariate_normal.logpdf([[1, 1], [np.nan, 0]], cov=scale * np.eye(2))
        return gc.where([True, False], terms, 0).sum()

    same(gc.grad(loss)(2.0), -0.25)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.multivariate_normal.logpdf(X, X, COV), "gc.vmap"),
        (lambda s: s.multivariate_normal.logpdf(X, MEAN, np.eye(2)), "square matrix of its size"),
        (lambda s: s.multivariate_normal.logpdf(X.T, MEAN), "cannot broadcast"),
        (lambda s: s.multivariate_normal.logpdf(X), "points of size 1"),
        (lambda s: s.multivariate_normal(MEAN, sigma=1), "sigma"),
        (lambda s: s.multivariate_normal(MEAN).rvs(), "gc.random"),
        (lambda s: s.multivariate_normal.cdf(X, MEAN), "does not have it"),
        (lambda s: s.dirichlet.pdf(X, ALPHA), "first axis"),
        (lambda s: s.dirichlet.pdf(SHARES, SHARES), "a vector as alpha"),
        (lambda s: s.multinomial.pmf([1, 2], 3, ALPHA), "3 counts"),
    ],
)
def test_errors(call, message):
    with pytest.raises(gc.GraphcError, match=message):
        call(gc.stats)
