"""Convolutions and pools: their values, their derivatives, and that windows are never stored."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose

import convolutions
import graphc as gc
from checks import same, sample
from graphc import ir

# The shapes of x and of the weight, then the stride, the padding and the dilation.
CASES = [
    ((2, 19, 3), (4, 3, 5), 1, "same", 1),
    ((17, 20, 2), (3, 2, 9), 3, "valid", 2),
    ((2, 40, 3), (5, 3, 4), 4, "same", 6),
    ((2, 7, 18, 3), (3, 2, 3, 17), (2, 1), "same", (1, 2)),
    ((16, 6, 6, 8), (3, 3, 8, 16), 2, 1, 1),
    ((1, 20, 9, 4), (1, 2, 4, 2), 3, "same", 1),
    ((1, 4, 5, 6, 2), (2, 3, 2, 2, 3), 1, 2, 1),
]


def written_and_derived(case, conv):
    """A function that gives the value and three derivatives, its arguments, and what is due."""
    (x, w), options = (sample(shape, seed=len(shape)) for shape in case[:2]), case[2:]
    u, v = sample(x.shape, seed=8), sample(w.shape, seed=9)

    def loss(x, w, conv=conv):
        return np.sum(np.sin(conv(x, w, *options) / 4))

    def derived(x, w):
        slope = gc.grad(loss, (0, 1), mode="reverse")
        first, second = gc.jvp(slope, (x, w), (u, v))
        back = gc.grad(lambda x: np.sum(slope(x, w)[1] * v), mode="reverse")(x)
        along = [np.sum(a * u) + np.sum(b * v) for a, b in (first, second)]
        return conv(x, w, *options), [*along, np.sum(back * u)]

    def plain(s, t):
        return loss(x + s * u, w + t * v, convolutions.shifted)

    h, i = 1e-5, 1e-30j
    slopes = [plain(i, i), (plain(h + i, h + i) - plain(i - h, i - h)) / (2 * h)]
    slopes.append((plain(h, i) - plain(-h, i)) / (2 * h))
    return derived, (x, w), (convolutions.shifted(x, w, *options), np.imag(slopes) / 1e-30)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_conv_and_its_derivatives(case, target):
    f, args, (value, slopes) = written_and_derived(case, gc.nn.conv)
    got = gc.jit(f, target)(*args)
    same(got[0], value)
    assert_allclose(got[1], slopes, rtol=1e-6)


@pytest.mark.parametrize("case", CASES[:4], ids=str)
def test_shifted_slices_become_the_same_contraction(case):
    f, args, (value, slopes) = written_and_derived(case, convolutions.shifted)
    got = gc.jit(f, "numpy")(*args)
    same(got[0], value)
    assert_allclose(got[1], slopes, rtol=1e-6)
    alone = gc.jit(lambda x, w: convolutions.shifted(x, w, *case[2:]), "numpy").compile(*args)
    assert sum(x.op is ir.CONTRACTION for x in ir.topological(alone._graph.outputs)) == 1


def test_other_terms_and_other_readers_of_shifted_slices_stay():
    def f(x, w):
        terms = [x[i : i + 8] @ w[i] for i in range(5)]
        return terms[0] + 1.5 + terms[1] + x[:8] @ w[4] + terms[2] + terms[3] - terms[4], terms[3]

    x, w = sample((12, 3)), sample((5, 3, 4))
    for got, want in zip(gc.jit(f)(x, w), f(x, w), strict=True):
        same(got, want)


def test_products_of_slices_of_one_array_are_no_convolution():
    def f(x):
        pairs = [
            np.einsum("ik,jk->ij", x[a : a + 9], x[b : b + 9]) for a, b in [(0, 1), (0, 2), (0, 3)]
        ]
        return sum(x[:4, 0] @ x[k : k + 4, 0] for k in (1, 2, 3)), sum(pairs)

    for got, want in zip(gc.jit(f)(sample((12, 3))), f(sample((12, 3))), strict=True):
        same(got, want)


def test_a_tap_is_not_moved_past_another_term():
    def f(x, w):
        return x[:-2] @ w[0] + np.float32(-1e8) + x[1:-1] @ w[1] + x[2:] @ w[2]

    x, w = np.ones((20, 1), np.float32), np.float32([1e8, 1, 2]).reshape(3, 1, 1)
    same(gc.jit(f)(x, w), np.full((18, 1), 3, np.float32))


def test_an_infinite_weight_reaches_only_the_slopes_that_it_touches(target):
    x, w, g = sample((1, 40, 8)), sample((3, 8, 8), seed=1), sample((1, 38, 8), seed=2)
    w[0, 0, 0] = np.inf
    slope = gc.jit(gc.grad(lambda x, w: np.sum(gc.nn.conv(x, w, 1, "valid") * g)), target)(x, w)
    same(slope[0, -2:], np.stack([w[1] @ g[0, -1] + w[2] @ g[0, -2], w[2] @ g[0, -1]]))


def test_the_gradient_of_a_strided_convolution_does_not_grow_with_its_dilation():
    def workspace(dilation):
        slope = gc.grad(lambda x, w: np.sum(gc.nn.conv(x, w, 2, "same", dilation) ** 2))
        f = gc.jit(slope).compile(gc.input("x", (1, 4000, 8)), gc.input("w", (5, 8, 8)))
        return f._target.program.temporary_bytes

    assert workspace(65) < 1.5 * workspace(3)


def test_a_window_must_fit_a_named_size():
    x = gc.input("x", (1, "n", 1))
    f = gc.compile([x], gc.nn.max_pool(x, 3, 2), "numpy")
    for n in (0, 2):
        with pytest.raises(gc.ShapeError, match="spans 3 must fit"):
            f(np.ones((1, n, 1)))


def test_causal_padding():
    x = np.arange(4.0).reshape(1, 4, 1)
    same(gc.nn.conv(x, np.ones((3, 1, 1)), np.array([1]), (2, 0)).ravel(), [0.0, 1, 3, 6])


def test_layer_norm_in_float16():
    layer, x = gc.nn.LayerNorm(4), np.float16([300, -300, 0, 0])
    same(
        gc.jit(layer)(layer.init(0, np.float16), x),
        np.float16([2**0.5, -(2**0.5), 0, 0]),
        rtol=1e-3,
    )


def test_conv_is_scipys_correlation_in_any_dtype():
    x, w = sample((1, 9, 8, 1), np.int32), sample((3, 5, 1, 1), np.int32)
    want = scipy.signal.correlate2d(x[0, ..., 0], w[..., 0, 0], "same")
    same(gc.jit(gc.nn.conv)(x, w)[0, ..., 0], want.astype(np.int32))
    same(gc.nn.conv(x, w.astype(np.float32))[0, ..., 0], want.astype(np.float64))


def test_named_sizes_and_batches_of_weights(cpu_target):
    x, w = gc.input("x", ("b", "n", 3)), sample((4, 3, 3, 5))
    y = gc.vmap(lambda w: gc.nn.conv(x, w, 2))(w)
    f = gc.compile([x], [y, gc.adjoint(gc.sum(y * y) / 2, x)], cpu_target)
    for shape in [(1, 1, 3), (2, 6, 3), (0, 5, 3), (3, 41, 3)]:
        given = sample(shape)
        got, slope = f(given)
        same(got, np.stack([convolutions.shifted(given, each, 2) for each in w]))
        assert_allclose(np.sum(slope * given), np.sum(got**2))


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("how", [((2, 2), 2, "valid"), ((3, 2), 2, "same"), ((3, 3), 1, 1)])
def test_pools(name, how, target):
    x, u = sample((2, 9, 20, 5)) - 3, sample((2, 9, 20, 5), seed=1)
    ours, plain = getattr(gc.nn, name), getattr(convolutions, name)
    value, slope = gc.jit(
        lambda x: (ours(x, *how), gc.grad(lambda x: np.sum(ours(x, *how) ** 2))(x)), target
    )(x)
    same(value, plain(x, *how))
    ahead, behind = (np.sum(plain(x + h * u, *how) ** 2) for h in (1e-7, -1e-7))
    assert_allclose(np.sum(slope * u), (ahead - behind) / 2e-7, rtol=1e-5)


def test_what_no_window_meets_adds_no_nan(cpu_target):
    x = np.ones((1, 9, 1))
    x[0, [2, 5, 8]] = -1
    slope = gc.jit(gc.grad(lambda x: np.sum(gc.nn.avg_pool(np.sqrt(x), 2, 3))), cpu_target)(x)
    same(slope.ravel(), np.tile([0.25, 0.25, 0], 3))


@pytest.mark.parametrize("taps", [2, 16, 17, 97, 300])
def test_convolve_and_its_gradient_store_no_windows(taps):
    a, v, g = sample(20_000), sample(taps, seed=1), sample(20_000 + taps - 1, seed=2)
    a[7] = np.inf

    def f(a, v):
        return np.convolve(a, v), gc.vjp(np.convolve, a, v)[1](g)

    compiled = gc.jit(f).compile(a, v)
    value, (for_a, for_v) = compiled(a, v)
    same(value, np.convolve(a, v), atol=1e-11)
    same(for_a, np.correlate(g, v), atol=1e-11)
    same(for_v, np.correlate(g, a))
    assert compiled.stats.workspace_bytes < 2 * a.nbytes


def test_a_batch_of_images_goes_through_all_layers_in_one_kernel():
    def loss(weights, x):
        for w in weights:
            x = np.tanh(gc.nn.conv(x, w, 2))
        return np.sum(x * x)

    weights = [gc.input("w", (3, 3, *pair), np.float32) for pair in [(3, 16), (16, 32)]]
    f = gc.jit(gc.grad(loss)).compile(weights, gc.input("x", (64, 32, 32, 3), np.float32))
    assert f._target.program.temporary_bytes < 4 * 32 * 32 * 16


def test_a_reshape_that_splits_a_view_is_a_view():
    x = sample((301, 41))
    f = gc.jit(lambda x: x[1:, 1:].T.reshape(8, 5, 100, 3).sum((1, 3))).compile(x)
    same(f(x), x[1:, 1:].T.reshape(8, 5, 100, 3).sum((1, 3)))
    assert f._target.program.temporary_bytes == 0


X, W = np.ones((1, 5, 5, 2)), np.ones((3, 3, 2, 4))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: gc.nn.conv(X[0, 0], W), gc.ShapeError, "expected x"),
        (lambda: gc.nn.conv(X, W[0]), gc.ShapeError, "weight"),
        (lambda: gc.nn.conv(X, W[:, :, :1]), gc.ShapeError, "2 channels in"),
        (lambda: gc.nn.conv(X, W[:0]), gc.ShapeError, "weight"),
        (lambda: gc.nn.conv(X, W, stride=0), gc.ArgumentError, "stride"),
        (lambda: gc.nn.conv(X, W, stride=(1, 1, 1)), gc.ArgumentError, "stride"),
        (lambda: gc.nn.conv(X, W, dilation=1.5), gc.ArgumentError, "dilation"),
        (lambda: gc.nn.conv(X, W, padding="full"), gc.OptionError, "padding"),
        (lambda: gc.nn.conv(X, W, padding=-1), gc.OptionError, "padding"),
        (lambda: gc.nn.conv(X, W, 1, "valid", 3), gc.ShapeError, "spans 7 .* axis 1"),
        (lambda: gc.nn.max_pool(X, 0), gc.ArgumentError, "window"),
        (lambda: gc.nn.max_pool(X, 2, padding=2), gc.OptionError, "padding"),
        (lambda: gc.nn.Conv(2, 4, 3), gc.ArgumentError, "window"),
        (lambda: gc.nn.Conv(2, 4, (3, 3), stride=-1), gc.ArgumentError, "stride"),
        (lambda: gc.nn.LayerNorm(3, eps=-1), gc.ArgumentError, "eps"),
    ],
)
def test_bad_input_names_the_argument(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_layers():
    model = gc.nn.Chain(gc.nn.Conv(2, 4, (3, 2), gc.tanh, stride=2), gc.nn.LayerNorm(4))
    first, second = params = model.init(0)
    assert first["weight"].shape == (3, 2, 2, 4) and abs(first["weight"]).max() < (6 / 36) ** 0.5
    first["bias"][:], second["scale"][:], second["bias"][:] = sample((3, 4))
    x = sample((3, 7, 6, 2))
    y = np.tanh(convolutions.shifted(x, first["weight"], 2) + first["bias"])
    y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5)
    for f in (model, gc.jit(model)):
        same(f(params, x), y * second["scale"] + second["bias"])
