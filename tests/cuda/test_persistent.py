"""Loops of several kernels that run in one launch, against NumPy and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from graphc.loops import program

ROWS, STEPS = 3000, 6
X = np.random.default_rng(0).uniform(0.5, 1.5, (ROWS, 2))


def host_loops(f):
    return sum(isinstance(x, program.Repeat) for x in program.items(f._target.program.order))


def steps_of(step):
    """The same loop for graphc, and in Python."""

    def plain(*carry):
        for i in range(STEPS):
            carry = step(i, carry)
        return carry

    return lambda *carry: gc.fori_loop(0, STEPS, step, carry), plain


def grown(rates, x, steps=STEPS):
    """`x * rates ** steps`, in steps that mix nothing."""
    return gc.scan(lambda y, _: (y * rates, None), x, None, length=steps)[0]


@pytest.mark.cuda
def test_the_adjoint_of_a_shared_parameter_with_checkpoints():
    def loss(rates, x):
        return np.sum(gc.checkpoint(lambda r, x: grown(r, x, 40))(rates, x) ** 2)

    rates = np.array([1.01, 0.98])
    f = gc.jit(gc.grad(loss, argnums=(0, 1)), "cuda").compile(rates, X)
    assert host_loops(f) == 0
    for_rates, for_x = f(rates, X)
    assert_allclose(for_rates, 80 * rates**79 * np.sum(X**2, 0), rtol=1e-12)
    assert_allclose(for_x, 2 * X * rates**80, rtol=1e-12)


@pytest.mark.cuda
def test_sums_and_counters_with_any_number_of_rows():
    def step(i, carry):
        x, total, scale = carry
        return np.sin(x) * scale, 0.5 * total - i * np.sum(x * x, 0) / 4, scale * 0.9

    looped, plain = steps_of(step)
    f = gc.jit(looped, "cuda").compile(gc.input("x", ("n", 2)), X[0], np.float64(2))
    assert host_loops(f) == 0
    for rows in (0, 1, ROWS):
        args = X[:rows], np.array([3.0, -4.0]), np.float64(2)
        for got, want in zip(f(*args), plain(*args), strict=True):
            assert_allclose(got, want, rtol=1e-13)


@pytest.mark.cuda
def test_small_loops_and_branches_inside_one_another():
    def collatz(n):
        def step(state):
            n, count = state
            later = gc.cond(n % 2 == 0, lambda: n // 2, lambda: gc.fori_loop(0, n, add_three, 1))
            return later, count + 1

        return gc.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]

    def add_three(_, total):
        return total + 3

    f = gc.jit(collatz, "cuda").compile(np.int64(6))
    assert host_loops(f) == 0
    assert [f(np.int64(n)) for n in (1, 6, 7)] == [0, 8, 16]


def test_a_long_step_stays_several_kernels(monkeypatch):
    looped, _ = steps_of(lambda i, c: (np.sin(c[0]), c[1] + np.sum(c[0], 0)))
    assert host_loops(gc.jit(looped, "cuda").compile(X, X[0])) == 0
    monkeypatch.setattr("graphc.schedule.persistent.MOST_STATEMENTS", 5)
    assert host_loops(gc.jit(looped, "cuda").compile(X[1:], X[0])) == 1


ROWS_MEET = {
    "a sum that rows read": lambda i, c: (c[0] - np.mean(c[0], 0) * 0.1, c[1]),
    "a carried sum that rows read": lambda i, c: (c[0] + 1e-4 * c[1], c[1] + np.sum(c[0], 0)),
    "a shift": lambda i, c: (np.roll(c[0], 1, 0) * c[0], c[1] + np.sum(c[0], 0)),
    "a constant term": lambda i, c: (np.sin(c[0]), c[1] + np.sum(c[0], 0) + 1),
    "a square of a sum": lambda i, c: (np.sin(c[0]), c[1] + np.sum(c[0], 0) ** 2),
    "a product of sums": lambda i, c: (np.sin(c[0]), c[1] * np.mean(c[0], 0)),
    "a choice by a sum": lambda i, c: (np.sin(c[0]), np.where(c[0].sum(0) > 2000, c[1], -c[1])),
    "a factor from data": lambda i, c: (np.sin(c[0]), c[1] * [np.inf, 2] + np.sum(c[0], 0)),
    "a maximum": lambda i, c: (np.sin(c[0]), c[1] + np.max(c[0], 0)),
    "one row": lambda i, c: (np.sin(c[0]), c[1] + c[0][-1]),
}


@pytest.mark.parametrize("name", ROWS_MEET)
def test_the_host_keeps_a_loop_whose_rows_meet(name):
    f = gc.jit(steps_of(ROWS_MEET[name])[0], "cuda").compile(X, X[0])
    assert host_loops(f) == 1
