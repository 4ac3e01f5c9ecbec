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


def test_an_event_that_comes_and_goes_within_a_step():
    def hit(width):
        event = lambda t, y: (y - 5) ** 2 - width  # noqa: E731
        return odeint(lambda t, y: np.ones_like(y), 0.0, [0, 10.0], event=event)[1]

    same(np.array(gc.value_and_grad(hit)(0.01)), [4.9, -5.0], rtol=1e-6)
    same(hit(-1e-6), 10.0)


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


def end_of(rate, start=0.0, **options):
    return lambda a: odeint(rate, start, [0, 2.0], a, **options)[-1]


JUMPS = {
    "in the state": lambda t, y, a: np.where(y < 1, a, 3 * a),
    "at a time that moves": lambda t, y, a: np.where(t < a, 1.0, 2.0) + 0 * y,
    "small": lambda t, y, a: a + np.sin(5 * t) + 1e-3 * np.floor(y),
    "of a remainder": lambda t, y, a: a + y % 1,
    "beside a fixed one": lambda t, y, a: 9 * a * (t > 1.5) + np.where(y < 0.5, a, 2 * a),
    "in a loop": lambda t, y, a: gc.fori_loop(0, 9, lambda _, s: s + (y > 1) / 9, a),
}


@pytest.mark.parametrize("rate", JUMPS.values(), ids=JUMPS)
def test_a_jump_that_moves_is_refused(rate):
    assert np.isfinite(end_of(rate)(0.9))
    with pytest.raises(gc.ConvergenceError, match=r"how a switch in f moves.*event="):
        gc.grad(end_of(rate))(0.9)


@pytest.mark.parametrize(
    ("rate", "slope"),
    [
        (lambda t, y, a: np.where(t < 0.7, a, 3 * a), 0.7 + 3 * 1.3),
        (lambda t, y, a: np.where(y < 1, a, a * y), 2 * np.e),  # exp(2 a - 1)
        (lambda t, y, a: np.where(y < 1, a, a * y) * (t > 0.5), 1.5 * np.exp(0.5)),
        (lambda t, y, a: np.where(y > 0, a, 2 * a), 2.0),  # it starts on the surface
        (lambda t, y, a: np.where(y < 5, a, 3 * a), 2.0),
        (lambda t, y, a: np.where(gc.stop_gradient(y) < 1, a, 3 * a), 4.0),
    ],
    ids=["fixed time", "kink", "both", "at the start", "never reached", "held"],
)
def test_a_switch_that_does_no_harm_is_allowed(rate, slope):
    same(gc.grad(end_of(rate, rtol=1e-8))(1.0), slope, rtol=1e-4)


@pytest.mark.slow
def test_a_kink_is_refused_only_at_the_second_order():
    end = end_of(lambda t, y, a: a * np.maximum(y, 1))
    same(gc.grad(end)(1.0), 2 * np.e, rtol=1e-3)
    with pytest.raises(gc.ConvergenceError, match="how a switch in f moves"):
        gc.hessian(end)(1.0)
    with pytest.raises(gc.ConvergenceError, match="how a switch in f moves"):
        gc.hessian(end_of(lambda t, y, a: np.maximum(t - a, 0)))(1.0)
    smoother = end_of(lambda t, y, a: (t - a) * abs(t - a), rtol=1e-8)  # ((2 - a)**3 - a**3) / 3
    same(gc.hessian(smoother)(0.5), 2.0, rtol=1e-3)


def test_a_discarded_jump_leaves_a_shared_gradient_alone():
    def loss(rates):
        def end(start):
            rate = lambda t, y: np.where(y < 1, 1, 3) * rates.mean()  # noqa: E731
            return odeint(rate, start, [0, 2.0], on_failure="nan")[-1]

        ends = gc.vmap(end)(np.array([0.0, 2.0]))
        return np.sum(np.where(np.isnan(ends), 0, ends))

    same(gc.grad(loss)(np.ones(8)), np.full(8, 6 / 8))


@pytest.mark.slow
def test_a_model_with_a_kink_can_be_fitted():
    end = end_of(lambda t, y, a: a * np.maximum(y, 1), rtol=1e-9)
    fit = gc.optim.minimize(lambda a: (end(a) - np.e) ** 2, 0.8)
    same(fit.params, 1.0, rtol=1e-5)


@pytest.mark.parametrize("method", ["explicit", pytest.param("stiff", marks=pytest.mark.slow)])
def test_only_the_instance_that_jumps_fails(method):
    def rate(t, y, a):
        return np.where(y < 1, a, np.where(a > 2, 3 * a, a * y))

    end = end_of(rate, np.float32(0), on_failure="nan", method=method)
    slopes = gc.jit(gc.vmap(gc.grad(end)))(np.float32([0.25, 1, 3]))
    same(slopes, np.float32([2, 2 * np.e, np.nan]), rtol=1e-2)


TURN = np.array([[0.6, 0.8], [-0.8, 0.6]])


@pytest.mark.parametrize("linear_solver", ["dense", "cg"])
def test_a_flat_saddle_is_no_minimum(linear_solver):
    def found(x, cubic, quartic):
        def f(x):
            u, v = TURN @ x - 1
            return cubic * u**3 + quartic * u**4 + v**2

        return argmin(f, x, on_failure="nan", linear_solver=linear_solver)

    found, flat = gc.jit(found), TURN.T @ np.ones(2)
    for start in (flat, flat + TURN[0], flat + TURN[0] + TURN[1]):
        assert np.isnan(found(start, 1.0, 0.0)).all()
        same(found(start, 0.0, 1.0), flat, rtol=1e-4)
        same(TURN[1] @ found(start, 0.0, 0.0), 1.0)  # a valley of minima
    with pytest.raises(gc.ConvergenceError, match="saddle"):
        argmin(lambda x: 1 + x**3, 0.0, linear_solver=linear_solver)
