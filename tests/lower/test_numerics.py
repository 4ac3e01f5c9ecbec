"""The accuracy of sums and products in compiled code, and that threads do not change their bits."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc
from networks import heat_loss, parameters

RNG = np.random.default_rng(0)
SUMS = [
    ((4_000_000,), 0),
    ((1_000_000, 5), 0),
    ((5, 1_000_000), 1),
    ((50_000, 70), 0),
    ((50_000, 70), (0, 1)),
    ((20, 200_000), 1),
    ((20, 10_000, 20), 1),
    ((6, 30_000, 7), (0, 1)),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "axis"), SUMS)
def test_long_sums_are_as_accurate_as_pairwise_ones(shape, axis, dtype, target):
    """Adding one number to itself is the worst case: a running sum's errors all lean one way."""
    x = np.full(shape, 0.1, dtype)
    count = math.prod(shape[a] for a in np.atleast_1d(axis))
    got = gc.jit(lambda x: gc.sum(x, axis), target=target)(x)
    assert_allclose(got, float(dtype(0.1)) * count, rtol=10 * np.finfo(dtype).eps)


def test_a_scatter_of_many_repeats_is_accurate(target):
    def f(table, index):
        return gc.sum(table[index] * np.float32(0.1))

    got = gc.jit(gc.grad(f), target=target)(np.ones(2, np.float32), np.arange(2_000_000) % 2)
    assert_allclose(got, [1e5, 1e5], rtol=2e-7)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_compensation_keeps_infinities(special, target):
    x = np.ones((3000, 300))
    x[1500, 7] = special
    got = gc.jit(lambda x: (gc.sum(x), gc.sum(x, 0), gc.sum(x, 1)), target=target)(x)
    for ours, axis in zip(got, (None, 0, 1), strict=True):
        assert_array_equal(ours, x.sum(axis))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "sides",
    [(5, 7, 9), (33, 600, 17), (6, 300, 515), (201, 197, 193), (40, 0, 50)],
)
def test_products_in_every_orientation(sides, dtype, target):
    check_products(sides, dtype, target)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_products_inside_tiles(dtype):
    check_products((5000, 200, 210), dtype, "c")


@pytest.mark.cuda
def test_a_large_product_whose_sum_is_shared_among_blocks():
    a, b = RNG.normal(size=(2, 8400, 129))
    assert_allclose(gc.jit(lambda a, b: a.T @ b, target="cuda")(a, b), a.T @ b, atol=1e-10)


def check_products(sides, dtype, target):
    m, k, n = sides
    a, b = RNG.normal(size=(m, k)).astype(dtype), RNG.normal(size=(k, n)).astype(dtype)

    def f(a, b, a_t, b_t):
        return [a @ b, a_t.T @ b, a @ b_t.T, a_t.T @ b_t.T, (b_t @ a_t).T, a[::-1] @ b[:, ::-1]]

    *results, flipped = gc.jit(f, target=target)(a, b, a.T.copy(), b.T.copy())
    want = a.astype(np.longdouble) @ b if m < 1000 else a.astype(float) @ b
    for got in (*results, flipped[::-1, ::-1]):
        assert np.all(abs(got - want) <= 8 * np.finfo(dtype).eps * (abs(a) @ abs(b)))


def test_a_product_with_named_sides_of_any_length(target):
    a, b = gc.input("a", ("m", "k")), gc.input("b", ("k", "n"))
    f = gc.compile([a, b], gc.tanh(a @ b), target)
    for m, k, n in [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (2000, 5, 3), (70, 300, 41)]:
        x, y = RNG.normal(size=(m, k)), RNG.normal(size=(k, n))
        assert_allclose(f(x, y), np.tanh(x @ y), atol=1e-12)


@pytest.mark.parametrize("width", [20, 65, 260])
def test_one_function_takes_any_row_count(width):
    params, points = parameters([2, width, width, 1]), gc.input("points", ("n", 2))
    ours, reference = (
        gc.jit(gc.grad(heat_loss), target=target).compile(params, points)
        for target in ("c", "numpy")
    )
    for n in (1, 2, 15, 16, 17, 47, 49, 255, 257, 1601):
        x = RNG.normal(size=(n, 2))
        gc.tree_map(
            lambda a, b: assert_allclose(a, b, atol=1e-11), ours(params, x), reference(params, x)
        )


def test_threaded_sums_and_scatters_repeat_their_bits():
    def energy(positions, springs, params):
        stretch = positions[springs[:, 0]] - positions[springs[:, 1]]
        return gc.sum(gc.sqrt(1 + gc.sum(stretch**2, 1))) + heat_loss(params, stretch)

    arguments = RNG.normal(size=(500, 2)), RNG.integers(0, 500, (50_000, 2)), parameters([2, 9, 1])
    f = gc.jit(gc.value_and_grad(energy, argnums=(0, 2)))
    first = f(*arguments)
    for _ in range(20):
        gc.tree_map(assert_array_equal, f(*arguments), first)


@pytest.mark.parametrize("width", [3, 7])
def test_narrow_masks_go_in_and_out_at_any_row_count(width, target):
    def f(x, mask):
        kept = np.where(mask, x, 0)
        return kept.sum(0), mask & (kept > kept.mean(1, keepdims=True))

    shape = ("n", width)
    compiled = gc.jit(f, target=target).compile(gc.input("x", shape), gc.input("m", shape, bool))
    for rows in (0, 1, 17, 1001):
        x, mask = RNG.normal(size=(rows, width)), RNG.random((rows, width)) > 0.3
        (total, flags), expected = compiled(x, mask), f(x, mask)
        assert_allclose(total, expected[0], atol=1e-12)
        assert_array_equal(flags, expected[1])
