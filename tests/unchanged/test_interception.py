"""However a name was reached, a trace follows it; nothing else sees a change."""

import builtins
import functools
import math
import random
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.special
import scipy.stats
from numpy import exp, float64, zeros
from numpy.random import RandomState, normal
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import norm

import graphc as gc

X = np.array([0.5, -1.5, 2.0])
PRIOR = norm(1, 2)
LOGPDF = norm.logpdf
JOINT = scipy.stats.multivariate_normal(X, np.diag([1.0, 2.0, 3.0]))
OF_ROWS = functools.partial(logsumexp, axis=0)
TABLE = {"links": [(logsumexp, 2)]}


def jit(f):
    return gc.jit(f, target="numpy")


class Model:
    reduce = staticmethod(logsumexp)

    def __init__(self):
        self.start, self.make = np.ones(3), np.array

    def __call__(self, x):
        state = self.start.copy()
        state[1:] = self.make([x[0], x[1]])
        return self.reduce(state)


def with_imports(x):
    import scipy.linalg as la
    from numpy import array
    from scipy.special import softmax

    return la.norm(softmax(array([x[0], x[1]])))


def filled(x):
    y = zeros(3)
    y[1:] = exp([x[0], x[1]])
    return y


@pytest.mark.parametrize(
    "f",
    [
        logsumexp,
        LOGPDF,
        PRIOR.logpdf,
        Model(),
        with_imports,
        filled,
        lambda x: logsumexp(x) + scipy.special.logsumexp([x[0], 1]),
        lambda x: PRIOR.logpdf(x) + LOGPDF(1.0, x) + JOINT.logpdf(x) + norm(x, 2).cdf(1),
        lambda x: scipy.stats.multivariate_normal(x, 2).logpdf(X),
        lambda x: OF_ROWS(x) + TABLE["links"][0][0](x),
        lambda x: float64(x[0]) * np.ones(2, float64).astype(float64) * (x.dtype == float64),
        lambda x, f=logsumexp: f(x),
        lambda x: getattr(scipy.special, "log" + "sumexp")(x),
        lambda x: list(map(np.asarray, [x, [x[0], 1, 2]])),
    ],
)
def test_each_way_to_a_name(f):
    assert_allclose(jit(f)(X), f(X), rtol=1e-13)


def test_scipy_is_imported_only_by_the_user():
    program = """if True:
        import sys, graphc as gc
        assert gc.grad(lambda x: x * x)(1.0) == 2 and "scipy" not in sys.modules
        def f(x):
            from scipy.special import logsumexp
            return logsumexp([x, 0])
        assert gc.grad(f)(0.0) == 0.5
        assert type(sys.modules["scipy.special"]) is type(sys)
        import scipy
        assert gc.grad(lambda x: scipy.integrate.trapezoid([x, x]))(1.0) == 1
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def libraries():
    modules = np, np.random, math, scipy.special, scipy.stats
    return (
        np.zeros,
        np.array,
        scipy.special.logsumexp,
        norm.logpdf,
        [vars(x).copy() for x in modules],
    )


def everything():
    classes = [dict(vars(x)) for x in (*type(norm).__mro__, type(PRIOR).__base__, np.vectorize)]
    own = {name: id(x) for name, x in globals().items()}
    return libraries(), type(np), builtins.__import__, classes, own


def test_all_is_restored_even_after_an_error():
    before = everything()
    jit(lambda x: filled(x) + PRIOR.logpdf(max(x[0], 0)) + X)(X)
    assert everything() == before
    with pytest.raises(ZeroDivisionError):
        jit(lambda x: gc.grad(lambda y: filled(y) + 1 / 0)(x))(X)
    assert everything() == before


def test_classes_and_ufuncs_are_themselves_unless_they_are_called():
    def f(x):
        return x, (np.float64, np.add, type(np.float32(1)), np.dtype(float), float(np.ones(())))

    found = gc.grad(f, has_aux=True)(1.0)[1]
    assert list(map(id, found[:3])) == list(map(id, (np.float64, np.add, np.float32)))
    assert found[3:] == (np.float64, 1)


@pytest.mark.parametrize("link", [np.exp, np.sum, logsumexp])
def test_a_function_can_be_told_by_its_identity(link):
    def f(x, given):
        found = [link is np.exp, link is np.sum, given is logsumexp, given == np.sum]
        return np.dot(found, [1, 2, 4, 8]) * x

    assert gc.grad(f)(1.0, link) == f(1.0, link)


def test_other_threads_see_no_change():
    before, traces, seen = libraries(), [], []
    other = jit(lambda x: traces.append(1) or filled(x) + max(X))
    other(X), other(X)
    count = len(traces)

    def elsewhere():
        seen.extend([libraries(), np.random.rand(), np.zeros(2), zeros(2), X.copy(), other(X)])

    with ThreadPoolExecutor(1) as pool:
        gc.vmap(lambda x: pool.submit(elsewhere).result() or x)(X)
    assert seen[0] == before and set(map(type, seen[2:])) == {np.ndarray}
    assert len(traces) == count


def test_other_threads_find_the_very_same_function():
    original = np.zeros
    with ThreadPoolExecutor(1) as pool:
        assert gc.grad(lambda x: x * pool.submit(lambda: np.zeros is original).result())(1.0) == 1


def test_a_trace_outlasts_one_in_another_thread():
    before, both, first_is_over = everything(), threading.Barrier(2, timeout=30), threading.Event()

    def f(x, is_first):
        both.wait()
        assert is_first or first_is_over.wait(30)
        return np.sum(filled(x))

    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(gc.grad(f), X, False)
        first = gc.grad(f)(X, True)
        first_is_over.set()
    assert_allclose([first, second.result()], [[*np.exp(X[:2]), 0]] * 2)
    assert everything() == before


def test_scipys_names_do_not_make_jit_trace_again():
    traces = []
    f = jit(lambda x: traces.append(1) or PRIOR.logpdf(float(x[0])) + norm.pdf(x) + Model()(x))
    f(X), f(X), f(X), f(X)
    assert len(traces) <= 2


def test_the_guard_follows_what_was_rebound():
    traces, state = [], types.SimpleNamespace(data=np.ones(3), reduce=logsumexp)
    f = jit(lambda x: traces.append(1) or state.reduce(state.data.copy() * x))
    f(X), f(X)
    count = len(traces)
    assert_allclose(f(X), logsumexp(X))
    assert len(traces) == count
    state.data[0], state.reduce = 3, np.sum
    assert f(X) == 2


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (
            lambda x: scipy.integrate.odeint(lambda y, t: x * y, 1, [0, 1]),
            "integrate.odeint.*gc.solvers.odeint",
        ),
        (
            lambda x: scipy.integrate.solve_ivp(lambda t, y: y, (0, 1), [x]),
            "solve_ivp.*gc.solvers.odeint",
        ),
        (lambda x: scipy.integrate.quad(np.sin, 0, x), "scipy.integrate.quad.*simpson"),
        (lambda x: brentq(lambda y: y - x, 0, 9), "scipy.optimize.brentq.*gc.solvers.root"),
        (
            lambda x: scipy.optimize.minimize(lambda y: (y[0] - x) ** 2, [0]),
            "optimize.minimize.*argmin",
        ),
        (
            lambda x: scipy.interpolate.CubicSpline([0, 1], [0, 1])(x),
            "interpolate.CubicSpline.*interp",
        ),
        (lambda x: scipy.ndimage.median_filter(x * X, 1), "ndimage.median_filter.*convolve"),
        (lambda x: scipy.linalg.schur(x * np.eye(2)), "scipy.linalg.schur.*eigh"),
        (lambda x: scipy.linalg.qr(x * np.eye(2), pivoting=True), "scipy.linalg.qr.*pivoting"),
        (lambda x: scipy.special.struve(1, x), "scipy.special.struve.*gc.special"),
        (
            lambda x: scipy.stats.levy_stable.logpdf(x, 1, 0),
            "scipy.stats.levy_stable.logpdf.*gc.stats",
        ),
        (lambda x: scipy.stats.rankdata(x * X), "scipy.stats.rankdata.*gc.stats"),
        (lambda x: np.unique([x, x]), "numpy.unique.*gc.sort"),
        (lambda x: np.ma.masked_less(x * X, 0), r"numpy.ma.*gc.where"),
        (lambda x: math.nextafter(x, 1), "math.nextafter"),
    ],
)
def test_what_cannot_be_traced_is_named(f, message):
    with pytest.raises(gc.GraphcError, match=f"{message}.*\n  at test_interception.py"):
        gc.grad(f)(1.0)


def test_scipys_own_errors_are_left_alone():
    with pytest.raises(ValueError, match="different signs"):
        gc.grad(lambda x: x * brentq(np.exp, 0, 1))(1.0)


RNG, STATE, PYTHONS = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
REPEATERS = {
    "jit": lambda f: jit(f)(1.0),
    "vmap": lambda f: gc.vmap(f)(X),
    "scan": lambda f: gc.scan(lambda c, _: (f(c), None), 1.0, length=2),
    "while_loop": lambda f: gc.while_loop(lambda c: c < 0, f, 1.0),
    "fori_loop": lambda f: gc.fori_loop(0, 2, lambda i, c: gc.grad(f)(c), 1.0),
}


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * np.random.rand(),
        lambda x: x * normal(),
        lambda x: x * RNG.normal(),
        lambda x: x * STATE.rand(),
        lambda x: x * PYTHONS.random(),
        lambda x: x * random.gauss(0, 1),
        lambda x: x * np.random.default_rng().normal(),
        lambda x: x * np.random.Generator(np.random.PCG64()).normal(),
        lambda x: x * RandomState().rand(),
        lambda x: x * norm.rvs(),
        lambda x: x * PRIOR.rvs(random_state=RNG),
        lambda x: x * JOINT.rvs()[0],
        lambda x: x * scipy.stats.gaussian_kde(X).resample(1)[0, 0],
        lambda x: x * scipy.stats.Normal().sample(),
        lambda x: x * scipy.sparse.random(2, 2, 1.0).sum(),
    ],
)
def test_a_draw_that_would_be_frozen_is_refused(f):
    for name, repeat in REPEATERS.items():
        with pytest.raises(gc.TracingError, match=f"^{name}: .*gc.random"):
            repeat(f)
    assert gc.grad(f)(1.0) != gc.grad(f)(1.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * np.random.default_rng(1).normal(),
        lambda x: np.random.seed(1) or x * np.random.rand() * norm.rvs(),
        lambda x: x * random.Random(1).random() * norm.rvs(random_state=1),
        lambda x: np.random.default_rng() and RNG and x,
        lambda x: np.random.default_rng(1).normal(x, [1, x], (3, 2)).sum(),
        lambda x: np.random.default_rng(1).uniform(high=x) + np.random.RandomState(1).normal(x),
        lambda x: np.random.seed(1) or np.random.uniform(-x, x, size=2).__iadd__(x)[1],
        lambda x: np.random.default_rng(1).random(2).__iadd__(x)[1],
    ],
)
def test_a_draw_that_is_seeded_inside_is_a_constant(f):
    assert_allclose(jit(f)(2.0), f(2.0), rtol=1e-14)


def test_a_seeded_generator_must_not_outlive_the_call():
    class Model:
        @functools.cached_property
        def rng(self):
            return np.random.default_rng(0)

    model = Model()
    with pytest.raises(gc.TracingError, match=r"gc\.random"):
        jit(lambda x: x + model.rng.normal())(1.0)


def test_a_library_is_imported_for_a_list_of_arrays():
    text = "import numpy as np, graphc; print(graphc.grad(lambda x: np.linalg.norm([x, 4]))(3.0))"
    assert float(subprocess.check_output([sys.executable, "-c", text])) == pytest.approx(0.6)


@pytest.mark.parametrize("make", [np.random.default_rng, lambda k: np.random.seed(k) or np.random])
def test_a_seed_outside_a_loop_does_not_serve_its_body(make):
    def f(x):
        rng = make(0)
        return gc.fori_loop(0, 3, lambda i, c: c + rng.normal(), x)

    with pytest.raises(gc.TracingError, match=r"^fori_loop: .*gc\.random"):
        jit(f)(1.0)
