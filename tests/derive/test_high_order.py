"""High derivatives: their values against mpmath and SymPy, and what they cost in nodes."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

import graphc as gc
from graphc import ir, simplify
from graphc.ir import limits
from networks import network, parameters

RNG = np.random.default_rng(0)
ACTIVATIONS = {
    "tanh": (gc.tanh, mp.tanh),
    "sin": (gc.sin, mp.sin),
    "softplus": (gc.nn.softplus, lambda x: mp.log1p(mp.exp(x))),
    "silu": (lambda x: x * gc.nn.sigmoid(x), lambda x: x / (1 + mp.exp(-x))),
    "arctan": (gc.arctan, mp.atan),
    "root": (lambda x: x / gc.sqrt(1 + x * x), lambda x: x / mp.sqrt(1 + x * x)),
}


def under_vmap(f, order):
    def scalar(x):
        return f(x[None])[0]

    for _ in range(order):
        scalar = gc.grad(scalar)
    return gc.vmap(scalar)


def of_a_sum(f, order):
    def rows(x):
        return f(x[:, None])[:, 0]

    for _ in range(order):
        rows = gc.grad(lambda x, rows=rows: gc.sum(rows(x)))
    return rows


def nodes(y):
    return ir.topological(simplify.finish([y._node]))


def streams(y, width):
    """How many vectors for each row pass through square layers of this width."""
    products = [node for node in nodes(y) if node.op is ir.CONTRACTION]
    square = [node for node in products if (width, width) in [x.shape for x in node.operands]]
    return sum(math.prod(node.shape) for node in square) // (width * y.shape[0])


def symbolic_network(params, x):
    for w, b in params[:-1]:
        x = np.vectorize(sympy.tanh)(x @ w + b)
    return (x @ params[-1][0] + params[-1][1])[0]


@pytest.mark.parametrize("spelling", [under_vmap, of_a_sum])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_twelfth_derivative(name, spelling):
    ours, theirs = ACTIVATIONS[name]
    params, x = parameters([1, 5, 5, 1]), np.array([-0.7, 0.1, 0.4, 1.3])
    sixth, twelfth = (
        gc.jit(spelling(lambda x: network(params, x, ours), order)).compile(gc.input("x", "n"))
        for order in (6, 12)
    )
    assert twelfth.stats.nodes < 8 * sixth.stats.nodes

    def exact(t):
        return network(params, np.array([t], object), np.vectorize(theirs))[0]

    with mp.workdps(60):
        assert_allclose(twelfth(x), [float(mp.diff(exact, mp.mpf(t), 12)) for t in x], rtol=1e-8)


@pytest.mark.parametrize("spelling", [under_vmap, of_a_sum])
def test_each_order_adds_one_product(spelling):
    params = parameters([1, 7, 7, 1])
    y = spelling(lambda x: network(params, x), 8)(gc.input("x", 100))
    assert streams(y, 7) == 9


def test_nested_gradients_of_one_coordinate_among_a_few_stay_small():
    params, x = parameters([2, 7, 7, 1]), gc.input("x", (100, 2))
    y = network(params, x)[:, 0]
    for _ in range(8):
        y = gc.adjoint(gc.sum(y), x)[:, 1]
    assert streams(y, 7) <= 2 * 8


def test_rows_that_interact_are_still_right(target):
    """Forward mode must stop where rows meet: in a mean, a shift and a product over pairs."""

    def f(x, lib):
        centred = x - sum(x) / 4
        return sum(lib.sin(centred[i] * x[i - 1]) for i in range(4)) * lib.exp(sum(x * x) / 9)

    def whole(x):
        shifted = gc.concatenate([x[-1:], x[:-1]])
        return gc.sum(gc.sin((x - gc.mean(x)) * shifted)) * gc.exp(
            gc.sum(x[:, None] * x * np.eye(4)) / 9
        )

    symbols, x = np.array(sympy.symbols("x:4")), RNG.normal(size=4)
    first = [sympy.diff(f(symbols, sympy), s) for s in symbols]
    want = sympy.lambdify(symbols, [first, [sympy.diff(sum(first), s) for s in symbols]])(*x)
    second = gc.grad(lambda x: gc.sum(gc.grad(whole)(x)))
    assert_allclose(gc.jit(lambda x: [gc.grad(whole)(x), second(x)], target=target)(x), want)


@pytest.mark.parametrize("spelling", ["grad", "closure", "adjoint", "rows"])
def test_mixed_partials_are_one_graph(spelling):
    params, shape = parameters([2, 6, 6, 1]), "n" if spelling == "rows" else ()
    variables = gc.input("t", shape), gc.input("x", shape)

    def u(t, x):
        return network(params, gc.stack([t, x], -1))[..., 0]

    def derivative(path):
        f = u
        for k in path:
            if spelling == "grad":
                f = gc.grad(f, k)
            elif spelling == "adjoint":
                f = lambda *args, f=f, k=k: gc.adjoint(f(*args), args[k])  # noqa: E731
            else:
                f = lambda *args, f=f, k=k: gc.grad(lambda *a: gc.sum(f(*a)), k)(*args)  # noqa: E731
        return f(*variables)._node

    assert derivative([0, 1]) is derivative([1, 0])
    assert len(set(map(derivative, itertools.permutations([0, 1, 1, 0])))) == 1


def test_a_partial_derivative_is_not_mistaken_for_a_total_one(target):
    """The inner variable stands for x, which also enters by another way."""

    def g(t, x):
        return gc.grad(lambda y: gc.sin(y * t) * x**2)(x)  # t cos(x t) x^2

    def h(t, x):
        return gc.grad(lambda a, b: gc.sin(a * t) * b**2)(x, x)

    t, x = 0.3, 1.1
    want = x**2 * (math.cos(x * t) - t * x * math.sin(x * t))
    got = gc.jit(lambda t, x: [gc.grad(f)(t, x) for f in (g, h)], target=target)(t, x)
    assert_allclose(got, [want, want])


@pytest.mark.parametrize("d", [2, 5, 40])
def test_a_laplacian_carries_two_more_streams_than_directions(d):
    params, x = parameters([d, 7, 7, 7, 1]), gc.input("x", (100, d))

    def f(x):
        return network(params, x)[0]

    for y in (
        gc.vmap(gc.laplacian(f))(x),
        gc.vmap(lambda x: gc.trace(gc.hessian(f)(x)))(x),
        gc.trace(gc.vmap(gc.hessian(f))(x), axis1=1, axis2=2),
    ):
        assert streams(y, 7) == 2 * (d + 2)


def test_laplacians_nest_and_have_parameter_gradients(target):
    (w, b), last = params = parameters([2, 3, 1])
    symbols, scale, x = np.array(sympy.symbols("x y")), sympy.Symbol("s"), np.array([0.3, -0.6])
    value = symbolic_network([(w * scale, b), last], symbols)
    once = sum(sympy.diff(value, s, 2) for s in symbols)
    twice = sum(sympy.diff(once, s, 2) for s in symbols)
    want = sympy.lambdify(
        [*symbols, scale], [once, once, twice, twice.diff(scale), once.diff(scale)]
    )

    def f(x, scale):
        return network([(w * scale, b), params[1]], x)[0]

    def trace(x, scale):
        return gc.trace(gc.hessian(f)(x, scale))

    biharmonic = gc.laplacian(gc.laplacian(f))
    every = [gc.laplacian(f), trace, biharmonic, gc.grad(biharmonic, 1), gc.grad(trace, 1)]
    got = gc.jit(lambda *args: [g(*args) for g in every], target=target)(x, 1.2)
    assert_allclose(got, want(*x, 1.2), rtol=1e-10)


def test_a_laplacian_of_trees(target):
    a, b = RNG.normal(size=(2, 3)), RNG.normal(size=30)

    def f(tree, c):
        return {"each": gc.sin(tree["a"]) * c, "all": gc.sum(tree["b"] ** 3) * tree["a"][0, 0] ** 2}

    got = gc.jit(gc.laplacian(f), target=target)({"a": a, "b": b}, 2.0)
    assert_allclose(got["each"], -2 * np.sin(a))
    assert_allclose(got["all"], 6 * b.sum() * a[0, 0] ** 2 + 2 * np.sum(b**3))


def test_a_laplacian_discards_what_where_does(target):
    w = np.array([[1.0, 2.0], [-3.0, 1.0]])

    def f(x):
        return gc.sum(gc.where(w @ x > 0, gc.sqrt(w @ x), 0))

    assert_allclose(gc.jit(gc.laplacian(f), target=target)(np.array([2.0, 1.0])), -5 / 32)


def rosenbrock(x):
    return gc.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("size", [3000, "n"])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_diagonal_never_builds_the_rest(size, mode, target):
    x, points = gc.input("x", size), RNG.normal(size=3000)
    curvature = np.append(1200 * points[:-1] ** 2 - 400 * points[1:] + 2, 0)
    curvature[1:] += 200
    cases = [
        (
            gc.diagonal(gc.jacobian(lambda x: gc.sin(x) * x, mode=mode)(x)),
            np.sin(points) + points * np.cos(points),
        ),
        (gc.trace(gc.jacobian(lambda x: x[1:] * x[:-1], mode=mode)(x)), points[1:].sum()),
        (gc.diagonal(gc.hessian(rosenbrock)(x)), curvature),
        (gc.diagonal(gc.hessian(rosenbrock)(x), 1), -400 * points[:-1]),
        (gc.laplacian(lambda x: gc.sum(gc.sin(x)))(x), -np.sin(points).sum()),
    ]
    assert all(node.ndim < 2 for y, _ in cases for node in nodes(y))
    results = gc.compile([x], [y for y, _ in cases], target)(points)
    for got, (_, want) in zip(results, cases, strict=True):
        assert_allclose(got, want, rtol=1e-9)


@pytest.mark.parametrize("offset", [-2, 0, 1])
def test_diagonals_of_every_kind_of_node(offset, target):
    def arrays(a, b, v):
        joined = np.concatenate([a[:, :2], b[:, 2:]], 1)
        yield from (a @ b, a * b.T + v, joined, (a[1:] - b[:-1])[:, ::-1], np.where(a > 0, v, 1.0))
        yield from (
            np.stack([a, b], 2).sum(2),
            np.stack([a, b], 2),
            np.outer(v, v),
            a.reshape(4, 9),
        )
        yield from (np.einsum("ij,ij,k->ijk", a, b, v), np.einsum("ik,ij->ijk", a, b).max(2))

    def f(*args):
        return [np.diagonal(x, offset, *axes) for x in arrays(*args) for axes in [(0, 1), (-1, 0)]]

    args = RNG.normal(size=(6, 6)), RNG.normal(size=(6, 6)), RNG.normal(size=6)
    for got, want in zip(gc.jit(f, target=target)(*args), f(*args), strict=True):
        assert_allclose(got, want, atol=1e-14, strict=True)


def test_hvp_serves_scipy(target):
    from scipy.optimize import minimize, rosen_hess_prod

    x, v = RNG.normal(size=(2, 9))
    product = gc.jit(gc.hvp(lambda x, scale: scale * rosenbrock(x)), target=target)
    assert_allclose(product(x, v, 3.0), 3 * rosen_hess_prod(x, v))
    both = gc.jit(gc.value_and_grad(lambda x, scale: scale * rosenbrock(x)), target=target)
    found = minimize(both, np.zeros(9), (3.0,), "trust-ncg", jac=True, hessp=product)
    assert_allclose(found.x, 1, atol=1e-4)


def test_taylor_lists_the_derivatives_and_nests(target):
    x, direction = np.array([0.2, -0.4]), np.array([1.0, 2.0])

    def series(a):
        return gc.taylor(lambda x: gc.exp(a * gc.sum(x)), x, direction, 5)

    values, slopes = gc.jit(lambda a: (series(a), gc.jacobian(series)(a)), target=target)(0.5)
    k = np.arange(6)
    assert_allclose(values, 1.5**k * np.exp(-0.1))
    assert_allclose(slopes, (2 * k - 0.2) * 1.5**k * np.exp(-0.1))
    assert gc.taylor(gc.sin, 0.0, 1.0, 0) == [0]


@pytest.mark.parametrize(
    ("direction", "order", "kind", "text"),
    [
        (np.ones(2), -1, ValueError, "order of 0 or more"),
        (np.ones(2), 2.5, TypeError, "order: expected an integer"),
        (np.ones(2), 10**6, ValueError, "at most 100"),
        (np.ones(3), 2, ValueError, r"direction: expected float64\[2\], got float64\[3\]"),
        (None, 2, TypeError, "direction"),
    ],
)
def test_a_bad_order_or_direction(direction, order, kind, text):
    with pytest.raises(kind, match=text) as error:
        gc.taylor(gc.sin, np.ones(2), direction, order)
    assert isinstance(error.value, gc.GraphcError)


def test_a_graph_past_the_limit_is_refused_with_advice(monkeypatch):
    monkeypatch.setattr(limits, "NODE_LIMIT", 3000)
    params = parameters([1, 3, 3, 1])

    def nested(mode):
        def f(x):
            return network(params, x[None])[0]

        for _ in range(12):
            f = gc.grad(f, mode=mode)
        return f(0.5)

    assert np.isfinite(nested("auto"))
    with pytest.raises(gc.LimitError, match="mode='auto'"):
        nested("reverse")
