"""`custom_jvp`. The bodies hide their arguments, so only a rule can give a derivative."""

import functools
import math
import pickle

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
from checks import MODES, check_derivatives, mode_stacks, same, sample, stacked

hidden = gc.stop_gradient


def with_rule(body, rule):
    f = gc.custom_jvp(body)
    f.defjvp(lambda primals, tangents: (f(*primals), rule(*primals, *tangents)))
    return f


grow = with_rule(lambda x: gc.exp(hidden(x)), lambda x, t: grow(x) * t)
ratio = with_rule(lambda a, b: hidden(a / b), lambda a, b, s, t: (s - ratio(a, b) * t) / b)


def test_every_order_and_mode_under_vmap_and_jit(target):
    check_derivatives(
        target,
        lambda t, x: ratio(grow(grow(x + t)), 2 + t) + ratio(x, 3 + t),
        lambda t, x: mp.exp(mp.exp(x + t)) / (2 + t) + x / (3 + t),
        np.array([0.25, -1.0]),
        order=3,
    )


@pytest.mark.parametrize("mode", [*MODES, "auto"])
def test_rules_that_mix_rows_inside_nested_batches(mode):
    flipped = with_rule(lambda x: x, lambda x, t: (x * t)[::-1])
    x, weights = sample((2, 3, 7)), sample((2, 3, 7), seed=1)
    slope = gc.grad(lambda x: gc.sum(gc.vmap(gc.vmap(flipped))(x) * weights), mode=mode)
    same(slope(x), x * weights[..., ::-1])
    slope = gc.grad(lambda x: gc.sum(flipped(x) * weights[0, 0]), mode=mode)
    same(slope(x[0, 0]), x[0, 0] * weights[0, 0, ::-1])


def test_the_bodys_own_slope_is_never_used():
    root = with_rule(lambda x: gc.sqrt(x), lambda x, t: 5 * t)
    same(gc.grad(lambda x: gc.sum(root(x)))(np.zeros(9)), np.full(9, 5.0))


def test_trees_integers_keywords_and_fixed_arguments():
    @functools.partial(gc.custom_jvp, nondiff_argnums=(0, 2))
    def f(name, p, factor, shift=0.0):
        return {"y": hidden(p["x"]) * factor + shift, "count": p["count"] + len(name)}

    @f.defjvp
    def rule(name, factor, primals, tangents):
        slope = factor * primals[0]["count"] * tangents[0]["x"] + tangents[1]
        return f(name, primals[0], factor, primals[1]), {"y": slope, "count": None}

    def loss(x):
        result = f("ab", {"x": x, "count": 3}, factor=2 * x)
        return result["y"] * result["count"]

    assert f.__name__ == "f" and f("ab", {"x": 1.0, "count": 3}, 2.0) == {"y": 2.0, "count": 5}
    for mode in MODES:
        same(gc.grad(loss, mode=mode)(1.5), 45.0)
        same(stacked(loss, [mode, mode])(1.5), 0.0)


def test_mixed_partials_of_a_rule_need_not_be_equal(target):
    swirl = with_rule(lambda a, b: a * b, lambda a, b, s, t: b * s - a * t)
    want = np.array([[0.0, 1.0], [-1.0, 0.0]])
    same(gc.jit(gc.hessian(lambda x: swirl(*x)), target)(np.ones(2)), want)
    looped = gc.hessian(lambda x: repeated(lambda x: x * 0 + swirl(*x), x, 1)[0])
    same(gc.jit(looped, target)(np.ones(2)), want)
    mixed = [gc.grad(gc.grad(swirl, i), 1 - i) for i in (0, 1)]
    same(gc.jit(lambda a, b: [f(a, b) for f in mixed], target)(1.0, 2.0), [1.0, -1.0])


def test_captured_values_follow_vmap_and_inner_derivatives():
    def scaled(w, x):
        f = with_rule(lambda x: gc.exp(hidden(x) * w), lambda x, t: f(x) * w * t)
        return f(x)

    def clipped(limit, x):  # only the rule closes over the limit
        f = with_rule(lambda x: x, lambda x, t: limit * f(x) * t)
        return f(x)

    w = np.array([0.5, 2.0])
    for modes in mode_stacks(3)[::3]:
        derivative = stacked(lambda x: gc.vmap(scaled, (0, None))(w, x), modes)
        same(derivative(0.3), w ** len(modes) * np.exp(0.3 * w))
        derivative = stacked(lambda x: gc.vmap(clipped, (0, None))(w, x), modes)
        same(derivative(0.3), w ** len(modes) * 0.3)
    same(gc.grad(gc.grad(clipped, 1))(2.0, 0.3), 0.3)
    same(gc.grad(lambda x: scaled(hidden(x), x))(0.5), 0.5 * math.exp(0.25))
    with pytest.raises(gc.UnsupportedError, match="closes over a value that is being different"):
        gc.grad(scaled)(2.0, 0.3)


def repeated(step, x, length):
    return gc.scan(lambda state, _: (step(state), None), x, None, length=length)[0]


def test_rules_inside_loops_and_branches(target):
    def f(t, w):
        scaled = with_rule(lambda x: hidden(x) * hidden(w), lambda x, t: w * t)
        y = repeated(lambda x: grow(scaled(x)), t, 2)
        return gc.cond(w > 0, grow, lambda y: y, y)

    def exact(t, w):
        y = mp.exp(w * mp.exp(w * t))
        return mp.exp(y) if w > 0 else y

    check_derivatives(target, f, exact, np.array([0.25, -1.0]), order=2)


def test_loops_inside_a_function_and_its_rule():
    def newton(a):
        return gc.while_loop(lambda x: abs(x * x - a) > 1e-14, lambda x: (x + a / x) / 2, a)

    root = with_rule(newton, lambda a, t: t / (2 * root(a)))
    cubed = with_rule(hidden, lambda x, t: repeated(lambda s: s * x, t, 3))
    for modes in mode_stacks(2):
        same(stacked(root, modes)(4.0), [1 / 4, -1 / 32][len(modes) - 1])
        same(stacked(cubed, modes)(2.0), [8.0, 12.0][len(modes) - 1])


def test_a_rule_may_apply_its_function_to_tangents():
    solve = with_rule(lambda a, b: b / a, lambda a, b, s, t: solve(a, t - s * solve(a, b)))
    for modes in mode_stacks(3):
        want = (-1.0) ** len(modes) * math.factorial(len(modes)) * 3 / 2 ** (len(modes) + 1)
        same(stacked(lambda a: solve(a, 3.0), modes)(2.0), want)


@pytest.mark.parametrize("mode", MODES)
def test_what_is_discarded_stays_discarded(mode):
    root = with_rule(gc.sqrt, lambda x, t: t / (2 * root(x)))
    slope = gc.grad(lambda x: gc.sum(gc.where(x > 0, root(x), 0)), mode=mode)
    same(slope(np.array([-1.0, 4.0])), [0, 0.25])
    same(gc.grad(lambda x: root(gc.where(x > 0, x, 0)), mode=mode)(-1.0), 0.0)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, t: t * t,
        lambda x, t: t + 1,
        lambda x, t: x,
        lambda x, t: x / t,
        lambda x, t: gc.clip(t, -1, 1),
        lambda x, t: gc.sign(t),
        lambda x, t: hidden(t),
        lambda x, t: gc.max(t) * x,
        lambda x, t: (t @ t) * x,
    ],
)
def test_a_rule_must_be_linear(rule):
    with pytest.raises(gc.ArgumentError, match="to be linear in the tangents"):
        gc.jacobian(with_rule(gc.sin, rule))(np.ones(2))


def test_other_mistakes():
    f = gc.custom_jvp(gc.sin)
    same(gc.jit(f, "numpy")(0.5), math.sin(0.5))
    with pytest.raises(gc.ArgumentError, match="sin has no rule"):
        gc.grad(f)(0.5)
    f.defjvp(lambda primals, tangents: tangents[0])
    with pytest.raises(gc.ArgumentError, match="to give a pair"):
        gc.grad(f)(0.5)
    with pytest.raises(gc.ShapeError, match=r"tangent: expected float64\[2\], got float64"):
        gc.jacobian(with_rule(gc.sin, lambda x, t: gc.sum(t)))(np.ones(2))
    with pytest.raises(gc.TreeError, match="the rule of"):
        gc.jacobian(with_rule(lambda x: (x, x), lambda x, t: t))(np.ones(2))


@gc.custom_jvp
def rounded(x):
    return np.round(x)


@rounded.defjvp
def straight_through(primals, tangents):
    return np.round(*primals), tangents[0]


def test_pickling_keeps_the_rule():
    wrapped = gc.custom_jvp(np.rint)
    wrapped.defjvp(straight_through)
    for f in (rounded, wrapped):
        assert gc.grad(pickle.loads(pickle.dumps(f)))(1.3) == 1


def test_one_argument_without_a_derivative_needs_no_tuple():
    f = gc.custom_jvp(lambda n, x: x**n, nondiff_argnums=0)
    f.defjvp(lambda n, primals, tangents: (f(n, *primals), n * tangents[0]))
    assert gc.grad(f, argnums=1)(3, 2.0) == 3


def test_a_rule_that_applies_its_function_to_a_tangent_survives_reverse_mode():
    """The body has no derivative in the matrix, so only the rule can give one."""

    @gc.custom_jvp
    def solve(a, b):
        return gc.scan(lambda y, _: (np.linalg.solve(gc.stop_gradient(a), y), None), b, length=1)[0]

    @solve.defjvp
    def solve_rule(primals, tangents):
        x = solve(*primals)
        return x, solve(primals[0], tangents[1] - tangents[0] @ x)

    def first(t):
        return solve(np.array([[0.0, 3], [0, 0]]) + t * np.eye(2), np.array([0, 1.0]))[0]

    t = np.array([1.0, 2.0])
    want = [6 / t**3, -18 / t**4, 72 / t**5]  # of -3 / t**2
    for modes in [*mode_stacks(2), ("reverse",) * 3, ("reverse", "forward", "reverse")]:
        derivative = stacked(lambda t: gc.vmap(first)(t).sum(), modes[:1], gc.grad)
        for mode in modes[1:]:
            derivative = gc.grad(lambda t, f=derivative: f(t).sum(), mode=mode)
        same(derivative(t), want[len(modes) - 1], str(modes))
