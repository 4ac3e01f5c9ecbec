"""Sums whose terms a false mask discards are skipped, which changes no value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from graphc import ir, simplify


def skips(compiled):
    return "if (any_" in compiled.source.partition("---- The program")[2]


def distortion(centres, x):
    return np.sum(np.min(np.sum((x[:, None] - centres) ** 2, -1), 1))


def shares(centres, x):
    """How much of each point goes to each centre."""
    distances = np.sum((x[:, None] - centres) ** 2, -1)
    wins = (distances == distances.min(1, keepdims=True)) | np.isnan(distances)
    return wins / wins.sum(1, keepdims=True)


def slopes(centres, x):
    share = shares(centres, x)[..., None]
    terms = np.where(share > 0, 2 * share * (centres - x[:, None]), 0)
    return terms.sum(0), -terms.sum(1)


def points(count, width, dtype=float, seed=0):
    """On a grid, so that many distances tie exactly."""
    return np.random.default_rng(seed).integers(0, 6, (count, width)).astype(dtype)


@pytest.mark.parametrize(("width", "dtype"), [(2, "d"), (8, "d"), (9, "f"), (70, "f")])
def test_the_derivative_of_a_minimum_visits_only_the_winners(width, dtype):
    centres, x = points(300, width, dtype), points(403, width, dtype, 1)
    centres[7] = centres[200] = x[0]
    centres[9] = np.inf  # which never wins, and must not make NaN
    f = gc.jit(gc.grad(distortion, (0, 1))).compile(centres, x)
    assert skips(f)
    for _ in range(2):
        with np.errstate(invalid="ignore"):
            expected = slopes(centres, x)
        for got, want in zip(f(centres, x), expected, strict=True):
            assert_allclose(got, want, rtol=1e-5, atol=1e-4)
        centres[11, 0] = np.nan


def test_second_derivatives_and_batches_share_ties_too():
    centres, x = points(2 * 150, 5).reshape(2, 150, 5), points(90, 5, seed=1)

    def curvature(centres):
        slope = gc.grad(lambda c: distortion(c, x))
        return gc.jvp(slope, (centres,), (np.ones((150, 5)),))

    f = gc.jit(gc.vmap(curvature)).compile(centres)
    assert skips(f)
    for own, first, second in zip(centres, *f(centres), strict=True):
        assert_allclose(first, slopes(own, x)[0], atol=1e-12)
        assert_allclose(second, np.outer(2 * shares(own, x).sum(0), np.ones(5)))


def test_named_sizes_skip_too():
    centres, x = gc.input("centres", ("k", 6)), gc.input("x", ("n", 6))
    f = gc.compile([centres, x], gc.grad(distortion)(centres, x))
    assert skips(f)
    for k, n in [(1, 1), (3, 0), (200, 77)]:
        given = points(k, 6), points(n, 6, seed=1)
        assert_allclose(f(*given), slopes(*given)[0], atol=1e-12)


def test_a_hinge_skips_the_pairs_that_are_far_apart():
    def loss(a, b):
        return np.sum(np.maximum(480.5 - np.sum((a[:, None] - b) ** 2, -1), 0))

    a, b = points(40, 100), points(50, 100, seed=1)
    is_near = np.sum((a[:, None] - b) ** 2, -1, keepdims=True) < 480.5
    f = gc.jit(gc.grad(loss, (0, 1))).compile(a, b)
    terms = 2 * is_near * (b - a[:, None])
    assert skips(f) and 0 < is_near.mean() < 0.5
    for got, want in zip(f(a, b), (terms.sum(1), -terms.sum(0)), strict=True):
        assert_allclose(got, want)


def test_an_index_is_checked_even_where_its_term_is_discarded():
    def f(x, table, places):
        wins = x == x.min(1, keepdims=True)
        return np.sum(np.where(wins, np.sin(table[places] * x), 0))

    x, places = np.arange(20_000.0).reshape(20, -1), np.zeros((20, 1000), int)
    compiled = gc.jit(f).compile(x, np.ones(3), places)
    assert_allclose(compiled(x, np.ones(3), places), np.sin(x[:, 0]).sum())
    places[4, 500] = 3
    with pytest.raises(IndexError):
        compiled(x, np.ones(3), places)


def test_cheap_terms_behind_an_unknown_mask_are_not_tested():
    """A branch that cannot be predicted would cost more than they do."""
    assert not skips(gc.jit(lambda x: np.sum(np.where(x > 0, x * x, 0))).compile(np.ones(999)))


def test_every_row_is_known_to_have_a_winner():
    compiled = gc.jit(gc.grad(distortion), "numpy").compile(points(9, 5), points(8, 5))
    assert ir.ANY not in {node.op for node in ir.topological(compiled._graph.outputs)}


@pytest.mark.parametrize("shape", [(300, 200), (9, 300, 64)])
def test_a_whole_nest_is_skipped_before_its_sums_are_settled(shape):
    def f(x, is_on):
        return np.sum(np.where(is_on, x * x, 0), -2)

    x = np.random.default_rng(0).random(shape)
    compiled = gc.jit(f).compile(x, True)
    assert skips(compiled)
    for is_on in (True, False):
        assert_allclose(compiled(x, is_on), f(x, is_on))


def test_no_cotangent_is_stored_for_the_losers():
    compiled = gc.jit(gc.grad(distortion), "numpy").compile(points(90, 8), points(80, 8))
    nodes = ir.topological(simplify.prepare(compiled._graph.outputs))
    assert [node.shape for node in nodes if node.op is ir.SELECT] == [(80, 90, 8)]
