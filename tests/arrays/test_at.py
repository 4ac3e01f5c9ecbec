"""`x.at[key]`, with all its methods and modes, and the `at` of ufuncs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from checks import same, sample

UFUNCS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
UFUNCS |= {"min": np.minimum, "max": np.maximum}
everywhere = pytest.mark.parametrize(
    "target", ["numpy", "c", pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)


def updated(x, i, method, v, mode):
    """NumPy's, for indices into the last axis."""
    n, result = x.shape[-1], x.copy()
    i = np.where(i < 0, i + n, i)
    keeps = np.full(i.shape, True) if mode == "clip" else (i >= 0) & (i < n)
    key, v = (..., i.clip(0, n - 1)[keeps]), v[..., keeps]
    if method == "set":
        result[key] = v
    else:
        UFUNCS[method].at(result, key, v)
    return result


@everywhere
def test_methods_and_modes(target):
    """With few indices and many, for each way of finding those that repeat."""
    ways = [(method, mode) for method in ("set", *UFUNCS) for mode in ("drop", "clip")]
    sizes = [(5, ()), (900, ()), (900, (3, 2)), (900, (20,)), (30, (50,))]
    data = []
    for n, picks in sizes[2:] if target == "cuda" else sizes:
        i = np.random.default_rng(0).choice([-n - 1, -n, -1, 0, 2, n - 1, n, 99 * n], picks)
        data.append((sample((2, n)), np.asarray(i), sample((2, *picks), seed=1)))
    ways = ways[::3] if target == "cuda" else ways

    def f(data):
        return [getattr(x.at[:, i], how)(v, mode=mode) for x, i, v in data for how, mode in ways]

    wanted = (updated(x, i, how, v, mode) for x, i, v in data for how, mode in ways)
    for got, want in zip(gc.jit(f, target)(data), wanted, strict=True):
        same(got, want)


@everywhere
def test_every_dtype(target):
    i, dtypes = np.array([3, 70, 3]), ["bool", "int8", "uint16", "uint64", "float16", "float32"]
    data = [(abs(60 * sample(200)).astype(d), np.array([100, 0, 99]).astype(d)) for d in dtypes]

    def f(data, i):
        ways = ((x.at[k], w) for x, v in data for k, w in ((i, v), (i[0], v[0])))
        return [[at.set(v), at.add(v), at.max(v)] for at, v in ways]

    cases = ((x, k, w) for x, v in data for k, w in ((i, v), (i[:1], v[:1])))
    for got, (x, k, v) in zip(gc.jit(f, target)(data, i), cases, strict=True):
        same(got, [updated(x, k, how, v, "clip") for how in ("set", "add", "max")], rtol=1e-3)


def test_get(cpu_target):
    def f(x, i):
        reads = [x.at[i].get(mode="fill", fill_value=7), x.at[i].get(mode="clip")]
        return *reads, x.at[i].get(mode="fill"), x.astype(np.int32).at[5].get(mode="drop")

    filled, clipped, plain, lowest = gc.jit(f, cpu_target)(np.arange(3.0), np.array([-4, -1, 3]))
    assert_allclose([filled, clipped, plain], [[7, 2, 7], [0, 2, 2], [np.nan, 2, np.nan]])
    assert lowest == -(2**31)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives(mode, cpu_target):
    """What is dropped or overwritten adds nothing, even if its slope is infinite."""

    def f(v, i):
        x = gc.full(2, 2.0)
        dropped = x.at[i].set(np.sqrt(v), mode="drop"), x.at[i].max(np.sqrt(v), mode="drop")
        return gc.stack([*dropped, x.at[i].multiply(v, mode="drop")])

    got = gc.jit(gc.jacobian(f, mode=mode), cpu_target)(np.array([0.0, 9, 0]), np.array([1, 1, 2]))
    assert_allclose(got[:, 1], [[0, 1 / 6, 0], [0, 1 / 6, 0], [18, 0, 0]])
    assert not got[:, 0].any()


def test_the_at_of_ufuncs(cpu_target):
    def f(x, i, v):
        for ufunc in (np.minimum, np.multiply, np.logaddexp, np.divide, np.subtract):
            ufunc.at(x, i, v)

    got, want, i, v = sample(4), sample(4), np.array([1, 3, 1]), sample(3, seed=1)
    gc.jit(f, cpu_target)(got, i, v), f(want, i, v)
    same(got, want)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x, i: x.at[i].set(1, mode="wrap"), gc.OptionError, "'clip' or 'fill', got 'wrap'"),
        (lambda x, i: x.at[i].get(mod="clip"), gc.ArgumentError, "no option 'mod'"),
        (lambda x, i: x.at[i].get(fill_value=[1, 2]), gc.ShapeError, "scalar fill_value"),
        (lambda x, i: x.at[i].max(1), gc.IndexingError, "3"),
        (lambda x, i: x.at[i].get(), gc.IndexingError, "3"),
        (lambda x, i: i.at[0].divide(2), gc.DTypeError, "cannot store float64"),
    ],
)
def test_errors_name_the_line(call, error, text):
    with pytest.raises(error, match=rf"(?s){text}.*test_at.py.*\.at\["):
        gc.jit(call)(np.ones(3), np.array([0, 3]))
