"""Loops merge where one computes all of another's carries, and nowhere else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from graphc import ir


def run(f, target, *arguments):
    compiled = gc.jit(f, target=target).compile(*arguments)
    nodes = ir.with_bodies(ir.topological(compiled._graph.outputs))
    return sum(node.op is ir.LOOP for node in nodes), compiled(*arguments)


def seventh_power(x):
    last, powers = gc.scan(lambda y, _: (y * x, y), x, length=6)
    return last + powers[2]


@pytest.mark.parametrize(
    ("derived", "loops", "expected"),
    [
        (lambda x: gc.jvp(seventh_power, (x,), (1.0,)), 1, (2**7 + 2**3, 7 * 2**6 + 3 * 2**2)),
        (gc.value_and_grad(seventh_power, mode="reverse"), 2, (2**7 + 2**3, 7 * 2**6 + 3 * 2**2)),
        (lambda x: gc.taylor(seventh_power, x, 1.0, 2), 1, (136, 460, 42 * 2**5 + 6 * 2)),
    ],
)
def test_the_value_runs_once(derived, loops, expected, cpu_target):
    count, results = run(derived, cpu_target, 2.0)
    assert count == loops
    assert_allclose(results, expected)


def test_carries_that_part_only_after_some_steps_are_no_twins(cpu_target):
    def delayed(x, factor):
        return gc.scan(lambda c, _: ((c[1], c[2], c[2] * factor), None), (x, x, x), length=4)[0][0]

    count, results = run(lambda x: (delayed(x, 2), delayed(x, 3)), cpu_target, 1.0)
    assert (count, results) == (2, (4, 9))


def test_a_guest_brings_its_own_rows_and_stacks(target):
    def f(a, b):
        first = gc.scan(lambda y, row: (2 * y, y * row), a[0], a)
        second = gc.scan(lambda y, row: (2 * y, y + row + b[1]), a[0], b)
        return first[0], first[1], second[1]

    a, b, doubled = np.arange(1.0, 5), np.arange(4.0) * 10, 2.0 ** np.arange(4)
    count, results = run(f, target, a, b)
    assert count == 1
    assert_allclose(np.hstack(results), [16, *doubled * a, *doubled + b + 10])


def test_loops_that_stop_differently_or_follow_each_other_stay_apart(cpu_target):
    def doubled(x, limit):
        return gc.while_loop(lambda y: y < limit, lambda y: 2 * y, x)

    def chained(x):
        last = gc.scan(lambda y, _: (2 * y, None), x, length=3)[0]
        return gc.scan(lambda y, _: (2 * y, y * last), x, length=3)[1]

    assert run(lambda x: (doubled(x, 5), doubled(x, 50)), cpu_target, 1.0) == (2, (8, 64))
    count, result = run(chained, cpu_target, 1.0)
    assert count == 2
    assert_allclose(result, [8, 16, 32])
