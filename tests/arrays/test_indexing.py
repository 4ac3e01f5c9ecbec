"""Reading by index, against NumPy."""

import itertools

import numpy as np
import pytest

import graphc as gc
from checks import like_numpy, same, sample

X = sample((3, 4, 5))
MASK = np.array([True, False, True, True])


def test_keys_of_every_kind(target):
    # fmt: off
    expressions = [
        "x[1]", "x[-1, 2, -5]", "x[()]", "x[...]", "x[None, ..., 1, None]", "x[::-1, 1:, 7:0:-2]",
        "x[5:]", "x[[2, 0, 2]]", "x[:, [[0], [-1]], [1, 2]]", "x[[0, 1], :, [1, 2]]",
        "x[1, :, [1, 2]]", "x[:, 1, [1, 2]]", "x[[]]", "x[np.uint8(1)]",
        "x[np.array([1], np.uint64)]", "x[k]", "x[:, k]", "x[i]", "x[i, :, k]", "x[:, i, i]",
        "x[..., i[:, None], [0, 1, 2]]", "x[[k, 0]]", "x[np.arange(3), i]",
        "x[:, [True, False, True, True]]", "x[np.eye(3, 4) > 0, 1:]", "x[True]", "x[1, False]",
        "x[xp.asarray(k) * 0 + xp.arange(2)]", "np.take(x, i)", "x.take([1, -1], 2)",
        "np.take(x, k, axis=-2)", "xp.take(np.arange(5.0), i)", "xp.asarray(x)[range(2)]",
    ]
    # fmt: on
    like_numpy(target, expressions, x=X, i=np.array([2, -3, 2], np.int32), k=np.array(-2))


def test_every_combination_of_entries():
    entries = [1, slice(1, None), None, ..., np.array([0, -1]), np.array([[1], [2]]), MASK, True]
    x = gc.constant(X)
    for key in itertools.chain(*(itertools.product(entries, repeat=k) for k in (1, 2, 3))):
        try:
            want = X[key]
        except IndexError:
            with pytest.raises(gc.IndexingError):
                x[key]
        else:
            same(gc.compile([], x[key], target="numpy")(), want, repr(key))


def test_every_slice_of_a_fixed_axis():
    bounds, data = [None, *range(-6, 7)], np.arange(4.0)
    windows = [slice(*parts) for parts in itertools.product(bounds, bounds, (None, 2, -1, -3))]
    results = gc.jit(lambda x: [x[window] for window in windows], target="numpy")(data)
    for window, got in zip(windows, results, strict=True):
        same(got, data[window], repr(window))


def test_a_mask_made_inside_a_trace_from_constants():
    same(gc.grad(lambda x: gc.sum(x[gc.arange(3) > 0]))(np.ones(3)), [0.0, 1.0, 1.0])


@pytest.mark.parametrize("key", [3, -4, [0, 3], (0, 0, 0, 0), 1.0, "a", [0.5], MASK, (..., ...)])
def test_a_bad_constant_index_fails_when_built(key):
    with pytest.raises(gc.IndexingError, match=r"x\[key\]"):
        x = gc.input("x", X.shape)
        x[key]


@pytest.mark.parametrize("position", [3, -4, 2**40])
def test_a_bad_traced_index_names_the_users_line(target, position):
    def read(x, i):
        return x[i] + 1

    with pytest.raises(IndexError, match=rf"(?s){position} is out of range.*x\[i\] \+ 1"):
        gc.jit(read, target=target)(X, np.array([0, position]))
