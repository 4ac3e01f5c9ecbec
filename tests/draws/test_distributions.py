"""Draws have their laws, by tests with fixed seeds, and differentiate in their parameters."""

import itertools
import runpy
from pathlib import Path

import mpmath
import numpy as np
import pytest
from scipy import stats

import graphc as gc
from checks import check_derivatives, same
from draws.targets import compiled_if_slow
from graphc import random
from graphc.random import streams

KEY, N, UNLIKELY = random.key(2), 20_000, 1e-3


def follows(draws, probabilities):
    """Pearson's test, for indices. An impossible one is never drawn."""
    counts, p = np.bincount(draws, minlength=len(probabilities)), np.asarray(probabilities, float)
    expected = p[p > 0] / p.sum() * len(draws)
    return not counts[p == 0].any() and stats.chisquare(counts[p > 0], expected).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("uniform", {}, stats.uniform()),
        ("uniform", {"minval": -2, "maxval": 3}, stats.uniform(-2, 5)),
        ("normal", {}, stats.norm()),
        ("exponential", {}, stats.expon()),
    ],
)
def test_continuous_laws(name, parameters, law, dtype):
    x = getattr(random, name)(KEY, shape=(N, 6), dtype=dtype, **parameters)
    assert x.dtype == dtype and stats.kstest(x.ravel(), law.cdf).pvalue > UNLIKELY
    cells = (4 * law.cdf(x)).astype(int)  # neighbours share a block, and normals a radius
    assert follows(cells[:, :4] @ [1, 4, 16, 64], np.ones(256))


@pytest.mark.slow
def test_the_tails_of_the_normal():
    edges = np.array([2, 3, 3.5, 4, 4.5])

    def beyond(key):
        draws = [abs(random.normal(key, 10**7, dtype)) for dtype in (np.float32, np.float64)]
        return [[np.sum(z > edge) for edge in edges] for z in draws]

    expected = 2e7 * stats.norm.sf(edges)
    assert (abs(gc.jit(beyond)(KEY) - expected) < 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize("word", [0, 2**64 - 1])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_most_extreme_bits_give_draws_in_range(word, dtype, monkeypatch):
    def extreme(key, *_, half):
        return gc.ir.full_like(key, word)

    monkeypatch.setattr(streams, "PHILOX", extreme)
    largest = np.finfo(dtype).max
    assert 0 <= random.uniform(KEY, (), dtype) < 1
    assert 1000 <= random.uniform(KEY, (), dtype, 1000, 1001) < 1001
    assert -largest <= random.uniform(KEY, (), dtype, -largest, largest) < largest
    assert abs(random.normal(KEY, 4, dtype)).max() < 10
    assert 0 < random.exponential(KEY, (), dtype) < 40
    assert list(random.bernoulli(KEY, [0, 1])) == [False, True]
    assert random.randint(KEY, (), -3, 4) == (3 if word else -3)
    assert random.choice(KEY, 4, p=[0, 1, 1, 0]) == (2 if word else 1)


def test_bits_and_coins():
    for dtype in (np.uint8, np.uint16, np.uint32, np.uint64):
        assert follows(random.bits(KEY, N, dtype).view(np.uint8), np.ones(256))
    coins = random.bernoulli(KEY, [0.01, 0.5, 0.8], (N, 3))
    assert all(follows(x, [1 - p, p]) for x, p in zip(coins.T, [0.01, 0.5, 0.8], strict=True))


def test_integers_have_no_bias_in_any_range():
    assert follows(random.randint(KEY, N, -3, 4, np.int8) + 3, np.ones(7))
    assert follows(random.randint(KEY, N, 0, 256, np.uint8), np.ones(256))
    # From 64 bits, a remainder would favour a third of this range, and a product each third number.
    wide = random.randint(KEY, N, 0, 3 * 2**62, np.uint64)
    assert follows((wide >> 62).astype(int), np.ones(3)) and follows(
        (wide % 3).astype(int), [1] * 3
    )
    assert follows((random.randint(KEY, N, -(2**63), 2**63) >> 61) + 4, np.ones(8))
    x = random.randint(KEY, (N, 2), np.array([0, 5], np.int8), [2, 8])
    assert follows(x[:, 0], [1, 1]) and follows(x[:, 1] - 5, [1, 1, 1])


def test_categories():
    p = np.array([[0, 1, 2, 0, 3, 0], [4, 1, 0, 0, 1, 1]])
    logits = np.where(p > 0, np.log(np.maximum(p, 1)) + 1000, -np.inf)
    assert follows(random.categorical(KEY, logits[0], shape=(N,)), p[0])
    repeated = random.categorical(KEY, logits.T, axis=0, shape=(N, 2))
    once = random.categorical(KEY, np.broadcast_to(logits, (N, 2, 6)))
    stretched = random.categorical(KEY, logits[:, None], shape=(2, N)).T
    assert all(follows(x[:, i], p[i]) for x in (repeated, once, stretched) for i in range(2))
    assert follows(random.categorical(KEY, [0, np.inf, np.inf], shape=(N,)), [0, 1, 1])
    assert follows(random.choice(KEY, 100, (N,), p=np.arange(100)), np.arange(100))
    assert follows(random.choice(KEY, [5, 6, 7], (N,)) - 5, [1, 1, 1])
    assert random.choice(KEY, 10**15) < 10**15
    assert random.choice(KEY, np.ones((2, 3, 4)), (5, 6), axis=1).shape == (2, 5, 6, 4)


@compiled_if_slow
def test_orders_and_draws_without_replacement(target):
    p = np.array([0.5, 0.3, 0.2, 0])

    def pairs(key):
        return [
            random.choice(key, 4, (2,), replace=False, p=p),
            random.categorical(key, np.log(gc.asarray(p)), shape=(2,), replace=False),
            random.choice(key, 4, (2,), replace=False),
            random.permutation(key, np.arange(8).reshape(2, 4), axis=1)[0, :2],
            random.permutation(key, np.tile(np.arange(4), (2, 1)), 1, independent=True)[:, 0],
        ]

    different = 1 - np.eye(4)
    weighted = np.outer(p / (1 - p), p) * different
    laws = [weighted, weighted, different, different, np.ones((4, 4))]
    for x, law in zip(
        gc.jit(gc.vmap(pairs), target=target)(random.split(KEY, 1000)), laws, strict=True
    ):
        assert follows(x @ [4, 1], law.ravel())


def test_normal_vectors():
    mean, factor = np.array([1.0, -2, 0]), np.array([[1.0, 0, 0], [2, 1, 0], [-1, 3, 2]])
    for root, method in [(factor, "cholesky"), (factor, "eigh"), (factor[:, :2], "svd")]:
        cov = root @ root.T
        x = random.multivariate_normal(KEY, mean, cov, (N,), method=method)
        spread = np.sqrt(np.diag(cov))
        assert (abs(x.mean(0) - mean) < 4 * spread / np.sqrt(N)).all()
        assert (abs(np.cov(x.T) - cov) < 4 * np.outer(spread, spread) * np.sqrt(2 / N)).all()
    assert random.multivariate_normal(KEY, np.zeros((5, 1, 3)), [np.eye(3)] * 2).shape == (5, 2, 3)
    assert np.isnan(random.multivariate_normal(KEY, [0, 0], [[1, 2], [2, 1]], method="svd")).all()


def test_derivatives_in_bounds_and_covariances():
    u, (z0, z1) = random.uniform(KEY), random.normal(KEY, 2)

    def draws(t, point):
        s = t + point
        _, y = random.multivariate_normal(KEY, np.stack([s, s**3]), gc.array([[4, s], [s, s]]))
        return y + random.uniform(KEY, (), None, np.sin(s), np.exp(s))

    def exact(t, point):
        s = t + point
        y = s**3 + s / 2 * z0 + mpmath.sqrt(s - s * s / 4) * z1
        return y + mpmath.sin(s) + (mpmath.exp(s) - mpmath.sin(s)) * u

    check_derivatives("numpy", draws, exact, np.array([0.5, 2.0]), order=3)


def test_bounds_in_the_wrong_order_give_nan():
    assert np.isnan(gc.value_and_grad(lambda x: random.uniform(KEY, minval=x))(2.0)).all()


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("normal(0)", gc.DTypeError, "gc.random.key"),
        ("normal(split(KEY))", gc.ShapeError, "gc.vmap"),
        ("normal(KEY, -1)", gc.ShapeError, "negative"),
        ("normal(KEY, 2, int)", gc.DTypeError, "floating"),
        ("bits(KEY, 2, int)", gc.DTypeError, "unsigned"),
        ("key(0.5)", gc.DTypeError, "integer"),
        ("key(2**64)", gc.RangeError, "64 bits"),
        ("fold_in(KEY, [1, 2])", gc.ShapeError, "one integer"),
        ("uniform(KEY, 2, minval=[0, 0, 0])", gc.ShapeError, "broadcast"),
        ("randint(KEY, (), 3, 3)", gc.GraphcError, "above"),
        ("randint(KEY, 2, 0, [[3], [4]])", gc.ShapeError, "broadcast"),
        ("randint(KEY, (), 0, 2.0)", gc.DTypeError, "integers"),
        ("randint(KEY, (), 0, 257, 'uint8')", gc.RangeError, "uint8"),
        ("randint(KEY, 1, [-1], 5, 'uint8')", gc.GraphcError, "uint8"),
        ("categorical(KEY, [0, np.nan])", gc.GraphcError, "NaN"),
        ("categorical(KEY, [-np.inf] * 2)", gc.GraphcError, "-inf"),
        ("choice(KEY, 0)", gc.GraphcError, "choice"),
        ("choice(KEY, 2, p=[2, -1])", gc.GraphcError, "negative"),
        ("choice(KEY, 2, p=[1])", gc.ShapeError, "each of 2"),
        ("choice(KEY, 2, (3,), False)", gc.ShapeError, "3 of 2"),
        ("choice(KEY, 2, (2,), False, [1, 0])", gc.GraphcError, "too few"),
        ("multivariate_normal(KEY, [0], np.eye(2))", gc.ShapeError, "n by n"),
        ("multivariate_normal(KEY, [0], [[1]], method='qr')", gc.OptionError, "cholesky"),
    ],
)
def test_bad_arguments(text, error, message):
    with pytest.raises(error, match=message):
        eval(text, {**vars(random), "KEY": KEY, "np": np})


@compiled_if_slow
def test_an_empty_range_is_refused_when_it_is_met(target):
    draw = gc.jit(lambda key, end: random.randint(key, 3, 0, end), target=target)
    same(draw(KEY, 1), np.zeros(3, int))
    with pytest.raises(gc.GraphcError, match="above"):
        draw(KEY, 0)


def test_empty_draws():
    for name, shape in itertools.product(["normal", "uniform", "bits"], [(0,), (0, 3), (3, 0)]):
        assert getattr(random, name)(KEY, shape).shape == shape
    assert random.permutation(KEY, 0).shape == random.split(KEY, 0).shape == (0,)


def test_the_benchmark_tells_a_wrong_sampler(monkeypatch):
    folder = Path(__file__).parents[2] / "benchmarks"
    monkeypatch.syspath_prepend(folder)
    agrees = runpy.run_path(str(folder / "compare.py"))["agrees"]
    x, y = np.random.default_rng(0).normal(size=(2, 2048))
    assert agrees("langevin", [x], [y]) and not agrees("rosenbrock", [x], [y])
    for wrong in (x + 0.2, 1.2 * x, 0 * x, x * np.nan, x[1:], np.where(x > 2, 1e9, x)):
        assert not agrees("langevin", [wrong], [y])
