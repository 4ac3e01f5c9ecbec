"""`gc.special` against SciPy for values and dtypes, and mpmath for accuracy and derivatives.

Each test is one program, because a CUDA program takes seconds to build.
"""

import functools
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import graphc as gc
from checks import MODES, same, sample, stacked
from special_references import WITH_OWN_TESTS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, NAN = np.inf, np.nan
UNARY = "expit log_expit logit erf erfc ndtr log_ndtr gamma gammaln digamma entr".split()  # noqa: SIM905
POINTS = np.array([-INF, -7.25, -3, -0.4, -0.0, 0, 1e-9, 0.3, 0.5, 0.5001, 1, 2, 4.5, 90, INF, NAN])
ROWS = np.array([[1, 2, 3], [900, 900, -900], [-INF, 0, 9], [-INF] * 3, [1, NAN, 2], [0, -40, -50]])
WEIGHTS = np.array([[1, -2, 0.5], [0, 2, 1], [3, 1, 0], [1, 1, 1], [1, 1, 1], [-1, 0, 0]])


def everything(module, x, rows, weights):
    results = {name: getattr(module, name)(x) for name in UNARY}
    return results | {
        "polygamma": module.polygamma(np.resize([0, 1, 4], len(x)), x).astype(x.dtype),
        "xlogy": module.xlogy(x[:, None], x),
        "xlog1py": module.xlog1py(x[:, None], x),
        "rel_entr": module.rel_entr(x[:, None], x),
        "betaln": module.betaln(abs(weights) + 0.25, weights**2 + 40),
        "logsumexp": module.logsumexp(rows, axis=1),
        "logsumexp of all": module.logsumexp(weights, keepdims=True),
        "weighted": module.logsumexp(rows, 1, weights),
        "signed": np.stack(module.logsumexp(weights, -1, weights, return_sign=True)),
        "softmax": module.softmax(rows, axis=-1),
        "log_softmax": module.log_softmax(rows.T, axis=0),
    }


def test_values_are_scipys(target):
    check_values(target, np.float64)


def test_float32_stays_float32():
    check_values("numpy", np.float32)


def test_every_public_function_has_values_and_derivatives_checked():
    public = {getattr(gc.special, name) for name in gc.special.__all__}
    public -= {getattr(gc.special, name) for name in WITH_OWN_TESTS}
    for names in (everything(special, POINTS, ROWS, WEIGHTS), CURVES):
        assert {getattr(gc.special, name) for name in names if name in gc.special.__all__} == public


def check_values(target, dtype):
    # With axes too long to unroll, which would multiply the code.
    rows, weights = (np.tile(x, (6, 1)) for x in (ROWS, WEIGHTS))
    data = [x.astype(dtype) for x in (np.tile(POINTS, 3), rows, weights)]
    results = gc.jit(functools.partial(everything, gc.special), target=target)(*data)
    for name, want in everything(special, *data).items():
        same(results[name], want, name)


def test_scipys_ufuncs_take_arrays_and_promote_as_on_data():
    for dtype in (np.int32, np.int64, np.float32, np.float64):
        x, data = gc.input("x", (2,), dtype), np.array([1, 2], dtype)
        for name in UNARY:
            assert getattr(special, name)(x).dtype == getattr(special, name)(data).dtype, name
        assert special.xlogy(x, x).dtype == special.xlogy(data, data).dtype
        for name in ("logsumexp", "softmax", "log_softmax"):
            same(getattr(gc.special, name)(data), getattr(special, name)(data), name)


def test_relative_entropy_with_a_ratio_beyond_float32():
    x, y = np.array([[1, 1e-30], [1e-42, 1e30]], np.float32)
    same(gc.special.rel_entr(x, y), special.rel_entr(x, y), atol=0)


def test_empty_sums_and_bad_orders():
    same(gc.special.logsumexp(np.zeros((2, 0)), axis=1), [-INF, -INF])
    with pytest.raises(gc.ShapeError, match=r"softmax: .* must not be empty"):
        gc.special.softmax(np.zeros(0))
    with pytest.raises(gc.RangeError, match="polygamma: expected an order from 0"):
        gc.special.polygamma(-1, 2.0)
    with pytest.raises(gc.ArgumentError, match="static_argnums"):
        gc.jit(gc.special.polygamma)(1, 2.0)


def test_importing_graphc_loads_neither_scipy_nor_sympy():
    code = "import sys, graphc; assert not {'scipy', 'sympy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vector_code_is_within_a_few_ulp(dtype):
    rng = np.random.default_rng(0)
    line = np.concatenate([rng.uniform(-end, end, 40) for end in (1, 3, 9, 27)])
    positive = np.concatenate([rng.uniform(0, 10, 80), 10 ** rng.uniform(-6, 6, 20)])
    positive = positive[abs(positive - 1.46) > 0.1]  # digamma's zero
    cases = [
        (gc.special.erf, mp.erf, line),
        (gc.special.erfc, mp.erfc, line),
        (gc.special.ndtr, mp.ncdf, line),
        (gc.special.log_ndtr, log_ndtr, line),
        (gc.special.gammaln, mp.loggamma, positive),
        (gc.special.digamma, mp.digamma, positive),
        (functools.partial(gc.special.polygamma, 2), functools.partial(mp.psi, 2), positive[::2]),
    ]
    points = [x.astype(dtype) for _, _, x in cases]
    results = gc.jit(lambda xs: [case[0](x) for case, x in zip(cases, xs, strict=True)])(points)
    for (_, exact, _), x, got in zip(cases, points, results, strict=True):
        with mp.workdps(25):
            want = np.array([float(exact(mp.mpf(value))) for value in x.tolist()]).astype(dtype)
        np.testing.assert_array_max_ulp(got, want, 6)


def log_sum(terms):
    return mp.log(mp.fsum(map(mp.exp, terms)))


def moving(t, start):
    return [x + speed * t for x, speed in zip(start, (1.0, -0.5, 2.0), strict=True)]


def along_row(f, start):
    return lambda t: f(gc.stack(moving(t, start)))


S, DOMINANT, TIED = gc.special, (-2.0, 40.0, -7.0), (1.0, 1.0, 0.5)
# A function, the same in mpmath, and points. No derivative is small there but in a tail.
# fmt: off
CURVES = {
    "expit": (S.expit, mp.sigmoid, [-45, 0.3, 45]),
    "log_expit": (S.log_expit, lambda x: mp.log(mp.sigmoid(x)), [-45, 0.3, 45]),
    "logit": (S.logit, lambda x: mp.log(x / (1 - x)), [1e-9, 0.4, 0.9]),
    "erf": (S.erf, mp.erf, [-6, 0.3, 2]),
    "erfc": (S.erfc, mp.erfc, [-6, 0.3, 20]),
    "ndtr": (S.ndtr, mp.ncdf, [-30, 0.3, 7]),
    "log_ndtr": (S.log_ndtr, log_ndtr, [-1e6, -300, -3.01, -2.99, 0, 20]),
    "gammaln": (S.gammaln, lambda x: mp.loggamma(x).real, [-2.3, 1e-3, 1e4]),
    "digamma": (S.digamma, mp.digamma, [-0.7, 2, 50]),
    "polygamma": (lambda x: S.polygamma(2, x), lambda x: mp.psi(2, x), [0.2, 3, 9]),
    "xlogy": (lambda t: S.xlogy(t, 2 + t), lambda t: t * mp.log(2 + t), [-1.5, 0, 3]),
    "xlog1py": (lambda t: S.xlog1py(t, 1 + t), lambda t: t * mp.log(2 + t), [-1.5, 0, 3]),
    "rel_entr": (lambda t: S.rel_entr(t, 2 + t), lambda t: t * mp.log(t / (2 + t)), [1e-9, 0.5, 3]),
    "gamma": (S.gamma, mp.gamma, [-2.3, 0.1, 30]),
    "betaln": (lambda t: S.betaln(t, t * t), lambda t: mp.log(mp.beta(t, t * t)), [0.1, 2, 9]),
    "entr": (S.entr, lambda x: -x * mp.log(x), [1e-9, 0.5, 3]),
    "logsumexp": (along_row(S.logsumexp, DOMINANT), lambda t: log_sum(moving(t, DOMINANT)),
                  [0, 17, 19]),
    "weighted": (lambda t: S.logsumexp(gc.stack([t, 2 * t]), b=gc.stack([t, 3.0])),
                 lambda t: mp.log(t * mp.exp(t) + 3 * mp.exp(2 * t)), [-0.5, 0, 1]),
    "softmax": (along_row(lambda x: S.softmax(x)[1], DOMINANT),
                lambda t: mp.exp(40 - t / 2 - log_sum(moving(t, DOMINANT))), [0, 17, 40]),
    "log_softmax": (along_row(lambda x: S.log_softmax(x)[1], TIED),
                    lambda t: 1 - t / 2 - log_sum(moving(t, TIED)), [-30, 0, 0.5]),
}
# fmt: on


@functools.cache
def exact_derivatives(name):
    _, exact, points = CURVES[name]
    with mp.workdps(45):
        return np.array([list(map(float, mp.diffs(exact, mp.mpf(x), 3)))[1:] for x in points]).T


def test_derivatives_keep_their_relative_accuracy(target):
    stacks = [MODES[:1] * 3, MODES[1:] * 3] if target == "numpy" else [(*MODES[::-1], "forward")]
    stacks = [MODES[:1] * 3] if target == "cuda" else stacks  # the least code to build
    orders = [modes[:k] for modes in stacks for k in (1, 2, 3)]

    def derivatives(xs):
        return {k: [stacked(CURVES[k][0], m, gc.grad)(x) for m in orders] for k, x in xs.items()}

    points = {name: np.resize(np.array(CURVES[name][2], float), 36) for name in CURVES}
    for name, got in gc.jit(gc.vmap(derivatives), target)(points).items():
        want = exact_derivatives(name)
        same(got, np.tile(want, (len(stacks), 36 // want.shape[1])), name, rtol=1e-11, atol=0)


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_impossible_rows_add_nothing(inner, outer):
    def score(t):
        return S.logsumexp(S.logsumexp(ROWS[2:4] + t * t, axis=1))

    same(stacked(score, [inner])(1.5), 3.0)
    same(stacked(score, [inner, outer])(1.5), 2.0)


def test_the_largest_of_many_keeps_its_slope():
    x = (sample((20_000,)) / 100).astype(np.float32)
    same(gc.grad(S.logsumexp)(x), special.softmax(x), atol=0)
