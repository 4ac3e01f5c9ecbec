"""A discarded row stays out of derivatives in which it meets another derivative, or a solve."""

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
from checks import MODES, mode_stacks, same, stacked

KEPT, PAIR, EYE = np.array([True, False, True]), np.array([1.0, 2.0]), np.eye(2)


def gram(h):
    return h @ h.T


def in_a_branch(h, t, kept):
    y = gc.cond(t < 1, lambda: h @ (np.cos(t) * EYE), lambda: h)
    return np.where(kept[:, None], y, 0).sum()


def in_a_loop(h, t, kept):
    def step(scale, _):
        slope = gc.grad(lambda w: np.where(kept, (scale * h) @ w, 0).sum())(PAIR)
        return slope.sum(), None

    return gc.scan(step, t + 1, None, length=2)[0]


# A function of the rows `PAIR * sqrt(t + [1, -1, 4])`, and the same of the two roots that exist.
# fmt: off
CASES = {
    "an entry of a Gram matrix": (lambda h, t, kept: gram(h)[0, 2], lambda a, b, t: 5 * a * b),
    "a block of one": (lambda h, t, kept: gram(h)[np.ix_(KEPT, KEPT)].sum(),
                       lambda a, b, t: 5 * (a + b) ** 2),
    "repeated columns": (lambda h, t, kept: gram(h[:, :1] * np.ones(2))[0, 2],
                         lambda a, b, t: 2 * a * b),
    "a right-hand side": (lambda h, t, kept: gc.linalg.solve((t + 1) * EYE, h.T)[:, 0].sum(),
                          lambda a, b, t: 3 * a / (t + 1)),
    "right-hand sides": (
        lambda h, t, kept: gc.linalg.solve_triangular((t + 1) * EYE, h.T).T[KEPT].sum(),
        lambda a, b, t: 3 * (a + b) / (t + 1)),
    "one of many inverses": (
        lambda h, t, kept: gc.linalg.inv((t + np.arange(2))[:, None, None] * EYE)[1].sum(),
        lambda a, b, t: 2 / (t + 1)),
    "a product in a branch": (in_a_branch, lambda a, b, t: 3 * (a + b) * mp.cos(t)),
    "a gradient in a loop": (in_a_loop, lambda a, b, t: 9 * (a + b) ** 2 * (t + 1)),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_every_stack_of_modes(cpu_target, name):
    f, exact = CASES[name]
    stacks = [*mode_stacks(2), ("reverse",) * 3] if cpu_target == "numpy" else [("reverse",) * 2]

    def loss(t, kept):
        return f(np.sqrt(t + np.array([[1.0], [-1.0], [4.0]])) * PAIR, t, kept)

    def derivatives(t, kept):
        return [stacked(loss, modes, gc.grad)(t, kept) for modes in stacks]

    with mp.workdps(40):
        want = list(mp.diffs(lambda t: exact(mp.sqrt(t + 1), mp.sqrt(t + 4), t), 0, 3))
    for modes, got in zip(stacks, gc.jit(derivatives, cpu_target)(0.0, KEPT), strict=True):
        same(got, float(want[len(modes)]), str(modes))


@pytest.mark.parametrize(("lower", "trans"), [(True, 0), (True, 1), (False, 0)])
def test_unknowns_that_come_after_those_in_use(cpu_target, lower, trans):
    order = slice(None, None, 1 if lower != trans else -1)
    b = np.array([1, 3, np.nan])[order]

    def f(t):
        return gc.linalg.solve_triangular(t * np.ones((3, 3)), b, trans, lower)[order][1]

    slopes = gc.jit(lambda t: [gc.grad(f, mode=mode)(t) for mode in MODES], cpu_target)(2.0)
    same(slopes, [-0.5, -0.5])
