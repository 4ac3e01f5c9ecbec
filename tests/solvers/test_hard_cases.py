"""Problems on which a solver could give a wrong value without failing."""

import numpy as np
import pytest

import graphc as gc
from checks import same
from graphc.solvers import argmin, cg, fixed_point, odeint, root


def test_a_large_unknown_does_not_hide_a_small_one():
    found = root(lambda x: np.stack([x[0] - 2e9, np.arctan(x[1] - 1)]), np.array([1e9, 3.0]))
    same(found, [2e9, 1.0])
    found = argmin(lambda x: (x[0] - 1e5) ** 2 + np.hypot(1, 1e4 * x[1] - 1), np.array([1e5, 3e-4]))
    same(found / [1e5, 1e-4], [1.0, 1.0], rtol=1e-7)
    with pytest.raises(gc.ConvergenceError):
        root(lambda x: np.stack([x[0] - 1e9, x[1] ** 2 + 1]), np.array([1e9, 0.7]))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: fixed_point(lambda x: 2 * x + a + 2, 0.0),  # whose root has a slope
        lambda a: root(lambda x: (x - 1) ** 2 - a, 2.0),
    ],
    ids=["diverges", "double root"],
)
def test_a_gradient_alone_fails_too(f):
    with pytest.raises(gc.ConvergenceError):
        gc.grad(f)(0.0)


def test_conjugate_gradients_checks_the_true_residual():
    def cubic(x):
        return gc.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] ** 3 + s[1]), (0, x))[1]

    with pytest.raises(gc.GraphcError):
        cg(cubic, np.array([1.0, 2.0]))


def test_second_derivative_in_the_first_time():
    def end(start):  # (4 - start ** 2) / 2
        return odeint(lambda t, y: t + 0 * y, 0.0, np.stack([start, 2.0]))[-1]

    same(gc.grad(gc.grad(end))(1.0), -1.0, rtol=1e-6)


def test_a_stiff_start_with_an_infinite_slope():
    u = np.sqrt(odeint(lambda t, y: 1 - np.sqrt(y), 0.0, [0, 1.0], method="stiff")[-1])
    same(-2 * (u + np.log(1 - u)), 1.0, rtol=1e-4)


def test_a_large_state_does_not_loosen_its_derivative():
    def end(a):
        return odeint(lambda t, y: a * np.cos(20 * t), 1e6, [0, 1.0])[-1]

    same(gc.grad(end)(0.0), np.sin(20) / 20, rtol=1e-4)


def test_starting_again_at_an_event():
    def rate(t, y):
        return np.stack([y[1], -y[0]])

    ys, first = odeint(rate, np.array([1.0, 0.0]), [0, 20.0], event=lambda t, y: y[0])
    _, second = odeint(rate, ys[-1], [first, 20.0], event=lambda t, y: y[0])
    same(np.array([first, second]), [np.pi / 2, 3 * np.pi / 2], rtol=1e-5)


def test_a_rate_that_jumps_at_an_event():
    def end(a):  # 1 + 3 a (2 - 1 / a)
        def rate(t, y):
            return np.where(y < 1, a, 3 * a)

        ys, time = odeint(rate, 0.0, [0, 2.0], event=lambda t, y: y - 1)
        return odeint(rate, ys[-1], np.stack([time, 2.0]))[-1]

    same(np.array(gc.value_and_grad(end)(1.0)), [4.0, 6.0], rtol=1e-5)


def test_each_use_of_a_backward_rule_gets_its_own_cotangent():
    clipped = gc.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))

    def summed(w):
        return gc.scan(lambda s, x: (s + clipped(w) * x, None), 0.0, np.array([3, 4, -0.5]))[0]

    same(gc.grad(lambda w: 3 * clipped(w) + 4 * clipped(w))(1.0), 2.0)
    same(gc.grad(summed)(1.0), 1.5)
