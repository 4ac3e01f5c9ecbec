"""odeint: its solutions, their derivatives, events, and failures."""

import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, linalg

import graphc as gc
from checks import mode_stacks, same, sample, stacked
from graphc.solvers import odeint, root
from published_problems import EQUATIONS

METHODS = ["explicit", "stiff"]
TIMES = np.array([0.0, 0.0, 0.4, 0.401, 0.402, 0.402, 1.5, 3.0])
TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def logistic(t, y, r):
    return r * y * (1 - y)


def grown(t, y0, r, exp=np.exp):
    return 1 / (1 + (1 / y0 - 1) * exp(-r * t))


def check(f, exact, x, stacks, rtol=1e-6, target="numpy"):
    results = gc.jit(lambda x: [stacked(f, modes)(x) for modes in stacks], target=target)(x)
    with mp.workdps(30):
        for modes, got in zip(stacks, results, strict=True):
            same(got, float(mp.diff(exact, x, len(modes))), str(modes), rtol=rtol)


@pytest.mark.parametrize("name", EQUATIONS)
def test_published_solution(name):
    f, method, start, end, want = EQUATIONS[name]
    solve = gc.jit(lambda y: odeint(f, y, [0, end], method=method, rtol=1e-10, atol=1e-22)[1])
    same(solve(np.array(start)), want, rtol=1e-9, atol=1e-6 * (name == "arenstorf"))


@pytest.mark.parametrize("method", METHODS)
def test_batch_and_its_gradient(target, method):
    """Each instance has its own rate, and so its own steps."""
    rates = np.geomspace(0.1, 8, 19)

    def total(y0, rates):
        ys = gc.vmap(lambda r: odeint(logistic, y0, TIMES, r, method=method, rtol=1e-8))(rates)
        return ys.sum(), ys

    slopes, ys = gc.jit(gc.grad(total, (0, 1), has_aux=True), target=target)(0.1, rates)
    want = grown(TIMES, 0.1, rates[:, None])
    same(ys, want, rtol=2e-7)
    same(slopes[0], np.sum(want * (1 - want)) / 0.09, rtol=1e-7)
    same(slopes[1], want * (1 - want) @ TIMES, rtol=1e-6, atol=1e-7)


def test_third_order_in_the_start_the_rate_and_the_times():
    def f(x):
        ys = odeint(logistic, 0.1 * x, np.stack([x - 1, 0.7 * x, 2 * x]), x, rtol=1e-7)
        return ys[1] * ys[2]

    def exact(x):
        return grown(1 - 0.3 * x, 0.1 * x, x, mp.exp) * grown(x + 1, 0.1 * x, x, mp.exp)

    check(f, exact, 1.3, [("forward",), ("reverse", "reverse"), ("reverse", "forward", "reverse")])


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_stack_of_modes(method):
    def f(r):
        return odeint(logistic, 0.1, TIMES, r, method=method, **TIGHT)[-2] ** 2

    check(f, lambda r: grown(1.5, 0.1, r, mp.exp) ** 2, 1.3, mode_stacks(3), target="c")


@pytest.mark.parametrize("method", METHODS)
def test_gradient_in_many_weights_from_an_equilibrium(method):
    """The solution is zero, so it alone would allow steps of any length."""
    a, times = sample((3, 3)) * 3 - 2 * np.eye(3), np.array([0, 0.3, 1.0])

    def f(y0, force):
        def rate(t, y):
            return a @ y + force[:3] * np.sin(9 * t) + force[3:]

        return odeint(rate, y0, times, method=method, rtol=1e-7)[1:, 0].sum()

    slopes = gc.grad(f, (0, 1))(np.zeros(3), np.zeros(6))

    def row(t):
        return linalg.expm(a * t)[0]

    def pushed(end):
        return integrate.quad_vec(lambda s: np.outer([np.sin(9 * s), 1], row(end - s)), 0, end)[0]

    same(slopes[0], row(0.3) + row(1.0), rtol=2e-6)
    same(slopes[1], (pushed(0.3) + pushed(1.0)).ravel(), rtol=2e-6)


def test_hessian_of_a_batch_in_a_shared_matrix():
    a, starts, v = sample((3, 3)) / 2, sample((4, 3), seed=1), sample((3, 3), seed=2)

    def loss(a, solve):
        return np.sum(solve(a) ** 2)

    def ours(a):
        return gc.vmap(lambda y: odeint(lambda t, y: a @ y, y, [0, 1], rtol=1e-7)[1])(starts)

    got = gc.grad(lambda a: np.sum(gc.grad(loss)(a, ours) * v))(a)

    def exact(a):
        return loss(a, lambda a: starts @ linalg.expm(a).T)

    def slope(a):
        return exact(a + 1e-30j * v).imag / 1e-30

    want = [(slope(a + d) - slope(a - d)) / 2e-5 for d in 1e-5 * np.eye(9).reshape(9, 3, 3)]
    same(got.ravel(), want, rtol=1e-5)


def test_stiff_solution_between_its_steps():
    """At the end of a step it is right however long that was."""
    times = np.linspace(0, 10, 50)

    def rate(t, y):
        return -1e8 * (y - np.sin(t)) + np.cos(t)

    same(odeint(rate, 0.0, times, method="stiff"), np.sin(times), rtol=0, atol=2e-6)


@pytest.mark.parametrize("method", METHODS)
def test_float32_tree_backward_in_time(method):
    def rate(t, y):
        return {"x": y["v"], "v": -y["x"], "clock": np.cos(t)}

    times, start = np.linspace(2, -1, 7), np.array([1, 2], "f")
    atol = {"x": 1e-7, "v": np.array([1e-7, 1e-6]), "clock": 1e-6}
    ys = odeint(rate, {"x": start, "v": 0 * start, "clock": 0.0}, times, method=method, atol=atol)
    same(ys["x"], np.outer(np.cos(times - 2), start).astype("f"), atol=3e-5)
    same(ys["clock"], (np.sin(times) - np.sin(2)).astype("f"), atol=3e-5)


def test_named_numbers_of_times_and_states():
    y0, times = gc.input("y0", "n"), gc.input("times", "m")
    solve = gc.compile([y0, times], odeint(logistic, y0, times, 2.0, **TIGHT))
    for n, m in [(3, 8), (1, 1), (2, 2)]:
        y = np.linspace(0.1, 0.9, n)
        same(solve(y, TIMES[:m]), grown(TIMES[:m, None], y, 2.0), rtol=1e-7)


def test_longest_step_finds_a_narrow_pulse():
    def pulse(t, y):
        return np.exp(-(((t - 7) / 0.05) ** 2))

    same(odeint(pulse, 0.0, [0, 10], longest_step=0.2)[1], 0.05 * np.pi**0.5, rtol=1e-5)


def fall(t, y, g):
    return np.stack([y[1], -g - 0.5 * y[1]])


def test_event_and_the_derivatives_of_its_time():
    def height(t, g):
        return 1 + (2 + 4 * g) * (1 - mp.exp(-t / 2)) - 2 * g * t

    def f(g):
        ys, end = odeint(fall, np.ones(2), [0, 0.2, 5, 6], g, event=lambda t, y, g: y[0], rtol=1e-8)
        return end + ys[1, 0] + ys[2, 1] + ys[3, 0]

    def exact(g):
        end = mp.findroot(lambda t: height(t, g), 1)
        return end + height(0.2, g) + (1 + 2 * g) * mp.exp(-end / 2) - 2 * g

    same(f(3.0), float(exact(3.0)), rtol=1e-7)
    check(f, exact, 3.0, [("reverse",), ("forward", "reverse")])


def test_ball_bounces_and_one_never_lands():
    def flight(state, _):
        t, y = state
        rate, floor = (lambda t, y: np.stack([y[1], -2.0])), (lambda t, y: y[0] - 1)
        ys, end = odeint(rate, y, np.stack([t, t + 50]), event=floor)
        return (end, ys[-1] * np.array([1, -0.5])), end

    landings = gc.vmap(lambda v: gc.scan(flight, (0.0, np.stack([1.0, v])), length=3)[1])
    same(landings(np.array([4.0, 1e4])), [[4.0, 6.0, 7.0], [50.0, 100, 150]], rtol=1e-7)


def test_shooting_with_a_root_in_the_rate():
    """The rate is sqrt(y), so y(1) is (sqrt(y0) + 1/2)**2."""

    def rate(t, y):
        return root(lambda z: z * z - y, 1.0)

    def start(goal):
        return root(lambda y0: odeint(rate, y0, [0, 1])[1] - goal, 2.0, rtol=1e-5)

    check(start, lambda goal: (mp.sqrt(goal) - 0.5) ** 2, 4.0, [(), ("reverse",)], 1e-5)


@pytest.mark.parametrize(
    ("rate", "times", "options", "message"),
    [
        (lambda t, y: y * y, [0, 2], {"rtol": 1e-3}, r"the step underflows at t = (1|0\.99)"),
        (lambda t, y: np.sqrt(1 - t), [0, 2], {}, r"the step underflows at t = 1\."),
        (lambda t, y: y * np.nan, [3, 4], {}, r"the step underflows at t = 3\."),
        (lambda t, y: -1e6 * y, [0, 1], {"max_steps": 30}, "30 steps have reached.*method='stiff'"),
        (lambda t, y: y, [0, 2, 1.5, 3], {}, r"1\.5 is out of order"),
        (lambda t, y: y, [0, np.nan], {}, "nan is out of order"),
        (lambda t, y: y, [0, 2], {"event": lambda t, y: np.sqrt(1 - t) + 1}, "the event is NaN"),
    ],
)
def test_failure(rate, times, options, message):
    with pytest.raises(gc.ConvergenceError, match=f"odeint: .*{message}.*\n.*test_odeint.py"):
        odeint(rate, 1.0, times, **options)


def test_failed_instance_is_nan_and_may_be_discarded():
    starts, weights = np.array([0.5, np.nan, 3.0]), np.full(7, 1 / 7)

    def ends(starts, w):
        def solve(y):
            return odeint(lambda t, y: np.sum(w * y) * y, y, [0, 1], on_failure="nan", rtol=1e-5)

        return gc.vmap(solve)(starts)[:, 1]

    def total(*args):
        ys = ends(*args)
        return np.sum(np.where(np.isnan(ys), 0, ys)), ys

    slopes, ys = gc.jit(gc.grad(total, (0, 1), has_aux=True))(starts, weights)
    same(ys, [1, np.nan, np.nan], rtol=1e-4)
    same(slopes[0], [4.0, 0, 0], rtol=1e-4), same(slopes[1], np.ones(7), rtol=1e-4)


def test_memory_does_not_follow_the_steps():
    def workspace(max_steps):
        def f(y):
            return odeint(lambda t, y: np.roll(y, 1), y, [0, 1], max_steps=max_steps)[1, 0]

        return gc.jit(gc.grad(f)).compile(np.ones(20)).stats.workspace_bytes

    assert workspace(10) == workspace(10**9)
