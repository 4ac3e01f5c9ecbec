"""`gc.signal` against `scipy.signal`."""

import itertools

import numpy as np
import pytest
import scipy.signal
from numpy.polynomial import Chebyshev

import graphc as gc
from checks import same, sample, stacked

MODES = ["full", "same", "valid"]
THIRD = pytest.param(("reverse", "forward", "reverse"), marks=pytest.mark.slow)
DERIVATIVES = [("forward",), ("reverse",), THIRD]
B, A = scipy.signal.butter(3, 0.3)


def agree(name, *args, **options):
    want = getattr(scipy.signal, name)(*args, **options)
    got = getattr(gc.signal, name)(*args, **options)
    note = f"{name} of {[np.shape(x) for x in args]} with {options}"
    for pair in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        same(*pair, note)


def pairs(*shapes, dtype=float):
    for first, second in shapes:
        x, y = sample(first, dtype), sample(second, dtype, seed=1)
        yield from [(x, y), (y, x)]


@pytest.mark.parametrize("name", ["convolve", "correlate", "fftconvolve"])
def test_modes_in_any_dimension(name):
    shapes = [(7, 4), (9, 3), (4, 4), (5, 1), ((6, 5), (3, 2)), ((4, 5, 3), (2, 1, 3))]
    for (x, y), mode in itertools.product(pairs(*shapes), MODES):
        agree(name, x, y, mode=mode)
    for (x, y), mode in itertools.product(pairs(((2, 7), (5, 4)), ((6, 1), (1, 4))), MODES[:2]):
        agree(name, x, y, mode=mode)
    agree(name, np.array(2.0), np.array(3.0))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_dtypes(dtype):
    for x, y in pairs((7, 4), ((6, 5), (3, 2)), dtype=dtype):
        agree("convolve", x, y, mode="same")
        agree("correlate", x, y, method="fft")
        agree("fftconvolve", x, y)


def test_complex_operands():
    x, y = (sample(shape) + 1j * sample(shape, seed=1) for shape in [(5, 4), (2, 3)])
    for name in ["convolve", "correlate", "fftconvolve", "convolve2d", "correlate2d"]:
        for pair, mode in itertools.product([(x, y), (y, x), (x.real, y)], MODES):
            # SciPy's correlate2d conjugates the wrong operand when it exchanges them.
            reference = "correlate" if (name, mode) == ("correlate2d", "valid") else name
            want = getattr(scipy.signal, reference)(*pair, mode)
            np.testing.assert_allclose(getattr(gc.signal, name)(*pair, mode), want, atol=1e-13)
    for name, args in [("correlate", (x[0], y[0])), ("lfilter", (y[0], y[1], x))]:
        want = getattr(scipy.signal, name)(*args)
        np.testing.assert_allclose(getattr(gc.signal, name)(*args), want, atol=1e-13)


def test_transforms_are_chosen_only_for_two_long_operands():
    x, y = sample(5000), sample(3000, seed=1)
    assert "fft" in str(gc.signal.convolve(gc.input("x", x.shape), y))
    assert "fft" not in str(gc.signal.convolve(gc.input("x", x.shape), y[:50]))
    same(gc.signal.correlate(x, y, "same"), scipy.signal.correlate(x, y, "same"), atol=1e-11)


def test_booleans():
    agree("correlate", sample(7, bool), sample(2, bool, seed=1), mode="valid")


def test_fftconvolve_broadcasts_the_other_axes():
    for (x, y), mode in itertools.product(pairs(((3, 8), (1, 3)), ((3, 8), (3, 4))), MODES):
        agree("fftconvolve", x, y, mode=mode, axes=-1)


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
def test_boundaries(name):
    boundaries = [{}, {"fillvalue": 1.5}, {"boundary": "wrap"}, {"boundary": "symm"}]
    for (x, y), mode, options in itertools.product(
        pairs(((6, 5), (3, 2)), ((2, 3), (6, 7))), MODES, boundaries
    ):
        agree(name, x, y, mode=mode, **options)


def test_an_infinite_factor_meets_no_padding_in_a_vector():
    agree("convolve", np.ones(5), np.array([1, np.inf, 2]), mode="same")


def test_filters():
    x = sample((3, 30))
    for b, a in [(B, A), (B, 2.0), ([2], [2, -1]), ([1, 2, 3], [2, 0.5])]:
        order = max(np.size(b), np.size(a)) - 1
        agree("lfilter", b, a, x)
        agree("lfilter", b, a, x.T, axis=0, zi=sample((order, 3)))
        agree("lfilter", b, a, x, zi=sample((1, order)))
    agree("lfilter", [2], [4], x)
    agree("lfilter", [1.0], [1, -1], np.arange(5))
    agree("lfilter", np.float32(B), np.float32(A), np.float32(x))
    agree("lfilter_zi", 2 * B, 2 * A)
    for options in [{}, {"padtype": "even"}, {"padtype": "constant"}, {"padtype": None}]:
        agree("filtfilt", B, A, x, **options)
    agree("filtfilt", B, A, x.T, axis=0, padlen=4)


def everything(signal, x, y):
    return [
        signal.convolve(x, y, "same"),
        signal.convolve(y, x, "same"),
        signal.correlate(x, y, "valid"),
        signal.correlate(x[:, 0], y[0]),
        signal.fftconvolve(x, y),
        signal.convolve2d(x, y, "same", "symm"),
        signal.correlate2d(x, y, fillvalue=y[0, 0]),
        signal.lfilter(y[0], y[1] + np.array([9, 0, 0], y.dtype), x, axis=0),
        signal.filtfilt(y[0], y[1, 0], x, axis=0, padlen=2),
    ]


@pytest.mark.parametrize("length", [6, "n"])
@pytest.mark.parametrize("target", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
def test_compiled_and_batched(target, length):
    x, y = sample((2, 6, 4)), sample((2, 3), seed=1)
    inputs = [gc.input("x", (2, length, 4)), gc.input("y", y.shape)]
    outputs = gc.vmap(lambda x: everything(gc.signal, x, inputs[1]))(inputs[0])
    results = gc.compile(inputs, outputs, target=target)(x, y)
    rows = [everything(scipy.signal, row, y) for row in x]
    for k, got in enumerate(results):
        same(got, np.stack([row[k] for row in rows]), str(k))


@pytest.mark.parametrize("modes", DERIVATIVES, ids=str)
def test_derivatives(modes):
    """They are those of a polynomial through SciPy's values."""

    def along_a_curve(signal, t):
        x, y = sample((5, 4)) + t * t * sample((5, 4), seed=2), sample((2, 3), seed=1) + t
        return sum((z * sample(z.shape, seed=3)).sum() for z in everything(signal, x, y))

    sampled = np.vectorize(lambda t: along_a_curve(scipy.signal, t))
    curve = Chebyshev.interpolate(sampled, 14, [-0.05, 0.05])
    got = stacked(lambda t: along_a_curve(gc.signal, t), modes, gc.grad)(0.0)
    same(got, curve.deriv(len(modes))(0.0), str(modes), rtol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, x: s.convolve(x, x[0]), "as many axes"),
        (lambda s, x: s.convolve(x, x[:0]), "not empty"),
        (lambda s, x: s.correlate(x, x.T, "valid"), "at least as large"),
        (lambda s, x: s.convolve(x, x, "middle"), "the mode"),
        (lambda s, x: s.convolve(x, x, method="quick"), "the method"),
        (lambda s, x: s.fftconvolve(x, x.T, axes=0), "cannot broadcast"),
        (lambda s, x: s.convolve2d(x[0], x[0]), "two matrices"),
        (lambda s, x: s.convolve2d(x, x, boundary="edge"), "the boundary"),
        (lambda s, x: s.lfilter(x, 1, x), "vectors of fixed size"),
        (lambda s, x: s.lfilter(B, A, x, zi=x[0]), "expected zi"),
        (lambda s, x: s.filtfilt(B, A, x), "more than padlen"),
    ],
)
def test_errors(call, message):
    with pytest.raises(gc.GraphcError, match=message):
        call(gc.signal, np.ones((2, 3)))
