"""A profile's runs and counts. No test here depends on how long anything takes."""

import numpy as np
import pytest

import graphc as gc


def relax(x):
    def step(state, _):
        y = np.exp(state)
        return y / y.sum(), None

    return gc.scan(step, x, None, length=7)[0]


def test_runs_operations_and_bytes(target):
    function, x = gc.jit(relax, target).compile(gc.input("x", ("n",))), np.linspace(0, 1, 50)
    profile = function.profile(x, calls=2)
    assert profile.seconds == sum(kernel.seconds for kernel in profile.kernels) > 0
    assert all(kernel.line.startswith("test_profile.py:") for kernel in profile.kernels)
    counts = [(kernel.runs, kernel.operations, kernel.bytes) for kernel in profile.kernels]
    if target == "numpy":
        assert counts == [(1, None, None)] * 2  # the loop, and its result
    else:
        fill, result = (1, None, 400 + 2 * 400), (1, None, 400 + 400)  # a carry has two slots
        assert counts == [fill, (7, 7 * 100, 7 * 808), (7, 7 * 50, 7 * 808), result]
    header, *rows, total = repr(profile).splitlines()
    assert header.split()[:4] == ["kernel", "time", "share", "runs"]
    assert len(rows) == len(counts) and total.endswith("the median of 2 calls")

    result = function(x)
    for _ in range(7):
        x = np.exp(x) / np.exp(x).sum()
    np.testing.assert_allclose(result, x, rtol=1e-14)


def test_a_branch_that_is_not_taken_has_no_runs():
    def choose(x):
        return gc.cond(
            x[0] > 0,
            lambda x: np.sin(x),
            lambda x: np.exp(x),
            x,
        )

    function = gc.jit(choose).compile(np.ones(50))
    first = choose.__code__.co_firstlineno
    for sign, expected in (1, [1, 0]), (-1, [0, 1]):
        by_line = {x.line: x for x in function.profile(sign * np.ones(50)).kernels}
        sides = [by_line[f"test_profile.py:{first + offset}"] for offset in (3, 4)]
        assert [side.runs for side in sides] == expected
        assert sides[expected.index(0)].seconds == 0


def test_a_loop_inside_a_kernel_counts_all_its_steps():
    def sines(x):
        return gc.scan(lambda state, _: (np.sin(state), None), x, None, length=7)[0]

    profile = gc.jit(sines).compile(np.ones(50)).profile(np.ones(50))
    assert [(x.runs, x.operations) for x in profile.kernels if x.operations] == [(1, 7 * 50)]


def test_arguments_are_checked_as_in_a_call(cpu_target):
    parameters = gc.Components(w=np.ones(3), b=np.ones(2))
    function = gc.jit(lambda p, i: p.w[i], cpu_target).compile(parameters, np.zeros(2, int))
    assert function.profile(parameters, np.array([0, 2])).kernels
    with pytest.raises(IndexError):
        function.profile(parameters, np.array([0, 3]))
    with pytest.raises(gc.ShapeError):
        function.profile(parameters, np.zeros(3, int))
    with pytest.raises(gc.ArgumentError):
        function.profile(parameters)
    with pytest.raises(gc.OptionError, match="1 or more calls"):
        function.profile(parameters, np.zeros(2, int), calls=0)
