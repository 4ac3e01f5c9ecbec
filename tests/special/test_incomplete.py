"""The incomplete gamma and beta functions, and their derivatives in every argument."""

import functools
import itertools
import math

import numpy as np
import pytest
from scipy import special

import graphc as gc
from checks import MODES, same
from special_references import INCOMPLETE, incomplete
from standalone import STRICT, build_standalone, require

S, INF = gc.special, math.inf
# fmt: off
GAMMA_POINTS = [
    (1e-12, 1e-9), (1e-12, 0.9), (1e-12, 3), (0.3, 1e-40), (0.99, 1.9), (0.5, 1.6), (1, 0.4),
    (2, 1e-9), (2.5, 2), (7.5, 600), (40, 1e-3), (300, 290), (1e6, 1.0004e6), (1e6, 0.98e6),
]
BETA_POINTS = [
    (1e-9, 1e-12, 0.3), (1e-9, 40, 0.01), (1e-9, 40, 0.2), (0.5, 50, 0.02), (0.9, 0.2, 0.55),
    (2.25, 3, 1e-9), (2.5, 1.5, 0.3), (7, 1e-6, 0.6), (30, 0.5, 1 - 1e-12), (3, 1e12, 5e-12),
    (200, 300, 0.03), (1e6, 2e6, 0.3335), (1e6, 3e3, 0.996),
]
# fmt: on
POINTS = {"gamma": GAMMA_POINTS, "beta": BETA_POINTS}


def all_orders(count, highest):
    return [x for x in itertools.product(range(highest + 1), repeat=count) if sum(x) <= highest]


def derivative(f, orders, mode="reverse"):
    for place, order in enumerate(orders):
        for _ in range(order):
            f = gc.grad(f, place, mode=mode)
    return f


def check(name, orders, target, dtype=np.float64, mode="reverse", part=slice(None)):
    """Of the lower tail at those orders, and of the upper one at the first two."""
    functions, points = [getattr(S, each) for each in INCOMPLETE[name]], POINTS[name]
    columns = np.array(points[part], dtype).T
    columns = columns[:, (columns[-1] != 1) & (columns[-1] > 1e-30 * (dtype == np.float32))]
    cases = [(each, False) for each in orders] + [(each, True) for each in orders[:2]]

    def everything(*point):
        return [derivative(functions[upper], each, mode)(*point) for each, upper in cases]

    results = gc.jit(gc.vmap(everything), target)(*columns)
    for (each, upper), got in zip(cases, results, strict=True):
        want = [incomplete(tuple(point), each, upper) for point in columns.T.tolist()]
        rtol = 3e-6 if dtype == np.float32 else 2e-11 if any(each) else 2e-12
        with np.errstate(over="ignore"):
            same(got, np.array(want, dtype), f"{each}, {upper}", rtol, np.finfo(dtype).tiny)


def test_values_and_first_derivatives():
    check("gamma", all_orders(2, 1), "numpy")
    check("beta", all_orders(3, 1), "numpy", part=slice(-2))


def test_third_derivatives():
    check("gamma", [(3, 0), (0, 3), (1, 2)], "numpy", part=slice(5, 9, 3))
    check("beta", [(0, 3, 0), (1, 1, 1), (0, 0, 3)], "numpy", part=slice(3, 7, 3))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_derivative_on_every_target(target, dtype):
    check("gamma", [*all_orders(2, 3), (6, 0)], target, dtype, "forward")
    check("beta", all_orders(3, 3 if target == "numpy" else 2), target, dtype, "forward")


def test_edges_are_scipys():
    shapes = [-1, 0, 1e-9, 0.5, 1, 3, 90, INF, np.nan]
    a, x = np.meshgrid(shapes, [*shapes, -INF, 1e300])
    for name in ("gammainc", "gammaincc"):
        same(getattr(S, name)(a, x), getattr(special, name)(a, x), name, atol=0)
    a, b, x = np.meshgrid(shapes, shapes, [-0.1, 0, 0.3, 1, 1.1, np.nan])
    for name in ("betainc", "betaincc"):
        same(getattr(S, name)(a, b, x), getattr(special, name)(a, b, x), name, atol=0)


def test_huge_parameters_give_the_normal_limit():
    a, z = 2.0 ** np.array([[80], [100]]), np.array([-20, -1, 0, 0.5, 3])
    same(S.gammainc(a, a + z * np.sqrt(a)), special.ndtr(z + 0 * a), rtol=1e-8, atol=0)
    same(S.gammainc(1e300, np.array([1, 0.99e300, 1e300, 1.01e300])), [0, 0, 0.5, 1])
    same(S.betainc(1e300, 1e300, np.array([1e-300, 0.49, 0.5, 0.51])), [0, 0, 0.5, 1])
    same(S.betainc(2.5, 1e300, 2e-300), special.gammainc(2.5, 2))
    same(S.betaincc(1e-30, 1e300, 1e-300), 1e-30 * special.exp1(1), atol=0)


@pytest.mark.parametrize("mode", MODES)
def test_derivatives_at_the_ends(mode):
    def series(f, x):
        return [derivative(f, [k], mode)(x) for k in (1, 2, 3)]

    same(series(lambda x: S.gammainc(1, x), 0.0), [1.0, -1, 1])  # 1 - exp(-x)
    same(series(lambda x: S.gammainc(3, x), 0.0), [0.0, 0, 1])
    same(series(lambda x: S.betainc(2, 2, x), 1.0), [0.0, -6, -12])  # 3 x**2 - 2 x**3
    same(series(lambda a: S.gammainc(a + 2, 0 * a) + S.betainc(a, a, 1), 1.5), [0.0, 0, 0])
    same(series(lambda scale: S.gammaincc(scale, INF / scale), 2.0), [0.0, 0, 0])
    same(gc.grad(S.gammaincc, mode=mode)(0.0, 2.0), special.exp1(2))
    same(gc.grad(S.gammainc, 1, mode=mode)(0.5, 0.0), INF)
    assert np.isnan(gc.grad(S.betainc, (0, 1, 2), mode=mode)(1.0, 2.0, 1.5)).all()


def test_a_function_of_a_length_is_smooth_at_zero():
    """`gammainc(1, r**2) cos(r)` starts as `r**2`."""

    def f(x):
        r = np.linalg.norm(x, axis=-1)
        return np.sum(S.gammainc(1, r * r) * np.cos(r))

    same(gc.hessian(f)(np.zeros((2, 1, 2))).reshape(4, 4), 2 * np.eye(4))


@pytest.mark.slow
def test_exported_c(tmp_path):
    def results(module, a, x):
        return [module.gammainc(a, x), module.betaincc(a, a + x, x), module.j1(a), module.ndtri(x)]

    data = np.linspace(0.1, 30, 37), np.linspace(0.01, 0.9, 37)
    compiled = gc.jit(functools.partial(results, S), "numpy").compile(*data)
    require("gcc")
    run = build_standalone(compiled, tmp_path, ["gcc", "-O2", *STRICT], [])
    same(run(*data), results(special, *data), atol=0)


def test_a_likelihood_and_its_gradient_are_one_kernel_of_any_length():
    a, x = gc.input("a", "n"), gc.input("x", "n")
    terms = np.log(special.gammaincc(a, x))
    compiled = gc.compile([a, x], [terms, gc.tangent(terms, a, np.ones_like(a))])
    assert "Regions: 1 kernel," in compiled.explain()
    data = np.linspace(0.1, 9, 7)
    tail = special.gammaincc(2.5, data)
    slopes = [incomplete((2.5, x), (1, 0), True) for x in data.tolist()]
    same(compiled(np.full(7, 2.5), data), [np.log(tail), slopes / tail])
