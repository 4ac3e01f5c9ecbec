"""Graphs that lowering must first rewrite: empty arrays, and the adjoints of Python loops."""

import numpy as np
import pytest

import graphc as gc

WITH_EMPTY_AXES = {
    "concatenation": lambda x: np.sum(np.concatenate([x * 2, x], 1) + 1, 0),
    "sum to nothing": lambda x: np.sum(np.sin(x), 1) * 2,
    "product": lambda x: np.prod(np.concatenate([x, x * x], 1), 0),
    "any and all": lambda x: np.any(x > 0, 0) ^ np.all(np.sin(x) > 0, 0),
    "maximum": lambda x: np.max(np.concatenate([x, np.sin(x)], 1), 1) + 1,
    "matrix product": lambda x: np.sin(x).T @ np.concatenate([x, x], 1) + 1,
    "gather": lambda x: np.sum(np.sin(x[:, np.arange(20) % 5]), 0),
}


@pytest.mark.parametrize("width", [5, 40])
@pytest.mark.parametrize("name", WITH_EMPTY_AXES)
def test_empty_arrays_need_no_scratch(name, width):
    f, x = WITH_EMPTY_AXES[name], np.ones((0, width))
    np.testing.assert_array_equal(gc.jit(f)(x), f(x), strict=True)


def test_a_product_that_simplifies_once_its_empty_operand_is_known():
    def f(x, weight):
        return np.tanh(np.sin(x) @ weight)

    x, weight = gc.input("x", (2000, 0)), gc.input("weight", (0, "n"))
    result = gc.compile([x, weight], f(x, weight))(np.ones((2000, 0)), np.ones((0, 7)))
    np.testing.assert_array_equal(result, np.zeros((2000, 7)), strict=True)


@pytest.mark.parametrize("size", [300, "n"])
def test_the_adjoint_of_a_loop_over_elements_tests_no_bounds_for_each_term(size):
    def f(x):
        return sum(x[i] * x[i + 1] for i in range(3, 200, 4)) + np.sum(x[10:50]) + 3 * x[-1]

    x, slope = np.linspace(1, 2, 300), np.zeros(300)
    slope[3:200:4], slope[4:201:4], slope[-1] = x[4:201:4], x[3:200:4], 3
    slope[10:50] += 1
    compiled = gc.jit(gc.grad(f)).compile(gc.input("x", (size,)))
    np.testing.assert_allclose(compiled(x), slope)
    assert compiled.source.count("_within(") < 30


def test_the_adjoint_of_a_loop_over_rows_and_columns():
    def f(x):
        return sum((i - j) * x[i, j] ** 2 for i in range(1, 12) for j in range(0, 40, 3))

    x, weights = np.random.default_rng(0).normal(size=(40, 40)), np.zeros((40, 40))
    weights[1:12, ::3] = np.arange(1, 12)[:, None] - np.arange(0, 40, 3)
    np.testing.assert_allclose(gc.jit(gc.grad(f))(x), 2 * weights * x)
