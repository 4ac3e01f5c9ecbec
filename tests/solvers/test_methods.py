"""The orders of the methods for differential equations, and the stability of the stiff one."""

import numpy as np
import pytest

import graphc as gc
from graphc.solvers.methods import METHODS, Point, interpolated


def rate(t, y):
    """Its solution is (exp(sin t), 1 / (2 + t))."""
    return np.stack([np.cos(t) * y[0] * y[1] * (2 + t), -(y[1] ** 2) * y[0] / np.exp(np.sin(t))])


def exact(t):
    return np.array([np.exp(np.sin(t)), 1 / (2 + t)])


def stepper(method, f):
    def step(t, h, y):
        found = METHODS[method](f, t, h, Point(y, f(t, y)))
        return found.end.y, interpolated(found.curve, 0.3), *found.errors

    return gc.jit(step, target="numpy")


@pytest.mark.parametrize(("method", "length"), [("explicit", 0.04), ("stiff", 0.02)])
def test_orders(method, length):
    """Halving the step divides the error by 2**6, and the others' by 2**5."""
    step, sizes = stepper(method, rate), []
    for h in (length, length / 2):
        end, inside, *estimates = step(0.3, h, exact(0.3))
        errors = end - exact(0.3 + h), inside - exact(0.3 + 0.3 * h), *estimates
        sizes.append(np.linalg.norm(errors, axis=1))
    first, *others = np.log2(sizes[0] / sizes[1])
    assert first > 5.7 and min(others) > 4.7


def test_stiff_method_is_l_stable():
    def growth(z):
        step = stepper("stiff", lambda t, y: np.array([[z.real, -z.imag], [z.imag, z.real]]) @ y)
        return np.linalg.norm(step(0.0, 1.0, np.array([1.0, 0.0]))[0])

    assert max(growth(1j * w) for w in (0.5, 2, 5, 20, 1000)) <= 1
    assert growth(-1e9 + 0j) < 1e-7
