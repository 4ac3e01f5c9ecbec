"""The distributions of one variable: SciPy's values everywhere, and mpmath's derivatives."""

import pickle
import warnings

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import graphc as gc
from checks import MODES, same, stacked

inf, nan = np.inf, np.nan

# Sets of shape parameters: an ordinary one first, then those at edges, then invalid ones.
POSITIVE = [(2.5,), (0.5,), (1,), (2,), (40,), (0,), (-1,), (nan,)]
CONTINUOUS = {
    "beta": [(2.5, 1.5), (0.5, 0.5), (1, 1), (1, 3), (2, 1), (0.01, 30), (0, 1), (1, -1)],
    "cauchy": [()],
    "chi2": POSITIVE,
    "expon": [()],
    "gamma": POSITIVE,
    "halfcauchy": [()],
    "halfnorm": [()],
    "invgamma": POSITIVE,
    "laplace": [()],
    "logistic": [()],
    "lognorm": [(0.7,), (3,), (0,), (-1,)],
    "norm": [()],
    "t": [*POSITIVE, (1.5,), (1e4,), (inf,)],
    "truncnorm": [(-1, 2), (0, inf), (-inf, inf), (-inf, -1), (1, 3), (5, 7), (1, 1), (2, nan)],
    "uniform": [()],
    "weibull_min": POSITIVE[:4] + POSITIVE[5:],
}
DISCRETE = {
    "bernoulli": [(0.3,), (0,), (1,), (-0.1,), (1.1,), (nan,)],
    "binom": [(7, 0.3), (3, 0), (3, 1), (0, 0.5), (40, 0.9), (2.5, 0.5), (-1, 0.5), (3, 2)],
    "geom": [(0.3,), (1,), (0,), (2,)],
    "nbinom": [(2.5, 0.3), (1, 1), (30, 0.9), (0, 0.5), (2, 0), (2, 1.5)],
    "poisson": [(2.5,), (0,), (30,), (-1,), (nan,)],
}
SHAPES = CONTINUOUS | DISCRETE
POINTS = np.array([-inf, -9, -1, -0.05, 0, 1e-9, 0.05, 0.5, 0.875, 1, 2, 3, 6, 7, 20, inf, nan])
LEVELS = np.array([-0.1, 0, 1e-5, 0.1, 0.4, 0.5, 0.8, 0.999, 1, 1.1, nan])
WITHOUT_PPF = ["beta", "binom", "chi2", "gamma", "invgamma", "nbinom", "poisson", "t"]


def methods(name):
    densities = ["pmf", "logpmf"] if name in DISCRETE else ["pdf", "logpdf"]
    quantiles = [] if name in WITHOUT_PPF else ["ppf", "isf"]
    return [*densities, "cdf", "sf", "logcdf", "logsf", *quantiles]


def everything(stats, name, x, q, *parameters):
    family = getattr(stats, name)
    results = {
        m: getattr(family, m)(q if m in ("ppf", "isf") else x, *parameters) for m in methods(name)
    }
    return results | {m: getattr(family, m)(*parameters) for m in ("mean", "var", "std")}


def grid(name):
    """Every point with every set of shapes, in the standard place, another, and invalid ones."""
    places = [(0,), (-2,)] if name in DISCRETE else [(0, 1), (-1, 2), (0, 0), (0, -1)]
    rows = np.array([(*shapes, *place) for shapes in SHAPES[name] for place in places], float)
    return POINTS[:, None], LEVELS[:, None], *rows.T


def scipy_one_by_one(name, x, q, *parameters):
    """Some of SciPy's methods cannot mix valid and invalid parameters in a call."""
    with warnings.catch_warnings(action="ignore"):
        columns = [
            everything(scipy.stats, name, x[:, 0], q[:, 0], *row)
            for row in zip(*parameters, strict=True)
        ]
    return {m: np.stack([column[m] for column in columns], -1).astype(float) for m in columns[0]}


def compare(name, got):
    wanted = scipy_one_by_one(name, *grid(name))
    # SciPy's logcdf is 0 above the support even for invalid parameters, and loses digits over a
    # narrow interval. Its quantiles of geom(1) lie outside the support.
    wanted["logcdf"][np.isnan(wanted["cdf"])] = nan
    is_inside = np.isfinite(wanted[methods(name)[1]]) & (POINTS[:, None] != 0)
    if name == "geom":
        for method in ("ppf", "isf"):
            wanted[method][2:8, 2:4] += 1
    for method, want in wanted.items():
        if method in ("logcdf", "logsf"):  # they go on where SciPy's underflow: see `test_tails`
            want = np.where((want == -inf) & (got[method] < -700) & is_inside, got[method], want)
        rtol = 1e-7 if (name, method) == ("truncnorm", "logcdf") else 1e-9
        same(got[method], want, f"{name}.{method}", rtol=rtol, atol=1e-15)


@pytest.mark.parametrize("name", SHAPES)
def test_values_are_scipys(name):
    compare(name, everything(gc.stats, name, *grid(name)))


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_compiled_values_are_scipys(target, name):
    compiled = gc.jit(lambda *xs: everything(gc.stats, name, *xs), target=target)
    compare(name, compiled(*grid(name)))


def censored(stats, p, x):
    terms = stats.weibull_min.logsf(x, p[0], scale=p[1]) + stats.t(p[0], 0, p[1]).logpdf(x)
    return (terms + stats.poisson.logpmf(np.floor(x), p[1]) + stats.norm.logcdf(x, p[0])).sum()


@pytest.mark.parametrize("target", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
def test_batched_with_a_named_size_and_from_float32(target):
    p, x = np.float32([[1.5, 2], [0.5, 3]]), np.float32([0.5, 1.25, 4])
    inputs = [gc.input("p", p.shape, p.dtype), gc.input("x", ("n",), x.dtype)]
    totals = gc.vmap(lambda p: censored(gc.stats, p, inputs[1]))(inputs[0])
    want = [censored(scipy.stats, row, np.float64(x)) for row in np.float64(p)]
    same(gc.compile(inputs, totals, target=target)(p, x), want)


def test_ways_of_calling():
    x = pd.Series([0.5, 2.0])
    for call in [
        lambda s: s.gamma.logpdf(x=x, a=2, scale=3),
        lambda s: s.gamma(2, scale=3).pdf(x=[[1], [2]]),
        lambda s: s.truncnorm(b=2, a=[-1, 0], loc=1).mean(),
        lambda s: s.poisson(mu=2).logpmf(k=np.arange(3)),
        lambda s: s.binom.pmf(True, 3, p=0.5, loc=-1),
        lambda s: s.norm.mean([1, 2], [[1], [3]]),
        lambda s: s.norm(np.float32(1)).logpdf(np.float32(2)),
        lambda s: s.lognorm(0.5).interval(0.9),
        lambda s: s.expon.median(scale=2),
        lambda s: s.uniform(1, 2).support(),
        lambda s: [getattr(s, name)(1, 2).entropy() for name in SHAPES if SHAPES[name] == [()]],
        lambda s: [s.lognorm.entropy(0.5), s.bernoulli.entropy(0.3)],
    ]:
        same(call(gc.stats), call(scipy.stats))
    assert type(gc.stats.norm.pdf(0)) is np.float64


def test_a_frozen_distribution_is_a_tree():
    frozen = pickle.loads(pickle.dumps(gc.stats.norm(1.0, scale=2.0)))
    slopes = gc.grad(lambda d: d.logpdf(5.0))(frozen)
    same([slopes.args[0], slopes.kwds["scale"]], [1.0, 1.5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.norm.rvs(size=3), "norm.rvs: .*gc.random"),
        (lambda s: s.norm(0, 1).rvs(3), "norm.rvs: .*gc.random"),
        (lambda s: s.gamma.fit([1, 2]), "gamma.fit: .*gc.optim.minimize"),
        (lambda s: s.gamma.ppf(0.5, 2), "gamma.ppf: .*gc.solvers.root"),
        (lambda s: s.gamma.pdf(1), "gamma.pdf: .*'a'"),
        (lambda s: s.poisson(1, scale=2), "poisson: .*'scale'"),
        (lambda s: s.norm().pdf(1, 2), "frozen"),
        (lambda s: s.norm.pdf([1, 2], [1, 2, 3]), "norm.pdf: cannot broadcast"),
    ],
)
def test_errors(call, message):
    with pytest.raises(gc.GraphcError, match=message):
        call(gc.stats)


def upper_beta(a, b, x):
    return mp.betainc(b, a, 0, 1 - x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def student_sf(x, df):
    """By a series that is smooth at 0, or by the tail."""
    if abs(x) > 1:
        tail = mp.betainc(df / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2
        return tail if x > 0 else 1 - tail
    series = mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -x * x / df)
    return 0.5 - x * series / mp.sqrt(df) / mp.beta(df / 2, 0.5)


# The survival function of each standard form, from which all else follows.
SURVIVAL = {
    "beta": lambda x, a, b: upper_beta(a, b, x),
    "cauchy": lambda x: mp.atan2(1, x) / mp.pi,
    "chi2": lambda x, df: upper_gamma(df / 2, x / 2),
    "expon": lambda x: mp.exp(-x),
    "gamma": lambda x, a: upper_gamma(a, x),
    "halfcauchy": lambda x: 2 * mp.atan2(1, x) / mp.pi,
    "halfnorm": lambda x: 2 * mp.ncdf(-x),
    "invgamma": lambda x, a: mp.gammainc(a, 0, 1 / x, regularized=True),
    "laplace": lambda x: mp.exp(-x) / 2 if x > 0 else 1 - mp.exp(x) / 2,
    "logistic": lambda x: 1 / (1 + mp.exp(x)),
    "lognorm": lambda x, s: mp.ncdf(-mp.log(x) / s),
    "norm": lambda x: mp.ncdf(-x),
    "t": student_sf,
    "truncnorm": lambda x, a, b: (mp.ncdf(-x) - mp.ncdf(-b)) / (mp.ncdf(-a) - mp.ncdf(-b)),
    "uniform": lambda x: 1 - x,
    "weibull_min": lambda x, c: mp.exp(-(x**c)),
    "bernoulli": lambda k, p: 1 if k < 0 else p if k < 1 else 0,
    "binom": lambda k, n, p: 1 if k < 0 else upper_beta(n - k, k + 1, 1 - p),
    "geom": lambda k, p: (1 - p) ** k,
    "nbinom": lambda k, n, p: 1 if k < 0 else upper_beta(n, k + 1, p),
    "poisson": lambda k, mu: 1 if k < 0 else mp.gammainc(k + 1, 0, mu, regularized=True),
}


def exact(name, method, x, *parameters):
    def sf(x):
        if name in DISCRETE:
            return SURVIVAL[name](x, *parameters)
        *shapes, loc, scale = parameters
        return SURVIVAL[name]((x - loc) / scale, *shapes)

    if method in ("ppf", "isf"):
        start = getattr(getattr(scipy.stats, name), method)(*map(float, (x, *parameters)))
        return mp.findroot(
            lambda y: sf(y) - (x if method == "isf" else 1 - x), (start, start + 1e-6)
        )
    value = {
        "pdf": lambda: -mp.diff(sf, x),
        "pmf": lambda: sf(x - 1) - sf(x),
        "cdf": lambda: 1 - sf(x),
        "sf": lambda: sf(x),
    }[method.removeprefix("log")]()
    return mp.log(value) if method.startswith("log") else value


def check_to_third_order(name, chosen, x, shapes):
    """Along a line on which all that is continuous moves."""

    def arguments(t):
        moved = [s + t / (k + 2) if (name, k) != ("binom", 0) else s for k, s in enumerate(shapes)]
        return (x, *moved) if name in DISCRETE else (x + t, *moved, t / 3, 1 + t / 5)

    def f(t):
        return gc.stack([getattr(getattr(gc.stats, name), m)(*arguments(t)) for m in chosen])

    with mp.workdps(30):
        series = [mp.diffs(lambda t, m=m: exact(name, m, *arguments(t)), 0, 3) for m in chosen]
        want = np.array([list(terms) for terms in series], float).T
    for modes in [(), *zip(MODES), ("reverse", "forward"), ("forward", "reverse", "forward")]:
        same(stacked(f, modes)(0.0), want[len(modes)], f"{name} {modes} {chosen}", rtol=1e-8)


def ordinary_point(name):
    return 0.4 if name in CONTINUOUS else 0 if name == "bernoulli" else 2


@pytest.mark.parametrize("name", ["lognorm", "poisson"])
def test_derivatives_of_the_log_density(name):
    check_to_third_order(name, methods(name)[1:2], ordinary_point(name), SHAPES[name][0])


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_derivatives_of_every_method(name):
    chosen = methods(name)[: 6 if name in DISCRETE else None]
    check_to_third_order(name, chosen, ordinary_point(name), SHAPES[name][0])


@pytest.mark.parametrize(
    ("name", "chosen", "x", "shapes"),
    [
        ("logistic", ["logpdf", "logcdf"], 0.0, ()),
        ("cauchy", ["logpdf", "sf"], 0.0, ()),
        pytest.param("t", ["cdf", "logsf"], 0.0, (2.5,), marks=pytest.mark.slow),
        pytest.param("t", ["cdf"], 0.1, (2.5,), marks=pytest.mark.slow),
        pytest.param("t", ["cdf", "logsf"], 6.0, (2.5,), marks=pytest.mark.slow),
        pytest.param("t", ["logsf"], 200.0, (400,), marks=pytest.mark.slow),
        pytest.param("gamma", ["logsf"], 900.0, (2.5,), marks=pytest.mark.slow),
        pytest.param("truncnorm", ["logpdf", "ppf"], 0.4, (0, inf), marks=pytest.mark.slow),
    ],
)
def test_derivatives_where_formulas_change(name, chosen, x, shapes):
    check_to_third_order(name, chosen, x, shapes)


@pytest.mark.slow
def test_tails():
    cases = [
        *[(name, x, ()) for name in ("norm", "laplace", "logistic") for x in (-35, 35, 900)],
        *[("halfnorm", x, ()) for x in (1e-30, 50)],
        *[("cauchy", x, ()) for x in (-1e30, 1e200)],
        *[(name, x, (2.5,)) for name in ("gamma", "chi2", "invgamma") for x in (0.01, 200)],
        *[("t", x, (df,)) for x, df in ((1e30, 2.5), (-9, 300), (1e-9, 3))],
        *[("truncnorm", x, (50, 60)) for x in (50.001, 52)],
        ("beta", 1e-20, (0.01, 3)),
        ("expon", 1e-30, ()),
        ("lognorm", 1e30, (0.5,)),
        ("weibull_min", 40, (2.5,)),
    ]
    cases = [(name, x, (*shapes, 0, 1)) for name, x, shapes in cases]
    cases += [("poisson", 60, (2,)), ("binom", 0, (90, 0.7)), ("nbinom", 300, (2, 0.5))]
    with mp.workdps(300):
        for name, x, parameters in cases:
            for method in ("logcdf", "logsf"):
                want = float(exact(name, method, *map(mp.mpf, (x, *parameters))))
                got = getattr(getattr(gc.stats, name), method)(x, *parameters)
                same(got, want, f"{name}.{method}({x})", rtol=1e-10, atol=1e-280)
    for bounds in [(50, 60), (-inf, -80)]:
        same(gc.stats.truncnorm.ppf(0.3, *bounds), scipy.stats.truncnorm.ppf(0.3, *bounds))


def test_tails_that_underflow():
    def lower_gamma(a, x):
        return mp.gammainc(a, 0, x, regularized=True)

    s = gc.stats
    with mp.workdps(30):
        cases = [
            (s.gamma.logsf(900, 2.5), upper_gamma(2.5, 900)),
            (s.chi2.logsf(27_000, 20_000), upper_gamma(10_000, 13_500)),
            (s.poisson.logsf(9_999, 7_200), lower_gamma(10_000, 7_200)),
            (s.binom.logsf(899, 999, 0.25), upper_beta(100, 900, 0.75)),
            (s.beta.logsf(0.5, 2.5, 3000), upper_beta(2.5, 3000, 0.5)),
            (s.t.logcdf(-200, 400), student_sf(mp.mpf(200), 400)),
            (s.weibull_min.logcdf(1e-200, 3), mp.mpf(1e-200) ** 3),
        ]
        for k, (got, want) in enumerate(cases):
            same(got, float(mp.log(want)), str(k), rtol=1e-12)


def test_t_keeps_its_digits_with_many_degrees_of_freedom():
    same(gc.stats.t.cdf(-5, 1e12), scipy.stats.t.cdf(-5, 1e12), atol=0)


@pytest.mark.parametrize("mode", MODES)
def test_slopes_at_the_edges(mode):
    s, tail = gc.stats, scipy.stats.norm.pdf(1) / scipy.stats.norm.sf(-1)
    cases = [
        (lambda p: s.binom.logpmf(0, 3, p), 0.0, -3),
        (lambda p: s.binom.logpmf(3, 3, p), 1.0, 3),
        (lambda p: s.bernoulli.pmf(1, p) + s.bernoulli.logpmf(0, p), 0.0, 0),
        (lambda mu: s.poisson.logpmf(0, mu), 0.0, -1),
        (lambda scale: s.gamma.logpdf(0, 1, scale=scale), 2.0, -0.5),
        (lambda x: s.beta.logpdf(x, 1, 3), 0.0, -2),
        (lambda q: s.expon.ppf(q), 0.0, 1),
        (lambda x: s.t.cdf(x, 1), 0.0, 1 / np.pi),
        # Outside the support, and at an infinite bound, nothing moves.
        (
            lambda a: s.gamma.pdf(-1, a, scale=a) + s.lognorm.cdf(0, a) + s.t.sf(inf, a, 0, a),
            2.0,
            0,
        ),
        (lambda a: s.norm.logcdf(inf, a, a) + s.poisson.pmf(0.5, a), 2.0, 0),
        (lambda a: np.logaddexp(s.lognorm.logpdf(-1, a), a), 2.0, 1),
        (lambda a: s.truncnorm.logpdf(1, -1 / a, inf / a, 1, a), 1.0, tail - 1),
        # Nor does what is discarded, though it is invalid.
        (
            lambda a: gc.where(
                [1, 0, 0], s.expon.logpdf([2, nan, 1], 0, a * np.array([1, 1, -1])), 0
            ).sum(),
            1.0,
            1,
        ),
    ]
    for k, (f, x, want) in enumerate(cases):
        same(gc.grad(f, mode=mode)(x), float(want), str(k))
    undefined = [
        (lambda scale: s.norm.cdf(1, 0, scale), -1.0),
        (lambda a: s.gamma.pdf(-1, a), -0.5),
        (lambda p: s.bernoulli.pmf(1, p), 2.0),
        (lambda x: s.gamma.pdf(x, 0.5), 0.0),
    ]
    for k, (f, x) in enumerate(undefined):
        assert not np.isfinite(gc.grad(f, mode=mode)(x)), k
    for k, (f, want) in enumerate(
        [(lambda x: s.gamma.pdf(x, 2), 1), (lambda mu: s.poisson.pmf(1, mu), 1)]
    ):
        got = gc.grad(f, mode=mode)(0.0)
        assert got == want or not np.isfinite(got), k
