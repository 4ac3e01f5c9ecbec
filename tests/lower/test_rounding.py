"""The user's arithmetic rounds as NumPy's does, and only derivatives and contractions fuse."""

import platform

import numpy as np
import pytest

import graphc as gc
from standalone import require, run_standalone


def arithmetic(a, b):
    """Each is zero, or leaves out a diagonal, only if no product fuses with a sum."""
    y = 0.1 * a
    gaps = np.abs(y[:, None] - y)
    short = np.stack([a * b, -a * b], axis=1)
    return [
        np.where(gaps > 0, 1 / np.where(gaps > 0, gaps, 1), 0),
        a * a - b * b,
        np.sum(short, axis=1),
        np.sum(np.stack([a, 2 * a, 3 * a]) ** 2, 0) - np.sum(np.stack([b, 2 * b, 3 * b]) ** 2, 0),
        np.exp(a)[:, None] - np.exp(a) == 0,
        (a * 0.3 + b * 0.7) / 3 - a * b,
    ]


def arguments(dtype, n=37):
    a = np.linspace(0.1, 0.9, n, dtype=dtype)
    return a, a.copy()


def assert_as_numpy(got, given):
    for ours, theirs in zip(got, arithmetic(*given), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_arithmetic_has_numpys_bits(target):
    cases = [arguments(np.float32), arguments(np.float64), arguments(np.float64, 4)]
    results = gc.jit(lambda cases: [arithmetic(*x) for x in cases], target)(cases)
    for got, given in zip(results, cases, strict=True):
        assert_as_numpy(got, given)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_exported_arithmetic_has_numpys_bits(compiler, tmp_path):
    given = arguments(np.float64)
    native = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
    compiled, build = (
        gc.jit(arithmetic, "numpy").compile(*given),
        [*require(compiler), "-O2", native],
    )
    assert_as_numpy(run_standalone(compiled, given, tmp_path, build), given)


def test_a_cheap_derivative_has_one_value_for_all_its_readers(target):
    def gaps(x, w):
        slope = gc.grad(lambda x: np.sum(w * x * np.sin(x) + x * w * w))(x)
        return slope[:, None] - slope

    x, w = np.random.default_rng(0).normal(size=(2, 33))
    assert not np.diagonal(gc.jit(gaps, target)(x, w)).any()


def test_only_derivatives_and_contractions_fuse():
    def fuses(f):
        source = gc.jit(f).compile(*np.ones((2, 100, 3))).source
        return "muladd" in source.partition("The program ----")[2]

    assert not fuses(lambda a, b: np.sum(a * b + a, axis=1))
    assert fuses(lambda a, b: np.einsum("ij,ij->i", a, b))
    assert fuses(lambda a, b: gc.jvp(lambda a, b: a * b, (a, b), (np.sin(a), np.sin(b))))
