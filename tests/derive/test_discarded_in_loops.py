"""What is discarded adds nothing to a derivative, and fails no check, across a loop or a branch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc

SIGNS = np.array([1.0, -1.0])


def repeat(step, start, length=2):
    return gc.scan(lambda carry, _: (step(carry), None), start, length=length)[0]


def square_and_spoil(pair):
    return pair[0] ** 2, np.sqrt(-pair[0])


# Each function, with its first and second derivatives at 1.
CASES = {
    "unused carry": (lambda x: repeat(square_and_spoil, (x, x))[0], 4, 12),
    "unused in a while loop": (
        lambda x: gc.while_loop(lambda pair: pair[0] < 3, square_and_spoil, (2 * x, x))[0],
        8,
        8,
    ),
    "unused in a branch": (
        lambda x: gc.cond(x > 0, square_and_spoil, lambda pair: pair, (x, x))[0],
        2,
        2,
    ),
    "later steps": (
        lambda x: gc.scan(lambda c, sign: (np.sqrt(c * sign),) * 2, x, SIGNS)[1][0],
        0.5,
        -0.25,
    ),
    "earlier steps": (
        lambda x: gc.scan(lambda _, sign: (np.sqrt(x * sign), None), 0.0, -SIGNS)[0],
        0.5,
        -0.25,
    ),
    "one entry": (lambda x: repeat(np.sqrt, x * SIGNS, 1)[0], 0.5, -0.25),
    "a constant start": (lambda x: repeat(lambda c: np.sqrt(c) + x, 0.0), 1.5, -0.25),
    "where before": (lambda x: repeat(np.sqrt, np.where(x < 0, x, 0)), 0, 0),
    "where after": (lambda x: np.where(x > 0, x, repeat(np.sqrt, -x)), 1, 0),
    "a constant branch": (lambda x: np.sqrt(gc.cond(x < 0, lambda: x, lambda: 0.0)), 0, 0),
    "no steps": (lambda x: gc.while_loop(lambda c: c < 0, lambda c: c + np.sqrt(-x), x), 1, 0),
}


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("name", CASES)
def test_derivatives(name, mode):
    f, slope, curvature = CASES[name]
    first = gc.grad(f, mode=mode)
    assert_allclose(first(1.0), slope)
    assert_allclose([gc.grad(first, mode=m)(1.0) for m in ("forward", "reverse")], curvature)


def test_a_loop_in_the_branch_that_an_instance_does_not_take(target):
    def f(x):
        return gc.cond(x > 0, lambda: x, lambda: repeat(np.sqrt, -x))

    gradient = gc.grad(lambda x: gc.vmap(f)(x).sum(), mode="reverse")
    assert_allclose(gc.jit(gradient, target=target)(SIGNS), [1, -0.25])


def test_a_while_loop_that_takes_no_step_checks_no_index():
    def f(table, k):
        return gc.while_loop(lambda c: (k < 3) & (c < 5), lambda c: c + table[k], 0.0)

    table = np.arange(3.0)
    assert gc.jit(f, target="numpy")(table, 7) == 0
    assert_allclose(gc.jit(gc.grad(f, mode="reverse"), target="numpy")(table, 7), 0)
    batched = gc.jit(gc.vmap(f, (None, 0)), target="numpy")
    assert_allclose(batched(table, np.array([2, 7])), [6, 0])
