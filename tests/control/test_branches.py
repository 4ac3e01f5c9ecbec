"""`switch` and `cond`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
import graphc_runtime
from graphc import ir

POWERS = [lambda x, k=k: gc.log(x - 5) if k == 7 else x**k for k in range(20)]


def loops_in_branches(f, *args):
    nodes = ir.with_bodies(ir.topological(gc.jit(f, "numpy").compile(*args)._graph.outputs))
    bodies = (node.params.body for node in nodes if node.op is ir.SWITCH)
    return sum(node.op is ir.LOOP for body in bodies for node in body.nodes)


def test_one_of_twenty_branches_to_second_order(target):
    def f(x, i):
        slope = gc.grad(lambda x: gc.switch(i, POWERS, x), mode="reverse")
        return slope(x), gc.grad(slope, mode="reverse")(x), gc.grad(slope, mode="forward")(x)

    one, many = gc.jit(f, target), gc.jit(gc.vmap(f, (None, 0)), target)
    given = np.array([-4, 1, 3, 10, 99])
    k = given.clip(0, 19)
    want = [k * 2.0 ** (k - 1), *[k * (k - 1) * 2.0 ** (k - 2)] * 2]
    assert_allclose(np.transpose([one(2.0, i) for i in given]), want)
    assert_allclose(many(2.0, given), want)


@pytest.mark.parametrize(
    ("index", "want"), [(True, 1), (np.int8(-1), 0), (np.uint64(2**64 - 1), 2), (np.uint8(1), 1)]
)
def test_indices_of_every_kind(index, want, cpu_target):
    f = gc.jit(lambda i: gc.switch(i, [lambda: 0.0, lambda: 1.0, lambda: 2.0]), cpu_target)
    assert f(index) == want


def test_python_numbers_take_the_dtype_of_other_branches():
    branches = [lambda x: 1, lambda x: x, lambda x: 2.5]
    assert gc.jit(gc.switch, static_argnums=1)(2, tuple(branches), np.float32(1)).dtype == "float32"


def test_branches_nest_fifty_deep():
    def cases(k):
        return lambda x: gc.cond(x > k, lambda: k * x, lambda: cases(k - 1)(x)) if k else np.sin(x)

    f = gc.jit(gc.value_and_grad(cases(50), mode="reverse"))
    assert_allclose([f(0.3), f(20.5)], [[np.sin(0.3), np.cos(0.3)], [410, 20]])


def test_a_finished_loop_does_not_run_again_in_a_branch():
    def settled(a):
        return gc.while_loop(lambda s: s[1] < 9, lambda s: (np.sin(s[0]) + a, s[1] + 1), (a, 0))[0]

    def captured(a, c):
        x = settled(a)
        return gc.cond(c[0] > 0, lambda: gc.grad(lambda y: np.sum(y * y * x))(c), lambda: c)

    def spelled_again(a):
        return gc.cond(settled(a) > 0, lambda: gc.grad(lambda y: y * y * settled(a))(a), lambda: a)

    def only_there(a):
        return gc.cond(a > 0, lambda: settled(a), lambda: a)

    assert (
        loops_in_branches(captured, 0.3, np.ones(2)) == loops_in_branches(spelled_again, 0.3) == 0
    )
    assert loops_in_branches(only_there, 0.3) == 1


def test_a_cheap_branch_leaves_a_loop_in_one_kernel():
    def collatz(n):
        def step(s):
            return s[0] + 1, gc.cond(s[1] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, s[1])

        return gc.while_loop(lambda s: s[1] > 1, step, (0, n))[0]

    compiled = gc.jit(collatz).compile(27)
    assert compiled(27) == 111 and "switch (" not in compiled.source


def test_a_saved_function_keeps_its_branches(target, tmp_path):
    if target != "numpy":
        gc.jit(lambda i, x: gc.switch(i, POWERS[:3], x), target).compile(0, 1.0).save(
            tmp_path / "f"
        )
        assert [graphc_runtime.load(tmp_path / "f")(i, 3.0) for i in range(3)] == [1, 3, 9]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: gc.switch(0, [np.sin, np.sum], x), gc.ShapeError, r"\[3\] and branch 1 gives"),
        (
            lambda x: gc.switch(0, [lambda x: {"y": x}, lambda x: {"x": x}], x),
            gc.TreeError,
            "branch 1's result",
        ),
        (lambda x: gc.switch(x[0], [np.sin], x), gc.DTypeError, "one integer as the index"),
        (lambda x: gc.switch(gc.arange(2), [np.sin], x), gc.ShapeError, "one integer"),
        (lambda x: gc.switch(0, [], x), gc.ArgumentError, "one or more functions"),
        (lambda x: gc.switch(0, [np.sin, 3], x), gc.ArgumentError, "expected a function"),
    ],
)
def test_errors_name_the_line(call, error, text):
    with pytest.raises(error, match=f"(?s)switch: .*{text}.*test_branches.py.*gc.switch"):
        gc.jit(call)(np.ones(3))
