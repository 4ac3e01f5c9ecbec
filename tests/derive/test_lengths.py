"""Derivatives where a length is zero are the true ones or NaN, in every stack of modes."""

import math

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
from checks import MODES, mode_stacks, same, sample, stacked
from graphc.derive import norms
from graphc.ir import limits
from graphc.ir.limits import NODE_LIMIT

norm = np.linalg.norm
V, ROOT_3, ROOT_5 = np.array([1.0, -2.0, 2.0]), math.sqrt(3), math.sqrt(5)
SECOND = [*mode_stacks(2)[2:], ("auto", "auto")]
HIGHER = [("forward",) * 4, ("reverse",) * 4, ("reverse", "forward", "reverse")]

# Each is 3 |u|.
LENGTHS = {
    "norm": lambda u: norm(V * u),
    "abs": lambda u: abs(3 * u),
    "copysign": lambda u: np.copysign(3 * u, 1),
    "hypot": lambda u: np.hypot(1.8 * u, 2.4 * u),
    "std": lambda u: np.std(np.array([3, -3]) * u + 1),
    "nanstd": lambda u: np.nanstd(np.array([3, np.nan, -3]) * u),
    "a norm of lengths": lambda u: abs(norm(abs(V * u)) / 2) * 2,
    "a moved norm": lambda u: norm(np.outer([2, 1], V * u), axis=1, keepdims=True).T[0, [1]][0],
}


def matern(r, xp=np):
    return (1 + ROOT_3 * r) * xp.exp(-r / (1 / ROOT_3))


def huber(r):
    inner = np.minimum(r, 1)
    return inner * inner / 2 + r - inner


# A function of a length and of t, the same in mpmath, and the highest order that it has.
# fmt: off
SMOOTH = {
    "cos": (lambda r, t: np.cos(r * (t + 2)), lambda r, t: mp.cos(r * (t + 2)), 4),
    "sinc": (lambda r, t: np.sinc(r + r) * (t + 1), lambda r, t: mp.sincpi(2 * r) * (t + 1), 2),
    "two multiples": (lambda r, t: (2 * r) * (3 * r), lambda r, t: 6 * r * r, 4),
    "huber by minimum": (lambda r, t: huber(r), lambda r, t: r * r / 2, 4),
    "huber by where": (lambda r, t: np.where(r < 1, (r + r) * r / 4, r - 0.5),
                       lambda r, t: r * r / 2, 4),
    "clipped": (lambda r, t: np.clip(r, 0, 1) * gc.nn.relu(r), lambda r, t: r * r, 4),
    "log cosh": (lambda r, t: r + np.log1p(np.exp(-2 * r)), lambda r, t: mp.log(mp.cosh(r)), 4),
    "odd parts that cancel late": (lambda r, t: np.stack([np.exp(r), np.exp(-r)]).sum(),
                                   lambda r, t: 2 * mp.cosh(r), 4),
    "then bent": (lambda r, t: np.sum(np.cos(r * V)) ** 2,
                  lambda r, t: (mp.cos(r) + 2 * mp.cos(2 * r)) ** 2, 4),
    "matern 3/2": (lambda r, t: np.log(np.sum(matern(r) * V)), lambda r, t: -3 * r * r / 2, 2),
    "matern 5/2": (lambda r, t: (1 + ROOT_5 * r + 5 * r**2 / 3) * np.exp(-ROOT_5 * r),
                   lambda r, t: -5 * r**2 / 6 + 25 * r**4 / 24, 4),
}
# fmt: on


def check(f, exact, stacks, target="numpy"):
    with mp.workdps(40):
        want = [float(x) for x in mp.diffs(lambda t: exact(3 * (t + t * t), t), 0, 4)]
    results = gc.jit(lambda t: [stacked(f, modes, gc.grad)(t) for modes in stacks], target)(0.0)
    for modes, got in zip(stacks, results, strict=True):
        same(got, want[len(modes)], str(modes), atol=1e-11)


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_functions_of_a_norm(name):
    f, exact, order = SMOOTH[name]
    stacks = [*SECOND, *(HIGHER if order == 4 else [])]
    check(lambda t: f(norm(V * (t + t * t)), t), exact, stacks)


@pytest.mark.parametrize("name", LENGTHS)
def test_every_length(name):
    check(lambda t: np.cos(LENGTHS[name](t + t * t)), lambda r, t: mp.cos(r), [*SECOND, *HIGHER])


def test_a_length_of_a_zero_length():
    def length(x):
        return np.hypot(np.hypot(x[0], x[1]), x[2])

    for modes in SECOND:
        same(stacked(length, modes)(np.array([0.0, 0, 2])), np.diag([0.5, 0.5, 0]))
        same(stacked(lambda x: np.cos(length(x)), modes)(np.zeros(3)), -np.eye(3))


def skew(v):
    return np.cross(np.eye(3), v)


def rodrigues(v):
    angle, k = norm(v), skew(v)
    return np.eye(3) + np.sinc(angle / np.pi) * k + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * (k @ k)


def quaternion(v):
    angle = norm(v, keepdims=True)
    return np.concatenate([np.cos(angle / 2), np.sinc(angle / (2 * np.pi)) / 2 * v])


def in_a_loop(v):
    return gc.scan(lambda y, w: (y * np.cos(norm(w * v)), None), 1.0, np.array([1.0, 2.0]))[0]


def test_hessians_in_a_batch(target):
    functions = quaternion, in_a_loop, lambda v: huber(norm(v.astype(np.float32)))
    hessians = gc.jit(gc.vmap(lambda v: [gc.hessian(f)(v) for f in functions]), target)
    turn, looped, narrow = hessians(np.array([0 * V, V / 6]))
    same(turn[0], np.array([-0.25, 0, 0, 0])[:, None, None] * np.eye(3))
    same(looped[0], -5 * np.eye(3))
    same(narrow, [np.eye(3)] * 2, atol=1e-6)


def test_a_zero_rotation():
    pairs = np.einsum("iab,jbc->acij", *[np.array([skew(e) for e in np.eye(3)])] * 2)
    same(gc.hessian(rodrigues)(np.zeros(3)), (pairs + pairs.swapaxes(2, 3)) / 2)


def test_the_stable_cross_entropy_at_a_zero_logit():
    def loss(x):
        return np.sum(np.maximum(x, 0) - x + np.log1p(np.exp(-abs(x))))

    for modes in SECOND:
        same(stacked(loss, modes)(np.zeros(5)), np.eye(5) / 4)


def returned(x):
    return gc.scan(lambda _, w: (norm(w * x), None), 0.0, np.ones(2))[0] ** 2


def carried(x):
    def step(state, w):
        return (norm(w * x), state[1] + state[0] ** 2), None

    return gc.scan(step, (0.0, 0.0), np.ones(2))[0][1]


# Each is x @ x, to the second order.
BEYOND_REACH = {
    "a product": lambda x: abs(x) @ abs(x),
    "two lengths": lambda x: norm(x) * norm(2 * x) / 2,
    "a sum": lambda x: np.sum(norm(x) * np.array([0.25, 0.75])) ** 2,
    "a root": lambda x: (norm(x) ** 0.5) ** 4,
    "a norm of sums": lambda x: 2 - 2 * np.cos(norm(np.eye(4) @ abs(x))),
    "a returned length": returned,
    "a carried length": carried,
    "a length in a loop": lambda x: gc.scan(lambda y, _: (y * norm(x), None), 1.0, length=2)[0],
}


@pytest.mark.parametrize("name", BEYOND_REACH)
def test_no_curvature_is_finite_and_wrong(name):
    for modes in SECOND:
        got = stacked(BEYOND_REACH[name], modes)(np.zeros(4))
        assert (np.isnan(got) | (got == 2 * np.eye(4))).all(), modes


def test_penalties_keep_their_convention():
    def looped(x):
        return gc.scan(lambda s, y: ((s[0] * s[0], s[1] + abs(y)), None), (x[0], 0.0), x)[0][1]

    def loss(x):
        return x @ x + np.mean(abs(x)) + 2 * norm(x[:2]) + looped(x) + np.max(abs(x)) ** 2

    for modes in SECOND:
        same(stacked(loss, modes)(np.array([0.0, 0, 1])), np.diag([2.0, 2, 4]), str(modes))


@pytest.mark.parametrize(
    "kernel", [lambda r, xp: xp.exp(-r), lambda r, xp: xp.exp(-(r**1.5)), matern]
)
def test_a_diagonal_that_is_always_zero(kernel):
    points, steps = sample((2, 3, 2))

    def loss(t):
        z = (points + t * steps) / (1 + t)
        return np.linalg.slogdet(kernel(norm(z[:, None] - z, axis=2), np))[1]

    def exact(t):
        z = (points + t * steps) / (1 + t)
        return mp.log(mp.det([[kernel(mp.norm(list(a - b)), mp) for a in z] for b in z]))

    with mp.workdps(40):
        want = [float(x) for x in mp.diffs(exact, 0, 3)]
    for modes in [*SECOND, ("forward",) * 3, ("reverse",) * 3]:
        same(stacked(loss, modes, gc.grad)(0.0), want[len(modes)], str(modes))


@pytest.mark.parametrize("mode", MODES)
def test_a_first_derivative_pays_nothing(mode):
    def f(x):
        r = norm(x, axis=1)
        return np.sum(np.cos(r)) * (r @ r)

    source = gc.jit(gc.grad(f, mode=mode), "numpy").compile(np.ones((5, 4))).source
    assert source.count("cos(") == source.count("sin(") == 1
    assert "nan" not in source


def test_very_many_lengths_go_without_their_series(monkeypatch):
    def chain(x):
        for _ in range(20):
            x = np.sin(abs(x)) * 1.1 - 0.3 * x
        return np.sum(x)

    monkeypatch.setattr(norms, "MOST_NORMS", 0)
    monkeypatch.setattr(limits, "NODE_LIMIT", 20 * 30)
    same(gc.grad(chain)(np.array([1e-9])), [0.8**20], rtol=1e-9, atol=0)
    monkeypatch.setattr(limits, "NODE_LIMIT", NODE_LIMIT)
    hessian = gc.hessian(lambda x: np.sum(np.cos(abs(x)) + abs(x)))(np.array([0.0, 2]))
    same(np.diag(hessian), [np.nan, -math.cos(2)])
    for f in BEYOND_REACH.values():
        got = gc.hessian(f)(np.zeros(4))
        assert (np.isnan(got) | (got == 2 * np.eye(4))).all()


def test_high_orders_stay_small():
    def f(x):
        return gc.taylor(lambda x: np.exp(-norm(x)) * np.cos(norm(x)), x, x * x, 8)[-1]

    assert gc.jit(f, "numpy").compile(V).source.count("\n") < 2000
